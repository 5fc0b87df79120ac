//! Every change as a watch would show it, in JSON, for a checker that shares no code with the rules.
//!
//! Four kinds are no part of Kubernetes. `Plans` has the planned starts that the leader publishes, `Warned` a warning
//! at a pod's creation, `Told` a reason that a waiting pod was given, and `Handover` a change of leader.

use serde_json::{Value, json};

use crate::api::objects::PodObject;
use crate::parse::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Time,
    pub object: Value,
    pub is_gone: bool,
}

/// Keeps nothing, and builds no object, until [`Self::begin`] is called.
#[derive(Default)]
pub(super) struct History(Option<Vec<Entry>>);

impl History {
    pub fn begin(&mut self) {
        self.0.get_or_insert_default();
    }

    pub fn take(&mut self) -> Vec<Entry> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn changed(&mut self, at: Time, object: impl FnOnce() -> Value) {
        if let Some(entries) = &mut self.0 {
            entries.push(Entry { at, object: object(), is_gone: false });
        }
    }

    pub fn gone(&mut self, at: Time, object: impl FnOnce() -> Value) {
        if let Some(entries) = &mut self.0 {
            entries.push(Entry { at, object: object(), is_gone: true });
        }
    }
}

pub(super) fn named(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "metadata": {"name": name}})
}

/// A pod in full. A [`PodObject`] serializes only the fields that admission may change.
pub(super) fn pod_json(pod: &PodObject) -> Value {
    let mut object = json!(pod);
    object["kind"] = "Pod".into();
    complete_spec(&mut object["spec"], pod);
    object["status"] = status_json(pod);
    object
}

fn complete_spec(spec: &mut Value, pod: &PodObject) {
    spec["nodeName"] = json!(pod.spec.node_name);
    spec["nodeSelector"] = json!(pod.spec.node_selector);
    spec["priority"] = pod.spec.priority.into();
    for (index, volume) in pod.spec.volumes.iter().flatten().enumerate() {
        spec["volumes"][index]["persistentVolumeClaim"] = json!(volume.persistent_volume_claim);
    }
    for (index, container) in pod.spec.containers.iter().enumerate() {
        let ports = container.ports.iter().map(|port| json!({"hostPort": port.host_port}));
        spec["containers"][index]["ports"] = ports.collect();
    }
    if pod.spec.pod_affinity().next().is_some() {
        spec["affinity"]["podAffinity"] = json!({});
    }
    if pod.spec.anti_affinity().next().is_some() {
        spec["affinity"]["podAntiAffinity"] = json!({});
    }
    let claims = pod.spec.resource_claims.iter();
    spec["resourceClaims"] = claims
        .map(|claim| json!({"resourceClaimTemplateName": claim.resource_claim_template_name}))
        .collect();
}

fn status_json(pod: &PodObject) -> Value {
    let status = &pod.status;
    let conditions = status.conditions.iter().map(|condition| {
        let changed_at = &condition.last_transition_time;
        json!({"type": condition.type_, "status": condition.status, "lastTransitionTime": changed_at})
    });
    let claims = status.resource_claim_statuses.iter();
    let claims = claims.map(|claim| json!({"resourceClaimName": claim.resource_claim_name}));
    let extended_claim = status.extended_resource_claim_status.as_ref();
    let extended_claim = extended_claim.map(|claim| json!({"resourceClaimName": claim.resource_claim_name}));
    json!({
        "phase": status.phase,
        "reason": status.reason,
        "startTime": status.start_time,
        "conditions": Value::from_iter(conditions),
        "resourceClaimStatuses": Value::from_iter(claims),
        "extendedResourceClaimStatus": extended_claim,
    })
}
