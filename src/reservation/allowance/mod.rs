//! Whether a namespace may have a GpuBooking: by its policies' `bookings`, by the teams' guarantees, and by its
//! budgets.
//!
//! A new booking first gets its [`grant()`]. [`check_before_search`] runs before the search for capacity, and [`check`]
//! after it. An edit that only shrinks a booking passes both.

mod edits;
mod funding;
mod guarantees;
mod limits;
mod policies;

pub use self::edits::keeps_grant;
pub use self::funding::{COSTS, Cost, Funds};
pub use self::policies::{allowances, grant};
use super::objection::{MAX_BOOKINGS, Objection};
use crate::api::booking::split;
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::schedule::Schedule;
use crate::parse::time::Time;
use crate::quota::booked::AssignedBooking;

/// Checks what needs no search.
pub fn check_before_search(cluster: &Cluster, reservation: &Reservation, now: Time) -> Result<(), Objection> {
    let Some(grant) = &reservation.grant else { return Ok(()) };
    if edits::takes_no_more_time(cluster, reservation, now) {
        return Ok(());
    }
    check_schedule(cluster, &grant.namespace, &edits::new_schedule(cluster, reservation, now), now)
}

/// Refuses a new booking in a namespace that has too many.
pub fn check_count(cluster: &Cluster, reservation: &Reservation) -> Result<(), Objection> {
    let namespace_of = |key| split(key).0;
    let Some(namespace) = namespace_of(&reservation.name) else { return Ok(()) };
    let in_namespace =
        cluster.reservations().filter(|entry| namespace_of(&entry.reservation.name) == Some(namespace));
    let is_new = cluster.reservation(&reservation.name).is_none();
    if is_new && in_namespace.count() >= MAX_BOOKINGS { Err(Objection::TooManyBookings) } else { Ok(()) }
}

/// Checks a booking with the assignment that a search has found for it. The teams must have been
/// [counted](Cluster::count_teams).
pub fn check(cluster: &Cluster, funds: &Funds, booking: AssignedBooking, now: Time) -> Result<(), Objection> {
    if edits::holds_nothing_new(cluster, booking, now) {
        return Ok(());
    }
    let others = others_than(cluster, booking, now);
    check_schedule(cluster, &booking.grant.namespace, &booking.assignment.schedule, now)?;
    check_amounts(cluster, booking, &others, now)?;
    guarantees::check(cluster, booking, now)?;
    funds.check(cluster, booking, &others, now)
}

/// What the booking takes from each budget.
pub fn costs(cluster: &Cluster, funds: &Funds, booking: AssignedBooking, now: Time) -> Vec<Cost> {
    funds.costs(cluster, booking, &others_than(cluster, booking, now), now)
}

/// The other bookings that are not over.
fn others_than<'a>(cluster: &'a Cluster, booking: AssignedBooking, now: Time) -> Vec<AssignedBooking<'a>> {
    let all = AssignedBooking::all(cluster);
    all.filter(|other| other.name() != booking.name() && !other.assignment.is_over(now)).collect()
}

fn check_schedule(
    cluster: &Cluster,
    namespace: &str,
    schedule: &Schedule,
    now: Time,
) -> Result<(), Objection> {
    for (policy, allowance) in allowances(cluster, namespace) {
        limits::check_schedule(&policy.name, allowance, schedule, now)?;
    }
    Ok(())
}

/// Checks the booking's amounts against every policy that has `bookings` for its namespace.
fn check_amounts(
    cluster: &Cluster,
    booking: AssignedBooking,
    others: &[AssignedBooking],
    now: Time,
) -> Result<(), Objection> {
    let namespace = &booking.grant.namespace;
    if allowances(cluster, namespace).next().is_none() {
        return Err(Objection::NoAllowance);
    }
    for (policy, allowance) in allowances(cluster, namespace) {
        let others_in_policy: Vec<_> = others
            .iter()
            .filter(|other| policies::selects_namespace(cluster, policy, &other.grant.namespace))
            .copied()
            .collect();
        limits::check_amounts(cluster, &policy.name, allowance, booking, &others_in_policy, now)?;
    }
    Ok(())
}
