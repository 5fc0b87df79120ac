//! A pod on a node, and how sure we are that it is there.

use std::sync::Arc;

use crate::model::pod::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    /// The API server shows the pod here.
    Bound,
    /// We approved the pod here, and the API server does not show that yet.
    Assumed,
    /// Other pods are being evicted to make room for it. It keeps outsiders off the node, but does not count
    /// as using resources yet.
    Nominated,
}

#[derive(Clone, Debug)]
pub struct PodInfo {
    pub pod: Arc<Pod>,
    pub state: PodState,
}

impl PodInfo {
    /// Whether the pod's requests count as used. A nominated pod's do not, unless it is ungoverned. No rule
    /// protects the room that is made for an ungoverned pod, so only its requests keep other pods out of it.
    pub fn takes_room(&self) -> bool {
        self.state != PodState::Nominated || !self.pod.governed
    }

    pub fn bound(pod: &Arc<Pod>) -> Self {
        Self { pod: pod.clone(), state: PodState::Bound }
    }
}
