//! The binding webhook, which has the last word on where a pod runs, whichever scheduler asks.
//!
//! It also sees the other two ways in which a pod comes to use part of a node: a `nodeName` at
//! creation, and a resize.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Binding;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::review::{Approval, Decision, Request};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::cache::Cache;
use crate::cache::denial::Denial;
use crate::model::node::Health;
use crate::model::pod::Pod;
use crate::parse::{Invalid, Name, is_object_name, quoted};
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::endpoint::{Mode, WATCH_LEAD};
use crate::runtime::writes::free_claims;

/// The longest wait for our watch to show a claim's allocation, and for the write that frees one. Both
/// together must fit in the 2.5 s that a follower gives the leader to answer.
const CLAIM_WAIT: Duration = Duration::from_secs(1);

/// How long a gang's binding waits for those of its fellows. The API server gives this webhook 10 s.
const BARRIER: Duration = Duration::from_secs(7);

/// How much longer than usual the leader may take to answer this request.
pub fn extra_wait(ctx: &Context, request: &Request) -> Duration {
    let uid = request.object::<Binding>().ok().and_then(|binding| binding.metadata.uid);
    let is_of_gang = uid.is_some_and(|uid| ctx.lock().pod(&uid).is_some_and(|pod| pod.gang.is_some()));
    if is_of_gang { BARRIER } else { Duration::ZERO }
}

pub async fn review(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    if mode == Mode::WithLeader {
        if !ctx.leads().await {
            return Err(Denial::NeedsLeader);
        }
        if !request.dry_run {
            ctx.flag_lease().await;
        }
    }
    match (request.kind.kind.as_str(), request.sub_resource.as_str()) {
        ("Binding", _) => bind(ctx, request, mode).await,
        ("Pod", "resize") => resize(ctx, request),
        ("Pod", "") => create(ctx, request),
        _ => Err(request.wrong_kind()),
    }
}

async fn bind(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    let original: Binding = request.object()?;
    let meta = &original.metadata;
    check_copied_keys(meta)?;
    let node =
        Name::from(original.target.name.as_deref().ok_or_else(|| Invalid::new("target.name", "is missing"))?);
    let name = meta.name.as_deref().unwrap_or_default();
    let cached = meta
        .uid
        .as_ref()
        .and_then(|uid| ctx.lock().pod(uid).cloned())
        .filter(|pod| pod.namespace == request.namespace && pod.name == name);
    let pod = match cached {
        Some(pod) => pod,
        None => read_pod(ctx, &request.namespace, name).await?,
    };
    if pod.node.is_some() {
        return Err(Denial::Refused("the pod already has a node".into()));
    }
    // The scheduler's watches may be ahead of ours, and have shown it a new node or a pod's end. So if we see
    // no room, we give our own watches a moment.
    let has_room = |cache: &mut Cache| {
        cache.cluster().node_info(&node).is_some_and(|node_info| {
            node_info.node.health != Health::Absent
                && node_info.would_reject(&pod).is_none()
                && node_info.taken_port(&pod).is_none()
        })
    };
    ctx.wait_until(WATCH_LEAD, has_room).await;
    // With no leader, a pod with GPUs is refused anyway. And so much time may have gone in asking for one that
    // the API server binds the pod without our answer, so its claims must be left alone.
    let may_write = mode == Mode::WithLeader && !request.dry_run;
    if mode == Mode::WithLeader {
        // A scheduler allocates the pod's claims just before it binds.
        ctx.wait_until(CLAIM_WAIT, |cache| !cache.awaits_allocation(&pod, &node)).await;
    }
    if may_write {
        drop_stale_extended_claim(ctx, &pod, &node).await?;
        if pod.gang.is_some() && !ctx.wait_until(BARRIER, |cache| cache.reach_barrier(&pod, &node)).await {
            // The pod then has no turn, and is refused below.
            ctx.lock().give_up_on_gang(&pod.uid);
        }
    }
    let outcome = {
        let mut cache = ctx.lock();
        let placement = cache.approve_binding(pod.clone(), &node, request.dry_run);
        placement.map(|placement| (placement.binding_annotations(cache.cluster(), &node), placement))
    };
    if outcome.is_err() && may_write {
        // Free the pod's devices before we answer. On our refusal, the scheduler deletes a claim that it made
        // for extended resources, and a deletion does not wake the pods that wait for those devices.
        let claims = ctx.lock().claims_to_free(Some(&pod.uid));
        let _ = tokio::time::timeout(CLAIM_WAIT, free_claims(ctx, claims)).await;
    }
    if let Err(Denial::Unfit(refusal)) = &outcome
        && !request.dry_run
    {
        ctx.count_refusal(&pod.uid, refusal.reason());
    }
    let (annotations, placement) = outcome?;
    if !request.dry_run {
        if pod.constraints().ours {
            ctx.metrics.waited(now() - pod.created);
        }
        for tier in &placement.pod.constraints().tiers {
            ctx.metrics.picked(tier);
        }
    }
    let mut binding = original.clone();
    let meta = &mut binding.metadata;
    // Without a UID, the approval could be spent on another pod of the same name.
    meta.uid.get_or_insert_with(|| placement.pod.uid.to_string());
    for copied in meta.annotations.iter_mut().chain(&mut meta.labels) {
        copied.retain(|key, _| !keys::is_ours(key));
    }
    if !annotations.is_empty() {
        meta.annotations.get_or_insert_default().extend(annotations);
    }
    Ok(Approval::changing(&json!(original), &json!(binding)))
}

/// Takes out of the pod's status a claim for extended resources that an earlier, refused binding left there.
async fn drop_stale_extended_claim(ctx: &Context, pod: &Pod, node: &str) -> kube::Result<()> {
    if !ctx.lock().has_stale_extended_claim(pod, node) {
        return Ok(());
    }
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": null}});
    let pods = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    pods.patch_status(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

/// Refuses a binding that carries our keys, because the API server copies a binding's annotations and labels
/// to the pod. The keys that we set at binding may pass, since they are worked out afresh.
fn check_copied_keys(meta: &ObjectMeta) -> Result<(), Invalid> {
    let mut copied = meta.annotations.iter().chain(&meta.labels).flatten().map(|(key, _)| key.as_str());
    match copied.find(|key| keys::is_ours(key) && !keys::is_set_at_binding(key)) {
        Some(key) => Err(Invalid::new("metadata", format!("a binding cannot set {}", quoted(key)))),
        None => Ok(()),
    }
}

/// Reads a pod that is not in the cache from the API server. Our watch may be behind the scheduler's.
async fn read_pod(ctx: &Context, namespace: &str, name: &str) -> Result<Arc<Pod>, Denial> {
    let pods = Api::<PodObject>::namespaced(ctx.client.clone(), namespace);
    let found =
        if is_object_name(namespace) && is_object_name(name) { pods.get_opt(name).await? } else { None };
    let object =
        found.ok_or_else(|| Invalid::new("metadata.name", format!("there is no pod {}", quoted(name))))?;
    Ok(Arc::new(ctx.lock().cluster().parse_pod(&object)))
}

fn create(ctx: &Context, request: &Request) -> Decision {
    let pod = request.object()?;
    ctx.lock().approve_creation(&pod, &request.user_info, request.run())?;
    Ok(Approval::default())
}

fn resize(ctx: &Context, request: &Request) -> Decision {
    let new = request.object()?;
    let old = request.old_object()?.ok_or_else(|| Invalid::new("request.oldObject", "is missing"))?;
    ctx.lock().approve_resize(&request.namespace, &old, &new, request.run())?;
    Ok(Approval::default())
}
