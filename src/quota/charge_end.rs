//! When a pod's charge ends.
//!
//! A pod is charged from its binding until it finishes or is gone. On a node that is down, the charge stops
//! when its grace period or time limit runs out.
//!
//! The end is the later of two times: the last second at which a replica saw the pod run, and the end that
//! the pod itself records. Both are fixed once they have passed, so looking again later changes no charge.

use crate::api::objects::{ContainerState, PodObject, second};
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};

/// How a kubelet begins the status message of a pod that it rejects.
const REJECTED: &str = "Pod was rejected";

/// The most time that is charged on an estimate. A longer outage of the operator should not cost a user more.
const LONGEST_ESTIMATE: Seconds = 30 * MINUTE;

/// The end of a pod that a replica watched run until now, when it finished or was deleted.
pub fn watched_end(cluster: &Cluster, pod: &Pod, now: Time) -> Time {
    written_off_at(cluster, pod, now).unwrap_or(now)
}

/// The time at which a running charge stops, given the pod's end if one is known. It is never before
/// `charged_until`, because time that was already charged is never given back.
pub fn final_end(end: Option<Time>, bound: Time, charged_until: Time) -> Time {
    end.unwrap_or(bound).max(charged_until)
}

/// Estimates the end of a pod that vanished while no replica was watching. It went at some time between
/// `charged_until` and now, so the middle has the smallest worst-case error.
pub fn estimated_end(charged_until: Time, gone_by: Option<Time>, now: Time) -> Time {
    let middle = charged_until + ((now - charged_until) / 2).min(LONGEST_ESTIMATE);
    middle.min(gone_by.unwrap_or(NEVER)).max(charged_until)
}

/// The end that a finished pod records. `None` if nothing shows that it ever ran.
pub fn recorded_end(object: &PodObject) -> Option<Time> {
    let status = &object.status;
    let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
    let states = containers().flat_map(|container| [&container.state, &container.last_state]);
    let last_run = states.filter_map(ContainerState::last_time).max();
    if containers().all(|container| container.state.finished_at().is_some()) {
        return last_run;
    }
    // A kubelet that restarts gives a rejected pod new conditions, and statuses for containers that never
    // ran. Neither shows that the pod ran.
    if last_run.is_none() && status.message.starts_with(REJECTED) {
        return None;
    }
    // A container was lost or its node is gone. The pod's conditions best show when that was noticed.
    let not_ready = object.condition("Ready").filter(|ready| ready.status != "True");
    let found = not_ready.into_iter().chain(object.condition("DisruptionTarget"));
    found.filter_map(|condition| second(&condition.last_transition_time)).chain(last_run).max()
}

/// When a pod's grace period or time limit ran out, if that has happened and its node is down.
///
/// No kubelet will report the end of such a pod. On a node that is up, we wait for the kubelet's report,
/// since anyone can shorten both times while the containers keep running.
pub fn written_off_at(cluster: &Cluster, pod: &Pod, now: Time) -> Option<Time> {
    if cluster.node_info(pod.node.as_ref()?).is_some_and(|node_info| !node_info.node.is_down()) {
        return None;
    }
    let by_limit = match pod.started {
        Some(started) if pod.is_accepted => started.saturating_add(pod.limit),
        _ => NEVER,
    };
    let end = by_limit.min(pod.deletion_timestamp.unwrap_or(NEVER));
    (end <= now).then_some(end)
}
