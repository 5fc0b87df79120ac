//! Evicts pods. An eviction is announced in an Event, gives a grace period, and goes through the Eviction
//! API. If that still refuses at the eviction's deadline, the pod is deleted instead. A pod of a Job or a gang is
//! [marked](crate::model::pod::mark) first.
//!
//! Each gang and each other pod has a task of its own, so an eviction that hangs delays no other workload's.

mod marks;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use kube::Api;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use tokio::sync::Semaphore;

use super::controller::while_leading;
use crate::api::objects::PodObject;
use crate::cache::Cache;
use crate::parse::Name;
use crate::parse::time::{self, Time};
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::{is_stale, succeeded};
use crate::scheduling::evictions::{Cause, Eviction};

/// Limits the evictions in flight. It allows enough to clear a large reservation in seconds, and few enough not
/// to flood the API server.
static IN_FLIGHT: Semaphore = Semaphore::const_new(32);
/// Limits the workloads that are being evicted. Otherwise the marks of thousands of pods would go before any eviction.
static WORKLOADS: Semaphore = Semaphore::const_new(32);

pub fn announce(ctx: &Context, Eviction { pod, cause, at, .. }: &Eviction) {
    let when = if *at > now() { format!("at {}", time::show(*at)) } else { "now".into() };
    let message = format!("the pod will be evicted {when}: {cause}");
    ctx.recorder.post(NewEvent::warning("EvictionPlanned", message).about_pod(pod));
}

/// Starts the evictions of those pods that are not being evicted already.
pub fn begin(ctx: &Arc<Context>, cache: &mut Cache, evictions: Vec<Eviction>) {
    let mut by_workload = HashMap::<Name, Vec<Eviction>>::new();
    for eviction in evictions {
        if cache.begin_eviction(&eviction) {
            let key = eviction.pod.gang.as_ref().map_or(&eviction.pod.uid, |membership| &membership.key);
            by_workload.entry(key.clone()).or_default().push(eviction);
        }
    }
    let term = cache.leadership().lease().term;
    for evictions in by_workload.into_values() {
        let ctx = ctx.clone();
        tokio::spawn(async move {
            while_leading(&ctx, term, evict_workload(&ctx, &evictions)).await;
            let mut cache = ctx.lock();
            for eviction in &evictions {
                cache.end_eviction(&eviction.pod.uid);
            }
        });
    }
}

/// Starts to remove the marks that no eviction has followed.
pub fn begin_unmarking(ctx: &Arc<Context>, cache: &mut Cache) {
    let term = cache.leadership().lease().term;
    for pod in cache.pods_to_unmark() {
        cache.begin_unmarking(&pod.uid);
        let ctx = ctx.clone();
        tokio::spawn(async move {
            while_leading(&ctx, term, in_turn(marks::remove(&ctx, &pod))).await;
            ctx.lock().end_eviction(&pod.uid);
        });
    }
}

async fn in_turn<T>(calls: impl Future<Output = T>) -> T {
    let _permit = IN_FLIGHT.acquire().await;
    calls.await
}

/// Evicts one pod, or members of one gang. All the marks are written before any pod is told to stop.
async fn evict_workload(ctx: &Context, evictions: &[Eviction]) {
    let began = now();
    let _permit = WORKLOADS.acquire().await;
    let new_marks = ctx.lock().marks_for(evictions.iter().map(|eviction| &eviction.pod));
    let written = join_all(new_marks.iter().map(|mark| in_turn(marks::write(ctx, mark)))).await;
    // A pod that cannot be marked must still leave by its deadline.
    let are_marked = !written.contains(&false);
    let due = evictions.iter().filter(|eviction| are_marked || now() >= eviction.deadline);
    let evicted = join_all(due.map(|eviction| in_turn(carry_out(ctx, eviction, began)))).await;
    if evicted.contains(&true) {
        return;
    }
    // The next pass unmarks the rest of a gang, unless an eviction of theirs has begun by then.
    let pods = evictions.iter().map(|eviction| &eviction.pod);
    let staying =
        pods.filter(|pod| pod.needs_mark() && ctx.lock().cluster().gangs.being_evicted_since(pod).is_none());
    join_all(staying.map(|pod| in_turn(marks::remove(ctx, pod)))).await;
}

/// Says whether the pod is going.
async fn carry_out(ctx: &Context, eviction: &Eviction, began: Time) -> bool {
    let Eviction { pod, cause, .. } = eviction;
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
        evict_or_delete(ctx, &api, eviction, &options, began).await
    };
    if is_evicted {
        tracing::info!(namespace = %pod.namespace, pod = %pod.name, %cause, "evicted a pod");
        ctx.metrics.evicted(cause.name());
        ctx.lock().note_evicted(&pod.uid, grace);
        let message = format!("the pod was evicted: {cause}");
        ctx.recorder.post(NewEvent::warning("Evicted", message).about_pod(pod));
    }
    is_evicted
}

/// Asks the Eviction API, and deletes the pod if that fails at or after the deadline. Says whether the pod is going.
///
/// A PodDisruptionBudget is obeyed if the eviction `began` before the deadline, however long it has waited for others.
async fn evict_or_delete(
    ctx: &Context,
    api: &Api<PodObject>,
    eviction: &Eviction,
    options: &DeleteParams,
    began: Time,
) -> bool {
    let params = EvictParams { delete_options: Some(options.clone()), ..EvictParams::default() };
    let result = api.evict(&eviction.pod.name, &params).await;
    if is_stale(&result) {
        return false;
    }
    if let Err(kube::Error::Api(status)) = &result
        && is_disruption_budget(status)
        && began < eviction.deadline
    {
        ctx.lock().note_disruption_budget(&eviction.pod.uid);
        return false;
    }
    if result.is_err() && now() >= eviction.deadline {
        return delete(api, eviction, "EvictionByGresOperator", options).await;
    }
    succeeded("evict a pod", &result)
}

/// Whether a PodDisruptionBudget refused the eviction. The status code cannot tell: a busy API server also
/// answers 429, and a failing webhook 500, and neither is a reason to choose another victim.
fn is_disruption_budget(status: &kube::core::Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "DisruptionBudget")
        || status.message.contains("more than one PodDisruptionBudget")
}

/// Marks the pod as disrupted, as the Eviction API would, and deletes it. Says whether both succeeded.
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
    let marked = api.patch_status(&pod.name, &PatchParams::default(), &patch).await;
    if !succeeded("mark a pod as disrupted", &marked) {
        return false;
    }
    succeeded("delete a pod", &api.delete(&pod.name, options).await)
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
