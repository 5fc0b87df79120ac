//! The pods, reservations, nodes and workloads that most tests start from.

use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

/// A pod of `lab`, which reservations admit by default.
pub fn owner(name: &str, reservation: &str) -> Object {
    build::pod("lab", name).inside(reservation).gpus(1)
}

pub fn outsider(name: &str) -> Object {
    build::pod("other", name).gpus(1)
}

pub fn numbered(count: usize, pod: impl Fn(&str) -> Object) -> Vec<Object> {
    (0..count).map(|index| pod(&format!("p{index}"))).collect()
}

/// For an hour and for `lab`, unless the spec says otherwise.
pub fn reservation(name: &str, spec: Value) -> Value {
    Object(build::reservation(name, json!({"duration": "1h", "access": {"namespaces": ["lab"]}})))
        .spec(spec)
        .0
}

pub fn gpu_nodes(counts: &[i64]) -> Vec<Object> {
    counts
        .iter()
        .zip(1..)
        .map(|(&gpus, index)| build::gpu_node(&format!("n{index}"), gpus, "NVIDIA-A100-SXM4-80GB"))
        .collect()
}

/// A workload of `lab` whose pods are like this one.
pub fn workload(api_version: &str, kind: &str, name: &str, pod: Object) -> Object {
    let pod = pod.label("app", name).with(json!({"metadata": {"name": null, "namespace": null}})).0;
    let mut template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    let spec = if api_version == "batch/v1" {
        template["spec"]["restartPolicy"] = "Never".into();
        let job = json!({"template": template});
        if kind == "Job" { job } else { json!({"schedule": "* * * * *", "jobTemplate": {"spec": job}}) }
    } else {
        json!({"selector": {"matchLabels": {"app": name}}, "template": template})
    };
    Object(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "lab", "name": name}, "spec": spec}),
    )
}
