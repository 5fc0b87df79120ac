//! Helps the schedulers that cannot see what we do. The cache decides, in [`help`], and this controller makes the
//! writes. There are two cases:
//!
//! - A pod of another scheduler is steered away from holds, by nominating another node for it.
//! - Pods are preempted for a system pod on a node that has owners, which its own scheduler may not preempt.
//!
//! [`help`]: crate::cache::Cache::help

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::controller::Controller;
use super::evict;
use crate::api::objects::PodObject;
use crate::cache::tick::Nomination;
use crate::model::pod::Pod;
use crate::model::pod::constraints::Voucher;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};
use crate::scheduling::preemption::system::Author;
use crate::scheduling::victims;

#[derive(Default)]
pub struct Preemption;

impl Controller for Preemption {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let mut nominations = Vec::new();
        let pods = ctx.lock().pods_that_need_help();
        for pod in pods {
            tokio::task::coop::consume_budget().await;
            let author = author_of(ctx, &pod);
            let mut cache = ctx.lock();
            let steps = cache.help(&pod, author, || fastrand::u32(..));
            for eviction in &steps.evictions {
                evict::announce(ctx, eviction);
            }
            evict::begin(ctx, &mut cache, steps.evictions);
            if let Some(node) = steps.nominated_node {
                nominations.push(Nomination { pod, node });
            }
        }
        each(nominations, |nomination| nominate(ctx, nomination)).await;
    }
}

async fn nominate(ctx: &Context, Nomination { pod, node }: Nomination) {
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}));
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    succeeded("nominate a node", &api.patch_status(&pod.name, &PatchParams::default(), &patch).await);
}

/// A pod is an administrator's if it carries the signature that the workload webhook put on its DaemonSet.
fn author_of(ctx: &Context, pod: &Pod) -> Author {
    let Some(Voucher { daemon_set, signature }) = pod.constraints().vouched.as_deref() else {
        return Author::Unknown;
    };
    let is_vouched_for =
        ctx.peers.verify(&victims::vouched_text(&pod.namespace, daemon_set), signature.as_bytes());
    if is_vouched_for { Author::Administrator } else { Author::Unknown }
}
