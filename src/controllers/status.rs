//! Writes the status of our custom resources.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::runtime::context::Context;
use crate::runtime::writes::succeeded;

/// Replaces the status, unless the object has changed since it was seen.
pub async fn write<K>(ctx: &Context, seen: &ObjectReference, status: &impl Serialize) -> bool
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let Ok(patch) = serde_json::from_value(operations) else { return false };
    let (api, name) = (Api::<K>::all(ctx.client.clone()), seen.name.as_deref().unwrap_or_default());
    succeeded(
        "write a status",
        &api.patch_status(name, &PatchParams::default(), &Patch::Json::<()>(patch)).await,
    )
}
