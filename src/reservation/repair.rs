//! Notices when part of a booking is no longer there, and finds a replacement.

use std::collections::BTreeMap;
use std::fmt;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Deleted,
    NotReady,
    Cordoned,
    Relabelled,
    Short { resource: Name, has: i64, booked: i64 },
}

impl Fault {
    /// Whether the fault may be temporary, since a restart of a device plugin or a node labeller looks the
    /// same.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Relabelled | Self::Short { .. })
    }
}

/// When each faulty node of one booking was first seen to be faulty.
#[derive(Debug, Default)]
pub struct Faults(BTreeMap<Name, Time>);

impl Faults {
    /// Looks at the booking again, and returns the nodes that are due to be replaced.
    pub fn due(
        &mut self,
        cluster: &Cluster,
        reservation: &Reservation,
        assignment: &Assignment,
        now: Time,
    ) -> Vec<(Name, Fault)> {
        let (earlier, mut due) = (std::mem::take(&mut self.0), Vec::new());
        for allocation in &assignment.allocations {
            let Some(fault) = fault(cluster, reservation, assignment, allocation, now) else { continue };
            let since = earlier.get(&allocation.node).copied().unwrap_or(now);
            self.0.insert(allocation.node.clone(), since);
            if !fault.may_pass() || now - since >= cluster.settings.repair_delay {
                due.push((allocation.node.clone(), fault));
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

/// What is wrong with one allocation, if anything.
pub fn fault(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    allocation: &NodeAllocation,
    now: Time,
) -> Option<Fault> {
    let Some(node_info) = cluster.node_info(&allocation.node) else { return Some(Fault::Deleted) };
    let is_maint = reservation.has(Flag::Maint);
    match node_info.node.health {
        Health::Absent => return Some(Fault::Deleted),
        _ if is_maint => return None,
        Health::NotReady => return Some(Fault::NotReady),
        Health::Cordoned => return Some(Fault::Cordoned),
        Health::Up => {}
    }
    let booked_amounts = allocation
        .amounts
        .iter()
        .filter(|(resource, _)| is_extended(resource) || assignment.demand.gives(resource));
    for (resource, booked) in booked_amounts {
        let has = after_earlier_bookings(node_info, reservation, assignment, resource, now);
        if has < booked {
            return Some(Fault::Short { resource: resource.clone(), has, booked });
        }
    }
    (!cluster.may_book(&assignment.demand, node_info.reported())
        || node_info.reported().gpu_type(&allocation.amounts) != allocation.gpu_type
            && allocation.gpu_type.is_some())
    .then_some(Fault::Relabelled)
}

/// How much of a resource the node has left for this booking after those that were made before it. When a
/// node shrinks, the earlier bookings keep their capacity.
fn after_earlier_bookings(
    node_info: &NodeInfo,
    reservation: &Reservation,
    assignment: &Assignment,
    resource: &str,
    now: Time,
) -> i64 {
    let capacity = node_info.capacity(resource);
    let all = node_info.holds().iter().fold(0i64, |sum, hold| sum.saturating_add(hold.amounts.get(resource)));
    if all <= capacity {
        return capacity;
    }
    let is_earlier = |hold: &&Hold| {
        !hold.reservation.has(Flag::Maint)
            && (hold.assignment.booked_at, &hold.reservation.name) < (assignment.booked_at, &reservation.name)
    };
    let moments = node_info.moments(now);
    let together = moments
        .list
        .iter()
        .map(|moment| moment.active.iter().map(|&(index, _)| &node_info.holds()[index]).collect::<Vec<_>>());
    together
        .filter(|holds| holds.iter().any(|hold| hold.reservation.name == reservation.name))
        .map(|holds| {
            left(
                capacity,
                load(resource, [].iter(), &holds.into_iter().filter(is_earlier).collect::<Vec<_>>()),
            )
        })
        .fold(capacity, i64::min)
}

/// The booking with one faulty allocation moved to a healthy node of the same GPU type, if there is one. The
/// allocation is never split, since its owners may need all of it on one node.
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
    let may_merge =
        matches!(assignment.demand.amount, Amount::Total(_)) && assignment.demand.node_count.is_none();
    let mut demand = Demand::clone(&assignment.demand);
    demand.node_count = Some(1);
    if let Amount::Total(list) = &mut demand.amount {
        *list = broken
            .tres
            .iter()
            .filter(|(tres, _)| list.iter().any(|(asked, _)| asked == tres))
            .cloned()
            .collect();
        list.first()?;
    }
    let allows = |node: &Node| {
        // A node may have had no type when it was booked, and have one now.
        let is_same_type =
            |gpu: &Gpu| gpu.kind == broken.gpu_type || (broken.gpu_type.is_none() && !gpu.is_slice);
        let same_gpus = gpu_count(&broken.amounts) == 0
            || node.gpus.iter().any(|gpu| broken.amounts.has(&gpu.resource) && is_same_type(gpu));
        let large_enough =
            demand.amount != Amount::WholeNodes || gpu_count(&node.allocatable) >= gpu_count(&broken.amounts);
        same_gpus
            && large_enough
            && (may_merge || node.name == broken.node || assignment.allocation_on(&node.name).is_none())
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
        avoids_maintenance: false,
    };
    for new in search.run()? {
        match allocations.binary_search_by(|allocation| allocation.node.cmp(&new.node)) {
            Ok(at) => allocations[at].merge(&new),
            Err(at) => allocations.insert(at, new),
        }
    }
    (allocations != assignment.allocations).then(|| Assignment { allocations, ..assignment.clone() })
}
