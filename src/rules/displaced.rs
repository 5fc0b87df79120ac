//! Owners that run on after their node was replaced. They count against the booking unless that node is down,
//! so that the owners on all nodes together stay within its total.

use std::cmp::Reverse;
use std::sync::Arc;

use super::amounts::is_extended;
use super::load::{SLACK, Seat, clamped};
use super::pod::Pod;
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use super::{Amounts, Cluster};
use crate::grammar::Name;
use crate::grammar::time::Time;

/// One reservation's owners on all nodes, seen from one of its holds.
pub struct Owners<'a> {
    cluster: &'a Cluster,
    hold: &'a Hold,
    displaced: Vec<&'a Site>,
    now: Time,
}

impl<'a> Owners<'a> {
    /// `None` if none is displaced, or the reservation is no cap.
    pub fn of(cluster: &'a Cluster, hold: &'a Hold, now: Time) -> Option<Self> {
        let sites = cluster.displaced_from(&hold.reservation.name).filter(|site| !site.node.is_down());
        let displaced: Vec<_> = sites.collect();
        let is_cap = !hold.reservation.has(Flag::Flex);
        (is_cap && !displaced.is_empty()).then_some(Self { cluster, hold, displaced, now })
    }

    fn on(&self, site: &'a Site) -> impl Iterator<Item = Seat<'a>> {
        self.cluster.seats(site, self.now).filter(|seat| seat.is_in(&self.hold.reservation.name))
    }

    fn used_on(&self, site: &'a Site, resource: &str, counts: &impl Fn(&Seat) -> bool) -> i128 {
        self.on(site).filter(counts).map(|seat| i128::from(seat.pod.amounts.get(resource))).sum()
    }

    /// What the owners that count leave of the booked total. It is negative if they are above it.
    pub fn left(&self, resource: &str, counts: impl Fn(&Seat) -> bool) -> i128 {
        let idle_on = |site| {
            let held =
                Site::hold(site, &self.hold.reservation.name).map_or(0, |hold| hold.amounts.get(resource));
            i128::from(held) - self.used_on(site, resource, &counts)
        };
        let displaced: i128 = self.displaced.iter().map(|site| self.used_on(site, resource, &counts)).sum();
        self.cluster.sites_of(&self.hold.booking).map(idle_on).sum::<i128>() - displaced
    }

    fn capped(&self) -> impl Iterator<Item = (&'a Name, i64)> {
        self.hold.amounts.extended()
    }

    /// The part of the hold on this node that owners could use at a time. CPU and memory shrink with the GRES.
    pub fn usable(&self, site: &'a Site, at: Time) -> Amounts {
        let stays = |seat: &Seat| seat.until > at && seat.pod.leaving_by.is_none();
        let (mut usable, mut part) = (Amounts::default(), 1f64);
        for (resource, held) in self.capped() {
            let most = clamped(self.used_on(site, resource, &stays) + self.left(resource, stays).max(0));
            usable.set(resource, most.min(held));
            part = part.min(most as f64 / held as f64);
        }
        for (resource, held) in self.hold.amounts.iter().filter(|(resource, _)| !is_extended(resource)) {
            usable.set(resource, (held as f64 * part) as i64);
        }
        usable
    }

    /// The owners that took the place of others on a node that was down, and are too many now that it is back.
    /// They have the least work to lose.
    pub fn surplus(&self) -> Vec<&'a Arc<Pod>> {
        let outages: Vec<_> = self.displaced.iter().filter_map(|site| site.outage.as_ref()).collect();
        let began_in_outage = |seat: &Seat| {
            let bound = seat.pod.bound.filter(|_| seat.tenancy == Tenancy::Bound);
            outages.iter().any(|outage| {
                bound.is_some_and(|at| (outage.start..outage.end.saturating_add(SLACK)).contains(&at))
            })
        };
        let sites = self.cluster.sites_of(&self.hold.booking).take_while(|_| !outages.is_empty());
        let mut young: Vec<_> = sites.flat_map(|site| self.on(site)).filter(began_in_outage).collect();
        young.sort_by_key(|seat| (seat.pod.priority, Reverse((seat.pod.bound, &seat.pod.name))));
        young.retain(|seat| seat.pod.leaving_by.is_none());
        let mut surplus = Vec::<&Arc<Pod>>::new();
        for (resource, _) in self.capped() {
            let stays = |seat: &Seat| {
                seat.pod.leaving_by.is_none() && !surplus.iter().any(|pod| pod.uid == seat.pod.uid)
            };
            let mut excess = clamped(-self.left(resource, stays));
            let users: Vec<_> =
                young.iter().filter(|seat| stays(seat) && seat.pod.amounts.has(resource)).collect();
            for seat in users {
                if excess > 0 {
                    excess -= seat.pod.amounts.get(resource);
                    surplus.push(seat.pod);
                }
            }
        }
        surplus
    }
}
