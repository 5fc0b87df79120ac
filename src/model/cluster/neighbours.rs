//! Which pods cannot share a node, however much room it has.

use super::Cluster;
use crate::model::node::Node;
use crate::model::node_info::{NodeInfo, PodInfo};
use crate::model::pod::Pod;
use crate::model::pod::anti_affinity::Neighbour;

impl Cluster {
    /// Whether a singleton, or the anti-affinity of either, keeps the two pods from sharing the node.
    pub fn are_kept_apart(&self, one: &Pod, other: &Pod, node: &Node) -> bool {
        one.singleton_shared_with(other).is_some()
            || self.anti_affinity_excludes(one, other, node)
            || self.anti_affinity_excludes(other, one, node)
    }

    /// Whether an anti-affinity keeps this waiting pod from one of the node's pods.
    ///
    /// The terms of the node's pods count only once the scheduler has named an anti-affinity as this pod's obstacle.
    /// Until then the pod shares a line with the pods that differ from it only in their labels, and would hold them up.
    pub fn has_neighbour_in_way(&self, pod: &Pod, node_info: &NodeInfo) -> bool {
        if pod.constraints().diagnosis.has_neighbours_in_way {
            return self.has_any_neighbour_in_way(pod, node_info);
        }
        let is_excluded = |other: &PodInfo| {
            other.takes_room() && self.anti_affinity_excludes(pod, &other.pod, &node_info.node)
        };
        pod.anti_affinity.is_some() && node_info.pods().iter().any(is_excluded)
    }

    /// Like [`Self::has_neighbour_in_way`], but the terms of the node's pods always count.
    pub fn has_any_neighbour_in_way(&self, pod: &Pod, node_info: &NodeInfo) -> bool {
        let node = &node_info.node;
        let is_in_way = |other: &Pod| {
            self.anti_affinity_excludes(pod, other, node) || self.anti_affinity_excludes(other, pod, node)
        };
        node_info.pods().iter().any(|pod_info| pod_info.takes_room() && is_in_way(&pod_info.pod))
    }

    /// How many of `count` pods like this one the empty cluster could take, given their anti-affinity to each other.
    pub fn places_apart(&self, pod: &Pod, count: usize) -> usize {
        let Some(anti_affinity) = &pod.anti_affinity else { return count };
        let nodes = self.node_infos().map(|node_info| &*node_info.node);
        let is_usable =
            |node: &&Node| pod.constraints().affinity.selects(node) && self.could_ever_take(pod, node);
        anti_affinity.places_among(nodes.filter(is_usable), count)
    }

    /// Whether the anti-affinity of `pod` rules out `other` on this node.
    pub fn anti_affinity_excludes(&self, pod: &Pod, other: &Pod, node: &Node) -> bool {
        let Some(anti_affinity) = &pod.anti_affinity else { return false };
        other.uid != pod.uid && anti_affinity.excludes(self.as_neighbour(other), node)
    }

    pub fn as_neighbour<'a>(&'a self, pod: &'a Pod) -> Neighbour<'a> {
        Neighbour {
            // Labels are kept only of the pods that we govern.
            labels: pod.governed.then_some(&pod.labels),
            namespace: &pod.namespace,
            namespace_labels: self.namespaces.get(&pod.namespace),
        }
    }
}
