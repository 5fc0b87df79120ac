//! How well a pod packs onto a node.
//!
//! Small pods that are spread over all nodes leave none whole for a large one. And a GPU is *stranded* if its
//! node has too little CPU or memory left to go with it. In the same way, lone pods that are spread over all racks leave
//! none whole for a gang.

use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::resource_list::{CPU, MEMORY, ResourceList};
use crate::model::topology::location::{DomainId, Location};

/// A free GPU is stranded unless the node has 1/`PART` of that GPU's even share of CPU and memory free. Most pods ask
/// for less than the whole share. In a simulation of the production trace, a half left the fewest GPUs idle.
const PART: i128 = 2;

/// Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Packing {
    /// A pod without GPUs fills the nodes without them first.
    takes_gpu_node: bool,
    /// How many of the node's domains have no pod on any of their GPU nodes yet.
    breaks_domains: usize,
    newly_stranded: i64,
    breaks_whole_node: bool,
    /// The GPUs that stay free. On a node that spreads pods, it is the GPUs that are in use.
    gpus: i64,
    domain: Tightness,
    /// The largest nodes stay whole longest, since some pods fit on no other.
    cpu: i64,
}

/// How full a node's domains are. The fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Tightness {
    /// The nodes that have all their GPUs free, in the narrowest domain and in the next wider.
    whole_nodes: [i32; 2],
    /// Of equal domains, every pod takes the same, so that a burst of pods breaks only one.
    id: Option<DomainId>,
}

impl Packing {
    /// The part that comes before a gang's choice of domains.
    pub fn before_domains(self) -> Self {
        Self { takes_gpu_node: self.takes_gpu_node, ..Self::default() }
    }

    /// Adds how the pod packs into the node's domains.
    fn in_domains(mut self, cluster: &Cluster, location: &Location) -> Self {
        if !location.packs_lone_pods() {
            return self;
        }
        self.domain.id = location.id();
        for (height, domain) in location.domains().rev().enumerate() {
            let fill = cluster.fills().of(domain.id);
            self.breaks_domains += usize::from(fill.occupied == 0);
            if let Some(whole_nodes) = self.domain.whole_nodes.get_mut(height) {
                *whole_nodes = fill.whole;
            }
        }
        self
    }

    /// The pods whose turn it is on the node count as if they were there.
    pub fn of(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> Self {
        let node = &node_info.node;
        if node.gpus.is_empty() {
            return Self::default();
        }
        let total = Size::on(node, &node.allocatable);
        let mut free = total.minus(Size::on(node, node_info.used()));
        for kept in cluster.plans.on(&node.name) {
            if kept.plan.is_turn() && kept.pod.uid != pod.uid {
                free = free.minus(Size::on(node, &kept.pod.amounts));
            }
        }
        let needs = Size {
            gpus: gpu_count(&pod.amounts),
            cpu: pod.amounts.get(CPU),
            memory: pod.amounts.get(MEMORY),
        };
        let after = free.minus(needs);
        let newly_stranded = (stranded_gpus(total, after) - stranded_gpus(total, free)).max(0);
        if needs.gpus == 0 {
            Self { takes_gpu_node: true, newly_stranded, ..Self::default() }
                .in_domains(cluster, &node_info.location)
        } else if node_info.effective.spreads {
            Self { gpus: total.gpus - free.gpus, ..Self::default() }
        } else {
            let on_node = Self {
                newly_stranded,
                breaks_whole_node: free.gpus == total.gpus,
                gpus: after.gpus,
                cpu: total.cpu,
                ..Self::default()
            };
            on_node.in_domains(cluster, &node_info.location)
        }
    }
}

/// The three amounts that packing looks at.
#[derive(Clone, Copy)]
struct Size {
    gpus: i64,
    cpu: i64,
    memory: i64,
}

impl Size {
    /// Only the kinds of GPU that the node has are counted.
    fn on(node: &Node, amounts: &ResourceList) -> Self {
        let gpus = node.gpus.iter().map(|gpu| amounts.get(&gpu.resource)).fold(0, i64::saturating_add);
        Self { gpus, cpu: amounts.get(CPU), memory: amounts.get(MEMORY) }
    }

    /// No amount goes below zero.
    fn minus(self, taken: Self) -> Self {
        Self {
            gpus: self.gpus.saturating_sub(taken.gpus).max(0),
            cpu: self.cpu.saturating_sub(taken.cpu).max(0),
            memory: self.memory.saturating_sub(taken.memory).max(0),
        }
    }
}

/// How many of a node's free GPUs have too little free CPU or memory to go with them.
fn stranded_gpus(total: Size, free: Size) -> i64 {
    let mut usable = i128::from(free.gpus);
    for (free_amount, total_amount) in [(free.cpu, total.cpu), (free.memory, total.memory)] {
        let served =
            (i128::from(free_amount) * i128::from(total.gpus) * PART).checked_div(total_amount.into());
        if let Some(served) = served {
            usable = usable.min(served);
        }
    }
    free.gpus - usable as i64
}
