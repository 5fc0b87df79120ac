//! What each eligible node has free throughout a schedule.

use super::Search;
use crate::grammar::time::Time;
use crate::rules::Amounts;
use crate::rules::calendar::Calendar;
use crate::rules::demand::Hosts;
use crate::rules::load::{Seat, left, load};
use crate::rules::node::{Health, gpu_count};
use crate::rules::reservation::{Flag, Reservation, Share};
use crate::rules::site::{Hold, Site};

/// Which pods a booking may look past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    None,
    /// Preemptible pods, which are evicted.
    Borrowers,
    /// Pods outside any reservation, which are evicted or run on as the flags say.
    Ordinary,
    /// All governed pods and all holds: maintenance, or "could the empty nodes do it?".
    Everything,
}

impl Patience {
    pub fn levels(reservation: &Reservation) -> Vec<Self> {
        let mut levels = vec![Self::None, Self::Borrowers];
        if reservation.has(Flag::Maint) {
            levels.push(Self::Everything);
        } else if reservation.has(Flag::IgnoreJobs) || reservation.has(Flag::Preempt) {
            levels.push(Self::Ordinary);
        }
        levels
    }

    pub fn overlooks(self, seat: &Seat) -> bool {
        match self {
            Self::None => false,
            Self::Borrowers => seat.is_borrower(),
            Self::Ordinary => seat.is_ordinary(),
            Self::Everything => seat.pod.governed,
        }
    }
}

pub struct Candidate<'a> {
    pub site: &'a Site,
    pub usable: Amounts,
    pub free: Amounts,
    /// What is free without disturbing any pod.
    pub idle: Amounts,
    pub preferred: Option<&'a Share>,
    /// How much the reservation's own pods hold here.
    pub own_use: i64,
}

/// The nodes that the search may choose from.
pub fn eligible<'a>(search: &Search<'a>) -> Vec<&'a Site> {
    let is_eligible = |site: &&Site| {
        let node = &site.node;
        let is_kept = search.preferred_are_ours && share_on(search.preferred, site).is_some();
        let is_healthy = node.health == Health::Up || search.reservation.has(Flag::Maint) || is_kept;
        is_healthy && node.health != Health::Absent && search.demand.selects(node) && (search.allows)(node)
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
    let mut sites = eligible(search);
    sites.retain(|site| {
        let has = |(tres, _): &&_| !catalog.offers(tres, &site.node).is_empty();
        let (gpus, others): (Vec<_>, Vec<_>) = wanted.iter().partition(|(tres, _)| tres.is_gpu());
        others.into_iter().all(|entry| has(&entry)) && (gpus.is_empty() || gpus.iter().any(has))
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

fn survey<'a>(
    search: &Search<'a>,
    site: &'a Site,
    patience: Patience,
    calendar: &mut Calendar,
) -> Candidate<'a> {
    let name = &search.reservation.name;
    let (own, seats): (Vec<_>, Vec<_>) =
        search.cluster.seats(site, search.now).partition(|seat| seat.is_in(name));
    let holds: Vec<_> = site.holds().iter().filter(|hold| hold.reservation.name != *name).collect();
    let mut free_with = |patience: Patience| {
        let seats: Vec<_> = seats.iter().filter(|seat| !patience.overlooks(seat)).copied().collect();
        let holds = if patience == Patience::Everything { &[] } else { &holds[..] };
        let mut free = free_throughout(search, site, &seats, holds, calendar);
        free.subtract(&share_on(search.fixed, site).map(|share| share.amounts.clone()).unwrap_or_default());
        free
    };
    let mut idle = free_with(Patience::None);
    let mut free = if patience == Patience::None { idle.clone() } else { free_with(patience) };
    let preferred = share_on(search.preferred, site);
    if let Some(share) = preferred.filter(|_| search.preferred_are_ours) {
        let there = share
            .amounts
            .iter()
            .map(|(resource, amount)| (resource.clone(), amount.min(site.node.allocatable.get(resource))));
        let there = there.collect();
        free.raise_to(&there);
        idle.raise_to(&there);
    }
    let own_use = own.iter().fold(0i64, |sum, seat| sum.saturating_add(gpu_count(&seat.pod.amounts).max(1)));
    Candidate { site, usable: site.usable(), free, idle, preferred, own_use }
}

/// The least that these pods and holds leave of the node at any instant of the search's schedule.
pub fn free_throughout(
    search: &Search,
    site: &Site,
    seats: &[Seat],
    holds: &[&Hold],
    calendar: &mut Calendar,
) -> Amounts {
    let mut free = site.node.allocatable.clone();
    let mut take = |at: Time, active: &[&Hold]| {
        let present = seats.iter().filter(|seat| seat.until > at);
        for (resource, capacity) in site.node.allocatable.iter() {
            free.set(
                resource,
                free.get(resource).min(left(capacity, load(resource, present.clone(), active))),
            );
        }
    };
    let schedules: Vec<_> =
        holds.iter().map(|hold| &hold.booking.schedule).chain([&search.schedule]).collect();
    for moment in &calendar.moments(&schedules).list {
        if let Some((_, others)) = moment.active.split_last().filter(|((index, _), _)| *index == holds.len())
        {
            take(moment.at, &others.iter().map(|&(index, _)| holds[index]).collect::<Vec<_>>());
        }
    }
    free
}
