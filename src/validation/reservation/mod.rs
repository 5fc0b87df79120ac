//! The one judge of reservations and GpuBookings. `kubectl apply`, `book`, `when` and the calendar all get their answer
//! here, so they cannot disagree.
//!
//! It books the reservation on a copy of the cluster, and checks a GpuBooking's allowance. An [`offer`] of another
//! start is one that has passed the same steps.

pub mod judgement;
mod offer;
mod spec;
mod victims;
mod warnings;

use std::sync::Arc;

use self::judgement::{Fit, Judgement, Later, Refusal};
pub use self::spec::check_reservation_names;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::Time;
use crate::quota::booked::AssignedBooking;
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
    fn add_to(&self, cluster: &mut Cluster, now: Time) {
        for change in &self.booked.moves {
            cluster.begin_move(change, now);
            cluster.end_moves(&change.reservation, now);
        }
        let assignment = Some(Arc::new(self.booked.assignment.clone()));
        let entry = ReservationInfo { reservation: self.reservation.clone(), assignment };
        cluster.set_reservation(&self.reservation.name, Some(entry), now);
    }
}

/// All that is needed to judge one reservation. It owns its data, so that no pod waits for the judgement.
pub struct Case {
    pub cluster: Cluster,
    /// The GpuBookings that are approved, and not yet in the cluster.
    pub approved: Vec<Approved>,
    pub funds: Funds,
    pub reservation: Arc<Reservation>,
    /// The copy of its assignment, if it is restored from a backup.
    pub record: Option<BackupRecord>,
    pub now: Time,
}

pub struct Verdict {
    pub judgement: Judgement,
    /// `None` unless it fits.
    pub approved: Option<Approved>,
}

impl Case {
    pub fn judge(self) -> Verdict {
        let Self { cluster, approved, funds, reservation, record, now } = self;
        let mut cluster = cluster.with_moves_stored(now);
        for other in approved.iter().filter(|other| other.reservation.name != reservation.name) {
            other.add_to(&mut cluster, now);
        }
        cluster.count_teams(now);
        // An earlier object of the same name does not count.
        let stored =
            cluster.reservation(&reservation.name).filter(|old| old.reservation.uid == reservation.uid);
        let judge = Judge { cluster: &cluster, funds: &funds, stored, record: record.as_ref(), now };
        judge.verdict(&reservation)
    }
}

#[derive(Clone, Copy)]
struct Judge<'a> {
    cluster: &'a Cluster,
    funds: &'a Funds,
    /// The reservation before the edit.
    stored: Option<&'a ReservationInfo>,
    record: Option<&'a BackupRecord>,
    now: Time,
}

/// An objection, with the GPUs that the refused assignment would have stranded.
struct Rejected {
    objection: Box<Objection>,
    stranded_gpus: i64,
}

impl From<Objection> for Rejected {
    fn from(objection: Objection) -> Self {
        Self { objection: objection.into(), stranded_gpus: 0 }
    }
}

impl<'a> Judge<'a> {
    fn verdict(self, reservation: &Arc<Reservation>) -> Verdict {
        let may_start_later = self.active().is_none() && !self.is_restored();
        match self.try_booking(reservation) {
            Ok(approved) => {
                let mut fit = self.describe(&approved);
                if may_start_later && !fit.victims.is_empty() {
                    fit.harmless_start = offer::harmless_start(self, reservation);
                }
                Verdict { judgement: Judgement::Fits(fit), approved: Some(approved) }
            }
            Err(Rejected { objection, stranded_gpus }) => {
                let later =
                    if may_start_later { offer::later(self, reservation, &objection) } else { Later::NoHelp };
                let refusal =
                    Refusal { objection: *objection, stranded_gpus, is_edit: self.live().is_some(), later };
                Verdict { judgement: Judgement::Refused(refusal), approved: None }
            }
        }
    }

    fn previous(self) -> Option<&'a Assignment> {
        self.stored?.assignment.as_deref()
    }

    fn live(self) -> Option<&'a Assignment> {
        self.previous().filter(|previous| !previous.is_over(self.now))
    }

    fn active(self) -> Option<&'a Assignment> {
        self.previous().filter(|previous| previous.schedule.is_open(self.now))
    }

    /// A booking that is restored from a backup was allowed when it was made.
    fn is_restored(self) -> bool {
        self.record.is_some() && self.stored.is_none()
    }

    /// Every step that can refuse a reservation.
    fn try_booking(self, reservation: &Arc<Reservation>) -> Result<Approved, Rejected> {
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
    fn after(self, approved: &Approved) -> Cluster {
        let mut after = self.cluster.clone();
        approved.add_to(&mut after, self.now);
        after
    }

    fn describe(self, approved: &Approved) -> Fit {
        let Self { cluster, now, .. } = self;
        let Approved { reservation, booked: Booked { assignment, .. } } = approved;
        let after = self.after(approved);
        let window = assignment.schedule.current(now);
        let mut fit = Fit {
            start: window.map(|window| window.start),
            end: window.map(|window| window.end),
            gpus: assignment.allocations.iter().map(|allocation| gpu_count(&allocation.amounts)).sum(),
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
