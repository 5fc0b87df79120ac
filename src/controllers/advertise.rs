//! Advertises each GRES that has a `count` on its nodes, and keeps it there.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::Controller;
use crate::api::keys;
use crate::api::objects::NodeObject;
use crate::model::node::Node;
use crate::model::resource_list::ResourceList;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};

#[derive(Default)]
pub struct Advertise;

impl Controller for Advertise {
    // A kubelet that restarts may set these resources to 0 and then check its running pods against them, so
    // they must be put back at once.
    const EAGER: bool = true;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let patches: Vec<_> = {
            let mut cache = ctx.lock();
            let mut patches = Vec::new();
            if cache.cluster().advertises() {
                let stale = cache
                    .cluster()
                    .node_infos()
                    .filter_map(|node_info| Some((&node_info.node, node_info.advertisement_to_write()?)));
                patches.extend(stale.map(|(node, wanted)| (node.name.clone(), patch(node, &wanted))));
            }
            if patches.is_empty() {
                cache.note_policies_in_force();
            }
            patches
        };
        each(patches, |(name, patch)| async move {
            let api = Api::<NodeObject>::all(ctx.client.clone());
            succeeded(
                "advertise a GRES",
                &api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await,
            );
        })
        .await;
    }
}

/// The patch that makes a node advertise `wanted`. A resource that is no longer wanted is removed and not set
/// to 0, because a kubelet ignores a resource that its node does not list, but enforces one that is 0.
fn patch(node: &Node, wanted: &ResourceList) -> Value {
    let removed = node.advertised.iter().map(|resource| (resource.to_string(), Value::Null));
    let set = wanted.iter().map(|(resource, count)| (resource.to_string(), count.to_string().into()));
    let amounts: Map<_, _> = removed.chain(set).collect();
    let names: Vec<_> = wanted.iter().map(|(resource, _)| resource.as_str()).collect();
    let list = (!names.is_empty()).then(|| names.join(","));
    json!({
        "metadata": {"uid": node.uid, "annotations": {keys::ADVERTISED: list}},
        "status": {"capacity": amounts, "allocatable": amounts},
    })
}
