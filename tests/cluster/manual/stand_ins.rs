//! The kinds of other projects that the manual uses. Their controllers are not installed, so a CRD that takes
//! any fields stands in for each, and the pods that a controller would make are made here.

use serde_json::{Value, json};

pub struct StandIn {
    api_version: &'static str,
    kind: &'static str,
    scope: &'static str,
    /// The label by which the kind's controller groups the pods of one object.
    pod_label: Option<&'static str>,
}

pub const STAND_INS: [StandIn; 6] = [
    StandIn::workload("jobset.x-k8s.io/v1alpha2", "JobSet", "jobset.sigs.k8s.io/jobset-uid"),
    StandIn::workload("kubeflow.org/v1", "PyTorchJob", "training.kubeflow.org/job-name"),
    StandIn::workload("kubeflow.org/v2beta1", "MPIJob", "training.kubeflow.org/job-name"),
    StandIn::workload("ray.io/v1", "RayJob", "ray.io/cluster"),
    StandIn {
        api_version: "kueue.x-k8s.io/v1beta2",
        kind: "ClusterQueue",
        scope: "Cluster",
        pod_label: None,
    },
    StandIn {
        api_version: "kueue.x-k8s.io/v1beta2",
        kind: "LocalQueue",
        scope: "Namespaced",
        pod_label: None,
    },
];

impl StandIn {
    const fn workload(api_version: &'static str, kind: &'static str, pod_label: &'static str) -> Self {
        Self { api_version, kind, scope: "Namespaced", pod_label: Some(pod_label) }
    }

    pub fn crd(&self) -> Value {
        let (group, version) = self.api_version.split_once('/').unwrap();
        let plural = format!("{}s", self.kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "names": {"kind": self.kind, "plural": plural},
                "scope": self.scope,
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        })
    }
}

/// A pod for each template of another project's workload. Any other object has none.
pub fn pods_of(object: &Value) -> Vec<Value> {
    let stand_in = STAND_INS.iter().find(|stand_in| object["kind"] == stand_in.kind);
    let Some(label) = stand_in.and_then(|stand_in| stand_in.pod_label) else { return Vec::new() };
    let name = object["metadata"]["name"].as_str().unwrap();
    let mut pods = Vec::new();
    for template in pod_templates(object) {
        let mut pod = template.clone();
        pod["apiVersion"] = json!("v1");
        pod["kind"] = json!("Pod");
        pod["metadata"]["generateName"] = json!(format!("{name}-"));
        pod["metadata"]["namespace"] = object["metadata"]["namespace"].clone();
        pod["metadata"]["labels"][label] = json!(name);
        pods.push(pod);
    }
    assert!(!pods.is_empty(), "{name} has no pod template");
    pods
}

/// Whatever has `spec.containers`, at any depth.
fn pod_templates(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(_) if value["spec"]["containers"].is_array() => vec![value],
        Value::Object(fields) => fields.values().flat_map(pod_templates).collect(),
        Value::Array(items) => items.iter().flat_map(pod_templates).collect(),
        _ => Vec::new(),
    }
}
