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
        let Self { total, used, reserved, idle, maintenance, unavailable, free } = self;
        for (sum, more) in [
            (total, other.total),
            (used, other.used),
            (reserved, other.reserved),
            (idle, other.idle),
            (maintenance, other.maintenance),
            (unavailable, other.unavailable),
            (free, other.free),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

pub fn gpus<'a>(
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    now: Time,
) -> impl Iterator<Item = (&'a Gpu, Gpus)> {
    let timed_pods: Vec<_> =
        cluster.timed_pods(node_info, now).filter(|timed| timed.state != PodState::Nominated).collect();
    let holds: Vec<_> = node_info.holds().iter().filter(|hold| hold.is_open(now)).collect();
    let is_open =
        node_info.node.health == Health::Up && !timed_pods.iter().any(|timed| timed.pod.traits.exclusive);
    node_info.node.gpus.iter().map(move |gpu| {
        let (resource, total) = (&gpu.resource, node_info.node.installed.get(&gpu.resource));
        let of_kind =
            |is_maint: bool| holds.iter().filter(move |hold| hold.reservation.has(Flag::Maint) == is_maint);
        let unused = |hold: &&Hold| {
            let owners = timed_pods.iter().filter(|timed| timed.is_in(&hold.reservation.name));
            left(hold.amounts.get(resource), load(resource, owners, &[]))
        };
        let healthy = if is_open { node_info.node.allocatable.get(resource) } else { 0 };
        // Each GPU is counted once, in the first of the following groups that it belongs to.
        let mut rest = total;
        let mut take = |wanted: i64| {
            let taken = wanted.min(rest);
            rest -= taken;
            taken
        };
        let used = take(node_info.used().get(resource));
        let maintenance = take(of_kind(true).map(unused).fold(0, i64::saturating_add));
        let unavailable = take(total - healthy);
        let free = take(left(healthy, load(resource, timed_pods.iter(), &holds)));
        let reserved = of_kind(false).map(|hold| hold.amounts.get(resource)).fold(0, i64::saturating_add);
        (gpu, Gpus { total, used, reserved, idle: rest, maintenance, unavailable, free })
    })
}
