//! Evicts one pod: announced, graceful, and through the Eviction API until the deadline.

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use super::events::Notice;
use super::succeeded;
use crate::api::objects::PodObject;
use crate::grammar::time;
use crate::operator::{Operator, now};
use crate::rules::evictions::Eviction;

pub async fn announce(operator: &Operator, Eviction { pod, cause, at, .. }: &Eviction) {
    let when = if *at > now() { format!("at {}", time::show(*at)) } else { "now".into() };
    Notice::to_pod(pod, true, "EvictionPlanned", format!("the pod will be evicted {when}: {cause}"))
        .publish(operator)
        .await;
}

/// Says whether the pod is on its way out.
pub async fn carry_out(operator: &Operator, Eviction { pod, cause, deadline, .. }: &Eviction) -> bool {
    let grace = {
        let state = operator.lock();
        if !state.authority.leads() {
            return false;
        }
        state.cluster.eviction_grace(pod)
    };
    let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
    let options = DeleteParams {
        grace_period_seconds: grace.try_into().ok(),
        preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
        ..DeleteParams::default()
    };
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
    let asked =
        api.create_subresource::<_, Value>("eviction", &pod.name, &PostParams::default(), &eviction).await;
    // A disruption budget answers 429, and two that overlap answer 500.
    let is_evicted = match &asked {
        Err(kube::Error::Api(status)) if [429, 500].contains(&status.code) && now() < *deadline => {
            operator.lock().shielded.insert(pod.uid.clone());
            false
        }
        Err(kube::Error::Api(status)) if [429, 500].contains(&status.code) => {
            let condition = json!({
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "EvictionByGresOperator",
                "message": cause.to_string(),
                "lastTransitionTime": time::show(now()),
            });
            let patch = Patch::Strategic(
                json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}),
            );
            succeeded(
                "mark a pod as disrupted",
                &api.patch_status(&pod.name, &PatchParams::default(), &patch).await,
            ) && succeeded("delete a pod", &api.delete(&pod.name, &options).await)
        }
        asked => succeeded("evict a pod", asked),
    };
    if is_evicted {
        tracing::info!(namespace = %pod.namespace, pod = %pod.name, %cause, "evicted a pod");
        operator.metrics.evicted(cause.name());
        operator.lock().expect_departure(&pod.uid, now().saturating_add(grace));
        Notice::to_pod(pod, true, "Evicted", format!("the pod was evicted: {cause}")).publish(operator).await;
    }
    is_evicted
}
