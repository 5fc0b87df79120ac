//! Stores the ledger, and moves past periods out of it into ConfigMaps of their own.
//!
//! It also writes each policy's status, but only after the usage that the status shows is stored. That way
//! the next leader never shows less usage than this leader did.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::PostParams;
use parking_lot::Mutex;

use super::config_maps::{api, config_map, create_once};
use super::{history, records};
use crate::cache::accounting::policy_statuses::{Statuses, Update};
use crate::cache::ledger_store::{self, CURRENT, PAST, ShardWrite, WriteOutcome};
use crate::controllers::controller::Controller;
use crate::controllers::status;
use crate::model::policy::pools::PoolId;
use crate::parse::Name;
use crate::quota::ledger::Archive;
use crate::quota::usage::Usage;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, is_stale, succeeded};

#[derive(Default)]
pub struct Ledger {
    statuses: Statuses,
}

impl Controller for Ledger {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        archive(ctx).await;
        history::record_days(ctx).await;
        let (updates, writes) = {
            let mut cache = ctx.lock();
            cache.update_usage();
            let updates = self.statuses.due(&mut cache);
            (updates, cache.due_writes())
        };
        let failed = &store(ctx, writes).await;
        each(updates, |Update { name, seen, mut status, old_usage }| async move {
            if failed.contains(&name) {
                status.usage = old_usage;
            }
            status::write(ctx, &seen, &status).await;
        })
        .await;
    }
}

/// Stores all that is not stored yet, before a clean stop.
pub async fn flush(ctx: &Context) {
    records::log_finished(ctx);
    let writes = {
        let mut cache = ctx.lock();
        if !cache.usage().is_loaded || !cache.leadership().is_current() {
            return;
        }
        cache.update_usage();
        cache.all_writes()
    };
    store(ctx, writes).await;
}

/// Writes the shards of the ledger, and returns the policies for which a write failed.
async fn store(ctx: &Context, writes: Vec<ShardWrite>) -> HashSet<Name> {
    let api = &api(ctx);
    let failed = &Mutex::new(HashSet::new());
    each(writes, |write| async move {
        let name = ledger_store::name_of(&write.id);
        let params = PostParams::default();
        let mut map = config_map(name.clone(), CURRENT, write.text.clone());
        map.metadata.resource_version = write.version.clone();
        let result = if write.version.is_some() {
            api.replace(&name, &params, &map).await
        } else {
            api.create(&params, &map).await
        };
        if !succeeded("store the ledger", &result) {
            let (policy, _) = &write.id;
            failed.lock().insert(policy.clone());
        }
        ctx.lock().note_write(&write, outcome_of(result));
    })
    .await;
    std::mem::take(&mut *failed.lock())
}

fn outcome_of(result: kube::Result<ConfigMap>) -> WriteOutcome {
    if is_stale(&result) {
        return WriteOutcome::Conflict;
    }
    match result {
        Ok(stored) => WriteOutcome::Stored { version: stored.resource_version() },
        // A 4xx code is a definite rejection, except for 429, which only means that the API server is busy.
        Err(kube::Error::Api(status)) if (400..500).contains(&status.code) && status.code != 429 => {
            WriteOutcome::Rejected(status.message)
        }
        Err(_) => WriteOutcome::Unknown,
    }
}

/// Moves each past period to a ConfigMap of its own. The period leaves its shard only once that
/// ConfigMap exists.
async fn archive(ctx: &Context) {
    let due = past_periods(ctx.lock().usage());
    each(due, |PastPeriod { shard, archive }| async move {
        let name = format!("gres-usage-{}-{shard}-{}", archive.policy, archive.period.start);
        let map = config_map(name, PAST, serde_json::to_string(&archive).unwrap_or_default());
        if archive.period.used.is_empty() || create_once(ctx, "archive a period", &map).await {
            ctx.lock().note_archived(shard, &archive);
        }
    })
    .await;
}

struct PastPeriod {
    shard: usize,
    archive: Archive,
}

/// The past periods that may leave their shards.
fn past_periods(usage: &Usage) -> Vec<PastPeriod> {
    let mut periods = Vec::new();
    for policy_usage in usage.by_policy.values() {
        // A period is needed until its draws on top-ups have been counted over all shards, and stored.
        if policy_usage.trouble_in(&PoolId::All).is_some() {
            continue;
        }
        for shard in policy_usage.shards.values() {
            periods.extend(shard.archives().map(|archive| PastPeriod { shard: shard.shard, archive }));
        }
    }
    periods
}
