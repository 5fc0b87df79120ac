//! Shortens the grace period of a pod that someone deletes or evicts, if the pod would otherwise still run
//! when a reservation, a guarantee or a budget needs it gone.
//!
//! A kubelet keeps to the first grace period that it hears of, and a webhook cannot edit a deletion. So we
//! make the same request first, with less grace, and the user's request then finds the pod already
//! terminating. Nothing is refused.

use kube::Api;
use kube::api::{DeleteParams, PostParams};
use serde_json::{Value, json};

use super::review::{Approval, Decision, Request};
use crate::api::objects::PodObject;
use crate::parse::time::Seconds;
use crate::parse::{duration, is_object_name};
use crate::runtime::context::Context;
use crate::scheduling::evictions;

pub async fn review(ctx: &Context, request: &Request<'_>) -> Decision {
    if request.dry_run || !is_object_name(&request.namespace) {
        return Ok(Approval::default());
    }
    let mut approval = Approval::default();
    match shorten(ctx, request).await {
        Ok(Some(grace)) => {
            let grace = duration::show(grace);
            let warning = format!("the grace period is cut to {grace}, as the pod's place is needed");
            approval.warnings.push(warning);
        }
        Ok(None) => {}
        Err(error) => tracing::warn!("cannot shorten a pod's grace period: {error:#}"),
    }
    Ok(approval)
}

/// Returns the shorter grace period, if the pod was given one.
async fn shorten(ctx: &Context, request: &Request<'_>) -> anyhow::Result<Option<Seconds>> {
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &request.namespace);
    let is_eviction = request.sub_resource == "eviction";
    let (object, mut options) = if is_eviction && is_object_name(&request.name) {
        let object = api.get_opt(&request.name).await?;
        let eviction: Value = request.object()?;
        (object, eviction["deleteOptions"].clone())
    } else {
        (request.old_object::<PodObject>()?, request.options.clone())
    };
    let Some(object) = object else { return Ok(None) };
    let is_dry_run = options["dryRun"].as_array().is_some_and(|stages| !stages.is_empty());
    if is_dry_run || object.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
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
        // An error is ignored: a PodDisruptionBudget that refuses our eviction refuses the user's too.
        if evict(&api, &pod.name, &options).await.is_err() {
            return Ok(None);
        }
    } else {
        delete(ctx, &api, &pod.name, &options).await?;
    }
    Ok(Some(grace))
}

async fn evict(api: &Api<PodObject>, name: &str, options: &Value) -> kube::Result<Value> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": options,
    });
    api.create_subresource("eviction", name, &PostParams::default(), &eviction).await
}

/// Sends the `options` as raw JSON, so that all the other options of the user's request are kept.
async fn delete(ctx: &Context, api: &Api<PodObject>, name: &str, options: &Value) -> anyhow::Result<()> {
    let mut request = kube::core::Request::new(api.resource_url()).delete(name, &DeleteParams::default())?;
    *request.body_mut() = options.to_string().into();
    ctx.client.request_text(request).await?;
    Ok(())
}
