//! Which pods cannot share a node, however much room it has.

use super::Cluster;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::anti_affinity::Neighbour;

impl Cluster {
    /// Whether a host port or an anti-affinity keeps this waiting pod from joining `other` on the node.
    pub fn cannot_join(&self, pod: &Pod, other: &Pod, node: &Node) -> bool {
        pod.port_shared_with(other).is_some() || self.is_kept_from(pod, other, node)
    }

    /// Whether an anti-affinity does.
    ///
    /// The terms of `other` count only once the scheduler has named an anti-affinity. Until then the queue takes pods
    /// that differ only in their labels to be alike.
    fn is_kept_from(&self, pod: &Pod, other: &Pod, node: &Node) -> bool {
        let minds_theirs = pod.constraints().diagnosis.has_neighbours_in_way;
        pod.uid != other.uid
            && (self.shuns(pod, other, node) || (minds_theirs && self.shuns(other, pod, node)))
    }

    pub fn has_neighbour_in_way(&self, pod: &Pod, node_info: &NodeInfo) -> bool {
        if pod.anti_affinity.is_none() && !pod.constraints().diagnosis.has_neighbours_in_way {
            return false;
        }
        let mut present = node_info.pods().iter().filter(|pod_info| pod_info.takes_room());
        present.any(|pod_info| self.is_kept_from(pod, &pod_info.pod, &node_info.node))
    }

    fn shuns(&self, pod: &Pod, other: &Pod, node: &Node) -> bool {
        let Some(anti_affinity) = &pod.anti_affinity else { return false };
        let Some(namespace_labels) = self.namespaces.get(&other.namespace) else { return false };
        let neighbour = Neighbour {
            labels: &other.labels,
            namespace: &other.namespace,
            namespace_labels: Some(namespace_labels),
        };
        // Labels are kept only of the pods that we govern.
        other.governed && anti_affinity.shuns(neighbour, node)
    }
}
