//! Remembers a node's GPUs, their types and its topology labels while they are briefly missing.
//!
//! A restarting device plugin sets `allocatable` to 0, a restarting kubelet sets `capacity` to 0 too, and a
//! restarting labeller removes its labels. A DRA driver's ResourceSlices are deleted when it or its kubelet
//! restarts. An NVLink domain's label is absent until the fabric is up. Pods are placed by what is healthy now.
//! But no lasting decision is based on such a loss until it has gone on for `repairDelay`.

use crate::model::gpu::Gpu;
use crate::model::gpu::labels::describes_gpus;
use crate::model::labels::Labels;
use crate::model::node::Node;
use crate::model::resource_list::ResourceList;
use crate::model::topology::levels::Levels;
use crate::parse::time::{Seconds, Time};

/// A node has lost GPUs, their type or a topology label, and they may yet come back.
#[derive(Debug)]
pub struct DeviceLoss {
    /// The node as the API server shows it.
    pub reported: Node,
    /// The GPUs that were healthy before.
    healthy: ResourceList,
    /// The time from which the loss counts as real.
    pub until: Time,
}

/// What we knew of a node before its latest update.
#[derive(Clone, Copy)]
pub struct Before<'a> {
    pub node: &'a Node,
    pub device_loss: Option<&'a DeviceLoss>,
}

/// How much of a resource is allocatable, or was until the loss.
pub fn lasting(node: &Node, device_loss: Option<&DeviceLoss>, resource: &str) -> i64 {
    node.allocatable.get(resource).max(device_loss.map_or(0, |device_loss| device_loss.healthy.get(resource)))
}

impl DeviceLoss {
    /// Detects a loss that has lasted for less than `repair_delay`. If there is one, returns the node as if
    /// it had lost nothing, together with the loss.
    pub fn detect(
        reported: &Node,
        before: Option<Before>,
        levels: &Levels,
        now: Time,
        repair_delay: Seconds,
    ) -> Option<(Node, Self)> {
        let earlier = before.map_or(reported, |before| before.node);
        let healthy_count = |gpu: &Gpu| match before {
            Some(Before { node, device_loss }) => lasting(node, device_loss, &gpu.resource),
            // On a node that we see for the first time, any unhealthy GPU may only just have failed.
            None => reported.installed.get(&gpu.resource),
        };
        let healthy = earlier.gpus.iter().map(|gpu| (gpu.resource.clone(), healthy_count(gpu))).collect();
        let mut node = with_devices_of(earlier, reported.clone());
        node.lost_topology_labels = lost_topology_labels(earlier, reported, levels);
        let until = match before.and_then(|before| before.device_loss) {
            Some(ongoing) => ongoing.until,
            None => now.saturating_add(repair_delay),
        };
        let has_lost = node != *reported || !reported.allocatable.covers(&healthy);
        if !has_lost || now >= until {
            return None;
        }
        Some((node, Self { reported: reported.clone(), healthy, until }))
    }
}

/// The labels of the levels that the node had earlier, and has no more.
fn lost_topology_labels(earlier: &Node, reported: &Node, levels: &Levels) -> Labels {
    let is_lost = |key: &str| levels.has_label(key) && reported.labels.get(key).is_none_or(str::is_empty);
    let is_named = |key: &str| earlier.labels.get(key).is_some_and(|value| !value.is_empty());
    let lost_before = Labels::default().with(&earlier.lost_topology_labels, is_lost);
    if earlier.labels == reported.labels {
        return lost_before;
    }
    lost_before.with(&earlier.labels, |key| is_lost(key) && is_named(key))
}

/// Gives a node back the devices and GPU types that it had earlier.
fn with_devices_of(earlier: &Node, mut node: Node) -> Node {
    node.dra_cards.count = node.dra_cards.count.max(earlier.dra_cards.count);
    // Without its vendor's label, a GPU may still have a type from its cloud's, or seem to be a whole card.
    let has_lost_a_label = node.labels != earlier.labels
        && earlier.labels.iter().any(|(key, _)| describes_gpus(key) && node.labels.get(key).is_none());
    for gpu in &earlier.gpus {
        let resource = &gpu.resource;
        node.installed.set(resource, earlier.installed.get(resource).max(node.installed.get(resource)));
        let Some(current) = node.gpus.iter_mut().find(|current| current.resource == *resource) else {
            node.gpus.push(gpu.clone());
            continue;
        };
        let has_lost_its_type = current.kind != gpu.kind && (current.kind.is_none() || has_lost_a_label);
        if has_lost_its_type {
            *current = gpu.clone();
            node.labels = node.labels.with(&earlier.labels, |key| gpu.is_described_by(key));
        }
    }
    for (resource, installed) in earlier.installed.extended() {
        if !node.installed.has(resource) && !earlier.advertised.contains(resource) {
            node.installed.set(resource, installed);
        }
    }
    node
}
