//! The capacity that a reservation has been given: which nodes, how much of each, and when.

use std::sync::Arc;

use super::Reservation;
use super::demand::Demand;
use super::schedule::{Schedule, Window};
use crate::api::objects::second;
use crate::api::reservation::{BookedNode, ReservationStatus};
use crate::model::gpu::gpu_count;
use crate::model::node::Node;
use crate::model::resource_list::{CPU, MEMORY, ResourceList};
use crate::model::tres_list::{self, TresList, add_tres};
use crate::parse::time::{NEVER, Time};
use crate::parse::tres::{self, Tres};
use crate::parse::{Name, quantity};

const NEEDED_BY_GPU_PODS: [&str; 3] = [CPU, MEMORY, "ephemeral-storage"];

/// The part of an assignment on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeAllocation {
    pub node: Name,
    /// The amounts under the TRES names that the spec asked for.
    pub tres: TresList,
    pub amounts: ResourceList,
    pub gpu_type: Option<Name>,
}

impl NodeAllocation {
    pub fn merge(&mut self, other: &Self) {
        self.amounts.add(&other.amounts);
        add_tres(&mut self.tres, &other.tres);
        self.gpu_type = self.gpu_type.take().or_else(|| other.gpu_type.clone());
    }

    /// How many of the node's GPUs it makes unusable, beside its own. Half of a node's CPUs, for example, go with half
    /// of its GPUs. Parts of a GPU are rounded down, but never to none.
    pub fn stranded_gpus(&self, node: &Node) -> i64 {
        let all_gpus = gpu_count(&node.installed);
        let gpus_that_go_with = |resource| {
            let share = i128::from(self.amounts.get(resource)) * i128::from(all_gpus);
            let gpus = share.checked_div(node.allocatable.get(resource).into()).unwrap_or(0);
            gpus.max(1).min(all_gpus.into()) as i64
        };
        let held = NEEDED_BY_GPU_PODS.into_iter().filter(|resource| self.amounts.has(resource));
        let unusable = held.map(gpus_that_go_with).max().unwrap_or(0);
        (unusable - gpu_count(&self.amounts)).max(0)
    }

    /// What it counts for in a GpuBooking's allowance, guarantee and budget: its amounts, and the GPUs that it strands.
    pub fn counted_on(&self, node: &Node) -> ResourceList {
        let mut counted = self.amounts.clone();
        let mut stranded = self.stranded_gpus(node);
        for gpu in &node.gpus {
            let unheld = node.installed.get(&gpu.resource) - counted.get(&gpu.resource);
            let more = stranded.min(unheld.max(0));
            counted.add_one(&gpu.resource, more);
            stranded -= more;
        }
        counted
    }

    pub fn to_status(&self) -> BookedNode {
        let shown =
            self.tres.iter().map(|(tres, amount)| (tres.to_string(), tres::show(&tres.name, *amount)));
        BookedNode {
            name: self.node.to_string(),
            tres: shown.collect(),
            resources: self.amounts.to_quantities(),
            gpu_type: self.gpu_type.as_ref().map(Name::to_string),
        }
    }

    pub fn from_status(node: &BookedNode) -> Self {
        let entry = |(name, amount): (&String, &String)| {
            let tres = Tres::parse(name).ok()?;
            let amount = quantity::parse(amount, tres::decimals(&tres.name)).ok()?;
            Some((tres, amount.value))
        };
        let mut tres = node.tres.iter().filter_map(entry).collect();
        tres_list::sort(&mut tres);
        let gpu_type = node.gpu_type.as_ref().map(Name::from);
        Self {
            node: node.name.as_str().into(),
            tres,
            amounts: ResourceList::parse(&node.resources),
            gpu_type,
        }
    }
}

/// The capacity that a reservation was given: a schedule, and an allocation on each of some nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// The generation of the spec that was booked. `demand` is that spec's demand.
    pub generation: i64,
    pub demand: Arc<Demand>,
    /// When it was booked. That is also the start of a reservation with no `startTime`, so it is in the future while
    /// such a reservation waits for one domain.
    pub booked_at: Time,
    pub schedule: Arc<Schedule>,
    /// In order of node name.
    pub allocations: Vec<NodeAllocation>,
}

impl Assignment {
    pub fn gpus(&self) -> i64 {
        self.allocations.iter().map(|allocation| gpu_count(&allocation.amounts)).sum()
    }

    /// Rebuilds an assignment from the status that records it.
    pub fn from_status(reservation: &Reservation, status: &ReservationStatus) -> Option<Self> {
        let booked_at = second(&status.booked_at)?;
        let generation = status.booked_generation?;
        let mut schedule = reservation.timing.schedule(booked_at).purged_at(second(&status.purged_at));
        let allocations: Vec<_> = status.nodes.iter().map(NodeAllocation::from_status).collect();
        let mut demand = reservation.demand.clone();
        if generation != reservation.generation {
            // The spec is newer than the assignment, so only the status knows what was booked, and for when.
            let start = second(&status.start_time)?;
            let end = second(&status.end_time).unwrap_or(NEVER);
            schedule = schedule.only(start, end);
            demand = Arc::new(demand_for_exactly(&allocations));
        }
        Some(Self { generation, demand, booked_at, schedule: Arc::new(schedule), allocations })
    }

    pub(in crate::model) fn node_names(&self) -> impl Iterator<Item = &Name> {
        self.allocations.iter().map(|allocation| &allocation.node)
    }

    pub fn allocation_on(&self, node: &str) -> Option<&NodeAllocation> {
        let index =
            self.allocations.binary_search_by(|allocation| allocation.node.as_str().cmp(node)).ok()?;
        Some(&self.allocations[index])
    }

    /// Whether it will never hold anything again.
    pub fn is_over(&self, now: Time) -> bool {
        self.schedule.windows(now).next().is_none()
    }
}

fn demand_for_exactly(allocations: &[NodeAllocation]) -> Demand {
    let mut total = Vec::new();
    for allocation in allocations {
        add_tres(&mut total, &allocation.tres);
    }
    let nodes = allocations.iter().map(|allocation| allocation.node.clone()).collect();
    Demand::exactly(total, nodes)
}

/// A reservation, and its assignment if it has one.
#[derive(Clone, Debug)]
pub struct ReservationInfo {
    pub reservation: Arc<Reservation>,
    pub assignment: Option<Arc<Assignment>>,
}

impl ReservationInfo {
    /// Whether it has an assignment for its present spec.
    pub fn is_assigned_for_current_spec(&self) -> bool {
        self.assignment
            .as_ref()
            .is_some_and(|assignment| assignment.generation == self.reservation.generation)
    }

    /// The occurrence that is open now, or else the next one. It comes from the assignment, or from the spec
    /// if there is no assignment.
    pub fn next_window(&self, now: Time) -> Option<Window> {
        match &self.assignment {
            Some(assignment) => assignment.schedule.current(now),
            None => self.reservation.timing.schedule(now).current(now),
        }
    }
}
