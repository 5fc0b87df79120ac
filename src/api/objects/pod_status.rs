//! The parts of a Pod's status that we read.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::common::{Quantities, StatusCondition, second};
use super::pod_spec::{PodResourceClaim, Resources};
use crate::parse::Name;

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
