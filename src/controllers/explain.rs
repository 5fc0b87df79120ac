//! Tells waiting pods why they wait: in an annotation, which the plugin reads, and in an Event.
//!
//! It also reads where a pod's volumes can be reached, in the few cases where the scheduler cannot tell us.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::controller::Controller;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::model::pod::affinity::RequiredAffinity;
use crate::parse::digest;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::{each, is_stale, succeeded};
use crate::scheduling::queue::reasons::Notice;

#[derive(Default)]
pub struct Explain;

impl Controller for Explain {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let pods = ctx.lock().volumes_to_read();
        each(pods, |pod| read_volumes(ctx, pod)).await;
        let notices = ctx.lock().notices();
        each(notices, |notice| tell(ctx, notice)).await;
    }
}

async fn tell(ctx: &Context, Notice { pod, reason, message }: Notice) {
    let event_reason = reason.refusal.reason();
    ctx.count_refusal(&pod.uid, event_reason);
    let annotation = reason.to_annotation();
    let event = NewEvent::normal(event_reason, message).about_pod(&pod);
    if pod.constraints().reason == Some(digest(&annotation)) {
        event.publish(&ctx.client).await;
    } else {
        annotate(ctx, &pod, &annotation, &reason.refusal.to_string()).await;
        event.publish_as_newest(&ctx.client).await;
    }
}

/// Writes the reason on the pod. A pod behind our gate also carries its reason in `words`.
async fn annotate(ctx: &Context, pod: &Pod, annotation: &str, words: &str) {
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    if pod.constraints().is_queued
        && let Some(patch) = patch_for_gated(pod, annotation, words)
        && api.patch(&pod.name, &PatchParams::default(), &patch).await.is_ok()
    {
        return;
    }
    let patch =
        Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": {keys::REASON: annotation}}}));
    let result = api.patch(&pod.name, &PatchParams::default(), &patch).await;
    if !succeeded("say why a pod waits", &result) && !is_stale(&result) {
        ctx.lock().forget_notice(&pod.uid);
    }
}

/// Lifting the gate removes the annotation with the words. This patch's `remove` then fails, so the words are never
/// put back.
fn patch_for_gated(pod: &Pod, annotation: &str, words: &str) -> Option<Patch<()>> {
    let path = |key: &str| format!("/metadata/annotations/{}", key.replace('/', "~1"));
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": pod.uid},
        {"op": "remove", "path": path(keys::QUEUED)},
        {"op": "add", "path": path(keys::QUEUED), "value": words},
        {"op": "add", "path": path(keys::REASON), "value": annotation},
    ]);
    serde_json::from_value(operations).ok().map(Patch::Json)
}

async fn read_volumes(ctx: &Context, pod: Arc<Pod>) {
    let result = volume_affinities(ctx, &pod).await;
    succeeded("read a pod's volumes", &result);
    if let Ok(affinities) = result {
        ctx.lock().note_volumes(&pod.uid, affinities);
    }
}

/// The node affinities of the pod's bound PersistentVolumes.
async fn volume_affinities(ctx: &Context, pod: &Pod) -> kube::Result<Vec<RequiredAffinity>> {
    let client = || ctx.client.clone();
    let object = Api::<PodObject>::namespaced(client(), &pod.namespace).get(&pod.name).await?;
    let mut affinities = Vec::new();
    for volume in object.spec.volumes.unwrap_or_default() {
        let claim_name = if let Some(source) = volume.persistent_volume_claim {
            source.claim_name
        } else if volume.ephemeral.is_some() {
            format!("{}-{}", pod.name, volume.name)
        } else {
            continue;
        };
        let claim =
            Api::<PersistentVolumeClaim>::namespaced(client(), &pod.namespace).get(&claim_name).await?;
        let Some(name) = claim.spec.and_then(|spec| spec.volume_name) else { continue };
        let volume = Api::<PersistentVolume>::all(client()).get(&name).await?;
        if let Some(required) = volume.spec.and_then(|spec| spec.node_affinity?.required) {
            let terms = serde_json::from_value(json!(required)).map_err(kube::Error::SerdeError)?;
            affinities.push(RequiredAffinity::parse(&terms));
        }
    }
    Ok(affinities)
}
