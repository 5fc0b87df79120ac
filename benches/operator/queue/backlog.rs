//! What a long queue behind a limit costs the pods of everyone else, and the API server.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::TryStreamExt;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running, phase};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::wait::await_condition;
use serde_json::json;

use crate::cluster::Cluster;
use crate::rounds::{median, summary};
use crate::usage;

const NODES: usize = 200;
const QUEUE: usize = 2000;
/// So many of the queue run at once, each for four seconds.
const LIMIT: usize = 16;
const PROBES: usize = 20;

pub async fn run(rounds: usize) -> anyhow::Result<()> {
    let cluster = Cluster::start(1).await?;
    cluster.create_all((0..NODES).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    // On any busy cluster some node is full, and the scheduler then retries at every pod's end.
    cluster.create(build::pod("other", "full").gpus(8)).await?;
    let rules = json!({"pods": {"namespaces": ["lab"], "limits": {"grpTres": {"gpu": LIMIT}}}});
    cluster.create(build::policy("lab", rules)).await?;
    println!("pods of another namespace, one a second on {NODES} nodes, in {rounds} rounds:");
    measure(&cluster, "alone", rounds).await?;

    let job = |index| build::pod("lab", &format!("p{index}")).gpus(1).key("sandbox.gres.dev/run-for", "4s");
    cluster.create_all((0..QUEUE).map(job)).await?;
    eventually("each pod has been considered", Duration::from_secs(300), async || {
        let is_new = |pod: &Pod| pod.status.as_ref().is_none_or(|status| status.conditions.is_none());
        Ok((!cluster.pods("lab").await?.iter().any(is_new)).then_some(()))
    })
    .await?;
    let ended = async || {
        anyhow::Ok(cluster.pods("lab").await?.iter().filter(|pod| phase(pod) == "Succeeded").count())
    };
    let (before, began) = (ended().await?, Instant::now());
    measure(&cluster, "beside", rounds).await?;
    let rate = (ended().await? - before) as f64 / began.elapsed().as_secs_f64();
    println!("  the queue of {QUEUE} moves by {rate:.1} pods a second, and its limit allows {}", LIMIT / 4);
    let running = cluster.pods("lab").await?.into_iter().filter(is_running).count();
    ensure!(rate > 0.0 && running <= LIMIT, "{running} pods of the queue run");
    Ok(())
}

async fn measure(cluster: &Cluster, name: &str, rounds: usize) -> anyhow::Result<()> {
    let spent = async || {
        let cpu = usage::cpu_by_program(&cluster.processes)?.values().sum::<f64>();
        anyhow::Ok((cpu / 1000.0, (cluster.writes("pods").await? + cluster.writes("events").await?) as f64))
    };
    let (mut delays, mut cores, mut writes) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}: {name}");
        let (before, began) = (spent().await?, Instant::now());
        let probes = (0..PROBES).map(async |index| {
            tokio::time::sleep(Duration::from_secs(index as u64)).await;
            time_to_bind(cluster, build::pod("other", &format!("{name}-{round}-{index}")).gpus(1)).await
        });
        let took: Vec<_> = futures::stream::FuturesUnordered::from_iter(probes).try_collect().await?;
        let (after, seconds) = (spent().await?, began.elapsed().as_secs_f64());
        delays.push(median(&took));
        cores.push((after.0 - before.0) / seconds);
        writes.push((after.1 - before.1) / seconds);
    }
    println!(
        "  {name}: bound in {} ms; {} cores busy; {} writes of pods and Events a second",
        summary(&delays),
        summary(&cores),
        summary(&writes)
    );
    Ok(())
}

/// In milliseconds, for a pod of the namespace `other`.
pub async fn time_to_bind(cluster: &Cluster, pod: Object) -> anyhow::Result<f64> {
    let name = pod.0["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let (api, began) = (Api::<Pod>::namespaced(cluster.client.clone(), "other"), Instant::now());
    let is_bound = |pod: Option<&Pod>| pod.and_then(|pod| pod.spec.as_ref()?.node_name.as_ref()).is_some();
    let bound = tokio::time::timeout(Duration::from_secs(120), await_condition(api, &name, is_bound));
    let (created, bound) = tokio::join!(cluster.create(pod), bound);
    created.and(bound??.ok_or(anyhow::anyhow!("{name} is gone")))?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}
