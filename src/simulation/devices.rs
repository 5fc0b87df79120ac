//! GPUs that DRA serves: the controller that makes a pod's claim from a template, and the scheduler's allocation.
//!
//! A pod has at most one claim, for whole GPUs, and any device of a slice will do.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::Simulation;
use crate::api::dra::{
    AllocatedDevices, Allocation, AllocationResult, ClaimObject, ClaimSpec, ClaimStatus, ClassObject,
    Consumer, SliceObject, TemplateObject,
};
use crate::api::objects::{ExtendedClaimStatus, PodObject, PodResourceClaim, RequestMapping};
use crate::cache::dra::key_of;
use crate::model::dra;
use crate::model::gpu::NVIDIA;
use crate::parse::Name;

#[derive(Default)]
pub(super) struct Devices {
    /// By node.
    pools: BTreeMap<Name, Pool>,
    /// By namespace and name, as `lab/two-gpus`.
    templates: BTreeMap<Name, ClaimSpec>,
    /// The class that serves requests for `nvidia.com/gpu` on nodes with no device plugin.
    mapping_class: Option<Name>,
    /// By the name of the claim's pod.
    pub claims: BTreeMap<Name, ClaimObject>,
}

#[derive(Default)]
struct Pool {
    driver: Name,
    devices: Vec<Name>,
    taken: BTreeSet<Name>,
}

impl Devices {
    pub fn observe(&mut self, object: &Value) -> serde_json::Result<()> {
        match object["kind"].as_str() {
            Some("ResourceSlice") => {
                let spec = SliceObject::deserialize(object)?.spec;
                let pool = self.pools.entry(spec.node_name.unwrap_or_default()).or_default();
                pool.driver = spec.driver;
                pool.devices = spec.devices.into_iter().flatten().map(|device| device.name).collect();
            }
            Some("ResourceClaimTemplate") => {
                let template = TemplateObject::deserialize(object)?;
                self.templates.insert(key_of(&template), template.spec.spec);
            }
            Some("DeviceClass") => {
                let class = ClassObject::deserialize(object)?;
                if class.spec.extended_resource_name.as_deref() == Some(NVIDIA) {
                    self.mapping_class = class.metadata.name.map(Name::from);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether DRA serves this node's requests for `nvidia.com/gpu`.
    pub fn maps_gpus_on(&self, node: &str) -> bool {
        self.mapping_class.is_some() && self.pools.contains_key(node)
    }

    pub fn free_on(&self, node: &str) -> i64 {
        let Some(pool) = self.pools.get(node) else { return 0 };
        pool.devices.iter().filter(|device| !pool.taken.contains(*device)).count() as i64
    }

    /// How many devices the pod's claim asks for.
    pub fn claimed_by(&self, pod: &str) -> i64 {
        let requests = self.claims.get(pod).and_then(|claim| claim.spec.devices.requests.as_ref());
        let exact = requests.into_iter().flatten().filter_map(|request| request.exactly.as_ref());
        exact.map(|request| request.count.max(1)).sum()
    }

    fn free(&mut self, status: ClaimStatus) {
        for result in status.allocation.into_iter().flat_map(|allocation| allocation.devices.results) {
            self.pools.entry(result.pool).or_default().taken.remove(&result.device);
        }
    }
}

fn claim_name(pod: &str) -> Name {
    format!("{pod}-gpu").into()
}

fn new_claim(pod: &str, object: &PodObject, spec: ClaimSpec) -> ClaimObject {
    let mut claim = ClaimObject { spec, ..ClaimObject::default() };
    claim.metadata.namespace = object.metadata.namespace.clone();
    claim.metadata.name = Some(claim_name(pod).into());
    claim.metadata.uid = object.metadata.uid.as_ref().map(|uid| format!("{uid}-claim"));
    claim
}

fn claim_json(claim: &ClaimObject) -> Value {
    let results = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
    let results =
        Value::from_iter(results.map(|result| json!({"pool": result.pool, "device": result.device})));
    let status = json!({"allocation": {"devices": {"results": results}}});
    json!({"kind": "ResourceClaim", "metadata": {"name": claim.metadata.name}, "status": status})
}

impl Simulation {
    /// Makes the claim of a new pod that names a template.
    pub(super) fn make_claim(&mut self, pod: &Name, object: &mut PodObject) {
        let Some(entry) = object.spec.resource_claims.first() else { return };
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let template = entry.resource_claim_template_name.as_deref().unwrap_or_default();
        let Some(spec) = self.devices.templates.get(&dra::key(namespace, template)) else { return };
        let claim = new_claim(pod, object, spec.clone());
        object.status.resource_claim_statuses = vec![PodResourceClaim {
            name: entry.name.clone(),
            resource_claim_name: Some(claim_name(pod)),
            resource_claim_template_name: None,
        }];
        self.write_claim(pod, claim);
    }

    fn write_claim(&mut self, pod: &Name, mut claim: ClaimObject) {
        self.api.writes += 1;
        claim.metadata.resource_version = Some(self.api.writes.to_string());
        self.cache.apply_claim(&claim);
        self.history.changed(self.now, || claim_json(&claim));
        self.devices.claims.insert(pod.clone(), claim);
    }

    /// Makes the claim by which a pod's request for `nvidia.com/gpu` is served on a node with DRA.
    pub(super) fn make_extended_claim(&mut self, pod: &Name, gpus: i64) {
        let Some(stored) = self.api.pods.get(pod) else { return };
        let exactly = json!({"deviceClassName": self.devices.mapping_class, "count": gpus});
        let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}});
        let claim = new_claim(pod, &stored.object, serde_json::from_value(spec).unwrap_or_default());
        self.write_claim(pod, claim);
        self.write_pod_without_history(pod, |stored| {
            stored.object.status.extended_resource_claim_status = Some(ExtendedClaimStatus {
                resource_claim_name: claim_name(pod),
                request_mappings: vec![RequestMapping { resource_name: NVIDIA.into() }],
            });
        });
    }

    /// Gives the pod's claim, if it has one, free devices of this node.
    pub(super) fn allocate(&mut self, pod: &Name, node: &Name) {
        let count = self.devices.claimed_by(pod) as usize;
        let Some(mut claim) = self.devices.claims.get(pod).cloned() else { return };
        let Some(stored) = self.api.pods.get(pod) else { return };
        let Some(pool) = self.devices.pools.get_mut(node) else { return };
        let mut results = Vec::new();
        for device in &pool.devices {
            if results.len() < count && pool.taken.insert(device.clone()) {
                results.push(AllocationResult {
                    driver: pool.driver.clone(),
                    pool: node.clone(),
                    device: device.clone(),
                    ..AllocationResult::default()
                });
            }
        }
        claim.status = ClaimStatus {
            allocation: Some(Allocation { devices: AllocatedDevices { results } }),
            reserved_for: vec![Consumer { resource: "pods".into(), uid: stored.uid() }],
        };
        self.write_claim(pod, claim);
    }

    /// Takes back what was allocated for a binding that did not happen.
    pub(super) fn deallocate(&mut self, pod: &Name) {
        let Some(mut claim) = self.devices.claims.get(pod).cloned() else { return };
        let is_extended_claim = self
            .api
            .pods
            .get(pod)
            .is_some_and(|stored| stored.object.status.extended_resource_claim_status.is_some());
        if is_extended_claim {
            self.delete_claim(pod);
            return self.write_pod_without_history(pod, |stored| {
                stored.object.status.extended_resource_claim_status = None
            });
        }
        self.devices.free(std::mem::take(&mut claim.status));
        self.write_claim(pod, claim);
    }

    pub(super) fn delete_claim(&mut self, pod: &str) {
        if let Some(claim) = self.devices.claims.remove(pod) {
            self.cache.remove_claim(&key_of(&claim));
            self.history.gone(self.now, || claim_json(&claim));
            self.devices.free(claim.status);
        }
    }
}
