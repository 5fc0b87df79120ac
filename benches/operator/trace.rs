//! A large cluster with three reservations is flooded with outsiders, and then the owners come.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use gres_operator::api::objects::PodObject;
use gres_operator::api::reservation::Phase;
use gres_operator::rules::{Amounts, requests};
use gres_operator::sandbox::Sandbox;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::eventually;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::workload::Workload;

/// With every pod considered, so long without a binding means that the rest wait.
const QUIET: Duration = Duration::from_secs(5);

pub async fn run(workload: &Workload) -> anyhow::Result<()> {
    eprintln!("{}: creating {} nodes", workload.name, workload.nodes.len());
    let (sandbox, _dir) = crate::sandbox().await?;
    sandbox.create_all(workload.nodes.iter().map(|node| node.object())).await?;
    let bookings = [
        ("v100", json!({"tres": {"gpu:V100M32": 64}}), 64),
        ("g2", json!({"tres": {"gpu:G2": 256}}), 256),
        ("t4", json!({"tresPerNode": {"gpu:T4": 1}, "nodeCount": 100}), 100),
    ];
    let (mut owners, mut held) = (Vec::new(), HashMap::<String, Amounts>::new());
    for (name, spec, gpus) in bookings {
        sandbox
            .create(
                Object(build::reservation(name, spec))
                    .spec(json!({"duration": "1d", "access": {"namespaces": ["lab"]}})),
            )
            .await?;
        let is_active = async || {
            Ok(Some(sandbox.reservation(name).await?).filter(|status| status.phase == Some(Phase::Active)))
        };
        for node in eventually("it is booked", Duration::from_secs(60), is_active).await?.nodes {
            held.entry(node.name).or_default().add(&Amounts::parse(&node.resources));
        }
        owners.extend((0..gpus).map(|index| {
            build::pod("lab", &format!("{name}-{index}"))
                .inside(name)
                .gpus(1)
                .asks("cpu", 8)
                .asks("memory", "32Gi")
        }));
    }

    let outsiders =
        place(&sandbox, "other", workload.pods.iter().map(|pod| pod.object("other")).collect()).await?;
    for (node, amounts) in &outsiders.bound {
        held.entry(node.clone()).and_modify(|taken| taken.add(amounts));
    }
    for node in workload.nodes.iter().map(|node| node.object().0) {
        let allocatable = Amounts::parse(&serde_json::from_value(node["status"]["allocatable"].clone())?);
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        ensure!(
            held.get(name).is_none_or(|taken| allocatable.covers(taken)),
            "outsiders took reserved capacity on {name}"
        );
    }
    let (count, placed) = (owners.len(), place(&sandbox, "lab", owners).await?);
    ensure!(placed.running == count, "only {} of {count} owners run", placed.running);

    let memory = crate::peak_memory(sandbox.replicas.pid(0).context("the operator is not running")?)?;
    println!(
        "{}: {} nodes, {} pods, {count} GPUs reserved",
        workload.name,
        workload.nodes.len(),
        workload.pods.len()
    );
    println!(
        "  outsiders: {} run and none is on reserved capacity; first create to last bind {:.1} s",
        outsiders.running,
        outsiders.took.as_secs_f64()
    );
    println!("  owners: all {count} run; first create to last bind {:.1} s", placed.took.as_secs_f64());
    println!("  operator's peak memory: {memory:.1} MiB");
    Ok(())
}

struct Placed {
    /// Each bound pod's node and amounts.
    bound: Vec<(String, Amounts)>,
    running: usize,
    took: Duration,
}

/// Sends the pods at once, and watches until each runs or waits.
async fn place(sandbox: &Sandbox, namespace: &str, pods: Vec<Object>) -> anyhow::Result<Placed> {
    let (total, began) = (pods.len(), Instant::now());
    let watch = async {
        let api = Api::<PodObject>::namespaced(sandbox.client.clone(), namespace);
        let mut events = watcher(api, watcher::Config::default()).applied_objects().boxed();
        let (mut seen, mut bound) = (HashMap::new(), HashMap::new());
        let (mut last_bind, mut last_report) = (began, began);
        loop {
            if let Ok(pod) = tokio::time::timeout(Duration::from_millis(500), events.try_next()).await {
                let pod = pod?.context("the watch ended")?;
                if let Some(node) = pod.node()
                    && bound.insert(pod.name_any(), (node.to_owned(), requests::of_pod(&pod))).is_none()
                {
                    last_bind = Instant::now();
                }
                if pod.status.phase != "Pending" || pod.condition("PodScheduled").is_some() {
                    seen.insert(pod.name_any(), pod.status.phase == "Running");
                }
            }
            if last_report.elapsed() > QUIET {
                eprintln!(
                    "{namespace}: {} of {total} bound after {:.0} s",
                    bound.len(),
                    began.elapsed().as_secs_f64()
                );
                last_report = Instant::now();
            }
            if seen.len() == total && last_bind.elapsed() > QUIET {
                let running = seen.values().filter(|&&runs| runs).count();
                return anyhow::Ok(Placed {
                    bound: bound.into_values().collect(),
                    running,
                    took: last_bind - began,
                });
            }
        }
    };
    Ok(tokio::try_join!(sandbox.create_all(pods), watch)?.1)
}
