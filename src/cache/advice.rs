//! Answers our scheduler's questions, and remembers what it was told about each pod.
//!
//! With `hostNetwork`, any program on our node can call the extender. So room is kept, and pods are evicted,
//! only for a pod as the API server has shown it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Cache;
use crate::model::pod::Pod;
use crate::model::settings::Profile;
use crate::parse::Name;
use crate::scheduling::filter::{Approvals, ENOUGH, Feasible, Filtered, filter_nodes};
use crate::scheduling::queue::turns::VOLUMES_TIMEOUT;
use crate::scheduling::refusal::Refusal;

impl Cache {
    /// Which of these nodes the pod may take. Among equally good nodes, those that come first are offered.
    pub fn filter<'n>(
        &mut self,
        pod: &Arc<Pod>,
        nodes: impl Iterator<Item = &'n str> + Clone,
    ) -> Filtered<'n> {
        self.queue.note_try(&pod.uid, self.now.monotonic);
        self.order_queue();
        let pod = &self.with_stored_arrival(pod);
        let mut filtered = match self.held_for_gang(pod) {
            Some(refusal) => Filtered::refusing(refusal, nodes),
            None => {
                let approvals =
                    if self.leadership.is_settled() { Approvals::AllKnown } else { Approvals::SomeUnknown };
                filter_nodes(&self.cluster, &self.usage, pod, nodes, approvals, self.now())
            }
        };
        if filtered.best.is_empty() {
            self.note_no_node(pod, &filtered);
        } else {
            self.note_offer(pod, &mut filtered.best);
        }
        filtered
    }

    /// The scheduler's copy of a pod, with the place in the queue that our own record of the pod has.
    fn with_stored_arrival(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        let mut pod = Pod::clone(pod);
        pod.constraints_mut().arrival = self.pod(&pod.uid).and_then(|stored| stored.constraints().arrival);
        Arc::new(pod)
    }

    /// Notes that every node was refused to the pod. They all suit it in the ways that only the scheduler can see.
    fn note_no_node(&mut self, pod: &Arc<Pod>, filtered: &Filtered) {
        let listed: BTreeSet<_> = filtered.refused.values().flatten().copied().collect();
        let reason = filtered.commonest_refusal().map_or("Resources", Refusal::reason);
        // A node outside the sample may have room.
        let needs_redirect = pod.constraints().profile == Profile::Sampling && listed.len() >= ENOUGH;
        let pod = self.stored_as_waiting(&pod.uid).unwrap_or(pod).clone();
        self.release_claims(&pod);
        self.note_refusal(&pod, reason).needs_redirect |= needs_redirect;
        self.dispatcher().note_list(&pod.uid, &listed);
    }

    /// Notes that the scheduler was offered nodes for the pod, which gives it its turn. A pod with volumes may
    /// have its offer cut to one node.
    fn note_offer(&mut self, pod: &Arc<Pod>, offered: &mut Vec<Feasible>) {
        let Some(Feasible { node, placement }) = offered.first() else { return };
        let tier_rank = placement.tier_rank;
        let could_be_refused = self
            .cluster
            .node_info(node)
            .is_some_and(|node_info| node_info.is_contested_for(pod) || pod.traits.exclusive);
        let is_as_stored = self.stored_as_waiting(&pod.uid).is_some_and(|stored| {
            stored.constraints().has_volumes == pod.constraints().has_volumes
                && stored.requests() == pod.requests()
        });
        let keeps_room =
            is_as_stored && self.leadership.leads() && self.dispatcher().keeps_room_for_offer(&pod.uid);
        if keeps_room && self.assumed_pods.approved(&pod.uid).is_none() {
            let placed = placement.on(&self.cluster, &Name::from(*node), self.now());
            // The scheduler binds a pod's volumes to the node before it binds the pod, and a refusal would then
            // come too late. So offer only one node, and keep room on it for the pod.
            if could_be_refused && pod.constraints().has_volumes {
                self.nominate(placed.clone(), VOLUMES_TIMEOUT);
                offered.truncate(1);
            }
            self.dispatcher().note_offer(placed);
        }
        if self.queue.get_mut(&pod.uid).is_some() || !pod.constraints().wants.is_empty() {
            let pod = self.stored_as_waiting(&pod.uid).unwrap_or(pod).clone();
            self.queue.get_or_add(&pod, self.now.monotonic).advised_tiers = Some(tier_rank);
        }
    }
}
