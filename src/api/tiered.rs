//! The TieredResource custom resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::Scalar;
use super::selector::Selector;

/// The tiers, and when one is chosen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "gres.dev",
    version = "v1alpha1",
    kind = "TieredResource",
    doc = "One name for several resources, best first. A pod asks for gres.dev/NAME and gets the best tier with room.",
    status = "TieredStatus",
    shortname = "tiered",
    category = "gres",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Tiers",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct TieredResourceSpec {
    /// AtCreation, the default, rewrites the pod's request as it is made. AtPlacement chooses when
    /// the pod gets its node; it is for counters and for tiers that share one resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub pick: Option<String>,
    /// The tiers, best first.
    #[schemars(length(min = 1, max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "each tier needs a name of its own"
    }]))]
    pub tiers: Vec<Tier>,
    /// Where a pod finds the volume that it gets on a tier with a storageClassName.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub mount_path: Option<String>,
    /// That volume's size is the amount times this. The default is 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Scalar>,
}

/// One tier.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tier {
    /// What the pod is told that it got.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The extended resource that nodes advertise for it, such as example.com/tmp1.
    #[schemars(length(min = 1, max = 317))]
    pub resource: String,
    /// Only nodes with these labels have this tier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Selector>,
    /// A pod on this tier gets an ephemeral volume of this class at mountPath.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub storage_class_name: Option<String>,
}

/// How full the tiers are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TieredStatus {
    /// Each tier, summed over the nodes that have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub tiers: Vec<TierUse>,
    /// Ready is false when no node has one of the tiers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The size and use of one tier.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TierUse {
    /// The tier's name.
    pub name: String,
    /// What nodes advertise.
    pub capacity: String,
    /// What the pods on them hold.
    pub used: String,
}
