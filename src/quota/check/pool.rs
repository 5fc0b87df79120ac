//! One pool, from the point of view of one pod or gang: what is left, and what the pods ahead in the queue need.

use crate::model::cluster::Cluster;
use crate::model::cluster::order::Contender;
use crate::model::cluster::plans::{Need, Plan};
use crate::model::cluster::room::Room;
use crate::model::cluster::timed_pod::OVERDUE;
use crate::model::pod::Pod;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolKey;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::budget::{Budget, ByPeriod};
use crate::quota::rate;
use crate::quota::usage::{Held, Horizon, PolicyUsage, PoolUsage, Usage};
use crate::quota::waiting::{Shown, ShownPods};

/// What counts against a pod's limits. Only the leader knows the usage.
#[derive(Clone, Copy)]
pub enum Pools<'a> {
    /// The pods that run, and the room that is kept for the pods ahead in the queue.
    Counted(&'a Usage),
    /// Like `Counted`, for a start that is later than `now`. The pods that will be gone by then do not count.
    Later { usage: &'a Usage, now: Time },
    /// Like `Counted`, plus the waiting pods that autoscalers see already, so that autoscalers see no more pods than
    /// could run.
    AtGate(&'a Usage, &'a ShownPods),
    /// Only the pods that run.
    Running(&'a Usage),
    /// No other pod.
    Ignored,
}

impl<'a> Pools<'a> {
    pub fn usage(self) -> Option<&'a Usage> {
        match self {
            Self::Counted(usage)
            | Self::Later { usage, .. }
            | Self::AtGate(usage, _)
            | Self::Running(usage) => Some(usage),
            Self::Ignored => None,
        }
    }

    /// The present time, in a check of a pod that would begin at `start`.
    pub fn now(self, start: Time) -> Time {
        if let Self::Later { now, .. } = self { now } else { start }
    }
}

/// What a pod may take of one limit.
#[derive(Clone, Copy)]
pub struct Left<T> {
    /// If no other pod waited.
    pub unused: T,
    /// Once the pods ahead of it have what they need.
    pub free: T,
}

pub struct Pool<'a, 'p> {
    cluster: &'a Cluster,
    limits: &'a Limits,
    usage: &'a PolicyUsage,
    key: PoolKey,
    pod: &'p Pod,
    /// The plans for which the pod must leave room.
    ahead: Vec<&'a Plan>,
    shown: Option<&'a ShownPods>,
    /// What the pod itself already counts for.
    own: PoolUsage,
    start: Time,
    now: Time,
}

impl<'a, 'p> Pool<'a, 'p> {
    pub fn new(
        cluster: &'a Cluster,
        key: PoolKey,
        limits: &'a Limits,
        usage: &'a PolicyUsage,
        pod: &'p Pod,
        pools: Pools<'a>,
        start: Time,
    ) -> Self {
        let now = pools.now(start);
        let mut own = PoolUsage::default();
        for (rate, run) in usage.counted(pod) {
            own.count(rate, [run].into_iter(), 1, usage.horizon);
        }
        let ahead = plans_ahead(cluster, &key, pod, pools, now);
        let shown = if let Pools::AtGate(_, shown) = pools { Some(shown) } else { None };
        Self { cluster, limits, usage, key, pod, ahead, shown, own, start, now }
    }

    /// What the plans ahead need of this pool, each with its plan.
    fn needs_ahead(&self) -> impl Iterator<Item = (&'a Plan, &'a Need)> {
        let of_plan = |&plan: &&'a Plan| {
            plan.needs().iter().filter(|need| need.pool == self.key).map(move |need| (plan, need))
        };
        self.ahead.iter().flat_map(of_plan)
    }

    /// What the running pods leave now of the `index`th limit of `grpTres`.
    fn unused(&self, index: usize) -> i128 {
        let (tres, limit) = &self.limits.at_once[index];
        let running =
            self.usage.by_pool.get(&self.key.id).map_or(0, |all| all.running.get(self.cluster, tres));
        i128::from(*limit) - running + self.own.running.get(self.cluster, tres)
    }

    /// When each of the pool's pods will be gone, and what it holds of the `index`th limit of `grpTres`. A pod that is
    /// overdue is left out, since nobody knows when it will go.
    fn ends(&self, index: usize) -> Vec<(Time, i128)> {
        let (tres, _) = &self.limits.at_once[index];
        let mut ends = Vec::new();
        for Held { rate, runs, .. } in self.usage.held_in(&self.key.id) {
            let amount = rate::count_in(self.cluster, rate, tres);
            for end in runs.into_iter().filter_map(|run| run.gone_by) {
                if end + OVERDUE >= self.now {
                    ends.push((end.max(self.now + 1), amount));
                }
            }
        }
        ends
    }

    /// Like [`Self::room`], with room coming free only at these `ends`.
    fn room_after(&self, index: usize, ends: Vec<(Time, i128)>) -> Room {
        let mut steps = ends;
        for (plan, need) in self.needs_ahead() {
            let stay = if plan.is_turn() || plan.later().is_some() { need.stay } else { NEVER };
            steps.extend(Room::taken(plan.begins(self.now), stay, amount_at(&need.at_once, index)));
        }
        Room::new(self.now, self.unused(index), steps)
    }

    /// The `index`th limit of `grpTres` over time, less what runs and what is kept for the plans ahead.
    pub fn room(&self, index: usize) -> Room {
        self.room_after(index, self.ends(index))
    }

    /// What a pod that stays for `stay` seconds may take of the `index`th limit of `grpTres`.
    pub fn at_once(&self, index: usize, stay: Seconds) -> Left<i128> {
        let looks_ahead = self.start > self.now || self.ahead.iter().any(|plan| plan.later().is_some());
        let ends = if looks_ahead { self.ends(index) } else { Vec::new() };
        let ended: i128 = ends.iter().filter(|&&(end, _)| end <= self.start).map(|&(_, amount)| amount).sum();
        let unused = self.unused(index) + ended;
        if self.ahead.is_empty() && self.shown.is_none() {
            return Left { unused, free: unused };
        }
        let mut free = self.room_after(index, ends).least(self.start, stay);
        if self.shown.is_some() {
            let turns = self.needs_ahead().filter(|(plan, _)| plan.is_turn()).map(|(_, need)| need);
            let shown = self.shown_pods().map(|shown| &shown.need);
            let coming: i128 = turns.chain(shown).map(|need| amount_at(&need.at_once, index)).sum();
            free = free.min(unused - coming);
        }
        Left { unused, free }
    }

    /// What the pod may take of the `index`th budget.
    pub fn budget(&self, index: usize) -> Left<Budget> {
        let entry @ (tres, _) = &self.limits.budgets[index];
        let mut unused =
            Budget::new(self.cluster, self.limits, self.usage, &self.pod.account(), entry, self.now);
        // What the pod itself was promised is not in its own way.
        unused.take(self.now, -self.own.promised.get(self.cluster, tres));
        unused.take(self.usage.horizon.reset, -self.own.promised_next.get(self.cluster, tres));
        let mut free = unused.clone();
        let planned = self.needs_ahead().map(|(plan, need)| (plan.begins(self.now), need));
        let without_plan = self.shown_pods().filter(|shown| self.cluster.plans.of(&shown.pod.uid).is_none());
        for (start, need) in planned.chain(without_plan.map(|shown| (self.now, &shown.need))) {
            for (period, seconds) in seconds_by_period(self.horizon(), start, need.limit) {
                free.take(period, seconds * amount_at(&need.budgeted, index));
            }
        }
        Left { unused, free }
    }

    pub fn horizon(&self) -> Horizon {
        Horizon { now: self.now, ..self.usage.horizon }
    }

    /// The waiting pods that autoscalers see already, and that our pod must leave room for.
    ///
    /// A pod that is unlike ours counts only while a node may be coming for it. If our pod is past the gate itself,
    /// only the pods ahead of it count.
    fn shown_pods(&self) -> impl Iterator<Item = &'a Shown> {
        let in_pool = self.shown.and_then(|shown| shown.in_pool(&self.key));
        in_pool.into_iter().flat_map(move |in_pool| {
            let is_past_gate = in_pool.contains_key(&self.pod.uid);
            let ours = self.cluster.position(self.pod, self.now);
            in_pool.values().filter(move |other| {
                let theirs = self.cluster.position(&other.pod, self.now);
                let is_ahead = if is_past_gate { theirs < ours } else { !ours.outranks(&theirs) };
                is_ahead && (self.now < other.awaits_node_until || other.pod.is_like(self.pod))
            })
        })
    }
}

/// The plans in this pool for which the pod must leave room.
fn plans_ahead<'a>(cluster: &'a Cluster, key: &PoolKey, pod: &Pod, pools: Pools, now: Time) -> Vec<&'a Plan> {
    if matches!(pools, Pools::Running(_)) {
        return Vec::new();
    }
    let mut ahead: Vec<_> = cluster.plans.in_pool(key).collect();
    if ahead.is_empty() {
        return ahead;
    }
    let own_plan = cluster.plans.of(&pod.uid);
    let turn = own_plan.filter(|plan| plan.is_turn());
    let position = turn.map_or_else(|| cluster.position(pod, now), |turn| turn.position);
    let contender = Contender { position, has_turn: turn.is_some() };
    ahead.retain(|plan| own_plan.is_none_or(|own| own.key != plan.key) && contender.is_behind(plan));
    // A new pod may be the replacement for which a vacancy keeps room.
    if matches!(pools, Pools::AtGate(..)) {
        ahead.retain(|plan| {
            !plan.pods().any(|other| other.constraints().is_vacancy && other.is_in_same_gang(pod))
        });
    }
    ahead
}

/// The seconds of a run that fall in this period and in the next. A run with no time limit is not funded ahead.
pub fn seconds_by_period(horizon: Horizon, start: Time, limit: Seconds) -> ByPeriod {
    if limit == NEVER {
        return ByPeriod::new();
    }
    let before = horizon.split(start);
    let until_end = horizon.split(start.saturating_add(limit));
    ByPeriod::from([
        (horizon.now, until_end.this_period - before.this_period),
        (horizon.reset, until_end.next_period - before.next_period),
    ])
}

fn amount_at(amounts: &[i128], index: usize) -> i128 {
    amounts.get(index).copied().unwrap_or(0)
}
