//! The part of a reservation's capacity that is on one node, and how it shrinks to make way for DaemonSets.

use std::sync::Arc;

use crate::model::gpu::gpu_count;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::Assignment;
use crate::model::reservation::demand::Amount;
use crate::model::resource_list::{CPU, MEMORY, ResourceList};
use crate::parse::time::Time;

const MIB: i64 = 1 << 20;

/// One assignment's allocation, as its node sees it.
#[derive(Clone, Debug)]
pub struct Hold {
    pub reservation: Arc<Reservation>,
    pub assignment: Arc<Assignment>,
    /// The allocation, less what ungoverned pods have taken from it since it was booked.
    pub amounts: ResourceList,
    /// The allocation has moved to another node. This hold stays only until the move is stored.
    pub is_vacated: bool,
}

impl Hold {
    /// A hold with no amounts yet. Its node gives it those through [`Self::resize`].
    pub(in crate::model) fn new(reservation: &Arc<Reservation>, assignment: &Arc<Assignment>) -> Self {
        Self {
            reservation: reservation.clone(),
            assignment: assignment.clone(),
            amounts: ResourceList::default(),
            is_vacated: false,
        }
    }

    pub fn is_open(&self, now: Time) -> bool {
        self.assignment.schedule.is_open(now)
    }

    /// Whether it is open now, or will next open before this time.
    pub fn opens_before(&self, time: Time, now: Time) -> bool {
        self.assignment.schedule.windows(now).next().is_some_and(|window| window.start < time)
    }

    /// Whether this hold takes in the pod without being named, as its reservation is `Magnetic`. If the hold
    /// includes any GRES, the pod must request one of them.
    pub fn draws(&self, pod: &Pod) -> bool {
        let mut held = self.amounts.extended().peekable();
        self.reservation.draws(pod)
            && (held.peek().is_none() || held.any(|(resource, _)| pod.amounts.has(resource)))
    }

    /// Works out the amounts from the allocation on this node.
    pub(super) fn resize(&mut self, node: &Node, usable: &ResourceList) {
        let allocation = self.assignment.allocation_on(&node.name);
        let allocated = allocation.map(|allocation| allocation.amounts.clone()).unwrap_or_default();
        self.amounts = self.amounts_for(&allocated, node, usable);
    }

    /// What it would hold with this allocation, on a node of which ungoverned pods leave `usable`.
    pub fn amounts_for(&self, allocated: &ResourceList, node: &Node, usable: &ResourceList) -> ResourceList {
        let demand = &self.assignment.demand;
        if demand.amount == Amount::WholeNodes {
            return if usable.is_empty() { allocated.clone() } else { usable.clone() };
        }
        let mut amounts = allocated.clone();
        for (resource, amount) in allocated.iter() {
            // An amount that the spec asks for is kept in full.
            if !demand.gives(resource) {
                amounts.set(resource, capped_pro_rata(node, usable, gpu_count(allocated), resource, amount));
            }
        }
        amounts
    }
}

/// The part of the `usable` CPU and memory that is in proportion to this many of the node's GPUs. It is
/// rounded down to whole millicores and MiB.
pub fn pro_rata(node: &Node, usable: &ResourceList, gpus: i64) -> ResourceList {
    let all_gpus = gpu_count(&node.installed).max(gpus).max(1);
    let part =
        |resource: &str| (i128::from(usable.get(resource)) * i128::from(gpus) / i128::from(all_gpus)) as i64;
    let mut amounts = ResourceList::default();
    amounts.set(CPU, part(CPU));
    amounts.set(MEMORY, part(MEMORY) / MIB * MIB);
    amounts
}

/// Shrinks a hold's CPU or memory, so that a DaemonSet never blocks the reservation.
///
/// If `amount` is within the [`pro_rata`] part of the empty node, it is capped at the same part of what
/// ungoverned pods leave. A larger amount is returned unchanged.
pub fn capped_pro_rata(node: &Node, usable: &ResourceList, gpus: i64, resource: &str, amount: i64) -> i64 {
    let part = |of: &ResourceList| pro_rata(node, of, gpus).get(resource);
    if amount <= part(&node.allocatable) { amount.min(part(usable)) } else { amount }
}
