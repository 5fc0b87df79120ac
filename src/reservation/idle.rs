//! `purgeAfterIdle`: ends an occurrence that nobody has used for too long.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::Time;
use crate::scheduling::queue::SchedulingQueue;

/// What is known of a reservation's use, apart from the pods that are on its nodes now.
pub struct History {
    /// When it became idle, if it was idle at the last check.
    pub idle_since: Option<Time>,
    /// Since the last check, a pod has run in it or asked for it.
    pub was_used: bool,
    /// It was open at the last check, or it has only just been restored from a backup.
    pub was_open: bool,
}

pub enum Idleness {
    /// It is in use, is not open, or has no `purgeAfterIdle`.
    NotIdle,
    IdleSince(Time),
    /// The booking with its present occurrence ended.
    Purged(Assignment),
}

pub fn check(
    cluster: &Cluster,
    queue: &SchedulingQueue,
    entry: &ReservationInfo,
    history: &History,
    now: Time,
) -> Idleness {
    let (name, Some(limit), Some(assignment)) =
        (&entry.reservation.name, entry.reservation.purge_after_idle, &entry.assignment)
    else {
        return Idleness::NotIdle;
    };
    let Some(window) = assignment.schedule.current(now).filter(|window| window.is_open(now)) else {
        return Idleness::NotIdle;
    };
    let has_running_pods = cluster
        .nodes_of(assignment)
        .any(|node_info| cluster.timed_pods(node_info, now).any(|timed| timed.is_in(name)));
    if has_running_pods
        || queue.pods().any(|waiting| waiting.pod.constraints().reservation.as_ref() == Some(name))
    {
        return Idleness::NotIdle;
    }
    let since = match history.idle_since {
        Some(since) if !history.was_used => since.max(window.start),
        _ if history.was_open => now,
        _ => assignment.booked_at.max(window.start),
    };
    let ends = since.saturating_add(limit);
    if now < ends {
        return Idleness::IdleSince(since);
    }
    Idleness::Purged(Assignment {
        schedule: Arc::new(assignment.schedule.purged_at(Some(ends))),
        ..Assignment::clone(assignment)
    })
}
