//! What a pass has yet to do.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::Position;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::queue::line::LineKey;

/// A search for a plan or for victims is slower than one for a turn. In [`Agenda::searches`], it counts once for every
/// so many nodes.
pub const NODES_PER_SEARCH: usize = 64;

/// One step of a pass. Tasks at the same position in the queue are done in the order of these variants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Try to start the line's next pod.
    Start(LineKey),
    /// Seek the earliest plan for the workload of the pod with this UID.
    Plan(Name),
    /// Seek a better plan for that workload, on the nodes where room has come free.
    Improve(Name),
    /// Check that the plan of that workload is still valid.
    Confirm(Name),
}

#[derive(Debug, Default)]
pub struct Agenda {
    pub tasks: BTreeSet<(Position, Task)>,
    /// The plans that were dropped since the lines were last looked through.
    pub dropped: Vec<Plan>,
    /// The nodes on which room has come free since the agenda was last empty.
    pub freed: BTreeSet<Name>,
    /// The second in which the timers were last looked at.
    pub second: Time,
    /// What `Dispatcher::is_settled` was in the last pass.
    pub was_settled: bool,
    /// How many searches over all nodes this pass has made.
    pub searches: usize,
    /// How many lines have no witness.
    pub lines_without_witness: usize,
    /// When the plans without a start were last checked.
    pub reviewed_at: Time,
    /// The cluster's revision at `reviewed_at`.
    pub reviewed_revision: u64,
    /// No pod on a node has a lower priority.
    pub lowest_priority: i32,
    /// The keys of the plans whose pods the scheduler has not been asked about.
    pub untried_plans: BTreeSet<Name>,
    /// The keys of the plans that cannot be checked until the victims of other plans have begun to leave.
    pub plans_in_doubt: BTreeSet<Name>,
    /// The UIDs of the pods whose status is to be read again, by the time at which that is due.
    pub to_reread: BTreeMap<Time, Vec<Name>>,
    /// The keys of the workloads for which victims were chosen in this second. Each gets one choice a second.
    pub preemptors: BTreeSet<Name>,
    /// Rises with each change to a plan or to what we know of a waiting pod. Reasons are then worked out again.
    pub revision: u64,
}

impl Agenda {
    /// Adds a task for a plan, unless that is a turn.
    pub fn add_for(&mut self, plan: &Plan, task: fn(Name) -> Task) {
        if !plan.is_turn()
            && let Some(pod) = plan.pods().next()
        {
            self.tasks.insert((plan.position, task(pod.uid.clone())));
        }
    }
}
