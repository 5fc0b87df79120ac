//! Narrows a list of nodes to the best that our rules allow a pod. The queue chooses a node for each turn this
//! way, and the extender does for a pod that cannot take that node.

use std::collections::HashMap;
use std::iter::repeat;
use std::sync::Arc;

use super::fit::PreFilterState;
use super::fit::placement::Placement;
use super::packing::Packing;
use super::refusal::Refusal;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::settings::Profile;
use crate::parse::time::Time;
use crate::quota::usage::Usage;

/// A pod without GPUs is offered this many equally good nodes, which is the fewest that the scheduler would sample
/// by itself.
pub const ENOUGH: usize = 100;

/// How good a node is for a pod. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    tiers: usize,
    is_outside: bool,
    takes_assumed_room: bool,
    weight: i64,
    risks_volumes: bool,
    packing: Packing,
}

/// The nodes that are refused for each reason.
pub type Refused<'n> = HashMap<Refusal, Vec<&'n str>>;

pub struct Feasible<'n> {
    pub node: &'n str,
    pub placement: Placement,
}

#[derive(Default)]
pub struct Filtered<'n> {
    /// Nodes that the pod may take and that we like equally well.
    pub best: Vec<Feasible<'n>>,
    /// It is empty unless every node was refused.
    pub refused: Refused<'n>,
}

impl<'n> Filtered<'n> {
    pub fn refusing(refusal: Refusal, nodes: impl Iterator<Item = &'n str>) -> Self {
        Self { best: Vec::new(), refused: [(refusal, nodes.collect())].into() }
    }

    pub fn commonest_refusal(&self) -> Option<&Refusal> {
        self.refused
            .iter()
            .max_by_key(|(refusal, nodes)| (nodes.len(), refusal.reason()))
            .map(|(refusal, _)| refusal)
    }
}

/// The extender's answer. A GPU pod is offered one node, which spares the scheduler all scoring. A pod that
/// prefers some nodes to others is offered all that packing alone would tell apart.
///
/// Contested placements are refused unless `is_settled`, which says that this replica leads and knows of every
/// approved binding.
pub fn filter_nodes<'n>(
    cluster: &Cluster,
    usage: &Usage,
    pod: &Arc<Pod>,
    nodes: impl Iterator<Item = &'n str> + Clone,
    is_settled: bool,
    now: Time,
) -> Filtered<'n> {
    let pre_filter = match PreFilterState::new(cluster, usage, pod, now) {
        Ok(pre_filter) => pre_filter,
        Err(refusal) => return Filtered::refusing(refusal, nodes),
    };
    let enough = match (pod.constraints().has_preferences && pod.gang.is_none(), gpu_count(&pod.amounts) > 0)
    {
        (true, _) => usize::MAX,
        // If the scheduler does not check room, only the turn keeps two pods from being given the same.
        (false, false) if pod.constraints().profile != Profile::Listing => ENOUGH,
        (false, _) => 1,
    };
    let (search, unknown) =
        (Search { cluster, pre_filter: &pre_filter, enough, is_settled }, NodeInfo::default());
    let with_info = |node| (node, cluster.node_info(node).unwrap_or(&unknown));
    if let Some(turn) = cluster.plans.turn_of(&pod.uid).filter(|_| enough == 1 || pod.gang.is_some()) {
        let own = nodes.clone().find(|&node| turn.node_of(&pod.uid).is_some_and(|own| own == node));
        let filtered = search.among(own.into_iter().map(with_info), |_| true);
        if !filtered.best.is_empty() {
            return filtered;
        }
    }
    search.among(nodes.map(with_info), |_| true)
}

/// The best node on which the pod could start now, of those that have room and that it `may_use`.
pub fn best_node<'n>(
    cluster: &Cluster,
    pre_filter: &PreFilterState,
    node_infos: impl Iterator<Item = &'n NodeInfo>,
    may_use: impl Fn(&NodeInfo) -> bool,
    is_settled: bool,
) -> Filtered<'n> {
    let is_open = |node_info: &NodeInfo| pre_filter.lacks(node_info).is_none() && may_use(node_info);
    let named = node_infos.map(|node_info| (node_info.node.name.as_str(), node_info));
    Search { cluster, pre_filter, enough: 1, is_settled }.among(named, is_open)
}

struct Search<'a> {
    cluster: &'a Cluster,
    pre_filter: &'a PreFilterState<'a>,
    /// How many equally good nodes to keep. With no bound, packing is left out.
    enough: usize,
    is_settled: bool,
}

impl Search<'_> {
    /// Keeps the nodes of the best rank, and prefers those that come first. A node that is not open is skipped.
    fn among<'n, 'i>(
        &self,
        nodes: impl Iterator<Item = (&'n str, &'i NodeInfo)>,
        is_open: impl Fn(&NodeInfo) -> bool,
    ) -> Filtered<'n> {
        let (mut filtered, mut best_rank) = (Filtered::default(), None);
        let reserved_nodes = self.pre_filter.reserved_nodes();
        let (reserved, elsewhere): (Vec<_>, Vec<_>) =
            nodes.partition(|(node, _)| reserved_nodes.contains(node));
        for ((node, node_info), is_outside) in
            reserved.into_iter().zip(repeat(false)).chain(elsewhere.into_iter().zip(repeat(true)))
        {
            // `fit` is slow, so skip a node that would not be kept even with the best rank that it could get.
            let is_no_use = |best: Rank| {
                let is_beaten =
                    |hope: Rank| best < hope || (best == hope && filtered.best.len() >= self.enough);
                is_beaten(Rank { is_outside, weight: node_info.effective.weight, ..Rank::default() })
                    || is_beaten(self.hope(node_info, is_outside))
            };
            if best_rank.is_some_and(is_no_use) || !is_open(node_info) {
                continue;
            }
            match self.pre_filter.fit(node_info).and_then(|placement| {
                if placement.is_contested && !self.is_settled {
                    Err(Refusal::Handover)
                } else {
                    Ok(placement)
                }
            }) {
                Ok(placement) => {
                    let rank = Rank {
                        tiers: placement.tier_rank,
                        takes_assumed_room: !node_info.assumed_capacity.is_empty()
                            && !node_info.has_unassumed_room(&placement.pod),
                        ..self.hope(node_info, placement.inside.is_none())
                    };
                    if best_rank.is_none_or(|best| rank < best) {
                        (best_rank, filtered) = (Some(rank), Filtered::default());
                    }
                    if best_rank == Some(rank) && filtered.best.len() < self.enough {
                        filtered.best.push(Feasible { node, placement });
                    }
                }
                Err(refusal) if best_rank.is_none() => {
                    filtered.refused.entry(refusal).or_default().push(node)
                }
                Err(_) => {}
            }
        }
        filtered
    }

    /// The node's rank as far as it is known without `fit`.
    fn hope(&self, node_info: &NodeInfo, is_outside: bool) -> Rank {
        let pod = self.pre_filter.pod();
        Rank {
            is_outside,
            weight: node_info.effective.weight,
            risks_volumes: pod.constraints().has_volumes && node_info.is_contested_for(pod),
            packing: if self.enough == usize::MAX {
                Packing::default()
            } else {
                Packing::of(self.cluster, pod, node_info)
            },
            ..Rank::default()
        }
    }
}
