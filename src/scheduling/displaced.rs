//! Displaced owners: pods that keep running on a node after their reservation's assignment has moved to another node.
//! They count against the assignment unless their node is down, so that the owners on all nodes together stay within
//! its total.

use super::load::clamped;
use super::victims::{self, PdbProtected};
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::{SLACK, TimedPod};
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::tally::Tally;
use crate::model::reservation::Flag;
use crate::model::resource_list::{ResourceList, is_extended};
use crate::parse::Name;
use crate::parse::time::{Seconds, Time};

/// For this long after a failed node is back, its return is taken to be why the owners exceed the assignment's total.
/// It is longer than a change of leader takes.
const JUST_BACK: Seconds = 120;

/// The part of one node's allocation that no owner uses.
struct Idle {
    free: i128,
    /// Pods that are not owners use this part, so owners can have it only after evictions.
    occupied: i128,
}

/// One reservation's owners on all nodes, seen from one of its holds.
pub struct Owners<'a> {
    cluster: &'a Cluster,
    hold: &'a Hold,
    displaced: Vec<&'a NodeInfo>,
    now: Time,
}

impl<'a> Owners<'a> {
    /// `None` if no owner is displaced, or if the reservation has `Flex` and so does not cap its owners.
    pub fn of(cluster: &'a Cluster, hold: &'a Hold, now: Time) -> Option<Self> {
        let node_infos =
            cluster.displaced_from(&hold.reservation.name).filter(|node_info| !node_info.node.is_down());
        let displaced: Vec<_> = node_infos.collect();
        if displaced.is_empty() || hold.reservation.has(Flag::Flex) {
            return None;
        }
        Some(Self { cluster, hold, displaced, now })
    }

    fn on(&self, node_info: &'a NodeInfo) -> impl Iterator<Item = TimedPod<'a>> {
        self.cluster.timed_pods(node_info, self.now).filter(|timed| timed.is_in(&self.hold.reservation.name))
    }

    fn used_on(&self, node_info: &'a NodeInfo, resource: &str, counts: &impl Fn(&TimedPod) -> bool) -> i128 {
        Tally::of(resource, self.on(node_info).filter(counts).map(|timed| &**timed.pod)).total
    }

    /// How much of the allocation on one node is left unused by the owners that `counts` picks. Devices that
    /// are unhealthy now are included.
    fn idle_on(&self, node_info: &'a NodeInfo, resource: &str, counts: &impl Fn(&TimedPod) -> bool) -> i128 {
        let allocation = self.hold.assignment.allocation_on(&node_info.node.name);
        let allocated = allocation.map_or(0, |allocation| allocation.amounts.get(resource));
        let held = node_info.hold(&self.hold.reservation.name).map_or(0, |hold| hold.amounts.get(resource));
        i128::from(allocated.max(held)) - self.used_on(node_info, resource, counts)
    }

    fn assigned_nodes(&self) -> impl Iterator<Item = &'a NodeInfo> {
        self.cluster.nodes_of(&self.hold.assignment)
    }

    /// How much of the assignment's total is left unused by the owners that `counts` picks, displaced ones
    /// included. It is negative if they use more than the total.
    pub fn left(&self, resource: &str, counts: impl Fn(&TimedPod) -> bool) -> i128 {
        let displaced: i128 =
            self.displaced.iter().map(|node_info| self.used_on(node_info, resource, &counts)).sum();
        let idle: i128 =
            self.assigned_nodes().map(|node_info| self.idle_on(node_info, resource, &counts)).sum();
        idle - displaced
    }

    /// The part of this node's hold that owners could use at `at`, given what displaced owners use elsewhere.
    /// CPU and memory shrink in proportion to the GRES.
    pub fn usable(&self, node_info: &'a NodeInfo, at: Time) -> ResourceList {
        let mut usable = ResourceList::default();
        let mut part = 1f64;
        for (resource, held) in self.hold.amounts.extended() {
            let most = self.usable_of(node_info, resource, at).min(held);
            usable.set(resource, most);
            part = part.min(most as f64 / held as f64);
        }
        for (resource, held) in self.hold.amounts.iter().filter(|(resource, _)| !is_extended(resource)) {
            usable.set(resource, (held as f64 * part) as i64);
        }
        usable
    }

    /// How much of one resource owners could use on this node at `at`. What is left of the assignment's total goes
    /// first to allocated capacity that is free, and then to capacity that needs evictions, node by node.
    fn usable_of(&self, node_info: &'a NodeInfo, resource: &str, at: Time) -> i64 {
        let stays = |timed: &TimedPod| timed.until > at && timed.pod.deletion_timestamp.is_none();
        let split_idle_on = |node_info: &'a NodeInfo| {
            let pods = self.cluster.timed_pods(node_info, self.now).filter(stays);
            let used = Tally::of(resource, pods.map(|timed| &**timed.pod)).total;
            let idle = self.idle_on(node_info, resource, &stays).max(0);
            let free = (i128::from(node_info.lasting(resource)) - used).clamp(0, idle);
            Idle { free, occupied: idle - free }
        };
        let all_free: i128 = self.assigned_nodes().map(|node_info| split_idle_on(node_info).free).sum();
        let earlier = self.assigned_nodes().take_while(|other| other.node.name != node_info.node.name);
        let cleared_earlier: i128 = earlier.map(|other| split_idle_on(other).occupied).sum();
        let to_clear = (self.left(resource, stays) - all_free - cleared_earlier).max(0);
        clamped(self.used_on(node_info, resource, &stays) + split_idle_on(node_info).free + to_clear)
    }

    /// The owners to evict because a failed node is back with its pods, so that the owners exceed the assignment's
    /// total. They are chosen from the owners that started during the outage, which have the least work to lose.
    pub fn surplus(&self, pdb_protected: &PdbProtected) -> Vec<TimedPod<'a>> {
        let outages = self.displaced.iter().filter_map(|node_info| node_info.outage.as_ref());
        let outages: Vec<_> = outages.filter(|outage| self.now - JUST_BACK < outage.end).collect();
        if outages.is_empty() {
            return Vec::new();
        }
        let runs =
            |timed: &TimedPod| timed.state == PodState::Bound && timed.pod.deletion_timestamp.is_none();
        let began_in_outage = |timed: &TimedPod| {
            let began = timed.pod.bound.unwrap_or(self.now);
            outages.iter().any(|outage| (outage.start..outage.end.saturating_add(SLACK)).contains(&began))
        };
        let young: Vec<_> = self
            .assigned_nodes()
            .flat_map(|node_info| self.on(node_info))
            .filter(runs)
            .filter(began_in_outage)
            .collect();
        let excess_without = |gone: &[TimedPod]| -> ResourceList {
            let stays =
                |timed: &TimedPod| runs(timed) && !gone.iter().any(|gone| gone.pod.uid == timed.pod.uid);
            let over = |(resource, _): (&Name, i64)| (resource.clone(), clamped(-self.left(resource, stays)));
            self.hold.amounts.extended().map(over).collect()
        };
        let mut wanted = excess_without(&[]);
        let tolerated = excess_without(&young);
        let is_enough = |gone: &[TimedPod]| tolerated.covers(&excess_without(gone));
        wanted.subtract(&tolerated);
        victims::choose_pods(self.cluster, young, self.now, &wanted, pdb_protected, is_enough)
            .unwrap_or_default()
    }
}
