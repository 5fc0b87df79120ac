//! GPUs that are served through DRA.

mod claims;
mod nodes;
mod strays;

use gres_operator::cache::approval::Run;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, from_value, json};

use crate::world::World;

const NVIDIA: &str = "gpu.nvidia.com";

impl World {
    /// Nodes `d1`, `d2`... with so many A100s through DRA, and a class that maps `nvidia.com/gpu`.
    fn with_dra(counts: &[i64]) -> Self {
        let mut world = Self::new([]);
        world.cache.note_dra_listed();
        world.put(build::gpu_class());
        for (&gpus, index) in counts.iter().zip(1..) {
            let name = format!("d{index}");
            world.node(build::node(&name));
            world.put(build::gpu_slice(&name, 0..gpus, "NVIDIA A100"));
        }
        world
    }

    /// Stores an object of any kind that bears on DRA, as its watch would.
    fn put(&mut self, Object(object): Object) {
        match object["kind"].as_str().unwrap() {
            "ResourceSlice" => self.cache.apply_slice(&from_value(object).unwrap()),
            "DeviceClass" => self.cache.apply_class(&from_value(object).unwrap()),
            "ResourceClaim" => self.cache.apply_claim(&from_value(object).unwrap()),
            "ResourceClaimTemplate" => self.cache.apply_template(&from_value(object).unwrap()),
            "Node" => self.node(Object(object)),
            _ => self.store(&Object(object)),
        }
    }

    /// Does what a scheduler does for a pod of `other` with the claim of its own name: allocates these
    /// devices, and asks to bind.
    fn schedule(&mut self, pod: Object, node: &str, devices: &[&str]) -> Result<(), String> {
        let name = pod.0["metadata"]["name"].as_str().unwrap().to_owned();
        self.put(build::claim("other", &name, build::gpu_request(1)));
        let stored = self.create(&pod.claims(&name))?;
        self.put(allocated(&name, node, devices, &[&name]));
        let record = self.cache.pod(&name).unwrap().clone();
        let placement = self
            .cache
            .approve_binding(record, &node.into(), Run::Real)
            .map_err(|denial| format!("{denial:?}"))?;
        self.bind(stored, node, &placement);
        Ok(())
    }

    fn used(&self, node: &str) -> i64 {
        self.cache.cluster().node_info(node).unwrap().used().get("nvidia.com/gpu")
    }
}

/// A claim of `other` for one GPU that was allocated these devices, and is reserved for the pods with these UIDs.
fn allocated(name: &str, node: &str, devices: &[&str], pods: &[&str]) -> Object {
    let results = Vec::from_iter(
        devices.iter().map(|device| json!({"driver": NVIDIA, "pool": node, "device": device})),
    );
    let reserved_for = Vec::from_iter(pods.iter().map(|uid| json!({"resource": "pods", "uid": uid})));
    let status = json!({"allocation": {"devices": {"results": results}}, "reservedFor": reserved_for});
    let metadata = json!({"uid": name, "resourceVersion": pods.len().to_string()});
    build::claim("other", name, build::gpu_request(1)).with(json!({"metadata": metadata, "status": status}))
}

/// A card that is cut into slices on demand: the whole GPU and two slices, which draw on one counter set.
fn partitionable(card: usize) -> Vec<Value> {
    let counters = json!({"consumesCounters": [{"counterSet": format!("gpu-{card}-counter-set")}]});
    let device = |suffix: &str, attributes: &[(&str, &str)]| {
        Object(build::device(&format!("gpu-{card}{suffix}"), attributes)).with(counters.clone()).0
    };
    let slice = [("type", "mig"), ("profile", "1g.5gb"), ("productName", "NVIDIA A100")];
    vec![device("-mig-0", &slice), device("-mig-1", &slice), device("", &[("type", "gpu"), slice[2]])]
}
