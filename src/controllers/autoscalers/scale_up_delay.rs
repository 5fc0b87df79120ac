//! Keeps Cluster Autoscaler from adding nodes for pods that could not use them.
//!
//! Our scheduling gate hides such pods, but a pod can be gated only when it is created. A pod that a limit or
//! its reservation blocks later is `Unschedulable` like a pod that lacks a node. So it gets the annotation by
//! which Cluster Autoscaler ignores a pod, until it may run again.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::objects::PodObject;
use crate::cache::queueing::DelayChange;
use crate::controllers::controller::Controller;
use crate::model::pod::constraints::{FOR_EVER, SCALE_UP_DELAY};
use crate::parse::time::{Seconds, Time};
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};

/// Half of the time between two of Cluster Autoscaler's scans.
const INTERVAL: Seconds = 5;

#[derive(Default)]
pub struct ScaleUpDelay {
    next_look: Time,
}

impl Controller for ScaleUpDelay {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let changes = {
            let cache = ctx.lock();
            if cache.now() < self.next_look {
                return;
            }
            self.next_look = cache.now() + INTERVAL;
            cache.scale_up_delays_to_write()
        };
        each(changes, |DelayChange { pod, needs_delay }| async move {
            let delay = if needs_delay { Some(FOR_EVER) } else { None };
            let annotations = json!({SCALE_UP_DELAY: delay});
            let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": annotations}}));
            let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
            let result = api.patch(&pod.name, &PatchParams::default(), &patch).await;
            succeeded("tell the autoscaler about a pod", &result);
        })
        .await;
    }
}
