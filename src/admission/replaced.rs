//! Lets a pod's manifest be applied a second time.
//!
//! We replace some values that the user set, and a pod's spec cannot change. So we note the original values
//! in `gres.dev/replaced`, and when an update sets them again, we put ours back. Any other edit is left for
//! the API server to refuse.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api::keys;
use crate::api::objects::{Container, NodeTerms, PodObject, PodSpec, Quantities};
use crate::model::settings::Settings;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replaced {
    /// By container.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    limits: BTreeMap<String, Quantities>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    requests: BTreeMap<String, Quantities>,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_deadline_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    required_nodes: Option<NodeTerms>,
    /// The names of the volumes and variables that we set.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    volumes: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    env: BTreeSet<String>,
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.containers.iter().chain(&spec.init_containers)
}

/// Notes on the edited pod which values we replaced. A controller's pods are skipped, since nobody applies a
/// manifest to them.
pub fn note_replaced(before: &PodObject, after: &mut PodObject, is_second_pass: bool) {
    if before.controller_kind().is_some() {
        return;
    }
    // On a second pass `before` already has our values.
    let earlier = if is_second_pass { before.annotation(keys::REPLACED) } else { None };
    let mut replaced: Replaced = earlier.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    for (old, new) in before.spec.volumes.iter().flatten().zip(after.spec.volumes.iter().flatten()) {
        if old.ephemeral != new.ephemeral {
            replaced.volumes.insert(old.name.clone());
        }
    }
    for (old, new) in containers(&before.spec).zip(containers(&after.spec)) {
        let variables = old.env.iter().flatten().zip(new.env.iter().flatten());
        replaced.env.extend(variables.filter(|(was, is)| was != is).map(|(was, _)| was.name.clone()));
        let (Some(was), Some(is)) = (&old.resources, &new.resources) else { continue };
        for (noted, was, is) in [
            (&mut replaced.limits, &was.limits, &is.limits),
            (&mut replaced.requests, &was.requests, &is.requests),
        ] {
            for (resource, amount) in was.iter().flatten() {
                if is.as_ref().and_then(|is| is.get(resource)) != Some(amount) {
                    noted
                        .entry(old.name.clone())
                        .or_default()
                        .entry(resource.clone())
                        .or_insert(amount.clone());
                }
            }
        }
    }
    if before.spec.active_deadline_seconds != after.spec.active_deadline_seconds {
        replaced.active_deadline_seconds =
            replaced.active_deadline_seconds.or(before.spec.active_deadline_seconds);
    }
    if before.spec.required_nodes() != after.spec.required_nodes() {
        replaced.required_nodes = replaced.required_nodes.or(before.spec.required_nodes().cloned());
    }
    if replaced != Replaced::default() {
        after.annotate(keys::REPLACED, serde_json::to_string(&replaced).unwrap_or_default());
    }
}

/// Puts our values back in an update that sets what the pod was created with.
pub fn keep_replaced(settings: &Settings, stored: &PodObject, update: &mut PodObject) {
    let (old, new) = (&stored.spec, &mut update.spec);
    if settings.is_ours(old.scheduler_name.as_deref())
        && (settings.adopts(new.scheduler_name.as_deref()) || settings.is_ours(new.scheduler_name.as_deref()))
    {
        new.scheduler_name.clone_from(&old.scheduler_name);
    }
    let replaced: Replaced = stored
        .annotation(keys::REPLACED)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    if replaced.active_deadline_seconds.is_some()
        && new.active_deadline_seconds == replaced.active_deadline_seconds
    {
        new.active_deadline_seconds = old.active_deadline_seconds;
    }
    if let (Some(original), Some(ours)) = (&replaced.required_nodes, old.required_nodes())
        && new.required_nodes() == Some(original)
    {
        new.set_required_nodes(ours.clone());
    }
    for (given, ours) in new.volumes.iter_mut().flatten().zip(old.volumes.iter().flatten()) {
        if replaced.volumes.contains(&given.name) {
            given.clone_from(ours);
        }
    }
    for (container, ours) in new.containers.iter_mut().chain(&mut new.init_containers).zip(containers(old)) {
        for (given, ours) in container.env.iter_mut().flatten().zip(ours.env.iter().flatten()) {
            if replaced.env.contains(&given.name) {
                given.clone_from(ours);
            }
        }
        let (ours, Some(given)) = (ours.resources.clone().unwrap_or_default(), &mut container.resources)
        else {
            continue;
        };
        for (noted, ours, given) in [
            (&replaced.limits, ours.limits, &mut given.limits),
            (&replaced.requests, ours.requests, &mut given.requests),
        ] {
            let (ours, Some(given)) = (ours.unwrap_or_default(), given) else { continue };
            for (resource, original) in noted.get(&container.name).into_iter().flatten() {
                if given.get(resource) == Some(original) {
                    given.remove(resource);
                    given.extend(ours.get(resource).map(|amount| (resource.clone(), amount.clone())));
                }
            }
        }
    }
}
