//! Adds up what a node owes at one instant, to its pods and to its holds.
//!
//! A reservation's pods count within its hold, so the two together take whichever is more.

use std::sync::Arc;

use super::Cluster;
use super::cluster::Entry;
use super::pod::Pod;
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use crate::grammar::time::{NEVER, Seconds, Time};

/// Slack between a grace period's end and the start that it makes way for.
pub const EVICTION_MARGIN: Seconds = 2;

/// A pod on a node, seen over time.
#[derive(Clone, Copy, Debug)]
pub struct Seat<'a> {
    pub pod: &'a Arc<Pod>,
    pub tenancy: Tenancy,
    /// The reservation that it runs in.
    pub member_of: Option<&'a Entry>,
    /// When that reservation puts it out.
    pub due: Time,
    /// When it no longer counts.
    pub until: Time,
}

impl<'a> Seat<'a> {
    pub fn new(pod: &'a Arc<Pod>, tenancy: Tenancy, member_of: Option<&'a Entry>, now: Time) -> Self {
        let due = member_of.map_or(NEVER, |entry| due(entry, pod.started.unwrap_or(now)));
        // Once it is terminating, only its grace period says when it goes.
        let until = if pod.leaving_by.is_some() { pod.gone_by(now) } else { pod.gone_by(now).min(due) };
        Self { pod, tenancy, member_of, due, until: until.max(now + 1) }
    }

    pub fn is_in(&self, reservation: &str) -> bool {
        self.member_of.is_some_and(|entry| entry.reservation.name == reservation)
    }

    /// Whether any hold may put it out.
    pub fn is_borrower(&self) -> bool {
        self.pod.preemptible && self.member_of.is_none()
    }

    /// Whether a `Preempt` hold may put it out.
    pub fn is_ordinary(&self) -> bool {
        self.pod.governed && self.member_of.is_none()
    }
}

/// When a member that started at this time must leave.
fn due(entry: &Entry, started: Time) -> Time {
    match &entry.booking {
        Some(booking) if !entry.reservation.has(Flag::Flex) => {
            let since = started.max(entry.reservation.created);
            // The kubelet notes a start a little after the binding, which may be past the end.
            let mut windows = booking.schedule.windows(since - 60).peekable();
            let first = windows.next();
            let later = windows.take_while(|window| window.start <= since).last();
            later.or(first).map_or(since, |window| window.released)
        }
        _ => NEVER,
    }
}

impl Cluster {
    /// The reservation that a placed pod runs in. A pod that is older than a reservation of that
    /// name belongs to it only if it could join it today.
    pub fn membership(&self, pod: &Pod) -> Option<&Entry> {
        self.reservation(pod.inside.as_ref()?).filter(|Entry { reservation, .. }| {
            pod.started.is_some_and(|started| started > reservation.created)
                || reservation.access.objection(pod).is_none()
        })
    }

    pub fn seats<'a>(&'a self, site: &'a Site, now: Time) -> impl Iterator<Item = Seat<'a>> {
        site.tenants()
            .iter()
            .map(move |tenant| Seat::new(&tenant.pod, tenant.tenancy, self.membership(&tenant.pod), now))
    }

    /// The grace period that an eviction gives this pod.
    pub fn eviction_grace(&self, pod: &Pod) -> Seconds {
        pod.grace.min(self.settings.max_grace)
    }
}

/// How much of a resource these pods and active holds take together. What a hold leaves idle may
/// be lent to borrowers, if it lends and they can leave fast enough.
pub fn load<'a>(resource: &str, seats: impl Iterator<Item = &'a Seat<'a>> + Clone, holds: &[&Hold]) -> i128 {
    let amount = |seat: &Seat| i128::from(seat.pod.amounts.get(resource));
    let delay = holds.iter().filter_map(|hold| hold.reservation.max_start_delay).min();
    let (mut firm, mut lent) = (0, 0);
    for seat in seats.clone().filter(|seat| !holds.iter().any(|hold| seat.is_in(&hold.reservation.name))) {
        match delay {
            Some(delay) if seat.is_borrower() && seat.pod.grace <= delay => lent += amount(seat),
            _ => firm += amount(seat),
        }
    }
    for hold in holds {
        let held = i128::from(hold.amounts.get(resource));
        let used: i128 = seats.clone().filter(|seat| seat.is_in(&hold.reservation.name)).map(amount).sum();
        firm += held.max(used);
        if hold.reservation.max_start_delay.is_some() {
            lent -= (held - used).max(0);
        }
    }
    firm + lent.max(0)
}

/// What is left of a capacity under a load.
pub fn left(capacity: i64, load: i128) -> i64 {
    (i128::from(capacity) - load).max(0) as i64
}
