//! Steers a pod away from holds, if it is another scheduler's or is placed from a sample of the nodes.
//!
//! A scheduler that cannot see holds would choose the same held node again and again. Every kube-scheduler
//! tries a pod's nominated node first, so we nominate one that would take the pod.

use std::sync::Arc;

use super::fit::PreFilterState;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::usage::Usage;

/// A node of the lowest weight among those on which the pod could start now. `random` spreads pods over equal
/// nodes.
pub fn better_node(
    cluster: &Cluster,
    usage: &Usage,
    pod: &Arc<Pod>,
    now: Time,
    mut random: impl FnMut() -> u32,
) -> Option<Name> {
    let pre_filter = PreFilterState::new(cluster, usage, pod, now).ok()?;
    let open = cluster.node_infos().filter(|node_info| pre_filter.could_start_on(node_info));
    let lightest = open.min_by_key(|node_info| (node_info.effective.weight, random()))?;
    Some(lightest.node.name.clone())
}
