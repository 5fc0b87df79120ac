//! What is left of one pool's budget, period by period. Pods, bookings and reports all ask here.

use std::collections::BTreeMap;

use super::usage::{PolicyUsage, PoolUsage, TopUpsLeft};
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::parse::time::Time;
use crate::parse::tres::Tres;

/// TRES-seconds, by the start of the period in which they are used. The present period is taken to start now.
pub type ByPeriod = BTreeMap<Time, i128>;

/// One budget as one account sees it, which is with that account's top-ups.
#[derive(Clone)]
pub struct Budget {
    top_ups: TopUpsLeft,
    /// The size of the budget in each period, without top-ups.
    base: i128,
    /// What is used or promised.
    taken: ByPeriod,
    /// By the start of a period, the last second in it for which funds are asked. By default that is its start.
    needed_until: BTreeMap<Time, Time>,
    now: Time,
}

/// One period of a budget.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    pub start: Time,
    /// The budget, with what earlier periods leave of the top-ups.
    pub size: i128,
    /// Some top-ups are left out of `size`, as they expire before the funds are needed.
    pub has_expired_top_ups: bool,
    /// What is neither used nor promised.
    pub left: i128,
    /// What the caller asked about for this period.
    pub needs: i128,
}

impl Budget {
    pub fn new(
        cluster: &Cluster,
        limits: &Limits,
        usage: &PolicyUsage,
        account: &Account,
        (tres, base): &(Tres, i128),
        now: Time,
    ) -> Self {
        let sums = usage.by_pool.get(&limits.per.pool(account));
        let mut budget = Self {
            top_ups: usage.top_ups_left(limits, tres, account),
            base: *base,
            taken: ByPeriod::new(),
            needed_until: BTreeMap::new(),
            now,
        };
        if let Some(PoolUsage { used, promised, promised_next, .. }) = sums {
            budget.take(now, used.get(cluster, tres).saturating_add(promised.get(cluster, tres)));
            budget.take(usage.horizon.reset, promised_next.get(cluster, tres));
        }
        budget
    }

    /// Counts more as promised in the period that starts at `start`. A negative amount is given back.
    pub fn take(&mut self, start: Time, amount: i128) {
        if amount != 0 {
            let taken = self.taken.entry(start.max(self.now)).or_default();
            *taken = taken.saturating_add(amount);
        }
    }

    /// Leaves out of the period that starts at `start` the top-ups that expire by the second `last`.
    pub fn need_until(&mut self, start: Time, last: Time) {
        self.needed_until.insert(start.max(self.now), last);
    }

    pub fn present(&self) -> Balance {
        self.balance(self.now, 0, 0)
    }

    /// The balance of each period in which something is needed. What one period draws on a top-up is gone in the
    /// later periods.
    pub fn balances(&self, needs: &ByPeriod) -> Vec<Balance> {
        let mut periods: ByPeriod = self.taken.keys().map(|&start| (start, 0)).collect();
        for (start, amount) in needs {
            *periods.entry(self.now.max(*start)).or_default() += amount;
        }
        let mut drawn = 0;
        let mut balances = Vec::new();
        for (start, needs) in periods {
            let balance = self.balance(start, needs, drawn);
            let over_base = self.taken_in(start).saturating_add(needs) - self.base;
            drawn += over_base.clamp(0, balance.size - self.base);
            if needs > 0 {
                balances.push(balance);
            }
        }
        balances
    }

    /// The first period that cannot fund its part.
    pub fn shortfall(&self, needs: &ByPeriod) -> Option<Balance> {
        self.balances(needs).into_iter().find(|balance| balance.needs > balance.left)
    }

    fn taken_in(&self, start: Time) -> i128 {
        self.taken.get(&start).copied().unwrap_or(0)
    }

    /// `drawn` is what the periods from now until `start` will draw on the top-ups.
    fn balance(&self, start: Time, needs: i128, drawn: i128) -> Balance {
        let top_ups = self.top_ups.at(self.needed_until.get(&start).copied().unwrap_or(start));
        let size = self.base + (top_ups - drawn).max(0);
        let has_expired_top_ups = top_ups < self.top_ups.at(start);
        Balance {
            start,
            size,
            has_expired_top_ups,
            left: size.saturating_sub(self.taken_in(start)).max(0),
            needs,
        }
    }
}
