//! Narrows a list of nodes to the best that our rules allow a pod. The queue chooses a node for each turn this
//! way, and the extender does for a pod that cannot take that node.

mod packing;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use self::packing::Packing;
use super::fit::PreFilterState;
use super::fit::placement::Placement;
use super::refusal::Refusal;
use super::topology::confinement::Vicinity;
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
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the order")]
pub(super) struct Rank {
    /// 0 for the best choice of tiers.
    tiers: usize,
    /// The pod would run outside any reservation.
    is_outside: bool,
    /// The pod is within its team's guarantee, but not for this node's type of GPU.
    is_beyond_guarantee: bool,
    /// The pod would use capacity that is assumed for another pod, whose tier or exclusive requests were chosen for
    /// this node.
    takes_assumed_room: bool,
    weight: i64,
    /// The pod has volumes, which could get tied to a node where holds or headroom may yet refuse the pod.
    risks_volumes: bool,
    /// A reservation that starts later would evict the pod, or wait for it.
    is_in_the_way: bool,
    /// How many domains the node shares with the pod's gang.
    closeness: Reverse<usize>,
    packing: Packing,
}

/// The nodes that are refused for each reason.
pub type Refused<'n> = HashMap<Refusal, Vec<&'n str>>;

/// A node that the pod may take, and how the pod would run there.
pub struct Feasible<'n> {
    pub node: &'n str,
    pub placement: Placement,
}

#[derive(Default)]
pub struct Filtered<'n> {
    /// Nodes that the pod may take and that we like equally well.
    pub best: Vec<Feasible<'n>>,
    /// The rank of those nodes.
    pub(super) rank: Option<Rank>,
    /// It is empty unless every node was refused.
    pub refused: Refused<'n>,
}

impl<'n> Filtered<'n> {
    pub fn refusing(refusal: Refusal, nodes: impl Iterator<Item = &'n str>) -> Self {
        Self { refused: [(refusal, nodes.collect())].into(), ..Self::default() }
    }

    pub fn commonest_refusal(&self) -> Option<&Refusal> {
        self.refused
            .iter()
            .max_by_key(|(refusal, nodes)| (nodes.len(), refusal.reason()))
            .map(|(refusal, _)| refusal)
    }
}

/// What this replica knows of the bindings that were approved and are not yet written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approvals {
    /// It leads, and nothing that an earlier leader approved can still be written.
    AllKnown,
    /// It does not lead, or what an earlier leader approved may still be written. So it refuses every contested
    /// placement.
    SomeUnknown,
}

/// The extender's answer. A GPU pod is offered one node, which spares the scheduler all scoring. A pod that
/// prefers some nodes to others is offered all that packing alone would tell apart.
pub fn filter_nodes<'n>(
    cluster: &Cluster,
    usage: &Usage,
    pod: &Arc<Pod>,
    nodes: impl Iterator<Item = &'n str> + Clone,
    approvals: Approvals,
    now: Time,
) -> Filtered<'n> {
    let pre_filter = match PreFilterState::new(cluster, usage, pod, now) {
        Ok(pre_filter) => pre_filter,
        Err(refusal) => return Filtered::refusing(refusal, nodes),
    };
    let enough = nodes_to_offer(pod);
    let search = Search::new(cluster, &pre_filter, enough, approvals);
    let unknown = NodeInfo::default();
    let with_info = |node| (node, cluster.node_info(node).unwrap_or(&unknown));
    let keeps_to_its_turn = enough == 1 || pod.gang.is_some();
    if keeps_to_its_turn && let Some(turn) = cluster.plans.turn_of(&pod.uid) {
        let own = nodes.clone().find(|&node| turn.node_of(&pod.uid).is_some_and(|own| own == node));
        let filtered = search.among(own.into_iter().map(with_info), |_| true);
        if !filtered.best.is_empty() {
            return filtered;
        }
    }
    search.among(nodes.map(with_info), |_| true)
}

/// How many equally good nodes the scheduler is offered for this pod.
fn nodes_to_offer(pod: &Pod) -> usize {
    let constraints = pod.constraints();
    if constraints.has_preferences && pod.gang.is_none() {
        return usize::MAX;
    }
    // The profile `Listing` does not check room, so only the turn keeps two pods from being given the same room.
    if gpu_count(&pod.amounts) > 0 || constraints.profile == Profile::Listing { 1 } else { ENOUGH }
}

/// A search for the best nodes for one pod.
pub(super) struct Search<'a> {
    cluster: &'a Cluster,
    pre_filter: &'a PreFilterState<'a>,
    /// How many equally good nodes to keep. With `usize::MAX`, packing is left out of the rank.
    enough: usize,
    approvals: Approvals,
    vicinity: Vicinity,
}

impl<'a> Search<'a> {
    pub fn new(
        cluster: &'a Cluster,
        pre_filter: &'a PreFilterState<'a>,
        enough: usize,
        approvals: Approvals,
    ) -> Self {
        Self {
            cluster,
            pre_filter,
            enough,
            approvals,
            vicinity: Vicinity::of_gang(cluster, pre_filter.pod()),
        }
    }

    /// The part of a node's rank that comes before a gang's choice of domains, or why the node is refused.
    pub fn class_of(&self, node_info: &NodeInfo) -> Result<Rank, Refusal> {
        let rank = self.rank(node_info, &self.fit(node_info)?);
        Ok(Rank { packing: rank.packing.before_domains(), ..rank })
    }

    /// The best nodes on which the pod could start now, among the nodes that have free room and that it `may_use`.
    pub fn among_nodes_with_room<'n>(
        &self,
        node_infos: impl Iterator<Item = &'n NodeInfo>,
        may_use: impl Fn(&NodeInfo) -> bool,
    ) -> Filtered<'n> {
        let is_open = |node_info: &NodeInfo| self.pre_filter.lacks(node_info).is_none() && may_use(node_info);
        let named = node_infos.map(|node_info| (node_info.node.name.as_str(), node_info));
        self.among(named, is_open)
    }

    /// Keeps the nodes of the best rank, and prefers those that come first. A node that is not open is skipped.
    fn among<'n, 'i>(
        &self,
        nodes: impl Iterator<Item = (&'n str, &'i NodeInfo)>,
        is_open: impl Fn(&NodeInfo) -> bool,
    ) -> Filtered<'n> {
        let mut filtered = Filtered::default();
        let reserved_nodes = self.pre_filter.reserved_nodes();
        let (reserved, elsewhere): (Vec<_>, Vec<_>) =
            nodes.partition(|(node, _)| reserved_nodes.contains(node));
        let reserved_count = reserved.len();
        for (index, (node, node_info)) in reserved.into_iter().chain(elsewhere).enumerate() {
            let is_outside = index >= reserved_count;
            let closeness = Reverse(self.vicinity.closeness(&node_info.location));
            // `fit` is slow, so skip a node that would not be kept even with the best rank that it could get.
            let cannot_be_kept = |best: Rank| {
                let is_beaten =
                    |bound: Rank| best < bound || (best == bound && filtered.best.len() >= self.enough);
                is_beaten(Rank {
                    is_outside,
                    weight: node_info.effective.weight,
                    closeness,
                    ..Rank::default()
                }) || is_beaten(Rank { is_outside, ..self.best_possible_rank(node_info) })
            };
            if filtered.rank.is_some_and(cannot_be_kept) || !is_open(node_info) {
                continue;
            }
            let placement = match self.fit(node_info) {
                Ok(placement) => placement,
                Err(refusal) => {
                    if filtered.rank.is_none() {
                        filtered.refused.entry(refusal).or_default().push(node);
                    }
                    continue;
                }
            };
            let rank = self.rank(node_info, &placement);
            if filtered.rank.is_none_or(|best| rank < best) {
                filtered = Filtered { rank: Some(rank), ..Filtered::default() };
            }
            if filtered.rank == Some(rank) && filtered.best.len() < self.enough {
                filtered.best.push(Feasible { node, placement });
            }
        }
        filtered
    }

    fn fit(&self, node_info: &NodeInfo) -> Result<Placement, Refusal> {
        let placement = self.pre_filter.fit(node_info)?;
        if placement.is_contested && self.approvals == Approvals::SomeUnknown {
            return Err(Refusal::Handover);
        }
        Ok(placement)
    }

    fn rank(&self, node_info: &NodeInfo, placement: &Placement) -> Rank {
        Rank {
            tiers: placement.tier_rank,
            is_outside: placement.inside.is_none(),
            takes_assumed_room: !node_info.assumed_capacity.is_empty()
                && !node_info.has_unassumed_room(&placement.pod),
            is_in_the_way: self.pre_filter.is_in_the_way(placement, node_info),
            ..self.best_possible_rank(node_info)
        }
    }

    /// The node's rank, with the best value for each field that only `fit` can tell.
    fn best_possible_rank(&self, node_info: &NodeInfo) -> Rank {
        let pod = self.pre_filter.pod();
        let packing = if self.enough == usize::MAX {
            Packing::default()
        } else {
            Packing::of(self.cluster, pod, node_info)
        };
        Rank {
            is_beyond_guarantee: self.pre_filter.is_beyond_guarantee_on(node_info),
            weight: node_info.effective.weight,
            risks_volumes: pod.constraints().has_volumes && node_info.is_contested_for(pod),
            closeness: Reverse(self.vicinity.closeness(&node_info.location)),
            packing,
            ..Rank::default()
        }
    }
}
