//! The GpuQuota custom resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::{Scalar, TresMap, loose_map};
use super::selector::Selector;

/// The team's namespaces, and what it is guaranteed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "gres.dev",
    version = "v1alpha1",
    kind = "GpuQuota",
    plural = "gpuquotas",
    doc = "The GPUs that a team owns. Others borrow what it leaves idle, and it gets that back when it needs it.",
    status = "QuotaStatus",
    shortname = "gpuq",
    category = "gres",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Parent", type_ = "string", json_path = ".spec.parent"),
    printcolumn(name = "Guarantee", type_ = "string", json_path = ".status.columns.guarantee"),
    printcolumn(name = "Used", type_ = "string", json_path = ".status.columns.used"),
    printcolumn(name = "Borrowed", type_ = "string", json_path = ".status.columns.borrowed"),
    printcolumn(name = "Lent", type_ = "string", json_path = ".status.columns.lent"),
    printcolumn(name = "Waiting", type_ = "string", json_path = ".status.columns.waiting"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct GpuQuotaSpec {
    /// The team's namespaces. A namespace is in at most one quota, and a parent needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5000), inner(length(max = 80)))]
    pub namespaces: Option<Vec<String>>,
    /// The namespaces with these labels. With namespaces, a namespace must match both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// The GpuQuota that this one is a part of. What a child leaves idle goes to its siblings first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub parent: Option<String>,
    /// How many GPUs or other GRES the team owns, such as {"gpu:h100": 64}. A parent's guarantee includes its children's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub guarantee: TresMap,
    /// The longest that the team waits for what it has lent. A pod may borrow if it can be gone in this time. The default is 15m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_within: Option<Scalar>,
}

/// The types of a quota's conditions.
pub const READY: &str = "Ready";
pub const FULLY_GUARANTEED: &str = "FullyGuaranteed";

/// Amounts by the names in the guarantees.
pub type Amounts = BTreeMap<String, String>;

/// How the team and its children use their guarantee.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The guarantee that is in force. It is less than the spec's while the cluster has too few GPUs for all guarantees.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub guaranteed: Amounts,
    /// What the pods and the open GpuBookings of the team and its children hold.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub used: Amounts,
    /// What they use beyond the guarantee.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub borrowed: Amounts,
    /// The part of the guarantee that others use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lent: Amounts,
    /// What their waiting pods ask for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub waiting: Amounts,
    /// The same amounts as text, for kubectl get.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<String, String>,
    /// Ready is false if the quota is not in force as it is written. FullyGuaranteed is false while its guarantee has shrunk.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl QuotaStatus {
    /// Whether it was written for this generation of the spec.
    pub fn is_for(&self, generation: i64) -> bool {
        self.conditions.first().is_some_and(|condition| condition.observed_generation == Some(generation))
    }
}
