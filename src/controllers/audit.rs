//! Finds pods that were placed while the binding webhook could not be asked, and that it would have refused.
//! They are reported, and left to run.

use std::collections::HashSet;
use std::sync::Arc;

use super::Controller;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Time};
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::each;
use crate::scheduling::audit;

#[derive(Default)]
pub struct Audit {
    next_look: Time,
    reported: HashSet<Name>,
}

impl Controller for Audit {
    const EAGER: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let found: Vec<_> = {
            let cache = ctx.lock();
            if cache.now() < self.next_look {
                return;
            }
            self.next_look = cache.now() + MINUTE;
            audit::slipped_in(cache.cluster(), cache.now())
        };
        let earlier =
            std::mem::replace(&mut self.reported, found.iter().map(|(pod, _)| pod.uid.clone()).collect());
        each(found.into_iter().filter(|(pod, _)| !earlier.contains(&pod.uid)).collect(), |(pod, refusal)| async move {
            tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %refusal, "a pod slipped in");
            ctx.metrics.slipped_in.inc();
            let message = format!("the pod was placed while gres-operator could not be asked, and would have been refused: {refusal}");
            NewEvent::warning("SlippedIn", message).about_pod(&pod).publish(&ctx.client).await;
        })
        .await;
    }
}
