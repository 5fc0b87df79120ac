//! A copy of a reservation's assignment, in an annotation.
//!
//! The API server drops the status of a new object, so without this a reservation that is restored from
//! a backup would be booked afresh.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::reservation::BookedNode;
use crate::api::{GpuReservation, keys};
use crate::model::reservation::assignment::{Assignment, NodeAllocation};
use crate::parse::Name;
use crate::parse::time::Time;

/// An object's annotations may have 256 KiB together, and `kubectl apply` keeps a second copy of each. A
/// record that would be larger than this leaves out its nodes.
const MAX_BYTES: usize = 100_000;

/// Anyone who may edit the reservation can write the annotation. Times before this one, in the year 6325, are safe to
/// calculate with.
const LATEST: Time = 1 << 37;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupRecord {
    /// The [`digest`] of the name and the spec that this record belongs to. If a copy of the object has
    /// another name or spec, it counts as a new reservation.
    digest: Name,
    /// When the reservation was first made, which gives its place among those that are Pending.
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purged_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_gpu_seconds: Option<i64>,
    /// Consecutive nodes with the same allocation have one entry, whose name lists them with commas.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<BookedNode>,
}

/// A hash of the reservation's name and spec. It is stored, so it must not change from release to release.
pub fn digest(object: &GpuReservation) -> Name {
    let text = serde_json::to_string(&(object.key(), &object.spec)).unwrap_or_default();
    let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..12]).into()
}

impl BackupRecord {
    pub fn new(
        digest: Name,
        created_at: Time,
        assignment: Option<&Assignment>,
        used_gpu_seconds: Option<i64>,
    ) -> Self {
        let nodes = assignment.map(|assignment| merged_nodes(&assignment.allocations)).unwrap_or_default();
        let booked_at = assignment.map(|assignment| assignment.booked_at);
        let purged_at = assignment.and_then(|assignment| assignment.schedule.purged);
        let mut record = Self { digest, created_at, booked_at, purged_at, used_gpu_seconds, nodes };
        if record.to_annotation().len() > MAX_BYTES {
            record.nodes.clear();
        }
        record
    }

    /// The record in this object's annotation, if it is valid and belongs to this name and spec.
    pub fn of(object: &GpuReservation) -> Option<Self> {
        let record: Self = serde_json::from_str(object.annotations().get(keys::BOOKING)?).ok()?;
        let mut times = [Some(record.created_at), record.booked_at, record.purged_at].into_iter().flatten();
        let is_valid = record.digest == digest(object) && times.all(|time| (0..LATEST).contains(&time));
        is_valid.then_some(record)
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The recorded allocations, in order of node name.
    pub fn allocations(&self) -> Vec<NodeAllocation> {
        let mut allocations = Vec::new();
        for nodes in &self.nodes {
            let allocation = NodeAllocation::from_status(nodes);
            allocations.extend(
                nodes.name.split(',').map(|node| NodeAllocation { node: node.into(), ..allocation.clone() }),
            );
        }
        allocations.sort_by(|a, b| a.node.cmp(&b.node));
        allocations.dedup_by(|a, b| a.node == b.node);
        allocations
    }
}

/// The allocations as a record's `nodes`, with one entry for each run of nodes that have the same allocation.
fn merged_nodes(allocations: &[NodeAllocation]) -> Vec<BookedNode> {
    let mut nodes = Vec::<BookedNode>::new();
    for node in allocations.iter().map(NodeAllocation::to_status) {
        if let Some(last) = nodes.last_mut()
            && last.tres == node.tres
            && last.resources == node.resources
            && last.gpu_type == node.gpu_type
        {
            last.name.push(',');
            last.name.push_str(&node.name);
        } else {
            nodes.push(node);
        }
    }
    nodes
}
