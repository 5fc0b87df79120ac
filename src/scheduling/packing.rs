//! How well a pod packs onto a node.
//!
//! Small pods that are spread over all nodes leave none whole for a large one. And a GPU is *stranded* if its
//! node has too little CPU or memory left to go with it.

use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::resource_list::{CPU, MEMORY, ResourceList};

/// A free GPU is stranded unless the node has this fraction of its even part of CPU and memory free. Most pods
/// ask for less than the whole part. In a simulation of the production trace, a half left the fewest GPUs idle.
const PART: i128 = 2;

/// Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Packing {
    /// A pod without GPUs fills the nodes without them first.
    takes_gpu_node: bool,
    newly_stranded: i64,
    breaks_whole_node: bool,
    /// The GPUs that stay free, or on a node that spreads pods, those that are in use.
    gpus: i64,
    /// The largest nodes stay whole longest, since some pods fit on no other.
    cpu: i64,
}

impl Packing {
    /// The pods whose turn it is on the node count as if they were there.
    pub fn of(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> Self {
        let node = &node_info.node;
        if node.gpus.is_empty() {
            return Self::default();
        }
        let size = |amounts: &ResourceList| {
            let gpus = node.gpus.iter().map(|gpu| amounts.get(&gpu.resource)).fold(0, i64::saturating_add);
            [gpus, amounts.get(CPU), amounts.get(MEMORY)]
        };
        let less = |from: [i64; 3], taken: [i64; 3]| {
            [0, 1, 2].map(|index| from[index].saturating_sub(taken[index]).max(0))
        };
        let turns =
            cluster.plans.on(&node.name).filter(|kept| kept.plan.is_turn() && kept.pod.uid != pod.uid);
        let all = size(&node.allocatable);
        let free =
            turns.fold(less(all, size(node_info.used())), |free, kept| less(free, size(&kept.pod.amounts)));
        let gpus = gpu_count(&pod.amounts);
        let after = less(free, [gpus, pod.amounts.get(CPU), pod.amounts.get(MEMORY)]);
        let newly_stranded = (stranded(all, after) - stranded(all, free)).max(0);
        if gpus == 0 {
            Self { takes_gpu_node: true, newly_stranded, ..Self::default() }
        } else if node_info.effective.spreads {
            Self { gpus: all[0] - free[0], ..Self::default() }
        } else {
            Self {
                takes_gpu_node: false,
                newly_stranded,
                breaks_whole_node: free[0] == all[0],
                gpus: after[0],
                cpu: all[1],
            }
        }
    }
}

/// Each argument has GPUs, CPU and memory.
fn stranded(all: [i64; 3], free: [i64; 3]) -> i64 {
    let served =
        |index: usize| (i128::from(free[index]) * i128::from(all[0]) * PART).checked_div(all[index].into());
    let served = served(1).into_iter().chain(served(2)).fold(free[0].into(), i128::min);
    free[0] - served as i64
}
