//! Adds up what a node owes at one instant, to its pods and to its holds.
//!
//! A reservation's pods count within its hold, so the two together take whichever is more.

use std::sync::Arc;

use super::Cluster;
use super::amounts::PODS;
use super::cluster::Entry;
use super::pod::Pod;
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use crate::grammar::time::{NEVER, Seconds, Time};

/// Slack between a grace period's end and the start that it makes way for.
pub const EVICTION_MARGIN: Seconds = 2;

/// An eviction for a start is tried so long before its deadline, so that another pod can be
/// chosen if a disruption budget objects.
pub const HEAD_START: Seconds = 2;

/// An exclusive pod takes more pod slots than any node has, so it clashes with every hold but its own.
pub const ALL_SLOTS: i64 = 1 << 40;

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
        let due = member_of.map_or(NEVER, |entry| due(entry, pod.bound.unwrap_or(now)));
        // Once it is terminating, only its grace period says when it goes.
        let until = if pod.leaving_by.is_some() { pod.gone_by(now) } else { pod.gone_by(now).min(due) };
        Self { pod, tenancy, member_of, due, until: until.max(now + 1) }
    }

    /// A `Flex` pod is an ordinary one between its reservation's occurrences, and after the last.
    pub fn as_of(mut self, at: Time) -> Self {
        let started = self.pod.started.unwrap_or(at);
        let has_outlived = |entry: &&Entry| {
            let schedule = entry
                .booking
                .as_ref()
                .filter(|_| entry.reservation.has(Flag::Flex))
                .map(|booking| &booking.schedule);
            schedule.is_some_and(|schedule| {
                schedule.windows(started).next().is_none_or(|first| first.released <= at)
                    && schedule.windows(at).next().is_none_or(|next| next.start > at)
            })
        };
        self.member_of = self.member_of.filter(|entry| !has_outlived(entry));
        self
    }

    pub fn is_in(&self, reservation: &str) -> bool {
        self.member_of.is_some_and(|entry| entry.reservation.name == reservation)
    }

    /// Whether any hold may put it out.
    pub fn is_borrower(&self) -> bool {
        self.pod.traits.preemptible && self.member_of.is_none()
    }

    /// Whether it is governed and in no reservation.
    pub fn is_ordinary(&self) -> bool {
        self.pod.governed && self.member_of.is_none()
    }
}

/// The API server notes a write up to 35 s after we approve it, and by its own clock.
pub const SLACK: Seconds = 40;

/// When a member that started at this time must leave.
fn due(entry: &Entry, started: Time) -> Time {
    match &entry.booking {
        Some(booking) if !entry.reservation.has(Flag::Flex) => {
            let since = started.max(entry.reservation.created);
            let mut windows = booking.schedule.windows(since - SLACK).peekable();
            // A pod from before the reservation was made joins its first occurrence.
            let first = windows
                .peek()
                .copied()
                .filter(|first| started <= entry.reservation.created || first.start <= since + SLACK);
            windows
                .take_while(|window| window.start <= since)
                .last()
                .or(first)
                .map_or(since, |window| window.released)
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
        site.tenants().iter().map(move |tenant| {
            Seat::new(&tenant.pod, tenant.tenancy, self.membership(&tenant.pod), now).as_of(now)
        })
    }

    /// Whether a `Preempt` hold may put this pod out.
    pub fn may_be_victim(&self, seat: &Seat) -> bool {
        seat.is_borrower() || (seat.is_ordinary() && !self.is_protected(seat.pod))
    }

    /// Unless it is sent away early, an owner uses its grace period after the end.
    pub fn with_grace<'a>(&self, seat: Seat<'a>, now: Time) -> Seat<'a> {
        if seat.pod.leaving_by.is_some() {
            return seat;
        }
        let lingers = seat.due.max(now).saturating_add(self.eviction_grace(seat.pod));
        Seat { until: seat.pod.gone_by(now).min(lingers).max(now + 1), ..seat }
    }

    /// Whether the pod was deleted with more grace than an eviction would give it. Nothing can hurry it then:
    /// a kubelet that has begun to stop a container ignores a shorter grace period.
    pub fn lingers(&self, pod: &Pod, now: Time) -> bool {
        pod.leaving_by
            .is_some_and(|by| by > now.saturating_add(self.settings.max_grace).saturating_add(SLACK))
    }

    /// Whether the pod is terminating, and will be gone as soon as an evicted one would.
    pub fn leaves_soon(&self, pod: &Pod, now: Time) -> bool {
        pod.leaving_by.is_some() && !self.lingers(pod, now)
    }

    /// The grace period that an eviction gives this pod.
    pub fn eviction_grace(&self, pod: &Pod) -> Seconds {
        pod.grace.min(self.settings.max_grace)
    }
}

/// How much of a resource these pods and active holds take together. What a hold leaves idle may
/// be lent to borrowers, if it lends and they can leave fast enough.
pub fn load<'a>(resource: &str, seats: impl Iterator<Item = &'a Seat<'a>> + Clone, holds: &[&Hold]) -> i128 {
    let amount = |seat: &Seat| {
        i128::from(if seat.pod.traits.exclusive && resource == PODS {
            ALL_SLOTS
        } else {
            seat.pod.amounts.get(resource)
        })
    };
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
    clamped(i128::from(capacity) - load)
}

/// An amount that is never below zero.
pub fn clamped(amount: i128) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}
