//! Writes and removes our [mark](crate::model::pod::mark).

use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::api::keys;
use crate::api::objects::PodObject;
use crate::cache::marks::NewMark;
use crate::model::pod::{Pod, mark};
use crate::runtime::context::Context;

/// How often a write is tried. It conflicts if the pod changes after we have read it, as when its kubelet reports.
const TRIES: usize = 5;

/// Says whether the pod has the mark now, or no longer needs it.
pub async fn write(ctx: &Context, NewMark { pod, at }: &NewMark) -> bool {
    update(ctx, pod, "mark a pod for eviction", |object| mark::mark(object, pod.on_eviction, *at)).await
}

/// If this fails, the next pass finds the mark still there.
pub async fn remove(ctx: &Context, pod: &Pod) {
    update(ctx, pod, "remove the mark of an eviction", mark::unmark).await;
}

async fn update(ctx: &Context, pod: &Pod, what: &str, edit: impl Fn(&mut PodObject)) -> bool {
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    let mut result = try_update(&api, pod, &edit).await;
    for _ in 1..TRIES {
        if matches!(&result, Err(kube::Error::Api(status)) if status.code == 409) {
            result = try_update(&api, pod, &edit).await;
        }
    }
    if let Err(error) = &result {
        tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot {what}");
    }
    result.is_ok()
}

/// Reads the pod afresh, and writes what `edit` changes, unless the pod has changed since.
async fn try_update(api: &Api<PodObject>, pod: &Pod, edit: &impl Fn(&mut PodObject)) -> kube::Result<()> {
    let is_same_pod = |object: &PodObject| object.metadata.uid.as_deref() == Some(&pod.uid);
    let Some(mut object) = api.get_opt(&pod.name).await?.filter(is_same_pod) else { return Ok(()) };
    let unchanged = as_patch(&object);
    edit(&mut object);
    let patch = as_patch(&object);
    if patch == unchanged {
        return Ok(());
    }
    match api.patch_metadata(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        result => result.map(drop),
    }
}

/// A merge patch that sets the mark and the finalizers to those of this object.
fn as_patch(object: &PodObject) -> Value {
    json!({"metadata": {
        "resourceVersion": object.metadata.resource_version,
        "finalizers": object.finalizers(),
        "annotations": {
            keys::EVICTED_AT: object.annotation(keys::EVICTED_AT),
            keys::REMOVED_FINALIZER: object.annotation(keys::REMOVED_FINALIZER),
        },
    }})
}
