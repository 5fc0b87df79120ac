//! Which waiting pods are *visible* to the scheduler and to autoscalers.
//!
//! The scheduler tries every pod that it sees again whenever any pod ends, so we show it only a few hundred. The
//! others wait behind our [gate](crate::scheduling::gate).

use std::sync::Arc;

use super::line::{Line, LineKey};
use super::records::visible::{Counted, MAX_OF_A_SHAPE, MAX_WITH_EACH_NAMESPACE};
use super::workload::Workload;
use super::{Dispatcher, QueuedPod, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::policy::pools::PoolKey;
use crate::parse::Name;
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::usage::Usage;
use crate::quota::waiting::{self, PROVISIONING, STORED_WITHIN};
use crate::scheduling::{gate, unschedulable};

impl SchedulingQueue {
    /// What counts against the limits of a pod that is behind the gate.
    pub fn at_gate<'a>(&'a self, usage: &'a Usage) -> Pools<'a> {
        Pools::AtGate(usage, &self.visible.in_pools)
    }

    /// Whether so many visible pods wait for nodes that a new pod like this one belongs behind the gate.
    pub fn has_enough_visible_pods_like(&self, cluster: &Cluster, pod: impl FnOnce() -> Pod) -> bool {
        let visible = &self.visible;
        visible.counted.len() >= MAX_OF_A_SHAPE && !visible.has_place_for(Counted::of(cluster, &pod()), 1)
    }
}

impl Dispatcher<'_> {
    /// Brings the record of whether a pod is visible up to date.
    pub(super) fn recount_visible(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.get(uid).filter(|waiting| self.visibly_needs_node(waiting)) else {
            self.queue.visible.set_counted(uid, None);
            return self.hide_in_pools(uid);
        };
        let pod = waiting.pod.clone();
        let counted = if waiting.line.is_some() { Some(Counted::of(self.cluster, &pod)) } else { None };
        self.queue.visible.set_counted(uid, counted);
        self.show_in_pools(uid, &pod);
    }

    /// Whether this is a governed pod that an autoscaler can see, and might add a node for.
    fn visibly_needs_node(&self, waiting: &QueuedPod) -> bool {
        let constraints = waiting.pod.constraints();
        let is_visible = !waiting.is_behind_gate() && !constraints.gated && !constraints.is_vacancy;
        let needs_node = !waiting.is_approved && self.cluster.plans.turn_of(&waiting.pod.uid).is_none();
        // A new node would have none of the pods that keep this pod off the present nodes.
        let could_use_node = !waiting.suitable.is_nowhere() || constraints.diagnosis.has_neighbours_in_way;
        is_visible && needs_node && waiting.pod.governed && could_use_node
    }

    /// Counts a pod that has just passed the gate against its pools, until the watch shows it.
    pub fn expect(&mut self, nonce: &Name, pod: &Arc<Pod>) {
        self.show_in_pools(nonce, pod);
        self.queue.visible.timers.entry(self.now.wall + STORED_WITHIN).or_default().push(nonce.clone());
    }

    /// Counts a visible pod against its pools. `key` is the pod's UID, or the nonce of its admission.
    fn show_in_pools(&mut self, key: &Name, pod: &Arc<Pod>) {
        let now = self.now.wall;
        let needs = waiting::needs(self.cluster, pod, now);
        let visible = &mut self.queue.visible;
        let mut awaits_node_until = visible.in_pools.awaits_node_until(key);
        let is_new = awaits_node_until.is_none() && !needs.is_empty();
        if is_new && unschedulable::may_get_new_node(self.cluster, pod) {
            awaits_node_until = Some(now + PROVISIONING);
            visible.timers.entry(now + PROVISIONING).or_default();
        }
        visible.in_pools.insert(key, pod, needs, awaits_node_until.unwrap_or(0));
    }

    /// Stops counting a pod against its pools. `key` is the pod's UID, or the nonce of its admission.
    pub fn hide_in_pools(&mut self, key: &str) {
        let pools = self.queue.visible.in_pools.remove(key);
        if !pools.is_empty() {
            self.reconsider_held_lines(|pool| pools.contains(pool));
        }
    }

    /// Lets the next pass consider again the lines that are held at the gate and count in one of these pools.
    fn reconsider_held_lines(&mut self, in_pool: impl Fn(&PoolKey) -> bool) {
        for line in self.queue.lines.values_mut() {
            if line.is_held_at_gate && line.pools.iter().any(&in_pool) {
                line.is_held_at_gate = false;
                self.queue.visible.may_show_more = true;
            }
        }
    }

    /// Sees to the pods whose time to count in their pools is up.
    pub(super) fn end_overdue_visibility(&mut self) {
        let due: Vec<_> = self.queue.visible.timers.extract_if(..=self.now.wall, |_, _| true).collect();
        for nonce in due.iter().flat_map(|(_, nonces)| nonces) {
            self.queue.visible.in_pools.remove(nonce);
        }
        if !due.is_empty() {
            self.reconsider_held_lines(|_| true);
        }
    }

    /// Lifts the gates of the first pods that lack only nodes, as far as there are places.
    pub(super) fn show_more(&mut self) {
        let may_show_more = std::mem::take(&mut self.queue.visible.may_show_more);
        if !may_show_more || self.queue.visible.lone >= MAX_WITH_EACH_NAMESPACE {
            return;
        }
        let lines = self.queue.lines.iter().filter(|(_, line)| line.obstacles.room && !line.is_held_at_gate);
        let mut lines: Vec<_> = lines.map(|(key, line)| (line.position, *key)).collect();
        lines.sort_unstable();
        for (_, key) in lines {
            while self.show_next(key) {}
        }
    }

    /// Lifts the gate of a line's first gated pod, and says whether it has. A gang is shown whole, since a part of a
    /// gang would be of no use to an autoscaler.
    fn show_next(&mut self, key: LineKey) -> bool {
        let line = &self.queue.lines[&key];
        let is_gated = |uid: &Name| self.queue.get(uid).is_some_and(QueuedPod::is_behind_gate);
        let may_be_visible = if line.is_gang { usize::MAX } else { MAX_OF_A_SHAPE };
        let Some(first) = line.uids().take(may_be_visible).find(|uid| is_gated(uid)) else { return false };
        if !self.has_place_for_next_of(line) {
            return false;
        }
        let workload = Workload::of(self.queue, self.cluster, first, self.now.wall);
        let mut gated = workload.map(|workload| workload.pods()).unwrap_or_default();
        gated.retain(|pod| is_gated(&pod.uid));
        if self.must_stay_gated(&gated) {
            if let Some(line) = self.queue.lines.get_mut(&key) {
                line.is_held_at_gate = true;
            }
            return false;
        }
        for pod in gated {
            self.queue.wake(&pod.uid);
            self.recount_visible(&pod.uid);
        }
        true
    }

    fn has_place_for_next_of(&self, line: &Line) -> bool {
        let gang = if line.is_gang { self.cluster.gangs.of(line.sample()) } else { None };
        let pods = gang.map_or(1, |gang| gang.missing());
        self.queue.visible.has_place_for(Counted::with_shape(line.shape, line.sample()), pods)
    }

    /// Whether these pods of one workload wait for something that a new node would not give them.
    fn must_stay_gated(&self, pods: &[Arc<Pod>]) -> bool {
        let Some(first) = pods.first() else { return true };
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let pools = self.queue.at_gate(self.usage);
        gate::for_pod(cluster, pools, first, now).is_some()
            || (pods.len() > MAX_OF_A_SHAPE && unschedulable::never_fits(cluster, first).is_some())
            || (pods.len() > 1 && QuotaCheck::together(cluster, pods, pools, now).is_err())
    }
}
