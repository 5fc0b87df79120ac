//! Stores the ledger, and moves past periods out of it into ConfigMaps of their own.
//!
//! A policy's status is written only after the usage that it shows is stored, so no successor shows less.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use super::policies::{Statuses, Update};
use super::{Controller, each, status, succeeded};
use crate::api::GresPolicy;
use crate::grammar::Name;
use crate::operator::Operator;
use crate::state::ledgers::{self, KEY, LABEL};

#[derive(Default)]
pub struct Ledger {
    statuses: Statuses,
}

impl Controller for Ledger {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        archive(operator).await;
        let (updates, writes) = {
            let mut state = operator.lock();
            state.keep_books();
            let updates = self.statuses.due(&state);
            updates.iter().for_each(|update| state.hurry_ledger(&update.name));
            (updates, state.due_writes(false))
        };
        let failed = &store(operator, writes).await;
        each(updates, |Update { name, seen, mut status, old_usage }| async move {
            if failed.contains(&name) {
                status.usage = old_usage;
            }
            status::write::<GresPolicy>(operator, &seen, &status).await;
        })
        .await;
    }
}

fn config_map(name: String, kind: &str, version: Option<String>, text: String) -> ConfigMap {
    let labels = Some([(LABEL.into(), kind.into())].into());
    let metadata =
        ObjectMeta { name: Some(name), labels, resource_version: version, ..ObjectMeta::default() };
    ConfigMap { metadata, data: Some([(KEY.into(), text)].into()), ..ConfigMap::default() }
}

/// Stores all that is not stored yet, before a clean stop.
pub async fn flush(operator: &Operator) {
    let writes = {
        let mut state = operator.lock();
        if !state.cluster.books.is_open || !state.authority.is_current() {
            return;
        }
        state.keep_books();
        state.due_writes(true)
    };
    store(operator, writes).await;
}

/// Returns the policies for which a write failed.
async fn store(operator: &Operator, writes: Vec<ledgers::Write>) -> HashSet<Name> {
    let api = &Api::<ConfigMap>::namespaced(operator.client.clone(), &operator.namespace);
    let failed = &Mutex::new(HashSet::new());
    each(writes, |write| async move {
        let (name, params) = (ledgers::name_of(&write.id), PostParams::default());
        let map = config_map(name.clone(), "current", write.version.clone(), write.text.clone());
        let result = if write.version.is_some() {
            api.replace(&name, &params, &map).await
        } else {
            api.create(&params, &map).await
        };
        if !succeeded("store the ledger", &result) {
            failed.lock().insert(write.id.0.clone());
        }
        let outcome = result.map(|stored| stored.resource_version()).map_err(|error| match error {
            // The watch will show what someone else has done to it.
            kube::Error::Api(status) if [404, 409].contains(&status.code) => (true, None),
            kube::Error::Api(status) if (400..500).contains(&status.code) && status.code != 429 => {
                (true, Some(status.message))
            }
            _ => (false, None),
        });
        operator.lock().wrote(&write, outcome);
    })
    .await;
    std::mem::take(&mut *failed.lock())
}

/// A period leaves its shard only once its own ConfigMap exists.
async fn archive(operator: &Operator) {
    let api = &Api::<ConfigMap>::namespaced(operator.client.clone(), &operator.namespace);
    let mut due = Vec::new();
    for shard in operator.lock().cluster.books.by_policy.values().flat_map(|book| book.shards.values()) {
        due.extend(shard.archives().map(|archive| (shard.shard, archive)));
    }
    each(due, |(index, archive)| async move {
        let name = format!("gres-usage-{}-{index}-{}", archive.policy, archive.period.start);
        let map = config_map(name, "past", None, serde_json::to_string(&archive).unwrap_or_default());
        if !archive.period.used.is_empty() {
            let result = api.create(&PostParams::default(), &map).await;
            if !succeeded("archive a period", &result)
                && !matches!(result, Err(kube::Error::Api(status)) if status.is_already_exists())
            {
                return;
            }
        }
        if let Some(book) = operator.lock().cluster.books.by_policy.get_mut(&archive.policy) {
            book.shards
                .entry(index)
                .and_modify(|shard| shard.closed.retain(|period| *period != archive.period));
            book.dirty.insert(index);
        }
    })
    .await;
}
