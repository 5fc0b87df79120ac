//! A Pod, and what its metadata says.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::Resource;
use serde::{Deserialize, Serialize};

use super::common::{StatusCondition, without_managed_fields};
use super::pod_spec::PodSpec;
use super::pod_status::PodStatus;
use crate::api::keys;

#[derive(Clone, Debug, Default, Serialize, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub struct PodObject {
    #[serde(default, deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    #[serde(default, skip_serializing)]
    pub status: PodStatus,
}

impl kube::api::Evict for PodObject {}

impl PodObject {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether it has an annotation or a label under `gres.dev/`.
    pub fn has_our_keys(&self) -> bool {
        let mut entries = self.metadata.annotations.iter().chain(&self.metadata.labels).flatten();
        entries.any(|(key, _)| keys::is_ours(key))
    }

    pub fn annotate(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref().filter(|name| !name.is_empty())
    }

    /// Why the pod is behind our scheduling gate, if it is.
    pub fn queued_for(&self) -> Option<&str> {
        let mut gates = self.spec.scheduling_gates.iter().flatten();
        gates.any(|gate| gate.name == keys::QUEUED).then(|| self.annotation(keys::QUEUED).unwrap_or_default())
    }

    /// The nonce in its `gres.dev/admission`, which identified it before it had a UID.
    pub fn nonce(&self) -> Option<&str> {
        self.annotation(keys::ADMISSION)?.split('.').next()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn condition(&self, type_: &str) -> Option<&StatusCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// The kind of the controller that owns the pod.
    pub fn controller_kind(&self) -> Option<&str> {
        self.controller().map(|owner| owner.kind.as_str())
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    }
}
