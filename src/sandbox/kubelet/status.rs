//! The statuses that a kubelet writes for a pod, as strategic merge patches.
//!
//! They follow the kubelet of Kubernetes 1.34.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::api::objects::{Container, PodObject};
use crate::parse::time;
use crate::runtime::clock::now;

/// How a running pod ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Deleted,
    DeadlineExceeded,
    Completed,
    /// Its containers exit with 1.
    Error,
    /// By the kubelet, for node pressure.
    Evicted,
    /// The runtime no longer knows its containers, so they have no `finishedAt`.
    Lost,
}

/// The conditions that say whether a pod is ready. `status` is `True` or `False`.
fn readiness_conditions(status: &str) -> Vec<Value> {
    let at = time::show(now());
    let condition = |type_| json!({"type": type_, "status": status, "lastTransitionTime": at});
    ["PodReadyToStartContainers", "ContainersReady", "Ready"].map(condition).into()
}

fn container(container: &Container, state: &Value) -> Value {
    let is_running = state["running"].is_object();
    // `resources` is there because the API server allows a resize only if the pod's status reports it.
    json!({
        "name": container.name, "image": "simulated", "imageID": "", "restartCount": 0,
        "ready": is_running, "started": is_running, "state": state, "resources": {},
    })
}

/// Sidecars share the state of the main containers. Other init containers finished as the pod started.
fn with_containers(mut status: Value, pod: &PodObject, state: &Value, started: &Value) -> Value {
    let done = json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started, "finishedAt": started}});
    status["containerStatuses"] = pod.spec.containers.iter().map(|main| container(main, state)).collect();
    if !pod.spec.init_containers.is_empty() {
        let state_of = |init: &Container| if init.restart_policy.is_some() { state } else { &done };
        status["initContainerStatuses"] =
            pod.spec.init_containers.iter().map(|init| container(init, state_of(init))).collect();
    }
    status
}

fn start_time(pod: &PodObject) -> Value {
    pod.status.start_time.as_ref().map_or_else(|| json!(time::show(now())), |at| json!(at))
}

/// A pod that was accepted, and whose claims cannot be prepared yet.
pub fn held(pod: &PodObject) -> Value {
    let creating = json!({"waiting": {"reason": "ContainerCreating"}});
    let containers: Vec<_> = pod.spec.containers.iter().map(|main| container(main, &creating)).collect();
    json!({"startTime": start_time(pod), "conditions": readiness_conditions("False"), "containerStatuses": containers})
}

/// `serial` counts the pods that have started, and gives this pod its address.
pub fn running(pod: &PodObject, serial: u32) -> Value {
    // 198.18.0.0/15 is set aside for tests. Nothing listens there, and nothing is sent.
    let address = Ipv4Addr::from(u32::from(Ipv4Addr::new(198, 18, 0, 1)) + serial % 0x1_fffe);
    let at = json!(time::show(now()));
    let mut conditions = readiness_conditions("True");
    conditions.push(json!({"type": "Initialized", "status": "True", "lastTransitionTime": at}));
    if pod.condition("PodScheduled").is_none() {
        conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": at}));
    }
    let status = json!({
        "phase": "Running", "startTime": start_time(pod), "conditions": conditions,
        "podIP": address, "podIPs": [{"ip": address}],
    });
    with_containers(status, pod, &json!({"running": {"startedAt": at}}), &at)
}

/// A rejection wipes the conditions and the containers' statuses, even of a pod that ran before a reboot.
pub fn rejected(pod: &PodObject, reason: &str, cause: &str) -> Value {
    json!({
        "phase": "Failed", "reason": reason, "message": format!("Pod was rejected: {cause}"), "startTime": start_time(pod),
        "conditions": null, "containerStatuses": null, "initContainerStatuses": null, "podIP": null, "podIPs": null,
    })
}

pub fn ended(pod: &PodObject, end: End) -> Value {
    let started = json!(pod.status.start_time);
    let at = time::show(now());
    let exited = |code: i32, reason: &str| json!({"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": at});
    let terminated = match end {
        End::Completed => exited(0, "Completed"),
        End::Error => exited(1, "Error"),
        End::Deleted | End::DeadlineExceeded | End::Evicted => exited(137, "Error"),
        End::Lost => json!({
            "exitCode": 137, "reason": "ContainerStatusUnknown",
            "message": "The container could not be located when the pod was terminated",
        }),
    };
    let mut conditions = readiness_conditions("False");
    let mut status = match end {
        End::Completed => json!({"phase": "Succeeded"}),
        End::Deleted | End::Error | End::Lost => json!({"phase": "Failed"}),
        End::DeadlineExceeded => json!({
            "phase": "Failed", "reason": "DeadlineExceeded",
            "message": "Pod was active on the node longer than the specified deadline",
        }),
        End::Evicted => {
            conditions.push(
                json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "lastTransitionTime": at}),
            );
            json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory. "})
        }
    };
    status["conditions"] = conditions.into();
    with_containers(status, pod, &json!({"terminated": terminated}), &started)
}
