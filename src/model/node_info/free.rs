//! What is free on a node for a pod, and what the pod lacks there. How holds and headroom narrow that over time is
//! left to `scheduling::fit`.

use super::NodeInfo;
use super::pod_info::PodInfo;
use crate::api::keys;
use crate::model::gpu;
use crate::model::pod::Pod;
use crate::model::pod::singleton::Singleton;
use crate::model::pod::tally::Tally;
use crate::model::resource_list::{ResourceList, Shortfall};

impl NodeInfo {
    /// Whether the node could give these amounts on top of all its pods and all its holds at once.
    pub fn has_to_spare(&self, amounts: &ResourceList) -> bool {
        amounts.iter().all(|(resource, amount)| {
            self.owed_at_most.get(resource) <= self.node.allocatable.get(resource) - amount
        })
    }

    /// Whether the node has room for all its pods and all its holds at once, so that they can never conflict.
    pub fn has_room_for_all(&self) -> bool {
        self.node.allocatable.covers(&self.owed_at_most)
    }

    /// A singleton that this pod needs, and that another pod here has.
    pub fn taken_singleton<'a>(&self, pod: &'a Pod) -> Option<&'a Singleton> {
        if pod.singletons.is_empty() {
            return None;
        }
        self.present_pods().find_map(|other| pod.singleton_shared_with(other))
    }

    /// A quick check of whether this pod could be among the node's pods. A pod that has no node can be here
    /// only if it is assumed or nominated.
    pub fn may_have(&self, pod: &Pod) -> bool {
        self.has_unbound || pod.node.is_some()
    }

    /// How much of a resource is free for this pod, ignoring holds and headroom. If the pod is already
    /// counted here, its own request counts as free. So does a GPU that it shares with a pod that is here.
    pub fn free_for(&self, pod: &Pod, resource: &str) -> i64 {
        let capacity = self.capacity(resource).min(self.node.allocatable.get(resource));
        let may_share_gpus = !pod.devices(resource).is_empty();
        let is_own = |pod_info: &PodInfo| pod_info.pod.uid == pod.uid;
        let is_here = self.may_have(pod) && self.pods.iter().any(is_own);
        if !may_share_gpus && !is_here {
            return capacity - self.used.get(resource);
        }
        let others = self.pods.iter().filter(|pod_info| pod_info.takes_room() && !is_own(pod_info));
        let mut tally = Tally::of(resource, others.map(|pod_info| &*pod_info.pod));
        let used_by_others = tally.saturated_total();
        let unshared = tally.add(pod);
        let shared = pod.amounts.get(resource) - unshared;
        capacity - used_by_others + shared
    }

    /// The first resource of which too little is free for this pod, ignoring holds and headroom.
    pub fn lacks(&self, pod: &Pod) -> Option<Shortfall> {
        self.shortfalls(pod).next()
    }

    /// Whether the pod lacks a resource or a singleton here.
    pub fn is_full_for(&self, pod: &Pod) -> bool {
        self.lacks(pod).is_some() || self.taken_singleton(pod).is_some()
    }

    /// Like [`Self::lacks`], but it skips the resources that the node does not list. A kubelet ignores those,
    /// and another scheduler may have an extender that gives them out. Our scheduler has no extender but us,
    /// so for its pods only our own `gres.dev/` resources are skipped. GPUs that only DRA serves are skipped
    /// for every pod, since a scheduler that has allocated them knows better than our count.
    pub fn would_reject(&self, pod: &Pod) -> Option<Shortfall> {
        let is_needed = |resource: &str| pod.constraints().ours && !keys::is_ours(resource);
        let is_checked = |resource: &str| self.node.installed.has(resource) || is_needed(resource);
        self.shortfalls(pod)
            .find(|short| is_checked(&short.resource) && !self.node.has_only_by_dra(&short.resource))
    }

    /// The first GPU resource that the pod would take from a nominated pod of its own priority or higher.
    /// kube-scheduler keeps room for the pods that it nominates, but keeps no DRA devices for them.
    pub fn owes_to_nominees(&self, pod: &Pod) -> Option<Shortfall> {
        let is_ahead = |pod_info: &PodInfo| {
            !pod_info.takes_room() && pod_info.pod.uid != pod.uid && pod_info.pod.priority >= pod.priority
        };
        if !self.has_unbound || !self.node.has_dra() || !self.pods.iter().any(is_ahead) {
            return None;
        }
        let mut later = self.clone();
        later.pods.retain(|pod_info| pod_info.takes_room() || is_ahead(pod_info));
        later.with_nominees_present().shortfalls(pod).find(|short| gpu::is_gpu(&short.resource))
    }

    fn shortfalls(&self, pod: &Pod) -> impl Iterator<Item = Shortfall> {
        pod.amounts.iter().filter_map(move |(resource, needs)| {
            let left = self.free_for(pod, resource);
            (left < needs).then(|| Shortfall { resource: resource.clone(), needs, left })
        })
    }

    /// Whether the pod has room without using the capacity that is assumed for other pods.
    pub fn has_unassumed_room(&self, pod: &Pod) -> bool {
        let own_nonce = pod.constraints().assumption.as_ref().map(|assumption| &assumption.nonce);
        let assumed_for_others =
            || self.assumed_capacity.iter().filter(|(nonce, _)| Some(nonce) != own_nonce);
        if pod.traits.exclusive && assumed_for_others().next().is_some() {
            return false;
        }
        pod.amounts.iter().all(|(resource, amount)| {
            let assumed = assumed_for_others().map(|(_, amounts)| amounts.get(resource));
            assumed.fold(amount, i64::saturating_add) <= self.free_for(pod, resource)
        })
    }
}
