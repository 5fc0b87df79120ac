//! How soon the queue lets the next pod go: an owner, any pod behind a long queue, and a gang.

pub mod backlog;
pub mod crowd;
pub mod domains;
pub mod floating;
mod leader;
pub mod owners;
pub mod reclaim;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use gres_operator::api::keys;
use gres_operator::api::objects::PodObject;
use gres_operator::parse::time::{self, Time};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::{self, Object};
use jiff::tz::TimeZone;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::Cluster;
use crate::rounds::summary;
use crate::usage;

const PATIENCE: Duration = Duration::from_secs(120);
const RUNNING: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub async fn run(rounds: usize) -> anyhow::Result<()> {
    owners_behind_outsiders(rounds).await?;
    gang_at_its_plan(rounds).await?;
    large_gang().await?;
    long_queue().await
}

async fn with_nodes(count: usize) -> anyhow::Result<Cluster> {
    let cluster = Cluster::start(1).await?;
    cluster.create_all((0..count).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    Ok(cluster)
}

/// Outsiders with one GPU each, which run for 4 s of their limit of 6 s.
fn stream(count: usize) -> impl Iterator<Item = Object> {
    let pod = |index| build::pod("other", &format!("p{index}")).gpus(1).grace(0);
    (0..count).map(move |index| pod(index).key(keys::TIME, "6s").key("sandbox.gres.dev/run-for", "4s"))
}

fn member(gang: &str, index: usize, size: usize) -> Object {
    let pod = build::pod("lab", &format!("{gang}-{index}")).grace(0);
    pod.key(keys::GANG, gang).key(keys::GANG_SIZE, &size.to_string())
}

/// The milliseconds from `since` until each of the first `count` pods of `lab` with this prefix was seen bound.
async fn bindings(cluster: &Cluster, prefix: &str, count: usize, since: Time) -> anyhow::Result<Vec<f64>> {
    let api = Api::<PodObject>::namespaced(cluster.client.clone(), "lab");
    let mut events = watcher(api, watcher::Config::default().fields(RUNNING)).applied_objects().boxed();
    let (mut seen, mut delays) = (HashSet::new(), Vec::new());
    while delays.len() < count {
        let pod = tokio::time::timeout(PATIENCE, events.try_next()).await??.context("the watch ended")?;
        if pod.name_any().starts_with(prefix) && seen.insert(pod.name_any()) {
            delays.push((jiff::Timestamp::now().as_millisecond() - since * 1000) as f64);
        }
    }
    Ok(delays)
}

async fn running(cluster: &Cluster, namespace: &str) -> anyhow::Result<Vec<String>> {
    let api = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let pods = api.list_metadata(&ListParams::default().fields(RUNNING)).await?;
    Ok(pods.iter().map(ResourceExt::name_any).collect())
}

async fn owners_behind_outsiders(rounds: usize) -> anyhow::Result<()> {
    const OWNERS: usize = 12;
    const GPUS: usize = 64;
    let cluster = with_nodes(GPUS / 8).await?;
    cluster.create_all(stream(3000 + 400 * rounds)).await?;
    let (mut delays, mut busy) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        let (name, start) = (format!("r{round}"), now() + 12);
        let spec = json!({"startTime": time::show(start), "duration": "10s", "tres": {"gpu": OWNERS}, "access": {"namespaces": ["lab"]}});
        cluster.create(build::reservation(&name, spec)).await?;
        let owner = |index| build::pod("lab", &format!("{name}-{index}")).inside(&name).gpus(1).grace(0);
        cluster.create_all((0..OWNERS).map(owner)).await?;
        let bound = bindings(&cluster, &name, OWNERS, start).await?;
        ensure!(bound[0] >= 0.0, "an owner was bound before its window");
        delays.push(bound[OWNERS - 1]);
        let mut samples = Vec::new();
        while now() < start + 9 {
            samples.push(running(&cluster, "other").await?.len());
            tokio::time::sleep(Duration::from_millis(330)).await;
        }
        busy.push(100.0 * samples.iter().sum::<usize>() as f64 / (samples.len() * (GPUS - OWNERS)) as f64);
    }
    println!(
        "{OWNERS} owners behind 3,000 outsiders: the last is bound {} ms after its window opens; {} % of the other GPUs are busy",
        summary(&delays),
        summary(&busy)
    );
    Ok(())
}

async fn gang_at_its_plan(rounds: usize) -> anyhow::Result<()> {
    let cluster = with_nodes(4).await?;
    let (mut delays, mut backfilled) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        let (blocker, gang) = (format!("blocker{round}"), format!("g{round}"));
        cluster.create(build::pod("lab", &blocker).gpus(1).grace(0).key(keys::TIME, "20s")).await?;
        bindings(&cluster, &blocker, 1, 0).await?;
        cluster
            .create_all((0..4).map(|index| member(&gang, index, 4).gpus(8).key(keys::TIME, "60s")))
            .await?;
        cluster.create_all(stream(300)).await?;
        tokio::time::sleep(Duration::from_secs(6)).await;
        let plan = ["gres", "queue", "-n", "lab", "-o", "json"];
        let listed: serde_json::Value = serde_json::from_str(&cluster.kubectl(&plan, "").await?.stdout)?;
        let planned = listed["pods"][0]["plannedStart"].as_str().context("the gang has no plan")?;
        let bound = bindings(
            &cluster,
            &gang,
            4,
            time::parse(planned, Some(&TimeZone::system())).map_err(anyhow::Error::msg)?,
        )
        .await?;
        delays.push(bound[3]);
        let has_run = |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        backfilled.push(cluster.pods("other").await?.iter().filter(has_run).count() as f64);
        for namespace in ["other", "lab"] {
            let api = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
            api.delete_collection(&DeleteParams::default().grace_period(0), &ListParams::default()).await?;
        }
    }
    println!(
        "a gang of 4 × 8 GPUs in a stream of small pods: whole {} ms after its plan; {} pods backfill",
        summary(&delays),
        summary(&backfilled)
    );
    Ok(())
}

async fn large_gang() -> anyhow::Result<()> {
    const SIZE: usize = 400;
    let cluster = with_nodes(SIZE / 8).await?;
    let leases = async || {
        let api = Api::<Lease>::namespaced(cluster.client.clone(), "gres-system");
        let terms = api.list(&ListParams::default()).await?.into_iter().filter_map(|lease| lease.spec);
        anyhow::Ok(Vec::from_iter(terms.map(|spec| (spec.holder_identity, spec.lease_transitions))))
    };
    let before = leases().await?;
    cluster.create_all((0..SIZE).map(|index| member("g", index, SIZE).gpus(1))).await?;
    let began = Instant::now();
    bindings(&cluster, "g", SIZE, 0).await?;
    let took = began.elapsed().as_secs_f64();
    ensure!(leases().await? == before, "a Lease changed hands");
    println!("a gang of {SIZE} is whole {took:.1} s after its last pod is made, and no Lease is lost");
    Ok(())
}

async fn long_queue() -> anyhow::Result<()> {
    const WAITING: usize = 30_000;
    const GPUS: usize = 160;
    let cluster = with_nodes(GPUS / 8).await?;
    // Pods of fifty shapes, with time limits, so that plans are made each second.
    let pod = |index: usize| {
        let pod = build::pod("lab", &format!("p{index}")).gpus(1).asks("cpu", 1 + index % 5).grace(0);
        pod.key(keys::TIME, &format!("{}:00:00", 1 + index / 5 % 10))
    };
    cluster.create_all((0..GPUS + WAITING).map(pod)).await?;
    tokio::time::sleep(Duration::from_secs(30)).await;
    let (before, began) = (usage::cpu_by_program(&cluster.processes)?, Instant::now());
    tokio::time::sleep(Duration::from_secs(20)).await;
    let cores = |(program, spent): (&String, &f64)| {
        format!("{program} {:.2}", (spent - before[program]) / began.elapsed().as_millis() as f64)
    };
    let cores = Vec::from_iter(usage::cpu_by_program(&cluster.processes)?.iter().map(cores)).join(", ");

    let (first, api) =
        (running(&cluster, "lab").await?, Api::<PodObject>::namespaced(cluster.client.clone(), "lab"));
    ensure!(first.len() == GPUS, "{} pods run on {GPUS} GPUs", first.len());
    let mut seen = HashSet::<_>::from_iter(first.iter().cloned());
    let mut events =
        watcher(api.clone(), watcher::Config::default().fields(RUNNING)).applied_objects().boxed();
    events.try_next().await?;
    let mut delays = Vec::new();
    for name in first.iter().take(20) {
        tokio::time::sleep(Duration::from_millis(1130)).await;
        let began = Instant::now();
        Api::<Pod>::namespaced(cluster.client.clone(), "lab").delete(name, &DeleteParams::default()).await?;
        let mut next =
            async || tokio::time::timeout(PATIENCE, events.try_next()).await??.context("the watch ended");
        while !seen.insert(next().await?.name_any()) {}
        delays.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    println!("with {WAITING} pods waiting: the next is bound {} ms after a pod is deleted", summary(&delays));
    println!("  cores busy while the queue stands: {cores}");
    println!("  the operator's peak memory: {:.0} MiB", cluster.replicas.memory(0)?.peak);
    Ok(())
}
