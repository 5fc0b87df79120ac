//! Whether what a reservation already has, its allocations or its running pods, conflicts with other reservations.

use super::free::free_throughout;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::Flag;
use crate::model::reservation::calendar::Calendar;
use crate::model::resource_list::ResourceList;
use crate::reservation::search::Search;

/// Whether the search's preferred allocations fit beside the holds that their nodes have now.
pub fn preferred_allocations_fit(search: &Search) -> bool {
    if search.reservation.has(Flag::Maint) {
        return true;
    }
    let mut calendar = Calendar::new(search.now);
    for allocation in search.preferred {
        let Some(node_info) = search.cluster.node_info(&allocation.node) else { continue };
        let holds: Vec<_> =
            node_info.holds().iter().filter(|hold| !hold.reservation.has(Flag::Maint)).collect();
        let free = free_throughout(search, node_info, &[], &holds, &mut calendar);
        for (resource, amount) in allocation.amounts.iter() {
            // Capacity that the node itself has lost is ignored here, since `repair` deals with it.
            if amount.min(node_info.lasting(resource)) > free.get(resource) {
                return false;
            }
        }
    }
    true
}

/// A node where the reservation's running pods would be in another reservation's way, if they ran on
/// through the search's schedule.
pub fn owners_in_the_way<'a>(search: &Search<'a>) -> Option<&'a NodeInfo> {
    let mut calendar = Calendar::new(search.now);
    search.cluster.held_nodes().find(|node_info| are_owners_in_the_way(search, node_info, &mut calendar))
}

fn are_owners_in_the_way(search: &Search, node_info: &NodeInfo, calendar: &mut Calendar) -> bool {
    let name = &search.reservation.name;
    let (owners, mut others): (Vec<_>, Vec<_>) =
        search.cluster.timed_pods(node_info, search.now).partition(|timed| timed.is_in(name));
    // An owner that outlasts its occurrence is due to be evicted then. A longer schedule would let it run on.
    let would_stay = |timed: &&TimedPod| timed.pod.gone_by(search.now) > timed.due && timed.due > search.now;
    let staying: ResourceList = owners.iter().filter(would_stay).map(|timed| &timed.pod.amounts).sum();
    let holds: Vec<_> =
        search.holds_of_others(node_info).filter(|hold| !hold.reservation.has(Flag::Maint)).collect();
    if staying.is_empty() || holds.is_empty() {
        return false;
    }
    others.retain(|timed| timed.owner_of.is_some() || !timed.pod.governed);
    !free_throughout(search, node_info, &others, &holds, calendar).covers(&staying)
}
