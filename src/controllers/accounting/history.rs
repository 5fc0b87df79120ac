//! Moves finished days from the ledger to the [history](crate::quota::history), and folds the history's records
//! into records of longer spans.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::civil::Date;
use kube::ResourceExt;
use kube::api::DeleteParams;

use super::config_maps::{api, config_map, create_once};
use crate::cache::ledger_store::{HISTORY, SHARD};
use crate::controllers::controller::Controller;
use crate::model::policy::periods::Periods;
use crate::parse::Name;
use crate::parse::time::{HOUR, MINUTE, Time};
use crate::quota::accounts::{ByAccount, Columns};
use crate::quota::history::{self, Record, RecordId, Span};
use crate::quota::ledger::SHARDS;
use crate::quota::usage::Usage;
use crate::report::stored::Store;
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, succeeded};

#[derive(Default)]
pub struct History {
    next_fold: Time,
}

impl Controller for History {
    const RUNS_ON_CHANGE: bool = false;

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
                // A record that a fold has made may itself be due for folding.
                Ok(Folded::Something) => self.next_fold = now() + MINUTE,
                Ok(Folded::Nothing) => {}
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
        let due = finished_days(ctx.lock().usage());
        let has_moved_any = &AtomicBool::new(false);
        each(due, |FinishedDay { id, used }| async move {
            if store(ctx, &id, used).await {
                ctx.lock().note_recorded(&id);
                has_moved_any.store(true, Ordering::Relaxed);
            }
        })
        .await;
        if !has_moved_any.load(Ordering::Relaxed) {
            return;
        }
    }
}

struct FinishedDay {
    id: RecordId,
    used: Columns,
}

/// The oldest finished day of each shard.
fn finished_days(usage: &Usage) -> Vec<FinishedDay> {
    let mut days = Vec::new();
    for (policy, policy_usage) in &usage.by_policy {
        for shard in policy_usage.shards.values() {
            if let Some((date, used)) = shard.finished_day(&policy_usage.periods) {
                let id = RecordId { policy: policy.clone(), shard: shard.shard, span: Span::day(date) };
                days.push(FinishedDay { id, used: used.to_columns() });
            }
        }
    }
    days
}

enum Folded {
    Something,
    Nothing,
}

/// How far the history of one policy's shard has come.
struct Progress {
    policy: Name,
    /// The first day that is still in the ledger, and so not in the history yet.
    first_open_day: Option<Date>,
}

fn progress_of_policies(usage: &Usage, shard: usize) -> Vec<Progress> {
    let shards = usage.by_policy.values().filter_map(|policy_usage| policy_usage.shards.get(&shard));
    shards
        .map(|shard| Progress {
            policy: shard.policy.clone(),
            first_open_day: shard.days.keys().next().copied(),
        })
        .collect()
}

/// Folds one shard of every policy, and deletes the records that have been replaced for long enough.
async fn fold(ctx: &Context, shard: usize) -> anyhow::Result<Folded> {
    // This is read before the records are listed, so that no record is stored in between and missed.
    let progress = progress_of_policies(ctx.lock().usage(), shard);
    let is_complete = |id: &RecordId| {
        progress.iter().any(|Progress { policy, first_open_day }| {
            *policy == id.policy && first_open_day.is_none_or(|day| id.span.last() < day)
        })
    };
    let stored = Store::new(&ctx.client, &ctx.namespace);
    let today = Periods::default().date_at(now());
    let ids = stored.record_ids(Some(shard)).await?;
    let mut folded = Folded::Nothing;
    for (whole, parts) in history::to_fold(&ids, today, is_complete) {
        let mut sum = ByAccount::default();
        stored.read_records(&BTreeSet::from_iter(parts), |_, used| sum.add_columns(used)).await?;
        if store(ctx, &whole, sum.to_columns()).await {
            folded = Folded::Something;
        }
    }
    let replaced: Vec<_> = history::to_delete(&ids, today).collect();
    for id in replaced {
        succeeded("delete a folded record", &api(ctx).delete(&id.name(), &DeleteParams::default()).await);
    }
    Ok(folded)
}
