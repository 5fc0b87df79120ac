//! How a node's GPUs are used now, for metrics and for people.

use crate::model::cluster::Cluster;
use crate::model::gpu::Gpu;
use crate::model::node::Health;
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::reservation::Flag;
use crate::parse::time::Time;
use crate::scheduling::load::{left, load};

/// Counts of GPUs by how they are used. `used`, `idle`, `maintenance`, `unavailable` and `free` add up to
/// `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Gpus {
    /// Installed, whether healthy or not.
    pub total: i64,
    pub used: i64,
    /// In reservations that are active now, used or not.
    pub reserved: i64,
    /// The part of `reserved` that is available to owners and that no pod uses.
    pub idle: i64,
    pub maintenance: i64,
    /// Unhealthy, on a node that is down or cordoned, or on a node that an exclusive pod has to itself.
    pub unavailable: i64,
    /// Available to an outsider, provided that its time limit is short enough.
    pub free: i64,
}

impl Gpus {
    pub fn add(&mut self, other: Self) {
        self.total = self.total.saturating_add(other.total);
        self.used = self.used.saturating_add(other.used);
        self.reserved = self.reserved.saturating_add(other.reserved);
        self.idle = self.idle.saturating_add(other.idle);
        self.maintenance = self.maintenance.saturating_add(other.maintenance);
        self.unavailable = self.unavailable.saturating_add(other.unavailable);
        self.free = self.free.saturating_add(other.free);
    }
}

/// Each kind of GPU on the node, with how its GPUs are used.
pub fn gpus<'a>(
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    now: Time,
) -> impl Iterator<Item = (&'a Gpu, Gpus)> {
    let timed_pods: Vec<_> =
        cluster.timed_pods(node_info, now).filter(|timed| timed.state != PodState::Nominated).collect();
    let holds: Vec<_> = node_info.holds().iter().filter(|hold| hold.is_open(now)).collect();
    let takes_pods =
        node_info.node.health == Health::Up && !timed_pods.iter().any(|timed| timed.pod.traits.exclusive);
    node_info.node.gpus.iter().map(move |gpu| {
        let resource = &gpu.resource;
        let total = node_info.node.installed.get(resource);
        let maintenance_holds = holds.iter().filter(|hold| hold.reservation.has(Flag::Maint));
        let other_holds = holds.iter().filter(|hold| !hold.reservation.has(Flag::Maint));
        let unused = |hold: &&Hold| {
            let owners = timed_pods.iter().filter(|timed| timed.is_in(&hold.reservation.name));
            left(hold.amounts.get(resource), load(resource, owners, &[]))
        };
        let healthy = if takes_pods { node_info.node.allocatable.get(resource) } else { 0 };
        // Each GPU is counted once, in the first of the following groups that it belongs to.
        let mut uncounted = total;
        let mut take = |wanted: i64| {
            let taken = wanted.min(uncounted);
            uncounted -= taken;
            taken
        };
        let used = take(node_info.used().get(resource));
        let maintenance = take(maintenance_holds.map(unused).fold(0, i64::saturating_add));
        let unavailable = take(total - healthy);
        let free = take(left(healthy, load(resource, timed_pods.iter(), &holds)));
        let reserved = other_holds.map(|hold| hold.amounts.get(resource)).fold(0, i64::saturating_add);
        (gpu, Gpus { total, used, reserved, idle: uncounted, maintenance, unavailable, free })
    })
}
