//! A node's status, and the labels by which a user breaks the node.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::writer::persist;
use crate::api::objects::{NodeObject, Quantities};
use crate::model::gpu;
use crate::model::resource_list::{PODS, ResourceList, is_extended};
use crate::parse::Name;

const DOWN: &str = "sandbox.gres.dev/down";
const PLUGIN_DOWN: &str = "sandbox.gres.dev/device-plugin-down";
const BOOT: &str = "sandbox.gres.dev/boot";
/// The sandbox sets this annotation while the GPUs are at 0 because of [`PLUGIN_DOWN`]. It tells that case
/// from a 0 that a user wrote, which must not be undone.
const UNREGISTERED: &str = "sandbox.gres.dev/unregistered";
const HOSTNAME: &str = "kubernetes.io/hostname";
const DEFAULT_PODS: &str = "110";

fn is_set(node: &NodeObject, label: &str) -> bool {
    node.labels().get(label).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// What a kubelet knows of its own node.
pub struct Machine {
    pub is_up: bool,
    /// The value of the [`BOOT`] label, which changes with each reboot.
    pub boot: Option<String>,
    listed: Quantities,
    allocatable: ResourceList,
}

impl Machine {
    pub fn of(node: &NodeObject) -> Self {
        let listed = allocatable(node);
        let is_up = !is_set(node, DOWN);
        let boot = node.labels().get(BOOT).cloned();
        Self { is_up, boot, allocatable: ResourceList::parse(&listed), listed }
    }

    /// The first resource of which the node has too little for a new pod. A kubelet ignores an extended
    /// resource that its node does not list.
    pub fn short_of<'a>(&self, asked: &'a ResourceList, used: &ResourceList) -> Option<&'a Name> {
        for (resource, amount) in asked.iter() {
            let is_checked = !is_extended(resource) || self.lists(resource);
            if is_checked && amount > self.allocatable.get(resource) - used.get(resource) {
                return Some(resource);
            }
        }
        None
    }

    pub fn lists(&self, resource: &str) -> bool {
        self.listed.contains_key(resource)
    }

    pub fn has_no_healthy(&self, resource: &str) -> bool {
        gpu::is_gpu(resource) && !self.allocatable.has(resource)
    }
}

/// What the node should report as `allocatable`. While the device plugin is down, its GPUs are 0 there, and
/// stay as they were in `capacity`.
fn allocatable(node: &NodeObject) -> Quantities {
    let mut allocatable = node.status.allocatable.clone();
    allocatable.entry(PODS.into()).or_insert(DEFAULT_PODS.into());
    for (resource, installed) in node.status.capacity.iter().filter(|(resource, _)| gpu::is_gpu(resource)) {
        if is_set(node, PLUGIN_DOWN) {
            allocatable.insert(resource.clone(), "0".into());
        } else if node.annotations().contains_key(UNREGISTERED) {
            allocatable.insert(resource.clone(), installed.clone());
        }
    }
    allocatable
}

fn status_patch(node: &NodeObject) -> Option<Value> {
    let (ready, reason) =
        if is_set(node, DOWN) { ("False", "KubeletNotReady") } else { ("True", "KubeletReady") };
    let status = &node.status;
    let allocatable = allocatable(node);
    let mut capacity = allocatable.clone();
    capacity.extend(status.capacity.clone());
    let is_reported = status.conditions.iter().any(|found| found.type_ == "Ready" && found.status == ready);
    let is_up_to_date = is_reported && allocatable == status.allocatable && capacity == status.capacity;
    if status.allocatable.is_empty() || is_up_to_date {
        return None;
    }
    let unregistered = is_set(node, PLUGIN_DOWN).then_some("true");
    // A conflict needs no retry, because the newer version of the node brings a watch event of its own.
    let mut patch = json!({
        "metadata": {"resourceVersion": node.resource_version(), "annotations": {UNREGISTERED: unregistered}},
        "status": {"capacity": capacity, "allocatable": allocatable},
    });
    if !is_reported {
        let now = crate::parse::time::show(crate::runtime::clock::now());
        patch["status"]["conditions"] = json!([{"type": "Ready", "status": ready, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}]);
    }
    if !node.labels().contains_key(HOSTNAME) && node.name_any().len() <= 63 {
        patch["metadata"]["labels"] = json!({HOSTNAME: node.name_any()});
    }
    Some(patch)
}

/// The write that brings the node's status up to date, if it needs one.
pub fn report(client: &Client, node: &NodeObject) -> Option<impl Future<Output = ()> + use<>> {
    let patch = Patch::Strategic(status_patch(node)?);
    let api = Api::<NodeObject>::all(client.clone());
    let name = node.name_any();
    Some(async move {
        let params = PatchParams::default();
        persist(|| api.patch_status(&name, &params, &patch)).await;
    })
}
