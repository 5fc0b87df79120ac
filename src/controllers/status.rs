//! Writes the status of our custom resources.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::json;

use crate::runtime::context::Context;
use crate::runtime::writes::{api_of, succeeded};

/// Replaces the status, unless the object has changed since it was `seen`. Says whether it was written.
pub async fn write(ctx: &Context, seen: &ObjectReference, status: &impl Serialize) -> bool {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let Ok(patch) = serde_json::from_value(operations) else { return false };
    let api = api_of(&ctx.client, seen.kind.as_deref().unwrap_or_default(), seen.namespace.as_deref());
    let name = seen.name.as_deref().unwrap_or_default();
    let result = api.patch_status(name, &PatchParams::default(), &Patch::Json::<()>(patch)).await;
    succeeded("write a status", &result)
}
