//! How a node's GPUs are used now, for metrics and for people.

use super::Cluster;
use super::gpu::Gpu;
use super::load::{left, load};
use super::node::{Health, gpu_count};
use super::reservation::{Booking, Flag};
use super::site::Site;
use crate::grammar::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Gpus {
    pub total: i64,
    pub used: i64,
    /// In reservations that are active now.
    pub reserved: i64,
    /// The part of those that no owner holds.
    pub idle: i64,
    /// For an outsider with a short enough time limit.
    pub free: i64,
}

impl Gpus {
    pub fn add(&mut self, other: Self) {
        let Self { total, used, reserved, idle, free } = self;
        for (sum, more) in [
            (total, other.total),
            (used, other.used),
            (reserved, other.reserved),
            (idle, other.idle),
            (free, other.free),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

pub fn gpus<'a>(cluster: &'a Cluster, site: &'a Site, now: Time) -> impl Iterator<Item = (&'a Gpu, Gpus)> {
    let seats: Vec<_> = cluster.seats(site, now).collect();
    let holds: Vec<_> = site.holds().iter().filter(|hold| hold.is_open(now)).collect();
    site.node.gpus.iter().map(move |gpu| {
        let (resource, total) = (&gpu.resource, site.node.allocatable.get(&gpu.resource));
        let for_users = || holds.iter().filter(|hold| !hold.reservation.has(Flag::Maint));
        let idle = for_users().map(|hold| {
            left(
                hold.amounts.get(resource),
                load(resource, seats.iter().filter(|seat| seat.is_in(&hold.reservation.name)), &[]),
            )
        });
        let is_open = site.node.health == Health::Up && !seats.iter().any(|seat| seat.pod.traits.exclusive);
        let free = if is_open { left(total, load(resource, seats.iter(), &holds)) } else { 0 };
        (
            gpu,
            Gpus {
                total,
                used: site.used().get(resource),
                reserved: for_users().map(|hold| hold.amounts.get(resource)).sum(),
                idle: idle.sum(),
                free,
            },
        )
    })
}

/// The booked GPUs that a reservation's own pods hold.
pub fn used_of(cluster: &Cluster, name: &str, booking: &Booking, now: Time) -> i64 {
    let on_node = |site: &Site| {
        cluster
            .seats(site, now)
            .filter(|seat| seat.is_in(name))
            .fold(0i64, |sum, seat| sum.saturating_add(gpu_count(&seat.pod.amounts)))
    };
    booking
        .shares
        .iter()
        .filter_map(|share| Some(on_node(cluster.site(&share.node)?).min(gpu_count(&share.amounts))))
        .sum()
}
