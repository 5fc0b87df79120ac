//! The rules for exclusive pods, which share their node with no other governed pod.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::scheduling::refusal::Refusal;

/// An exclusive pod that could not be sized at admission also holds the node's GRES that it does not request. Any other
/// pod is returned as it is.
pub fn with_whole_node(cluster: &Cluster, mut pod: Arc<Pod>, node_info: &NodeInfo) -> Arc<Pod> {
    if pod.traits.is_unsized {
        let mut unrequested = node_info.exclusive_requests(&cluster.catalog);
        unrequested.subtract(&pod.amounts);
        let pod = Arc::make_mut(&mut pod);
        pod.amounts.add(&unrequested);
        pod.constraints_mut().beyond_requests.add(&unrequested);
    }
    pod
}

/// Checks that no exclusive pod would share the node. An exclusive pod also takes only a node whose GRES its requests
/// cover, since admission raised the requests to fit one kind of node.
pub fn check(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> Result<(), Refusal> {
    if !pod.traits.exclusive && !cluster.has_exclusive_pods() {
        return Ok(());
    }
    let on_node = node_info.pods().iter().map(|pod_info| &pod_info.pod);
    let mut others = on_node.filter(|other| other.governed && other.uid != pod.uid);
    if !pod.traits.exclusive {
        return if others.any(|other| other.traits.exclusive) { Err(Refusal::Taken) } else { Ok(()) };
    }
    if is_sized_for_smaller_node(cluster, pod, node_info) {
        return Err(Refusal::OtherShape);
    }
    if others.next().is_some() { Err(Refusal::NotEmpty) } else { Ok(()) }
}

pub fn is_sized_for_smaller_node(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    pod.traits.exclusive
        && !pod.constraints().unshaped
        && !pod.amounts.covers(&node_info.exclusive_requests(&cluster.catalog))
}
