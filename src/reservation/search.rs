//! The inputs of a search for capacity.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation};
use crate::model::reservation::demand::Demand;
use crate::model::reservation::schedule::Schedule;
use crate::parse::time::Time;

/// One search for capacity.
#[derive(Clone)]
pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub reservation: &'a Reservation,
    pub demand: &'a Demand,
    pub schedule: Arc<Schedule>,
    pub now: Time,
    /// The time that the booking will record as when it was made.
    pub booked_at: Time,
    /// The allocations to keep if possible, such as those from before an edit.
    pub preferred: &'a [NodeAllocation],
    /// The `preferred` allocations are already booked for all of this schedule. So they count as free for
    /// this search, even if other pods or bookings have come since.
    pub preferred_are_ours: bool,
    /// Allocations of the same reservation that stay as they are.
    pub fixed: &'a [NodeAllocation],
    pub allows: &'a dyn Fn(&Node) -> bool,
    /// If true, maintenance at any time in the schedule blocks a node. Otherwise only maintenance that covers
    /// the first start does.
    pub avoids_maintenance: bool,
}

impl<'a> Search<'a> {
    /// For a first booking, or for one after an edit.
    pub fn new(
        cluster: &'a Cluster,
        reservation: &'a Reservation,
        previous: Option<&'a Assignment>,
        now: Time,
    ) -> Self {
        // With no startTime, a booking that has begun keeps its start, and any other starts now.
        let booked_at = match previous.map(|previous| (previous.booked_at, previous.schedule.start)) {
            // The later occurrences of a series follow from the first.
            Some((booked_at, start))
                if reservation.timing.start.is_none() && reservation.timing.recurs_at(booked_at, start) =>
            {
                booked_at
            }
            Some((_, start)) if reservation.timing.start.is_none() => start.min(now),
            Some((booked_at, _)) => booked_at,
            None => now,
        };
        let purged = previous.and_then(|previous| previous.schedule.purged);
        let schedule = reservation.timing.schedule(booked_at).purged_at(purged);
        Self {
            booked_at,
            cluster,
            reservation,
            demand: &reservation.demand,
            now,
            preferred: previous.map_or(&[], |previous| &previous.allocations),
            preferred_are_ours: previous.is_some_and(|previous| schedule.is_within(&previous.schedule, now)),
            fixed: &[],
            allows: &|_| true,
            avoids_maintenance: false,
            schedule: Arc::new(schedule),
        }
    }
}
