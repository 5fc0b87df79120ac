//! What `kubectl apply` is told about a reservation: a refusal, or warnings.

use super::reservation_warnings::reservation_warnings;
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::Assignment;
use crate::parse::time::{self, Time};
use crate::parse::{At, Invalid, listed, quoted};
use crate::reservation::backup::BackupRecord;
use crate::reservation::booking;
use crate::reservation::unmet::with_earliest_start;

pub const STAYS_PENDING: &str = "it will stay Pending: ";
pub const HAS_PASSED: &str = "its time has passed, so it will hold nothing";

/// What would become of a reservation.
#[derive(Debug)]
pub enum Verdict {
    Booked { assignment: Assignment, warnings: Vec<String> },
    HasPassed,
    Unmet(String),
}

impl Verdict {
    pub fn into_warnings(self) -> Vec<String> {
        match self {
            Self::Booked { warnings, .. } => warnings,
            Self::HasPassed => vec![HAS_PASSED.into()],
            Self::Unmet(cause) => vec![format!("{STAYS_PENDING}{cause}")],
        }
    }
}

/// Refuses a reservation that names a TRES, a level or a partition which does not exist.
pub fn check_reservation_names(cluster: &Cluster, reservation: &Reservation) -> Result<(), Invalid> {
    let demand = &reservation.demand;
    for (tres, _) in demand.tres() {
        cluster.catalog.check_consumable(tres).at(demand.field())?;
    }
    // A reservation keeps its assignment after the policy that has its level or is its partition is deleted, and must
    // stay editable. So what is unchanged is not checked.
    let old = cluster.reservation(&reservation.name).map(|old| &old.reservation.demand);
    if let Some(locality) = &demand.locality
        && old.is_none_or(|old| old.locality != demand.locality)
    {
        cluster.level_of(locality).at(if locality.within.is_some() {
            "spec.topology"
        } else {
            "spec.segment"
        })?;
    }
    let is_unchanged = old.is_some_and(|old| old.partition == demand.partition);
    if let Some(name) = &demand.partition
        && !is_unchanged
        && cluster.policy(name).is_none()
    {
        let known = listed(cluster.policies().map(|policy| &policy.name));
        let cause = format!("there is no GresPolicy {}; there are: {known}", quoted(name));
        return Err(Invalid::new("spec.partition", cause));
    }
    Ok(())
}

/// Tries to book the reservation. A new reservation that cannot be met is accepted, and waits. An edit that cannot be
/// met is refused if the reservation has an assignment that is not over, so that the assignment stays as it is.
pub fn validate_reservation(
    cluster: &Cluster,
    reservation: &Reservation,
    record: Option<&BackupRecord>,
    now: Time,
) -> Result<Verdict, Invalid> {
    let entry =
        cluster.reservation(&reservation.name).filter(|entry| entry.reservation.uid == reservation.uid);
    let previous = entry.and_then(|entry| entry.assignment.as_deref());
    let live = previous.filter(|previous| !previous.is_over(now));
    let active = live.filter(|live| live.schedule.is_open(now));
    if let Some(active) = active {
        check_edit_while_active(reservation, active.schedule.start)?;
    }
    if live.is_none() && reservation.timing.schedule(now).current(now).is_none() {
        return Ok(Verdict::HasPassed);
    }
    let assignment = match booking::book_or_restore(cluster, reservation, previous, record, now) {
        Ok(assignment) => assignment,
        Err(unmet) => {
            if live.is_some() {
                let cause =
                    format!("the edit cannot be met, and the booking stays as it is: {}", unmet.message);
                return Err(Invalid::new("spec", cause));
            }
            return Ok(Verdict::Unmet(with_earliest_start(cluster, reservation, unmet, now).message));
        }
    };
    let mut warnings = Vec::new();
    if active.is_some() && !assignment.schedule.is_open(now) {
        warnings.push("this ends the present occurrence, and its pods will be evicted".into());
    }
    warnings.extend(reservation_warnings(cluster, reservation, &assignment, now));
    Ok(Verdict::Booked { assignment, warnings })
}

/// Refuses an edit that moves the `start` of an active reservation, or that puts its end at or before that start.
fn check_edit_while_active(reservation: &Reservation, start: Time) -> Result<(), Invalid> {
    if reservation.timing.start.is_some_and(|new| new != start) {
        let cause = format!("cannot change while the reservation is active; it is {}", time::show(start));
        return Err(Invalid::new("spec.startTime", cause));
    }
    if reservation.timing.schedule(start).length == 0 {
        return Err(Invalid::new("spec.endTime", format!("is not after the start, {}", time::show(start))));
    }
    Ok(())
}
