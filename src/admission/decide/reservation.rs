//! The reservation that a pod names.

use crate::admission::draft::Draft;
use crate::admission::request::{Missing, Refused};
use crate::api::{booking, keys};
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::{Invalid, listed, quoted};

/// Checks that the reservation that the pod names exists, admits the pod and has not ended. A GpuBooking of its
/// own namespace comes before a GpuReservation of that name.
pub fn join(draft: &mut Draft) -> Result<(), Refused> {
    let Some(name) = &draft.user_keys.reservation else { return Ok(()) };
    let cluster = draft.cluster;
    let booking_key = booking::key(&draft.pod.namespace, name);
    // A name with a slash is no object's, and must not pass for another namespace's booking.
    let found = if name.contains('/') {
        None
    } else {
        cluster.reservation(&booking_key).or_else(|| cluster.reservation(name))
    };
    let Some(entry) = found else {
        let invalid = refusal(draft, &format!("there is no reservation {}", quoted(name)));
        return Err(Missing::Reservation(booking_key).because(invalid));
    };
    if entry.reservation.grant.is_some() {
        let pod = draft.pod_mut();
        pod.traits.names_booking = true;
        pod.constraints_mut().reservation = Some(booking_key);
    }
    if let Some(objection) = entry.reservation.access.objection(&draft.pod) {
        return Err(refusal(draft, &format!("access denied to reservation {name}: {objection}")).into());
    }
    if entry.reservation.releases_pods() {
        draft.pod_mut().traits.no_hold = true;
    } else if entry.next_window(draft.request.now).is_none() {
        return Err(refusal(draft, &format!("reservation {name} has ended")).into());
    }
    Ok(())
}

/// Adds to the cause of a refusal which reservations the pod could name instead.
fn refusal(draft: &Draft, cause: &str) -> Invalid {
    let is_open = |entry: &&ReservationInfo| {
        entry.reservation.access.objection(&draft.pod).is_none()
            && entry.next_window(draft.request.now).is_some()
    };
    let open = draft.cluster.reservations().filter(is_open);
    let names = listed(open.map(|entry| booking::split(&entry.reservation.name).1));
    Invalid::new(keys::RESERVATION, format!("{cause}; reservations open to this pod: {names}"))
}
