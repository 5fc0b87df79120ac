//! What `kubectl apply` is told about a GpuBooking, beyond what it is told about any reservation.

use super::reservation::{HAS_PASSED, Verdict};
use crate::api::booking::split;
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::Assignment;
use crate::parse::Invalid;
use crate::reservation::allowance::MAX_BOOKINGS;

/// Refuses a new booking in a namespace that has too many. This comes first, as it costs the least.
pub fn check_count(cluster: &Cluster, reservation: &Reservation) -> Result<(), Invalid> {
    let Some(namespace) = namespace_of(reservation) else { return Ok(()) };
    let is_new = cluster.reservation(&reservation.name).is_none();
    if !is_new {
        return Ok(());
    }
    let in_namespace =
        cluster.reservations().filter(|entry| namespace_of(&entry.reservation) == Some(namespace));
    if in_namespace.count() < MAX_BOOKINGS {
        return Ok(());
    }
    Err(Invalid::new(
        "metadata.namespace",
        format!("has {MAX_BOOKINGS} GpuBookings, which is the most; delete those that are Completed"),
    ))
}

/// `None` for a GpuReservation, which has no namespace.
fn namespace_of(reservation: &Reservation) -> Option<&str> {
    let (namespace, _) = split(&reservation.name);
    namespace
}

/// A GpuBooking's assignment and warnings, or its refusal. A GpuReservation that cannot be met may wait, but a
/// GpuBooking may not.
pub fn into_assignment(verdict: Verdict) -> Result<(Assignment, Vec<String>), Invalid> {
    match verdict {
        Verdict::Booked { assignment, warnings } => Ok((assignment, warnings)),
        Verdict::HasPassed => Err(Invalid::new("spec", HAS_PASSED)),
        Verdict::Unmet(cause) => Err(Invalid::new("spec", format!("it cannot be booked: {cause}"))),
    }
}
