//! The steps that can refuse a reservation, and what it would do if none does.

use std::sync::Arc;

use super::judgement::Fit;
use super::spec::{self, check_reservation_names};
use super::{victims, warnings};
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::Time;
use crate::quota::booked::{AssignedBooking, MAX_OCCURRENCES};
use crate::reservation::allowance::{self, Funds};
use crate::reservation::backup::BackupRecord;
use crate::reservation::booking::{self, Booked};
use crate::reservation::objection::Objection;

/// A reservation with what a search has found for it.
#[derive(Clone, Debug)]
pub struct Approved {
    pub reservation: Arc<Reservation>,
    pub booked: Booked,
}

impl Approved {
    /// Puts it in a copy of the cluster, and moves the reservations that make way for it.
    pub(super) fn add_to(&self, cluster: &mut Cluster, now: Time) {
        for change in &self.booked.moves {
            cluster.begin_move(change, now);
            cluster.end_moves(&change.reservation, now);
        }
        let assignment = Some(Arc::new(self.booked.assignment.clone()));
        let entry = ReservationInfo { reservation: self.reservation.clone(), assignment };
        cluster.set_reservation(&self.reservation.name, Some(entry), now);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub funds: &'a Funds,
    /// The reservation before the edit.
    pub stored: Option<&'a ReservationInfo>,
    pub record: Option<&'a BackupRecord>,
    pub now: Time,
}

/// An objection, with the GPUs that the refused assignment would have stranded.
pub(super) struct Rejected {
    pub objection: Box<Objection>,
    pub stranded_gpus: i64,
}

impl From<Objection> for Rejected {
    fn from(objection: Objection) -> Self {
        Self { objection: objection.into(), stranded_gpus: 0 }
    }
}

impl<'a> Judge<'a> {
    fn previous(self) -> Option<&'a Assignment> {
        self.stored?.assignment.as_deref()
    }

    pub fn live(self) -> Option<&'a Assignment> {
        self.previous().filter(|previous| !previous.is_over(self.now))
    }

    pub fn active(self) -> Option<&'a Assignment> {
        self.previous().filter(|previous| previous.schedule.is_open(self.now))
    }

    /// A booking that is restored from a backup was allowed when it was made.
    pub fn is_restored(self) -> bool {
        self.record.is_some() && self.stored.is_none()
    }

    /// Every step that can refuse a reservation.
    pub fn try_booking(self, reservation: &Arc<Reservation>) -> Result<Approved, Rejected> {
        let Self { cluster, now, .. } = self;
        allowance::check_count(cluster, reservation)?;
        check_reservation_names(cluster, reservation).map_err(Objection::from)?;
        if !self.is_restored() {
            allowance::check_before_search(cluster, reservation, now)?;
        }
        if let Some(active) = self.active() {
            spec::check_edit_while_active(reservation, active.schedule.start).map_err(Objection::from)?;
        }
        if self.live().is_none() && reservation.timing.schedule(now).current(now).is_none() {
            return Err(Objection::HasPassed.into());
        }
        let booked = booking::book_or_restore(cluster, reservation, self.previous(), self.record, now)?;
        let entry = self.entry(reservation);
        if let Some(booking) = as_booking(&entry, &booked.assignment)
            && !self.is_restored()
        {
            allowance::check(cluster, self.funds, booking, now).map_err(|objection| Rejected {
                objection: objection.into(),
                stranded_gpus: booking.stranded_gpus(cluster),
            })?;
        }
        Ok(Approved { reservation: reservation.clone(), booked })
    }

    /// The new spec with the old assignment, as the cache has an edit that is not booked yet.
    fn entry(self, reservation: &Arc<Reservation>) -> ReservationInfo {
        let assignment = self.stored.and_then(|stored| stored.assignment.clone());
        ReservationInfo { reservation: reservation.clone(), assignment }
    }

    /// The cluster once the reservation is stored.
    pub fn after(self, approved: &Approved) -> Cluster {
        let mut after = self.cluster.clone();
        approved.add_to(&mut after, self.now);
        after
    }

    pub fn describe(self, approved: &Approved) -> Fit {
        let Self { cluster, now, .. } = self;
        let Approved { reservation, booked: Booked { assignment, .. } } = approved;
        let after = self.after(approved);
        let window = assignment.schedule.current(now);
        let mut fit = Fit {
            start: window.map(|window| window.start),
            end: window.map(|window| window.end),
            occurrences: assignment.schedule.windows(now).take(MAX_OCCURRENCES).count(),
            gpus: assignment.gpus(),
            nodes: assignment.allocations.len(),
            victims: victims::of(cluster, &after, &reservation.name, now),
            warnings: warnings::of(&after, reservation, assignment, now),
            ..Fit::default()
        };
        if self.active().is_some() && !assignment.schedule.is_open(now) {
            fit.warnings.insert(0, "this ends the present occurrence, and its pods will be evicted".into());
        }
        if let Some(booking) = as_booking(&self.entry(reservation), assignment) {
            fit.stranded_gpus = booking.stranded_gpus(cluster);
            fit.costs = allowance::costs(cluster, self.funds, booking, now);
            let old_grant = self.stored.and_then(|stored| stored.reservation.grant.as_ref());
            fit.takes_over_from =
                old_grant.map(|old| old.creator.clone()).filter(|old| *old != booking.grant.creator);
        }
        fit
    }
}

/// `None` for a GpuReservation.
fn as_booking<'a>(entry: &'a ReservationInfo, assignment: &'a Assignment) -> Option<AssignedBooking<'a>> {
    Some(AssignedBooking { entry, grant: entry.reservation.grant.as_deref()?, assignment })
}
