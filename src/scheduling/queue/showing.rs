//! Which waiting pods the scheduler and autoscalers see.
//!
//! The scheduler tries every pod that it sees again whenever any pod ends, so only a few hundred are shown. The rest
//! wait behind our [gate](crate::scheduling::gate).

use std::sync::Arc;

use super::line::LineKey;
use super::records::showing::{Counted, OF_A_SHAPE, WITH_EACH_NAMESPACE};
use super::workload::Workload;
use super::{Dispatcher, SchedulingQueue};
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
        Pools::AtGate(usage, &self.showing.in_pools)
    }

    /// Whether so many pods wait for nodes that a new one like this belongs behind the gate.
    pub fn shows_enough_like(&self, cluster: &Cluster, pod: impl FnOnce() -> Pod) -> bool {
        let showing = &self.showing;
        showing.counted.len() >= OF_A_SHAPE && !showing.has_place_for(Counted::of(cluster, &pod()), 1)
    }
}

impl Dispatcher<'_> {
    /// Brings the record of whether a pod is shown up to date.
    pub(super) fn recount_shown(&mut self, uid: &Name) {
        let waiting = self.queue.waiting.get(uid).filter(|waiting| {
            let constraints = waiting.pod.constraints();
            let is_seen = !waiting.is_behind_gate() && !constraints.gated && !constraints.is_vacancy;
            let needs_node = !waiting.is_approved && self.cluster.plans.turn_of(uid).is_none();
            // A new node would have none of the pods that keep this one off the others.
            let could_use_node =
                !waiting.suitable.is_nowhere() || constraints.diagnosis.has_neighbours_in_way;
            is_seen && needs_node && waiting.pod.governed && could_use_node
        });
        let in_line = waiting.filter(|waiting| waiting.line.is_some());
        let counted = in_line.map(|waiting| Counted::of(self.cluster, &waiting.pod));
        let pod = waiting.map(|waiting| waiting.pod.clone());
        self.queue.showing.set_counted(uid, counted);
        match pod {
            Some(pod) => self.show_in_pools(uid, &pod),
            None => self.hide_in_pools(uid),
        }
    }

    /// Counts a pod that has just passed the gate against its pools, until the watch shows it.
    pub fn expect(&mut self, nonce: &Name, pod: &Arc<Pod>) {
        self.show_in_pools(nonce, pod);
        self.queue.showing.timers.entry(self.now.wall + STORED_WITHIN).or_default().push(nonce.clone());
    }

    fn show_in_pools(&mut self, key: &Name, pod: &Arc<Pod>) {
        let now = self.now.wall;
        let needs = waiting::needs(self.cluster, pod, now);
        let showing = &mut self.queue.showing;
        let known = showing.in_pools.awaits_node_until(key);
        let is_new = known.is_none() && !needs.is_empty();
        let awaits_node = is_new && unschedulable::may_get_new_node(self.cluster, pod);
        if awaits_node {
            showing.timers.entry(now + PROVISIONING).or_default();
        }
        showing.in_pools.insert(
            key,
            pod,
            needs,
            known.unwrap_or(if awaits_node { now + PROVISIONING } else { 0 }),
        );
    }

    /// `key` is the pod's UID, or the nonce of its admission.
    pub fn hide_in_pools(&mut self, key: &str) {
        let pools = self.queue.showing.in_pools.remove(key);
        if !pools.is_empty() {
            self.open_gates(|pool| pools.contains(pool));
        }
    }

    fn open_gates(&mut self, in_pool: impl Fn(&PoolKey) -> bool) {
        for line in self
            .queue
            .lines
            .values_mut()
            .filter(|line| line.is_held_at_gate && line.pools.iter().any(&in_pool))
        {
            line.is_held_at_gate = false;
            self.queue.showing.may_show_more = true;
        }
    }

    pub(super) fn end_overdue_showing(&mut self) {
        let due: Vec<_> = self.queue.showing.timers.extract_if(..=self.now.wall, |_, _| true).collect();
        for nonce in due.iter().flat_map(|(_, nonces)| nonces) {
            self.queue.showing.in_pools.remove(nonce);
        }
        if !due.is_empty() {
            self.open_gates(|_| true);
        }
    }

    /// Lifts the gates of the first pods that lack only nodes, as far as there are places.
    pub(super) fn show_more(&mut self) {
        if !std::mem::take(&mut self.queue.showing.may_show_more)
            || self.queue.showing.lone >= WITH_EACH_NAMESPACE
        {
            return;
        }
        let lines = self.queue.lines.iter().filter(|(_, line)| line.obstacles.room && !line.is_held_at_gate);
        let mut lines: Vec<_> = lines.map(|(key, line)| (line.position, *key)).collect();
        lines.sort_unstable();
        for (_, key) in lines {
            while self.show_next(key) {}
        }
    }

    /// Shows a line's first gated pod, or all of its gang, since some of that would be of no use to an autoscaler.
    fn show_next(&mut self, key: LineKey) -> bool {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let line = &self.queue.lines[&key];
        let is_gated =
            |uid: &&Name| self.queue.waiting.get(*uid).is_some_and(|waiting| waiting.is_behind_gate());
        let Some(first) = line.uids().take(if line.is_gang { usize::MAX } else { OF_A_SHAPE }).find(is_gated)
        else {
            return false;
        };
        let count = if line.is_gang {
            cluster.gangs.of(&line.samples[0]).map_or(1, |gang| gang.missing())
        } else {
            1
        };
        if !self.queue.showing.has_place_for(Counted::with_shape(line.shape, &line.samples[0]), count) {
            return false;
        }
        let mut gated =
            Workload::of(self.queue, cluster, first, now).map(|workload| workload.pods()).unwrap_or_default();
        gated.retain(|pod| is_gated(&&pod.uid));
        let pools = self.queue.at_gate(self.usage);
        let is_held = gated.first().is_none_or(|first| gate::for_pod(cluster, pools, first, now).is_some())
            || (gated.len() > OF_A_SHAPE && unschedulable::never_fits(cluster, &gated[0]).is_some())
            || (gated.len() > 1 && QuotaCheck::together(cluster, &gated, pools, now).is_err());
        if is_held {
            self.queue.lines.entry(key).and_modify(|line| line.is_held_at_gate = true);
            return false;
        }
        for pod in gated {
            self.queue.wake(&pod.uid);
            self.recount_shown(&pod.uid);
        }
        true
    }
}
