//! `info`: GPUs by partition and type, and tiers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::connection::Target;
use super::connection::snapshot::{Snapshot, snapshot};
use super::output::Table;
use crate::model::cluster::Cluster;
use crate::model::node::{Health, Node};
use crate::model::node_info::NodeInfo;
use crate::parse::{Name, hostlist};
use crate::status::occupancy::{self, Gpus};
use crate::status::tiered::tiered_status;

/// The nodes of one partition that have one type of GPU.
#[derive(Default)]
struct Group<'a> {
    nodes: Vec<&'a str>,
    nodes_down: usize,
    gpus: Gpus,
}

impl<'a> Group<'a> {
    fn add(&mut self, node: &'a Node, gpus: Gpus) {
        self.nodes.push(&node.name);
        if node.health != Health::Up {
            self.nodes_down += 1;
        }
        self.gpus.add(gpus);
    }

    fn into_row(self, partition: Option<&Name>, gpu_type: Option<&str>) -> Value {
        let Gpus { total, used, reserved, idle, maintenance, unavailable, free } = self.gpus;
        json!([
            partition,
            gpu_type,
            self.nodes.len(),
            self.nodes_down,
            total,
            used,
            idle,
            maintenance,
            unavailable,
            free,
            reserved,
            hostlist::compress(self.nodes)
        ])
    }
}

pub async fn run(target: &Target) -> anyhow::Result<[Table; 2]> {
    let snapshot = snapshot(&target.connect().await?).await?;
    Ok([nodes_table(&snapshot), tiers_table(&snapshot.cluster)])
}

fn nodes_table(snapshot: &Snapshot) -> Table {
    let mut groups = BTreeMap::<_, Group>::new();
    for node_info in snapshot.cluster.node_infos() {
        let gpus_by_type = gpus_by_type(snapshot, node_info);
        for partition in partitions_of(&snapshot.cluster, &node_info.node) {
            for &(gpu_type, gpus) in &gpus_by_type {
                groups.entry((partition, gpu_type)).or_default().add(&node_info.node, gpus);
            }
        }
    }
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
    let rows = groups.into_iter().map(|((partition, gpu_type), group)| group.into_row(partition, gpu_type));
    Table { name: "nodes", columns, rows: rows.collect() }
}

/// A node that is in no partition is listed under `None`.
fn partitions_of<'a>(cluster: &'a Cluster, node: &Node) -> Vec<Option<&'a Name>> {
    let policies = cluster.policies().filter(|policy| policy.nodes.is_some() && policy.has_node(node));
    let partitions: Vec<_> = policies.map(|policy| Some(&policy.name)).collect();
    if partitions.is_empty() { vec![None] } else { partitions }
}

/// A node that has no GPUs is listed under the type `None`.
fn gpus_by_type<'a>(snapshot: &'a Snapshot, node_info: &'a NodeInfo) -> Vec<(Option<&'a str>, Gpus)> {
    let occupancy = occupancy::gpus(&snapshot.cluster, node_info, snapshot.now);
    let by_type: Vec<_> = occupancy.map(|(gpu, gpus)| (Some(gpu.label()), gpus)).collect();
    if by_type.is_empty() { vec![(None, Gpus::default())] } else { by_type }
}

fn tiers_table(cluster: &Cluster) -> Table {
    let mut rows = Vec::new();
    for tiered in cluster.catalog.tiered.values() {
        let (tiers, _condition) = tiered_status(cluster, tiered);
        for tier in tiers {
            rows.push(json!([tiered.name, tier.name, tier.capacity, tier.used]));
        }
    }
    Table { name: "tiers", columns: vec!["resource", "tier", "total", "used"], rows }
}
