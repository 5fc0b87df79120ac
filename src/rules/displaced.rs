//! Owners that run on after their node was replaced. They count against the booking unless that node is down,
//! so that the owners on all nodes together stay within its total.

use super::amounts::is_extended;
use super::load::{SLACK, Seat, clamped};
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use super::victims::{self, Shielded};
use super::{Amounts, Cluster};
use crate::grammar::Name;
use crate::grammar::time::{Seconds, Time};

/// For so long after a node is back, owners above the total are put down to that. It outlasts a handover.
const JUST_BACK: Seconds = 120;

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

    /// What the owners that count leave of the share on one node, whether or not its devices are healthy now.
    fn idle_on(&self, site: &'a Site, resource: &str, counts: &impl Fn(&Seat) -> bool) -> i128 {
        let booked =
            self.hold.booking.share_on(&site.node.name).map_or(0, |share| share.amounts.get(resource));
        let held = site.hold(&self.hold.reservation.name).map_or(0, |hold| hold.amounts.get(resource));
        i128::from(booked.max(held)) - self.used_on(site, resource, counts)
    }

    fn booked_sites(&self) -> impl Iterator<Item = &'a Site> {
        self.cluster.sites_of(&self.hold.booking)
    }

    /// What the owners that count leave of the booked total. It is negative if they are above it.
    pub fn left(&self, resource: &str, counts: impl Fn(&Seat) -> bool) -> i128 {
        let displaced: i128 = self.displaced.iter().map(|site| self.used_on(site, resource, &counts)).sum();
        self.booked_sites().map(|site| self.idle_on(site, resource, &counts)).sum::<i128>() - displaced
    }

    /// The part of the hold on this node that owners could use at a time. CPU and memory shrink with the GRES.
    pub fn usable(&self, site: &'a Site, at: Time) -> Amounts {
        let (mut usable, mut part) = (Amounts::default(), 1f64);
        for (resource, held) in self.hold.amounts.extended() {
            let most = self.usable_of(site, resource, at).min(held);
            usable.set(resource, most);
            part = part.min(most as f64 / held as f64);
        }
        for (resource, held) in self.hold.amounts.iter().filter(|(resource, _)| !is_extended(resource)) {
            usable.set(resource, (held as f64 * part) as i64);
        }
        usable
    }

    /// What is left of the total goes first to booked room that is free, and then to the nodes in order.
    fn usable_of(&self, site: &'a Site, resource: &str, at: Time) -> i64 {
        let stays = |seat: &Seat| seat.until > at && seat.pod.leaving_by.is_none();
        let free_and_taken = |site: &'a Site| {
            let pods = self.cluster.seats(site, self.now).filter(stays);
            let used: i128 = pods.map(|seat| i128::from(seat.pod.amounts.get(resource))).sum();
            let idle = self.idle_on(site, resource, &stays).max(0);
            let free = (i128::from(site.lasting(resource)) - used).clamp(0, idle);
            (free, idle - free)
        };
        let all_free: i128 = self.booked_sites().map(|site| free_and_taken(site).0).sum();
        let earlier = self.booked_sites().take_while(|other| other.node.name != site.node.name);
        let cleared_earlier: i128 = earlier.map(|other| free_and_taken(other).1).sum();
        let to_clear = (self.left(resource, stays) - all_free - cleared_earlier).max(0);
        clamped(self.used_on(site, resource, &stays) + free_and_taken(site).0 + to_clear)
    }

    /// The owners that took the place of others on a node that was down, and are too many now that it is back.
    /// They have the least work to lose.
    pub fn surplus(&self, shielded: &Shielded) -> Vec<Seat<'a>> {
        let outages = self.displaced.iter().filter_map(|site| site.outage.as_ref());
        let outages: Vec<_> = outages.filter(|outage| self.now - JUST_BACK < outage.end).collect();
        if outages.is_empty() {
            return Vec::new();
        }
        let runs = |seat: &Seat| seat.tenancy == Tenancy::Bound && seat.pod.leaving_by.is_none();
        let began_in_outage = |seat: &Seat| {
            let began = seat.pod.bound.unwrap_or(self.now);
            outages.iter().any(|outage| (outage.start..outage.end.saturating_add(SLACK)).contains(&began))
        };
        let young: Vec<_> =
            self.booked_sites().flat_map(|site| self.on(site)).filter(runs).filter(began_in_outage).collect();
        let excess_without = |gone: &[Seat]| -> Amounts {
            let stays = |seat: &Seat| runs(seat) && !gone.iter().any(|gone| gone.pod.uid == seat.pod.uid);
            let over = |(resource, _): (&Name, i64)| (resource.clone(), clamped(-self.left(resource, stays)));
            self.hold.amounts.extended().map(over).collect()
        };
        let (wanted, borne) = (excess_without(&[]), excess_without(&young));
        let is_enough = |gone: &[Seat]| borne.covers(&excess_without(gone));
        victims::choose(young, self.now, &wanted, shielded, is_enough).unwrap_or_default()
    }
}
