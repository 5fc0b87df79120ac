//! Keeps the sums of each of a policy's pools in step with its shards, its assumed pods and its GpuBookings.

use std::collections::BTreeMap;

use super::policy_usage::{AssumedUse, PolicyUsage};
use super::pool_usage::{Horizon, PoolUsage, Promise, Split};
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::booked::AssignedBooking;
use crate::quota::ledger::{self, Run, Shard};
use crate::quota::rate::Rate;

impl PolicyUsage {
    /// The namespaces that have usage or pods.
    pub fn namespaces(&self) -> impl Iterator<Item = (&Name, &PoolUsage)> {
        let from_first = self.by_pool.range(PoolId::Namespace(Name::default())..);
        from_first.map_while(|(pool, pool_usage)| match pool {
            PoolId::Namespace(namespace) => Some((namespace, pool_usage)),
            _ => None,
        })
    }

    /// The pools whose sums an account's pods are in.
    fn pools_of(&self, account: &Account) -> impl Iterator<Item = PoolId> + use<> {
        let of_user = if self.is_per_user { Some(Per::User.pool(account)) } else { None };
        [PoolId::All, PoolId::Namespace(account.namespace.clone())].into_iter().chain(of_user)
    }

    /// Adds one run and the seconds that it has used to the sums of its pools, or subtracts them if `sign` is -1.
    pub(super) fn count(&mut self, account: &Account, rate: &Rate, run: Run, sign: i128, used: Seconds) {
        self.is_idle = false;
        for pool in self.pools_of(account) {
            let pool_usage = self.by_pool.entry(pool).or_default();
            pool_usage.count(rate, [run].into_iter(), sign, self.horizon);
            pool_usage.used.add(rate, sign * i128::from(used));
        }
    }

    /// Works out the sums of every pool afresh.
    pub fn recount(&mut self) {
        // The old sums are freed first, since with many users they are much of a replica's memory.
        self.by_pool.clear();
        let mut by_pool = BTreeMap::new();
        for shard in self.shards.values() {
            self.add_used(shard, &mut by_pool);
            self.add_running(shard, &mut by_pool);
        }
        for promise in &self.promises {
            for pool in self.pools_of(&promise.account) {
                promise.add_to(by_pool.entry(pool).or_default());
            }
        }
        self.by_pool = by_pool;
        self.is_idle = self.promises.is_empty() && self.shards.values().all(|shard| shard.running.is_empty());
        let assumed: Vec<_> = self.assumed.values().cloned().collect();
        for AssumedUse { account, rate, run } in assumed {
            self.count(&account, &rate, run, 1, 0);
        }
    }

    fn add_used(&self, shard: &Shard, by_pool: &mut BTreeMap<PoolId, PoolUsage>) {
        for (namespace, used) in &shard.period.used {
            for pool in [PoolId::All, PoolId::Namespace(namespace.clone())] {
                by_pool.entry(pool).or_default().used.add_sums(used, 1);
            }
        }
        if self.is_per_user {
            for row in shard.period.by_user.iter() {
                let pool = Per::User.pool(&Account::new(row.namespace, row.user));
                by_pool.entry(pool).or_default().used.add_sums(row.used, 1);
            }
        }
    }

    fn add_running(&self, shard: &Shard, by_pool: &mut BTreeMap<PoolId, PoolUsage>) {
        for (namespace, group) in ledger::groups(&shard.running) {
            for pool in self.pools_of(&Account::new(namespace, &group.user)) {
                let pool_usage = by_pool.entry(pool).or_default();
                pool_usage.count(&group.rate, group.pods.values().copied(), 1, self.horizon);
            }
        }
    }

    /// Counts the time that the policy's GpuBookings have still to run as promised.
    pub fn promise_bookings<'a>(
        &mut self,
        cluster: &Cluster,
        limits: &Limits,
        bookings: impl Iterator<Item = AssignedBooking<'a>>,
    ) {
        let mut promises = Vec::new();
        if !limits.budgets.is_empty() {
            let charged = bookings.filter(|booking| booking.is_charged_to(&self.name));
            promises.extend(charged.filter_map(|booking| self.promise_for(cluster, limits, booking)));
        }
        if promises != self.promises {
            self.promises = promises;
            self.recount();
        }
    }

    /// `None` if the GpuBooking has no time left to run in this period or the next.
    fn promise_for(&self, cluster: &Cluster, limits: &Limits, booking: AssignedBooking) -> Option<Promise> {
        let Horizon { now, reset, next_reset } = self.horizon;
        let by_period = booking.time_ahead(&self.periods, now, next_reset);
        if by_period.is_empty() {
            return None;
        }
        let seconds_before =
            |end: Time| -> i128 { by_period.range(..end).map(|(_, ahead)| i128::from(ahead.seconds)).sum() };
        let this_period = seconds_before(reset);
        let next_period = seconds_before(NEVER) - this_period;
        Some(Promise {
            account: booking.account(),
            rate: booking.full_rate(cluster, Some(limits)),
            split: Split { this_period, next_period },
        })
    }
}
