//! Shortens the grace period of a pod that someone deletes or evicts, if the pod would otherwise still run
//! when a reservation or a budget needs it gone.
//!
//! A kubelet keeps to the first grace period that it hears of, and a webhook cannot edit a deletion. So we
//! make the same request first, with less grace, and the user's request then finds the pod already
//! terminating. Nothing is refused.

use kube::Api;
use kube::api::{DeleteParams, PostParams};
use serde_json::{Value, json};

use super::review::{Approval, Decision, Request};
use crate::api::objects::PodObject;
use crate::parse::{duration, is_object_name};
use crate::runtime::context::Context;
use crate::scheduling::evictions;

pub async fn review(ctx: &Context, request: &Request<'_>) -> Decision {
    if request.dry_run || !is_object_name(&request.namespace) {
        return Ok(Approval::default());
    }
    let shortened = shorten(ctx, request).await.unwrap_or_else(|error| {
        tracing::warn!("cannot shorten a pod's grace period: {error:#}");
        None
    });
    let warn =
        |grace| format!("the grace period is cut to {}, as the pod's place is needed", duration::show(grace));
    Ok(Approval { warnings: shortened.map(warn).into_iter().collect(), ..Approval::default() })
}

async fn shorten(ctx: &Context, request: &Request<'_>) -> anyhow::Result<Option<i64>> {
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &request.namespace);
    let is_eviction = request.sub_resource == "eviction";
    let (object, mut options) = if is_eviction && is_object_name(&request.name) {
        (api.get_opt(&request.name).await?, request.object::<Value>()?["deleteOptions"].clone())
    } else {
        (request.old_object::<PodObject>()?, request.options.clone())
    };
    let is_dry_run = options["dryRun"].as_array().is_some_and(|stages| !stages.is_empty());
    let Some(object) = object.filter(|pod| pod.metadata.deletion_timestamp.is_none() && !is_dry_run) else {
        return Ok(None);
    };
    let (pod, grace) = {
        let cache = ctx.lock();
        let pod = cache.cluster().parse_pod(&object);
        let asked = options["gracePeriodSeconds"].as_i64().unwrap_or(pod.grace);
        let Some(grace) = evictions::shorter_grace(cache.cluster(), cache.usage(), &pod, asked, cache.now())
        else {
            return Ok(None);
        };
        (pod, grace)
    };
    let uid = options["preconditions"]["uid"].as_str().unwrap_or(&pod.uid).to_owned();
    json_patch::merge(&mut options, &json!({"gracePeriodSeconds": grace, "preconditions": {"uid": uid}}));
    if is_eviction {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
        // An error is ignored: a PodDisruptionBudget that refuses our eviction refuses the user's too.
        let evicted = api
            .create_subresource::<_, Value>("eviction", &pod.name, &PostParams::default(), &eviction)
            .await;
        return Ok(evicted.ok().map(|_| grace));
    }
    let mut delete =
        kube::core::Request::new(api.resource_url()).delete(&pod.name, &DeleteParams::default())?;
    *delete.body_mut() = options.to_string().into();
    ctx.client.request_text(delete).await?;
    Ok(Some(grace))
}
