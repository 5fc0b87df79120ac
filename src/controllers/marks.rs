//! Marks booked nodes, so that autoscalers do not remove them while they look idle.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Controller, each, succeeded};
use crate::api::keys;
use crate::api::objects::NodeObject;
use crate::operator::Operator;
use crate::rules::site::Site;

#[derive(Default)]
pub struct Marks;

impl Controller for Marks {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let stale: Vec<_> = {
            let state = operator.lock();
            let is_wrong =
                |site: &&Site| site.node.marked == (site.holds().is_empty() || state.is_uninstalled);
            state.cluster.sites().filter(is_wrong).map(|site| site.node.clone()).collect()
        };
        each(stale, |node| async move {
            // Server-side apply takes away only what nobody else has set too. The UID keeps it
            // from bringing a deleted node back.
            let mut wanted =
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name, "uid": node.uid}});
            if !node.marked {
                wanted["metadata"]["annotations"] = json!({
                    keys::BOOKED: "true",
                    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
                    "karpenter.sh/do-not-disrupt": "true",
                });
            }
            let api = Api::<NodeObject>::all(operator.client.clone());
            succeeded(
                "mark a node",
                &api.patch(&node.name, &PatchParams::apply("gres-operator").force(), &Patch::Apply(wanted))
                    .await,
            );
        })
        .await;
    }
}
