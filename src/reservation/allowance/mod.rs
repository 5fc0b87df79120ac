//! Whether a namespace may have a GpuBooking: by its policies' `bookings`, by the teams' guarantees, and by its
//! budgets.
//!
//! A new booking first gets its [`grant()`]. [`check_times`] runs before the search for capacity, and [`check`]
//! after it. An edit that only shrinks a booking passes both.

mod edits;
mod funding;
mod guarantees;
mod limits;
mod policies;

pub use self::edits::keeps_grant;
pub use self::funding::COSTS;
pub use self::policies::{allowances, grant};
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::Time;
use crate::quota::booked::AssignedBooking;
use crate::quota::usage::Usage;

/// The most GpuBookings in one namespace, counting the bookings that are over.
pub const MAX_BOOKINGS: usize = 500;

/// Checks what needs no search, so that no start is offered for a booking that would then be refused. An edit that
/// holds no more time than before passes.
pub fn check_times(cluster: &Cluster, reservation: &Reservation, now: Time) -> Result<(), String> {
    let Some(grant) = &reservation.grant else { return Ok(()) };
    if edits::takes_no_more_time(cluster, reservation, now) {
        return Ok(());
    }
    let schedule = edits::new_schedule(cluster, reservation, now);
    for (policy, allowance) in allowances(cluster, &grant.namespace) {
        limits::check_schedule(allowance, &schedule, now)
            .map_err(|cause| format!("GresPolicy {} {cause}", policy.name))?;
    }
    Ok(())
}

/// Checks the assignment that a search has found for `entry`. Returns a sentence for each budget, which says what
/// the booking costs. The teams must have been [counted](Cluster::count_teams).
pub fn check(
    cluster: &Cluster,
    usage: &Usage,
    entry: &ReservationInfo,
    assignment: &Assignment,
    now: Time,
) -> Result<Vec<String>, String> {
    let Some(grant) = entry.reservation.grant.as_deref() else { return Ok(Vec::new()) };
    let booking = AssignedBooking { entry, grant, assignment };
    if edits::holds_nothing_new(cluster, booking, now) {
        return Ok(Vec::new());
    }
    let others: Vec<_> = AssignedBooking::all(cluster)
        .filter(|other| other.name() != booking.name() && !other.assignment.is_over(now))
        .collect();
    check_allowances(cluster, booking, &others, now)?;
    guarantees::check(cluster, booking, now)?;
    funding::check_budgets(cluster, usage, booking, &others, now)
}

/// Checks the booking's amounts against every policy that has `bookings` for its namespace.
fn check_allowances(
    cluster: &Cluster,
    booking: AssignedBooking,
    others: &[AssignedBooking],
    now: Time,
) -> Result<(), String> {
    let namespace = &booking.grant.namespace;
    if allowances(cluster, namespace).next().is_none() {
        return Err("no GresPolicy has bookings for its namespace".into());
    }
    for (policy, allowance) in allowances(cluster, namespace) {
        let others_in_policy: Vec<_> = others
            .iter()
            .filter(|other| policies::selects_namespace(cluster, policy, &other.grant.namespace))
            .copied()
            .collect();
        limits::check_amounts(cluster, allowance, booking, &others_in_policy, now)
            .map_err(|cause| format!("GresPolicy {} {cause}", policy.name))?;
    }
    Ok(())
}
