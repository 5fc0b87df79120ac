//! A workload's turn: from the moment that room is kept for it now, until its pods are approved or the turn ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::records::Turn;
use super::records::agenda::Task;
use super::records::backoff::BackoffScope;
use super::suitable::Source;
use super::workload::Workload;
use super::{Dispatcher, QueuedPod, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Class;
use crate::model::node_info::NodeInfo;
use crate::model::now::Monotonic;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::quota::{standings, waiting};
use crate::scheduling::fit;

/// How long a turn lasts if the scheduler has tried the pod before. If the scheduler fails again, the pod's status
/// may not change, so only its silence tells us. It waits at most 2 s before it tries a pod again.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// The scheduler's watch of the pods is taken to be at most so far behind ours.
const SCHEDULER_WATCH_LAG: Duration = Duration::from_secs(1);
/// How long a turn lasts if the scheduler has yet to try the pod, as the scheduler may have a long queue. If it fails,
/// the pod's status will say so.
const FIRST_TRY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a gang's other pods have, each time that one of its pods has been offered a node or approved.
const GANG_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a turn lasts after a pod with volumes was offered a node. The scheduler provisions the volumes before it
/// binds the pod.
pub const VOLUMES_TIMEOUT: Duration = Duration::from_secs(120);
/// The most bindings that wait at barriers. Each takes one of the API server's seats, and with hundreds of them
/// even the renewal of our Leases would wait.
const MAX_HELD: usize = 64;

/// After this many failed turns, a pod probably lacks something that we cannot see. Nothing is evicted or moved for it.
const MAX_FAILED_TURNS: u8 = 2;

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
    pub(super) fn give_turn(&mut self, plan: Plan) {
        let until = self.send_off(&plan);
        self.keep_for_turn(plan, Turn { until, ..Turn::default() });
    }

    /// Keeps the room of a plan that starts as soon as some reservations' moves are stored.
    pub(super) fn give_turn_after_moves(&mut self, plan: Plan) {
        let until = Some(self.now.monotonic + RETRY_TIMEOUT);
        self.queue.floating.awaiting_turns.insert(plan.key.clone());
        self.keep_for_turn(plan, Turn { until, ..Turn::default() });
    }

    /// Tells the pods to go whose room the reservations have left for good.
    pub(super) fn resume_turns_after_moves(&mut self) {
        for key in std::mem::take(&mut self.queue.floating.awaiting_turns) {
            let Some(plan) = self.cluster.plans.get(&key).filter(|plan| plan.is_turn()) else { continue };
            if plan.nodes().filter_map(|node| self.cluster.node_info(node)).any(NodeInfo::has_vacated_hold) {
                self.queue.floating.awaiting_turns.insert(key);
                continue;
            }
            let until = self.send_off(&plan.clone());
            if let Some(turn) = self.queue.turns.get_mut(&key) {
                turn.until = until;
            }
        }
    }

    pub(super) fn has_failed_often(&self, workload: &Workload) -> bool {
        let mut pods = workload.members.iter().map(|member| self.queue.get(&member.pod.uid));
        pods.any(|waiting| waiting.is_none_or(|waiting| waiting.failed_turns >= MAX_FAILED_TURNS))
    }

    /// Wakes the plan's pods, and returns when their turn lapses.
    fn send_off(&mut self, plan: &Plan) -> Option<Monotonic> {
        let mut timeout = Some(FIRST_TRY_TIMEOUT);
        for pod in plan.pods() {
            let Some(waiting) = self.queue.waiting.get(&pod.uid) else { continue };
            let constraints = waiting.pod.constraints();
            let is_retry = constraints.diagnosis.is_unschedulable
                || (waiting.reason.is_some() && !constraints.is_queued);
            if constraints.is_vacancy {
                timeout = None;
            } else if is_retry {
                timeout = Some(RETRY_TIMEOUT);
            }
            if is_retry || constraints.is_queued {
                self.queue.wake(&pod.uid);
            }
        }
        timeout.map(|timeout| self.now.monotonic + timeout)
    }

    fn keep_for_turn(&mut self, mut plan: Plan, mut turn: Turn) {
        let size = plan.pods().len();
        if size > 1 {
            if self.held_at_barriers() + size <= MAX_HELD {
                turn.at_barrier = Some(BTreeMap::new());
            }
            // No pod may take the room of one member once the others are on their way.
            plan.position.class = Class::Completing;
        }
        self.begin_turn(plan, turn);
    }

    /// How many bindings may come to wait at the barriers that are closed now.
    fn held_at_barriers(&self) -> usize {
        let held = self.queue.turns.iter().filter(|(_, turn)| turn.at_barrier.is_some());
        held.filter_map(|(key, _)| self.cluster.plans.get(key)).map(|plan| plan.pods().len()).sum()
    }

    fn begin_turn(&mut self, plan: Plan, turn: Turn) {
        let pods: Vec<_> = plan.pods().cloned().collect();
        self.queue.turns.insert(plan.key.clone(), turn);
        self.store_plan(plan);
        for pod in &pods {
            self.leave_line(&pod.uid);
            self.recount_visible(&pod.uid);
        }
        if !self.queue.lines.is_empty() {
            self.count_for_fair_share(&pods);
        }
    }

    /// Counts the pods of a new turn as started, so that fair share moves their namespace and user back at once.
    fn count_for_fair_share(&mut self, pods: &[Arc<Pod>]) {
        if !self.cluster.policies_for(&pods[0]).any(|(_, rules)| rules.fair_share.is_some()) {
            return;
        }
        let mut standings = std::mem::take(&mut self.cluster.standings);
        for pod in pods {
            standings::add_start(Arc::make_mut(&mut standings), self.cluster, pod);
        }
        self.cluster.standings = standings;
        self.reorder();
    }

    /// Whether room is kept for the pod when it is offered a node. No room is kept during the back-off after a turn
    /// of the pod has lapsed, as its binding may fail again and again.
    pub fn keeps_room_for_offer(&self, uid: &str) -> bool {
        let is_in_backoff = |waiting: &QueuedPod| {
            waiting.suitable.source == Source::Silence
                && self.queue.backoffs.has(&waiting.pod.namespace, BackoffScope::All)
        };
        self.cluster.plans.turn_of(uid).is_some() || !self.queue.get(uid).is_some_and(is_in_backoff)
    }

    /// The extender has offered the scheduler a node for this pod, so the pod's turn moves to that node, or begins
    /// there.
    pub fn note_offer(&mut self, placed: Pod) {
        let uid = placed.uid.clone();
        let Some(waiting) = self.queue.waiting.get_mut(&uid) else { return };
        waiting.awaits_answer = false;
        let timeout = if placed.constraints().has_volumes { VOLUMES_TIMEOUT } else { RETRY_TIMEOUT };
        self.keep_offered_room(&uid, placed);
        let Some(turn) = self.turn_record(&uid) else { return };
        turn.refused_at = None;
        let is_first_offer = turn.offered.insert(uid.clone());
        if is_first_offer {
            self.extend_turn(&uid, timeout);
        }
    }

    fn keep_offered_room(&mut self, uid: &Name, placed: Pod) {
        let now = self.now.wall;
        let Some(turn) = self.cluster.plans.turn_of(uid) else {
            let mut plan = Plan::new(uid.clone(), self.cluster.position(&placed, now), Start::Now);
            plan.add(waiting::planned(self.cluster, placed, now));
            return self.begin_turn(plan, Turn::default());
        };
        if turn.node_of(uid) != placed.node.as_ref() {
            let key = turn.key.clone();
            self.release_room_of(uid);
            let planned = waiting::planned(self.cluster, placed, now);
            self.cluster.plans.add_member(&key, planned);
        }
    }

    fn turn_record(&mut self, uid: &str) -> Option<&mut Turn> {
        self.queue.turns.get_mut(&self.cluster.plans.turn_of(uid)?.key)
    }

    /// Lets the pod's turn last for `timeout` from now. A gang's turn may get longer, as its other pods have yet to
    /// follow.
    fn extend_turn(&mut self, uid: &str, timeout: Duration) {
        let now = self.now.monotonic;
        let is_lone = self.cluster.plans.get(uid).is_some();
        let Some(turn) = self.turn_record(uid) else { return };
        if is_lone {
            turn.until = Some(now + timeout);
        } else {
            turn.until = turn.until.max(Some(now + timeout.max(GANG_TIMEOUT)));
        }
    }

    /// Leaves the pod's turn time for just one more try. The scheduler has failed to place the pod, but it may have
    /// tried just before the room came free.
    pub(super) fn shorten_turn(&mut self, uid: &str) {
        let latest = self.now.monotonic + RETRY_TIMEOUT;
        if let Some(turn) = self.turn_record(uid) {
            turn.until = turn.until.map(|until| until.min(latest));
        }
    }

    /// Notes that the scheduler has ruled out the node of the pod's turn, and says whether the scheduler has had time
    /// to see that room come free. If not, [`Self::wake_again_after_refusal`] has it try again later.
    pub(super) fn note_refusal_of_turn(&mut self, uid: &str) -> bool {
        let now = self.now.monotonic;
        let Some(turn) = self.turn_record(uid) else { return false };
        let first_refused_at = *turn.refused_at.get_or_insert(now);
        now.since(first_refused_at) >= SCHEDULER_WATCH_LAG
    }

    /// Takes one pod out of its turn, and frees that room for others.
    fn release_room_of(&mut self, uid: &str) {
        let Some(turn) = self.cluster.plans.turn_of(uid) else { return };
        let mut freed = Plan::new(turn.key.clone(), turn.position, Start::Now);
        if let Some(member) = self.cluster.plans.remove_member(uid) {
            freed.add(member);
        }
        self.queue.agenda.dropped.push(freed);
    }

    /// Takes a pod out of its turn. The pod has been approved for `node`, or with `None` it is gone.
    pub(super) fn leave_turn(&mut self, uid: &Name, node: Option<&Name>) {
        let Some(plan) = self.cluster.plans.turn_of(uid) else { return };
        let key = plan.key.clone();
        if node.is_none() && self.queue.gang_size_at_barrier(self.cluster, uid).is_some() {
            return self.end_turn(&key);
        }
        match node {
            Some(node) if plan.node_of(uid) == Some(node) => self.take_kept_room(uid, node),
            _ => self.release_room_of(uid),
        }
        if self.cluster.plans.get(&key).is_some_and(|plan| plan.pods().len() == 0) {
            self.cluster.plans.remove(&key);
            self.queue.turns.remove(&key);
        }
    }

    /// Stops keeping room for a pod that was approved for the very node of its turn, and now counts on that node.
    fn take_kept_room(&mut self, uid: &Name, node: &Name) {
        self.extend_turn(uid, RETRY_TIMEOUT);
        let member = self.cluster.plans.remove_member(uid);
        if let Some(member) = &member {
            self.replan_for_end_of(&member.pod);
        }
        // A reservation may evict the pod from now on, so others need not leave it room beyond that reservation's
        // start.
        let is_reserved = self.cluster.node_info(node).is_some_and(|node_info| !node_info.holds().is_empty());
        // The pod's devices are known from now on, so the pods that share them need no room of their own.
        let has_claims = member.is_some_and(|member| member.pod.claims.is_some());
        if is_reserved || has_claims {
            self.cluster.changed.freed.nodes.insert(node.clone());
        }
    }

    /// Has the plans that start at the end of this newly approved pod sought again.
    ///
    /// A plan may start at the very end of a pod that has its node, but only a second after the end of a pod whose
    /// room is merely kept. So those plans have overlooked this pod's node, where they may leave fewer GPUs idle.
    fn replan_for_end_of(&mut self, pod: &Pod) {
        let end = pod.gone_by(self.now.wall);
        for plan in self.cluster.plans.for_later().filter(|plan| plan.later() == Some(end)) {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
    }

    /// Gives back the room of a turn, and lines its pods up again.
    pub(super) fn end_turn(&mut self, key: &Name) {
        self.queue.turns.remove(key);
        self.queue.floating.awaiting_turns.remove(key);
        let pods = self.cluster.plans.get(key).into_iter().flat_map(Plan::pods);
        let uids: Vec<_> = pods.map(|pod| pod.uid.clone()).collect();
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
        let silent: Vec<_> = silent.map(|pod| pod.uid.clone()).collect();
        for uid in silent {
            self.note_silence(&uid);
        }
        self.end_turn(&key);
    }

    pub(super) fn end_overdue_turns(&mut self) {
        let now = self.now.monotonic;
        // While the scheduler is behind, its silence says nothing about a pod.
        let lag = self.queue.scheduler_lag.at(now);
        let turns: Vec<_> = self.queue.turns.iter().map(|(key, turn)| (key.clone(), turn.until)).collect();
        for (key, until) in turns {
            let Some(pod) = self.cluster.plans.get(&key).and_then(|plan| plan.pods().next()) else {
                continue;
            };
            let uid = pod.uid.clone();
            if until.is_some_and(|until| until > now) {
                self.wake_again_after_refusal(&key);
            } else if self.has_lost_its_room(&uid) || self.queue.floating.awaiting_turns.contains(&key) {
                self.end_turn(&key);
            } else if until.is_some_and(|until| until + lag <= now) {
                self.lapse(&uid);
            }
        }
    }

    /// Ends the turns whose room on these nodes has gone to other pods, as when an urgent pod has come between. The
    /// scheduler might refuse such a turn's pods without telling us.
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

    /// Wakes the pods of a turn whose node the scheduler has ruled out, once it must have seen the room come free.
    fn wake_again_after_refusal(&mut self, key: &str) {
        let refused_at = self.queue.turns.get(key).and_then(|turn| turn.refused_at);
        if refused_at.is_some_and(|at| self.now.monotonic.since(at) >= SCHEDULER_WATCH_LAG) {
            for pod in self.cluster.plans.get(key).into_iter().flat_map(Plan::pods) {
                self.queue.wake(&pod.uid);
            }
        }
    }

    /// Whether our own rules now refuse a pod the node of its turn.
    pub(super) fn has_lost_its_room(&self, uid: &str) -> bool {
        let node = self.cluster.plans.turn_of(uid).and_then(|turn| turn.node_of(uid));
        let Some(node) = node else { return true };
        let Some(pod) = self.queue.pod(uid) else { return true };
        !fit::could_start_on(self.cluster, self.usage, pod, node, self.now.wall)
    }

    /// Notes that the scheduler has asked for a member's binding, and says whether the binding may go on. The barrier
    /// opens when the scheduler has asked for all the members' bindings, which shows that no hidden constraint keeps
    /// a member from its node.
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
    /// If the pod's gang has a turn whose room is still being vacated, how many members it is starting.
    pub fn gang_size_before_moves(&self, cluster: &Cluster, uid: &str) -> Option<usize> {
        let plan = cluster.plans.turn_of(uid)?;
        let size = plan.pods().len();
        (size > 1 && self.floating.awaiting_turns.contains(&plan.key)).then_some(size)
    }

    /// If a closed barrier holds the pod, how many members its gang is starting.
    pub fn gang_size_at_barrier(&self, cluster: &Cluster, uid: &str) -> Option<usize> {
        let plan = cluster.plans.turn_of(uid)?;
        let turn = self.turns.get(&plan.key)?;
        if turn.at_barrier.is_some() { Some(plan.pods().len()) } else { None }
    }
}
