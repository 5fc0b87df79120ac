//! What `kubectl apply` is told about a reservation: a refusal, or warnings.

use std::sync::Arc;

use super::booking::{self, Unmet};
use super::cluster::Entry;
use super::demand::Hosts;
use super::node::Health;
use super::record::Record;
use super::reservation::{Booking, Flag, Reservation};
use super::{Cluster, maintenance};
use crate::grammar::time::{self, DAY, NEVER, Time};
use crate::grammar::{Invalid, duration, listed};

pub const STAYS_PENDING: &str = "it will stay Pending: ";
pub const HAS_PASSED: &str = "its time has passed, so it will hold nothing";
/// Few, so that `kubectl apply` and other bookings do not wait long.
const QUICK_TRIES: usize = 16;

/// A new reservation that cannot be met waits. An edit to a booked one that cannot be met is
/// refused, so that the booking stays whole.
pub fn review(
    cluster: &Cluster,
    reservation: &Reservation,
    record: Option<&Record>,
    now: Time,
) -> Result<Vec<String>, Invalid> {
    let entry =
        cluster.reservation(&reservation.name).filter(|entry| entry.reservation.uid == reservation.uid);
    let previous = entry.and_then(|entry| entry.booking.as_deref());
    let live = previous.filter(|previous| !previous.is_over(now));
    let active = live.filter(|live| live.schedule.is_open(now));
    if let Some(start) = active.map(|active| active.schedule.start) {
        if reservation.timing.start.is_some_and(|new| new != start) {
            return Err(Invalid::new(
                "spec.startTime",
                format!("cannot change while the reservation is active; it is {}", time::show(start)),
            ));
        }
        if reservation.timing.schedule(start).length == 0 {
            return Err(Invalid::new(
                "spec.endTime",
                format!("is not after the start, {}", time::show(start)),
            ));
        }
    }
    if live.is_none() && reservation.timing.schedule(now).current(now).is_none() {
        return Ok(vec![HAS_PASSED.into()]);
    }
    match booking::book_or_restore(cluster, reservation, previous, record, now) {
        Ok(booking) => {
            let ends_now = (active.is_some() && !booking.schedule.is_open(now))
                .then(|| "this ends the present occurrence, and its pods will be evicted".into());
            let warnings = [
                ends_now,
                idle(reservation, &booking, now),
                tainted(cluster, &booking),
                unknown_nodes(cluster, reservation),
                exempt(cluster, reservation),
                overlaps(cluster, reservation, &booking, now),
            ];
            Ok(warnings.into_iter().flatten().collect())
        }
        Err(unmet) if live.is_some() => Err(Invalid::new(
            "spec",
            format!("the edit cannot be met, and the booking stays as it is: {}", unmet.message),
        )),
        Err(unmet) => {
            Ok(vec![format!("{STAYS_PENDING}{}", with_outlook(cluster, reservation, unmet, now).message)])
        }
    }
}

/// Adds when the reservation could start.
pub fn with_outlook(cluster: &Cluster, reservation: &Reservation, mut unmet: Unmet, now: Time) -> Unmet {
    if unmet.is_about_time() {
        unmet.message += &match booking::earliest_start(cluster, reservation, now, QUICK_TRIES) {
            Some(start) => format!("; it could start at {}", time::show(start)),
            None => "; no later start can be promised, as what is in the way has no end".into(),
        };
    }
    unmet
}

fn idle(reservation: &Reservation, booking: &Booking, now: Time) -> Option<String> {
    let before = reservation.hold_before.unwrap_or(NEVER);
    let keeps_off = !reservation.has(Flag::Preempt) && before > DAY;
    (keeps_off && booking.schedule.windows(now + DAY).any(|window| window.start > now + DAY)).then(|| {
        let (from, advice) = if before == NEVER { ("now on".into(), "set") } else { (format!("{} before its start", duration::show(before)), "shorten") };
        format!("pods without a time limit are kept off this capacity from {from}, for more than a day; to keep it busy, {advice} holdBefore or use the flag Preempt")
    })
}

fn overlaps(cluster: &Cluster, reservation: &Reservation, booking: &Booking, now: Time) -> Option<String> {
    if !cluster
        .reservations()
        .map(|entry| &*entry.reservation)
        .chain([reservation])
        .any(|one| one.has(Flag::Maint))
    {
        return None;
    }
    let mut trial = cluster.clone();
    let entry =
        Entry { reservation: Arc::new(reservation.clone()), booking: Some(Arc::new(booking.clone())) };
    trial.set_reservation(&reservation.name, Some(entry), now);
    let clashes = maintenance::clashes(&trial, reservation, booking, now);
    let list = maintenance::show(&clashes, now);
    (!clashes.is_empty()).then(|| match reservation.has(Flag::Maint) {
        true => format!("it overlaps reservation {list}, whose pods cannot start on its nodes then"),
        false => format!("it overlaps maintenance {list}, and its pods cannot start on those nodes then"),
    })
}

fn tainted(cluster: &Cluster, booking: &Booking) -> Option<String> {
    let mut sites = cluster.sites_of(booking);
    sites.find_map(|site| {
        Some(format!(
            "{} has the taint {}, which its pods must tolerate",
            site.node.name,
            site.node.special_taint()?.key
        ))
    })
}

fn unknown_nodes(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let Hosts::Named(names) = &reservation.demand.hosts else { return None };
    let mut unknown = names
        .iter()
        .filter(|name| cluster.site(name).is_none_or(|site| site.node.health == Health::Absent))
        .peekable();
    unknown
        .peek()
        .is_some()
        .then(|| format!("spec.nodes names nodes that are not in the cluster: {}", listed(unknown)))
}

fn exempt(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let name = reservation.access.only_namespaces()?.iter().find(|name| cluster.settings.exempts(name))?;
    Some(format!("namespace {name} is exempt, so its pods cannot run in a reservation"))
}
