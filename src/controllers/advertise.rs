//! Advertises each GRES that has a `count` on its nodes, and keeps it there.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::{Controller, each, succeeded};
use crate::api::keys;
use crate::api::objects::NodeObject;
use crate::operator::Operator;
use crate::rules::site::Site;

#[derive(Default)]
pub struct Advertise;

impl Controller for Advertise {
    // A restarting kubelet may zero these, and then judges its running pods by them.
    const EAGER: bool = true;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let patches: Vec<_> = {
            let mut state = operator.lock();
            let sites = state.cluster.sites().take_while(|_| state.cluster.advertises());
            let patches: Vec<_> =
                sites.filter_map(|site| Some((site.node.name.clone(), patch(site)?))).collect();
            if patches.is_empty() {
                state.objects.fulfil_policies();
            }
            patches
        };
        each(patches, |(name, patch)| async move {
            let api = Api::<NodeObject>::all(operator.client.clone());
            succeeded(
                "advertise a GRES",
                &api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await,
            );
        })
        .await;
    }
}

/// Never less than what pods hold. What is no longer wanted is removed, because a kubelet ignores
/// a resource that it does not have but enforces one that is 0.
fn patch(site: &Site) -> Option<Value> {
    let (node, mut wanted) = (&site.node, site.terms.counts.clone());
    for resource in &node.advertised {
        wanted.set(resource, wanted.get(resource).max(site.used().get(resource)));
    }
    let names = || wanted.iter().map(|(resource, _)| resource);
    if names().eq(&node.advertised)
        && wanted.iter().all(|(resource, count)| node.allocatable.get(resource) == count)
    {
        return None;
    }
    let removed = node.advertised.iter().map(|resource| (resource.to_string(), Value::Null));
    let amounts: Map<_, _> = removed
        .chain(wanted.iter().map(|(resource, count)| (resource.to_string(), count.to_string().into())))
        .collect();
    let list = (!wanted.is_empty()).then(|| names().map(|name| name.as_str()).collect::<Vec<_>>().join(","));
    Some(
        json!({"metadata": {"uid": node.uid, "annotations": {keys::ADVERTISED: list}}, "status": {"capacity": amounts, "allocatable": amounts}}),
    )
}
