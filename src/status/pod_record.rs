//! What is said of a pod that has ended: in the operator's log, and by `explain`.

use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::tres_list::show_tres;
use crate::parse::Name;
use crate::parse::time::{Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::exceeded::minutes;
use crate::quota::rate;

#[derive(Clone, Debug, PartialEq)]
pub struct PodRecord {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
    pub user: Name,
    pub node: Name,
    pub reservation: Name,
    /// The policies that the pod was charged to, with commas between.
    pub policies: String,
    pub tres: String,
    pub start: Time,
    pub end: Time,
    /// TRES-minutes, in the form of `tres`.
    pub charge: String,
    /// Slurm's word for how the pod ended.
    pub state: &'static str,
}

impl PodRecord {
    /// `None` unless the pod was given its node under our rules. There is no `object` if the pod was deleted before
    /// it had finished.
    pub fn of(cluster: &Cluster, pod: &Pod, object: Option<&PodObject>, end: Time) -> Option<Self> {
        if !pod.is_approved {
            return None;
        }
        let node = pod.node.clone()?;
        let start = pod.bound?;
        let end = end.max(start);
        let tres = match object.and_then(|object| object.annotation(keys::ALLOC_TRES)) {
            Some(annotation) => annotation.to_owned(),
            None => tres_on(cluster, pod, &node),
        };
        let charges: Vec<_> = tres.split(',').filter_map(|entry| charge_for(entry, end - start)).collect();
        Some(Self {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            user: pod.user.clone(),
            reservation: pod.inside.clone().unwrap_or_default(),
            policies: pod.charge.as_ref().map(|charge| charge.policies.join(",")).unwrap_or_default(),
            charge: charges.join(","),
            state: state(cluster, pod, object),
            node,
            tres,
            start,
            end,
        })
    }
}

/// The pod's rate on this node, in the form of its annotation.
fn tres_on(cluster: &Cluster, pod: &Pod, node: &Name) -> String {
    let node = cluster.node_info(node).map(|node_info| node_info.node.clone()).unwrap_or_default();
    let rate = rate::as_shown(cluster, pod, &node);
    show_tres(rate.iter().map(|(tres, amount)| (tres, *amount)))
}

/// Turns one entry of a rate into TRES-minutes. For example, `gpu=2` for 90 seconds is `gpu=3`.
fn charge_for(entry: &str, seconds: Seconds) -> Option<String> {
    let (name, amount) = entry.split_once('=')?;
    let tres = Tres::parse(name).ok()?;
    let amount = tres.amount(amount).ok()?;
    Some(format!("{name}={}", minutes(&tres, i128::from(amount) * i128::from(seconds))))
}

fn state(cluster: &Cluster, pod: &Pod, object: Option<&PodObject>) -> &'static str {
    let Some(object) = object else {
        let node_info = pod.node.as_ref().and_then(|node| cluster.node_info(node));
        let has_lost_node = node_info.is_none_or(|node_info| node_info.node.is_down());
        return if has_lost_node { "NODE_FAIL" } else { "CANCELLED" };
    };
    let status = &object.status;
    if status.reason == "DeadlineExceeded" {
        return "TIMEOUT";
    }
    if let Some(disruption) = object.condition("DisruptionTarget")
        && disruption.status == "True"
    {
        return match disruption.reason.as_str() {
            "PreemptionByScheduler" | "EvictionByEvictionAPI" | "EvictionByGresOperator" => "PREEMPTED",
            _ => "NODE_FAIL",
        };
    }
    if pod.deletion_timestamp.is_some() {
        "CANCELLED"
    } else if status.phase == "Succeeded" {
        "COMPLETED"
    } else if status.container_statuses.iter().any(|container| container.state.is_out_of_memory()) {
        "OUT_OF_MEMORY"
    } else {
        "FAILED"
    }
}
