//! Fills in what the chart leaves out of the webhook configurations: the CA bundle and the secret paths.
//! After a first install, it also switches on the webhook that stops GPU pods while we are down.

use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::callers::{self, Epoch};
use super::context::Context;
use super::endpoint::Endpoint;

/// A match condition that only pods with our keys meet. Helm's first install has it, so that a release whose
/// replicas never start leaves plain GPU pods alone.
const NOT_YET: &str = "no-replica-has-run-yet";

/// The chart sets this annotation to say that it leaves the paths to us. A configuration without it is left
/// alone, because a rollback may bring back a chart that sets its own paths.
const SECRET_PATHS: &str = "admission.gres.dev/secret-paths";

/// The webhooks that are ours to fill in, each with its endpoint.
fn webhooks(configuration: &DynamicObject) -> Vec<(&Value, Endpoint)> {
    if !configuration.annotations().contains_key(SECRET_PATHS) {
        return Vec::new();
    }
    let all = configuration.data["webhooks"].as_array().into_iter().flatten();
    all.filter_map(|webhook| Some((webhook, Endpoint::of_webhook(webhook["name"].as_str()?)?))).collect()
}

/// What every webhook should have.
struct Wanted {
    ca_bundle: String,
    epoch: Epoch,
    /// The replica and its scheduler are up, so the condition [`NOT_YET`] can go.
    is_serving: bool,
}

/// Brings every webhook's CA bundle and path up to date. Returns `false` if neither configuration exists.
pub async fn publish(ctx: &Context, ca: &str) -> kube::Result<bool> {
    let is_serving = ctx.is_ready() && ctx.is_scheduler_up.load(Ordering::Relaxed);
    let mut found = Vec::new();
    for kind in [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ] {
        let api = Api::<DynamicObject>::all_with(ctx.client.clone(), &kind);
        if let Some(configuration) = api.get_opt(&ctx.name).await? {
            found.push((api, configuration));
        }
    }
    let epochs: Vec<_> = found
        .iter()
        .flat_map(|(_, configuration)| webhooks(configuration))
        .map(|(webhook, endpoint)| {
            callers::epoch_of(&ctx.peers, endpoint, webhook["clientConfig"]["service"]["path"].as_str()?)
        })
        .collect();
    let epoch = ctx.callers.next_epoch(epochs.iter().copied().max().flatten());
    let wanted = Wanted { ca_bundle: BASE64_STANDARD.encode(ca), epoch, is_serving };
    for (api, configuration) in &found {
        let patches: Vec<_> = webhooks(configuration)
            .into_iter()
            .filter_map(|(webhook, endpoint)| patch_for(ctx, webhook, endpoint, &wanted))
            .collect();
        if !patches.is_empty() {
            // The resource version keeps a slow replica from putting back older paths.
            let patch = json!({"metadata": {"resourceVersion": configuration.resource_version()}, "webhooks": patches});
            let written = api.patch(&ctx.name, &PatchParams::default(), &Patch::Strategic(patch)).await;
            written.inspect_err(|_| ctx.callers.suspect_leak())?;
        }
    }
    ctx.callers.published(epoch, epochs.into_iter().min().flatten());
    Ok(!found.is_empty())
}

/// The strategic merge patch for one webhook, or `None` if it is up to date.
fn patch_for(ctx: &Context, webhook: &Value, endpoint: Endpoint, wanted: &Wanted) -> Option<Value> {
    let path = callers::path(&ctx.peers, endpoint, wanted.epoch);
    let mut patch = json!({
        "name": webhook["name"],
        "clientConfig": {"caBundle": wanted.ca_bundle, "service": {"path": path}},
    });
    let mut conditions = webhook["matchConditions"].as_array().into_iter().flatten();
    if wanted.is_serving && conditions.any(|condition| condition["name"] == NOT_YET) {
        patch["matchConditions"] = json!([{"name": NOT_YET, "$patch": "delete"}]);
        return Some(patch);
    }
    let config = &webhook["clientConfig"];
    let is_stale = config["caBundle"] != wanted.ca_bundle || config["service"]["path"] != path;
    is_stale.then_some(patch)
}
