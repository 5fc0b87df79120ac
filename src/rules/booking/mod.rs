//! Finds nodes for a reservation, without ever promising the same capacity twice.
//!
//! [`survey`] works out what each node has free throughout the schedule, [`packing`] chooses
//! among them, and [`unmet`] explains a failure.

mod packing;
mod survey;
mod unmet;

use std::sync::Arc;

use self::survey::{Candidate, Patience};
pub use self::unmet::{Unmet, earliest_start};
use super::Cluster;
use super::calendar::Calendar;
use super::demand::Demand;
use super::node::Node;
use super::reservation::{Booking, Reservation, Share};
use super::schedule::Schedule;
use crate::grammar::time::Time;

/// One search for capacity.
#[derive(Clone)]
pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub reservation: &'a Reservation,
    pub demand: &'a Demand,
    pub schedule: Arc<Schedule>,
    pub now: Time,
    /// Shares to keep if possible, as before an edit.
    pub preferred: &'a [Share],
    /// They are the reservation's for all of this schedule, whatever has crowded in since.
    pub preferred_are_ours: bool,
    /// Shares of the same reservation that stay as they are.
    pub fixed: &'a [Share],
    pub allows: &'a dyn Fn(&Node) -> bool,
}

impl Search<'_> {
    /// Tries idle capacity first, and then capacity whose pods may be disturbed. Each time, nodes
    /// that any GPU pod may use come before those with a taint that owners might not tolerate.
    pub fn run(&self) -> Option<Vec<Share>> {
        let mut calendar = Calendar::new(self.now);
        Patience::levels(self).into_iter().find_map(|patience| {
            let mut all = survey::candidates(self, patience, &mut calendar);
            let is_plain = |candidate: &Candidate| {
                candidate.preferred.is_some() || candidate.site.node.special_taint().is_none()
            };
            let has_choice = !self.demand.takes_every_node() && !all.iter().all(is_plain);
            let plain = has_choice
                .then(|| all.iter().filter(|candidate| is_plain(candidate)).cloned().collect::<Vec<_>>());
            plain
                .and_then(|mut plain| packing::pack(self, &mut plain).ok())
                .or_else(|| packing::pack(self, &mut all).ok())
        })
    }
}

/// Books a reservation, or books it again after an edit.
pub fn book(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Booking>,
    now: Time,
) -> Result<Booking, Unmet> {
    let (search, booked_at) = search(cluster, reservation, previous, now);
    if let Some(name) = reservation
        .demand
        .partition
        .as_ref()
        .filter(|name| previous.is_none() && cluster.policy(name).is_none())
    {
        return Err(Unmet { reason: "NoSuchPartition", message: format!("there is no GresPolicy {name}") });
    }
    if let Some(site) = (previous.is_some() && !search.preferred_are_ours)
        .then(|| survey::owners_in_the_way(&search))
        .flatten()
    {
        let message =
            format!("its pods on {} would run on into another booking of that node", site.node.name);
        return Err(Unmet { reason: "OwnersInTheWay", message });
    }
    let shares = match previous {
        Some(previous) if previous.demand == reservation.demand && search.preferred_are_ours => {
            previous.shares.clone()
        }
        // An edit may end it at once.
        Some(previous) if search.schedule.windows(now).next().is_none() => previous.shares.clone(),
        _ => search.run().ok_or_else(|| unmet::explain(&search))?,
    };
    let demand = reservation.demand.clone();
    Ok(Booking { generation: reservation.generation, demand, booked_at, schedule: search.schedule, shares })
}

fn search<'a>(
    cluster: &'a Cluster,
    reservation: &'a Reservation,
    previous: Option<&'a Booking>,
    now: Time,
) -> (Search<'a>, Time) {
    // With no startTime, a booking that has begun keeps its start, and any other starts now.
    let booked_at = match previous.map(|previous| (previous.booked_at, previous.schedule.start)) {
        Some((_, start)) if reservation.timing.start.is_none() => start.min(now),
        Some((booked_at, _)) => booked_at,
        None => now,
    };
    let purged = previous.and_then(|previous| previous.schedule.purged);
    let schedule = reservation.timing.schedule(booked_at).purged_at(purged);
    let search = Search {
        cluster,
        reservation,
        demand: &reservation.demand,
        now,
        preferred: previous.map_or(&[], |previous| &previous.shares),
        preferred_are_ours: previous.is_some_and(|previous| schedule.is_within(&previous.schedule, now)),
        fixed: &[],
        allows: &|_| true,
        schedule: Arc::new(schedule),
    };
    (search, booked_at)
}
