//! Keeps the status of each TieredResource up to date.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;

use super::controller::Controller;
use super::status;
use crate::api::tiered::TieredStatus;
use crate::cache::Cache;
use crate::runtime::context::Context;
use crate::runtime::writes::each;
use crate::status::condition::{ConditionValue, condition};
use crate::status::tiered::tiered_status;

#[derive(Default)]
pub struct Tiers;

impl Controller for Tiers {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let updates = changed_statuses(&ctx.lock());
        each(updates, |update| async move {
            status::write(ctx, &update.seen, &update.status).await;
        })
        .await;
    }
}

struct Update {
    seen: ObjectReference,
    status: TieredStatus,
}

fn changed_statuses(cache: &Cache) -> Vec<Update> {
    let mut updates = Vec::new();
    for (name, stored) in &cache.objects().tiered {
        let (tiers, readiness) = if let Some(invalid) = &stored.invalid {
            (Vec::new(), ConditionValue::invalid(invalid))
        } else if let Some(tiered) = cache.cluster().catalog.tiered.get(name) {
            tiered_status(cache.cluster(), tiered)
        } else {
            continue;
        };
        let ready = condition("Ready", &readiness, stored.generation, &stored.status.conditions, cache.now());
        let status = TieredStatus { tiers, conditions: vec![ready] };
        if status != stored.status {
            updates.push(Update { seen: stored.reference.clone(), status });
        }
    }
    updates
}
