//! Makes plans that count on evictions. The room is kept first, and only then are the victims evicted.
//!
//! If the workload must also wait for a time limit or a minimum runtime, its evictions are *put off*: it has its plan,
//! but victims are chosen only when they must go to be gone by its start.

mod attempts;
mod finding;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::attempts::Search;
use self::finding::PlanWithVictims;
use super::line::{LineKey, Obstacles};
use super::records::agenda::{NODES_PER_SEARCH, Task};
use super::records::{Preemption, Victim};
use super::suitable::Source;
use super::workload::{Member, Workload};
use super::{Dispatcher, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Promotion};
use crate::model::cluster::position::Class;
use crate::model::cluster::timed_pod::OVERDUE;
use crate::model::gangs::MemberState;
use crate::model::gpu::gpu_count;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::evictions::{Cause, Eviction};
use crate::scheduling::load::HEAD_START;
use crate::scheduling::preemption::candidates::{Candidates, Gathering};
use crate::scheduling::preemption::rights::Rights;
use crate::scheduling::preemption::shortage::Shortage;

/// If no victim has begun to leave for this long, the victims are chosen afresh.
const EVICTION_TIMEOUT: Seconds = 5;

/// Where and when a search for victims looks.
#[derive(Clone, Copy)]
struct Scope<'s> {
    /// The nodes to try, or `None` to try all.
    only: Option<&'s [Name]>,
    /// A plan whose evictions are put off must start before this time.
    too_late: Time,
    /// The start of the plan that the workload has, or [`NEVER`].
    planned_start: Time,
}

impl Dispatcher<'_> {
    /// Makes room for a workload of this line by choosing victims, if it may have any. Says whether room is being made
    /// for it. With `only`, just those nodes are tried.
    pub(super) fn preempt(
        &mut self,
        line: LineKey,
        workload: &Workload,
        only: Option<&[Name]>,
        obstacles: &mut Obstacles,
    ) -> bool {
        let key = &workload.key;
        if self.queue.preemptions.contains_key(key) {
            return true;
        }
        let was_put_off = self.queue.put_off_preemptions.contains_key(key);
        if self.queue.agenda.preemptors.contains(key) {
            obstacles.needs_polling = true;
            return was_put_off;
        }
        let Some(rights) = self.rights_of(workload) else { return self.give_up_put_off(line, key) };
        let planned_start = self.cluster.plans.get(key).and_then(Plan::later).unwrap_or(NEVER);
        let scope = if was_put_off {
            Scope { only: None, too_late: NEVER, planned_start }
        } else {
            let may_have_plan = !self.is_out_of_reach(workload)
                && (!workload.is_lone() || !self.has_enough_plans(&self.queue.lines[&line], workload));
            Scope { only, too_late: if may_have_plan { planned_start } else { self.now.wall }, planned_start }
        };
        let Some(found) = self.find_safe_victims(workload, &rights, scope, obstacles) else {
            return self.give_up_put_off(line, key);
        };
        if !was_put_off && planned_start < found.plan.begins(self.now.wall) {
            return false;
        }
        if found.is_put_off(self.now.wall) {
            self.put_off(found);
            self.widen_if_waiting_in_vain(line, workload);
            return true;
        }
        // Nobody is evicted for a domain that the gang would stop waiting for before they have gone.
        if self.queue.lines[&line].widens_at().is_some_and(|at| at < found.plan.begins(self.now.wall)) {
            self.widen(line);
            return was_put_off;
        }
        if self.must_await_lower_turns(&found.plan, &found.victims) {
            obstacles.needs_polling = true;
            return was_put_off;
        }
        self.begin_preemption(found);
        true
    }

    fn put_off(&mut self, PlanWithVictims { plan, evict_from, .. }: PlanWithVictims) {
        let key = plan.key.clone();
        if self.cluster.plans.get(&key).is_none_or(|old| !old.is_like(&plan)) {
            self.queue.agenda.preemptors.insert(key.clone());
        }
        self.store_plan(plan);
        self.queue.put_off_preemptions.insert(key, evict_from);
    }

    /// Drops a plan whose evictions were put off, if the workload has one. It always says that no room is being made.
    fn give_up_put_off(&mut self, line: LineKey, key: &Name) -> bool {
        if self.queue.put_off_preemptions.contains_key(key) {
            self.drop_plan(key);
            self.plan_line(line);
        }
        false
    }

    fn begin_preemption(&mut self, PlanWithVictims { mut plan, victims, .. }: PlanWithVictims) {
        let key = plan.key.clone();
        let until = plan.begins(self.now.wall);
        let class = plan.position.class;
        let is_recall = victims.iter().any(|victim| matches!(victim.cause, Cause::Recall { .. }));
        // A guarantee could put a victim ahead of this workload when it waits again, and it would take its room back.
        let could_be_passed = is_recall || !self.cluster.teams.is_empty();
        if could_be_passed && matches!(class, Class::Guaranteed | Class::Shared | Class::Other) {
            plan.position.class = Class::Reclaiming;
            let nodes = Arc::new(plan.nodes().cloned().collect());
            self.cluster.plans.reclaiming.insert(key.clone(), Promotion { nodes, elsewhere: class });
        }
        let cleared: BTreeSet<_> = victims.iter().filter_map(|victim| victim.pod.node.as_ref()).collect();
        let has_evicted = plan.nodes().any(|node| cleared.contains(node));
        if !has_evicted {
            // No victim ties it to these nodes, so an ordinary plan may find others where it leaves fewer GPUs idle.
            self.queue.agenda.add_for(&plan, Task::Plan);
        }
        self.store_plan(plan);
        self.queue.agenda.preemptors.insert(key.clone());
        self.queue.put_off_preemptions.remove(&key);
        let preemption = Preemption { victims, has_evicted, progressed_at: self.now.wall, until };
        self.queue.preemptions.insert(key, preemption);
    }

    pub(super) fn forget_preemption(&mut self, key: &str) {
        self.queue.preemptions.remove(key);
        self.queue.put_off_preemptions.remove(key);
        self.cluster.plans.reclaiming.remove(key);
    }

    /// Finds victims on nodes that are likely to suit the workload, so that nobody is evicted in vain.
    fn find_safe_victims(
        &mut self,
        workload: &Workload,
        rights: &Rights,
        scope: Scope,
        obstacles: &mut Obstacles,
    ) -> Option<PlanWithVictims> {
        let found = self.find_victims(workload, rights, scope)?;
        // The scheduler stops listing a node that is full, and only the volumes can then tell that it still suits.
        self.read_volumes(workload);
        if workload.has_listed_nodes_in(&found.plan)
            || workload.members.iter().all(was_unlisted_for_lack_of_room)
        {
            return Some(found);
        }
        if workload.is_untried() {
            obstacles.needs_polling |= !self.may_ask(workload);
            self.ask(workload);
        }
        self.find_victims(&workload.on_listed_nodes(), rights, scope)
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
        let Some(rights) = self.rights_of(workload) else { return false };
        self.find_victims(workload, &rights, Scope { only, too_late: self.now.wall, planned_start: NEVER })
            .is_some()
    }

    /// `None` if no pod may be evicted for this workload at all.
    fn rights_of(&self, workload: &Workload) -> Option<Rights> {
        if !self.is_settled || self.has_failed_often(workload) {
            return None;
        }
        let pods = workload.members.iter().map(|member| &member.pod);
        let weakest = pods.min_by_key(|pod| (pod.constraints().may_preempt, pod.priority))?;
        let mut rights = Rights::of(self.cluster, weakest, self.now.wall);
        let launchers = workload.members.iter().filter(|member| gpu_count(&member.pod.amounts) == 0).count();
        rights.launchers_reclaim = 2 * launchers <= workload.members.len();
        rights.may_evict(self.cluster, self.queue.agenda.lowest_priority).then_some(rights)
    }

    fn find_victims(
        &mut self,
        workload: &Workload,
        rights: &Rights,
        scope: Scope,
    ) -> Option<PlanWithVictims> {
        let usage = self.usage;
        let now = self.now.wall;
        let shortage = &Shortage::of(self.cluster, usage, &workload.pods(), now)?;
        let only = if workload.is_lone() && shortage.is_none() { scope.only } else { None };
        let mut candidates = self.gather(rights, only);
        let searches = candidates.sites.len().div_ceil(NODES_PER_SEARCH);
        self.queue.agenda.searches += searches;
        if workload.is_lone() && shortage.is_none() {
            candidates.sites.retain(|site| !site.occupants.is_empty());
        }
        let has_leavers = candidates.occupants().any(|occupant| occupant.is_leaver);
        let has_victims = candidates.occupants().any(|occupant| occupant.unit.is_some());
        if !has_leavers && !has_victims {
            return None;
        }
        let mut search = Search {
            cluster: self.cluster,
            usage,
            workload,
            candidates: &candidates,
            shortage,
            now,
            attempts: 0,
        };
        let mut found = search.at_once();
        let start = found.as_ref().map_or(NEVER, |found| found.plan.begins(now));
        let may_be_bettered =
            found.as_ref().is_none_or(|found| found.is_put_off(now) || start > scope.planned_start);
        if may_be_bettered && has_victims && scope.too_late > now {
            found = search.later(scope.too_late.min(start)).or(found);
        }
        self.queue.agenda.searches += searches * search.attempts;
        found
    }

    /// Who could leave these nodes, which are in order of name, or all nodes.
    fn gather(&self, rights: &Rights, only: Option<&[Name]>) -> Candidates {
        let cluster = &*self.cluster;
        let chosen = self.queue.preemptions.values().flat_map(|preemption| &preemption.victims);
        let chosen = chosen.filter(|victim| victim.stays(cluster)).map(|victim| &victim.pod);
        let of_gangs = cluster.gangs.iter().flat_map(|(_, gang)| gang.in_state(MemberState::BeingEvicted));
        let doomed: BTreeMap<_, _> = chosen.chain(of_gangs).map(|pod| (&pod.uid, pod.clone())).collect();
        let doomed = doomed.into_values().collect();
        let gathering = Gathering { cluster, pdb_protected: self.pdb_protected, doomed, now: self.now.wall };
        match only {
            Some(nodes) => {
                gathering.on(nodes.iter().filter_map(|node| cluster.node_info(node)), rights.clone())
            }
            None => gathering.on(cluster.node_infos(), rights.clone()),
        }
    }

    /// Forgets the plan's victims that are leaving, and says whether any others remain. While they do, the plan
    /// cannot be checked.
    pub(super) fn awaits_evictions(&mut self, key: &str) -> bool {
        let Some(preemption) = self.queue.preemptions.get_mut(key) else { return false };
        let before = preemption.victims.len();
        preemption.victims.retain(|victim| victim.stays(self.cluster));
        if preemption.victims.len() < before {
            preemption.progressed_at = self.now.wall;
        }
        !preemption.victims.is_empty()
    }

    /// Whether this plan shares a node or a pool with one whose victims have yet to begin to leave. Until they have, both
    /// that plan and its victims count there, so this plan only seems to have lost its room.
    pub(super) fn meets_pending_evictions(&self, plan: &Plan) -> bool {
        let is_pending =
            |preemption: &Preemption| preemption.victims.iter().any(|victim| victim.stays(self.cluster));
        let pending = self.queue.preemptions.iter().filter(|(_, preemption)| is_pending(preemption));
        pending.filter_map(|(key, _)| self.cluster.plans.get(key)).any(|other| other.meets(plan))
    }

    /// Whether this plan might take room for which pods were evicted, from a plan behind it whose priority is no
    /// lower.
    pub(super) fn may_waste_evictions(&self, plan: &Plan) -> bool {
        let now = self.now.wall;
        let mut cleared = self.queue.preemptions.keys().filter_map(|key| self.cluster.plans.get(key));
        cleared.any(|other| {
            // A position's priority is reversed, so `>=` says that this plan's priority is no higher.
            let passes_by_order =
                plan.position < other.position && plan.position.priority >= other.position.priority;
            let leaves_room = other.is_turn() || plan.position.reclaims_beside(&other.position);
            passes_by_order
                && other.key != plan.key
                && !leaves_room
                && plan.meets(other)
                && !plan.comes_after(other, now)
        })
    }

    /// Has victims sought again, if the room that was made for this plan has gone to another workload or is not
    /// coming free.
    pub(super) fn check_preemption(&mut self, key: &str, line: LineKey) {
        let Some(preemption) = self.queue.preemptions.get(key) else { return };
        let start = self.cluster.plans.get(key).and_then(Plan::later);
        if start.is_none_or(|start| start > preemption.until + OVERDUE + EVICTION_TIMEOUT) {
            self.forget_preemption(key);
            self.retry(line);
        }
    }

    pub(super) fn end_overdue_preemptions(&mut self) {
        let now = self.now.wall;
        self.queue.agenda.preemptors.clear();
        let keys: Vec<_> = self.queue.preemptions.keys().cloned().collect();
        for key in keys {
            if self.awaits_evictions(&key) && self.queue.preemptions[&key].due_at() + EVICTION_TIMEOUT <= now
            {
                self.choose_victims_again(&key);
            }
        }
        let due = self.queue.put_off_preemptions.iter().filter(|(_, at)| **at <= now);
        let lines: Vec<_> = due.filter_map(|(key, _)| self.line_of_plan(key)).collect();
        for line in lines {
            self.retry(line);
        }
    }

    fn line_of_plan(&self, key: &str) -> Option<LineKey> {
        let pod = self.cluster.plans.get(key)?.pods().next()?;
        self.queue.line_key_of(&pod.uid)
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
        let line = self.line_of_plan(key);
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
        for Preemption { victims, progressed_at, .. } in self.queue.preemptions.values() {
            let due = victims.iter().filter(|victim| victim.at <= now && victim.stays(self.cluster));
            for Victim { pod, cause, at } in due {
                let deadline = if self.pdb_protected.contains(&pod.uid) {
                    now
                } else {
                    at.max(progressed_at) + HEAD_START
                };
                evictions.push(Eviction::new(self.cluster, pod, cause.clone(), now, deadline.max(now)));
            }
        }
        evictions
    }
}

impl SchedulingQueue {
    /// Whether victims have been chosen on the nodes of this workload's plan. The plan then stays there for as
    /// long as it is valid.
    pub(super) fn has_evicted_for(&self, key: &str) -> bool {
        self.preemptions.get(key).is_some_and(|preemption| preemption.has_evicted)
    }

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
