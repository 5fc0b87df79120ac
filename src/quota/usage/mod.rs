//! The leader's record of usage: each policy's ledger, plus the assumed pods, which are not stored.

mod policy_index;
mod pool_usage;
mod top_ups;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use self::policy_index::PolicyIndex;
pub use self::pool_usage::{Horizon, PoolUsage, Promise, Split};
use super::booked::AssignedBooking;
use super::decay::Decay;
use super::ledger::{self, Run, Shard, Stopped, TOP_UPS, key_of, shard_of};
use super::period::Period;
use super::rate::Rate;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::periods::Periods;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Whether the usage is known. That is true only on the leader, once it has read the ledger.
    pub is_loaded: bool,
    /// The usage of each policy, by name. It is kept after the policy is deleted.
    pub by_policy: BTreeMap<Name, PolicyUsage>,
    pub index: PolicyIndex,
}

impl Usage {
    /// Why a policy's ledger cannot be relied on, if it cannot.
    pub fn trouble(&self, policy: &str) -> Option<String> {
        let policy_usage = self.by_policy.get(policy)?;
        policy_usage.trouble_in(&PoolId::All).cloned()
    }

    /// Whether we know when a policy's usage is reset.
    ///
    /// We do not if the policy was deleted before this replica became leader. Its ledger then stays as it
    /// is. If the policy is made again, the ledger catches up as it does after an outage.
    pub fn knows_periods_of(&self, cluster: &Cluster, policy: &str) -> bool {
        self.by_policy.contains_key(policy)
            || cluster.policy(policy).is_some_and(|policy| policy.limits().is_some())
    }

    /// Each policy that has limits, with those limits and its usage.
    pub fn with_limits<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = (&'a Policy, &'a Limits, &'a PolicyUsage)> {
        cluster
            .policies()
            .filter_map(|policy| Some((policy, policy.limits()?, self.by_policy.get(&policy.name)?)))
    }
}

/// What a pod counts for against the limits, from its approval until it is charged.
#[derive(Clone, Debug)]
pub struct AssumedUse {
    pub account: Account,
    pub rate: Rate,
    pub run: Run,
}

/// Pods of one account that count against the limits at the same rate.
pub struct Held<'a> {
    pub account: Account,
    pub rate: &'a Rate,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default)]
pub struct PolicyUsage {
    name: Name,
    pub periods: Periods,
    pub horizon: Horizon,
    pub shards: BTreeMap<usize, Shard>,
    /// The shards that cannot be read, each with the reason. Such a shard is neither overwritten nor read as
    /// empty.
    pub damaged: BTreeMap<usize, String>,
    /// The shards that the API server refuses to store, each with the reason.
    pub unwritable: BTreeMap<usize, String>,
    /// Shards in which a pod has started or ended since they were stored.
    pub dirty: BTreeSet<usize>,
    /// The running pods, by UID.
    pub pods: HashMap<Name, Arc<Pod>>,
    /// What each assumed pod adds to the usage, by UID.
    assumed: HashMap<Name, AssumedUse>,
    /// The usage of the whole policy and of each namespace, and with `per: User` of each of those pools too.
    pub by_pool: BTreeMap<PoolId, PoolUsage>,
    pub promises: Vec<Promise>,
    decay: Option<Decay>,
    is_per_user: bool,
    /// When the draws on top-ups were last counted.
    drawn_at: Time,
    /// When the charges for GpuBookings were last brought up to date.
    pub bookings_charged_until: Option<Time>,
    /// Rises whenever a charge starts or stops.
    pub revision: u64,
    /// The last count found nothing that runs or is promised, so the sums do not change with time.
    is_at_rest: bool,
}

impl PolicyUsage {
    pub fn new(name: &Name) -> Self {
        Self { name: name.clone(), ..Self::default() }
    }

    /// Charges the running pods up to `now`. If `periods` has changed, the usage so far still counts until
    /// the next reset of the new periods. Returns whether a period has ended.
    pub fn advance(&mut self, periods: &Periods, now: Time) -> bool {
        if now <= self.horizon.now && *periods == self.periods {
            return false;
        }
        let mut has_reset = false;
        let now = now.max(self.horizon.now);
        for (index, shard) in &mut self.shards {
            if shard.advance(periods, now) {
                self.dirty.insert(*index);
                has_reset = true;
            }
            shard.ended.retain(|_, at| *at + ledger::RETENTION > now);
        }
        let is_same_period = now < self.horizon.reset && *periods == self.periods;
        if is_same_period {
            self.horizon.now = now;
        } else {
            self.periods = periods.clone();
            self.horizon = Horizon::new(periods, now);
        }
        if has_reset || !is_same_period || !self.is_at_rest {
            self.recount();
        }
        has_reset
    }

    /// The pools whose sums an account's pods are in.
    fn pools_of(&self, account: &Account) -> impl Iterator<Item = PoolId> + use<> {
        let of_user = self.is_per_user.then(|| Per::User.pool(account));
        [PoolId::All, PoolId::Namespace(account.namespace.clone())].into_iter().chain(of_user)
    }

    pub fn recount(&mut self) {
        // The old sums go first, since with many users they are much of a replica's memory.
        self.by_pool.clear();
        let (mut by_pool, horizon) = (BTreeMap::<PoolId, PoolUsage>::new(), self.horizon);
        for shard in self.shards.values() {
            for (namespace, used) in &shard.period.used {
                for pool in [PoolId::All, PoolId::Namespace(namespace.clone())] {
                    by_pool.entry(pool).or_default().used.add_sums(used, 1);
                }
            }
            if self.is_per_user {
                for (namespace, user, used) in shard.period.by_user.iter() {
                    let pool = Per::User.pool(&Account::new(namespace, user));
                    by_pool.entry(pool).or_default().used.add_sums(used, 1);
                }
            }
            for (namespace, group) in ledger::groups(&shard.running) {
                for pool in self.pools_of(&Account::new(namespace, &group.user)) {
                    by_pool.entry(pool).or_default().count(
                        &group.rate,
                        group.pods.values().copied(),
                        1,
                        horizon,
                    );
                }
            }
        }
        for promise in &self.promises {
            self.pools_of(&promise.account).for_each(|pool| promise.add_to(by_pool.entry(pool).or_default()));
        }
        self.by_pool = by_pool;
        self.is_at_rest =
            self.promises.is_empty() && self.shards.values().all(|shard| shard.running.is_empty());
        for AssumedUse { account, rate, run } in self.assumed.values().cloned().collect::<Vec<_>>() {
            self.count(&account, &rate, run, 1, 0);
        }
    }

    /// Counts the time that the policy's GpuBookings have still to run as promised.
    pub fn promise_bookings<'a>(
        &mut self,
        cluster: &Cluster,
        limits: &Limits,
        bookings: impl Iterator<Item = AssignedBooking<'a>>,
    ) {
        let Horizon { now, reset, next_reset } = self.horizon;
        let promise = |booked: AssignedBooking| {
            let ahead = booked.seconds_ahead(&self.periods, now, next_reset);
            let [this_period, both] = [..reset, ..NEVER]
                .map(|range| ahead.range(range).map(|(_, &seconds)| i128::from(seconds)).sum::<i128>());
            let split = Split { this_period, next_period: both - this_period };
            (!ahead.is_empty()).then(|| Promise {
                account: booked.account(),
                rate: booked.full_rate(cluster, Some(limits)),
                split,
            })
        };
        let mut promises = Vec::new();
        if !limits.budgets.is_empty() {
            promises.extend(bookings.filter(|booked| booked.is_charged_to(&self.name)).filter_map(promise));
        }
        if promises != self.promises {
            self.promises = promises;
            self.recount();
        }
    }

    /// The namespaces that have usage or pods.
    pub fn namespaces(&self) -> impl Iterator<Item = (&Name, &PoolUsage)> {
        let from_first = self.by_pool.range(PoolId::Namespace(Name::default())..);
        from_first.map_while(|(pool, pool_usage)| match pool {
            PoolId::Namespace(namespace) => Some((namespace, pool_usage)),
            _ => None,
        })
    }

    /// Takes over a policy's settings, apart from its periods.
    pub fn follow(&mut self, policy: &Policy) {
        self.set_decay(Decay::of(policy));
        let is_per_user = policy.limits().is_some_and(|limits| limits.per == Per::User);
        if std::mem::replace(&mut self.is_per_user, is_per_user) != is_per_user {
            self.recount();
        }
    }

    fn set_decay(&mut self, decay: Option<Decay>) {
        if decay != self.decay {
            for (index, shard) in &mut self.shards {
                shard.set_decay(decay.as_ref());
                self.dirty.insert(*index);
            }
            self.decay = decay;
        }
    }

    /// The shard with this index, which is begun at the time `at` if there is none.
    fn shard(&mut self, index: usize, at: Time) -> &mut Shard {
        self.shards.entry(index).or_insert_with(|| {
            let mut shard = Shard::new(&self.name, index, &self.periods, at);
            shard.set_decay(self.decay.as_ref());
            shard
        })
    }

    fn count(&mut self, account: &Account, rate: &Rate, run: Run, sign: i128, used: i64) {
        self.is_at_rest = false;
        for pool in self.pools_of(account) {
            let pool_usage = self.by_pool.entry(pool).or_default();
            pool_usage.count(rate, [run].into_iter(), sign, self.horizon);
            pool_usage.used.add(rate, sign * i128::from(used));
        }
    }

    /// If a damaged shard has part of this pool's usage, the reason why it cannot be read.
    pub fn damage_in(&self, pool: &PoolId) -> Option<&String> {
        fault_in(&self.damaged, pool)
    }

    /// Why the usage of a new pod in this pool could not be recorded, if a shard is damaged or unwritable.
    pub fn trouble_in(&self, pool: &PoolId) -> Option<&String> {
        self.damage_in(pool).or_else(|| fault_in(&self.unwritable, pool))
    }

    /// Takes over shards that were read from the ledger. The pods that they list as running are charged as if
    /// they had kept running until now.
    pub fn adopt(&mut self, shards: impl IntoIterator<Item = Shard>) {
        for mut shard in shards {
            if shard.advance(&self.periods, self.horizon.now) {
                self.dirty.insert(shard.shard);
            }
            shard.set_decay(self.decay.as_ref());
            self.damaged.remove(&shard.shard);
            self.pods.retain(|_, pod| shard_of(&pod.namespace) != shard.shard);
            self.shards.insert(shard.shard, shard);
        }
        self.recount();
    }

    /// Sets aside a shard that cannot be read.
    pub fn set_damaged(&mut self, index: usize, cause: String) {
        self.shards.remove(&index);
        self.pods.retain(|_, pod| shard_of(&pod.namespace) != index);
        self.damaged.insert(index, cause);
        self.recount();
    }

    /// Starts a shard's usage from zero, as its stored copy was deleted.
    pub fn reset(&mut self, index: usize) {
        self.damaged.remove(&index);
        let now = self.horizon.now;
        let shard = self.shard(index, now);
        (shard.period, shard.draws) = (Period { start: now, ..Period::default() }, None);
        if let Some(decayed) = &mut shard.decayed {
            decayed.used.clear();
        }
        self.dirty.insert(index);
        self.recount();
    }

    pub fn run_of(&self, pod: &Pod) -> Option<(&Rate, Run)> {
        let (group, run) =
            self.shards.get(&shard_of(&pod.namespace))?.find(&pod.account(), &key_of(&pod.uid))?;
        Some((&group.rate, run))
    }

    /// What this pod already adds to its pool's usage, as an assumed pod and as a running one.
    pub fn counted(&self, pod: &Pod) -> impl Iterator<Item = (&Rate, Run)> {
        let running = if self.pods.contains_key(&pod.uid) { self.run_of(pod) } else { None };
        self.assumed.get(&pod.uid).map(|assumed| (&assumed.rate, assumed.run)).into_iter().chain(running)
    }

    /// Charges a pod from the time `from`. If it is being charged already, a new rate or run takes effect
    /// now.
    pub fn run(&mut self, pod: &Arc<Pod>, rate: &Rate, run: Run, from: Time) {
        if !self.damaged.contains_key(&shard_of(&pod.namespace)) {
            self.pods.insert(pod.uid.clone(), pod.clone());
            self.charge(&pod.account(), key_of(&pod.uid), rate, run, from);
        }
    }

    /// The same for anything that has a key in the ledger.
    pub fn charge(&mut self, account: &Account, key: Name, rate: &Rate, run: Run, mut from: Time) {
        let index = shard_of(&account.namespace);
        match self.shards.get(&index).and_then(|shard| shard.find(account, &key)) {
            _ if self.damaged.contains_key(&index) => return,
            Some((group, old)) if (&group.rate, old, &group.user) == (rate, run, &account.user) => return,
            Some(_) => from = self.stop_key(account, &key, NEVER),
            None => {}
        }
        let (periods, now) = (self.periods.clone(), self.horizon.now);
        let shard = self.shard(index, from.min(now));
        shard.advance(&periods, now);
        let seconds = shard.start(&periods, account, key, rate, run, from);
        self.count(account, rate, run, 1, seconds);
        self.revision += 1;
        self.dirty.insert(index);
    }

    pub fn is_charging(&self, account: &Account, key: &str) -> bool {
        self.shards.get(&shard_of(&account.namespace)).is_some_and(|shard| shard.find(account, key).is_some())
    }

    pub fn has_ended(&self, account: &Account, key: &str) -> bool {
        self.shards.get(&shard_of(&account.namespace)).is_some_and(|shard| shard.ended.contains_key(key))
    }

    /// Whether the pod may have run without being charged to this policy, given that the ledger is complete
    /// up to `known_until`.
    ///
    /// A shard forgets a pod [`ledger::RETENTION`] after its end, and so never sooner than that after its start.
    /// A pod that started within that time and is listed neither as running nor as ended was therefore
    /// missed.
    pub fn has_missed(&self, pod: &Pod, known_until: Time) -> bool {
        pod.started.max(pod.bound).is_some_and(|began| began.saturating_add(ledger::RETENTION) > known_until)
            && self.run_of(pod).is_none()
            && !self.has_ended(&pod.account(), &key_of(&pod.uid))
    }

    pub fn stop(&mut self, pod: &Pod, at: Time) {
        self.pods.remove(&pod.uid);
        if self.run_of(pod).is_some() {
            self.close(&pod.account(), &key_of(&pod.uid), at, pod.started.unwrap_or(0));
        }
    }

    /// Stops a charge for good, and lists the pod as ended. The time for which it stays listed counts from
    /// now, or from the pod's start if its node's clock is ahead of ours.
    pub fn close(&mut self, account: &Account, key: &Name, at: Time, started: Time) {
        self.stop_key(account, key, at);
        if let Some(shard) = self.shards.get_mut(&shard_of(&account.namespace)) {
            shard.ended.insert(key.clone(), self.horizon.now.max(started));
        }
    }

    /// Returns the time at which the charging stopped.
    fn stop_key(&mut self, account: &Account, key: &Name, at: Time) -> Time {
        let Some(shard) = self.shards.get_mut(&shard_of(&account.namespace)) else { return at };
        let (at, index) = (at.min(shard.as_of), shard.shard);
        if let Some(Stopped { account, rate, run, seconds }) = shard.stop(&self.periods, account, key, at) {
            self.count(&account, &rate, run, -1, seconds);
            self.revision += 1;
            self.dirty.insert(index);
        }
        at
    }

    /// Sets or clears what an assumed pod counts for against the limits. It is charged only after it is seen
    /// bound.
    pub fn set_assumed(&mut self, uid: &Name, assumed_use: Option<AssumedUse>) {
        if let Some(AssumedUse { account, rate, run }) = self.assumed.remove(uid) {
            self.count(&account, &rate, run, -1, 0);
        }
        if let Some(assumed) = assumed_use {
            self.count(&assumed.account, &assumed.rate, assumed.run, 1, 0);
            self.assumed.insert(uid.clone(), assumed);
        }
    }

    /// The pods that run or are assumed, in groups of one account and rate.
    pub fn held(&self) -> impl Iterator<Item = Held<'_>> {
        self.held_in(&PoolId::All)
    }

    /// The same for one pool.
    pub fn held_in<'a>(&'a self, pool: &'a PoolId) -> impl Iterator<Item = Held<'a>> {
        let own_shard = pool.namespace().map(|namespace| shard_of(namespace));
        let shards = self.shards.values().filter(move |shard| own_shard.is_none_or(|own| own == shard.shard));
        let groups = shards.flat_map(|shard| ledger::groups(&shard.running));
        let running =
            groups.filter(|(namespace, group)| pool.has(namespace, &group.user)).map(|(namespace, group)| {
                let account = Account { namespace: namespace.clone(), user: group.user.clone() };
                Held { account, rate: &group.rate, runs: group.held().collect() }
            });
        let assumed = self.assumed.values().filter(|one| pool.has(&one.account.namespace, &one.account.user));
        running.chain(assumed.map(|one| Held {
            account: one.account.clone(),
            rate: &one.rate,
            runs: vec![one.run],
        }))
    }
}

fn fault_in<'a>(by_shard: &'a BTreeMap<usize, String>, pool: &PoolId) -> Option<&'a String> {
    match pool.namespace() {
        Some(namespace) => by_shard.get(&shard_of(namespace)).or(by_shard.get(&TOP_UPS)),
        None => by_shard.values().next(),
    }
}
