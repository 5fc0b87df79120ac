//! The inputs of a search for capacity.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation};
use crate::model::reservation::demand::Demand;
use crate::model::reservation::schedule::Schedule;
use crate::parse::time::Time;
use crate::scheduling::topology::constraint::Constraint;

/// One search for capacity.
#[derive(Clone)]
pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub reservation: &'a Reservation,
    pub demand: &'a Demand,
    pub schedule: Arc<Schedule>,
    pub now: Time,
    /// As in [`Assignment`].
    pub booked_at: Time,
    /// The allocations to keep if possible, such as those from before an edit.
    pub preferred: &'a [NodeAllocation],
    /// The `preferred` allocations are already booked for all of this schedule. So they count as free for
    /// this search, even if other pods or holds have come since.
    pub preferred_are_ours: bool,
    /// Allocations of the same reservation that stay as they are.
    pub fixed: &'a [NodeAllocation],
    /// A further test that a node must pass.
    pub allows: &'a dyn Fn(&NodeInfo) -> bool,
    /// Whether another reservation's hold on a node counts as free, since it would be moved.
    pub displaces: &'a dyn Fn(&NodeInfo, &Hold) -> bool,
    pub constraint: Constraint,
    /// If true, maintenance at any time in the schedule blocks a node. Otherwise only maintenance that covers
    /// the first start does.
    pub avoids_maintenance: bool,
}

impl<'a> Search<'a> {
    /// A search for a first assignment, or for a new assignment after an edit.
    pub fn new(
        cluster: &'a Cluster,
        reservation: &'a Reservation,
        previous: Option<&'a Assignment>,
        now: Time,
    ) -> Self {
        let booked_at = previous.map_or(now, |previous| booked_at_after_edit(reservation, previous, now));
        let purged = previous.and_then(|previous| previous.schedule.purged);
        let schedule = reservation.timing.schedule(booked_at).purged_at(purged);
        let mut constraint = Constraint::required_by(cluster, &reservation.demand);
        if previous.is_some() && constraint.has_lost_its_level() {
            constraint = Constraint::None;
        }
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
            displaces: &|_, _| false,
            constraint,
            avoids_maintenance: false,
            schedule: Arc::new(schedule),
        }
    }

    /// The holds of other reservations on this node, without those that are only waiting to be given up.
    pub fn holds_of_others<'n>(&self, node_info: &'n NodeInfo) -> impl Iterator<Item = &'n Hold> {
        let name = &self.reservation.name;
        let is_given_up = |hold: &Hold| hold.is_vacated && self.cluster.may_take_vacated_room(name);
        node_info.holds().iter().filter(move |hold| hold.reservation.name != *name && !is_given_up(hold))
    }

    pub fn assignment(&self, allocations: Vec<NodeAllocation>) -> Assignment {
        Assignment {
            generation: self.reservation.generation,
            demand: self.reservation.demand.clone(),
            booked_at: self.booked_at,
            schedule: self.schedule.clone(),
            allocations,
        }
    }

    /// When the capacity is first needed.
    pub fn next_start(&self) -> Time {
        self.schedule.current(self.now).map_or(self.now, |window| window.start.max(self.now))
    }
}

/// A reservation with no `startTime` starts when it was booked. After an edit, such a reservation keeps its start if
/// it has begun, and otherwise starts now.
fn booked_at_after_edit(reservation: &Reservation, previous: &Assignment, now: Time) -> Time {
    let timing = &reservation.timing;
    // A `startTime` does not depend on `booked_at`. A series without one counts its occurrences from `booked_at`, so
    // that time stays if the previous start is still one of them.
    if timing.start.is_some() || timing.recurs_at(previous.booked_at, previous.schedule.start) {
        previous.booked_at.min(now)
    } else {
        previous.schedule.start.min(now)
    }
}
