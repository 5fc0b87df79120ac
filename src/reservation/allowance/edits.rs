//! Whether an edit only shrinks a GpuBooking. Such an edit is always allowed, whatever the policies say today.

use std::sync::Arc;

use crate::api::{GpuBooking, GpuReservation};
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::Assignment;
use crate::model::reservation::demand::Demand;
use crate::model::reservation::schedule::{Schedule, Window};
use crate::parse::time::Time;
use crate::quota::booked::{AssignedBooking, MAX_OCCURRENCES};
use crate::reservation::search::Search;

/// Whether an edited booking keeps the grant that it has. Otherwise today's policies give it a new grant.
pub fn keeps_grant(cluster: &Cluster, old: &GpuBooking, new: &GpuBooking, now: Time) -> bool {
    // Only the spec is taken from the edit, since a user could have written any grant on the new object.
    let edited = GpuBooking { spec: new.spec.clone(), ..old.clone() };
    old.spec == new.spec || only_shrinks(cluster, &old.into(), &(&edited).into(), now)
}

/// Whether an edit asks for no time and no amount that the booking does not have.
fn only_shrinks(cluster: &Cluster, old: &GpuReservation, new: &GpuReservation, now: Time) -> bool {
    let Ok(before) = Reservation::parse(old, now) else { return false };
    let Ok(after) = Reservation::parse(new, now) else { return false };
    old.spec.partition == new.spec.partition
        && old.spec.features == new.spec.features
        && asks_for_no_more(&before.demand, &after.demand)
        && takes_no_more_time(cluster, &after, now)
}

/// Whether `after` asks for the same TRES as `before`, in the same field, and for no more of any.
fn asks_for_no_more(before: &Demand, after: &Demand) -> bool {
    if before == after {
        return true;
    }
    let mut pairs = before.tres().iter().zip(after.tres());
    before.field() == after.field()
        && after.node_count <= before.node_count
        && before.tres().len() == after.tres().len()
        && pairs.all(|((old_tres, old), (new_tres, new))| old_tres == new_tres && new <= old)
}

/// The assignment that the reservation has in the cluster. An earlier object of the same name does not count.
fn current_assignment<'a>(cluster: &'a Cluster, reservation: &Reservation) -> Option<&'a Assignment> {
    let old = cluster.reservation(&reservation.name).filter(|old| old.reservation.uid == reservation.uid)?;
    old.assignment.as_deref()
}

/// The schedule that a search would give the reservation.
pub(super) fn new_schedule(cluster: &Cluster, reservation: &Reservation, now: Time) -> Arc<Schedule> {
    Search::new(cluster, reservation, current_assignment(cluster, reservation), now).schedule
}

/// Whether the reservation has an assignment, and its spec asks for no time outside that assignment.
pub(super) fn takes_no_more_time(cluster: &Cluster, reservation: &Reservation, now: Time) -> bool {
    let Some(previous) = current_assignment(cluster, reservation) else { return false };
    is_covered_by(&new_schedule(cluster, reservation, now), &previous.schedule, now)
}

/// Whether the booking keeps its grant, and holds nothing from now on that its previous assignment did not.
pub(super) fn holds_nothing_new(cluster: &Cluster, booking: AssignedBooking, now: Time) -> bool {
    let old_grant = cluster.reservation(booking.name()).and_then(|old| old.reservation.grant.as_deref());
    if old_grant != Some(booking.grant) {
        return false;
    }
    let Some(previous) = booking.entry.assignment.as_deref() else { return false };
    let old_rate = AssignedBooking { assignment: previous, ..booking }.full_rate(cluster, None);
    let new_rate = booking.full_rate(cluster, None);
    new_rate.iter().all(|(tres, new)| old_rate.get(tres).is_some_and(|old| new <= old))
        && is_covered_by(&booking.assignment.schedule, &previous.schedule, now)
}

/// Whether each occurrence of `schedule`, from now on, lies within an occurrence of `previous`.
fn is_covered_by(schedule: &Schedule, previous: &Schedule, now: Time) -> bool {
    if schedule == previous {
        return true;
    }
    let is_too_long_to_compare = schedule.windows(now).nth(MAX_OCCURRENCES).is_some();
    if is_too_long_to_compare {
        return false;
    }
    let is_covered = |new: Window| {
        let start = new.start.max(now);
        previous.windows(start).next().is_some_and(|old| old.start <= start && new.end <= old.end)
    };
    schedule.windows(now).all(is_covered)
}
