//! `report`: usage from the ledgers, and the use of reservations.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::connection::{Snapshot, Target, home, load_namespace, snapshot_at};
use super::output::{self, Table};
use crate::api::objects::text_of;
use crate::cache::ledger_store;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::policy::Policy;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::parse::tres::Tres;
use crate::quota::exceeded::minutes;
use crate::quota::ledger::{Archive, Shard};
use crate::quota::rate::Sums;
use crate::quota::spending;
use crate::quota::usage::{Horizon, PoolUsage};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Topic {
    Usage,
    #[value(alias = "reservation")]
    Reservations,
}

/// TRES-seconds of one namespace in one period.
#[derive(Default)]
struct Spent {
    used: Sums,
    promised: Sums,
}

/// Identifies one period of one policy. For the present period, both `start` and `end` are [`NEVER`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PeriodKey {
    policy: Name,
    start: Time,
    end: Time,
}

impl PeriodKey {
    fn present(policy: &Name) -> Self {
        Self { policy: policy.clone(), start: NEVER, end: NEVER }
    }
}

/// For each period, what each namespace has spent.
type Periods = BTreeMap<PeriodKey, BTreeMap<Name, Spent>>;

pub async fn run(target: &Target, topic: Option<Topic>, tres: &[Tres]) -> anyhow::Result<Vec<Table>> {
    let client = target.connect().await?;
    let home = home(&client).await?;
    let (mut snapshot, mut tables) = (snapshot_at(&client, &home).await?, Vec::new());
    if topic != Some(Topic::Reservations) {
        let only = target.namespace.as_deref();
        // A deleted namespace still has past usage, so it is no error if it is not found.
        if let Some(name) = only
            && let Err(error) = load_namespace(&client, &mut snapshot.cluster, name).await
            && !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_not_found())
        {
            return Err(error);
        }
        let mut stored = read(&client, &home, &snapshot.cluster).await?;
        add_unused_pools(&mut stored, &snapshot.cluster, only);
        tables.push(usage(&snapshot, &stored, tres, only));
    }
    if topic != Some(Topic::Usage) {
        tables.push(reservations(&snapshot));
    }
    Ok(tables)
}

async fn read(client: &Client, home: &str, cluster: &Cluster) -> anyhow::Result<Periods> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), home);
    let maps = api
        .list(&ListParams::default().labels(ledger_store::LABEL))
        .await
        .context("cannot read the ledgers")?;
    let mut usage = Periods::new();
    for map in maps {
        add_config_map(&mut usage, &map, cluster)
            .with_context(|| format!("cannot read ConfigMap {}", map.name_any()))?;
    }
    Ok(usage)
}

fn add_config_map(usage: &mut Periods, map: &ConfigMap, cluster: &Cluster) -> anyhow::Result<()> {
    let text = text_of(map, ledger_store::KEY);
    let (policy, periods) =
        if map.labels().get(ledger_store::LABEL).is_some_and(|kind| kind == ledger_store::PAST) {
            let archive: Archive = serde_json::from_str(text)?;
            (archive.policy, vec![archive.period])
        } else {
            let shard: Shard = serde_json::from_str(text)?;
            let shard = Shard::read(text, &shard.policy, shard.shard).map_err(anyhow::Error::msg)?;
            let limits = cluster.policy(&shard.policy).and_then(Policy::limits);
            let horizon =
                Horizon::new(&limits.map(|limits| limits.periods.clone()).unwrap_or_default(), shard.as_of);
            let present = usage.entry(PeriodKey::present(&shard.policy)).or_default();
            for (namespace, groups) in &shard.running {
                let mut pool_usage = PoolUsage::default();
                for group in groups {
                    pool_usage.count(&group.rate, group.pods.values().copied(), 1, horizon);
                }
                present.entry(namespace.clone()).or_default().promised = pool_usage.promised;
            }
            (shard.policy, shard.closed.into_iter().chain([shard.period]).collect())
        };
    for period in periods {
        // Every shard's open period gets the same key, even if the shards began it under different settings.
        let key = match period.end {
            Some(end) => PeriodKey { policy: policy.clone(), start: period.start, end },
            None => PeriodKey::present(&policy),
        };
        // A period can be in its shard and in an archive at once, so its usage is assigned and not added.
        let by_namespace = usage.entry(key).or_default();
        for (namespace, used) in period.used {
            by_namespace.entry(namespace).or_default().used = used;
        }
    }
    Ok(())
}

/// Adds empty entries, so that a budget has a row before anything is used. They are for the namespace that
/// `only` names, or else for the namespaces that each policy lists.
fn add_unused_pools(usage: &mut Periods, cluster: &Cluster, only: Option<&str>) {
    for (policy, rules) in cluster.policies().filter_map(|policy| Some((policy, policy.pods.as_ref()?))) {
        if rules.limits.as_ref().is_none_or(|limits| limits.budgets.is_empty()) {
            continue;
        }
        let present = usage.entry(PeriodKey::present(&policy.name)).or_default();
        let namespaces: Vec<_> = match only {
            Some(_) => cluster
                .namespaces
                .iter()
                .filter(|(name, labels)| rules.selects_namespace(name, labels))
                .map(|(name, _)| name)
                .collect(),
            None => rules.namespaces.iter().flatten().collect(),
        };
        for namespace in namespaces.into_iter().filter(|name| !cluster.settings.exempts(name)) {
            present.entry(namespace.clone()).or_default();
        }
    }
}

fn in_minutes(tres: &Tres, seconds: i128) -> Value {
    let text = minutes(tres, seconds);
    text.parse().map_or(Value::String(text), Value::Number)
}

/// The table of usage. Budgets can change, so only the present period is compared with one.
fn usage(snapshot: &Snapshot, usage: &Periods, asked: &[Tres], only: Option<&str>) -> Table {
    let (cluster, gpu, mut rows) = (&snapshot.cluster, Tres::new("gpu", None), Vec::new());
    for (PeriodKey { policy, start, end }, by_namespace) in usage {
        if only.is_some_and(|only| !by_namespace.contains_key(only)) {
            continue;
        }
        let limits = cluster.policy(policy).and_then(Policy::limits);
        let present = if *end == NEVER { limits } else { None };
        let (start, end) = present.map_or((*start, *end), |limits| limits.periods.around(snapshot.now));
        let [start, end] = [start, end].map(|at| (1..NEVER).contains(&at).then(|| output::local(at)));
        let budgeted = limits.iter().flat_map(|limits| &limits.budgets).map(|(tres, _)| tres);
        let shown: BTreeSet<_> =
            if asked.is_empty() { budgeted.chain([&gpu]).collect() } else { asked.iter().collect() };
        for tres in shown {
            let sums = |spent: &Spent| [&spent.used, &spent.promised].map(|sums| sums.get(cluster, tres));
            let mut row = |namespace: &str, [used, promised]: [i128; 2]| {
                let pool = present.filter(|limits| limits.pool(namespace) == namespace);
                let budget = pool.and_then(|limits| {
                    let budget = limits.budgets.iter().find(|(limited, _)| limited == tres)?;
                    Some(limits.topped_up(budget, only.unwrap_or(namespace), snapshot.now))
                });
                let left = budget.map(|budget| spending::left(budget, used, promised));
                let [used, promised, budget, left] = [Some(used), present.map(|_| promised), budget, left]
                    .map(|seconds| seconds.map(|seconds| in_minutes(tres, seconds)));
                let namespace = if namespace.is_empty() { "(all)" } else { namespace };
                rows.push(json!([policy, namespace, start, end, tres, used, budget, left, promised]));
            };
            for (namespace, spent) in
                by_namespace.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
            {
                row(namespace, sums(spent));
            }
            if limits.is_some_and(|limits| !limits.per_namespace) {
                let total = |index: usize| {
                    by_namespace.values().map(|spent| sums(spent)[index]).fold(0, i128::saturating_add)
                };
                row("", [total(0), total(1)]);
            }
        }
    }
    let columns =
        vec!["policy", "namespace", "start", "end", "tres", "usedMinutes", "budget", "left", "promised"];
    Table { name: "usage", columns, rows }
}

/// The table of each reservation's used and idle GPU-minutes, over all occurrences so far. It counts as if
/// the reservation had always had its present size.
fn reservations(snapshot: &Snapshot) -> Table {
    let gpu = Tres::new("gpu", None);
    let rows = snapshot.cluster.reservations().filter_map(|entry| {
        let (name, booking) = (&entry.reservation.name, entry.booking.as_ref()?);
        let status = &snapshot.objects.reservations.get(name)?.status;
        let gpus: i64 = booking.allocations.iter().map(|allocation| gpu_count(&allocation.amounts)).sum();
        let windows =
            booking.schedule.windows(booking.booked_at).take_while(|window| window.start < snapshot.now);
        let seconds: i64 = windows
            .map(|window| (window.end.min(snapshot.now) - window.start.max(booking.booked_at)).max(0))
            .sum();
        let (booked, used) =
            (i128::from(gpus) * i128::from(seconds), i128::from(status.used_gpu_seconds.unwrap_or(0)));
        let [used, idle] = [used, (booked - used).max(0)].map(|seconds| in_minutes(&gpu, seconds));
        Some(json!([name, status.phase, output::local(booking.schedule.start), gpus, used, idle]))
    });
    let columns = vec!["reservation", "phase", "start", "gpus", "usedMinutes", "idleMinutes"];
    Table { name: "reservations", columns, rows: rows.collect() }
}
