//! Short ways to write the objects that the demo, the tests and the benchmark create.

use serde_json::{Value, json};

use crate::api::keys;
use crate::model::gpu::NVIDIA;

/// An object in JSON, with methods that add to it.
#[derive(Clone, Debug)]
pub struct Object(pub Value);

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn ours(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gres.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn reservation(name: &str, spec: Value) -> Value {
    ours("GpuReservation", name, spec)
}

pub fn policy(name: &str, spec: Value) -> Value {
    ours("GresPolicy", name, spec)
}

pub fn tiered(name: &str, spec: Value) -> Value {
    ours("TieredResource", name, spec)
}

/// A node with 64 cores and 256Gi of memory.
pub fn node(name: &str) -> Object {
    let allocatable = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
    Object(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"allocatable": allocatable}}),
    )
}

pub fn gpu_node(name: &str, gpus: i64, product: &str) -> Object {
    node(name).has(NVIDIA, gpus).label("nvidia.com/gpu.product", product)
}

/// A pod with one container that asks for nothing.
pub fn pod(namespace: &str, name: &str) -> Object {
    let spec = json!({"containers": [{"name": "main", "image": "example.com/work"}]});
    Object(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name}, "spec": spec}),
    )
}

impl Object {
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0, &patch);
        self
    }

    pub fn spec(self, patch: Value) -> Self {
        self.with(json!({"spec": patch}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Sets an annotation.
    pub fn key(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Sets what a node advertises.
    pub fn has(self, resource: &str, amount: impl ToString) -> Self {
        self.with(json!({"status": {"allocatable": {resource: amount.to_string()}}}))
    }

    /// Sets a limit of a pod's first container, which is also its request.
    pub fn asks(mut self, resource: &str, amount: impl ToString) -> Self {
        json_patch::merge(
            &mut self.0["spec"]["containers"][0],
            &json!({"resources": {"limits": {resource: amount.to_string()}}}),
        );
        self
    }

    pub fn gpus(self, count: i64) -> Self {
        self.asks(NVIDIA, count)
    }

    pub fn inside(self, reservation: &str) -> Self {
        self.key(keys::RESERVATION, reservation)
    }

    pub fn grace(self, seconds: i64) -> Self {
        self.spec(json!({"terminationGracePeriodSeconds": seconds}))
    }

    pub fn into_pod(self) -> serde_json::Result<k8s_openapi::api::core::v1::Pod> {
        serde_json::from_value(self.0)
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        object.0
    }
}
