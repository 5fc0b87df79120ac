//! A place in the queue.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::model::pod::Age;

/// The first thing that orders waiting pods. An earlier class goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    /// Other pods of the gang hold GPUs, and cannot work without this pod.
    Completing,
    /// The pod asks for no GPUs, and its gang holds some.
    Launcher,
    /// The pod names a reservation that is open.
    Owner,
    /// Room is being made for it, which nobody else may take. Only a recall, or a cluster with guarantees, needs this
    /// class, since otherwise no victim could pass the workload when it waits again.
    Reclaiming,
    /// It is within its team's guarantee.
    Guaranteed,
    /// It is within the guarantee of a team above its own.
    Shared,
    Other,
}

/// The smallest goes first, and the fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub class: Class,
    pub priority: Reverse<i32>,
    /// Its namespace's usage for each share.
    pub usage: u64,
    /// Its user's usage in that namespace.
    pub user_usage: u64,
    pub age: Age,
}

impl Position {
    /// Whether pods are being evicted for both. Neither may then take the other's room.
    pub fn reclaims_beside(&self, other: &Self) -> bool {
        self.class == Class::Reclaiming && other.class == Class::Reclaiming
    }

    /// Whether it is ahead by its class or priority, and not merely by fair share or age.
    pub fn outranks(&self, other: &Self) -> bool {
        !self.reclaims_beside(other) && (self.class, self.priority) < (other.class, other.priority)
    }
}
