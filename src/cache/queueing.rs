//! Keeps the queue in step with the pods, and asks it who goes next and why the others wait.

use std::collections::HashMap;
use std::sync::Arc;

use super::Cache;
use super::denial::Denial;
use crate::model::gangs::MemberState;
use crate::model::pod::Pod;
use crate::model::pod::affinity::RequiredAffinity;
use crate::model::pod::constraints::ScaleUpDelay;
use crate::parse::Name;
use crate::quota::check::Pools;
use crate::scheduling::broken_gangs::BrokenGangs;
use crate::scheduling::queue::reasons::Notice;
use crate::scheduling::queue::turns::Barrier;
use crate::scheduling::queue::{Dispatcher, QueuedPod};
use crate::scheduling::refusal::Refusal;
use crate::scheduling::{gate, why};

/// A pod that must get or lose the annotation by which Cluster Autoscaler ignores it.
pub struct DelayChange {
    pub pod: Arc<Pod>,
    pub needs_delay: bool,
}

impl Cache {
    pub(super) fn dispatcher(&mut self) -> Dispatcher<'_> {
        Dispatcher {
            queue: &mut self.queue,
            cluster: &mut self.cluster,
            usage: &self.usage,
            pdb_protected: &self.pdb_protected,
            is_settled: self.leadership.is_settled(),
            now: self.now,
        }
    }

    fn orders_queue(&self) -> bool {
        self.leadership.leads() && self.usage.is_loaded
    }

    /// Brings the queue's answers up to date. Only the leader's queue gives turns and plans.
    pub fn order_queue(&mut self) {
        self.count_teams();
        if self.orders_queue() {
            self.dispatcher().pass();
        } else {
            self.broken_gangs = BrokenGangs::default();
            self.dispatcher().stand_by();
        }
    }

    /// Forgets all turns and plans, as after a change of leader.
    pub fn reset_queue(&mut self) {
        self.broken_gangs = BrokenGangs::default();
        self.dispatcher().forget_turns();
    }

    pub(super) fn line_up_all(&mut self) {
        self.dispatcher().line_up_all();
    }

    /// Requeues every waiting pod, to be tried on every node.
    pub fn requeue_on_all(&mut self) {
        self.cluster.requeue_on_all();
    }

    /// Tells the queue and the pod's gang how the pod stands now, if it waits.
    pub(super) fn note_waiting(&mut self, uid: &str) {
        let Some(pod) = self.stored_as_waiting(uid).cloned() else { return };
        let approved = self.assumed_pods.approved(uid).cloned();
        if pod.deletion_timestamp.is_some() {
            self.cluster.gangs.note_gone(uid, self.now.wall);
        } else if let Some(approved) = &approved {
            self.cluster.gangs.set(approved, MemberState::Placed);
        } else {
            self.cluster.gangs.set(&pod, MemberState::Waiting);
        }
        self.dispatcher().update(&pod, approved.as_ref().and_then(|approved| approved.node.as_ref()));
    }

    /// Notes why we have refused a pod the nodes that its scheduler would give it.
    pub(super) fn note_refusal(&mut self, pod: &Arc<Pod>, reason: &'static str) -> &mut QueuedPod {
        let pod = self.stored_as_waiting(&pod.uid).unwrap_or(pod).clone();
        self.queue.note_refusal(&pod, reason, self.now.monotonic)
    }

    /// Requeues the pods that this reservation may have kept waiting.
    pub fn requeue_for_reservation(&mut self, name: &Name) {
        if let Some(assignment) = self.cluster.reservation(name).and_then(|entry| entry.assignment.clone()) {
            for allocation in &assignment.allocations {
                self.cluster.requeue_on(&allocation.node);
            }
        }
    }

    /// The pods to hand to the scheduler now.
    pub fn pods_to_wake(&mut self) -> Vec<Arc<Pod>> {
        self.order_queue();
        self.queue.take_woken(self.now.monotonic)
    }

    /// Call it when the write that wakes a pod has failed.
    pub fn wake_again(&mut self, uid: &Name) {
        self.queue.wake(uid);
    }

    /// Call it when the write that tells a pod why it waits has failed.
    pub fn forget_notice(&mut self, uid: &str) {
        self.queue.forget_notice(uid);
    }

    /// The waiting pods of which we need to know where their volumes can be reached.
    pub fn volumes_to_read(&mut self) -> Vec<Arc<Pod>> {
        self.queue.take_volumes_to_read()
    }

    /// Takes in the node affinities of a waiting pod's bound volumes.
    pub fn note_volumes(&mut self, uid: &Name, affinities: Vec<RequiredAffinity>) {
        self.dispatcher().note_volumes(uid, affinities);
    }

    /// Why the member of a gang that starts whole may not take a node, unless it is its turn.
    pub(super) fn held_for_gang(&self, pod: &Arc<Pod>) -> Option<Refusal> {
        if let Some(pods) = self.queue.gang_size_before_moves(&self.cluster, &pod.uid) {
            return Some(Refusal::GangWaits { pods });
        }
        if self.cluster.plans.turn_of(&pod.uid).is_some() || self.assumed_pods.approved(&pod.uid).is_some() {
            return None;
        }
        why::of_gang(&self.cluster, Pools::Counted(&self.usage), pod, &|_| true, self.now.wall)
    }

    /// Notes that the scheduler has asked for a member's binding, and says whether the binding may go on to be judged.
    /// Once the scheduler has asked for every member's, the gang keeps its turn only if all would be approved.
    pub fn reach_barrier(&mut self, pod: &Pod, node: &Name) -> bool {
        let bindings = match self.dispatcher().reach_barrier(&pod.uid, node) {
            Barrier::Closed => return false,
            Barrier::Open => return true,
            Barrier::Opens(bindings) => bindings,
        };
        for (uid, node) in &bindings {
            if !self.would_approve_binding(uid, node) {
                self.dispatcher().end_turn_of(&pod.uid);
                break;
            }
        }
        true
    }

    fn would_approve_binding(&mut self, uid: &str, node: &Name) -> bool {
        let Some(pod) = self.pod(uid).cloned() else { return false };
        self.approve_dry_binding(pod, node).is_ok()
    }

    /// Refuses a binding that waited for an earlier start of its gang, if the gang has begun another since.
    pub(super) fn check_barrier(&self, pod: &Pod) -> Result<(), Denial> {
        match self.queue.gang_size_at_barrier(&self.cluster, &pod.uid) {
            Some(pods) => Err(Refusal::GangWaits { pods }.into()),
            None => Ok(()),
        }
    }

    /// Ends the turn of a gang whose members did not all reach the barrier.
    pub fn give_up_on_gang(&mut self, uid: &Name) {
        self.dispatcher().lapse(uid);
    }

    /// The pods whose [`ScaleUpDelay`] is out of date.
    pub fn scale_up_delays_to_write(&self) -> Vec<DelayChange> {
        if !self.usage.is_loaded {
            return Vec::new();
        }
        let mut blocked_gangs = HashMap::new();
        let mut changes = Vec::new();
        for waiting in self.queue.pods() {
            let pod = &waiting.pod;
            let constraints = pod.constraints();
            let is_seen_by_autoscaler = constraints.ours && !constraints.gated && !constraints.is_queued;
            if !is_seen_by_autoscaler
                || !waiting.is_overdue(self.now.monotonic)
                || constraints.scale_up_delay == ScaleUpDelay::Users
            {
                continue;
            }
            let needs_delay = self.needs_scale_up_delay(pod, &mut blocked_gangs);
            let has_delay = constraints.scale_up_delay == ScaleUpDelay::Ours;
            if needs_delay != has_delay {
                changes.push(DelayChange { pod: pod.clone(), needs_delay });
            }
        }
        changes
    }

    /// Whether a new node would be of no use to the pod. A gang that starts whole has one answer for all its members,
    /// which is kept in `blocked_gangs` by the gang's key.
    fn needs_scale_up_delay(&self, pod: &Arc<Pod>, blocked_gangs: &mut HashMap<Name, bool>) -> bool {
        let cluster = &self.cluster;
        if cluster.plans.turn_of(&pod.uid).is_some() {
            return false;
        }
        if self.queue.is_preempting(cluster, &pod.uid) {
            return true;
        }
        let is_blocked =
            || gate::reason(cluster, self.queue.at_gate(&self.usage), pod, self.now.wall).is_some();
        match &pod.gang {
            Some(gang) if cluster.gangs.starts_whole(pod) => {
                *blocked_gangs.entry(gang.key.clone()).or_insert_with(is_blocked)
            }
            _ => is_blocked(),
        }
    }

    /// Notes why a waiting pod was refused, and says whether that reason is new for it.
    pub fn note_reason(&mut self, uid: &str, reason: &'static str) -> bool {
        self.queue.get_mut(uid).is_none_or(|waiting| waiting.note_reason(reason))
    }

    /// The reasons to tell waiting pods now. Call it once a second.
    pub fn notices(&mut self) -> Vec<Notice> {
        self.order_queue();
        if self.orders_queue() { self.dispatcher().notices() } else { Vec::new() }
    }
}
