//! The objects that outlive a leader. Each write goes to the cache at once, as through a watch with no delay.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as ApiTime;
use serde::Deserialize;
use serde_json::{Value, json};

use super::history::{named, pod_json};
use super::outcome::Message;
use super::script::Program;
use super::{Event, Simulation};
use crate::api::objects::{NodeObject, PodObject, StatusCondition};
use crate::cache::Cache;
use crate::model::labels::Labels;
use crate::parse::Name;
use crate::parse::time::{self, Time};

#[derive(Default)]
pub(super) struct ApiServer {
    /// Counts the writes. It also numbers the UIDs, so that UIDs sort by age.
    pub writes: u64,
    pub pods: BTreeMap<Name, StoredPod>,
    /// The Job that made each pod.
    pub job_of: BTreeMap<Name, Name>,
    /// Everything but pods, claims and reservations, by kind and name.
    pub objects: BTreeMap<Key, Value>,
    /// The text of each ConfigMap of the ledger.
    pub ledger: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    kind: Name,
    namespace: Name,
    name: Name,
}

impl Key {
    pub fn global(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: Name::default(), name: name.into() }
    }

    fn of(object: &Value) -> Self {
        let text = |value: &Value| Name::from(value.as_str().unwrap_or_default());
        let metadata = &object["metadata"];
        Self {
            kind: text(&object["kind"]),
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
        }
    }
}

pub(super) struct StoredPod {
    pub object: PodObject,
    pub program: Program,
}

impl StoredPod {
    pub fn uid(&self) -> Name {
        self.object.metadata.uid.as_deref().unwrap_or_default().into()
    }

    pub fn set_condition(&mut self, condition: StatusCondition) {
        self.object.status.conditions.retain(|old| old.type_ != condition.type_);
        self.object.status.conditions.push(condition);
    }
}

pub(super) fn api_time(time: Time) -> Option<ApiTime> {
    time::timestamp(time).map(ApiTime)
}

/// Passes one of [`ApiServer::objects`] to a cache, as a watch would.
pub(super) fn apply_to_cache(cache: &mut Cache, object: &Value) -> serde_json::Result<()> {
    let Key { kind, name, .. } = Key::of(object);
    match kind.as_str() {
        "Node" => cache.apply_node(&Deserialize::deserialize(object)?),
        "Namespace" => {
            let mut labels: BTreeMap<String, String> =
                Option::deserialize(&object["metadata"]["labels"])?.unwrap_or_default();
            labels.insert("kubernetes.io/metadata.name".into(), name.to_string());
            cache.set_namespace(name, Some(Labels::new(Some(&labels))));
        }
        "GresPolicy" => cache.apply_policy(&Deserialize::deserialize(object)?),
        "GpuQuota" => cache.apply_quota(&Deserialize::deserialize(object)?),
        "TieredResource" => cache.apply_tiered(&Deserialize::deserialize(object)?),
        "DeviceClass" => {
            cache.apply_class(&Deserialize::deserialize(object)?);
            cache.note_dra_listed();
        }
        "ResourceSlice" => cache.apply_slice(&Deserialize::deserialize(object)?),
        "ResourceClaimTemplate" => cache.apply_template(&Deserialize::deserialize(object)?),
        _ => return Err(serde::de::Error::custom(format!("the kind {kind} is not simulated"))),
    }
    Ok(())
}

impl Simulation {
    pub(super) fn apply(&mut self, object: Value) {
        let key = Key::of(&object);
        if !key.namespace.is_empty() {
            self.ensure_namespace(&key.namespace);
        }
        let applied = match key.kind.as_str() {
            "GpuReservation" | "GpuBooking" => self.apply_reservation(object),
            _ => self.store(&key, object),
        };
        if let Err(cause) = applied {
            self.outcome.refused.insert(key.name, cause.to_string());
        }
    }

    fn store(&mut self, key: &Key, mut object: Value) -> anyhow::Result<()> {
        let old_metadata = self.api.objects.get(key).map(|old| old["metadata"].clone());
        self.stamp(&mut object, old_metadata);
        if key.kind == "Node" {
            object["metadata"]["labels"]["kubernetes.io/hostname"] = key.name.as_str().into();
            if object["status"]["conditions"].is_null() {
                object["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
            }
            self.scheduler.set_node(&NodeObject::deserialize(&object)?);
            self.schedule(self.now + self.settings.repair_delay, Event::Alarm);
        }
        apply_to_cache(&mut self.cache, &object)?;
        let objects = self.cache.objects();
        let invalid = match key.kind.as_str() {
            "GresPolicy" => objects.policies.get(&key.name).and_then(|stored| stored.invalid.as_ref()),
            "GpuQuota" => objects.quotas.get(&key.name).and_then(|stored| stored.invalid.as_ref()),
            _ => None,
        };
        if let Some(invalid) = invalid {
            anyhow::bail!("{invalid}");
        }
        self.devices.observe(&object)?;
        self.scheduler.activate_all();
        self.history.changed(self.now, || object.clone());
        self.api.objects.insert(key.clone(), object);
        Ok(())
    }

    /// Fills in the metadata that the API server owns. `old` is the metadata of the object's last version.
    pub(super) fn stamp(&mut self, object: &mut Value, old: Option<Value>) {
        self.api.writes += 1;
        let old = old.unwrap_or_else(
            || json!({"uid": format!("{:09}", self.api.writes), "creationTimestamp": time::show(self.now)}),
        );
        let metadata = &mut object["metadata"];
        metadata["uid"] = old["uid"].clone();
        metadata["creationTimestamp"] = old["creationTimestamp"].clone();
        metadata["generation"] = (old["generation"].as_i64().unwrap_or(0) + 1).into();
    }

    pub(super) fn ensure_namespace(&mut self, name: &str) {
        if !self.api.objects.contains_key(&Key::global("Namespace", name)) {
            self.apply(named("Namespace", name));
        }
    }

    pub(super) fn delete(&mut self, kind: &str, name: &Name, remove_from: fn(&mut Cache, &Name)) {
        if let Some(object) = self.api.objects.remove(&Key::global(kind, name)) {
            self.api.writes += 1;
            remove_from(&mut self.cache, name);
            self.history.gone(self.now, || object);
        }
    }

    /// Changes a pod in a way that the history leaves out, such as its reason for waiting.
    pub(super) fn write_pod_without_history(&mut self, name: &str, edit: impl FnOnce(&mut StoredPod)) {
        if let Some(pod) = self.api.pods.get_mut(name) {
            edit(pod);
            self.api.writes += 1;
            self.cache.apply_pod(&pod.object);
        }
    }

    /// Changes a pod, and adds the change to the history.
    pub(super) fn write_pod(&mut self, name: &str, edit: impl FnOnce(&mut StoredPod)) {
        self.write_pod_without_history(name, edit);
        if let Some(pod) = self.api.pods.get(name) {
            self.history.changed(self.now, || pod_json(&pod.object));
        }
    }

    pub(super) fn remove_pod(&mut self, name: &str) {
        if let Some(pod) = self.api.pods.remove(name) {
            self.api.writes += 1;
            self.cache.remove_pod(&pod.uid());
            self.history.gone(self.now, || pod_json(&pod.object));
        }
    }

    /// Notes the reason that a waiting pod is given.
    pub(super) fn note_reason_in_outcome(&mut self, pod: &str, text: String) {
        let at = self.second();
        if let Some(life) = self.outcome.pods.get_mut(pod) {
            life.told.push(Message { at, text });
        }
    }

    /// Adds to the history a reason that we have given, in an Event, at the gate or through the scheduler.
    pub(super) fn note_reason_in_history(&mut self, pod: &str, text: &str) {
        self.history
            .changed(self.now, || json!({"kind": "Told", "metadata": {"name": pod}, "message": text}));
    }
}
