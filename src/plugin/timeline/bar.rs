//! What takes up a lane's GPUs for a time.

use serde::Serialize;

use crate::parse::Name;
use crate::parse::time::Time;

/// Pods that end together, one occurrence of a reservation, a planned start, or GPUs that are down.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bar {
    pub kind: Kind,
    pub start: Time,
    pub end: Time,
    /// For running pods, this is the reservation that they run in.
    pub reservation: Option<Name>,
}

/// A GPU that several bars have is drawn as the first of them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Reserved,
    Running,
    Maintenance,
    /// Nodes that are not ready or are cordoned, and devices that are unhealthy.
    Down,
    /// Room that the queue keeps for waiting pods.
    Planned,
}
