//! Keeps each waiting pod in the line of the pods that are like it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Dispatcher;
use super::line::{Line, LineKey, Retry, shape};
use super::records::agenda::Task;
use super::workload::Workload;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::pod::Pod;
use crate::parse::{Name, digest};
use crate::quota::waiting;

impl Dispatcher<'_> {
    /// Takes in a pod that the watch shows with no node. `approved` is the node that we have approved for it, if any.
    pub fn update(&mut self, pod: &Arc<Pod>, approved: Option<&Name>) {
        let uid = &pod.uid;
        if pod.deletion_timestamp.is_some() {
            return self.remove(uid, None);
        }
        let constraints = pod.constraints();
        if pod.governed
            && !constraints.ours
            && (pod.amounts.extended().next().is_some() || pod.may_claim_gpus())
        {
            self.queue.for_other_schedulers.insert(uid.clone(), pod.clone());
        }
        let old = self.queue.pod(uid).cloned();
        if old.is_none() && !belongs_in_queue(pod) {
            return;
        }
        if old.as_ref().is_some_and(|old| old.limit != pod.limit || old.age() != pod.age()) {
            self.leave_line_and_plan(uid);
            self.queue.agenda.revision += 1;
        }
        let waiting = self.queue.get_or_add(pod, self.now.monotonic);
        waiting.pod = pod.clone();
        waiting.is_approved = approved.is_some();
        if constraints.diagnosis.lacks_devices {
            Arc::make_mut(&mut waiting.pod).constraints_mut().needs_unused_card = true;
        }
        if approved.is_some() {
            self.leave_turn(uid, approved);
        } else if old.as_ref().is_some_and(|old| old.amounts != pod.amounts && pod.gang.is_none()) {
            self.end_turn_of(uid);
        }
        let has_other_claims = old.as_ref().is_some_and(|old| old.claims != pod.claims);
        let old_diagnosis = old.map(|old| old.constraints().diagnosis).unwrap_or_default();
        if constraints.diagnosis != old_diagnosis {
            self.note_status(uid);
        }
        self.line_up(uid);
        // A claim that another pod has had allocated may need no more room.
        if has_other_claims && let Some(key) = self.queue.line_key_of(uid) {
            self.retry(key);
        }
    }

    /// Forgets a pod. The pod has got `node`, or with `None` it is gone.
    pub fn remove(&mut self, uid: &Name, node: Option<&Name>) {
        self.queue.for_other_schedulers.remove(uid);
        if self.queue.waiting.contains_key(uid) {
            self.leave_turn(uid, node);
            self.leave_line_and_plan(uid);
            self.queue.waiting.remove(uid);
            self.queue.needing_attention.remove(uid);
            self.queue.to_wake.remove(uid);
            self.queue.volumes_to_read.remove(uid);
            self.recount_visible(uid);
        }
    }

    /// Puts a pod in the line of the pods that are like it, unless it has its turn or the order does not concern it.
    pub(super) fn line_up(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get(uid) else { return };
        if waiting.is_behind_gate() && !waiting.pod.governed {
            self.queue.wake(uid);
        }
        let key = self.line_for(uid);
        if self.queue.waiting.get(uid).is_some_and(|waiting| waiting.line != key) {
            if key.is_some() && self.has_plan_on_suitable_node(uid) {
                self.leave_line(uid);
            } else {
                self.leave_line_and_plan(uid);
            }
            if let Some(key) = key {
                self.join_line(uid, key);
                self.review_carried_plan(uid, key);
            }
        }
        self.recount_visible(uid);
    }

    /// Whether this is a lone pod with a plan on a node that still suits it. Such a pod carries its plan to a new
    /// line. Otherwise others could take the room that it has waited for, or that pods were evicted for.
    fn has_plan_on_suitable_node(&self, uid: &str) -> bool {
        let Some(waiting) = self.queue.get(uid) else { return false };
        if self.cluster.gangs.starts_whole(&waiting.pod) {
            return false;
        }
        let node = self.cluster.plans.get(uid).and_then(|plan| plan.node_of(uid));
        let node_info = node.and_then(|node| self.cluster.node_info(node));
        node_info.is_some_and(|node_info| waiting.suitable.allows(&node_info.node))
    }

    /// Has a plan that a pod has carried to this line sought again, or drops it if the line has enough plans.
    fn review_carried_plan(&mut self, uid: &Name, key: LineKey) {
        let Some(plan) = self.cluster.plans.get(uid) else { return };
        let Some(workload) = Workload::of(self.queue, self.cluster, uid, self.now.wall) else { return };
        if self.has_enough_plans(&self.queue.lines[&key], &workload)
            && !self.queue.preemptions.contains_key(uid)
        {
            self.drop_plan(uid);
        } else {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
    }

    /// Moves a lone pod to another line if the anti-affinity of a planned pod matches it, and says whether the pod
    /// has moved.
    pub(super) fn line_up_apart_if_excluded(&mut self, uid: &Name) -> bool {
        let cluster = &*self.cluster;
        let Some(waiting) = self.queue.get_mut(uid).filter(|waiting| !waiting.is_excluded_by_planned_pod)
        else {
            return false;
        };
        let excludes_it = |planned: &Arc<Pod>| {
            let node_info = planned.node.as_ref().and_then(|node| cluster.node_info(node));
            node_info.is_some_and(|node_info| {
                cluster.anti_affinity_excludes(planned, &waiting.pod, &node_info.node)
            })
        };
        let planned = cluster.plans.for_later().flat_map(Plan::pods);
        if !planned.filter(|planned| planned.anti_affinity.is_some()).any(excludes_it) {
            return false;
        }
        waiting.is_excluded_by_planned_pod = true;
        self.line_up(uid);
        true
    }

    /// The line that the pod belongs in, if any.
    fn line_for(&self, uid: &Name) -> Option<LineKey> {
        let waiting = self.queue.waiting.get(uid)?;
        let cluster = &*self.cluster;
        let pod = &waiting.pod;
        let constraints = pod.constraints();
        let is_untried_by_other_scheduler =
            !constraints.ours && !constraints.diagnosis.is_unschedulable && waiting.reason.is_none();
        let is_waiting =
            constraints.arrival.is_some() && !waiting.is_approved && cluster.plans.turn_of(uid).is_none();
        if !is_waiting || !pod.governed || constraints.gated || is_untried_by_other_scheduler {
            return None;
        }
        let gang = pod.gang.as_ref().map(|membership| &membership.key);
        if cluster.gangs.starts_whole(pod) {
            let is_late_launcher = cluster.gangs.of(pod).is_some_and(|gang| gang.is_late_launcher(pod));
            return if is_late_launcher { None } else { Some(LineKey(digest(gang))) };
        }
        if waiting.suitable.is_nowhere() {
            return None;
        }
        // A pod that is nominated, or whose allocation we have refused, may fit where pods like it do not.
        // Each segment has its own domain, so the same goes for a pod in a segment.
        let has_segment = pod.locality().is_some_and(|locality| locality.segment.is_some());
        let needs_own_line =
            constraints.nominated.is_some() || cluster.refused_allocations.contains_key(uid) || has_segment;
        let own_uid = if needs_own_line { Some(uid) } else { None };
        let in_gang = (gang, &constraints.grouped_with, gang.and(cluster.class_in_gang(pod)));
        let learnt = (&waiting.suitable, waiting.is_excluded_by_planned_pod);
        Some(LineKey(digest((shape(cluster, pod), learnt, in_gang, own_uid))))
    }

    /// Adds the pod to a line, and puts on the agenda what may now be possible. A pod that joins the end of a line
    /// that was refused can start only if its time limit is the shortest.
    fn join_line(&mut self, uid: &Name, key: LineKey) {
        let Some(pod) = self.queue.pod(uid).cloned() else { return };
        let cluster = &*self.cluster;
        let position = cluster.position(&pod, self.now.wall);
        let line = self.queue.lines.entry(key).or_insert_with(|| Line::new(shape(cluster, &pod), position));
        line.is_gang = cluster.gangs.starts_whole(&pod);
        if line.samples.is_empty()
            || (line.is_gang && !line.samples.iter().any(|sample| sample.is_like(&pod)))
        {
            line.samples.push(pod.clone());
            line.pools.extend(waiting::needs(cluster, &pod, self.now.wall).into_iter().map(|need| need.pool));
        }
        let is_shortest = pod.limit < line.shortest_limit();
        let previous = line.before(pod.age()).next();
        // If room is being made for the pod before it, the same may be done for this one.
        let follows_preemptor =
            previous.is_some_and(|(_, entry)| self.queue.preemptions.contains_key(&entry.uid));
        let previous = previous.map(|(age, _)| *age);
        let is_last = line.after(Some(pod.age())).next().is_none();
        let first = line.uids().next().cloned();
        line.insert(&pod);
        line.position = line.position.min(position);
        let needs_full_retry = line.is_gang || previous.is_none() || !is_last || line.retry.is_some();
        // The pods of such a line suit the same nodes, so they share the memory of one set.
        let first = if line.is_gang { None } else { first.and_then(|first| self.queue.get(&first)) };
        let shared = first.map(|first| first.suitable.clone());
        if let Some(waiting) = self.queue.waiting.get_mut(uid) {
            waiting.line = Some(key);
            if let Some(shared) = shared {
                waiting.suitable = shared;
            }
        }
        if needs_full_retry {
            self.retry(key);
        } else if is_shortest || follows_preemptor {
            self.continue_retry(key, Retry { after: previous, ..Retry::default() });
        } else {
            self.plan_newcomer(key, &pod);
        }
        self.queue.visible.may_show_more = true;
    }

    /// Takes a pod out of its line, and drops its plan unless that is a turn.
    pub(super) fn leave_line_and_plan(&mut self, uid: &Name) {
        if let Some(plan) = self.cluster.plans.of(uid)
            && !plan.is_turn()
        {
            let key = plan.key.clone();
            self.drop_plan(&key);
        }
        self.leave_line(uid);
    }

    pub(super) fn leave_line(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let Some(key) = waiting.line.take() else { return };
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.remove(waiting.pod.age());
        let Some(first) = line.uids().next().and_then(|first| self.queue.waiting.get(first)) else {
            self.queue.lines.remove(&key);
            return;
        };
        line.position = self.cluster.position(&first.pod, self.now.wall);
        if line.is_gang || line.obstacles.needs_polling {
            self.retry(key);
        } else {
            self.plan_line(key);
        }
    }

    /// Lines up every pod afresh, as after a change to the rules that tell them apart. Turns are kept.
    pub fn line_up_all(&mut self) {
        let plans: Vec<_> = self.cluster.plans.iter().cloned().collect();
        self.cluster.plans = Default::default();
        for old in plans.into_iter().filter(Plan::is_turn) {
            let mut turn = Plan::new(old.key.clone(), old.position, Start::Now);
            for pod in old.pods() {
                turn.add(waiting::planned(self.cluster, Pod::clone(pod), self.now.wall));
            }
            self.cluster.plans.insert(turn);
        }
        self.queue.lines.clear();
        self.queue.preemptions.clear();
        self.queue.put_off_preemptions.clear();
        self.queue.agenda.revision += 1;
        for waiting in self.queue.waiting.values_mut() {
            waiting.line = None;
        }
        let mut pods: Vec<_> =
            self.queue.waiting.values().map(|waiting| (waiting.pod.age(), waiting.pod.uid.clone())).collect();
        pods.sort_unstable();
        for (_, uid) in &pods {
            self.line_up(uid);
        }
        self.cluster.requeue_on_all();
    }

    /// Forgets all turns and plans, as after a change of leader. A leader that loses its Lease also drops the
    /// writes that it has begun.
    pub fn forget_turns(&mut self) {
        self.cluster.plans = Default::default();
        self.queue.turns.clear();
        for waiting in self.queue.waiting.values_mut() {
            waiting.is_gate_lifted = false;
            waiting.awaits_answer = false;
        }
        self.line_up_all();
        // A replica that has just started may have seen a waiting pod before the pods that were in its way.
        let uids: BTreeSet<_> = self.queue.waiting.keys().cloned().collect();
        for uid in uids {
            self.reread_status(&uid);
        }
    }
}

/// Whether we may have to order the pod, make room for it, or lift its gate.
fn belongs_in_queue(pod: &Pod) -> bool {
    let constraints = pod.constraints();
    // An ungoverned pod's scheduler may choose an owner as its victim, which we refuse. We must then make
    // room for the pod ourselves.
    let may_need_room = !pod.governed && pod.priority > 0 && constraints.may_preempt;
    let is_ours_to_follow = pod.governed && (constraints.ours || constraints.reservation.is_some());
    may_need_room || is_ours_to_follow || constraints.is_queued
}
