//! A pod on a node, seen over time: which reservation it runs in, and when it will be gone.

use std::sync::Arc;

use super::Cluster;
use crate::model::node_info::{NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};

/// No plan counts on the end of a pod that should have gone longer ago than this.
pub const OVERDUE: Seconds = MINUTE;

/// A pod on a node, with the reservation that it runs in and the times at which it leaves.
#[derive(Clone, Copy, Debug)]
pub struct TimedPod<'a> {
    pub pod: &'a Arc<Pod>,
    pub state: PodState,
    /// The reservation that it runs in.
    pub owner_of: Option<&'a ReservationInfo>,
    /// When that reservation requires it to leave, or [`NEVER`].
    pub due: Time,
    /// When it stops counting against its node. This is always later than now.
    pub until: Time,
}

impl<'a> TimedPod<'a> {
    pub fn new(pod: &'a Arc<Pod>, state: PodState, owner_of: Option<&'a ReservationInfo>, now: Time) -> Self {
        let due = owner_of.map_or(NEVER, |entry| due(entry, pod.bound.unwrap_or(now)));
        // A terminating pod goes at the end of its grace period, whenever its reservation ends.
        let until =
            if pod.deletion_timestamp.is_some() { pod.gone_by(now) } else { pod.gone_by(now).min(due) };
        Self { pod, state, owner_of, due, until: until.max(now + 1) }
    }

    /// The pod as it counts at the time `at`. A pod of a `Flex` reservation that outlives its occurrence is
    /// an ordinary pod between occurrences, and after the last one.
    pub fn as_of(mut self, at: Time) -> Self {
        let started = self.pod.started.unwrap_or(at);
        if self.owner_of.is_some_and(|entry| has_outlived_occurrence(entry, started, at)) {
            self.owner_of = None;
        }
        self
    }

    /// Whether it should have gone over a minute ago, so that there is no telling when it will.
    pub fn is_stuck(&self, now: Time) -> bool {
        self.pod.gone_by(now).saturating_add(OVERDUE) < now
    }

    pub fn is_in(&self, reservation: &str) -> bool {
        self.owner_of.is_some_and(|entry| entry.reservation.name == reservation)
    }

    /// Whether it is preemptible and runs in no reservation, so that it may be evicted for any hold.
    pub fn is_borrower(&self) -> bool {
        self.pod.traits.preemptible && self.owner_of.is_none()
    }

    /// Whether it is governed and in no reservation.
    pub fn is_ordinary(&self) -> bool {
        self.pod.governed && self.owner_of.is_none()
    }
}

/// Whether a pod that `started` in a `Flex` reservation is in no occurrence at the time `at`: its own has been
/// released, and no later one is under way.
fn has_outlived_occurrence(entry: &ReservationInfo, started: Time, at: Time) -> bool {
    if !entry.reservation.has(Flag::Flex) {
        return false;
    }
    let Some(Assignment { schedule, .. }) = entry.assignment.as_deref() else { return false };
    schedule.windows(started).next().is_none_or(|own| own.released <= at)
        && schedule.windows(at).next().is_none_or(|next| next.start > at)
}

/// How far a time that the API server records may be from the time of our approval. It records a write up to
/// 35 s after we approve it, and by its own clock.
pub const SLACK: Seconds = 40;

/// When an owner that started at this time must leave its reservation. That is when the occurrence in which
/// it started is released. The pods of a `Flex` reservation never have to leave.
fn due(entry: &ReservationInfo, started: Time) -> Time {
    let Some(assignment) = &entry.assignment else { return NEVER };
    if entry.reservation.has(Flag::Flex) {
        return NEVER;
    }
    let since = started.max(entry.reservation.created);
    let mut windows = assignment.schedule.windows(since - SLACK).peekable();
    let Some(&first) = windows.peek() else { return since };
    if let Some(last_begun) = windows.take_while(|window| window.start <= since).last() {
        return last_begun.released;
    }
    // A pod from before the reservation was made joins its first occurrence.
    let is_older_than_reservation = started <= entry.reservation.created;
    if is_older_than_reservation || first.start <= since + SLACK { first.released } else { since }
}

impl Cluster {
    /// The reservation that a placed pod runs in. A reservation may have been deleted and made again under
    /// the same name. So a pod that is older than it belongs to it only if its access rules admit the pod.
    pub fn reservation_of(&self, pod: &Pod) -> Option<&ReservationInfo> {
        self.reservation(pod.inside.as_ref()?).filter(|ReservationInfo { reservation, .. }| {
            pod.started.is_some_and(|started| started > reservation.created)
                || reservation.access.objection(pod).is_none()
        })
    }

    pub fn timed_pods<'a>(
        &'a self,
        node_info: &'a NodeInfo,
        now: Time,
    ) -> impl Iterator<Item = TimedPod<'a>> {
        node_info.pods().iter().map(move |pod_info| {
            TimedPod::new(&pod_info.pod, pod_info.state, self.reservation_of(&pod_info.pod), now).as_of(now)
        })
    }

    /// Whether this pod may be evicted for a reservation with the flag `Preempt`.
    pub fn may_be_victim(&self, timed: &TimedPod) -> bool {
        timed.is_borrower() || (timed.is_ordinary() && !self.is_protected(timed.pod))
    }

    /// Extends the pod's `until` by the grace period of an eviction. An owner that is not evicted ahead of
    /// time stays for that long after its reservation has ended.
    pub fn with_grace<'a>(&self, timed: TimedPod<'a>, now: Time) -> TimedPod<'a> {
        if timed.pod.deletion_timestamp.is_some() {
            return timed;
        }
        let evicted_by = timed.due.max(now).saturating_add(self.eviction_grace(timed.pod));
        TimedPod { until: timed.pod.gone_by(now).min(evicted_by).max(now + 1), ..timed }
    }

    /// Whether the pod was deleted with a longer grace period than an eviction would give it. Nothing can
    /// make it leave sooner, because a kubelet that has begun to stop a container ignores a shorter grace
    /// period.
    pub fn lingers(&self, pod: &Pod, now: Time) -> bool {
        pod.deletion_timestamp
            .is_some_and(|by| by > now.saturating_add(self.settings.max_grace).saturating_add(SLACK))
    }

    /// Whether the pod is terminating, and will be gone as soon as an evicted one would.
    pub fn leaves_soon(&self, pod: &Pod, now: Time) -> bool {
        pod.deletion_timestamp.is_some() && !self.lingers(pod, now)
    }

    /// The grace period that an eviction gives this pod.
    pub fn eviction_grace(&self, pod: &Pod) -> Seconds {
        pod.grace.min(self.settings.max_grace)
    }
}
