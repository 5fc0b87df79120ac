//! What `kubectl apply` is told about a reservation: a refusal, or warnings.

use super::booking::{self, Unmet};
use super::reservation::{Flag, Reservation};
use super::{Cluster, schedule::Schedule};
use crate::grammar::Invalid;
use crate::grammar::time::{self, DAY, Time};

/// A new reservation that cannot be met waits. An edit to a booked one that cannot be met is
/// refused, so that the booking stays whole.
pub fn review(cluster: &Cluster, reservation: &Reservation, now: Time) -> Result<Vec<String>, Invalid> {
    let entry =
        cluster.reservation(&reservation.name).filter(|entry| entry.reservation.uid == reservation.uid);
    let previous = entry.and_then(|entry| entry.booking.as_deref());
    let live = previous.filter(|previous| !previous.is_over(now));
    if let Some(Schedule { start, .. }) =
        live.map(|live| &*live.schedule).filter(|schedule| schedule.is_open(now))
        && reservation.timing.start.is_some_and(|new| new != *start)
    {
        let cause = format!("cannot change while the reservation is active; it is {}", time::show(*start));
        return Err(Invalid::new("spec.startTime", cause));
    }
    if live.is_none() && reservation.timing.schedule(now).current(now).is_none() {
        return Ok(vec!["its time has passed, so it will hold nothing".into()]);
    }
    match booking::book(cluster, reservation, previous, now) {
        Ok(booking) => Ok(idle_warning(reservation, &booking.schedule, now).into_iter().collect()),
        Err(unmet) if live.is_some() => Err(Invalid::new(
            "spec",
            format!("the edit cannot be met, and the booking stays as it is: {}", unmet.message),
        )),
        Err(unmet) => Ok(vec![format!(
            "it will stay Pending: {}",
            with_outlook(cluster, reservation, unmet, now).message
        )]),
    }
}

/// Adds when the reservation could start.
pub fn with_outlook(cluster: &Cluster, reservation: &Reservation, mut unmet: Unmet, now: Time) -> Unmet {
    if unmet.is_about_time() {
        unmet.message += &match booking::earliest_start(cluster, reservation, now) {
            Some(start) => format!("; it could start at {}", time::show(start)),
            None => "; no later start can be promised, as what is in the way has no end".into(),
        };
    }
    unmet
}

fn idle_warning(reservation: &Reservation, schedule: &Schedule, now: Time) -> Option<String> {
    let keeps_off =
        !reservation.has(Flag::Preempt) && reservation.hold_before.is_none_or(|before| before > DAY);
    (keeps_off && schedule.windows(now + DAY).any(|window| window.start > now + DAY)).then(|| {
        "pods without a time limit are kept off this capacity from now on, more than a day ahead of its use; \
         to keep it busy, set holdBefore or the flag Preempt"
            .into()
    })
}
