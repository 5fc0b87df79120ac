//! Finds the pods that no node could ever take.

use std::sync::Arc;

use super::fit::tiers::with_tiers;
use super::refusal::Refusal;
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::policy::combined::Headroom;

/// Why no node could take the pod even if it were empty and up, if that is so.
pub fn never_fits(cluster: &Cluster, pod: &Arc<Pod>) -> Option<Refusal> {
    let variants = with_tiers(cluster, pod).ok()?;
    // A cluster with no nodes is still being set up, and a node that has just lost its GPUs may get them
    // back.
    if cluster.node_infos().next().is_none() || cluster.has_unknown_device_losses() {
        return None;
    }
    let policies: Vec<_> = cluster.policies_for(pod).map(|(policy, _)| policy).collect();
    let mut partition = None;
    for node_info in cluster.node_infos() {
        let node = &node_info.node;
        let is_large_enough = variants.iter().any(|variant| cluster.could_ever_take(variant, node));
        if !is_large_enough
            || is_kept_out_by_headroom(node_info, pod)
            || !pod.constraints().affinity.selects(node)
        {
            continue;
        }
        match policies.iter().find(|policy| !policy.has_node(node)) {
            Some(policy) => partition = Some(policy.name.clone()),
            None => return None,
        }
    }
    Some(Refusal::NoSuchNode { partition })
}

/// Whether some node that the pod may use now would take it, once that node is empty.
pub fn has_suitable_node(cluster: &Cluster, pod: &Arc<Pod>) -> bool {
    let variants = with_tiers(cluster, pod).unwrap_or_default();
    cluster.node_infos().any(|node_info| {
        variants.iter().any(|variant| cluster.could_ever_take(variant, &node_info.node))
            && cluster.is_open_to(pod, &node_info.node)
    })
}

fn is_kept_out_by_headroom(node_info: &NodeInfo, pod: &Pod) -> bool {
    let leaves = |kept: &Headroom| {
        pod.amounts.get(&kept.resource) <= (node_info.node.installed.get(&kept.resource) - kept.amount).max(0)
    };
    node_info.keeps_headroom_from(pod)
        && pod.constraints().reservation.is_none()
        && !node_info.effective.headroom.iter().all(leaves)
}
