//! A place in the queue.

use std::cmp::Reverse;

use crate::model::pod::Age;

/// The first thing that orders waiting pods. An earlier class goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// Other pods of the gang hold GPUs, and cannot work without this pod.
    Completing,
    /// The pod asks for no GPUs, and its gang holds some.
    Launcher,
    /// The pod names a reservation that is open.
    Owner,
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
    /// Whether it is ahead by its class or priority, and not merely by fair share or age.
    pub fn outranks(&self, other: &Self) -> bool {
        (self.class, self.priority) < (other.class, other.priority)
    }
}
