//! Wakes refused pods when there is room for them, and lifts our scheduling gate. Waking a pod changes one of
//! its annotations, since any change to a pod makes the scheduler try it again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Controller;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::parse::time::{MINUTE, Seconds, Time};
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};
use crate::scheduling::queue::wake::Round;

/// The longest that one pass keeps the lock.
const TIME_SLICE: Duration = Duration::from_millis(20);
/// How often the pods behind our gate are requeued even if nothing has changed. kube-scheduler retries its
/// own unschedulable pods at the same interval.
const REVIEW: Seconds = 5 * MINUTE;

#[derive(Default)]
pub struct Requeue {
    was_settled: bool,
    next_review: Time,
    round: Round,
}

impl Controller for Requeue {
    const EAGER: bool = true;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let (pods, has_more) = {
            let mut cache = ctx.lock();
            if cache.leadership().is_settled() && !std::mem::replace(&mut self.was_settled, true) {
                cache.requeue_refused();
            }
            if cache.now() >= self.next_review {
                self.next_review = cache.now() + REVIEW;
                cache.requeue_behind_our_gate();
            }
            let (began, is_resumed) = (Instant::now(), !self.round.is_over());
            let pods = cache.pods_to_wake(&mut self.round, || began.elapsed() <= TIME_SLICE);
            (pods, is_resumed || !self.round.is_over())
        };
        if has_more {
            ctx.changed.send_replace(());
        }
        each(pods, |pod| wake(ctx, pod)).await;
    }
}

pub(super) async fn wake(ctx: &Context, pod: Arc<Pod>) {
    let annotations = json!({keys::WOKEN: jiff::Timestamp::now(), keys::QUEUED: null});
    let mut patch = json!({"metadata": {"uid": pod.uid, "annotations": annotations}});
    if pod.constraints().queued.is_some() {
        patch["spec"] = json!({"schedulingGates": [{"name": keys::QUEUED, "$patch": "delete"}]});
    }
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
    if !succeeded(
        "wake a pod",
        &api.patch(&pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await,
    ) {
        ctx.lock().requeue_pod(&pod.uid);
    }
}
