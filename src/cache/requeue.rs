//! Requeues waiting pods, and finds those that should be woken or told why they wait.

use std::sync::Arc;

use super::Cache;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::scheduling::queue::wake::{Round, Scene};
use crate::scheduling::queue::{QueueState, step_aside};
use crate::scheduling::refusal::Refusal;

impl Cache {
    /// Requeues every pod of our scheduler. Use it when we cannot know which were refused, as after a change
    /// of leader.
    pub fn requeue_all(&mut self) {
        self.cluster.requeue_on_all();
        self.queue.requeue_where(|pod| pod.constraints().ours);
    }

    /// Requeues the pods that were refused on any node.
    pub fn requeue_refused(&mut self) {
        self.cluster.requeue_on_all();
    }

    pub fn requeue_behind_our_gate(&mut self) {
        self.queue.requeue_where(|pod| pod.constraints().queued.is_some());
    }

    pub fn requeue_pod(&mut self, uid: &str) {
        if let Some(waiting) = self.queue.get_mut(uid) {
            waiting.state = QueueState::REQUEUED;
        }
    }

    /// Requeues the pods that this reservation may have kept waiting.
    pub fn requeue_for_reservation(&mut self, name: &Name) {
        if let Some(booking) = self.cluster.reservation(name).and_then(|entry| entry.booking.clone()) {
            for allocation in &booking.allocations {
                self.cluster.requeue_on(&allocation.node);
            }
        }
        self.queue.requeue_owners(name);
    }

    /// Lets the pods that could not start anyway step aside in their pools.
    pub fn update_pool_queues(&mut self) {
        step_aside::update(&self.cluster, &mut self.usage, self.now.wall);
    }

    pub fn pods_to_wake(&mut self, round: &mut Round, has_time: impl Fn() -> bool) -> Vec<Arc<Pod>> {
        self.queue.requeue_pools(&mut self.usage);
        let scene = Scene {
            cluster: &self.cluster,
            usage: &self.usage,
            is_settled: self.leadership.is_settled(),
            now: self.now.wall,
        };
        round.advance(&mut self.queue, &scene, has_time)
    }

    /// Why a pod waits. Returns `None` if it has been told that already, or is being given a node.
    pub fn new_reason(&mut self, uid: &str) -> Option<Refusal> {
        if !self.assumed_pods.of(uid).is_empty() {
            return None;
        }
        self.queue.get_mut(uid)?.new_reason(&self.cluster, &self.usage, self.now.wall)
    }
}
