//! What a policy's pools have drawn on its top-ups, and what is left of the top-ups.

use std::collections::BTreeMap;

use super::policy_usage::PolicyUsage;
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::parse::tres::Tres;
use crate::quota::ledger::draws::{DrawInputs, Draws, PeriodParts};
use crate::quota::ledger::{self, TOP_UPS};

impl PolicyUsage {
    fn draws(&self) -> Option<&Draws> {
        self.shards.get(&TOP_UPS)?.draws.as_ref()
    }

    /// Whether [`Self::count_draws`] has run in this second. It need not run again unless shards were read or a
    /// period has ended since.
    pub fn are_draws_current(&self) -> bool {
        self.drawn_at == self.horizon.now
    }

    /// Counts the usage past the budgets against the top-ups.
    pub fn count_draws(&mut self, cluster: &Cluster, limits: &Limits) {
        let now = self.horizon.now;
        self.drawn_at = now;
        let has_had_top_ups = !limits.top_ups.is_empty() || self.shards.contains_key(&TOP_UPS);
        if !has_had_top_ups || self.damaged.contains_key(&TOP_UPS) {
            return;
        }
        let before = self.draws();
        let mut draws = before.cloned().unwrap_or_default();
        draws.count(&self.draw_inputs(cluster, limits), now);
        if before != Some(&draws) {
            self.shard_or_new(TOP_UPS, now).draws = Some(draws);
            self.dirty.insert(TOP_UPS);
        }
    }

    fn draw_inputs<'a>(&'a self, cluster: &'a Cluster, limits: &'a Limits) -> DrawInputs<'a> {
        let mut closed = BTreeMap::<Time, PeriodParts>::new();
        let mut present = PeriodParts::default();
        for shard in self.shards.values() {
            for part in shard.closed.iter().chain([&shard.period]) {
                let period = match part.end {
                    Some(end) => closed.entry(end).or_default(),
                    None => &mut present,
                };
                period.parts.push(part);
                period.undated.extend(shard.undated_in(part));
            }
        }
        let groups = self.shards.values().flat_map(|shard| ledger::groups(&shard.running));
        let running = groups.map(|(namespace, group)| Account::new(namespace, &group.user)).collect();
        DrawInputs { cluster, limits, closed, present, running }
    }

    /// For each user, their account in the namespace where they have the most left of top-ups. With `per: User`, a
    /// user's pool spans namespaces, but a top-up may be for only one of them.
    pub fn best_accounts(&self, limits: &Limits) -> BTreeMap<&Name, Account> {
        if limits.per != Per::User || limits.top_ups.is_empty() {
            return BTreeMap::new();
        }
        let now = self.horizon.now;
        let mut best = BTreeMap::<&Name, Candidate>::new();
        for row in self.shards.values().flat_map(|shard| shard.period.by_user.iter()) {
            let account = Account::new(row.namespace, row.user);
            let top_ups_left = limits
                .budgets
                .iter()
                .map(|(tres, _)| self.top_ups_left(limits, tres, &account).at(now))
                .sum();
            if best.get(row.user).is_none_or(|so_far| so_far.top_ups_left < top_ups_left) {
                best.insert(row.user, Candidate { account, top_ups_left });
            }
        }
        best.into_iter().map(|(user, candidate)| (user, candidate.account)).collect()
    }

    /// The top-ups that the account may use, less what its pool drew on them in earlier periods.
    pub fn top_ups_left(&self, limits: &Limits, tres: &Tres, account: &Account) -> TopUpsLeft {
        let draws = self.draws();
        let left = limits.top_ups.open_to(account, tres).map(|top_up| match draws {
            Some(draws) => (top_up.until, draws.remaining(top_up, &limits.per.pool(account))),
            None => (top_up.until, top_up.amount),
        });
        TopUpsLeft(left.collect())
    }
}

/// When each top-up expires, and its TRES-seconds.
#[derive(Clone)]
pub struct TopUpsLeft(Vec<(Time, i128)>);

impl TopUpsLeft {
    /// The sum of those that have not expired by this time.
    pub fn at(&self, at: Time) -> i128 {
        self.0.iter().filter(|(until, _)| at < *until).map(|(_, amount)| amount).sum()
    }
}

/// One of a user's accounts, as [`PolicyUsage::best_accounts`] compares them.
struct Candidate {
    account: Account,
    top_ups_left: i128,
}
