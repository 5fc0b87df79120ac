//! Pods that count against a node although the API server does not show them there yet, as in
//! kube-scheduler's cache.
//!
//! ```text
//! approved --> assumed --the watch shows the pod there--> bound
//!                 '--the pod is deleted, is bound elsewhere, or the write times out--> forgotten
//! ```
//!
//! A pod for which others are being evicted is kept here too, as *nominated*.

use std::collections::HashMap;
use std::sync::Arc;

use crate::cache::leadership::WRITE_WINDOW;
use crate::model::node_info::PodState;
use crate::model::now::Monotonic;
use crate::model::pod::Pod;
use crate::model::resource_list::ResourceList;
use crate::parse::Name;

/// Real approvals are confirmed within milliseconds, so these bounds are far above what a cluster needs. They
/// limit what a caller who has learned a webhook's path can make us store.
pub const MAX_UNCONFIRMED: usize = 4096;
const MAX_NODES_OF_A_POD: usize = 32;

#[derive(Clone, Debug)]
pub struct AssumedPod {
    /// The pod as it will be if the write succeeds.
    pub pod: Arc<Pod>,
    pub node: Name,
    pub purpose: Purpose,
    pub(super) expires: Monotonic,
}

/// Why a pod counts against a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// We approved the pod's binding, or its creation with a `nodeName`.
    Placement,
    /// The pod is on the node already, and we approved its growth.
    Resize,
    /// Room is kept for a pod whose binding has not been asked for yet.
    Nomination,
}

impl Purpose {
    pub(super) fn pod_state(self) -> PodState {
        match self {
            Self::Placement | Self::Resize => PodState::Assumed,
            Self::Nomination => PodState::Nominated,
        }
    }
}

/// The new requests of a pod that was resized while it had no node.
struct Resize {
    amounts: ResourceList,
    /// By then the watch should have shown the new requests.
    expires: Monotonic,
}

#[derive(Default)]
pub struct AssumedPods {
    /// By UID. A pod can be assumed on several nodes, since an earlier binding may still be written.
    by_uid: HashMap<Name, Vec<AssumedPod>>,
    /// By UID.
    resized: HashMap<Name, Resize>,
}

impl AssumedPods {
    pub fn count(&self) -> usize {
        self.by_uid.len()
    }

    /// Where the pod is assumed or nominated.
    pub fn of(&self, uid: &str) -> &[AssumedPod] {
        self.by_uid.get(uid).map_or(&[], Vec::as_slice)
    }

    /// The pod as it was last approved. A nomination does not count as an approval.
    pub fn approved(&self, uid: &str) -> Option<&Arc<Pod>> {
        let last = self.of(uid).iter().rfind(|assumed| assumed.purpose != Purpose::Nomination)?;
        Some(&last.pod)
    }

    pub fn has_any_approved(&self) -> bool {
        self.by_uid.keys().any(|uid| self.approved(uid).is_some())
    }

    pub(super) fn has_room_for_another_node(&self, uid: &str) -> bool {
        self.of(uid).len() < MAX_NODES_OF_A_POD
    }

    pub(super) fn is_full(&self) -> bool {
        self.by_uid.len() >= MAX_UNCONFIRMED
    }

    pub fn overdue(&self, now: Monotonic) -> Vec<AssumedPod> {
        self.by_uid.values().flatten().filter(|assumed| assumed.expires <= now).cloned().collect()
    }

    /// Replaces any earlier entry for the same pod and node.
    pub(super) fn insert(&mut self, new: AssumedPod) {
        let entries = self.by_uid.entry(new.pod.uid.clone()).or_default();
        entries.retain(|old| old.node != new.node);
        entries.push(new);
    }

    pub(super) fn remove(&mut self, uid: &str, is_over: impl Fn(&AssumedPod) -> bool) -> Vec<AssumedPod> {
        let Some(entries) = self.by_uid.get_mut(uid) else { return Vec::new() };
        let removed = entries.extract_if(.., |assumed| is_over(assumed)).collect();
        if entries.is_empty() {
            self.by_uid.remove(uid);
        }
        removed
    }

    pub(in crate::cache) fn note_resize(&mut self, pod: &Pod, now: Monotonic) {
        let resize = Resize { amounts: pod.amounts.clone(), expires: now + WRITE_WINDOW };
        self.resized.insert(pod.uid.clone(), resize);
    }

    pub(in crate::cache) fn forget_resize(&mut self, uid: &str) {
        self.resized.remove(uid);
    }

    /// The pod with any resize that we approved and the watch may not have shown yet.
    pub(in crate::cache) fn as_resized(&self, mut pod: Arc<Pod>, now: Monotonic) -> Arc<Pod> {
        if let Some(Resize { amounts, expires }) = self.resized.get(&pod.uid)
            && now < *expires
        {
            Arc::make_mut(&mut pod).amounts.raise_to(amounts);
        }
        pod
    }
}
