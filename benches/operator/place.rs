//! How fast pods are placed under a minimum and reservations.

use std::collections::HashMap;
use std::path::Path;

use anyhow::ensure;
use gres_operator::model::gpu::NVIDIA;
use gres_operator::sandbox::build;
use serde_json::json;

use crate::cluster::Cluster;
use crate::placed::{Placed, place};
use crate::rounds::{Case, Work, compare};
use crate::{baselines, create};

pub const NODES: usize = 500;
pub const PODS: usize = 2000;
/// How many GPUs [`reserve`] takes.
pub const RESERVED: usize = 600;

const BARE: &str = "the bare scheduler";

/// The GPUs that no reservation holds, by node.
type Unreserved = HashMap<String, i64>;

pub async fn run(rounds: usize, against: Option<&Path>) -> anyhow::Result<()> {
    let (mut cases, mut unreserved) = (Vec::new(), HashMap::new());
    let mut with_reservations = Vec::new();
    if let Some(checkout) = against {
        let cluster = create::add_minimum(Cluster::of_checkout(checkout).await?).await?;
        with_reservations.push(Case { name: "the other checkout", cluster: add_nodes(cluster).await? });
    } else {
        cases.push(Case { name: BARE, cluster: add_nodes(Cluster::start(0).await?).await? });
        let floor = baselines::floor(add_nodes(create::with_minimum().await?).await?).await?;
        cases.push(Case { name: "the floor", cluster: floor });
    }
    with_reservations
        .push(Case { name: "gres-operator", cluster: add_nodes(create::with_minimum().await?).await? });
    for case in with_reservations {
        unreserved.insert(case.name, reserve(&case.cluster).await?);
        cases.push(case);
    }
    let title = "place 2,000 pods on 500 nodes, from the first create to the last bind";
    compare(Work { title, pods: PODS, rounds }, &cases, async |index| {
        let Case { name, cluster } = &cases[index];
        // The bare scheduler's pods must bring their own GPU.
        let pod = |number| build::pod("other", &format!("p{number}")).asks("cpu", 1);
        let pods = (0..PODS).map(|number| if *name == BARE { pod(number).gpus(1) } else { pod(number) });
        let placed = place(cluster, "other", pods.collect()).await?;
        check(name, &placed, unreserved.get(name).cloned().unwrap_or_default())?;
        Ok(placed.took)
    })
    .await
}

/// Each pod must run, on a GPU that no reservation holds.
pub fn check(case: &str, placed: &Placed, mut free: Unreserved) -> anyhow::Result<()> {
    ensure!(placed.running == PODS, "{case}: only {} pods run", placed.running);
    for (node, amounts) in &placed.bound {
        ensure!(amounts.get(NVIDIA) == 1, "{case}: a pod has no GPU");
        free.entry(node.clone()).and_modify(|gpus| *gpus -= 1);
    }
    ensure!(free.values().all(|&gpus| gpus >= 0), "an outsider has a reserved GPU");
    Ok(())
}

pub async fn add_nodes(cluster: Cluster) -> anyhow::Result<Cluster> {
    cluster.create_all((0..NODES).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    Ok(cluster)
}

/// Whole nodes and parts of nodes: 600 GPUs on about 150 nodes.
pub async fn reserve(cluster: &Cluster) -> anyhow::Result<Unreserved> {
    let mut free: Unreserved = (0..NODES).map(|index| (format!("n{index}"), 8)).collect();
    for index in 0..25 {
        let nodes = format!("n[{}-{}]", index * 20, index * 20 + 19);
        let spec = [
            json!({"nodes": nodes, "tres": {"gpu": 24}}),
            json!({"nodes": nodes, "tresPerNode": {"gpu": 3}, "nodeCount": 8}),
        ];
        for node in cluster.reserve(&format!("r{index}"), spec[index % 2].clone()).await?.nodes {
            *free.entry(node.name).or_default() -= node.resources[NVIDIA].parse::<i64>()?;
        }
    }
    Ok(free)
}
