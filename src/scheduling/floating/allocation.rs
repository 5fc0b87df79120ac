//! One allocation that may move: whether it is short where it is, and which nodes would serve it as well.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Kept;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::gpu_count;
use crate::model::node::{Health, Node};
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::demand::Amount;
use crate::model::reservation::schedule::Window;
use crate::model::resource_list::ResourceList;
use crate::parse::time::{Seconds, Time};
use crate::scheduling::load::least::LeastFree;
use crate::scheduling::topology::constraint::Constraint;

/// Nothing moves this close to its start, since the move has to be stored by then.
const FIRM_BEFORE: Seconds = 3;

/// Which pods count against a hold.
#[derive(Clone, Copy)]
pub enum Counting<'a> {
    /// Those on its node, and these that would come.
    All(&'a [Arc<Pod>]),
    NoBorrowers,
}

#[derive(Clone, Copy)]
pub struct Floating<'a> {
    pub cluster: &'a Cluster,
    pub node_info: &'a NodeInfo,
    pub hold: &'a Hold,
    allocation: &'a NodeAllocation,
    /// Its next occurrence.
    pub window: Window,
    pub now: Time,
}

impl<'a> Floating<'a> {
    /// `None` unless the reservation has a hold on this node that may move.
    pub fn of(cluster: &'a Cluster, reservation: &str, node: &str, now: Time) -> Option<Self> {
        let node_info = cluster.node_info(node)?;
        Self::new(cluster, node_info, node_info.hold(reservation)?, now)
    }

    pub fn new(cluster: &'a Cluster, node_info: &'a NodeInfo, hold: &'a Hold, now: Time) -> Option<Self> {
        let Hold { reservation, assignment, .. } = hold;
        let is_changing = hold.is_vacated
            || assignment.generation != reservation.generation
            || cluster.awaits_moves(&reservation.name);
        if reservation.is_pinned() || is_changing || !is_sound(cluster, node_info) {
            return None;
        }
        let window = assignment.schedule.windows(now).next()?;
        // With `Flex`, owners may run before the start.
        let is_owner = |pod: &Pod| pod.inside.as_ref() == Some(&reservation.name);
        if window.start <= now + FIRM_BEFORE
            || (node_info.has_owners() && node_info.present_pods().any(is_owner))
        {
            return None;
        }
        let allocation = assignment.allocation_on(&node_info.node.name)?;
        Some(Self { cluster, node_info, hold, allocation, window, now })
    }

    /// Whether pods or other holds would be in its way on its node.
    pub fn is_short(&self, counting: Counting, calendar: &mut Calendar) -> bool {
        let node_info = self.node_info;
        let mut pods = self.pods_on(node_info);
        match counting {
            Counting::All(arrivals) => {
                pods.extend(arrivals.iter().map(|pod| TimedPod::new(pod, PodState::Assumed, None, self.now)));
            }
            Counting::NoBorrowers => pods.retain(|timed| !timed.is_borrower()),
        }
        let is_other = |hold: &&Hold| !hold.is_vacated && hold.reservation.name != self.hold.reservation.name;
        let holds: Vec<_> = node_info.holds().iter().filter(is_other).collect();
        // Capacity that the node itself has lost is left to the repair.
        let mut capacity = node_info.node.allocatable.clone();
        capacity.raise_to(&self.hold.amounts);
        !self.fits(&self.hold.amounts, capacity, &pods, &holds, calendar)
    }

    /// Whether the node would serve it as well as its own does, if there were room.
    pub fn is_suited_by(&self, other: &NodeInfo) -> bool {
        let Self { cluster, hold, allocation, .. } = *self;
        let demand = &hold.assignment.demand;
        let old = &*self.node_info.node;
        let new = &*other.node;
        let mut booked_gpus = old.gpus.iter().filter(|gpu| allocation.amounts.has(&gpu.resource));
        let is_as_large = match demand.amount {
            Amount::WholeNodes => gpu_count(&new.installed) == gpu_count(&old.installed),
            Amount::Total(_) | Amount::PerNode(_) => {
                allocation.stranded_gpus(new) == allocation.stranded_gpus(old)
            }
        };
        booked_gpus.all(|gpu| new.gpu(&gpu.resource) == Some(gpu))
            && is_as_large
            && other.hold(&hold.reservation.name).is_none()
            && is_sound(cluster, other)
            && cluster.may_book(demand, new)
            && Constraint::required_by(cluster, demand).admits_now(other)
            && self.is_open_to_its_owners(new)
    }

    /// Whether the pods that could use its present node could use this one.
    fn is_open_to_its_owners(&self, new: &Node) -> bool {
        let cluster = self.cluster;
        let old = &*self.node_info.node;
        let mut partitions = cluster.node_policies().filter(|policy| policy.pods.is_some());
        let suits = |pod: &Pod, node: &Node| {
            pod.constraints().affinity.allows(node) && cluster.could_ever_take(pod, node)
        };
        let mut owners = cluster.waiting_owners.of(&self.hold.reservation.name);
        new.taints.iter().all(|taint| old.taints.contains(taint))
            && partitions.all(|policy| policy.has_node(new) || !policy.has_node(old))
            && owners.all(|pod| suits(pod, new) || !suits(pod, old))
    }

    /// A quick test by GPUs alone, which spares most nodes the work of [`Self::has_room_on`].
    pub fn may_have_room_on(&self, other: &NodeInfo) -> bool {
        let start = self.window.start;
        let open = other
            .holds()
            .iter()
            .filter(|hold| hold.reservation.max_start_delay.is_none() && hold.is_open(start));
        let held = open.map(|hold| gpu_count(&hold.amounts)).fold(0, i64::saturating_add);
        other.gpu_outlook().soonest(gpu_count(&self.hold.amounts).saturating_add(held)) <= start
    }

    /// Whether it would have all that it has now on that node, with no pod evicted or waited for, and beside the room
    /// that is `kept` there.
    pub fn has_room_on(&self, other: &NodeInfo, kept: &[Kept], calendar: &mut Calendar) -> bool {
        let now = self.now;
        let needed = self.hold.amounts_for(&self.allocation.amounts, &other.node, &other.usable());
        let mut pods = self.pods_on(other);
        if !needed.covers(&self.hold.amounts) || pods.iter().any(|timed| timed.is_stuck(now)) {
            return false;
        }
        for Kept { plan, pod } in kept {
            let begins = plan.begins(now);
            if begins < self.window.released || self.hold.assignment.schedule.repeats() {
                pods.push(TimedPod::new(pod, PodState::Assumed, self.cluster.reservation_of(pod), begins));
            }
        }
        let holds: Vec<_> = other.holds().iter().collect();
        self.fits(&needed, other.node.allocatable.clone(), &pods, &holds, calendar)
    }

    fn pods_on<'n>(&'n self, node_info: &'n NodeInfo) -> Vec<TimedPod<'n>> {
        self.cluster.timed_pods(node_info, self.now).map(|timed| timed.as_of(self.window.start)).collect()
    }

    fn fits(
        &self,
        amounts: &ResourceList,
        capacity: ResourceList,
        pods: &[TimedPod],
        holds: &[&Hold],
        calendar: &mut Calendar,
    ) -> bool {
        let mut least = LeastFree::new(capacity, pods, self.now);
        least.observe_schedule(&self.hold.assignment.schedule, holds, calendar);
        least.free.covers(amounts)
    }
}

/// Whether the node is up and has lost no device lately. Moves from any other node are the repair's.
fn is_sound(cluster: &Cluster, node_info: &NodeInfo) -> bool {
    node_info.node.health == Health::Up && !cluster.device_loss_nodes.contains(&node_info.node.name)
}
