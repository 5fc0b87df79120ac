//! `info`: GPUs by partition and type, and tiers.

pub(crate) mod by_domain;
mod group;

use std::collections::BTreeMap;

use serde_json::json;

use self::group::Group;
use super::connection::Target;
use super::connection::snapshot::{Snapshot, snapshot};
use super::output::Table;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::parse::Name;
use crate::status::occupancy::{self, Gpus};
use crate::status::tiered::tiered_status;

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
    let columns = [&["partition", "gpuType"], &group::COLUMNS[..]].concat();
    let rows = groups
        .into_iter()
        .map(|((partition, gpu_type), group)| group.into_row([json!(partition), json!(gpu_type)]));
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
