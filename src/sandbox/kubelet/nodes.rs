//! Makes a node Ready, or NotReady if it is labelled as down.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::persist;
use crate::api::objects::NodeObject;
use crate::rules::Amounts;
use crate::rules::amounts::PODS;

const DOWN: &str = "sandbox.gres.dev/down";
const HOSTNAME: &str = "kubernetes.io/hostname";
const DEFAULT_PODS: i64 = 110;

fn is_down(node: &NodeObject) -> bool {
    node.labels().get(DOWN).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// What the node has for pods, if it is up.
pub fn room(node: &NodeObject) -> Option<Amounts> {
    let mut room = Amounts::parse(&node.status.allocatable);
    if !node.status.allocatable.contains_key(PODS) {
        room.set(PODS, DEFAULT_PODS);
    }
    (!is_down(node)).then_some(room)
}

/// The write that brings the node's status up to date, if it needs one.
pub fn report(client: &Client, node: &NodeObject) -> Option<impl Future<Output = ()> + use<>> {
    let (ready, reason) = if is_down(node) { ("False", "KubeletNotReady") } else { ("True", "KubeletReady") };
    let allocatable = &node.status.allocatable;
    let is_reported = node
        .status
        .conditions
        .iter()
        .any(|condition| condition.type_ == "Ready" && condition.status == ready);
    if allocatable.is_empty() || (is_reported && allocatable.contains_key(PODS)) {
        return None;
    }
    let now = crate::grammar::time::show(crate::operator::now());
    let condition = json!({"type": "Ready", "status": ready, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now});
    // A later version brings an event of its own, so a conflict needs no retry.
    let mut patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "status": {"conditions": [condition]}});
    if !allocatable.contains_key(PODS) {
        patch["status"]["allocatable"] = json!({PODS: DEFAULT_PODS.to_string()});
    }
    if !node.labels().contains_key(HOSTNAME) && node.name_any().len() <= 63 {
        patch["metadata"]["labels"] = json!({HOSTNAME: node.name_any()});
    }
    let (api, name, patch) =
        (Api::<NodeObject>::all(client.clone()), node.name_any(), Patch::Strategic(patch));
    Some(async move {
        let params = PatchParams::default();
        persist(|| api.patch_status(&name, &params, &patch)).await;
    })
}
