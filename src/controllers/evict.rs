//! Evicts one pod: announced, graceful, and through the Eviction API until the deadline.
//!
//! Each eviction has a task of its own, so one that hangs delays no other.

use std::sync::Arc;

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::events::Notice;
use super::{succeeded, while_leading};
use crate::api::objects::PodObject;
use crate::grammar::time;
use crate::operator::{Operator, now};
use crate::rules::evictions::{Cause, Eviction};
use crate::state::State;

/// Enough to clear a large booking in seconds, and few enough not to flood the API server.
static IN_FLIGHT: Semaphore = Semaphore::const_new(32);

pub fn announce(operator: &Operator, Eviction { pod, cause, at, .. }: &Eviction) {
    let when = if *at > now() { format!("at {}", time::show(*at)) } else { "now".into() };
    operator.outbox.post(Notice::to_pod(
        pod,
        true,
        "EvictionPlanned",
        format!("the pod will be evicted {when}: {cause}"),
    ));
}

/// Does nothing if the pod is being evicted already.
pub fn begin(operator: &Arc<Operator>, state: &mut State, eviction: Eviction) {
    if state.evicting.insert(eviction.pod.uid.clone()) {
        let (operator, term) = (operator.clone(), state.authority.lease.term);
        tokio::spawn(async move {
            let _turn = IN_FLIGHT.acquire().await;
            while_leading(&operator, term, carry_out(&operator, &eviction)).await;
            operator.lock().evicting.remove(&eviction.pod.uid);
        });
    }
}

async fn carry_out(operator: &Operator, eviction @ Eviction { pod, cause, deadline, .. }: &Eviction) {
    let grace = eviction.grace_at(&operator.lock().cluster, now());
    let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
    let options = DeleteParams {
        grace_period_seconds: grace.try_into().ok(),
        preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
        ..DeleteParams::default()
    };
    let is_evicted = if matches!(cause, Cause::System { .. }) {
        // With this reason on its victim, the other pod's scheduler waits for the room and looks for no more.
        delete(&api, eviction, "PreemptionByScheduler", &options).await
    } else {
        let request = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
        match api
            .create_subresource::<_, Value>("eviction", &pod.name, &PostParams::default(), &request)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => false,
            Err(_) if now() >= *deadline => delete(&api, eviction, "EvictionByGresOperator", &options).await,
            Err(kube::Error::Api(status)) if is_disruption_budget(&status) => {
                operator.lock().shielded.insert(pod.uid.clone());
                false
            }
            asked => succeeded("evict a pod", &asked),
        }
    };
    if is_evicted {
        tracing::info!(namespace = %pod.namespace, pod = %pod.name, %cause, "evicted a pod");
        operator.metrics.evicted(cause.name());
        operator.lock().expect_departure(&pod.uid, now().saturating_add(grace));
        operator.outbox.post(Notice::to_pod(pod, true, "Evicted", format!("the pod was evicted: {cause}")));
    }
}

/// A busy API server also answers 429, and a failing webhook 500. Those are no reason to choose another pod.
fn is_disruption_budget(status: &kube::core::Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "DisruptionBudget")
        || status.message.contains("more than one PodDisruptionBudget")
}

async fn delete(
    api: &Api<PodObject>,
    Eviction { pod, cause, .. }: &Eviction,
    reason: &str,
    options: &DeleteParams,
) -> bool {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": cause.to_string(),
        "lastTransitionTime": time::show(now()),
    });
    let patch =
        Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}));
    succeeded("mark a pod as disrupted", &api.patch_status(&pod.name, &PatchParams::default(), &patch).await)
        && succeeded("delete a pod", &api.delete(&pod.name, options).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disruption_budget_is_taken_for_one() {
        let cases = [
            (json!({"code": 429, "details": {"causes": [{"reason": "DisruptionBudget"}]}}), true),
            (
                json!({"code": 500, "message": "This pod has more than one PodDisruptionBudget, which..."}),
                true,
            ),
            (json!({"code": 429, "message": "Too many requests, please try again later."}), false),
            (json!({"code": 500, "message": "Internal error occurred: failed calling webhook"}), false),
        ];
        for (status, expected) in cases {
            assert_eq!(
                is_disruption_budget(&serde_json::from_value(status.clone()).unwrap()),
                expected,
                "{status}"
            );
        }
    }
}
