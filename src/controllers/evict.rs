//! Evicts one pod. The eviction is announced in an Event, gives a grace period, and goes through the Eviction
//! API. If that still refuses at the eviction's deadline, the pod is deleted instead.
//!
//! Each eviction has a task of its own, so one that hangs delays no other.

use std::sync::Arc;

use kube::Api;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use tokio::sync::Semaphore;

use super::while_leading;
use crate::api::objects::PodObject;
use crate::cache::Cache;
use crate::parse::time;
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::{is_stale, succeeded};
use crate::scheduling::evictions::{Cause, Eviction};

/// Limits the evictions in flight. It allows enough to clear a large booking in seconds, and few enough not
/// to flood the API server.
static IN_FLIGHT: Semaphore = Semaphore::const_new(32);

pub fn announce(ctx: &Context, Eviction { pod, cause, at, .. }: &Eviction) {
    let when = if *at > now() { format!("at {}", time::show(*at)) } else { "now".into() };
    ctx.recorder.post(
        NewEvent::warning("EvictionPlanned", format!("the pod will be evicted {when}: {cause}"))
            .about_pod(pod),
    );
}

/// Starts the eviction in a task of its own, unless the pod is being evicted already.
pub fn begin(ctx: &Arc<Context>, cache: &mut Cache, eviction: Eviction) {
    if cache.begin_eviction(&eviction) {
        let (ctx, term) = (ctx.clone(), cache.leadership().lease().term);
        tokio::spawn(async move {
            let _turn = IN_FLIGHT.acquire().await;
            while_leading(&ctx, term, carry_out(&ctx, &eviction)).await;
            ctx.lock().end_eviction(&eviction.pod.uid);
        });
    }
}

async fn carry_out(ctx: &Context, eviction @ Eviction { pod, cause, deadline, .. }: &Eviction) {
    let grace = eviction.grace_at(ctx.lock().cluster(), now());
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    let options = DeleteParams {
        grace_period_seconds: grace.try_into().ok(),
        preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
        ..DeleteParams::default()
    };
    let is_evicted = if matches!(cause, Cause::System { .. }) {
        // When the victim has this reason, the system pod's scheduler waits for it to go, and does not look
        // for more victims.
        delete(&api, eviction, "PreemptionByScheduler", &options).await
    } else {
        let params = EvictParams { delete_options: Some(options.clone()), ..EvictParams::default() };
        match api.evict(&pod.name, &params).await {
            asked if is_stale(&asked) => false,
            Err(_) if now() >= *deadline => delete(&api, eviction, "EvictionByGresOperator", &options).await,
            Err(kube::Error::Api(status)) if is_disruption_budget(&status) => {
                ctx.lock().note_disruption_budget(&pod.uid);
                false
            }
            asked => succeeded("evict a pod", &asked),
        }
    };
    if is_evicted {
        tracing::info!(namespace = %pod.namespace, pod = %pod.name, %cause, "evicted a pod");
        ctx.metrics.evicted(cause.name());
        ctx.lock().note_evicted(&pod.uid, grace);
        ctx.recorder
            .post(NewEvent::warning("Evicted", format!("the pod was evicted: {cause}")).about_pod(pod));
    }
}

/// Whether a PodDisruptionBudget refused the eviction. The status code cannot tell: a busy API server also
/// answers 429, and a failing webhook 500, and neither is a reason to choose another victim.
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
