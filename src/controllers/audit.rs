//! Finds pods that were placed while the binding webhook could not be asked, and that it would have refused.
//! They are reported, and left to run.

use std::collections::HashSet;
use std::sync::Arc;

use super::controller::Controller;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Time};
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::each;
use crate::scheduling::audit;
use crate::scheduling::refusal::Refusal;

#[derive(Default)]
pub struct Audit {
    next_look: Time,
    /// The UIDs of the pods that the last look found.
    reported: HashSet<Name>,
}

impl Controller for Audit {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let mut found = {
            let cache = ctx.lock();
            if cache.now() < self.next_look {
                return;
            }
            self.next_look = cache.now() + MINUTE;
            audit::slipped_in(cache.cluster(), cache.now())
        };
        let uids = found.iter().map(|(pod, _)| pod.uid.clone()).collect();
        let reported_earlier = std::mem::replace(&mut self.reported, uids);
        found.retain(|(pod, _)| !reported_earlier.contains(&pod.uid));
        each(found, |(pod, refusal)| report(ctx, pod, refusal)).await;
    }
}

async fn report(ctx: &Context, pod: Arc<Pod>, refusal: Refusal) {
    tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %refusal, "a pod slipped in");
    ctx.metrics.slipped_in.inc();
    let message = format!(
        "the pod was placed while gres-operator could not be asked, and would have been refused: {refusal}"
    );
    NewEvent::warning("SlippedIn", message).about_pod(&pod).publish(&ctx.client).await;
}
