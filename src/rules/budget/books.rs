//! The leader's accounts: each policy's ledger, with the claims and the queues that are not stored.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::ledger::{self, Period, Run, Shard, key_of, shard_of};
use super::periods::Periods;
use super::queue::{Queue, Queued, Ticket};
use super::rate::{Rate, Sums};
use crate::grammar::Name;
use crate::grammar::time::{NEVER, Time};
use crate::rules::pod::Pod;

#[derive(Clone, Debug, Default)]
pub struct Books {
    /// Only the leader's are, once it has read the ledger.
    pub is_open: bool,
    /// By the policy's name. A book outlives its policy.
    pub by_policy: BTreeMap<Name, Book>,
}

impl Books {
    /// Why a policy's ledger cannot be relied on, if it cannot.
    pub fn trouble(&self, policy: &str) -> Option<String> {
        let book = self.by_policy.get(policy)?;
        book.trouble_in("").cloned()
    }
}

/// The state of one namespace, or of a whole policy, in the present period.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub used: Sums,
    pub running: Sums,
    /// The part of `running` that has no time limit.
    pub unfunded: Sums,
    /// What funded pods may still use in this period, and in the next.
    pub promised: Sums,
    pub promised_next: Sums,
}

/// Now, the end of this period and the end of the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Horizon {
    pub now: Time,
    pub reset: Time,
    pub next_reset: Time,
}

impl Horizon {
    pub fn new(periods: &Periods, now: Time) -> Self {
        let reset = periods.around(now).1;
        Self { now, reset, next_reset: if reset == NEVER { NEVER } else { periods.around(reset).1 } }
    }

    /// How much of a run that ends then falls in this period, and how much in the next.
    pub fn split(&self, until: Time) -> (i128, i128) {
        let part = |from: Time, to: Time| (i128::from(until.min(to)) - i128::from(from)).max(0);
        (part(self.now, self.reset), part(self.reset, self.next_reset))
    }
}

impl Tally {
    pub fn count(&mut self, rate: &Rate, runs: impl Iterator<Item = Run>, sign: i128, horizon: Horizon) {
        let (mut all, mut unfunded, mut now, mut next) = (0, 0, 0, 0);
        for Run(funded_until, _) in runs {
            let (here, there) = funded_until.map_or((0, 0), |until| horizon.split(until));
            (all, unfunded, now, next) =
                (all + 1, unfunded + i128::from(funded_until.is_none()), now + here, next + there);
        }
        for (sums, times) in [
            (&mut self.running, all),
            (&mut self.unfunded, unfunded),
            (&mut self.promised, now),
            (&mut self.promised_next, next),
        ] {
            if times > 0 {
                sums.add(rate, sign * times);
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Book {
    name: Name,
    pub periods: Periods,
    pub horizon: Horizon,
    pub shards: BTreeMap<usize, Shard>,
    /// Why a shard cannot be read. It is then neither written nor taken for empty.
    pub damaged: BTreeMap<usize, String>,
    /// Why the API server refuses to store a shard.
    pub unwritable: BTreeMap<usize, String>,
    /// Shards in which a pod has started or ended since they were stored.
    pub dirty: BTreeSet<usize>,
    /// The running pods, by UID.
    pub pods: HashMap<Name, Arc<Pod>>,
    /// What each claimed pod adds, by UID, with its namespace.
    claims: HashMap<Name, (Name, Rate, Run)>,
    /// By namespace. The empty name is for the whole policy.
    pub tallies: BTreeMap<Name, Tally>,
    pub queues: HashMap<Name, Queue>,
    /// Each waiting pod's pool and place, by UID.
    tickets: HashMap<Name, (Name, Ticket)>,
    arrivals: u64,
    /// Namespaces or pools where a waiting pod may fit now.
    pub eased: BTreeSet<Name>,
}

impl Book {
    pub fn new(name: &Name) -> Self {
        Self { name: name.clone(), ..Self::default() }
    }

    /// Charges up to `now`. Usage so far counts until the next reset of these periods.
    pub fn advance(&mut self, periods: &Periods, now: Time) {
        if now <= self.horizon.now && *periods == self.periods {
            return;
        }
        let now = now.max(self.horizon.now);
        for (index, shard) in &mut self.shards {
            if shard.advance(periods, now) {
                self.dirty.insert(*index);
                self.eased.extend(self.queues.keys().cloned());
            }
            shard.ended.retain(|_, at| *at + ledger::MEMORY > now);
        }
        (self.periods, self.horizon) = (periods.clone(), Horizon::new(periods, now));
        self.retally();
    }

    pub fn retally(&mut self) {
        let (mut tallies, mut total, horizon) =
            (BTreeMap::<Name, Tally>::new(), Tally::default(), self.horizon);
        for shard in self.shards.values() {
            for (namespace, used) in &shard.period.used {
                tallies.entry(namespace.clone()).or_default().used = used.clone();
                total.used.add_sums(used, 1);
            }
            for (namespace, group) in shard
                .running
                .iter()
                .flat_map(|(namespace, groups)| groups.iter().map(move |group| (namespace, group)))
            {
                for tally in [tallies.entry(namespace.clone()).or_default(), &mut total] {
                    tally.count(&group.rate, group.pods.values().copied(), 1, horizon);
                }
            }
        }
        tallies.insert(Name::default(), total);
        self.tallies = tallies;
        for (namespace, rate, run) in self.claims.values().cloned().collect::<Vec<_>>() {
            self.count(&namespace, &rate, run, 1, 0);
        }
    }

    fn count(&mut self, namespace: &Name, rate: &Rate, run: Run, sign: i128, used: i64) {
        for name in [namespace.clone(), Name::default()] {
            let tally = self.tallies.entry(name.clone()).or_default();
            tally.count(rate, [run].into_iter(), sign, self.horizon);
            tally.used.add(rate, sign * i128::from(used));
            if sign < 0 && self.queues.contains_key(&name) {
                self.eased.insert(name);
            }
        }
    }

    /// Whether a damaged shard has part of this pool's usage.
    pub fn damage_in(&self, pool: &str) -> Option<&String> {
        fault_in(&self.damaged, pool)
    }

    /// Why what a new pod used would not be recorded.
    pub fn trouble_in(&self, pool: &str) -> Option<&String> {
        self.damage_in(pool).or_else(|| fault_in(&self.unwritable, pool))
    }

    /// Puts a shard in force as it was stored. Its running pods are taken to have run on.
    pub fn adopt(&mut self, mut shard: Shard) {
        shard.advance(&self.periods, self.horizon.now);
        self.damaged.remove(&shard.shard);
        self.pods.retain(|_, pod| shard_of(&pod.namespace) != shard.shard);
        self.shards.insert(shard.shard, shard);
        self.eased.extend(self.queues.keys().cloned());
        self.retally();
    }

    /// Sets aside a shard that cannot be read.
    pub fn condemn(&mut self, index: usize, cause: String) {
        self.shards.remove(&index);
        self.pods.retain(|_, pod| shard_of(&pod.namespace) != index);
        self.damaged.insert(index, cause);
        self.retally();
    }

    /// Starts a shard's usage from zero, as its stored copy was deleted.
    pub fn reset(&mut self, index: usize) {
        self.damaged.remove(&index);
        let shard = self
            .shards
            .entry(index)
            .or_insert_with(|| Shard::new(&self.name, index, &self.periods, self.horizon.now));
        shard.period = Period { start: self.horizon.now, ..Period::default() };
        self.dirty.insert(index);
        self.retally();
    }

    pub fn run_of(&self, pod: &Pod) -> Option<(&Rate, Run)> {
        self.shards.get(&shard_of(&pod.namespace))?.find(&pod.namespace, &key_of(&pod.uid))
    }

    /// What this pod is counted for already.
    pub fn counted(&self, pod: &Pod) -> impl Iterator<Item = (&Rate, Run)> {
        let running = self.pods.contains_key(&pod.uid).then(|| self.run_of(pod)).flatten();
        self.claims.get(&pod.uid).map(|(_, rate, run)| (rate, *run)).into_iter().chain(running)
    }

    /// Charges a pod from `from`. If it is being charged already, a change takes effect now.
    pub fn run(&mut self, pod: &Arc<Pod>, rate: &Rate, run: Run, mut from: Time) {
        let index = shard_of(&pod.namespace);
        if self.damaged.contains_key(&index) {
            return;
        }
        self.pods.insert(pod.uid.clone(), pod.clone());
        match self.run_of(pod) {
            Some(old) if old == (rate, run) => return,
            Some(_) => from = self.stop_key(&pod.namespace, &key_of(&pod.uid), NEVER),
            None => {}
        }
        let shard = self
            .shards
            .entry(index)
            .or_insert_with(|| Shard::new(&self.name, index, &self.periods, from.min(self.horizon.now)));
        shard.advance(&self.periods, self.horizon.now);
        let seconds = shard.start(&pod.namespace, key_of(&pod.uid), rate, run, from);
        self.count(&pod.namespace, rate, run, 1, seconds);
        self.dirty.insert(index);
    }

    /// Whether the pod may have run without this book's knowledge, if the book knows all until a time.
    ///
    /// It forgets a pod some time after its end, but never sooner than that after its start.
    pub fn has_missed(&self, pod: &Pod, known_until: Time) -> bool {
        let shard = self.shards.get(&shard_of(&pod.namespace));
        pod.started.max(pod.bound).is_some_and(|began| began.saturating_add(ledger::MEMORY) > known_until)
            && self.run_of(pod).is_none()
            && shard.is_none_or(|shard| !shard.ended.contains_key(&key_of(&pod.uid)))
    }

    pub fn stop(&mut self, pod: &Pod, at: Time) {
        self.pods.remove(&pod.uid);
        if self.run_of(pod).is_some() {
            self.close(&pod.namespace, &key_of(&pod.uid), at, pod.started.unwrap_or(0));
        }
    }

    /// Stops a charge for good. The end is remembered from now, or from the pod's start if its node's clock is ahead.
    pub fn close(&mut self, namespace: &Name, key: &Name, at: Time, started: Time) {
        self.stop_key(namespace, key, at);
        if let Some(shard) = self.shards.get_mut(&shard_of(namespace)) {
            shard.ended.insert(key.clone(), self.horizon.now.max(started));
        }
    }

    /// Returns the time at which the charging stopped.
    fn stop_key(&mut self, namespace: &Name, key: &Name, at: Time) -> Time {
        let Some(shard) = self.shards.get_mut(&shard_of(namespace)) else { return at };
        let (at, index) = (at.min(shard.as_of), shard.shard);
        if let Some((rate, run, seconds)) = shard.stop(namespace, key, at) {
            self.count(namespace, &rate, run, -1, seconds);
            self.dirty.insert(index);
        }
        at
    }

    /// Counts what a claim adds against the limits. It is charged only once the pod is seen bound.
    pub fn set_claim(&mut self, uid: &Name, claim: Option<(Name, Rate, Run)>) {
        if let Some((namespace, rate, run)) = self.claims.remove(uid) {
            self.count(&namespace, &rate, run, -1, 0);
        }
        if let Some((namespace, rate, run)) = claim {
            self.count(&namespace, &rate, run, 1, 0);
            self.claims.insert(uid.clone(), (namespace, rate, run));
        }
    }

    /// A pod that we have not seen yet comes last among its equals.
    pub fn ticket(&self, pod: &Pod) -> Ticket {
        self.tickets.get(&pod.uid).map_or((Reverse(pod.priority), NEVER, u64::MAX), |(_, ticket)| *ticket)
    }

    /// Puts a pod in its pool's queue, in the place that it had if it was there before.
    pub fn enqueue(&mut self, pod: &Arc<Pod>, pool: &str, holds: Vec<i64>) {
        self.arrivals += 1;
        let old = self.leave_queue(&pod.uid);
        let ticket = self
            .tickets
            .get(&pod.uid)
            .map_or((Reverse(pod.priority), pod.created, self.arrivals), |(_, ticket)| *ticket);
        self.tickets.insert(pod.uid.clone(), (pool.into(), ticket));
        let (is_aside, passing_since) =
            old.map_or((pod.wishes().gated, None), |old| (old.is_aside, old.passing_since));
        self.queues
            .entry(pool.into())
            .or_default()
            .insert(ticket, Queued { pod: pod.clone(), holds, is_aside, passing_since });
    }

    /// The pod keeps its ticket, in case its claim fails.
    pub fn leave_queue(&mut self, uid: &str) -> Option<Queued> {
        let (pool, ticket) = self.tickets.get(uid)?;
        let queue = self.queues.get_mut(pool)?;
        let queued = queue.remove(ticket);
        if queue.pods().is_empty() {
            self.queues.remove(pool);
        }
        queued
    }

    pub fn drop_ticket(&mut self, uid: &str) {
        let was_waiting = self.leave_queue(uid).is_some();
        self.eased.extend(self.tickets.remove(uid).map(|(pool, _)| pool).filter(|_| was_waiting));
    }
}

fn fault_in<'a>(by_shard: &'a BTreeMap<usize, String>, pool: &str) -> Option<&'a String> {
    if pool.is_empty() { by_shard.values().next() } else { by_shard.get(&shard_of(pool)) }
}
