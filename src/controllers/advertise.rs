//! Advertises each GRES that has a `count` on its nodes, and keeps it there.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::controller::Controller;
use crate::api::keys;
use crate::api::objects::NodeObject;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};

#[derive(Default)]
pub struct Advertise;

impl Controller for Advertise {
    // A kubelet that restarts may set these resources to 0 and then check its running pods against them, so
    // they must be put back at once.
    const RUNS_ON_CHANGE: bool = true;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let patches = {
            let mut cache = ctx.lock();
            let patches = due_patches(cache.cluster());
            if patches.is_empty() {
                cache.note_policies_in_force();
            }
            patches
        };
        each(patches, |NodePatch { node, patch }| async move {
            let api = Api::<NodeObject>::all(ctx.client.clone());
            let result = api.patch_status(&node, &PatchParams::default(), &Patch::Merge(patch)).await;
            succeeded("advertise a GRES", &result);
        })
        .await;
    }
}

struct NodePatch {
    node: Name,
    patch: Value,
}

/// A patch for each node that does not advertise what the policies say.
fn due_patches(cluster: &Cluster) -> Vec<NodePatch> {
    if !cluster.advertises() {
        return Vec::new();
    }
    let mut patches = Vec::new();
    for node_info in cluster.node_infos() {
        if let Some(wanted) = node_info.advertisement_to_write() {
            let node = &node_info.node;
            patches.push(NodePatch { node: node.name.clone(), patch: patch(node, &wanted) });
        }
    }
    patches
}

/// The patch that makes a node advertise `wanted`. A resource that is no longer wanted is removed and not set
/// to 0, because a kubelet ignores a resource that its node does not list, but enforces an amount of 0.
fn patch(node: &Node, wanted: &ResourceList) -> Value {
    let removed = node.advertised.iter().map(|resource| (resource.to_string(), Value::Null));
    let set = wanted.iter().map(|(resource, count)| (resource.to_string(), count.to_string().into()));
    let amounts: Map<_, _> = removed.chain(set).collect();
    let names: Vec<_> = wanted.iter().map(|(resource, _)| resource.as_str()).collect();
    let list = if names.is_empty() { None } else { Some(names.join(",")) };
    json!({
        "metadata": {"uid": node.uid, "annotations": {keys::ADVERTISED: list}},
        "status": {"capacity": amounts, "allocatable": amounts},
    })
}
