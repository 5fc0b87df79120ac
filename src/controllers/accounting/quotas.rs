//! Keeps the status of each GpuQuota up to date.

use std::sync::Arc;

use crate::cache::accounting::quota_statuses::QuotaStatuses;
use crate::controllers::controller::Controller;
use crate::controllers::status;
use crate::runtime::context::Context;
use crate::runtime::writes::each;

#[derive(Default)]
pub struct Quotas {
    statuses: QuotaStatuses,
}

impl Controller for Quotas {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let updates = self.statuses.due(&mut ctx.lock());
        each(updates, |update| async move {
            status::write(ctx, &update.seen, &update.status).await;
        })
        .await;
    }
}
