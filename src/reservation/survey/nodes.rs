//! Which nodes a search may choose from, however busy they are.

use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::demand::Hosts;
use crate::parse::tres::Tres;
use crate::reservation::search::Search;

/// The nodes that the search may use, and that have the kinds of resource that it wants.
pub fn suitable_nodes<'a>(search: &Search<'a>) -> Vec<&'a NodeInfo> {
    let is_suitable =
        |node_info: &&NodeInfo| is_eligible(search, node_info) && has_wanted_resources(search, node_info);
    match &search.demand.hosts {
        Hosts::Named(names) => {
            names.iter().filter_map(|name| search.cluster.node_info(name)).filter(is_suitable).collect()
        }
        Hosts::Any | Hosts::All => search.cluster.node_infos().filter(is_suitable).collect(),
    }
}

/// Whether the node matches the demand and is up. Maintenance may take a node that is down, and a reservation may
/// keep such a node.
fn is_eligible(search: &Search, node_info: &NodeInfo) -> bool {
    let node = &node_info.node;
    let is_kept = search.preferred_are_ours && allocation_on(search.preferred, node_info).is_some();
    let is_healthy_enough = node.health == Health::Up || search.reservation.has(Flag::Maint) || is_kept;
    is_healthy_enough
        && node.health != Health::Absent
        && search.cluster.may_book(search.demand, node)
        && (search.allows)(node_info)
}

/// Whether the node has one of the GPU types that are wanted, and each of the other TRES.
fn has_wanted_resources(search: &Search, node_info: &NodeInfo) -> bool {
    let node = &node_info.node;
    let has_resource =
        |resource: &str| node_info.lasting(resource) > 0 || search.reservation.has(Flag::Maint);
    let wanted = search.demand.tres();
    if wanted.is_empty() {
        // Where we choose whole nodes, a node whose GPUs are all broken is no choice.
        let is_broken = !node.gpus.is_empty() && !node.gpus.iter().any(|gpu| has_resource(&gpu.resource));
        return search.demand.takes_every_node() || !is_broken;
    }
    let has_tres = |(tres, _): &(Tres, i64)| {
        search.cluster.catalog.offers(tres, node).iter().any(|offer| has_resource(&offer.resource))
    };
    let (gpus, others) = wanted.split_at(wanted.partition_point(|(tres, _)| tres.is_gpu()));
    others.iter().all(has_tres) && (gpus.is_empty() || gpus.iter().any(has_tres))
}

/// `allocations` must be sorted by the node's name.
pub(super) fn allocation_on<'a>(
    allocations: &'a [NodeAllocation],
    node_info: &NodeInfo,
) -> Option<&'a NodeAllocation> {
    let index = allocations.binary_search_by(|allocation| allocation.node.cmp(&node_info.node.name)).ok()?;
    Some(&allocations[index])
}
