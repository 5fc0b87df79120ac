//! Short ways to write the objects that the demo, the tests and the benchmark create.

use std::ops::Range;

use serde_json::{Map, Value, json};

use crate::api::keys;
use crate::model::gpu::NVIDIA;

pub const GPU_CLASS: &str = "gpu.nvidia.com";

/// An object in JSON, with methods that add to it.
#[derive(Clone, Debug)]
pub struct Object(pub Value);

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn custom_resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gres.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn reservation(name: &str, spec: Value) -> Value {
    custom_resource("GpuReservation", name, spec)
}

pub fn booking(namespace: &str, name: &str, spec: Value) -> Object {
    let metadata = json!({"namespace": namespace, "name": name});
    Object(
        json!({"apiVersion": "gres.dev/v1alpha1", "kind": "GpuBooking", "metadata": metadata, "spec": spec}),
    )
}

pub fn policy(name: &str, spec: Value) -> Value {
    custom_resource("GresPolicy", name, spec)
}

pub fn quota(name: &str, spec: Value) -> Value {
    custom_resource("GpuQuota", name, spec)
}

pub fn tiered(name: &str, spec: Value) -> Value {
    custom_resource("TieredResource", name, spec)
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

/// The DeviceClass of NVIDIA's driver for whole GPUs. It maps `nvidia.com/gpu` if the feature gate
/// `DRAExtendedResource` is on.
pub fn gpu_class() -> Object {
    let expression = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'";
    device_class(GPU_CLASS, expression).spec(json!({"extendedResourceName": NVIDIA}))
}

fn dra_object(kind: &str, metadata: Value, spec: Value) -> Object {
    Object(json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}))
}

pub fn device_class(name: &str, expression: &str) -> Object {
    dra_object(
        "DeviceClass",
        json!({"name": name}),
        json!({"selectors": [{"cel": {"expression": expression}}]}),
    )
}

/// A ResourceSlice that is a driver's whole pool on a node.
pub fn slice(node: &str, driver: &str, devices: Vec<Value>) -> Object {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices});
    dra_object("ResourceSlice", json!({"name": format!("{node}-{driver}")}), spec)
}

/// A device of a slice, whose attributes are all strings.
pub fn device(name: &str, attributes: &[(&str, &str)]) -> Value {
    let attributes: Map<_, _> =
        attributes.iter().map(|(name, value)| (name.to_string(), json!({"string": value}))).collect();
    json!({"name": name, "attributes": attributes})
}

/// The slice in which NVIDIA's driver lists a node's GPUs, with these numbers.
pub fn gpu_slice(node: &str, numbers: Range<i64>, product: &str) -> Object {
    let gpu = |number| device(&format!("gpu-{number}"), &[("type", "gpu"), ("productName", product)]);
    slice(node, "gpu.nvidia.com", numbers.map(gpu).collect())
}

/// A request for so many whole GPUs, in a claim or a template.
pub fn gpu_request(count: i64) -> Value {
    json!({"name": "gpu", "exactly": {"deviceClassName": GPU_CLASS, "count": count}})
}

pub fn claim(namespace: &str, name: &str, request: Value) -> Object {
    dra_object(
        "ResourceClaim",
        json!({"namespace": namespace, "name": name}),
        json!({"devices": {"requests": [request]}}),
    )
}

pub fn claim_template(namespace: &str, name: &str, request: Value) -> Object {
    let spec = json!({"spec": {"devices": {"requests": [request]}}});
    dra_object("ResourceClaimTemplate", json!({"namespace": namespace, "name": name}), spec)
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

    /// Gives a pod's first container a claim of its own, which is made from a template.
    pub fn claims_like(self, template: &str) -> Self {
        self.with_claim(json!({"name": "gpu", "resourceClaimTemplateName": template}))
    }

    /// Gives a pod's first container a claim that exists already.
    pub fn claims(self, claim: &str) -> Self {
        self.with_claim(json!({"name": "gpu", "resourceClaimName": claim}))
    }

    fn with_claim(mut self, entry: Value) -> Self {
        json_patch::merge(
            &mut self.0["spec"]["containers"][0],
            &json!({"resources": {"claims": [{"name": "gpu"}]}}),
        );
        self.spec(json!({"resourceClaims": [entry]}))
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
