//! Announces the evictions that reservations, budgets and the queue will need, and carries them out when they are due.

use std::collections::HashMap;
use std::sync::Arc;

use super::controller::Controller;
use super::evict;
use crate::parse::Name;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::scheduling::evictions::{self, Cause};

/// The most evictions that one pass announces ahead of time. The limit leaves room in the event recorder's
/// queue for other Events.
const MAX_ANNOUNCEMENTS: usize = 200;

#[derive(Default)]
pub struct Evictions {
    /// The cause that each pod was last told of, by the pod's UID.
    announced: HashMap<Name, Cause>,
}

impl Controller for Evictions {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let mut cache = ctx.lock();
        cache.update_usage();
        let now = cache.now();
        let mut plan = evictions::plan(cache.cluster(), cache.usage(), now, cache.pdb_protected());
        for eviction in cache.queue_evictions() {
            plan.insert(eviction.pod.uid.clone(), eviction);
        }
        let cancelled = self.announced.extract_if(|uid, _| !plan.contains_key(uid));
        for (uid, cause) in cancelled {
            if let Some(pod) = cache.staying_pod(&uid) {
                let message = format!("the pod may stay; it was told that {cause}");
                ctx.recorder.post(NewEvent::normal("EvictionCancelled", message).about_pod(pod));
            }
        }
        let mut announcements = 0;
        let mut due = Vec::new();
        for (uid, eviction) in plan {
            let is_due = eviction.at <= now;
            let may_announce = is_due || announcements < MAX_ANNOUNCEMENTS;
            if may_announce && self.announced.get(&uid) != Some(&eviction.cause) {
                self.announced.insert(uid, eviction.cause.clone());
                evict::announce(ctx, &eviction);
                announcements += 1;
            }
            if is_due {
                due.push(eviction);
            }
        }
        evict::begin(ctx, &mut cache, due);
        evict::begin_unmarking(ctx, &mut cache);
    }
}
