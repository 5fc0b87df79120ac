//! Wakes the pods whose turn has come, and lifts our scheduling gate. Waking a pod changes one of its annotations,
//! since any change to a pod makes the scheduler try it again.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::controller::Controller;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::parse::time::{MINUTE, Seconds, Time};
use crate::runtime::context::Context;
use crate::runtime::writes::{each, is_stale, succeeded};

/// How often every waiting pod is tried on every node, even if nothing has changed. kube-scheduler retries its own
/// unschedulable pods at the same interval.
const REVIEW: Seconds = 5 * MINUTE;

#[derive(Default)]
pub struct Queue {
    next_review: Time,
    /// Some reservations had moves that were not stored, after the last pass.
    had_moves: bool,
}

impl Controller for Queue {
    const RUNS_ON_CHANGE: bool = true;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let (pods, has_more_to_do) = {
            let mut cache = ctx.lock();
            if cache.now() >= self.next_review {
                self.next_review = cache.now() + REVIEW;
                cache.requeue_on_all();
            }
            let pods = cache.pods_to_wake();
            let has_moves = cache.cluster().moving().next().is_some();
            let has_new_moves = has_moves && !self.had_moves;
            self.had_moves = has_moves;
            (pods, cache.queue().is_unfinished() || has_new_moves)
        };
        if has_more_to_do {
            // Ask for another pass at once: of the queue, or of the controller that stores the moves.
            ctx.changed.send_replace(());
        }
        each(pods, |pod| wake(ctx, pod)).await;
    }
}

async fn wake(ctx: &Context, pod: Arc<Pod>) {
    let annotations = json!({keys::WOKEN: jiff::Timestamp::now(), keys::QUEUED: null});
    let mut patch = json!({"metadata": {"uid": pod.uid, "annotations": annotations}});
    if pod.constraints().is_queued {
        patch["spec"] = json!({"schedulingGates": [{"name": keys::QUEUED, "$patch": "delete"}]});
    }
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    let result = api.patch(&pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await;
    if !succeeded("wake a pod", &result) && !is_stale(&result) {
        ctx.lock().wake_again(&pod.uid);
    }
}
