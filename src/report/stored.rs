//! Reads the ConfigMaps in which usage is stored.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::api::objects::text_of;
use crate::cache::ledger_store::{CURRENT, HISTORY, KEY, LABEL, PAST, RESERVATIONS, SHARD, id_of};
use crate::quota::accounts::Columns;
use crate::quota::history::{Record, RecordId};
use crate::quota::ledger::{Archive, Shard};
use crate::status::reservation_use::ReservationUse;

const PAGE_SIZE: u32 = 500;
const CONCURRENT_READS: usize = 8;

pub struct Store {
    config_maps: Api<ConfigMap>,
}

/// Every policy's shards and finished periods.
#[derive(Clone, Default)]
pub struct Ledgers {
    pub shards: Vec<Shard>,
    pub archives: Vec<Archive>,
}

impl Store {
    /// `home` is the operator's namespace.
    pub fn new(client: &Client, home: &str) -> Self {
        Self { config_maps: Api::namespaced(client.clone(), home) }
    }

    async fn list(&self, selector: &str) -> anyhow::Result<Vec<ConfigMap>> {
        let params = ListParams::default().labels(selector);
        let list = self.config_maps.list(&params).await.context("cannot read the ledgers")?;
        Ok(list.items)
    }

    /// Every shard, and the archives that `is_needed` picks. There may be very many, so they are read in pages.
    pub async fn ledgers(&self, is_needed: impl Fn(&Archive) -> bool) -> anyhow::Result<Ledgers> {
        let mut ledgers = Ledgers::default();
        let mut params =
            ListParams::default().labels(&format!("{LABEL} in ({CURRENT},{PAST})")).limit(PAGE_SIZE);
        loop {
            let page = self.config_maps.list(&params).await.context("cannot read the ledgers")?;
            for map in &page.items {
                let name = map.name_any();
                let text = text_of(map, KEY);
                if let Some((policy, index)) = id_of(&name) {
                    let shard = Shard::read(text, &policy, index)
                        .map_err(|cause| anyhow!("ConfigMap {name} {cause}"))?;
                    ledgers.shards.push(shard);
                } else {
                    let archive =
                        serde_json::from_str(text).with_context(|| format!("ConfigMap {name} is damaged"))?;
                    if is_needed(&archive) {
                        ledgers.archives.push(archive);
                    }
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(ledgers);
            }
        }
    }

    /// The records of the history: all of them, or those of one shard of each policy.
    pub async fn record_ids(&self, shard: Option<usize>) -> anyhow::Result<BTreeSet<RecordId>> {
        let of_shard = shard.map(|shard| format!(",{SHARD}={shard}")).unwrap_or_default();
        let params = ListParams::default().labels(&format!("{LABEL}={HISTORY}{of_shard}"));
        let listed = self.config_maps.list_metadata(&params).await.context("cannot read the history")?;
        Ok(listed.iter().filter_map(|map| RecordId::parse(&map.name_any())).collect())
    }

    /// Hands each of these records to `take`. They are read by name, since for a list by label the API server may read
    /// the whole history. Only a few are read at a time, which bounds the memory.
    pub async fn read_records(
        &self,
        ids: &BTreeSet<RecordId>,
        mut take: impl FnMut(&RecordId, &Columns),
    ) -> anyhow::Result<()> {
        let reads = stream::iter(ids.clone())
            .map(|id| async move { (self.config_maps.get_opt(&id.name()).await, id) });
        let mut reads = reads.buffer_unordered(CONCURRENT_READS);
        while let Some((read, id)) = reads.next().await {
            let map = read.context("cannot read the history")?;
            let map = map.with_context(|| {
                format!("ConfigMap {} has just been folded or deleted; try again", id.name())
            })?;
            let used = Record::read(text_of(&map, KEY))
                .map_err(|cause| anyhow!("ConfigMap {} {cause}", id.name()))?;
            take(&id, &used);
        }
        Ok(())
    }

    /// Every reservation that has ever started.
    pub async fn reservations(&self) -> anyhow::Result<Vec<ReservationUse>> {
        let mut all = Vec::new();
        for map in self.list(&format!("{LABEL}={RESERVATIONS}")).await? {
            for text in map.data.iter().flat_map(|data| data.values()) {
                let stored = serde_json::from_str(text);
                all.push(stored.with_context(|| format!("ConfigMap {} is damaged", map.name_any()))?);
            }
        }
        Ok(all)
    }
}
