//! The room that the queue keeps for waiting workloads. Only the leader has any, and only in memory.
//!
//! Each workload has at most one [`Plan`]. The indexes by node and by pool are derived from those.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::position::{Class, Position};
use crate::model::pod::Pod;
use crate::model::policy::pools::PoolKey;
use crate::model::teams::stake::{self, Holdings, Stake};
use crate::parse::Name;
use crate::parse::time::{Seconds, Time};

/// From when room is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// It is the workload's *turn*: it may start, and the scheduler has yet to place it.
    Now,
    /// Time limits will have freed its nodes and its pools by then.
    At(Time),
    /// One pool alone blocks the workload, and no time limit will free that pool. Or it waits for room in its team's
    /// guarantee, and will then reclaim its nodes. Room is kept only there.
    Unknown,
}

/// What one pod, or several with the same time limit, would take of a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub pool: PoolKey,
    /// One amount for each TRES of `grpTres`.
    pub at_once: Vec<i128>,
    /// One amount for each TRES of `grpTresMins`.
    pub budgeted: Vec<i128>,
    pub limit: Seconds,
    /// The time limit with the grace period.
    pub stay: Seconds,
}

impl Need {
    /// Orders needs by pool, time limit and stay. Needs that are equal in these can be added up.
    fn cmp_kind(&self, other: &Self) -> Ordering {
        self.pool.cmp(&other.pool).then(self.limit.cmp(&other.limit)).then(self.stay.cmp(&other.stay))
    }
}

#[derive(Clone, Debug)]
pub struct PlannedPod {
    /// The pod as it will be on its node. It has no node if the start is [`Start::Unknown`].
    pub pod: Arc<Pod>,
    pub needs: Vec<Need>,
    pub stakes: Vec<Stake>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The UID of a lone pod, or the key of a gang.
    pub key: Name,
    pub position: Position,
    pub start: Start,
    /// In order of UID.
    members: Vec<PlannedPod>,
    /// The sum of the members' needs. It is sorted, so that the order in which they were added does not show.
    needs: Vec<Need>,
    /// The sum of the members' stakes.
    stakes: Vec<Stake>,
    /// For a plan without a start, the time from which its team's guarantee has room for it.
    pub in_guarantee_from: Time,
}

impl Plan {
    pub fn new(key: Name, position: Position, start: Start) -> Self {
        Self {
            key,
            position,
            start,
            members: Vec::new(),
            needs: Vec::new(),
            stakes: Vec::new(),
            in_guarantee_from: 0,
        }
    }

    pub fn is_turn(&self) -> bool {
        self.start == Start::Now
    }

    /// Whether its pods are as good as running, so that they count against their team's guarantee.
    pub fn is_starting(&self) -> bool {
        self.is_turn() || self.position.class == Class::Reclaiming
    }

    /// Its planned start, if that is later than now and known.
    pub fn later(&self) -> Option<Time> {
        match self.start {
            Start::At(start) => Some(start),
            Start::Now | Start::Unknown => None,
        }
    }

    /// The first second in which its room is needed.
    pub fn begins(&self, now: Time) -> Time {
        self.later().map_or(now, |start| start.max(now))
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.members.iter().map(|member| &member.pod)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.pods().filter_map(|pod| pod.node.as_ref())
    }

    pub fn node_of(&self, uid: &str) -> Option<&Name> {
        self.members[self.index_of(uid).ok()?].pod.node.as_ref()
    }

    fn index_of(&self, uid: &str) -> Result<usize, usize> {
        self.members.binary_search_by(|member| member.pod.uid.as_str().cmp(uid))
    }

    pub fn needs(&self) -> &[Need] {
        &self.needs
    }

    pub fn stakes(&self) -> &[Stake] {
        &self.stakes
    }

    pub fn stakes_of(&self, uid: &str) -> &[Stake] {
        self.index_of(uid).map_or(&[], |index| &self.members[index].stakes)
    }

    /// The first second in which its stakes are needed.
    pub fn stakes_begin(&self, now: Time) -> Time {
        self.begins(now).max(self.in_guarantee_from)
    }

    /// Adds a pod that the plan does not have yet. For a stored plan, use [`Plans::add_member`].
    pub fn add(&mut self, member: PlannedPod) {
        self.count(&member, 1);
        let (Ok(index) | Err(index)) = self.index_of(&member.pod.uid);
        // Most plans have one pod, and a burst of pods has thousands of turns at once.
        if self.members.is_empty() {
            self.members.reserve_exact(1);
        }
        self.members.insert(index, member);
    }

    /// Whether the two keep the same room for the same pods.
    pub fn is_like(&self, other: &Self) -> bool {
        self.start == other.start
            && self.needs == other.needs
            && self.stakes == other.stakes
            && self.in_guarantee_from == other.in_guarantee_from
            && self.is_starting() == other.is_starting()
            && self.pods().map(|pod| &pod.uid).eq(other.pods().map(|pod| &pod.uid))
            && self.nodes().eq(other.nodes())
    }

    /// Whether the two keep room on the same node or in the same pool.
    pub fn meets(&self, other: &Self) -> bool {
        self.nodes().any(|node| other.nodes().any(|theirs| theirs == node))
            || self.needs.iter().any(|need| other.needs.iter().any(|theirs| theirs.pool == need.pool))
    }

    /// Whether it needs nothing until the other's pods have gone. A budget is needed from now on.
    pub fn comes_after(&self, other: &Self, now: Time) -> bool {
        self.needs.iter().all(|need| need.budgeted.is_empty())
            && other.pods().all(|pod| pod.gone_by(other.begins(now)) < self.begins(now))
    }

    /// Whether both keep some stock for longer than a team would wait for it.
    pub fn shares_stock(&self, other: &Self) -> bool {
        let for_long = |stake: &&Stake| stake.horizons > 0;
        self.stakes
            .iter()
            .filter(for_long)
            .any(|own| other.stakes.iter().any(|theirs| theirs.counts_like(own, 0)))
    }

    /// Adds a member's needs and stakes to the sums, or with a `sign` of -1 takes them off.
    fn count(&mut self, member: &PlannedPod, sign: i64) {
        for stake in &member.stakes {
            stake::add_to(&mut self.stakes, stake, sign);
        }
        for need in &member.needs {
            let sum = match self.needs.binary_search_by(|sum| sum.cmp_kind(need)) {
                Ok(index) => &mut self.needs[index],
                Err(index) => {
                    self.needs.insert(index, need.clone());
                    continue;
                }
            };
            let sums = sum.at_once.iter_mut().chain(&mut sum.budgeted);
            for (sum, amount) in sums.zip(need.at_once.iter().chain(&need.budgeted)) {
                *sum += i128::from(sign) * amount;
            }
        }
    }
}

/// The room for one pod on a node.
#[derive(Clone, Copy)]
pub struct Kept<'a> {
    pub plan: &'a Plan,
    pub pod: &'a Arc<Pod>,
}

impl Kept<'_> {
    pub fn is_there_at(&self, at: Time, now: Time) -> bool {
        let begins = self.plan.begins(now);
        begins <= at && at < begins.saturating_add(self.pod.stay())
    }
}

/// Where a workload has the class [`Class::Reclaiming`].
#[derive(Clone, Debug)]
pub struct Promotion {
    /// The nodes that are being cleared for it.
    pub nodes: Arc<BTreeSet<Name>>,
    /// Its class on all other nodes.
    pub elsewhere: Class,
}

#[derive(Clone, Debug, Default)]
pub struct Plans {
    /// The plans are shared with snapshots, and copied only when they change.
    by_key: HashMap<Name, Arc<Plan>>,
    /// The key of each planned pod's plan, by UID.
    keys: HashMap<Name, Name>,
    /// The key of the plan, and the pod, for all room that is kept on each node.
    by_node: HashMap<Name, Vec<(Name, Arc<Pod>)>>,
    by_pool: HashMap<PoolKey, BTreeSet<Name>>,
    /// The keys of the plans with a [`Start::At`].
    later: BTreeSet<Name>,
    /// The workload that fair share no longer moves back.
    pub front: Option<Name>,
    /// The workloads of the class [`Class::Reclaiming`], by their keys.
    pub reclaiming: HashMap<Name, Promotion>,
    /// The stakes of all the plans, and of those that are [starting](Plan::is_starting).
    pub kept: Holdings,
    pub starting: Holdings,
}

impl Plans {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Plan> {
        self.by_key.values().map(Arc::as_ref)
    }

    pub fn get(&self, key: &str) -> Option<&Plan> {
        self.by_key.get(key).map(Arc::as_ref)
    }

    /// The plan that has the pod with this UID.
    pub fn of(&self, uid: &str) -> Option<&Plan> {
        self.get(self.keys.get(uid)?)
    }

    pub fn turn_of(&self, uid: &str) -> Option<&Plan> {
        self.of(uid).filter(|plan| plan.is_turn())
    }

    /// The plans with a [`Start::At`].
    pub fn for_later(&self) -> impl ExactSizeIterator<Item = &Plan> {
        self.later.iter().map(|key| &*self.by_key[key])
    }

    /// The room that is kept on this node.
    pub fn on(&self, node: &str) -> impl Iterator<Item = Kept<'_>> {
        let kept = if self.is_empty() { None } else { self.by_node.get(node) };
        kept.into_iter().flatten().map(|(key, pod)| Kept { plan: &self.by_key[key], pod })
    }

    pub fn in_pool(&self, pool: &PoolKey) -> impl Iterator<Item = &Plan> + use<'_> {
        self.by_pool.get(pool).into_iter().flatten().map(|key| &*self.by_key[key])
    }

    pub fn set_position(&mut self, key: &str, position: Position) {
        let Some(plan) = self.by_key.get_mut(key).map(Arc::make_mut) else { return };
        let was_starting = plan.is_starting();
        plan.position = position;
        let sign = i64::from(plan.is_starting()) - i64::from(was_starting);
        for stake in plan.stakes.iter().filter(|stake| sign * stake.amount != 0) {
            self.starting.add(stake, sign);
        }
    }

    /// Stores a plan in place of any plan with the same key.
    pub fn insert(&mut self, mut plan: Plan) {
        self.remove(&plan.key);
        let members = std::mem::take(&mut plan.members);
        let key = plan.key.clone();
        plan.needs.clear();
        plan.stakes.clear();
        if plan.later().is_some() {
            self.later.insert(key.clone());
        }
        self.by_key.insert(key.clone(), Arc::new(plan));
        for member in members {
            self.add_member(&key, member);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Plan> {
        let plan = Arc::unwrap_or_clone(self.by_key.remove(key)?);
        self.later.remove(key);
        self.count(&plan.stakes, &plan, -1);
        for pod in plan.pods() {
            self.unindex(pod);
        }
        for Need { pool, .. } in &plan.needs {
            let Some(keys) = self.by_pool.get_mut(pool) else { continue };
            keys.remove(key);
            if keys.is_empty() {
                self.by_pool.remove(pool);
            }
        }
        Some(plan)
    }

    /// Adds a pod to a stored plan, or replaces the entry that the pod has there.
    pub fn add_member(&mut self, key: &Name, member: PlannedPod) {
        self.remove_member(&member.pod.uid);
        self.count_member(key, &member, 1);
        let Some(plan) = self.by_key.get_mut(key).map(Arc::make_mut) else { return };
        self.keys.insert(member.pod.uid.clone(), key.clone());
        if let Some(node) = &member.pod.node {
            self.by_node.entry(node.clone()).or_default().push((key.clone(), member.pod.clone()));
        }
        for need in &member.needs {
            self.by_pool.entry(need.pool.clone()).or_default().insert(key.clone());
        }
        plan.add(member);
    }

    /// Takes one pod out of its plan. The plan stays, even if it is empty then.
    pub fn remove_member(&mut self, uid: &str) -> Option<PlannedPod> {
        let plan = Arc::make_mut(self.by_key.get_mut(self.keys.get(uid)?)?);
        let index = plan.index_of(uid).ok()?;
        let member = plan.members.remove(index);
        plan.count(&member, -1);
        let key = plan.key.clone();
        self.count_member(&key, &member, -1);
        self.unindex(&member.pod);
        Some(member)
    }

    fn count_member(&mut self, key: &str, member: &PlannedPod, sign: i64) {
        if !member.stakes.is_empty()
            && let Some(plan) = self.by_key.get(key).cloned()
        {
            self.count(&member.stakes, &plan, sign);
        }
    }

    /// Adds stakes of this plan to the sums, or with a `sign` of -1 takes them off.
    fn count(&mut self, stakes: &[Stake], plan: &Plan, sign: i64) {
        for stake in stakes {
            self.kept.add(stake, sign);
            if plan.is_starting() {
                self.starting.add(stake, sign);
            }
        }
    }

    fn unindex(&mut self, pod: &Pod) {
        self.keys.remove(&pod.uid);
        let Some(node) = &pod.node else { return };
        let Some(kept) = self.by_node.get_mut(node) else { return };
        kept.retain(|(_, other)| other.uid != pod.uid);
        if kept.is_empty() {
            self.by_node.remove(node);
        }
    }
}
