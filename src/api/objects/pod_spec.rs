//! The parts of a Pod's spec that we read or change.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaimVolumeSource;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::common::Quantities;
use crate::api::selector::{Requirement, Selector};
use crate::parse::Name;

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
    pub termination_grace_period_seconds: Option<i64>,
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

impl PodSpec {
    /// Its containers, and then its init containers.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.containers.iter_mut().chain(&mut self.init_containers)
    }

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

    /// The terms of its required affinity to other pods.
    pub fn pod_affinity(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        let pod_affinity = self.affinity.iter().flat_map(|affinity| &affinity.pod_affinity);
        pod_affinity.flat_map(|pod_affinity| &pod_affinity.required)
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
