//! How many like pods a node has room for, by their amounts alone.

use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;

/// How many such pods a node has room for, given what is `free` of each resource. Pods with claims may share their
/// GPUs, or get them under another name, so theirs are not counted.
pub fn places_for(pod: &Pod, node: &Node, free: impl Fn(&str) -> i64) -> usize {
    let requests = pod.requests();
    let by_resource = requests.iter().map(|(resource, amount)| (free(resource) / amount).max(0) as usize);
    let places = by_resource.min().unwrap_or(usize::MAX);
    let is_alone = pod.traits.exclusive || pod.excludes_its_like_on(node);
    if is_alone { places.min(1) } else { places }
}

/// How many such pods the node has room for now.
pub fn free_places(pod: &Pod, node_info: &NodeInfo) -> usize {
    places_for(pod, &node_info.node, |resource| node_info.capacity(resource) - node_info.used().get(resource))
}
