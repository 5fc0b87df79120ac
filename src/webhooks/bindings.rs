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
use crate::runtime::stray_claims::free_claims;
use crate::scheduling::fit::placement::Placement;

/// The longest wait for our watch to show a claim's allocation, and for the write that frees a claim. Both
/// together must fit in the 2.5 s that a follower gives the leader to answer.
const CLAIM_WAIT: Duration = Duration::from_secs(1);

/// How long a gang's binding waits for the bindings of the other members. The API server gives this webhook 10 s.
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
    check_copied_keys(&original.metadata)?;
    let target = original.target.name.as_deref().ok_or_else(|| Invalid::new("target.name", "is missing"))?;
    let node = Name::from(target);
    let pod = find_pod(ctx, &request.namespace, &original.metadata).await?;
    if pod.node.is_some() {
        return Err(Denial::Refused("the pod already has a node".into()));
    }
    // The scheduler's watches may be ahead of ours, and have shown it a new node or a pod's end. So if we see
    // no room, we give our own watches a moment.
    ctx.wait_until(WATCH_LEAD, |cache| has_room(cache, &pod, &node)).await;
    if mode == Mode::WithLeader {
        // A scheduler allocates the pod's claims just before it binds.
        ctx.wait_until(CLAIM_WAIT, |cache| !cache.awaits_allocation(&pod, &node)).await;
    }
    // With no leader, a pod with GPUs is refused anyway. And so much time may have gone in asking for a leader that
    // the API server binds the pod without our answer, so the pod's claims must be left alone.
    let may_write = mode == Mode::WithLeader && !request.dry_run;
    if may_write {
        drop_stale_extended_claim(ctx, &pod, &node).await?;
        await_gang(ctx, &pod, &node).await;
    }
    let outcome = approve(ctx, request, &pod, &node);
    if outcome.is_err() && may_write {
        // Free the pod's devices before we answer. On our refusal, the scheduler deletes a claim that it made
        // for extended resources, and a deletion does not wake the pods that wait for those devices.
        let claims = ctx.lock().claims_to_free(Some(&pod.uid));
        let _ = tokio::time::timeout(CLAIM_WAIT, free_claims(ctx, claims)).await;
    }
    if !request.dry_run {
        count_outcome(ctx, &pod, &outcome);
    }
    let binding = annotated(&original, outcome?);
    Ok(Approval::changing(&json!(original), &json!(binding)))
}

/// The pod that a binding is for.
async fn find_pod(ctx: &Context, namespace: &str, binding: &ObjectMeta) -> Result<Arc<Pod>, Denial> {
    let name = binding.name.as_deref().unwrap_or_default();
    let cached = binding.uid.as_ref().and_then(|uid| ctx.lock().pod(uid).cloned());
    match cached {
        Some(pod) if pod.namespace == namespace && pod.name == name => Ok(pod),
        _ => read_pod(ctx, namespace, name).await,
    }
}

fn has_room(cache: &Cache, pod: &Arc<Pod>, node: &str) -> bool {
    let Some(node_info) = cache.cluster().node_info(node) else { return false };
    node_info.node.health != Health::Absent
        && node_info.would_reject(pod).is_none()
        && node_info.taken_singleton(pod).is_none()
}

/// Holds the binding of a gang's member until the other members' bindings have come. If they do not, the gang loses
/// its turn, and so the pod will be refused.
async fn await_gang(ctx: &Context, pod: &Pod, node: &Name) {
    if pod.gang.is_none() {
        return;
    }
    let has_passed = ctx.wait_until(BARRIER, |cache| cache.reach_barrier(pod, node)).await;
    if !has_passed {
        ctx.lock().give_up_on_gang(&pod.uid);
    }
}

struct Approved {
    placement: Placement,
    /// What to write on the pod.
    annotations: Vec<(String, String)>,
}

fn approve(ctx: &Context, request: &Request, pod: &Arc<Pod>, node: &Name) -> Result<Approved, Denial> {
    let mut cache = ctx.lock();
    let placement = cache.approve_binding(pod.clone(), node, request.run())?;
    let annotations = placement.binding_annotations(cache.cluster(), node);
    Ok(Approved { placement, annotations })
}

/// Updates the metrics. This may lock the cache.
fn count_outcome(ctx: &Context, pod: &Pod, outcome: &Result<Approved, Denial>) {
    match outcome {
        Ok(Approved { placement, .. }) => {
            if pod.constraints().ours {
                ctx.metrics.waited(now() - pod.created);
            }
            for tier in &placement.pod.constraints().tiers {
                ctx.metrics.picked(tier);
            }
        }
        Err(Denial::Unfit(refusal)) => ctx.count_refusal(&pod.uid, refusal.reason()),
        Err(_) => {}
    }
}

/// The binding with our annotations, which the API server copies to the pod, in place of any keys of ours that it had.
fn annotated(original: &Binding, Approved { placement, annotations }: Approved) -> Binding {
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
    binding
}

/// Takes out of the pod's status a claim for extended resources that an earlier, refused binding left there.
async fn drop_stale_extended_claim(ctx: &Context, pod: &Pod, node: &str) -> kube::Result<()> {
    if !ctx.lock().has_stale_extended_claim(pod, node) {
        return Ok(());
    }
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": null}});
    let pods = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    pods.patch_status(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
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
