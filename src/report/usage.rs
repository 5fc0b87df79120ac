//! Answers a query for usage: reads what the query needs of the ledgers and the history, and adds it up.

use kube::Client;

use super::query::Query;
use super::rows::Report;
use super::stored::Store;
use super::{by_date, by_period};
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::policy::pools::Per;
use crate::parse::time::Time;
use crate::quota::ledger::{Archive, shard_of};

/// `home` is the operator's namespace.
pub async fn usage(
    client: &Client,
    home: &str,
    cluster: &Cluster,
    query: &Query,
    now: Time,
) -> anyhow::Result<Report> {
    let store = Store::new(client, home);

    let ledgers = store.ledgers(|archive| is_needed(cluster, query, archive)).await?;
    if !query.is_by_date() {
        return Ok(by_period::report(cluster, ledgers, query, now));
    }
    // A day leaves its shard only after the history has it, so in this order of reading none is missed.
    let records = store.record_ids(query.namespace.as_deref().map(shard_of)).await?;
    let (mut sums, wanted) = by_date::begin(cluster, &ledgers, &records, query, now)?;
    store.read_records(&wanted, |id, used| sums.add(&id.policy, used)).await?;
    Ok(sums.finish())
}

/// Whether the report draws on this archived period.
fn is_needed(cluster: &Cluster, query: &Query, archive: &Archive) -> bool {
    // The history has all other usage by date.
    if query.is_by_date() {
        return archive.has_undated_usage();
    }
    // An archive has no users.
    if query.by_user {
        return false;
    }
    let Some(namespace) = &query.namespace else { return true };
    if archive.period.used.contains_key(namespace) {
        return true;
    }
    // The row of a pool that all namespaces share needs the usage of the other namespaces too.
    let limits = cluster.policy(&archive.policy).and_then(Policy::limits);
    limits.is_some_and(|limits| limits.per == Per::Policy)
}
