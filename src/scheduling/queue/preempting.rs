//! Makes plans that count on evictions. The room is kept first, and only then are the victims evicted.

use std::collections::{BTreeMap, HashSet};

use super::line::{LineKey, Obstacles};
use super::records::Preemption;
use super::records::agenda::Task;
use super::suitable::Source;
use super::workload::{Member, Workload};
use super::{Dispatcher, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::timed_pod::OVERDUE;
use crate::model::node_info::NodeInfo;
use crate::parse::Name;
use crate::parse::time::Seconds;
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::evictions::{Cause, Eviction};
use crate::scheduling::load::HEAD_START;
use crate::scheduling::preemption::{self, Preemptor, Victim};

/// After this many failed turns, a pod probably lacks something that we cannot see, and nobody is evicted for it.
const MAX_FAILED_TURNS: u8 = 2;
/// If a victim is still not leaving after this long, the victims are chosen afresh.
const EVICTION_TIMEOUT: Seconds = 5;
/// A search for victims on all nodes counts as so many of a pass's searches.
const SEARCH_COST: usize = 4;

/// A plan, and the pods that must be evicted for it.
struct PlanWithVictims {
    plan: Plan,
    victims: Vec<Victim>,
}

impl Dispatcher<'_> {
    /// Makes room for a workload by choosing victims, if it may have any. Says whether room is being made for it.
    /// With `only`, just those nodes are tried.
    pub(super) fn preempt(
        &mut self,
        workload: &Workload,
        only: Option<&[Name]>,
        obstacles: &mut Obstacles,
    ) -> bool {
        if self.queue.preemptions.contains_key(&workload.key) {
            return true;
        }
        if self.queue.agenda.preemptors.contains(&workload.key) {
            obstacles.needs_polling = true;
            return false;
        }
        let Some(PlanWithVictims { plan, victims }) = self.find_safe_victims(workload, only, obstacles)
        else {
            return false;
        };
        if self.must_await_lower_turns(&plan, &victims) {
            obstacles.needs_polling = true;
            return false;
        }
        let now = self.now.wall;
        let until = plan.begins(now);
        let planned_start = self.cluster.plans.get(&workload.key).and_then(Plan::later);
        if planned_start.is_some_and(|start| start < until) {
            return false;
        }
        if victims.is_empty() {
            // Enough pods are leaving already, so an ordinary plan may find a node where it leaves fewer GPUs idle.
            self.queue.agenda.add_for(&plan, Task::Plan);
        }
        self.store_plan(plan);
        self.queue.agenda.preemptors.insert(workload.key.clone());
        self.queue.preemptions.insert(workload.key.clone(), Preemption { victims, chosen_at: now, until });
        true
    }

    /// Finds victims on nodes that are likely to suit the workload, so that nobody is evicted in vain.
    fn find_safe_victims(
        &mut self,
        workload: &Workload,
        only: Option<&[Name]>,
        obstacles: &mut Obstacles,
    ) -> Option<PlanWithVictims> {
        let found = self.find_victims(workload, only)?;
        if workload.has_listed_nodes_in(&found.plan)
            || workload.members.iter().all(was_unlisted_for_lack_of_room)
        {
            return Some(found);
        }
        if workload.is_untried() {
            obstacles.needs_polling |= !self.may_ask(workload);
            self.ask(workload);
        }
        self.find_victims(&workload.on_listed_nodes(), only)
    }

    /// Whether a pod of lower rank is about to take room that this plan counts on. While that pod has its turn, it can
    /// neither be held back by a plan nor be chosen as a victim.
    fn must_await_lower_turns(&self, plan: &Plan, victims: &[Victim]) -> bool {
        let plans = &self.cluster.plans;
        let is_lower_turn = |other: &&Plan| other.is_turn() && plan.position.outranks(&other.position);
        if plan.nodes().flat_map(|node| plans.on(node)).any(|kept| is_lower_turn(&kept.plan)) {
            return true;
        }
        let in_pools = plan.needs().iter().flat_map(|need| plans.in_pool(&need.pool));
        let turns: BTreeMap<_, _> = in_pools.filter(is_lower_turn).map(|turn| (&turn.key, turn)).collect();
        if turns.is_empty() {
            return false;
        }
        if victims.iter().any(|victim| matches!(victim.cause, Cause::InPool { .. })) {
            return true;
        }
        let pods: Vec<_> = turns.into_values().chain([plan]).flat_map(Plan::pods).cloned().collect();
        QuotaCheck::together(self.cluster, &pods, Pools::Running(self.usage), self.now.wall).is_err()
    }

    pub(super) fn could_preempt(&mut self, workload: &Workload, only: Option<&[Name]>) -> bool {
        self.find_victims(workload, only).is_some()
    }

    /// A quick test of whether pods may be evicted for this workload at all.
    fn may_have_victims(&self, workload: &Workload) -> bool {
        let has_failed_often = |member: &Member| {
            self.queue.get(&member.pod.uid).is_none_or(|waiting| waiting.failed_turns >= MAX_FAILED_TURNS)
        };
        let may_evict = |member: &Member| {
            preemption::may_evict(self.cluster, &member.pod, self.queue.agenda.lowest_priority)
        };
        self.is_settled
            && workload.members.iter().any(may_evict)
            && !workload.members.iter().any(has_failed_often)
    }

    fn find_victims(&mut self, workload: &Workload, only: Option<&[Name]>) -> Option<PlanWithVictims> {
        if !self.may_have_victims(workload) {
            return None;
        }
        let Self { usage, pdb_protected, .. } = *self;
        let now = self.now.wall;
        let only = if workload.is_lone() { only } else { None };
        if only.is_none() {
            self.queue.agenda.searches += SEARCH_COST;
        }
        let chosen = self.queue.preemptions.values().flat_map(|preemption| &preemption.victims);
        let mut already_chosen: HashSet<_> = chosen.map(|victim| victim.pod.uid.clone()).collect();
        let mut victims = Vec::new();
        let mut until = None;
        let mut plan = workload.place_all(self.cluster, Start::At(now + 1), now, |cluster, member| {
            // An anti-affinity may hold for a whole zone, and then no eviction on one node would satisfy it.
            let may_use = |node_info: &NodeInfo| {
                member.may_use(node_info) && !cluster.has_any_neighbour_in_way(&member.pod, node_info)
            };
            let preemptor = Preemptor {
                cluster,
                usage,
                pod: &member.pod,
                pdb_protected,
                already_chosen: &already_chosen,
                now,
            };
            let clearing = preemptor.make_room(only, &may_use)?;
            already_chosen.extend(clearing.victims.iter().map(|victim| victim.pod.uid.clone()));
            victims.extend(clearing.victims);
            until = until.max(clearing.until);
            Some(clearing.placed)
        })?;
        plan.start = Start::At(until?.max(now + 1));
        Some(PlanWithVictims { plan, victims })
    }

    /// Forgets the plan's victims that are leaving, and says whether any others remain. While they do, the plan
    /// cannot be checked.
    pub(super) fn awaits_evictions(&mut self, key: &str) -> bool {
        let Some(preemption) = self.queue.preemptions.get_mut(key) else { return false };
        preemption.victims.retain(|victim| victim.stays(self.cluster));
        !preemption.victims.is_empty()
    }

    /// Whether this plan might take room for which pods were evicted, from a plan behind it whose priority is no
    /// lower.
    pub(super) fn may_waste_evictions(&self, plan: &Plan) -> bool {
        let mut cleared = self.queue.preemptions.keys().filter_map(|key| self.cluster.plans.get(key));
        cleared.any(|other| {
            // A position's priority is reversed, so `>=` says that this plan's priority is no higher.
            let passes_by_order =
                plan.position < other.position && plan.position.priority >= other.position.priority;
            passes_by_order && other.key != plan.key && !other.is_turn() && plan.meets(other)
        })
    }

    /// Has victims sought again, if the room that was made for this plan has gone to another workload or is not
    /// coming free.
    pub(super) fn check_preemption(&mut self, key: &str, line: LineKey) {
        let Some(preemption) = self.queue.preemptions.get(key) else { return };
        let start = self.cluster.plans.get(key).and_then(Plan::later);
        if start.is_none_or(|start| start > preemption.until + OVERDUE + EVICTION_TIMEOUT) {
            self.queue.preemptions.remove(key);
            self.retry(line);
        }
    }

    pub(super) fn end_overdue_preemptions(&mut self) {
        let now = self.now.wall;
        self.queue.agenda.preemptors.clear();
        let keys: Vec<_> = self.queue.preemptions.keys().cloned().collect();
        for key in keys {
            if self.awaits_evictions(&key) && self.queue.preemptions[&key].chosen_at + EVICTION_TIMEOUT <= now
            {
                self.choose_victims_again(&key);
            }
        }
    }

    /// A PodDisruptionBudget has refused this pod's eviction, so another victim may be better.
    pub fn note_disruption_budget(&mut self, uid: &Name) {
        let has_victim =
            |preemption: &Preemption| preemption.victims.iter().any(|victim| victim.pod.uid == *uid);
        let affected = self.queue.preemptions.iter().filter(|(_, preemption)| has_victim(preemption));
        let keys: Vec<_> = affected.map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.choose_victims_again(&key);
        }
    }

    fn choose_victims_again(&mut self, key: &str) {
        let pod = self.cluster.plans.get(key).and_then(|plan| plan.pods().next());
        let line = pod.and_then(|pod| self.queue.line_key_of(&pod.uid));
        self.drop_plan(key);
        self.queue.agenda.preemptors.remove(key);
        if let Some(line) = line {
            self.retry(line);
        }
    }

    /// The evictions that plans count on. A victim is deleted in spite of its PodDisruptionBudget only if that had
    /// refused an eviction before, and the pod was chosen all the same.
    pub fn evictions(&self) -> Vec<Eviction> {
        let now = self.now.wall;
        let mut evictions = Vec::new();
        for Preemption { victims, chosen_at, .. } in self.queue.preemptions.values() {
            for Victim { pod, cause } in victims.iter().filter(|victim| victim.stays(self.cluster)) {
                let deadline =
                    if self.pdb_protected.contains(&pod.uid) { now } else { chosen_at + HEAD_START };
                evictions.push(Eviction::new(self.cluster, pod, cause.clone(), now, deadline.max(now)));
            }
        }
        evictions
    }
}

impl SchedulingQueue {
    /// Whether pods are being evicted for this one.
    pub fn is_preempting(&self, cluster: &Cluster, uid: &str) -> bool {
        cluster.plans.of(uid).is_some_and(|plan| self.preemptions.contains_key(&plan.key))
    }
}

/// Whether the nodes that the scheduler has not listed for the pod were most likely left out for lack of room.
fn was_unlisted_for_lack_of_room(Member { pod, suitable, .. }: &Member) -> bool {
    let constraints = pod.constraints();
    let has_unread_volumes = constraints.has_volumes && suitable.volumes.is_none();
    match suitable.source {
        Source::Spec => true,
        Source::Untried | Source::Silence => false,
        Source::List | Source::Failure => !constraints.diagnosis.has_neighbours_in_way && !has_unread_volumes,
    }
}
