//! Notices when part of an assignment is no longer there, and finds a replacement.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::homes::Homes;
use super::search::Search;
use crate::model::cluster::Cluster;
use crate::model::gpu::{Gpu, gpu_count};
use crate::model::node::{Health, Node};
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::assignment::{Assignment, NodeAllocation};
use crate::model::reservation::demand::{Amount, Demand};
use crate::model::reservation::{Flag, Reservation};
use crate::model::resource_list::is_extended;
use crate::parse::time::Time;
use crate::parse::{Name, tres};
use crate::scheduling::load::{left, load};
use crate::scheduling::topology::constraint::Constraint;

/// What is wrong with the node of an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Deleted,
    NotReady,
    Cordoned,
    Relabelled,
    /// It is no longer in the domain of this level that it shared with the reservation's other nodes.
    Strayed {
        level: Name,
    },
    Short {
        resource: Name,
        has: i64,
        booked: i64,
    },
}

impl Fault {
    /// Whether the fault may be temporary, since a restart of a device plugin or a node labeller looks the
    /// same.
    pub fn may_be_temporary(&self) -> bool {
        matches!(self, Self::Relabelled | Self::Strayed { .. } | Self::Short { .. })
    }
}

/// When each faulty node of one assignment was first seen to be faulty.
#[derive(Debug, Default)]
pub struct Faults(BTreeMap<Name, Time>);

impl Faults {
    /// Looks at the assignment again, and returns the nodes that are due to be replaced.
    pub fn due(
        &mut self,
        cluster: &Cluster,
        reservation: &Reservation,
        assignment: &Assignment,
        now: Time,
    ) -> Vec<(Name, Fault)> {
        let earlier = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for (node, fault) in faults(cluster, reservation, assignment, now) {
            let since = earlier.get(node).copied().unwrap_or(now);
            self.0.insert(node.clone(), since);
            if !fault.may_be_temporary() || now - since >= cluster.settings.repair_delay {
                due.push((node.clone(), fault));
            }
        }
        due
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleted => f.write_str("is no longer in the cluster"),
            Self::NotReady => f.write_str("is not ready"),
            Self::Cordoned => f.write_str("is cordoned"),
            Self::Relabelled => f.write_str("no longer has the labels or the GPU type that were booked"),
            Self::Strayed { level } => write!(f, "is no longer in the {level} that was booked"),
            Self::Short { resource, has, booked } => {
                write!(
                    f,
                    "has {} of the {} {resource} booked",
                    tres::show(resource, *has),
                    tres::show(resource, *booked)
                )
            }
        }
    }
}

/// What is wrong with each node of the assignment that has a fault.
pub fn faults<'a>(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &'a Assignment,
    now: Time,
) -> Vec<(&'a Name, Fault)> {
    let homes = if reservation.has(Flag::Maint) { None } else { Homes::of(cluster, assignment) };
    let mut faults = Vec::new();
    for allocation in &assignment.allocations {
        let left = homes.as_ref().filter(|homes| homes.has_strayed(&allocation.node));
        let strayed = || left.map(|homes| Fault::Strayed { level: homes.level() });
        if let Some(fault) = fault(cluster, reservation, assignment, allocation, now).or_else(strayed) {
            faults.push((&allocation.node, fault));
        }
    }
    faults
}

/// What is wrong with one allocation by itself, if anything.
pub fn fault(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    allocation: &NodeAllocation,
    now: Time,
) -> Option<Fault> {
    let Some(node_info) = cluster.node_info(&allocation.node) else { return Some(Fault::Deleted) };
    let health = node_info.node.health;
    // Maintenance is often for a broken node, so its only fault is a node that has left the cluster.
    if reservation.has(Flag::Maint) && health != Health::Absent {
        return None;
    }
    match health {
        Health::Absent => return Some(Fault::Deleted),
        Health::NotReady => return Some(Fault::NotReady),
        Health::Cordoned => return Some(Fault::Cordoned),
        Health::Up => {}
    }
    let booked_amounts = allocation
        .amounts
        .iter()
        .filter(|(resource, _)| is_extended(resource) || assignment.demand.gives(resource));
    for (resource, booked) in booked_amounts {
        let has = left_by_earlier_holds(node_info, reservation, assignment, resource, now);
        if has < booked {
            return Some(Fault::Short { resource: resource.clone(), has, booked });
        }
    }
    let node = node_info.reported();
    if !cluster.may_book(&assignment.demand, node) {
        return Some(Fault::Relabelled);
    }
    if allocation.gpu_type.is_some() && node.gpu_type(&allocation.amounts) != allocation.gpu_type {
        return Some(Fault::Relabelled);
    }
    None
}

/// How much of a resource the node has left for this assignment, after the assignments that were made before it.
/// When a node shrinks, the earlier assignments keep their capacity.
fn left_by_earlier_holds(
    node_info: &NodeInfo,
    reservation: &Reservation,
    assignment: &Assignment,
    resource: &str,
    now: Time,
) -> i64 {
    let capacity = node_info.capacity(resource);
    let holds = node_info.holds();
    let total_held = holds.iter().map(|hold| hold.amounts.get(resource)).fold(0, i64::saturating_add);
    if total_held <= capacity {
        return capacity;
    }
    let is_earlier = |hold: &&Hold| {
        !hold.reservation.has(Flag::Maint)
            && !hold.is_vacated
            && (hold.assignment.booked_at, &hold.reservation.name) < (assignment.booked_at, &reservation.name)
    };
    let mut least = capacity;
    for moment in &node_info.moments(now).list {
        let active = moment.active.iter().map(|active| &holds[active.index]);
        if active.clone().any(|hold| hold.reservation.name == reservation.name) {
            let earlier: Vec<_> = active.filter(is_earlier).collect();
            least = least.min(left(capacity, load(resource, [].iter(), &earlier)));
        }
    }
    least
}

/// The assignment with one faulty allocation moved to a healthy node of the same GPU type, if there is such a node.
/// The allocation is never split, since its owners may need all of it on one node. It keeps to a required domain.
pub fn replace(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    broken: &NodeAllocation,
    now: Time,
) -> Option<Assignment> {
    if reservation.is_static() {
        return None;
    }
    let mut allocations: Vec<_> =
        assignment.allocations.iter().filter(|allocation| allocation.node != broken.node).cloned().collect();
    let demand = replacement_demand(&assignment.demand, broken)?;
    let homes = Homes::of(cluster, assignment).map(|homes| (homes.for_replacement_of(&broken.node), homes));
    // A GpuBooking was allowed and funded for only so many GPUs. A part that has none brings its amounts to the new node.
    let is_charged_by_node = reservation.grant.is_some() && gpu_count(&broken.amounts) == 0;
    let stranded = cluster.node_info(&broken.node).map_or(0, |old| broken.stranded_gpus(&old.node));
    let allows = |node_info: &NodeInfo| {
        may_replace(&node_info.node, assignment, broken)
            && (!is_charged_by_node || broken.stranded_gpus(&node_info.node) <= stranded)
            && homes.as_ref().is_none_or(|(domains, homes)| homes.is_in(domains, node_info))
    };
    let search = Search {
        cluster,
        reservation,
        demand: &demand,
        schedule: assignment.schedule.clone(),
        now,
        booked_at: assignment.booked_at,
        preferred: &[],
        preferred_are_ours: false,
        fixed: &allocations,
        allows: &allows,
        displaces: &|_, _| false,
        constraint: Constraint::None,
        avoids_maintenance: false,
    };
    for new in search.run()? {
        match allocations.binary_search_by(|allocation| allocation.node.cmp(&new.node)) {
            Ok(at) => allocations[at].merge(&new),
            Err(at) => allocations.insert(at, new),
        }
    }
    if allocations == assignment.allocations {
        return None;
    }
    Some(Assignment { allocations, ..assignment.clone() })
}

/// The assignment with another domain in place of each that it has lost, if it has lost any and there is room. A domain
/// is lost when all the reservation's nodes in it are `faulty`.
pub fn replace_lost_domains(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    faulty: &[(Name, Fault)],
    now: Time,
) -> Option<Assignment> {
    let homes = Homes::of(cluster, assignment)?;
    let faulty: BTreeSet<_> = faulty.iter().map(|(node, _)| node).collect();
    let is_lost = |node: &&Name| homes.is_lost_with(node, |other| faulty.contains(other));
    let lost: BTreeSet<_> = faulty.iter().copied().filter(is_lost).collect();
    if lost.is_empty() || reservation.is_static() {
        return None;
    }
    let mut kept = assignment.allocations.clone();
    kept.retain(|allocation| !lost.contains(&allocation.node));
    let gpu_type = &assignment.allocations.first()?.gpu_type;
    let allows = |NodeInfo { node, .. }: &NodeInfo| {
        !lost.contains(&node.name)
            && (gpu_type.is_none() || node.gpus.iter().any(|gpu| gpu.kind == *gpu_type))
    };
    let search = Search {
        demand: &assignment.demand,
        schedule: assignment.schedule.clone(),
        preferred: &kept,
        preferred_are_ours: true,
        allows: &allows,
        constraint: Constraint::required_by(cluster, &assignment.demand),
        ..Search::new(cluster, reservation, Some(assignment), now)
    };
    // With fewer nodes to choose from, a demand for every node would be met by too few.
    let is_whole = |allocations: &Vec<_>| {
        !assignment.demand.takes_every_node() || allocations.len() == assignment.allocations.len()
    };
    Some(Assignment { allocations: search.run().filter(is_whole)?, ..assignment.clone() })
}

/// The demand for one node in place of `broken`. For a total, that is the part of the total which `broken` had, and
/// `None` if it had no part.
fn replacement_demand(original: &Demand, broken: &NodeAllocation) -> Option<Demand> {
    let mut demand = original.clone();
    demand.node_count = Some(1);
    if let Amount::Total(total) = &original.amount {
        let mut part = broken.tres.clone();
        part.retain(|(tres, _)| total.iter().any(|(asked, _)| asked == tres));
        if part.is_empty() {
            return None;
        }
        demand.amount = Amount::Total(part);
    }
    Some(demand)
}

/// Whether `node` could take the place of the `broken` allocation, if it has room.
fn may_replace(node: &Node, assignment: &Assignment, broken: &NodeAllocation) -> bool {
    let demand = &assignment.demand;
    let gpus = gpu_count(&broken.amounts);
    // A node may have had no type when it was booked, and have a type now.
    let is_same_type =
        |gpu: &Gpu| gpu.kind == broken.gpu_type || (broken.gpu_type.is_none() && !gpu.is_slice);
    let has_same_gpus =
        gpus == 0 || node.gpus.iter().any(|gpu| broken.amounts.has(&gpu.resource) && is_same_type(gpu));
    let is_large_enough = demand.amount != Amount::WholeNodes || gpu_count(&node.allocatable) >= gpus;
    // The replacement may be a node that the reservation already has only if it asks for a total with no `nodeCount`.
    let may_merge = matches!(demand.amount, Amount::Total(_)) && demand.node_count.is_none();
    has_same_gpus
        && is_large_enough
        && (may_merge || node.name == broken.node || assignment.allocation_on(&node.name).is_none())
}
