//! Writes the status of our custom resources.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Condition};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::succeeded;
use crate::grammar::time::{self, Time};
use crate::operator::Operator;
use crate::rules::standing::Verdict;

pub fn api_time(at: Time) -> Option<meta::Time> {
    time::timestamp(at).map(meta::Time)
}

/// Keeps the time of the last transition for as long as the answer stays the same.
pub fn condition(
    type_: &str,
    verdict: &Verdict,
    generation: i64,
    earlier: &[Condition],
    now: Time,
) -> Condition {
    let status = if verdict.holds { "True" } else { "False" };
    let same = earlier.iter().find(|condition| condition.type_ == type_ && condition.status == status);
    let since = same.map(|condition| condition.last_transition_time.clone()).or(api_time(now));
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: verdict.reason.into(),
        message: verdict.message.clone(),
        observed_generation: Some(generation),
        last_transition_time: since.unwrap_or(meta::Time(jiff::Timestamp::UNIX_EPOCH)),
    }
}

/// Replaces the status, unless the object has changed since it was seen.
pub async fn write<K>(operator: &Operator, seen: &ObjectReference, status: &impl Serialize) -> bool
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let Ok(patch) = serde_json::from_value(operations) else { return false };
    let (api, name) = (Api::<K>::all(operator.client.clone()), seen.name.as_deref().unwrap_or_default());
    succeeded(
        "write a status",
        &api.patch_status(name, &PatchParams::default(), &Patch::Json::<()>(patch)).await,
    )
}
