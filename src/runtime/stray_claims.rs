//! Frees the devices of ResourceClaims that no pod runs with. Both the binding webhook and a controller do so.

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::context::Context;
use super::writes::{each, succeeded};
use crate::api::dra::ClaimObject;
use crate::cache::dra::strays::ClaimToFree;

/// Takes their allocations away from ResourceClaims, unless they have changed since we decided to.
pub async fn free_claims(ctx: &Context, claims: Vec<ClaimToFree>) {
    each(claims, |ClaimToFree { key, resource_version }| async move {
        let Some((namespace, name)) = key.split_once('/') else { return };
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": resource_version},
            "status": {"allocation": null, "reservedFor": null, "devices": null},
        }));
        let api = Api::<ClaimObject>::namespaced(ctx.client.clone(), namespace);
        if succeeded("free a ResourceClaim", &api.patch_status(name, &PatchParams::default(), &patch).await) {
            tracing::info!(
                namespace,
                claim = name,
                "freed the devices of a ResourceClaim that no pod runs with"
            );
            ctx.metrics.claims_freed.inc();
        }
    })
    .await;
}
