//! A large cluster with three reservations is flooded with outsiders, and then the owners come.

use std::collections::HashMap;

use anyhow::ensure;
use gres_operator::model::resource_list::ResourceList;
use gres_operator::sandbox::build;
use serde_json::json;

use crate::cluster::Cluster;
use crate::placed::place;
use crate::rounds::summary;
use crate::workload::Workload;

pub async fn run(workload: &Workload, rounds: usize) -> anyhow::Result<()> {
    let mut runs = Vec::new();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        runs.push(flood(workload).await?);
    }
    println!(
        "{}: {} nodes and {} pods; no outsider is on reserved capacity, and every owner runs",
        workload.name,
        workload.nodes.len(),
        workload.pods.len()
    );
    for (index, (what, _)) in runs[0].iter().enumerate() {
        println!("  {what}: {}", summary(&Vec::from_iter(runs.iter().map(|run| run[index].1))));
    }
    Ok(())
}

async fn flood(workload: &Workload) -> anyhow::Result<[(&'static str, f64); 4]> {
    eprintln!("{}: creating {} nodes", workload.name, workload.nodes.len());
    let sandbox = Cluster::start(1).await?;
    sandbox.create_all(workload.nodes.iter().map(|node| node.object())).await?;
    let bookings = [
        ("v100", json!({"tres": {"gpu:V100M32": 64}}), 64),
        ("g2", json!({"tres": {"gpu:G2": 256}}), 256),
        ("t4", json!({"tresPerNode": {"gpu:T4": 1}, "nodeCount": 100}), 100),
    ];
    let (mut owners, mut held) = (Vec::new(), HashMap::<String, ResourceList>::new());
    for (name, spec, gpus) in bookings {
        for node in sandbox.reserve(name, spec).await?.nodes {
            held.entry(node.name).or_default().add(&ResourceList::parse(&node.resources));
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
        let allocatable =
            ResourceList::parse(&serde_json::from_value(node["status"]["allocatable"].clone())?);
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        ensure!(
            held.get(name).is_none_or(|taken| allocatable.covers(taken)),
            "outsiders took reserved capacity on {name}"
        );
    }
    let (count, placed) = (owners.len(), place(&sandbox, "lab", owners).await?);
    ensure!(placed.running == count, "only {} of {count} owners run", placed.running);

    Ok([
        ("outsiders that run", outsiders.running as f64),
        ("seconds to the last outsider's bind", outsiders.took.as_secs_f64()),
        ("seconds to the last owner's bind", placed.took.as_secs_f64()),
        ("the operator's peak memory, MiB", sandbox.replicas.memory(0)?.peak),
    ])
}
