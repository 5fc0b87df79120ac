//! Why a pod is evicted, in the words that its user reads.

use std::fmt;

use crate::parse::Name;
use crate::parse::time::{self, Time};
use crate::parse::tres::Tres;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The pod's reservation ends.
    End { reservation: Name, at: Time },
    /// A reservation needs the resources that the pod uses.
    Start { reservation: Name, at: Time },
    /// An owner wants back what the pod borrowed.
    Recall { reservation: Name },
    /// A workload within the guarantee of this quota needs what the pod borrowed.
    Reclaim { quota: Name },
    /// A failed node is back, and the owners that this pod replaced are still running on it.
    Surplus { reservation: Name },
    /// The pod has no time limit, and its budget runs out.
    Budget { policy: Name, tres: Tres },
    /// A pod of higher priority needs its place.
    Priority { priority: i32, namespace: Name },
    /// As `Priority`, but for an ungoverned pod. We evict for it, as its own scheduler may not preempt an
    /// owner.
    System { priority: i32, namespace: Name },
    /// A pod of higher priority needs its part of a limit, or of their team's guarantee.
    InPool { priority: i32, namespace: Name },
    /// Its gang is not whole.
    Gang,
}

impl Cause {
    /// Every word that [`Self::name`] gives.
    pub const NAMES: [&str; 8] =
        ["end", "start", "recall", "reclaim", "surplus", "budget", "priority", "gang"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::End { .. } => "end",
            Self::Start { .. } => "start",
            Self::Recall { .. } => "recall",
            Self::Reclaim { .. } => "reclaim",
            Self::Surplus { .. } => "surplus",
            Self::Budget { .. } => "budget",
            Self::Priority { .. } | Self::System { .. } | Self::InPool { .. } => "priority",
            Self::Gang => "gang",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End { reservation, at } => {
                write!(f, "its time in reservation {reservation} ends at {}", time::show(*at))
            }
            Self::Start { reservation, at } => {
                write!(f, "reservation {reservation} needs its resources from {}", time::show(*at))
            }
            Self::Recall { reservation } => {
                write!(f, "an owner of reservation {reservation} needs what it borrowed")
            }
            Self::Reclaim { quota } => {
                write!(f, "a pod of GpuQuota {quota} needs the room to reach that guarantee")
            }
            Self::Surplus { reservation } => {
                write!(f, "a failed node is back with the pods of reservation {reservation} that it replaced")
            }
            Self::Budget { policy, tres } => {
                write!(f, "it has no time limit, and the {tres} budget of GresPolicy {policy} runs out")
            }
            Self::Priority { priority, namespace } | Self::System { priority, namespace } => {
                write!(f, "a pod of priority {priority} in namespace {namespace} needs its place")
            }
            Self::InPool { priority, namespace } => {
                write!(
                    f,
                    "a pod of priority {priority} in namespace {namespace} needs its part of their limit or guarantee"
                )
            }
            Self::Gang => f.write_str(
                "its gang has lost a pod, has reached its time limit, or could not get all its nodes",
            ),
        }
    }
}
