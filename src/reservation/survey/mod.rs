//! What each suitable node has free throughout a schedule.

mod conflicts;
mod free;
mod gpus;
mod level;
mod nodes;

pub use self::conflicts::{owners_in_the_way, preferred_allocations_fit};
use self::free::{free_throughout, with_missing_gpus};
pub use self::gpus::may_have_enough_gpus;
pub use self::level::PreemptionLevel;
use self::nodes::allocation_on;
pub use self::nodes::suitable_nodes;
use super::search::Search;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::{Gpu, gpu_count};
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::demand::Amount;
use crate::model::resource_list::ResourceList;

/// A node that a search may choose, and what it has to offer.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub node_info: &'a NodeInfo,
    /// What ungoverned pods leave of the node.
    pub usable: ResourceList,
    /// What is free throughout the schedule, ignoring the pods that the preemption level allows.
    pub free: ResourceList,
    /// What is free without disturbing any pod or moving any hold. Under `Preempt`, what preemptible pods use counts as idle
    /// too.
    pub idle: ResourceList,
    /// The search's preferred allocation on this node.
    pub preferred: Option<&'a NodeAllocation>,
    /// How many GPUs the reservation's owners use here. An owner without a GPU counts as one.
    pub used_by_owners: i64,
    /// `None` if no pod here would be evicted, or if the search asks only whether there is room.
    pub evictable: Option<Evictable<'a>>,
}

/// The pods that a search may evict from one node.
#[derive(Clone)]
pub struct Evictable<'a> {
    /// None of them would be gone by the start.
    pub pods: Vec<TimedPod<'a>>,
    /// What is free while they all stay.
    pub vacant: ResourceList,
}

pub fn candidates<'a>(
    search: &Search<'a>,
    level: PreemptionLevel,
    calendar: &mut Calendar,
) -> Vec<Candidate<'a>> {
    suitable_nodes(search).into_iter().map(|node_info| survey(search, node_info, level, calendar)).collect()
}

/// Works out what one node has free throughout the search's schedule, at one preemption level.
pub fn survey<'a>(
    search: &Search<'a>,
    node_info: &'a NodeInfo,
    level: PreemptionLevel,
    calendar: &mut Calendar,
) -> Candidate<'a> {
    let mut occupants = Occupants::of(search, node_info);
    let mut idle = occupants.free_at(search, level.for_idle(), calendar);
    let has_displaced_any = occupants.displace(search);
    let mut free = if has_displaced_any || occupants.any_ignored_at(search, level) {
        occupants.free_at(search, level, calendar)
    } else {
        idle.clone()
    };
    let preferred = allocation_on(search.preferred, node_info);
    if preferred.is_none() && would_leave_out_gpus(search, node_info) {
        free = ResourceList::default();
        idle = ResourceList::default();
    }
    if search.preferred_are_ours
        && let Some(allocation) = preferred
    {
        let ours = still_on_node(allocation, node_info);
        free.raise_to(&ours);
        idle.raise_to(&ours);
    }
    let used_by_owners = occupants.used_by_owners;
    let usable = with_missing_gpus(search, node_info, node_info.usable());
    Candidate { node_info, usable, free, idle, preferred, used_by_owners, evictable: None }
}

/// The pods that a search at this level may evict from the candidate, if there are any.
pub fn evictable<'a>(
    search: &Search<'a>,
    candidate: &Candidate<'a>,
    level: PreemptionLevel,
    calendar: &mut Calendar,
) -> Option<Evictable<'a>> {
    let mut occupants = Occupants::of(search, candidate.node_info);
    occupants.displace(search);
    let is_ignored = |timed: &TimedPod| level.ignores(search.cluster, timed, search.now);
    // A pod that is terminating has no more work to lose.
    occupants.pods.retain(|timed| timed.pod.deletion_timestamp.is_none() || !is_ignored(timed));
    let mut pods: Vec<_> = occupants.pods.iter().copied().filter(is_ignored).collect();
    if pods.is_empty() {
        return None;
    }
    let start = search.next_start();
    pods.retain(|timed| timed.until > start);
    let mut vacant = occupants.free_at(search, PreemptionLevel::None, calendar);
    if search.preferred_are_ours
        && let Some(allocation) = candidate.preferred
    {
        vacant.raise_to(&still_on_node(allocation, candidate.node_info));
    }
    Some(Evictable { pods, vacant })
}

/// The pods and the holds on a node, apart from those of the search's own reservation.
struct Occupants<'a> {
    node_info: &'a NodeInfo,
    pods: Vec<TimedPod<'a>>,
    holds: Vec<&'a Hold>,
    /// As in [`Candidate`].
    used_by_owners: i64,
}

impl<'a> Occupants<'a> {
    fn of(search: &Search<'a>, node_info: &'a NodeInfo) -> Self {
        let name = &search.reservation.name;
        let (owners, outsiders): (Vec<_>, Vec<_>) =
            search.cluster.timed_pods(node_info, search.now).partition(|timed| timed.is_in(name));
        let start = search.schedule.start.max(search.now);
        let gpus_of_owners = owners.iter().map(|timed| gpu_count(&timed.pod.amounts).max(1));
        Self {
            node_info,
            pods: outsiders.into_iter().map(|timed| timed.as_of(start)).collect(),
            holds: search.holds_of_others(node_info).collect(),
            used_by_owners: gpus_of_owners.fold(0, i64::saturating_add),
        }
    }

    /// Takes out the holds that the search would have moved, and says whether there were any.
    fn displace(&mut self, search: &Search) -> bool {
        let before = self.holds.len();
        self.holds.retain(|hold| !(search.displaces)(self.node_info, hold));
        self.holds.len() < before
    }

    /// Whether the level ignores any of the occupants. If not, it frees nothing more than is idle.
    fn any_ignored_at(&self, search: &Search, level: PreemptionLevel) -> bool {
        level == PreemptionLevel::Everything
            || self.pods.iter().any(|timed| level.ignores(search.cluster, timed, search.now))
    }

    /// What is left by the occupants that the level does not ignore, and by the search's fixed allocation.
    fn free_at(&self, search: &Search, level: PreemptionLevel, calendar: &mut Calendar) -> ResourceList {
        let pods: Vec<_> = self
            .pods
            .iter()
            .filter(|timed| !level.ignores(search.cluster, timed, search.now))
            .copied()
            .collect();
        let holds = if level == PreemptionLevel::Everything { &[] } else { &self.holds[..] };
        let mut free = free_throughout(search, self.node_info, &pods, holds, calendar);
        if let Some(fixed) = allocation_on(search.fixed, self.node_info) {
            free.subtract(&fixed.amounts);
        }
        free
    }
}

/// Whether the search wants whole nodes, and this node's GPUs are briefly missing. The node must not be booked
/// then, since the allocation would leave the GPUs out.
fn would_leave_out_gpus(search: &Search, node_info: &NodeInfo) -> bool {
    let is_missing =
        |gpu: &Gpu| !node_info.node.allocatable.has(&gpu.resource) && node_info.lasting(&gpu.resource) > 0;
    search.demand.amount == Amount::WholeNodes
        && !search.reservation.has(Flag::Maint)
        && node_info.node.gpus.iter().any(is_missing)
}

/// The allocation's amounts, without what the node has lost for good.
fn still_on_node(allocation: &NodeAllocation, node_info: &NodeInfo) -> ResourceList {
    let amounts = allocation.amounts.iter();
    amounts.map(|(resource, amount)| (resource.clone(), amount.min(node_info.lasting(resource)))).collect()
}
