//! `info`: GPUs by partition and type, and tiers.

use std::collections::BTreeMap;

use serde_json::json;

use super::connection::{Target, snapshot};
use super::output::Table;
use crate::model::node::Health;
use crate::parse::hostlist;
use crate::status::occupancy::{self, Gpus};
use crate::status::tiered::tiered_status;

pub async fn run(target: &Target) -> anyhow::Result<[Table; 2]> {
    let snapshot = snapshot(&target.connect().await?).await?;
    let cluster = &snapshot.cluster;
    let mut groups = BTreeMap::<_, (Vec<&str>, usize, Gpus)>::new();
    for node_info in cluster.node_infos() {
        let partitions =
            cluster.policies().filter(|policy| policy.nodes.is_some() && policy.has_node(&node_info.node));
        let mut partitions: Vec<_> = partitions.map(|policy| Some(&policy.name)).collect();
        partitions.extend(partitions.is_empty().then_some(None));
        let kinds =
            occupancy::gpus(cluster, node_info, snapshot.now).map(|(gpu, gpus)| (Some(gpu.label()), gpus));
        let mut kinds: Vec<_> = kinds.collect();
        kinds.extend(kinds.is_empty().then_some((None, Gpus::default())));
        for (partition, (kind, gpus)) in
            partitions.iter().flat_map(|partition| kinds.iter().map(move |kind| (*partition, kind)))
        {
            let (nodes, down, sum) = groups.entry((partition, *kind)).or_default();
            nodes.push(&node_info.node.name);
            *down += usize::from(node_info.node.health != Health::Up);
            sum.add(*gpus);
        }
    }
    let nodes = groups.into_iter().map(
        |(
            (partition, kind),
            (nodes, down, Gpus { total, used, reserved, idle, maintenance, unavailable, free }),
        )| {
            json!([
                partition,
                kind,
                nodes.len(),
                down,
                total,
                used,
                idle,
                maintenance,
                unavailable,
                free,
                reserved,
                hostlist::compress(nodes)
            ])
        },
    );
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
