//! How fast pods are placed under a minimum and reservations.

use std::collections::HashMap;

use anyhow::ensure;
use gres_operator::rules::gpu::NVIDIA;
use gres_operator::sandbox::build;
use serde_json::json;

use crate::cluster::Cluster;
use crate::placed::place;
use crate::rounds::{Case, Work, compare};
use crate::{baselines, create};

const NODES: usize = 500;
const PODS: usize = 2000;

pub async fn run(rounds: usize) -> anyhow::Result<()> {
    let (bare, floor, ours) =
        (Cluster::start(0).await?, create::with_minimum().await?, create::with_minimum().await?);
    for cluster in [&bare, &floor, &ours] {
        cluster.create_all((0..NODES).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    }
    // Whole nodes and parts of nodes: 600 GPUs on about 150 nodes.
    let mut free: HashMap<_, _> = (0..NODES).map(|index| (format!("n{index}"), 8)).collect();
    for index in 0..25 {
        let nodes = format!("n[{}-{}]", index * 20, index * 20 + 19);
        let spec = [
            json!({"nodes": nodes, "tres": {"gpu": 24}}),
            json!({"nodes": nodes, "tresPerNode": {"gpu": 3}, "nodeCount": 8}),
        ];
        for node in ours.reserve(&format!("r{index}"), spec[index % 2].clone()).await?.nodes {
            *free.entry(node.name).or_default() -= node.resources[NVIDIA].parse::<i64>()?;
        }
    }
    let cases = [
        Case { name: "the bare scheduler", cluster: bare },
        Case { name: "the floor", cluster: baselines::floor(floor).await? },
        Case { name: "gres-operator", cluster: ours },
    ];
    let title = "place 2,000 pods on 500 nodes, from the first create to the last bind";
    compare(Work { title, pods: PODS, rounds }, &cases, async |index| {
        let Case { name, cluster } = &cases[index];
        // The bare scheduler's pods must bring their own GPU.
        let pod = |number| build::pod("other", &format!("p{number}")).asks("cpu", 1);
        let pods = (0..PODS).map(|number| if index == 0 { pod(number).gpus(1) } else { pod(number) });
        let placed = place(cluster, "other", pods.collect()).await?;
        ensure!(placed.running == PODS, "{name}: only {} pods run", placed.running);
        let mut free = free.clone();
        for (node, amounts) in placed.bound {
            ensure!(amounts.get(NVIDIA) == 1, "{name}: a pod has no GPU");
            *free.entry(node).or_default() -= 1;
        }
        ensure!(index < 2 || free.values().all(|&gpus| gpus >= 0), "an outsider has a reserved GPU");
        Ok(placed.took)
    })
    .await
}
