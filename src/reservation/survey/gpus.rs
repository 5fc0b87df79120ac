//! A quick test by the number of GPUs alone, which spares a search that could only fail.

use super::level::PreemptionLevel;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::Gpu;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::demand::{Amount, Hosts};
use crate::parse::time::Time;
use crate::reservation::search::Search;
use crate::scheduling::floating::allocation::Floating;
use crate::scheduling::load::{left, load};

/// Whether these nodes could have enough GPUs free at the very start, even after moves.
pub fn may_have_enough_gpus(search: &Search, node_infos: &[&NodeInfo], level: PreemptionLevel) -> bool {
    let Some(window) = search.schedule.current(search.now) else { return false };
    let demand = search.demand;
    let gpu_entries = demand.tres().iter().filter(|(tres, _)| tres.is_gpu());
    let mut wanted = i128::from(gpu_entries.map(|&(_, count)| count).fold(0, i64::saturating_add));
    if matches!(demand.amount, Amount::PerNode(_)) {
        wanted *= demand.node_count.unwrap_or(1) as i128;
    }
    let start = window.start.max(search.now);
    let free: i128 = node_infos.iter().map(|node_info| free_gpus_at(search, node_info, level, start)).sum();
    free >= wanted
}

fn free_gpus_at(search: &Search, node_info: &NodeInfo, level: PreemptionLevel, at: Time) -> i128 {
    let Search { cluster, demand, now, .. } = *search;
    let name = &search.reservation.name;
    // A hold keeps its type when it moves. So it frees GPUs only if it can go to a node that the search may not use.
    let may_use_only_some = demand.hosts != Hosts::Any || demand.narrows();
    let hold_takes_room = |hold: &&Hold| {
        level != PreemptionLevel::Everything
            && hold.is_open(at)
            && !(may_use_only_some && Floating::new(cluster, node_info, hold, now).is_some())
    };
    let pod_takes_room = |timed: &TimedPod| {
        timed.until > at && !level.ignores(cluster, &timed.as_of(at), now) && !timed.is_in(name)
    };
    let holds: Vec<_> = search.holds_of_others(node_info).filter(hold_takes_room).collect();
    let pods: Vec<_> = cluster.timed_pods(node_info, now).filter(pod_takes_room).collect();
    let free = |gpu: &Gpu| left(node_info.lasting(&gpu.resource), load(&gpu.resource, pods.iter(), &holds));
    node_info.node.gpus.iter().map(|gpu| i128::from(free(gpu))).sum()
}
