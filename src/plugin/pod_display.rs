//! What `queue`, `explain` and the calendar all show of a pod: its state, TRES, time left, and why it waits.

use std::sync::Arc;

use super::output::times;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node::Node;
use crate::model::node_info::PodState;
use crate::model::pod::Pod;
use crate::model::pod::diagnosis::{Diagnosis, our_reasons, scheduler_message};
use crate::model::tres_list::show_tres;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::unschedulable;
use crate::scheduling::why::Reason;

pub fn state<'a>(pod: &Pod, object: &'a PodObject) -> &'a str {
    if pod.deletion_timestamp.is_some() {
        return "Terminating";
    }
    let phase = object.status.phase.as_str();
    if phase == "Pending" && pod.node.is_some() { "Starting" } else { phase }
}

/// The TRES that the pod was given at its binding, or else what it asks for.
pub fn tres(cluster: &Cluster, pod: &Pod, object: &PodObject) -> String {
    if let Some(allocated) = object.annotation(keys::ALLOC_TRES) {
        return allocated.into();
    }
    let mut requested = cluster.catalog.name_amounts(&pod.amounts, &Node::default());
    requested.extend(pod.constraints().wants.iter().filter(|(_, amount)| *amount > 0).cloned());
    show_tres(requested.iter().map(|(tres, amount)| (tres, *amount)))
}

/// The time until the pod's own limit or, once it runs, the end of its reservation, whichever comes first.
pub fn time_left(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> String {
    let start = pod.started.unwrap_or(now).min(now);
    let end_by_limit = start.saturating_add(pod.limit);
    let due = TimedPod::new(pod, PodState::Bound, cluster.reservation_of(pod), now).due;
    let end = end_by_limit.min(due);
    times::duration(if end == NEVER { NEVER } else { end - now })
}

/// Why a pod waits, as every view gives it.
pub struct Waiting<'a> {
    /// Slurm's word for the reason, such as `Resources`.
    pub word: &'a str,
    pub text: String,
    /// `None` if the leader has not said why yet, or does not follow the pod. The text is then the scheduler's, or
    /// says that the pod has scheduling gates.
    pub reason: Option<Reason>,
}

pub fn waiting<'a>(cluster: &Cluster, pod: &Arc<Pod>, object: &'a PodObject) -> Waiting<'a> {
    if pod.constraints().gated && !pod.constraints().is_queued {
        let text = "it has scheduling gates, which whoever added them must remove".into();
        return Waiting { word: "SchedulingGated", text, reason: None };
    }
    // A scheduler's message does not tell a node that is too small from one that is full.
    let never_fits = || unschedulable::never_fits(cluster, pod).map(Reason::from);
    match Reason::on(object).or_else(never_fits) {
        Some(reason) => {
            Waiting { word: reason.refusal.reason(), text: reason.refusal.to_string(), reason: Some(reason) }
        }
        None => {
            Waiting { word: schedulers_word(object), text: scheduler_message(object).into(), reason: None }
        }
    }
}

/// Slurm's word for what the scheduler last said.
fn schedulers_word(object: &PodObject) -> &str {
    let Some(condition) = object.condition("PodScheduled") else { return "None" };
    let mut words: Vec<_> = our_reasons(scheduler_message(object)).collect();
    if Diagnosis::of(object).lacks_room {
        words.push("Resources");
    }
    // Prefer any other reason to these two, which are about nodes that the pod could never use.
    let best = words.into_iter().min_by_key(|word| ["BadConstraints", "PartitionConfig"].contains(word));
    best.unwrap_or(if condition.reason == "Unschedulable" { "BadConstraints" } else { &condition.reason })
}
