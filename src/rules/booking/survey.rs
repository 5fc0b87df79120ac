//! What each eligible node has free throughout a schedule.

use std::collections::BTreeSet;

use super::Search;
use crate::grammar::time::Time;
use crate::grammar::tres::Tres;
use crate::rules::calendar::Calendar;
use crate::rules::demand::{Amount, Hosts};
use crate::rules::gpu::Gpu;
use crate::rules::load::{Seat, left, load};
use crate::rules::node::{Health, gpu_count};
use crate::rules::reservation::{Flag, Reservation, Share};
use crate::rules::schedule::Window;
use crate::rules::site::{Hold, Site};
use crate::rules::{Amounts, Cluster};

/// Which pods a booking may look past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    None,
    /// Preemptible pods, which are evicted.
    Borrowers,
    /// Pods up to this priority that `Preempt` may evict.
    Victims(i32),
    /// Pods outside any reservation, which run on under `IgnoreJobs`.
    Ordinary,
    /// All governed pods and all holds: maintenance, or "could the empty nodes do it?".
    Everything,
}

impl Patience {
    /// The most that a reservation's flags allow.
    pub fn most(reservation: &Reservation) -> Self {
        let by_flag = [
            (Flag::Maint, Self::Everything),
            (Flag::IgnoreJobs, Self::Ordinary),
            (Flag::Preempt, Self::Victims(i32::MAX)),
        ];
        by_flag
            .into_iter()
            .find(|(flag, _)| reservation.has(*flag))
            .map_or(Self::Borrowers, |(_, patience)| patience)
    }

    /// From the gentlest to that. Pods of low priority are looked past before those of high.
    pub fn levels(search: &Search) -> Vec<Self> {
        let most = Self::most(search.reservation);
        let mut levels = vec![Self::None, Self::Borrowers];
        if matches!(most, Self::Victims(_)) {
            let tenants =
                suitable(search).into_iter().flat_map(Site::tenants).filter(|tenant| tenant.pod.governed);
            let priorities: BTreeSet<_> = tenants.map(|tenant| tenant.pod.priority).collect();
            levels.extend(
                priorities
                    .iter()
                    .take(priorities.len().saturating_sub(1).min(8))
                    .map(|&priority| Self::Victims(priority)),
            );
        }
        levels.push(most);
        levels.dedup();
        levels
    }

    pub fn overlooks(self, cluster: &Cluster, seat: &Seat, now: Time) -> bool {
        match self {
            Self::None => false,
            Self::Borrowers | Self::Victims(_) if cluster.lingers(seat.pod, now) => false,
            Self::Borrowers => seat.is_borrower(),
            Self::Victims(most) => {
                seat.is_borrower() || (seat.pod.priority <= most && cluster.may_be_victim(seat))
            }
            Self::Ordinary => seat.is_ordinary(),
            Self::Everything => seat.pod.governed,
        }
    }
}

#[derive(Clone)]
pub struct Candidate<'a> {
    pub site: &'a Site,
    pub usable: Amounts,
    pub free: Amounts,
    /// What is free without disturbing any pod, or under `Preempt` any but preemptible ones.
    pub idle: Amounts,
    pub preferred: Option<&'a Share>,
    /// How much the reservation's own pods hold here.
    pub own_use: i64,
}

/// The nodes that the search may choose from.
fn eligible<'a>(search: &Search<'a>) -> Vec<&'a Site> {
    let is_eligible = |site: &&Site| {
        let node = &site.node;
        let is_kept = search.preferred_are_ours && share_on(search.preferred, site).is_some();
        let is_healthy = node.health == Health::Up || search.reservation.has(Flag::Maint) || is_kept;
        is_healthy
            && node.health != Health::Absent
            && search.demand.selects(search.cluster, node)
            && (search.allows)(node)
    };
    match &search.demand.hosts {
        Hosts::Named(names) => {
            names.iter().filter_map(|name| search.cluster.site(name)).filter(is_eligible).collect()
        }
        Hosts::Any | Hosts::All => search.cluster.sites().filter(is_eligible).collect(),
    }
}

/// The eligible nodes that have the kind of thing that is wanted.
pub fn suitable<'a>(search: &Search<'a>) -> Vec<&'a Site> {
    let (catalog, wanted) = (&search.cluster.catalog, search.demand.tres());
    let (gpus, others) = wanted.split_at(wanted.partition_point(|(tres, _)| tres.is_gpu()));
    let mut sites = eligible(search);
    sites.retain(|site| {
        let is_there = |resource: &str| site.lasting(resource) > 0 || search.reservation.has(Flag::Maint);
        let has = |(tres, _): &(Tres, i64)| {
            catalog.offers(tres, &site.node).iter().any(|offer| is_there(&offer.resource))
        };
        // Where we choose whole nodes, one whose GPUs are all broken is no choice.
        let is_broken = wanted.is_empty()
            && !search.demand.takes_every_node()
            && !site.node.gpus.is_empty()
            && !site.node.gpus.iter().any(|gpu| is_there(&gpu.resource));
        others.iter().all(has) && (gpus.is_empty() || gpus.iter().any(has)) && !is_broken
    });
    sites
}

pub fn candidates<'a>(
    search: &Search<'a>,
    patience: Patience,
    calendar: &mut Calendar,
) -> Vec<Candidate<'a>> {
    suitable(search).into_iter().map(|site| survey(search, site, patience, calendar)).collect()
}

fn share_on<'a>(shares: &'a [Share], site: &Site) -> Option<&'a Share> {
    shares.binary_search_by(|share| share.node.cmp(&site.node.name)).ok().map(|at| &shares[at])
}

/// What the search may book of a node. GPUs that are away for a moment count only where the booking is already.
fn bookable(search: &Search, site: &Site, mut amounts: Amounts) -> Amounts {
    if share_on(search.preferred, site).is_some() {
        site.node.gpus.iter().for_each(|gpu| {
            let away = site.lasting(&gpu.resource) - site.node.allocatable.get(&gpu.resource);
            amounts.add_one(&gpu.resource, away);
        });
    }
    amounts
}

pub fn survey<'a>(
    search: &Search<'a>,
    site: &'a Site,
    patience: Patience,
    calendar: &mut Calendar,
) -> Candidate<'a> {
    let name = &search.reservation.name;
    let (own, seats): (Vec<_>, Vec<_>) =
        search.cluster.seats(site, search.now).partition(|seat| seat.is_in(name));
    let start = search.schedule.start.max(search.now);
    let seats: Vec<_> = seats.into_iter().map(|seat| seat.as_of(start)).collect();
    let holds: Vec<_> = site.holds().iter().filter(|hold| hold.reservation.name != *name).collect();
    let mut free_with = |patience: Patience| {
        let seats: Vec<_> = seats
            .iter()
            .filter(|seat| !patience.overlooks(search.cluster, seat, search.now))
            .copied()
            .collect();
        let holds = if patience == Patience::Everything { &[] } else { &holds[..] };
        let mut free = free_throughout(search, site, &seats, holds, calendar);
        free.subtract(&share_on(search.fixed, site).map(|share| share.amounts.clone()).unwrap_or_default());
        free
    };
    let mut idle = free_with(if matches!(patience, Patience::Victims(_)) {
        Patience::Borrowers
    } else {
        Patience::None
    });
    let overlooks_any = patience == Patience::Everything
        || seats.iter().any(|seat| patience.overlooks(search.cluster, seat, search.now));
    let mut free = if overlooks_any { free_with(patience) } else { idle.clone() };
    // A whole node would be booked without the GPUs that are about to come back.
    let is_away = |gpu: &Gpu| !site.node.allocatable.has(&gpu.resource) && site.lasting(&gpu.resource) > 0;
    if search.demand.amount == Amount::WholeNodes
        && !search.reservation.has(Flag::Maint)
        && share_on(search.preferred, site).is_none()
        && site.node.gpus.iter().any(is_away)
    {
        (free, idle) = Default::default();
    }
    let preferred = share_on(search.preferred, site);
    if let Some(share) = preferred.filter(|_| search.preferred_are_ours) {
        let there = share
            .amounts
            .iter()
            .map(|(resource, amount)| (resource.clone(), amount.min(site.lasting(resource))));
        let there = there.collect();
        free.raise_to(&there);
        idle.raise_to(&there);
    }
    let own_use = own.iter().fold(0i64, |sum, seat| sum.saturating_add(gpu_count(&seat.pod.amounts).max(1)));
    Candidate { site, usable: bookable(search, site, site.usable()), free, idle, preferred, own_use }
}

/// The least that these pods and holds leave of the node at any instant of the search's schedule.
fn free_throughout(
    search: &Search,
    site: &Site,
    seats: &[Seat],
    holds: &[&Hold],
    calendar: &mut Calendar,
) -> Amounts {
    let whole = bookable(search, site, site.node.allocatable.clone());
    let mut free = whole.clone();
    let mut take = |at: Time, active: &[&Hold]| {
        let present = seats.iter().filter(|seat| seat.until > at);
        if !active.is_empty() || present.clone().next().is_some() {
            for (resource, capacity) in whole.iter() {
                free.set(
                    resource,
                    free.get(resource).min(left(capacity, load(resource, present.clone(), active))),
                );
            }
        }
    };
    let mut holds = holds.to_vec();
    if !search.avoids_maintenance && holds.iter().any(|hold| hold.reservation.has(Flag::Maint)) {
        if let Some(first) = search.schedule.current(search.now) {
            let start = first.start.max(search.now);
            take(start, &holds.iter().copied().filter(|hold| hold.is_open(start)).collect::<Vec<_>>());
        }
        holds.retain(|hold| !hold.reservation.has(Flag::Maint));
    }
    let schedules = holds.iter().map(|hold| &hold.booking.schedule);
    if search.schedule.repeats() {
        for moment in &calendar.moments(&schedules.chain([&search.schedule]).collect::<Vec<_>>()).list {
            if let Some((_, others)) =
                moment.active.split_last().filter(|((index, _), _)| *index == holds.len())
            {
                take(moment.at, &others.iter().map(|&(index, _)| holds[index]).collect::<Vec<_>>());
            }
        }
    } else if let Some(window) = search.schedule.windows(search.now).next() {
        take(window.start.max(search.now), &[]);
        for moment in calendar.during(&schedules.collect::<Vec<_>>(), window).list {
            take(moment.at, &moment.active.iter().map(|&(index, _)| holds[index]).collect::<Vec<_>>());
        }
    }
    free
}

/// Whether the search's preferred shares could stand beside the bookings that their nodes have now.
pub fn no_other_booking_has(search: &Search) -> bool {
    let mut calendar = Calendar::new(search.now);
    let is_left = |share: &Share| {
        let Some(site) = search.cluster.site(&share.node) else { return true };
        let holds: Vec<_> = site.holds().iter().filter(|hold| !hold.reservation.has(Flag::Maint)).collect();
        let free = free_throughout(search, site, &[], &holds, &mut calendar);
        // What the node itself has lost is for the repair to see to.
        let mut wanted = share.amounts.iter();
        wanted.all(|(resource, amount)| amount.min(site.lasting(resource)) <= free.get(resource))
    };
    search.reservation.has(Flag::Maint) || search.preferred.iter().all(is_left)
}

/// A quick test that is never wrongly negative: are enough GPUs free at the very start?
pub fn may_suffice(search: &Search, sites: &[&Site], patience: Patience) -> bool {
    let Some(Window { start, .. }) = search.schedule.current(search.now) else { return false };
    let asked = search
        .demand
        .tres()
        .iter()
        .filter(|(tres, _)| tres.is_gpu())
        .fold(0i64, |sum, (_, count)| sum.saturating_add(*count));
    let nodes = if matches!(search.demand.amount, Amount::PerNode(_)) {
        search.demand.node_count.unwrap_or(1)
    } else {
        1
    };
    let free = |site: &&Site| {
        let holds: Vec<_> = site
            .holds()
            .iter()
            .filter(|hold| {
                patience != Patience::Everything
                    && hold.reservation.name != search.reservation.name
                    && hold.is_open(start)
            })
            .collect();
        let seats = search.cluster.seats(site, search.now);
        let seats: Vec<_> = seats
            .filter(|seat| {
                seat.until > start
                    && !patience.overlooks(search.cluster, &seat.as_of(start), search.now)
                    && !seat.is_in(&search.reservation.name)
            })
            .collect();
        let free = |gpu: &Gpu| left(site.lasting(&gpu.resource), load(&gpu.resource, seats.iter(), &holds));
        site.node.gpus.iter().map(|gpu| i128::from(free(gpu))).sum::<i128>()
    };
    sites.iter().map(free).sum::<i128>() >= i128::from(asked) * nodes as i128
}

/// A node where the reservation's running pods would be in another booking's way, if they ran on
/// through the search's schedule.
pub fn owners_in_the_way<'a>(search: &Search<'a>) -> Option<&'a Site> {
    let (name, mut calendar) = (&search.reservation.name, Calendar::new(search.now));
    let is_blocked = |site: &&Site| {
        let (own, seats): (Vec<_>, Vec<_>) =
            search.cluster.seats(site, search.now).partition(|seat| seat.is_in(name));
        let stays_longer = |seat: &&Seat| seat.pod.gone_by(search.now) > seat.due && seat.due > search.now;
        let staying: Amounts = own.iter().filter(stays_longer).map(|seat| &seat.pod.amounts).sum();
        let seats: Vec<_> =
            seats.into_iter().filter(|seat| seat.member_of.is_some() || !seat.pod.governed).collect();
        let is_other = |hold: &&Hold| hold.reservation.name != *name && !hold.reservation.has(Flag::Maint);
        let holds: Vec<_> = site.holds().iter().filter(is_other).collect();
        !staying.is_empty()
            && !holds.is_empty()
            && !free_throughout(search, site, &seats, &holds, &mut calendar).covers(&staying)
    };
    search.cluster.held_sites().find(is_blocked)
}
