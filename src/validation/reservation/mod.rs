//! The one judge of reservations and GpuBookings. `kubectl apply`, `book`, `when` and the calendar all get their answer
//! here, so they cannot disagree.
//!
//! It books the reservation on a copy of the cluster, and checks a GpuBooking's allowance. An [`offer`] of another
//! start is one that has passed the same steps.

mod judge;
pub mod judgement;
mod offer;
mod spec;
mod victims;
mod warnings;

use std::sync::Arc;

pub use self::judge::Approved;
use self::judge::{Judge, Rejected};
use self::judgement::{Judgement, Later, Refusal};
pub use self::spec::check_reservation_names;
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::parse::time::Time;
use crate::reservation::allowance::Funds;
use crate::reservation::backup::BackupRecord;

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
        verdict(judge, &reservation)
    }
}

fn verdict(judge: Judge, reservation: &Arc<Reservation>) -> Verdict {
    let may_start_later = judge.active().is_none() && !judge.is_restored();
    match judge.try_booking(reservation) {
        Ok(approved) => {
            let mut fit = judge.describe(&approved);
            if may_start_later && !fit.victims.is_empty() {
                fit.harmless_start = offer::harmless_start(judge, reservation);
            }
            Verdict { judgement: Judgement::Fits(fit), approved: Some(approved) }
        }
        Err(Rejected { objection, stranded_gpus }) => {
            let later =
                if may_start_later { offer::later(judge, reservation, &objection) } else { Later::NoHelp };
            let refusal =
                Refusal { objection: *objection, stranded_gpus, is_edit: judge.live().is_some(), later };
            Verdict { judgement: Judgement::Refused(refusal), approved: None }
        }
    }
}
