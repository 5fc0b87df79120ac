//! Which profile of our scheduler places a pod.
//!
//! The scheduler normally filters every node, since a sample could miss the few that a rule prefers. But its filter
//! for DRA is slow, as it tries an allocation on each node. So one profile stops at the first [`ENOUGH`] nodes that
//! fit. That loses nothing for a pod to which all nodes are equally good.
//!
//! Another profile does not check room, so that we learn which full nodes would suit a pod with constraints that only
//! the scheduler sees. Other pods keep that check, since the scheduler tries a pod that only the extender has refused
//! again at every change in the cluster.

use super::filter::ENOUGH;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::settings::Profile;

pub fn of(cluster: &Cluster, pod: &Pod) -> Profile {
    let constraints = pod.constraints();
    // If the scheduler chooses among nodes, it must check their room before it binds volumes to one.
    let scheduler_chooses = constraints.has_volumes && constraints.has_preferences && pod.gang.is_none();
    if scheduler_chooses {
        Profile::Plain
    } else if constraints.has_volumes || constraints.minds_other_pods {
        Profile::Listing
    } else if suits_a_sample(cluster, pod) {
        Profile::Sampling
    } else {
        Profile::Plain
    }
}

/// Whether the pod may get DRA's GPUs on a large cluster, and nothing but room tells one node from another.
fn suits_a_sample(cluster: &Cluster, pod: &Pod) -> bool {
    let constraints = pod.constraints();
    let has_weight = |policy: &Policy| policy.nodes.as_ref().is_some_and(|rules| rules.weight.is_some());
    let mut asks = pod.claims.iter().flat_map(|claims| claims.estimate.asks());
    let is_particular = pod.traits.exclusive
        || constraints.reservation.is_some()
        || constraints.needs.iter().any(|(need, _)| need.kind.is_some() || !need.is_gpu())
        || !constraints.wants.is_empty()
        || !constraints.tiers.is_empty()
        || constraints.has_preferences
        || pod.is_tied()
        || (pod.gang.is_some() && cluster.has_domains())
        || asks.any(|ask| ask.selection.tells_gpus_apart());
    gpu_count(&pod.amounts) > 0
        && count_nodes_with_dra(cluster) > ENOUGH
        && !is_particular
        && !cluster.node_policies().any(has_weight)
        && !cluster.policies_for(pod).any(|(policy, _)| policy.nodes.is_some())
        && !cluster.magnetic().any(|entry| entry.reservation.draws(pod))
}

/// A node with several kinds of GPU counts once for each.
fn count_nodes_with_dra(cluster: &Cluster) -> usize {
    cluster.gpus().filter(|(gpu, _)| gpu.source.has_dra()).map(|(_, nodes)| nodes).sum()
}
