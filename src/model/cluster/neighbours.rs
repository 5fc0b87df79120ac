//! Which pods cannot share a node, however much room it has.

use super::Cluster;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::anti_affinity::Neighbour;

impl Cluster {
    /// Whether a host port, or the anti-affinity of either, keeps the two pods from sharing the node.
    pub fn are_kept_apart(&self, one: &Pod, other: &Pod, node: &Node) -> bool {
        one.port_shared_with(other).is_some() || self.shuns(one, other, node) || self.shuns(other, one, node)
    }

    /// Whether an anti-affinity keeps this waiting pod from one of the node's pods.
    ///
    /// Their terms count only once the scheduler has named an anti-affinity. Until then the pod shares a line with
    /// those that differ only in their labels, and would hold them up.
    pub fn has_neighbour_in_way(&self, pod: &Pod, node_info: &NodeInfo) -> bool {
        let minds_their_terms = pod.constraints().diagnosis.has_neighbours_in_way;
        if pod.anti_affinity.is_none() && !minds_their_terms {
            return false;
        }
        let node = &node_info.node;
        let is_in_way =
            |other: &Pod| self.shuns(pod, other, node) || (minds_their_terms && self.shuns(other, pod, node));
        node_info.pods().iter().any(|pod_info| pod_info.takes_room() && is_in_way(&pod_info.pod))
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
        other.governed && other.uid != pod.uid && anti_affinity.shuns(neighbour, node)
    }
}
