//! Annotates booked nodes, so that Cluster Autoscaler and Karpenter do not remove them while they look idle.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::keys;
use crate::api::objects::NodeObject;
use crate::controllers::controller::Controller;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};

#[derive(Default)]
pub struct ScaleDownProtection;

impl Controller for ScaleDownProtection {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let is_uninstalled = ctx.is_uninstalled.load(Ordering::Relaxed);
        let stale: Vec<_> = {
            let cache = ctx.lock();
            let is_stale = |node_info: &&NodeInfo| {
                let needs_protection = !node_info.holds().is_empty() && !is_uninstalled;
                node_info.node.has_booked_annotation != needs_protection
            };
            cache.cluster().node_infos().filter(is_stale).map(|node_info| node_info.node.clone()).collect()
        };
        each(stale, |node| async move { toggle_annotations(ctx, &node).await }).await;
    }
}

/// Adds our annotations to a node that lacks them, and removes them from a node that has them.
async fn toggle_annotations(ctx: &Context, node: &Node) {
    // With server-side apply, leaving out our annotations removes only the annotations that nobody else has set
    // too. The UID keeps the apply from creating a deleted node again.
    let mut wanted =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name, "uid": node.uid}});
    if !node.has_booked_annotation {
        wanted["metadata"]["annotations"] = json!({
            keys::BOOKED: "true",
            "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
            "karpenter.sh/do-not-disrupt": "true",
        });
    }
    let api = Api::<NodeObject>::all(ctx.client.clone());
    let params = PatchParams::apply("gres-operator").force();
    succeeded("mark a node", &api.patch(&node.name, &params, &Patch::Apply(wanted)).await);
}
