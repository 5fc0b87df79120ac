//! `info`: GPUs by partition and type, and tiers.

use std::collections::BTreeMap;

use serde_json::json;

use super::connection::{Target, snapshot};
use super::output::Table;
use crate::model::node::Health;
use crate::parse::hostlist;
use crate::status::occupancy::{self, Gpus};
use crate::status::tiered::tiered_status;

/// The nodes of one partition that have one type of GPU.
#[derive(Default)]
struct Group<'a> {
    nodes: Vec<&'a str>,
    down: usize,
    gpus: Gpus,
}

pub async fn run(target: &Target) -> anyhow::Result<[Table; 2]> {
    let snapshot = snapshot(&target.connect().await?).await?;
    let cluster = &snapshot.cluster;
    let mut groups = BTreeMap::<_, Group>::new();
    for node_info in cluster.node_infos() {
        let partitions =
            cluster.policies().filter(|policy| policy.nodes.is_some() && policy.has_node(&node_info.node));
        let mut partitions: Vec<_> = partitions.map(|policy| Some(&policy.name)).collect();
        if partitions.is_empty() {
            partitions.push(None);
        }
        let kinds =
            occupancy::gpus(cluster, node_info, snapshot.now).map(|(gpu, gpus)| (Some(gpu.label()), gpus));
        let mut kinds: Vec<_> = kinds.collect();
        if kinds.is_empty() {
            kinds.push((None, Gpus::default()));
        }
        for (partition, (kind, gpus)) in
            partitions.iter().flat_map(|partition| kinds.iter().map(move |kind| (*partition, kind)))
        {
            let Group { nodes, down, gpus: sum } = groups.entry((partition, *kind)).or_default();
            nodes.push(&node_info.node.name);
            *down += usize::from(node_info.node.health != Health::Up);
            sum.add(*gpus);
        }
    }
    let nodes = groups.into_iter().map(|((partition, kind), Group { nodes, down, gpus })| {
        let Gpus { total, used, reserved, idle, maintenance, unavailable, free } = gpus;
        let (count, list) = (nodes.len(), hostlist::compress(nodes));
        json!([
            partition,
            kind,
            count,
            down,
            total,
            used,
            idle,
            maintenance,
            unavailable,
            free,
            reserved,
            list
        ])
    });
    let tiers = cluster.catalog.tiered.values().flat_map(|tiered| {
        let uses = tiered_status(cluster, tiered).0.into_iter();
        uses.map(|tier| json!([tiered.name, tier.name, tier.capacity, tier.used]))
    });
    let columns = vec![
        "partition",
        "gpuType",
        "nodes",
        "down",
        "total",
        "used",
        "reservedIdle",
        "maintenance",
        "unavailable",
        "free",
        "+reserved",
        "+nodelist",
    ];
    Ok([
        Table { name: "nodes", columns, rows: nodes.collect() },
        Table { name: "tiers", columns: vec!["resource", "tier", "total", "used"], rows: tiers.collect() },
    ])
}
