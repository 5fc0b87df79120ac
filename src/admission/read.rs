//! The first stage of admission: refuses a pod that is not safe to edit, takes off what an earlier admission put
//! on it, and parses it.

use std::collections::{BTreeMap, BTreeSet};

use super::decide::tiers;
use super::draft::Draft;
use super::request::Request;
use crate::api::keys;
use crate::api::objects::{Container, PodObject};
use crate::model::cluster::Cluster;
use crate::model::pod::pairs::pairs;
use crate::model::pod::user_keys::PodKeys;
use crate::model::resource_list::is_extended;
use crate::parse::{Invalid, listed, quantity, quoted, tres};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The most containers, tolerations and the like that a pod may have. Each is checked for every node or every
/// rule, while the cache is locked.
const MAX_PARTS: usize = 1000;

pub fn draft<'a>(
    cluster: &'a Cluster,
    object: &'a mut PodObject,
    user_keys: &'a PodKeys,
    request: &Request<'a>,
) -> Result<Draft<'a>, Invalid> {
    let target = target_container(object, user_keys)?;
    check_sizes(object)?;
    check_quantities("containers", &object.spec.containers)?;
    check_quantities("initContainers", &object.spec.init_containers)?;
    // A copy of a pod may come with that pod's status, which the API server drops only after admission.
    object.status = Default::default();
    let earlier = take_our_annotations(object);
    let mut draft = Draft::new(cluster, object, user_keys, *request, target, earlier);
    tiers::take_back(&mut draft);
    Ok(draft)
}

/// The index of the container that gets what we add: the one in `gres.dev/container`, or else kubectl's default.
fn target_container(object: &PodObject, user_keys: &PodKeys) -> Result<usize, Invalid> {
    let containers = &object.spec.containers;
    if containers.is_empty() {
        return Err(Invalid::new("spec.containers", "a pod needs a container"));
    }
    let index_of = |name: &str| containers.iter().position(|container| container.name == name);
    let Some(name) = &user_keys.container else {
        return Ok(object.annotation(DEFAULT_CONTAINER).and_then(index_of).unwrap_or(0));
    };
    index_of(name).ok_or_else(|| {
        let names = listed(containers.iter().map(|container| &container.name));
        Invalid::new(keys::CONTAINER, format!("there is no container {}; the pod has {names}", quoted(name)))
    })
}

/// Removes the labels and annotations that only the operator may set, and returns the annotations.
fn take_our_annotations(object: &mut PodObject) -> BTreeMap<String, String> {
    if let Some(labels) = &mut object.metadata.labels {
        labels.retain(|key, _| !keys::is_set_by_operator(key));
    }
    let Some(annotations) = &mut object.metadata.annotations else { return BTreeMap::new() };
    annotations.extract_if(.., |key, _| keys::is_set_by_operator(key)).collect()
}

fn check_sizes(object: &PodObject) -> Result<(), Invalid> {
    let spec = &object.spec;
    let of_containers = || spec.all_containers().flat_map(|container| &container.resources);
    let mut resource_names: BTreeSet<_> = spec.overhead.keys().collect();
    for resources in of_containers().chain(&spec.resources) {
        resource_names.extend(resources.requests.iter().chain(&resources.limits).flat_map(BTreeMap::keys));
    }
    let terms = spec.required_nodes().into_iter().flat_map(|required| &required.node_selector_terms);
    let requirements: usize = terms.map(|term| term.match_expressions.len() + term.match_fields.len()).sum();
    let claims_used: usize = of_containers().map(|resources| resources.claims.len()).sum();
    let entries_in = |key| pairs(object.annotation(key)).count();
    for (what, count) in [
        ("containers", spec.all_containers().count()),
        ("resource names", resource_names.len()),
        ("node selectors and affinity requirements", spec.node_selector.len() + requirements),
        ("tolerations", spec.tolerations.len()),
        ("resource claims", spec.resource_claims.len().max(claims_used)),
        ("entries in gres.dev/needs or gres.dev/wants", entries_in(keys::NEEDS).max(entries_in(keys::WANTS))),
    ] {
        if count > MAX_PARTS {
            return Err(Invalid::new("spec", format!("has {count} {what}; the most is {MAX_PARTS}")));
        }
    }
    Ok(())
}

/// Refuses malformed quantities. The API server validates only after our edits, which could otherwise turn a
/// bad amount into a valid one.
fn check_quantities(list: &str, containers: &[Container]) -> Result<(), Invalid> {
    for (index, container) in containers.iter().enumerate() {
        let Some(resources) = &container.resources else { continue };
        for (resource, text) in resources.limits.iter().chain(&resources.requests).flatten() {
            let field = || format!("spec.{list}[{index}].resources[{}]", quoted(resource));
            let amount = quantity::parse(text, tres::decimals(resource))
                .map_err(|fault| Invalid::new(field(), fault.describe(text)))?;
            if !amount.exact && is_extended(resource) {
                return Err(Invalid::new(field(), format!("{} is not a whole number", quoted(text))));
            }
        }
    }
    Ok(())
}
