//! Finds nodes for a reservation, without ever promising the same capacity twice.
//!
//! [`survey`] works out what each node has free throughout the schedule, [`packing`] chooses
//! among them, and [`unmet`] explains a failure.

mod packing;
mod survey;
mod unmet;

use std::sync::Arc;

use self::survey::Patience;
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
    /// Tries idle capacity first, and then capacity whose pods may be disturbed.
    pub fn run(&self) -> Option<Vec<Share>> {
        let mut calendar = Calendar::new(self.now);
        let mut levels = Patience::levels(self.reservation).into_iter();
        levels.find_map(|patience| {
            packing::pack(self, &mut survey::candidates(self, patience, &mut calendar)).ok()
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
