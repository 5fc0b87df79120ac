//! One pod of a gang, and what has become of it.

use std::sync::Arc;

use crate::model::pod::Pod;
use crate::parse::time::{NEVER, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Waiting,
    /// The pod has a node, or we have approved a node for it.
    Placed,
    Succeeded,
    /// The pod had a node, and failed or was deleted at this time.
    Lost(Time),
    /// The pod still has its node, but we are evicting the gang.
    BeingEvicted,
    /// The pod still has its node, but the gang's run is over.
    Outlasting,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub pod: Arc<Pod>,
    pub state: MemberState,
    /// The pod has no GPUs and came when the gang had all of its pods. So it never stands in for a member that
    /// has GPUs.
    pub is_late_launcher: bool,
}

impl Member {
    pub fn keeps_node(&self) -> bool {
        matches!(self.state, MemberState::Placed | MemberState::Outlasting)
    }
}

/// When a pod that has a node reaches its time limit. A node's clock may be ahead of ours, so the limit runs from
/// the pod's binding if that is earlier than its start.
pub fn deadline(pod: &Pod) -> Time {
    let began = pod.started.into_iter().chain(pod.bound).min();
    began.unwrap_or(NEVER).saturating_add(pod.limit)
}
