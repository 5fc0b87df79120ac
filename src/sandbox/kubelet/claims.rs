//! Whether a kubelet could prepare a pod's ResourceClaims.

use kube::{Api, Client, ResourceExt};

use crate::api::dra::ClaimObject;
use crate::api::objects::PodObject;
use crate::parse::Name;

pub fn has_claims(pod: &PodObject) -> bool {
    !pod.spec.resource_claims.is_empty() || pod.status.extended_resource_claim_status.is_some()
}

/// Whether each of the pod's claims exists, is allocated and is reserved for the pod. Like a real kubelet,
/// this reads them from the API server.
pub async fn are_ready(client: &Client, pod: &PodObject) -> bool {
    let Some(names) = claim_names(pod) else { return false };
    let api = Api::<ClaimObject>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    for name in names {
        let Ok(ClaimObject { status, .. }) = api.get(name).await else { return false };
        let is_reserved = status
            .reserved_for
            .iter()
            .any(|consumer| Some(consumer.uid.as_str()) == pod.metadata.uid.as_deref());
        if status.allocation.is_none() || !is_reserved {
            return false;
        }
    }
    true
}

/// The names of the pod's claims, or `None` if a claim has yet to be made from its template.
fn claim_names(pod: &PodObject) -> Option<Vec<&Name>> {
    let mut names = Vec::new();
    if let Some(extended) = &pod.status.extended_resource_claim_status {
        names.push(&extended.resource_claim_name);
    }
    for entry in &pod.spec.resource_claims {
        if let Some(name) = &entry.resource_claim_name {
            names.push(name);
            continue;
        }
        let generated = pod.status.resource_claim_statuses.iter().find(|status| status.name == entry.name)?;
        if let Some(name) = &generated.resource_claim_name {
            names.push(name);
        }
    }
    Some(names)
}
