//! What the queue remembers from one pass to the next, beside its lines and the cluster's plans.

pub(crate) mod agenda;
pub(crate) mod backoff;
pub(crate) mod floating;
pub(crate) mod lag;
pub(crate) mod visible;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::now::Monotonic;
use crate::model::pod::{Age, Pod};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::evictions::Cause;

/// The progress of a turn. Its room is in the cluster's plans.
#[derive(Debug, Default)]
pub struct Turn {
    /// When the turn lapses. The turn of a vacancy never does.
    pub until: Option<Monotonic>,
    /// When the scheduler first ruled out the node that is kept for one of the pods. The scheduler may not have seen
    /// the room come free by then.
    pub refused_at: Option<Monotonic>,
    /// The UIDs of the pods for which the scheduler has been offered a node. Further offers give no more time.
    pub offered: BTreeSet<Name>,
    /// The nodes of the pods whose binding waits for the others', by UID. `None` if bindings go on one by one.
    pub at_barrier: Option<BTreeMap<Name, Name>>,
}

#[derive(Clone, Debug)]
pub struct Victim {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    /// When it is evicted. That is when it was chosen, or when its minimum runtime is over.
    pub at: Time,
}

impl Victim {
    /// Whether it is still on its node, and not terminating.
    pub fn stays(&self, cluster: &Cluster) -> bool {
        let on_node = self.pod.node.as_ref().and_then(|node| cluster.node_info(node));
        let mut pods = on_node.into_iter().flat_map(|node_info| node_info.pods());
        pods.any(|other| other.pod.uid == self.pod.uid && other.pod.deletion_timestamp.is_none())
    }
}

/// The evictions that a plan counts on.
#[derive(Debug)]
pub struct Preemption {
    /// The victims that are not terminating yet.
    pub victims: Vec<Victim>,
    /// Some of all its victims were on the plan's nodes, and did not only make room under a limit or in a guarantee.
    pub has_evicted: bool,
    /// When they were chosen, or when one last began to leave. Thousands of evictions take a while.
    pub progressed_at: Time,
    /// When all the victims should be gone.
    pub until: Time,
}

impl Preemption {
    /// Since when another victim should have begun to leave.
    pub fn due_at(&self) -> Time {
        self.next_event().unwrap_or(0).max(self.progressed_at)
    }

    pub fn next_event(&self) -> Option<Time> {
        self.victims.iter().map(|victim| victim.at).min()
    }
}

/// The facts about a gang that decide which lines its pods are in. When they change, the pods line up again.
#[derive(Debug, Default, PartialEq)]
pub struct Phase {
    pub starts_whole: bool,
    pub lacks_pods: bool,
    pub holds_gpus: bool,
    pub first_spare: Option<Age>,
}

#[derive(Debug, Default)]
pub struct GangInQueue {
    pub phase: Phase,
    /// The UIDs of its vacancies.
    pub vacancies: Vec<Name>,
}

/// The reason that was last written on a pod.
#[derive(Clone, Copy, Debug)]
pub struct LastNotice {
    /// Slurm's name for the reason, such as `Resources`.
    pub word: &'static str,
    /// A digest of the reason and the planned start.
    pub digest: u64,
    pub written_at: Time,
    /// When the pod's reason was last worked out.
    pub checked_at: Time,
    /// The queue's revision at `checked_at`, or `None` if a changed reason was held back and is still to be written.
    pub revision: Option<u64>,
}

/// What decides a planned start, and so which changes cannot improve on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bottleneck {
    /// The workload's pools have room from now until its planned end, so more room in a pool would not help.
    Nodes,
    /// The workload starts as soon as its pools allow and idles nothing on its node, so a freed node would not help.
    Pools,
    Unknown,
}
