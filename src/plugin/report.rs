//! `report`: usage from the ledgers, and the use of reservations.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::connection::{Target, home, snapshot_at};
use super::output::{self, Table};
use crate::api::objects::text_of;
use crate::grammar::Name;
use crate::grammar::time::{NEVER, Time};
use crate::grammar::tres::Tres;
use crate::rules::budget::breach::minutes;
use crate::rules::budget::ledger::{Archive, Period, Shard};
use crate::rules::budget::rate::Sums;
use crate::rules::node::gpu_count;
use crate::rules::policy::Policy;
use crate::state::{State, ledgers};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Topic {
    Usage,
    #[value(alias = "reservation")]
    Reservations,
}

/// Usage by policy, the period's start and end, and namespace.
type Usage = BTreeMap<(Name, Time, Time), BTreeMap<Name, Sums>>;

pub async fn run(target: &Target, topic: Option<Topic>, tres: &[Tres]) -> anyhow::Result<Vec<Table>> {
    let client = target.connect().await?;
    let home = home(&client).await?;
    let (state, mut tables) = (snapshot_at(&client, &home).await?, Vec::new());
    if topic != Some(Topic::Reservations) {
        tables.push(usage(&state, &read(&client, &home).await?, tres, target.namespace.as_deref()));
    }
    tables.extend((topic != Some(Topic::Usage)).then(|| reservations(&state)));
    Ok(tables)
}

async fn read(client: &Client, home: &str) -> anyhow::Result<Usage> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), home);
    let maps =
        api.list(&ListParams::default().labels(ledgers::LABEL)).await.context("cannot read the ledgers")?;
    let mut usage = Usage::new();
    for map in maps {
        let text = text_of(&map, ledgers::KEY);
        let periods = || -> anyhow::Result<(Name, Vec<Period>)> {
            if map.labels().get(ledgers::LABEL).is_some_and(|kind| kind == "past") {
                let archive: Archive = serde_json::from_str(text)?;
                return Ok((archive.policy, vec![archive.period]));
            }
            let shard: Shard = serde_json::from_str(text)?;
            let shard = Shard::read(text, &shard.policy, shard.shard).map_err(anyhow::Error::msg)?;
            Ok((shard.policy, shard.closed.into_iter().chain([shard.period]).collect()))
        };
        let (policy, periods) =
            periods().with_context(|| format!("cannot read ConfigMap {}", map.name_any()))?;
        for period in periods {
            // Shards agree on the present period, even if they were begun under other settings.
            let key =
                (policy.clone(), period.end.map_or(NEVER, |_| period.start), period.end.unwrap_or(NEVER));
            // A period can be in its shard and in an archive at once.
            usage.entry(key).or_default().extend(period.used);
        }
    }
    Ok(usage)
}

fn in_minutes(tres: &Tres, seconds: i128) -> Value {
    let text = minutes(tres, seconds);
    text.parse().map_or(Value::String(text), Value::Number)
}

/// Budgets can change, so only the present period is set against one.
fn usage(state: &State, usage: &Usage, asked: &[Tres], only: Option<&str>) -> Table {
    let (cluster, gpu, mut rows) = (&state.cluster, Tres::new("gpu", None), Vec::new());
    for ((policy, start, end), by_namespace) in usage {
        let limits = cluster.policy(policy).and_then(Policy::limits);
        let present = limits.filter(|_| *end == NEVER);
        let (start, end) = present.map_or((*start, *end), |limits| limits.periods.around(state.now));
        let [start, end] = [start, end].map(|at| (1..NEVER).contains(&at).then(|| output::local(at)));
        let budgeted = limits.iter().flat_map(|limits| &limits.budgets).map(|(tres, _)| tres);
        let shown: BTreeSet<_> =
            if asked.is_empty() { budgeted.chain([&gpu]).collect() } else { asked.iter().collect() };
        for tres in shown {
            let mut row = |namespace: &str, used: i128| {
                let budget =
                    present.filter(|limits| limits.pool(namespace) == namespace).and_then(|limits| {
                        Some(limits.topped_up(
                            limits.budgets.iter().find(|(limited, _)| limited == tres)?,
                            namespace,
                            state.now,
                        ))
                    });
                let [used, budget, left] = [Some(used), budget, budget.map(|budget| (budget - used).max(0))]
                    .map(|seconds| seconds.map(|seconds| in_minutes(tres, seconds)));
                rows.push(json!([
                    policy,
                    if namespace.is_empty() { "(all)" } else { namespace },
                    start,
                    end,
                    tres,
                    used,
                    budget,
                    left
                ]));
            };
            let used = || by_namespace.iter().map(|(namespace, sums)| (namespace, sums.get(cluster, tres)));
            used()
                .filter(|(namespace, _)| only.is_none_or(|only| only == *namespace))
                .for_each(|(namespace, used)| row(namespace, used));
            if limits.is_some_and(|limits| !limits.per_namespace) {
                row("", used().map(|(_, used)| used).fold(0, i128::saturating_add));
            }
        }
    }
    let columns = vec!["policy", "namespace", "start", "end", "tres", "usedMinutes", "budget", "left"];
    Table { name: "usage", columns, rows }
}

/// GPU-minutes so far, over all occurrences, at the present size.
fn reservations(state: &State) -> Table {
    let gpu = Tres::new("gpu", None);
    let rows = state.cluster.reservations().filter_map(|entry| {
        let (name, booking) = (&entry.reservation.name, entry.booking.as_ref()?);
        let status = &state.objects.reservations.get(name)?.status;
        let gpus: i64 = booking.shares.iter().map(|share| gpu_count(&share.amounts)).sum();
        let windows =
            booking.schedule.windows(booking.booked_at).take_while(|window| window.start < state.now);
        let seconds: i64 = windows
            .map(|window| (window.end.min(state.now) - window.start.max(booking.booked_at)).max(0))
            .sum();
        let (booked, used) =
            (i128::from(gpus) * i128::from(seconds), i128::from(status.used_gpu_seconds.unwrap_or(0)));
        let [used, idle] = [used, (booked - used).max(0)].map(|seconds| in_minutes(&gpu, seconds));
        Some(json!([name, status.phase, output::local(booking.schedule.start), gpus, used, idle]))
    });
    let columns = vec!["reservation", "phase", "start", "gpus", "usedMinutes", "idleMinutes"];
    Table { name: "reservations", columns, rows: rows.collect() }
}
