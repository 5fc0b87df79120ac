//! Says which levels of the network the cluster has, and what is odd about them. A cluster needs no levels, so nothing
//! here is a failure.

use std::collections::{BTreeSet, HashSet};

use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::topology::levels::Level;
use crate::parse::listed;

/// Where the levels come from, and for each its labels and the number of its domains.
pub fn summary(cluster: &Cluster) -> String {
    let levels: Vec<_> =
        cluster.existing_levels().map(|(depth, level)| describe(cluster, depth, level)).collect();
    if levels.is_empty() {
        return "none, as no node has a well-known topology label and no GresPolicy has nodes.topology"
            .into();
    }
    let source = match cluster.policies().find(|policy| policy.levels().is_some()) {
        Some(policy) => format!("GresPolicy {}", policy.name),
        None => "well-known labels".into(),
    };
    format!("from {source}: {}", levels.join("; "))
}

/// As in `rack has 4 domains (example.com/rack)`.
fn describe(cluster: &Cluster, depth: usize, level: &Level) -> String {
    let ids: HashSet<_> =
        cluster.node_infos().filter_map(|node_info| node_info.location.id_at(depth)).collect();
    let noun = if ids.len() == 1 { "domain" } else { "domains" };
    let nodes_and_templates = cluster.node_infos().chain(cluster.templates());
    let domains = nodes_and_templates.filter_map(|node_info| node_info.location.at(depth));
    let labels_in_use: BTreeSet<_> = domains.map(|domain| &domain.label).collect();
    let labels = if labels_in_use.is_empty() { listed(&level.labels) } else { listed(labels_in_use) };
    format!("{} has {} {noun} ({labels})", level.name, ids.len())
}

pub fn warnings(cluster: &Cluster) -> Vec<String> {
    cluster.existing_levels().filter_map(|(depth, level)| warning_of(cluster, depth, level)).collect()
}

fn warning_of(cluster: &Cluster, depth: usize, Level { name, labels }: &Level) -> Option<String> {
    let has_level = |node_info: &NodeInfo| node_info.location.at(depth).is_some();
    if !cluster.fills().has_nodes_at(depth) {
        // A pool that is scaled to zero will bring the label with it.
        if cluster.templates().any(has_level) {
            return None;
        }
        return Some(format!(
            "no node has the label {}, so nothing that requires a {name} can start",
            listed(labels)
        ));
    }
    let gpu_nodes = cluster.node_infos().filter(|node_info| !node_info.node.gpus.is_empty());
    let lacking: BTreeSet<_> =
        gpu_nodes.filter(|node_info| !has_level(node_info)).map(|node_info| &node_info.node.name).collect();
    if lacking.is_empty() {
        return None;
    }
    Some(format!("these GPU nodes are in no {name}, and take nothing that requires one: {}", listed(lacking)))
}
