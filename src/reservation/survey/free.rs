//! The least that some pods and holds leave of one node during a search's schedule.

use super::nodes::allocation_on;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::Flag;
use crate::model::reservation::calendar::Calendar;
use crate::model::resource_list::ResourceList;
use crate::reservation::search::Search;
use crate::scheduling::load::least::LeastFree;

/// The least that these pods and holds leave of the node at any instant of the search's schedule.
pub(super) fn free_throughout(
    search: &Search,
    node_info: &NodeInfo,
    pods: &[TimedPod],
    holds: &[&Hold],
    calendar: &mut Calendar,
) -> ResourceList {
    let capacity = with_missing_gpus(search, node_info, node_info.node.allocatable.clone());
    let mut least = LeastFree::new(capacity, pods, search.now);
    let mut holds = holds.to_vec();
    if !search.avoids_maintenance && holds.iter().any(|hold| hold.reservation.has(Flag::Maint)) {
        // Maintenance counts only at the first start.
        least.observe_first_start(&search.schedule, &holds);
        holds.retain(|hold| !hold.reservation.has(Flag::Maint));
    }
    least.observe_schedule(&search.schedule, &holds, calendar);
    least.free
}

/// Adds to `amounts` the GPUs that the node has only just lost and may get back. They count only on a node
/// that the reservation already has.
pub(super) fn with_missing_gpus(
    search: &Search,
    node_info: &NodeInfo,
    mut amounts: ResourceList,
) -> ResourceList {
    if allocation_on(search.preferred, node_info).is_some() {
        for gpu in &node_info.node.gpus {
            let missing = node_info.lasting(&gpu.resource) - node_info.node.allocatable.get(&gpu.resource);
            amounts.add_one(&gpu.resource, missing);
        }
    }
    amounts
}
