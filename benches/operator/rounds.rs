//! Runs cases beside each other in alternating rounds, and reports medians and ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::ensure;
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;
use crate::usage;

/// One way to do the work, on a cluster of its own.
pub struct Case {
    pub name: &'static str,
    pub cluster: Cluster,
}

/// What one round of a case sends, and what it times.
pub struct Work<'a> {
    pub title: &'a str,
    pub pods: usize,
    pub rounds: usize,
}

#[derive(Default)]
struct Results {
    rates: Vec<f64>,
    /// Milliseconds of CPU for each pod, by program.
    cpu: BTreeMap<String, Vec<f64>>,
}

/// `measure` is given the index of a case. Each case is set against those before it.
pub async fn compare(
    Work { title, pods, rounds }: Work<'_>,
    cases: &[Case],
    measure: impl AsyncFn(usize) -> anyhow::Result<Duration>,
) -> anyhow::Result<()> {
    let mut results: Vec<_> = cases.iter().map(|_| Results::default()).collect();
    // Round 0 only warms the programs up.
    for round in 0..=rounds {
        // Each case takes its turn at going first.
        for (index, case) in cases.iter().enumerate().cycle().skip(round).take(cases.len()) {
            let before = usage::cpu_by_program(&case.cluster.processes)?;
            let rate = pods as f64 / measure(index).await?.as_secs_f64();
            eprintln!("round {round} of {rounds}: {}: {rate:.0} a second", case.name);
            if round > 0 {
                results[index].rates.push(rate);
                for (program, ms) in usage::cpu_by_program(&case.cluster.processes)? {
                    let each = (ms - before.get(&program).unwrap_or(&0.0)) / pods as f64;
                    results[index].cpu.entry(program).or_default().push(each);
                }
            }
            clear(&case.cluster).await?;
        }
    }
    println!("{title}; pods a second, in {rounds} rounds:");
    for (index, (case, own)) in cases.iter().zip(&results).enumerate() {
        let against = |(other, theirs): (&Case, &Results)| {
            format!("; {:.2} of {}", median(&own.rates) / median(&theirs.rates), other.name)
        };
        let ratios: String = cases.iter().zip(&results).take(index).map(against).collect();
        println!("  {}: {}{ratios}", case.name, summary(&own.rates));
        let cpu: Vec<_> =
            own.cpu.iter().map(|(program, ms)| format!("{program} {:.2}", median(ms))).collect();
        println!("    ms of CPU for each pod: {}", cpu.join(", "));
    }
    Ok(())
}

/// Deletes a round's pods, and waits until that has stopped costing anything.
pub async fn clear(cluster: &Cluster) -> anyhow::Result<()> {
    let pods = Api::<Pod>::all(cluster.client.clone());
    let listed = pods.list_metadata(&ListParams::default()).await?;
    for namespace in BTreeSet::from_iter(listed.iter().filter_map(ResourceExt::namespace)) {
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &namespace);
        api.delete_collection(&DeleteParams::default().grace_period(0), &ListParams::default()).await?;
    }
    ensure!(pods.list_metadata(&ListParams::default().limit(1)).await?.items.is_empty(), "pods are left");
    eventually("the cluster is idle", Duration::from_secs(120), async || {
        let total = || anyhow::Ok(usage::cpu_by_program(&cluster.processes)?.values().sum::<f64>());
        let before = total()?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        Ok((total()? - before < 60.0).then_some(()))
    })
    .await
}

pub fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// `median (least to most)`, to three figures or so.
pub fn summary(values: &[f64]) -> String {
    let (least, most) =
        values.iter().fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)));
    let median = median(values);
    let decimals = usize::from(median < 100.0) + usize::from(median < 10.0);
    format!("{median:.decimals$} ({least:.decimals$} to {most:.decimals$})")
}
