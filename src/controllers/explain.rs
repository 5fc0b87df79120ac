//! Tells waiting pods why they wait: in an annotation, which the plugin reads, and in an Event.
//!
//! It also reads where a pod's volumes can be reached, in the few cases where the scheduler cannot tell us.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Controller;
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
    const EAGER: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let pods = ctx.lock().volumes_to_read();
        each(pods, |pod| async move {
            let volumes = volume_affinities(ctx, &pod).await;
            succeeded("read a pod's volumes", &volumes);
            if let Ok(volumes) = volumes {
                ctx.lock().note_volumes(&pod.uid, volumes);
            }
        })
        .await;
        let notices = ctx.lock().notices();
        each(notices, |notice| tell(ctx, notice)).await;
    }
}

async fn tell(ctx: &Context, Notice { pod, reason, message }: Notice) {
    let word = reason.refusal.reason();
    ctx.count_refusal(&pod.uid, word);
    let data = reason.to_annotation();
    let event = NewEvent::normal(word, message).about_pod(&pod);
    if pod.constraints().reason == Some(digest(&data)) {
        event.publish(&ctx.client).await;
    } else {
        write(ctx, &pod, &data, &reason.refusal.to_string()).await;
        event.publish_as_newest(&ctx.client).await;
    }
}

/// A pod behind our gate also carries its reason in words. The patch for such a pod fails once the gate is lifted,
/// so those words are never put back.
async fn write(ctx: &Context, pod: &Pod, data: &str, words: &str) {
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    let path = |key: &str| format!("/metadata/annotations/{}", key.replace('/', "~1"));
    let steps = json!([
        {"op": "test", "path": "/metadata/uid", "value": pod.uid},
        {"op": "remove", "path": path(keys::QUEUED)},
        {"op": "add", "path": path(keys::QUEUED), "value": words},
        {"op": "add", "path": path(keys::REASON), "value": data},
    ]);
    if pod.constraints().is_queued
        && let Ok(steps) = serde_json::from_value(steps)
        && api.patch(&pod.name, &PatchParams::default(), &Patch::Json::<()>(steps)).await.is_ok()
    {
        return;
    }
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": {keys::REASON: data}}}));
    let result = api.patch(&pod.name, &PatchParams::default(), &patch).await;
    if !succeeded("say why a pod waits", &result) && !is_stale(&result) {
        ctx.lock().tell_again(&pod.uid);
    }
}

async fn volume_affinities(ctx: &Context, pod: &Pod) -> kube::Result<Vec<RequiredAffinity>> {
    let client = || ctx.client.clone();
    let object = Api::<PodObject>::namespaced(client(), &pod.namespace).get(&pod.name).await?;
    let mut affinities = Vec::new();
    for volume in object.spec.volumes.unwrap_or_default() {
        let claim = match volume.persistent_volume_claim {
            Some(source) => source.claim_name,
            None if volume.ephemeral.is_some() => format!("{}-{}", pod.name, volume.name),
            None => continue,
        };
        let claim = Api::<PersistentVolumeClaim>::namespaced(client(), &pod.namespace).get(&claim).await?;
        let Some(name) = claim.spec.and_then(|spec| spec.volume_name) else { continue };
        let volume = Api::<PersistentVolume>::all(client()).get(&name).await?;
        if let Some(required) = volume.spec.and_then(|spec| spec.node_affinity?.required) {
            let terms = serde_json::from_value(json!(required)).map_err(kube::Error::SerdeError)?;
            affinities.push(RequiredAffinity::parse(&terms));
        }
    }
    Ok(affinities)
}
