//! A workload's turn: from the moment that room is kept for it now, until its pods are approved or the turn ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::records::Turn;
use super::records::agenda::Task;
use super::records::rests::Resting;
use super::suitable::Source;
use super::{Dispatcher, QueuedPod, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Class;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::quota::{standings, waiting};
use crate::scheduling::fit;

/// The scheduler has tried the pod before, so if it fails again its status may not change, and only silence tells.
/// The scheduler's longest back-off is 2 s.
pub(super) const RETRY: Duration = Duration::from_secs(5);
/// The scheduler's watch of the pods is taken to be at most so far behind ours.
const SECOND_TRY: Duration = Duration::from_secs(1);
/// The scheduler has yet to try the pod, and may have a long queue. If it fails, the pod's status will say so.
const FIRST_TRY: Duration = Duration::from_secs(60);
/// How long the others have, each time that one pod of a gang has been offered a node or approved.
const FOR_FELLOWS: Duration = Duration::from_secs(30);
/// The scheduler provisions a pod's volumes before it binds the pod.
pub const VOLUMES: Duration = Duration::from_secs(120);
/// The most bindings that wait at barriers. Each takes one of the API server's seats, and with hundreds of them
/// even the renewal of our Leases would wait.
const MAX_HELD: usize = 64;

/// Whether a gang's binding may go on.
pub enum Barrier {
    Open,
    /// This binding was the last to come. It has the node that is asked for each member, by UID.
    Opens(BTreeMap<Name, Name>),
    /// The scheduler has not yet asked for the bindings of all the other members.
    Closed,
}

impl Dispatcher<'_> {
    /// Keeps the room of a plan that starts now, and tells its pods to go.
    pub(super) fn give_turn(&mut self, mut plan: Plan) {
        let pods: Vec<_> = plan.pods().cloned().collect();
        let mut lasts = Some(FIRST_TRY);
        for pod in &pods {
            let Some(waiting) = self.queue.waiting.get(&pod.uid) else { continue };
            let constraints = waiting.pod.constraints();
            let is_retry = constraints.diagnosis.is_unschedulable
                || (waiting.reason.is_some() && !constraints.is_queued);
            if constraints.is_vacancy {
                lasts = None;
            } else if is_retry {
                lasts = Some(RETRY);
            }
            if is_retry || constraints.is_queued {
                self.queue.wake(&pod.uid);
            }
        }
        let has_barrier = pods.len() > 1 && self.held_at_barriers() + pods.len() <= MAX_HELD;
        if pods.len() > 1 {
            // No pod may take the room of one member once the others are on their way.
            plan.position.class = Class::Completing;
        }
        let turn = Turn {
            until: lasts.map(|lasts| self.now.monotonic + lasts),
            at_barrier: has_barrier.then(BTreeMap::new),
            ..Turn::default()
        };
        self.begin_turn(plan, turn);
    }

    fn held_at_barriers(&self) -> usize {
        let held = self.queue.turns.iter().filter(|(_, turn)| turn.at_barrier.is_some());
        held.filter_map(|(key, _)| self.cluster.plans.get(key)).map(|plan| plan.pods().len()).sum()
    }

    fn begin_turn(&mut self, plan: Plan, turn: Turn) {
        let pods: Vec<_> = plan.pods().cloned().collect();
        self.queue.turns.insert(plan.key.clone(), turn);
        self.keep(plan);
        for pod in &pods {
            self.leave_line(&pod.uid);
            self.recount_shown(&pod.uid);
        }
        if !self.queue.lines.is_empty()
            && self.cluster.policies_for(&pods[0]).any(|(_, rules)| rules.fair_share.is_some())
        {
            let mut standings = std::mem::take(&mut self.cluster.standings);
            for pod in &pods {
                standings::add_start(Arc::make_mut(&mut standings), self.cluster, pod);
            }
            self.cluster.standings = standings;
            self.reorder();
        }
    }

    /// Whether room is kept for the pod when it is offered a node. It is not while the pod rests after a turn that
    /// lapsed, as its binding may fail again and again.
    pub fn trusts_offer(&self, uid: &str) -> bool {
        let rests = |waiting: &QueuedPod| {
            waiting.suitable.source == Source::Silence
                && self.queue.rests.has(&waiting.pod.namespace, Resting::All)
        };
        self.cluster.plans.turn_of(uid).is_some()
            || !self.queue.waiting.get(uid).is_some_and(|waiting| rests(waiting))
    }

    /// The extender has offered the scheduler this place for a pod, so that is where its turn is now.
    pub fn note_offer(&mut self, placed: Pod) {
        let uid = placed.uid.clone();
        let now = self.now.wall;
        let Some(waiting) = self.queue.waiting.get_mut(&uid) else { return };
        waiting.is_asked = false;
        let lasts = if placed.constraints().has_volumes { VOLUMES } else { RETRY };
        match self
            .cluster
            .plans
            .turn_of(&uid)
            .map(|turn| (turn.key.clone(), turn.node_of(&uid) == placed.node.as_ref()))
        {
            Some((_, true)) => {}
            Some((key, false)) => {
                self.release(&uid);
                let planned = waiting::planned(self.cluster, placed, now);
                self.cluster.plans.add_member(&key, planned);
            }
            None => {
                let mut plan = Plan::new(uid.clone(), self.cluster.position(&placed, now), Start::Now);
                plan.add(waiting::planned(self.cluster, placed, now));
                self.begin_turn(plan, Turn::default());
            }
        }
        let Some(turn) = self.turn_record(&uid) else { return };
        turn.refused_at = None;
        if turn.offered.insert(uid.clone()) {
            self.extend_turn(&uid, lasts);
        }
    }

    fn turn_record(&mut self, uid: &str) -> Option<&mut Turn> {
        self.queue.turns.get_mut(&self.cluster.plans.turn_of(uid)?.key)
    }

    /// Gives the turn that has this pod so much time from now, or more if other pods have yet to follow.
    fn extend_turn(&mut self, uid: &str, lasts: Duration) {
        let now = self.now.monotonic;
        let is_lone = self.cluster.plans.get(uid).is_some();
        let Some(turn) = self.turn_record(uid) else { return };
        turn.until =
            if is_lone { Some(now + lasts) } else { turn.until.max(Some(now + lasts.max(FOR_FELLOWS))) };
    }

    /// The scheduler has failed to place the pod, but may only have tried just before its room came free.
    pub(super) fn shorten_turn(&mut self, uid: &str) {
        let latest = self.now.monotonic + RETRY;
        if let Some(turn) = self.turn_record(uid) {
            turn.until = turn.until.map(|until| until.min(latest));
        }
    }

    /// Notes that the scheduler has ruled out the node of the pod's turn, and says whether it has had time to see
    /// that room come free. If not, it is asked again.
    pub(super) fn note_refusal_of_turn(&mut self, uid: &str) -> bool {
        let now = self.now.monotonic;
        self.turn_record(uid).is_some_and(|turn| now.since(*turn.refused_at.get_or_insert(now)) >= SECOND_TRY)
    }

    /// Takes one pod out of its turn, and frees that room for others.
    fn release(&mut self, uid: &str) {
        let Some(turn) = self.cluster.plans.turn_of(uid) else { return };
        let mut freed = Plan::new(turn.key.clone(), turn.position, Start::Now);
        if let Some(member) = self.cluster.plans.remove_member(uid) {
            freed.add(member);
        }
        self.queue.agenda.dropped.push(freed);
    }

    /// Takes a pod out of its turn, as it has been approved for `node`, or with `None` is gone.
    pub(super) fn leave_turn(&mut self, uid: &Name, node: Option<&Name>) {
        let Some(plan) = self.cluster.plans.turn_of(uid) else { return };
        let key = plan.key.clone();
        if node.is_none() && self.queue.held_with(self.cluster, uid).is_some() {
            return self.end_turn(&key);
        }
        if node.is_some() && plan.node_of(uid) == node {
            self.extend_turn(uid, RETRY);
            let member = self.cluster.plans.remove_member(uid);
            if let Some(member) = &member {
                self.replan_for_end_of(&member.pod);
            }
            // Now that its devices are known, the pods that share them need no room of their own. And a reservation
            // may evict it now, so others need not leave it room beyond that reservation's start.
            let node_info = node.and_then(|node| self.cluster.node_info(node));
            let is_reserved = node_info.is_some_and(|node_info| !node_info.holds().is_empty());
            if is_reserved || member.is_some_and(|member| member.pod.claims.is_some()) {
                self.cluster.changed.freed.nodes.extend(node.cloned());
            }
        } else {
            self.release(uid);
        }
        if self.cluster.plans.get(&key).is_some_and(|plan| plan.pods().len() == 0) {
            self.cluster.plans.remove(&key);
            self.queue.turns.remove(&key);
        }
    }

    /// A plan may start at the very end of a pod that has its node, but only a second after that of a pod whose room is
    /// merely kept. So the plans that start at this pod's end have overlooked its node, where they may idle less.
    fn replan_for_end_of(&mut self, pod: &Pod) {
        let end = pod.gone_by(self.now.wall);
        for plan in self.cluster.plans.for_later().filter(|plan| plan.later() == Some(end)) {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
    }

    /// Gives back the room of a turn, and lines its pods up again.
    pub(super) fn end_turn(&mut self, key: &Name) {
        self.queue.turns.remove(key);
        let uids = Vec::from_iter(
            self.cluster.plans.get(key).iter().flat_map(|plan| plan.pods()).map(|pod| pod.uid.clone()),
        );
        self.drop_plan(key);
        for uid in &uids {
            self.line_up(uid);
        }
    }

    /// Ends the turn that has this pod, through no fault of the scheduler's.
    pub fn end_turn_of(&mut self, uid: &str) {
        if let Some(key) = self.cluster.plans.turn_of(uid).map(|plan| plan.key.clone()) {
            self.end_turn(&key);
        }
    }

    /// Ends the turn that has this pod, as the scheduler has not come with the bindings in time.
    pub fn lapse(&mut self, uid: &str) {
        let Some(plan) = self.cluster.plans.turn_of(uid) else { return };
        let key = plan.key.clone();
        let arrived = self.queue.turns.get(&key).and_then(|turn| turn.at_barrier.as_ref());
        let silent = plan.pods().filter(|pod| arrived.is_none_or(|arrived| !arrived.contains_key(&pod.uid)));
        for uid in Vec::from_iter(silent.map(|pod| pod.uid.clone())) {
            self.note_silence(&uid);
        }
        self.end_turn(&key);
    }

    pub(super) fn end_overdue_turns(&mut self) {
        let now = self.now.monotonic;
        // While the scheduler is behind, its silence says nothing about a pod.
        let lag = self.queue.scheduler_lag.at(now);
        let turns = Vec::from_iter(self.queue.turns.iter().map(|(key, turn)| (key.clone(), turn.until)));
        for (key, until) in turns {
            let Some(uid) =
                self.cluster.plans.get(&key).and_then(|plan| plan.pods().next()).map(|pod| pod.uid.clone())
            else {
                continue;
            };
            match until {
                Some(until) if until > now => self.ask_again(&key),
                _ if self.has_lost_its_room(&uid) => self.end_turn(&key),
                Some(until) if until + lag <= now => self.lapse(&uid),
                _ => {}
            }
        }
    }

    /// Ends the turns whose room on these nodes has gone to other pods, as when an urgent pod has come between. The
    /// scheduler might refuse them without a word.
    pub(super) fn end_crowded_out_turns<'n>(&mut self, nodes: impl Iterator<Item = &'n Name>) {
        let mut crowded_out = Vec::new();
        for node_info in nodes.filter_map(|node| self.cluster.node_info(node)) {
            let turns = self.cluster.plans.on(&node_info.node.name).filter(|kept| kept.plan.is_turn());
            let short = turns.filter(|kept| node_info.is_full_for(kept.pod));
            crowded_out.extend(short.map(|kept| kept.pod.uid.clone()));
        }
        for uid in crowded_out {
            if self.has_lost_its_room(&uid) {
                self.end_turn_of(&uid);
            }
        }
    }

    fn ask_again(&mut self, key: &str) {
        let refused_at = self.queue.turns.get(key).and_then(|turn| turn.refused_at);
        if refused_at.is_some_and(|at| self.now.monotonic.since(at) >= SECOND_TRY) {
            for pod in self.cluster.plans.get(key).into_iter().flat_map(Plan::pods) {
                self.queue.wake(&pod.uid);
            }
        }
    }

    /// Whether our own rules now refuse a pod the node of its turn.
    pub(super) fn has_lost_its_room(&self, uid: &str) -> bool {
        let node = self.cluster.plans.turn_of(uid).and_then(|turn| turn.node_of(uid));
        let Some((pod, node)) = self.queue.pod(uid).zip(node) else { return true };
        !fit::could_start_on(self.cluster, self.usage, pod, node, self.now.wall)
    }

    /// Notes that the scheduler has asked for a member's binding, and says whether that may go on. The barrier opens
    /// when it has asked for all of them, which shows that nothing we cannot see keeps one from its node.
    pub fn reach_barrier(&mut self, uid: &Name, node: &Name) -> Barrier {
        let Some(plan) = self.cluster.plans.turn_of(uid) else { return Barrier::Open };
        let Some(turn) = self.queue.turns.get_mut(&plan.key) else { return Barrier::Open };
        let Some(arrived) = &mut turn.at_barrier else { return Barrier::Open };
        arrived.insert(uid.clone(), node.clone());
        if arrived.len() < plan.pods().len() {
            return Barrier::Closed;
        }
        Barrier::Opens(turn.at_barrier.take().unwrap_or_default())
    }
}

impl SchedulingQueue {
    /// If a closed barrier holds the pod, how many members its gang is starting.
    pub fn held_with(&self, cluster: &Cluster, uid: &str) -> Option<usize> {
        let plan = cluster.plans.turn_of(uid)?;
        self.turns.get(&plan.key)?.at_barrier.as_ref().map(|_| plan.pods().len())
    }
}
