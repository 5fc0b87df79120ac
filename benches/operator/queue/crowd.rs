//! What thousands of waiting pods that all differ, or hundreds of waiting gangs, cost another user.
//!
//! Each node has one GPU free, and the crowd waits for whole nodes. The other user's pods each run for a second, so
//! room keeps coming free.

use std::time::{Duration, Instant};

use anyhow::ensure;
use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running, node_of, why_waiting};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::backlog::time_to_bind;
use super::{PATIENCE, member, with_nodes};
use crate::cluster::Cluster;
use crate::rounds::summary;
use crate::usage;

const NODES: usize = 200;
const PODS: usize = 5000;
const GANGS: usize = 500;
const GANG_SIZE: usize = 4;
const PROBES: usize = 20;
/// The crowd's first reasons are written in this time.
const SETTLE: Duration = Duration::from_secs(60);

pub async fn run(rounds: usize) -> anyhow::Result<()> {
    let large = |index: usize| build::pod("lab", &format!("p{index}")).gpus(8);
    let by_memory = |index| large(index).asks("memory", format!("{}Mi", 1000 + index)).key(keys::TIME, "1h");
    let by_limit = |index| large(index).key(keys::TIME, &format!("{}s", 3600 + index));
    let in_gang = |index: usize| {
        let gang = format!("g{}", index / GANG_SIZE);
        member(&gang, index % GANG_SIZE, GANG_SIZE).gpus(8).key(keys::TIME, "1h")
    };
    println!("pods of another user, one a second on {NODES} nodes, in {rounds} rounds:");
    measure("5,000 pods, each with another memory request", (0..PODS).map(by_memory), rounds).await?;
    measure("5,000 pods, each with another time limit", (0..PODS).map(by_limit), rounds).await?;
    measure("500 gangs of 4", (0..GANGS * GANG_SIZE).map(in_gang), rounds).await
}

async fn measure(case: &str, crowd: impl Iterator<Item = Object>, rounds: usize) -> anyhow::Result<()> {
    let cluster = nearly_full().await?;
    eprintln!("creating {case}");
    cluster.create_all(crowd).await?;
    tokio::time::sleep(SETTLE).await;
    let mut delays = Vec::new();
    let mut operator = Vec::new();
    let mut schedulers = Vec::new();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}: {case}");
        let before = usage::cpu_by_program(&cluster.processes)?;
        let began = Instant::now();
        delays.extend(probe(&cluster, round).await?);
        let after = usage::cpu_by_program(&cluster.processes)?;
        let cores = |program: &str| (after[program] - before[program]) / began.elapsed().as_millis() as f64;
        operator.push(cores("gres-operator"));
        schedulers.push(cores("kube-scheduler"));
    }
    let mut waiting = cluster.pods("lab").await?;
    waiting.retain(|pod| node_of(pod).is_empty());
    ensure!(waiting.iter().all(|pod| why_waiting(pod).is_some()), "{case}: a pod has no reason for waiting");
    let is_shown = |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.scheduling_gates.is_none());
    println!("  beside {case}: bound in {} ms", summary(&delays));
    println!("    cores: the operator {}, the schedulers {}", summary(&operator), summary(&schedulers));
    println!(
        "    the scheduler is shown {} of {}; the operator peaks at {:.0} MiB",
        waiting.iter().filter(is_shown).count(),
        waiting.len(),
        cluster.replicas.memory(0)?.peak
    );
    Ok(())
}

async fn nearly_full() -> anyhow::Result<Cluster> {
    let cluster = with_nodes(NODES).await?;
    let rules = json!({"namespaces": ["lab", "other"], "fairShare": {}});
    cluster.create(build::policy("shares", json!({"pods": rules}))).await?;
    let holder = |index| build::pod("lab", &format!("holder{index}")).gpus(7).key(keys::TIME, "8h");
    cluster.create_all((0..NODES).map(holder)).await?;
    let all_run = async || Ok(cluster.pods("lab").await?.iter().all(is_running).then_some(()));
    eventually("the nodes are nearly full", PATIENCE, all_run).await?;
    Ok(cluster)
}

/// The milliseconds until each pod is bound. Each is sent at another point of the controllers' second.
async fn probe(cluster: &Cluster, round: usize) -> anyhow::Result<Vec<f64>> {
    let probes = (0..PROBES).map(async |index| {
        tokio::time::sleep(Duration::from_millis(1050) * index as u32).await;
        let pod = build::pod("other", &format!("probe-{round}-{index}")).gpus(1).key(keys::TIME, "1m");
        time_to_bind(cluster, pod.key("sandbox.gres.dev/run-for", "1s")).await
    });
    futures::future::try_join_all(probes).await
}
