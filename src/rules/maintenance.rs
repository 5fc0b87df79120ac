//! Where maintenance meets other bookings and running pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Cluster;
use super::evictions::excess;
use super::pod::Pod;
use super::reservation::{Booking, Flag, Reservation};
use super::site::{Hold, Site, Tenancy};
use crate::grammar::time::{self, Time};
use crate::grammar::{Name, listed};

/// The bookings that cannot have all of their capacity because of this maintenance, or the maintenance
/// that does so to this booking, each with the first time that it happens.
pub fn clashes(
    cluster: &Cluster,
    reservation: &Reservation,
    booking: &Booking,
    now: Time,
) -> BTreeMap<Name, Time> {
    let is_of_other_kind = |hold: &Hold| hold.reservation.has(Flag::Maint) != reservation.has(Flag::Maint);
    let mut found = BTreeMap::<Name, Time>::new();
    for site in cluster.sites_of(booking).filter(|site| site.holds().iter().any(is_of_other_kind)) {
        for moment in &site.moments(now).list {
            let active: Vec<_> = moment.active.iter().map(|&(index, _)| &site.holds()[index]).collect();
            if !active.iter().any(|hold| hold.reservation.name == reservation.name) {
                continue;
            }
            let (at, others) = (moment.at.max(now), active.iter().filter(|hold| is_of_other_kind(hold)));
            for name in others.map(|hold| &hold.reservation.name) {
                if found.get(name).is_none_or(|&earlier| at < earlier)
                    && !excess(site, [].iter(), &active).is_empty()
                {
                    found.insert(name.clone(), at);
                }
            }
        }
    }
    found
}

/// `a from 2027-01-04T09:00:00Z, b now`.
pub fn show(clashes: &BTreeMap<Name, Time>, now: Time) -> String {
    let when = |at: Time| if at > now { format!("from {}", time::show(at)) } else { "now".into() };
    listed(clashes.iter().map(|(name, &at)| format!("{name} {}", when(at))))
}

/// The pods that will still be in the way of maintenance that starts then.
pub fn outlasting<'a>(
    cluster: &'a Cluster,
    site: &'a Site,
    own: &Hold,
    start: Time,
    now: Time,
) -> Vec<&'a Arc<Pod>> {
    let evicts = start > now && own.reservation.has(Flag::Preempt);
    let seats: Vec<_> = cluster
        .seats(site, now)
        .filter(|seat| seat.tenancy == Tenancy::Bound && seat.until > start.max(now))
        .filter(|seat| !((start > now && seat.is_borrower()) || (evicts && cluster.may_be_victim(seat))))
        .collect();
    let over = excess(site, seats.iter(), &[own]);
    let in_the_way = seats.iter().filter(|seat| {
        seat.pod.governed
            && !seat.is_in(&own.reservation.name)
            && over.iter().any(|(resource, _)| seat.pod.amounts.has(resource))
    });
    in_the_way.map(|seat| seat.pod).collect()
}
