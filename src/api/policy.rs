//! The GresPolicy custom resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TresMap;
use super::selector::Selector;

/// The rules of one policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "gres.dev",
    version = "v1alpha1",
    kind = "GresPolicy",
    doc = "Rules for the pods that it selects, such as a minimum of one GPU for each.",
    status = "PolicyStatus",
    shortname = "grespol",
    category = "gres",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Minimum", type_ = "string", json_path = ".spec.pods.minimum"),
    printcolumn(
        name = "Why",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct GresPolicySpec {
    /// Which pods the policy selects, and the rules for them.
    pub pods: PodRules,
}

/// Each selector that is given narrows the choice. Exempt namespaces are never selected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.namespaces) || has(self.namespaceSelector) || has(self.selector)",
    "message": "say which pods with namespaces, namespaceSelector or selector; namespaceSelector: {} is every governed namespace"
}]))]
pub struct PodRules {
    /// Pods in these namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 5000), inner(length(max = 80)))]
    pub namespaces: Option<Vec<String>>,
    /// Pods in namespaces with these labels. {} is every governed namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// Pods with these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// The least that each pod takes, such as {gpu: 1}.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 16))]
    pub minimum: Option<TresMap>,
    /// Add (the default) raises a pod's requests to the minimum. Deny refuses the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub when_below_minimum: Option<String>,
}

/// What the operator makes of the policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyStatus {
    /// Ready is false when the policy names a GRES that no node has, or selects no namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
