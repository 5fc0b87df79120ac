//! Stores the ledger, and moves past periods out of it into ConfigMaps of their own.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};

use super::{Controller, each, succeeded};
use crate::operator::Operator;
use crate::state::ledgers::{self, KEY, LABEL};

#[derive(Default)]
pub struct Ledger;

impl Controller for Ledger {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Operator) {
        archive(operator).await;
        store(operator, false).await;
    }
}

fn config_map(name: String, kind: &str, version: Option<String>, text: String) -> ConfigMap {
    let labels = Some([(LABEL.into(), kind.into())].into());
    let metadata =
        ObjectMeta { name: Some(name), labels, resource_version: version, ..ObjectMeta::default() };
    ConfigMap { metadata, data: Some([(KEY.into(), text)].into()), ..ConfigMap::default() }
}

pub async fn store(operator: &Operator, at_once: bool) {
    let api = &Api::<ConfigMap>::namespaced(operator.client.clone(), &operator.namespace);
    let writes = {
        let mut state = operator.lock();
        if !state.cluster.books.is_open || !state.authority.is_current() {
            return;
        }
        state.keep_books();
        state.due_writes(at_once)
    };
    each(writes, |write| async move {
        let (name, params) = (ledgers::name_of(&write.id), PostParams::default());
        let map = config_map(name.clone(), "current", write.version.clone(), write.text.clone());
        let result = if write.version.is_some() {
            api.replace(&name, &params, &map).await
        } else {
            api.create(&params, &map).await
        };
        succeeded("store the ledger", &result);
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
