//! What admission needs to know of a pod's ResourceClaims, and how it adds GPUs that DRA serves.
//!
//! We create nothing in users' namespaces, so we never add a claim. We can add a GPU only as an extended
//! resource, which DRA serves if a DeviceClass maps it.

use std::collections::HashSet;

use crate::api::objects::{Container, PodObject};
use crate::model::cluster::Cluster;
use crate::model::dra;
use crate::model::gpu::{Gpu, gpu_count};
use crate::model::pod::claims::Ask;
use crate::model::pod::{Pod, requests};
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::parse::tres::Tres;

/// Whether DRA could change the pod's amounts.
pub fn may_use_dra(cluster: &Cluster, object: &PodObject, requests: &ResourceList) -> bool {
    !object.spec.resource_claims.is_empty() || cluster.has_alias(requests)
}

/// Whether the pod has a claim, or requests a DeviceClass by name. The chart cannot tell if those are for
/// GPUs, so it takes any such pod to need the pod webhook.
pub fn has_any(object: &PodObject) -> bool {
    !object.spec.resource_claims.is_empty()
        || requests::of_pod(object).extended().any(|(name, _)| name.starts_with(dra::IMPLICIT_PREFIX))
}

/// Whether the pod asks for a GRES, in its requests or perhaps in its claims.
pub fn asks_for_gres(cluster: &Cluster, object: &PodObject) -> bool {
    let requests = requests::of_pod(object);
    cluster.catalog.asks_for_gres(&requests)
        || (may_use_dra(cluster, object, &requests) && cluster.parse_unplaced_pod(object).may_claim_gpus())
}

/// The name under which to add a resource to a pod's requests. It is the resource's own, unless only DRA
/// serves the GPUs that suit the pod's `needs`.
pub fn name_to_request<'a>(
    cluster: &'a Cluster,
    resource: &'a str,
    needs: &[(Tres, i64)],
) -> Result<&'a str, String> {
    let suits = |gpu: &&Gpu| {
        let mut types =
            needs.iter().map(|(need, _)| need).filter(|need| need.is_gpu() && need.kind.is_some());
        gpu.resource == resource && (gpu.is_slice || types.all(|need| gpu.answers_to(need.kind.as_deref())))
    };
    let mut gpus = cluster.gpus().map(|(gpu, _)| gpu).filter(suits).peekable();
    if gpus.peek().is_none() {
        return Ok(resource);
    }
    let best = gpus.filter_map(|gpu| cluster.name_to_request(gpu)).min_by_key(|name| *name != resource);
    best.map(Name::as_str).ok_or_else(|| {
        format!(
            "only DRA serves such GPUs, and no DeviceClass maps {resource}, so none can be added to the pod; \
             claim them in spec.resourceClaims, or have an administrator set extendedResourceName: {resource} on \
             their DeviceClass, which needs the feature gate DRAExtendedResource"
        )
    })
}

/// The fewest GPUs that each container gets through DRA, in the order of `containers` and then
/// `initContainers`. A request that several containers use counts for the first.
pub fn gpus_by_container(cluster: &Cluster, object: &PodObject, pod: &Pod) -> Vec<i64> {
    if !may_use_dra(cluster, object, &requests::of_pod(object)) {
        return Vec::new();
    }
    let mut counted = HashSet::new();
    let mut gpus = Vec::new();
    for container in object.spec.all_containers() {
        let requests = device_requests(cluster, pod, container, &mut counted);
        let fewest =
            |options: &Vec<Ask>| options.iter().map(|ask| gpu_count(&cluster.likely_gpus(ask))).min();
        gpus.push(requests.iter().filter_map(fewest).fold(0, i64::saturating_add));
    }
    gpus
}

/// The alternatives of each device request that the container uses. It skips a request that is in `counted`, by
/// the names of its claim and of itself, and adds the others to that set.
fn device_requests(
    cluster: &Cluster,
    pod: &Pod,
    container: &Container,
    counted: &mut HashSet<(Name, Name)>,
) -> Vec<Vec<Ask>> {
    let references = pod.claims.as_ref().map_or(&[][..], |claims| &claims.references);
    let mut found = Vec::new();
    for used in container.resources.iter().flat_map(|resources| &resources.claims) {
        let Some(reference) = references.iter().find(|reference| reference.name == used.name) else {
            continue;
        };
        for request in cluster.requests_of(reference).unwrap_or_default() {
            let is_used = used.request.as_ref().is_none_or(|only| *only == request.name);
            if is_used && counted.insert((reference.name.clone(), request.name.clone())) {
                found.extend(cluster.asks_of(request));
            }
        }
    }
    let requested = requests::asked(container.resources.as_ref());
    for (resource, count) in requested.extended().filter(|(resource, _)| cluster.is_alias(resource)) {
        found.push(Vec::from_iter(cluster.ask_for(resource, count)));
    }
    found
}
