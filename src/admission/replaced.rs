//! Lets a pod's manifest be applied a second time.
//!
//! We replace some values that the user set, and a pod's spec cannot change. So we note the original values
//! in `gres.dev/replaced`, and when an update sets them again, we put ours back. Any other edit is left for
//! the API server to refuse.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::request::Pass;
use crate::api::keys;
use crate::api::objects::{Container, NodeTerms, PodObject, Quantities};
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
    termination_grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    required_nodes: Option<NodeTerms>,
    /// The names of the volumes and variables that we set.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    volumes: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    env: BTreeSet<String>,
}

impl Replaced {
    fn noted_on(object: &PodObject) -> Self {
        object.annotation(keys::REPLACED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Notes which of a container's variables and amounts were changed.
    fn note_container(&mut self, before: &Container, after: &Container) {
        for (was, is) in before.env.iter().flatten().zip(after.env.iter().flatten()) {
            if was != is {
                self.env.insert(was.name.clone());
            }
        }
        let (Some(was), Some(is)) = (&before.resources, &after.resources) else { return };
        note_amounts(&mut self.limits, &before.name, was.limits.as_ref(), is.limits.as_ref());
        note_amounts(&mut self.requests, &before.name, was.requests.as_ref(), is.requests.as_ref());
    }

    /// Gives the container of an update the variables and amounts that we set in the stored one.
    fn restore_container(&self, stored: &Container, update: &mut Container) {
        for (given, ours) in update.env.iter_mut().flatten().zip(stored.env.iter().flatten()) {
            if self.env.contains(&given.name) {
                given.clone_from(ours);
            }
        }
        let Some(given) = &mut update.resources else { return };
        let ours = stored.resources.clone().unwrap_or_default();
        restore_amounts(
            self.limits.get(&update.name),
            &ours.limits.unwrap_or_default(),
            given.limits.as_mut(),
        );
        restore_amounts(
            self.requests.get(&update.name),
            &ours.requests.unwrap_or_default(),
            given.requests.as_mut(),
        );
    }
}

fn note_amounts(
    noted: &mut BTreeMap<String, Quantities>,
    container: &str,
    before: Option<&Quantities>,
    after: Option<&Quantities>,
) {
    for (resource, amount) in before.into_iter().flatten() {
        if after.and_then(|after| after.get(resource)) != Some(amount) {
            let originals = noted.entry(container.into()).or_default();
            originals.entry(resource.clone()).or_insert(amount.clone());
        }
    }
}

fn restore_amounts(originals: Option<&Quantities>, ours: &Quantities, given: Option<&mut Quantities>) {
    let Some(given) = given else { return };
    for (resource, original) in originals.into_iter().flatten() {
        if given.get(resource) == Some(original) {
            match ours.get(resource) {
                Some(amount) => given.insert(resource.clone(), amount.clone()),
                None => given.remove(resource),
            };
        }
    }
}

/// Notes on the edited pod which values we replaced. A controller's pods are skipped, since nobody applies a
/// manifest to them.
pub fn note_replaced(before: &PodObject, after: &mut PodObject, pass: Pass) {
    if before.controller_kind().is_some() {
        return;
    }
    // On a second pass `before` already has our values.
    let mut replaced = match pass {
        Pass::First => Replaced::default(),
        Pass::Second => Replaced::noted_on(before),
    };
    for (was, is) in before.spec.volumes.iter().flatten().zip(after.spec.volumes.iter().flatten()) {
        if was.ephemeral != is.ephemeral {
            replaced.volumes.insert(was.name.clone());
        }
    }
    for (was, is) in before.spec.all_containers().zip(after.spec.all_containers()) {
        replaced.note_container(was, is);
    }
    if before.spec.active_deadline_seconds != after.spec.active_deadline_seconds {
        replaced.active_deadline_seconds =
            replaced.active_deadline_seconds.or(before.spec.active_deadline_seconds);
    }
    if before.spec.termination_grace_period_seconds != after.spec.termination_grace_period_seconds {
        replaced.termination_grace_period_seconds = before.spec.termination_grace_period_seconds;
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
    let replaced = Replaced::noted_on(stored);
    let old = &stored.spec;
    let new = &mut update.spec;
    if settings.is_ours(old.scheduler_name.as_deref())
        && (settings.adopts(new.scheduler_name.as_deref()) || settings.is_ours(new.scheduler_name.as_deref()))
    {
        new.scheduler_name.clone_from(&old.scheduler_name);
    }
    if replaced.active_deadline_seconds.is_some()
        && new.active_deadline_seconds == replaced.active_deadline_seconds
    {
        new.active_deadline_seconds = old.active_deadline_seconds;
    }
    if replaced.termination_grace_period_seconds.is_some()
        && new.termination_grace_period_seconds == replaced.termination_grace_period_seconds
    {
        new.termination_grace_period_seconds = old.termination_grace_period_seconds;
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
    for (given, ours) in new.all_containers_mut().zip(old.all_containers()) {
        replaced.restore_container(ours, given);
    }
}
