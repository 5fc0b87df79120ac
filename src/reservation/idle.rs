//! `purgeAfterIdle`: ends an occurrence that nobody has used for too long.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::queue::SchedulingQueue;

/// What is known of a reservation's use, apart from the pods that are on its nodes now.
pub struct History {
    /// When the reservation became idle, if it was idle at the last check.
    pub idle_since: Option<Time>,
    /// Since the last check, a pod has run in the reservation or asked for it.
    pub was_used: bool,
    /// The reservation was open at the last check, or it has only just been restored from a backup.
    pub was_open: bool,
}

pub enum Idleness {
    /// The reservation is in use, is not open, or has no `purgeAfterIdle`.
    NotIdle,
    IdleSince(Time),
    /// The assignment with its present occurrence ended.
    Purged(Assignment),
}

pub fn check(
    cluster: &Cluster,
    queue: &SchedulingQueue,
    entry: &ReservationInfo,
    history: &History,
    now: Time,
) -> Idleness {
    let Some(limit) = entry.reservation.purge_after_idle else { return Idleness::NotIdle };
    let Some(assignment) = &entry.assignment else { return Idleness::NotIdle };
    let Some(window) = assignment.schedule.current(now).filter(|window| window.is_open(now)) else {
        return Idleness::NotIdle;
    };
    let name = &entry.reservation.name;
    if has_running_pods(cluster, name, assignment, now) || has_waiting_pods(queue, name) {
        return Idleness::NotIdle;
    }
    let since = if let Some(since) = history.idle_since
        && !history.was_used
    {
        since.max(window.start)
    } else if history.was_open {
        now
    } else {
        assignment.booked_at.max(window.start)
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

fn has_running_pods(cluster: &Cluster, name: &Name, assignment: &Assignment, now: Time) -> bool {
    let mut pods = cluster.nodes_of(assignment).flat_map(|node_info| cluster.timed_pods(node_info, now));
    pods.any(|timed| timed.is_in(name))
}

fn has_waiting_pods(queue: &SchedulingQueue, name: &Name) -> bool {
    queue.pods().any(|waiting| waiting.pod.constraints().reservation.as_ref() == Some(name))
}
