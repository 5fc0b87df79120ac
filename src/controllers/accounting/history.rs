//! Moves finished days from the ledger to the [history](crate::quota::history), and folds that up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube::ResourceExt;
use kube::api::DeleteParams;

use super::{api, config_map, create_once};
use crate::cache::ledger_store::{HISTORY, SHARD};
use crate::controllers::Controller;
use crate::model::policy::periods::Periods;
use crate::parse::time::{HOUR, MINUTE, Time};
use crate::quota::accounts::{ByAccount, Columns};
use crate::quota::history::{self, Record, RecordId, Span};
use crate::quota::ledger::SHARDS;
use crate::report::stored::Store;
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};

#[derive(Default)]
pub struct History {
    next_fold: Time,
}

impl Controller for History {
    const EAGER: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let has_usage = ctx.lock().usage().by_policy.values().any(|usage| !usage.shards.is_empty());
        if !has_usage || now() < self.next_fold {
            return;
        }
        self.next_fold = now() + HOUR;
        // A new leader may have days that its predecessor left, and their months cannot be folded without them.
        record_days(ctx).await;
        for shard in 0..SHARDS {
            match fold(ctx, shard).await {
                Ok(false) => {}
                Ok(true) => self.next_fold = now() + MINUTE,
                Err(error) => tracing::warn!("cannot fold the history: {error:#}"),
            }
        }
    }
}

async fn store(ctx: &Context, id: &RecordId, used: Columns) -> bool {
    let mut map = config_map(id.name(), HISTORY, Record::write(used));
    map.labels_mut().insert(SHARD.into(), id.shard.to_string());
    create_once(ctx, "store the history", &map).await
}

/// Stores every finished day, the oldest first. A day leaves its shard only once its record exists.
pub async fn record_days(ctx: &Context) {
    loop {
        let mut due = Vec::new();
        for (policy, usage) in &ctx.lock().usage().by_policy {
            for shard in usage.shards.values() {
                let id =
                    |date| RecordId { policy: policy.clone(), shard: shard.shard, span: Span::day(date) };
                due.extend(
                    shard.finished_day(&usage.periods).map(|(date, used)| (id(date), used.to_columns())),
                );
            }
        }
        let has_moved_any = &AtomicBool::new(false);
        each(due, |(id, used)| async move {
            if store(ctx, &id, used).await {
                ctx.lock().recorded(&id);
                has_moved_any.store(true, Ordering::Relaxed);
            }
        })
        .await;
        if !has_moved_any.load(Ordering::Relaxed) {
            return;
        }
    }
}

/// Folds one shard of every policy. Says whether it made a record, which may itself be due for folding.
async fn fold(ctx: &Context, shard: usize) -> anyhow::Result<bool> {
    // This is read before the records are listed, so that none is stored in between and missed.
    let first_open_days: Vec<_> = {
        let cache = ctx.lock();
        let shards = cache.usage().by_policy.values().filter_map(|usage| usage.shards.get(&shard));
        shards.map(|shard| (shard.policy.clone(), shard.days.keys().next().copied())).collect()
    };
    let is_complete = |id: &RecordId| {
        first_open_days
            .iter()
            .any(|(policy, day)| *policy == id.policy && day.is_none_or(|day| id.span.last() < day))
    };
    let (stored, today) = (Store::new(&ctx.client, &ctx.namespace), Periods::default().date_at(now()));
    let (ids, mut has_folded) = (stored.record_ids(Some(shard)).await?, false);
    for (whole, parts) in history::to_fold(&ids, today, is_complete) {
        let mut sum = ByAccount::default();
        stored.read_records(&BTreeSet::from_iter(parts), |_, used| sum.add_columns(used)).await?;
        has_folded |= store(ctx, &whole, sum.to_columns()).await;
    }
    for id in Vec::from_iter(history::to_delete(&ids, today)) {
        succeeded("delete a folded record", &api(ctx).delete(&id.name(), &DeleteParams::default()).await);
    }
    Ok(has_folded)
}
