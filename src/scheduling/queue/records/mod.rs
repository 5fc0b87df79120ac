//! What the queue remembers from one pass to the next, beside its lines and the cluster's plans.

pub mod agenda;
pub mod lag;
pub mod rests;
pub mod showing;

use std::collections::{BTreeMap, BTreeSet};

use crate::model::now::Monotonic;
use crate::model::pod::Age;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::preemption::Victim;

#[derive(Debug, Default)]
pub struct Turn {
    /// When it lapses. The turn of a vacancy does not.
    pub until: Option<Monotonic>,
    /// When the scheduler first ruled out the node of one of its pods, which may have been too early.
    pub refused_at: Option<Monotonic>,
    /// The UIDs of the pods for which the scheduler has been offered a node. Further offers give no more time.
    pub offered: BTreeSet<Name>,
    /// The nodes of the pods whose binding waits for the others', by UID. `None` if bindings go on one by one.
    pub at_barrier: Option<BTreeMap<Name, Name>>,
}

/// The evictions that a plan counts on.
#[derive(Debug)]
pub struct Preemption {
    /// Those that are not leaving yet.
    pub victims: Vec<Victim>,
    pub chosen_at: Time,
    /// When all of them should be gone.
    pub until: Time,
}

impl Preemption {
    pub fn next_event(&self) -> Option<Time> {
        (!self.victims.is_empty()).then_some(self.chosen_at)
    }
}

/// What the lines of a gang's pods depend on.
#[derive(Debug, Default, PartialEq)]
pub struct Phase {
    pub starts_whole: bool,
    pub is_short: bool,
    pub holds_gpus: bool,
    pub first_spare: Option<Age>,
}

#[derive(Debug, Default)]
pub struct GangInQueue {
    pub phase: Phase,
    /// The UIDs of its vacancies.
    pub vacancies: Vec<Name>,
}

/// What a pod was last told.
#[derive(Clone, Copy, Debug)]
pub struct Told {
    pub word: &'static str,
    /// A digest of the reason and the planned start.
    pub digest: u64,
    pub at: Time,
    /// When its reason was last worked out, and the revision of the queue then.
    pub checked_at: Time,
    pub revision: Option<u64>,
}

/// What decides a planned start, and so which changes cannot improve on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bottleneck {
    /// Its pools have room from now until its planned end.
    Nodes,
    /// It starts as soon as its pools allow, and idles nothing on its node.
    Pools,
    Unknown,
}
