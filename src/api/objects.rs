//! The parts of Pods and Nodes that we read.
//!
//! Everything else is skipped while parsing, which keeps a list of thousands of objects small. The patch for
//! a pod is the difference between two [`PodObject`]s, so it cannot touch a field that we do not know.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::PersistentVolumeClaimVolumeSource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use kube::Resource;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use super::keys;
use super::selector::{Requirement, Selector};
use crate::parse::Name;

pub type Quantities = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub struct PodObject {
    #[serde(default, deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    #[serde(default, skip_serializing)]
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_deadline_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<Vec<Volume>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling_gates: Option<Vec<Gate>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    affinity: Option<Affinity>,
    // We never change the fields below. They are not serialized, so they never appear in a patch.
    #[serde(skip_serializing)]
    pub resources: Option<Resources>,
    #[serde(skip_serializing)]
    pub resource_claims: Vec<PodResourceClaim>,
    #[serde(skip_serializing)]
    pub overhead: Quantities,
    #[serde(skip_serializing)]
    pub node_name: Option<String>,
    #[serde(skip_serializing)]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing)]
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    #[serde(skip_serializing, rename = "hostPID")]
    pub host_pid: bool,
    #[serde(skip_serializing)]
    pub host_network: bool,
    #[serde(skip_serializing)]
    pub priority: i32,
    #[serde(skip_serializing)]
    pub restart_policy: Option<String>,
    #[serde(skip_serializing)]
    pub preemption_policy: Option<String>,
    #[serde(skip_serializing)]
    pub termination_grace_period_seconds: Option<i64>,
}

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: Name,
    pub resource_claim_name: Option<Name>,
    pub resource_claim_template_name: Option<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gate {
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Vec<EnvVar>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_mounts: Option<Vec<VolumeMount>>,
    #[serde(skip_serializing)]
    pub restart_policy: Option<String>,
    #[serde(skip_serializing)]
    pub ports: Vec<ContainerPort>,
}

impl Container {
    /// Whether this init container runs for as long as its pod does.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub host_port: i64,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<Quantities>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Quantities>,
    #[serde(default, skip_serializing)]
    pub claims: Vec<ContainerClaim>,
}

/// A container's use of one of its pod's claims, or of one request in it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerClaim {
    pub name: Name,
    pub request: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    #[serde(skip_serializing_if = "Option::is_none")]
    node_affinity: Option<NodeAffinity>,
    #[serde(skip_serializing)]
    pod_affinity: Option<PodAffinity>,
    #[serde(skip_serializing)]
    pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    when_unsatisfiable: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct PodAffinity {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<PodAffinityTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    pub label_selector: Option<Selector>,
    pub topology_key: Name,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct NodeAffinity {
    #[serde(
        rename = "requiredDuringSchedulingIgnoredDuringExecution",
        skip_serializing_if = "Option::is_none"
    )]
    required: Option<NodeTerms>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", skip_serializing)]
    preferred: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerms {
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    #[serde(skip_serializing)]
    pub persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ephemeral: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_dir: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub nominated_node_name: String,
    pub start_time: Option<Time>,
    pub conditions: Vec<StatusCondition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<PodResourceClaim>,
    pub extended_resource_claim_status: Option<ExtendedClaimStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedClaimStatus {
    pub resource_claim_name: Name,
    pub request_mappings: Vec<RequestMapping>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestMapping {
    pub resource_name: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub resources: Option<Resources>,
    pub allocated_resources: Quantities,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    running: Option<Times>,
    terminated: Option<Times>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Times {
    started_at: Option<Time>,
    finished_at: Option<Time>,
    reason: String,
}

impl ContainerState {
    pub fn finished_at(&self) -> Option<i64> {
        // If the runtime never started the container, it gives the Unix epoch as the time.
        second(&self.terminated.as_ref()?.finished_at).filter(|&at| at > 0)
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.terminated.as_ref().is_some_and(|terminated| terminated.reason == "OOMKilled")
    }

    /// The last time at which the container is known to have run.
    pub fn last_time(&self) -> Option<i64> {
        let starts =
            self.running.iter().chain(&self.terminated).filter_map(|times| second(&times.started_at));
        starts.filter(|&at| at > 0).chain(self.finished_at()).max()
    }
}

impl PodSpec {
    pub fn has_preferences(&self) -> bool {
        let prefers = |Affinity { node_affinity, pod_affinity, pod_anti_affinity }: &Affinity| {
            let preferred = node_affinity.as_ref().and_then(|affinity| affinity.preferred);
            preferred.is_some() || pod_affinity.is_some() || pod_anti_affinity.is_some()
        };
        self.affinity.as_ref().is_some_and(prefers) || !self.topology_spread_constraints.is_empty()
    }

    /// The ports that it takes on its node. Those of an init container count only if that is a sidecar.
    pub fn host_ports(&self) -> impl Iterator<Item = &ContainerPort> {
        let sidecars = self.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = self.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
        ports.filter(|port| port.host_port > 0)
    }

    /// Whether other pods can keep it off a node that has room and free ports.
    pub fn minds_other_pods(&self) -> bool {
        let mut to_pods = self
            .affinity
            .iter()
            .flat_map(|affinity| affinity.pod_affinity.iter().chain(&affinity.pod_anti_affinity));
        to_pods.any(|affinity| !affinity.required.is_empty())
            || self
                .topology_spread_constraints
                .iter()
                .any(|spread| spread.when_unsatisfiable == "DoNotSchedule")
    }

    /// Whether it has a PersistentVolumeClaim, or will get one.
    pub fn has_volumes(&self) -> bool {
        let mut volumes = self.volumes.iter().flatten();
        volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
    }

    /// The terms of its required anti-affinity to other pods.
    pub fn anti_affinity(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        let anti_affinity = self.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity);
        anti_affinity.flat_map(|anti_affinity| &anti_affinity.required)
    }

    /// Its required node affinity.
    pub fn required_nodes(&self) -> Option<&NodeTerms> {
        self.affinity.as_ref()?.node_affinity.as_ref()?.required.as_ref()
    }

    pub fn set_required_nodes(&mut self, terms: NodeTerms) {
        self.affinity.get_or_insert_default().node_affinity.get_or_insert_default().required = Some(terms);
    }
}

impl PodObject {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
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

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::Node)]
#[serde(default)]
pub struct NodeObject {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub capacity: Quantities,
    pub allocatable: Quantities,
    pub conditions: Vec<StatusCondition>,
}

/// The value of one key of a ConfigMap, or the empty string if the key is missing.
pub fn text_of<'a>(map: &'a core::ConfigMap, key: &str) -> &'a str {
    map.data.as_ref().and_then(|data| data.get(key)).map_or("", String::as_str)
}

pub fn second(time: &Option<Time>) -> Option<i64> {
    time.as_ref().map(|time| time.0.as_second())
}

/// Reads only the metadata that we use. Above all it skips `managedFields`, which can be half of an object
/// and takes many small allocations.
pub(super) fn without_managed_fields<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Meta {
        name: Option<String>,
        generate_name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        deletion_grace_period_seconds: Option<i64>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        owner_references: Option<Vec<OwnerReference>>,
    }
    let meta = Meta::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: meta.name,
        generate_name: meta.generate_name,
        namespace: meta.namespace,
        uid: meta.uid,
        resource_version: meta.resource_version,
        creation_timestamp: meta.creation_timestamp,
        deletion_timestamp: meta.deletion_timestamp,
        deletion_grace_period_seconds: meta.deletion_grace_period_seconds,
        labels: meta.labels,
        annotations: meta.annotations,
        owner_references: meta.owner_references,
        ..ObjectMeta::default()
    })
}

impl kube::api::Evict for PodObject {}
