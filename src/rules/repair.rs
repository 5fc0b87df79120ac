//! Notices when part of a booking is no longer there, and finds a replacement.

use std::collections::BTreeMap;
use std::fmt;

use super::Cluster;
use super::amounts::is_extended;
use super::booking::Search;
use super::demand::{Amount, Demand};
use super::load::{left, load};
use super::node::{Health, Node, gpu_count};
use super::reservation::{Booking, Flag, Reservation, Share};
use super::site::{Hold, Site};
use crate::grammar::time::Time;
use crate::grammar::{Name, tres};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Deleted,
    NotReady,
    Cordoned,
    Relabelled,
    Short { resource: Name, has: i64, booked: i64 },
}

impl Fault {
    /// Whether a restart of a device plugin or a labeller would look the same.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Relabelled | Self::Short { .. })
    }
}

/// Since when each faulty node of one booking has been so.
#[derive(Debug, Default)]
pub struct Faults(BTreeMap<Name, Time>);

impl Faults {
    /// Looks at the booking again, and returns the nodes that are due to be replaced.
    pub fn due(
        &mut self,
        cluster: &Cluster,
        reservation: &Reservation,
        booking: &Booking,
        now: Time,
    ) -> Vec<(Name, Fault)> {
        let (earlier, mut due) = (std::mem::take(&mut self.0), Vec::new());
        for share in &booking.shares {
            let Some(fault) = fault(cluster, reservation, booking, share, now) else { continue };
            let since = earlier.get(&share.node).copied().unwrap_or(now);
            self.0.insert(share.node.clone(), since);
            if !fault.may_pass() || now - since >= cluster.settings.repair_delay {
                due.push((share.node.clone(), fault));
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

/// What is wrong with one share, if anything.
pub fn fault(
    cluster: &Cluster,
    reservation: &Reservation,
    booking: &Booking,
    share: &Share,
    now: Time,
) -> Option<Fault> {
    let Some(site) = cluster.site(&share.node) else { return Some(Fault::Deleted) };
    let is_maint = reservation.has(Flag::Maint);
    match site.node.health {
        Health::Absent => return Some(Fault::Deleted),
        _ if is_maint => return None,
        Health::NotReady => return Some(Fault::NotReady),
        Health::Cordoned => return Some(Fault::Cordoned),
        Health::Up => {}
    }
    let promised =
        share.amounts.iter().filter(|(resource, _)| is_extended(resource) || booking.demand.gives(resource));
    for (resource, booked) in promised {
        let has = after_earlier_bookings(site, reservation, booking, resource, now);
        if has < booked {
            return Some(Fault::Short { resource: resource.clone(), has, booked });
        }
    }
    (!booking.demand.selects(cluster, site.reported())
        || site.reported().gpu_type(&share.amounts) != share.gpu_type && share.gpu_type.is_some())
    .then_some(Fault::Relabelled)
}

/// When a node shrinks, it is first come, first served again.
fn after_earlier_bookings(
    site: &Site,
    reservation: &Reservation,
    booking: &Booking,
    resource: &str,
    now: Time,
) -> i64 {
    let capacity = site.capacity(resource);
    let all = site.holds().iter().fold(0i64, |sum, hold| sum.saturating_add(hold.amounts.get(resource)));
    if all <= capacity {
        return capacity;
    }
    let is_earlier = |hold: &&Hold| {
        !hold.reservation.has(Flag::Maint)
            && (hold.booking.booked_at, &hold.reservation.name) < (booking.booked_at, &reservation.name)
    };
    let moments = site.moments(now);
    let together = moments
        .list
        .iter()
        .map(|moment| moment.active.iter().map(|&(index, _)| &site.holds()[index]).collect::<Vec<_>>());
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

/// The booking with one faulty share moved to a sound node of the same GPU type, if there is one. The share
/// is never split, as its owners may need all of it on one node.
pub fn replace(
    cluster: &Cluster,
    reservation: &Reservation,
    booking: &Booking,
    broken: &Share,
    now: Time,
) -> Option<Booking> {
    if reservation.is_static() {
        return None;
    }
    let mut shares: Vec<_> =
        booking.shares.iter().filter(|share| share.node != broken.node).cloned().collect();
    let may_merge = matches!(booking.demand.amount, Amount::Total(_)) && booking.demand.node_count.is_none();
    let mut demand = Demand::clone(&booking.demand);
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
        let same_gpus = gpu_count(&broken.amounts) == 0
            || node.gpus.iter().any(|gpu| broken.amounts.has(&gpu.resource) && gpu.kind == broken.gpu_type);
        let large_enough =
            demand.amount != Amount::WholeNodes || gpu_count(&node.allocatable) >= gpu_count(&broken.amounts);
        same_gpus
            && large_enough
            && (may_merge || node.name == broken.node || booking.share_on(&node.name).is_none())
    };
    let search = Search {
        cluster,
        reservation,
        demand: &demand,
        schedule: booking.schedule.clone(),
        now,
        preferred: &[],
        preferred_are_ours: false,
        fixed: &shares,
        allows: &allows,
        avoids_maintenance: false,
    };
    for new in search.run()? {
        match shares.binary_search_by(|share| share.node.cmp(&new.node)) {
            Ok(at) => shares[at].merge(&new),
            Err(at) => shares.insert(at, new),
        }
    }
    (shares != booking.shares).then(|| Booking { shares, ..booking.clone() })
}
