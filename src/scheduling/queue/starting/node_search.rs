//! Finds the nodes on which a workload's pods could start now.

use std::collections::{HashMap, HashSet};

use super::shortlist::Shortlist;
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Class;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::usage::Usage;
use crate::scheduling::filter::{Approvals, Filtered, Rank, Search};
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::places::free_places;
use crate::scheduling::queue::line::Obstacles;
use crate::scheduling::queue::workload::layout::Among;
use crate::scheduling::queue::workload::trial::Trial;
use crate::scheduling::queue::workload::{Member, Workload};
use crate::scheduling::refusal::Refusal;
use crate::scheduling::topology::chooser::Site;

pub struct NodeSearch<'a> {
    usage: &'a Usage,
    /// The nodes to try, or `None` to try all.
    pub only: Option<&'a [Name]>,
    /// The workload's plan, if pods have been evicted for that.
    pub cleared: Option<&'a Plan>,
    approvals: Approvals,
    now: Time,
    /// How many pods the workload has.
    pods: usize,
    /// By the shape of the pods, and the ID of the nodes that they may try.
    shortlists: HashMap<(u64, u64), Shortlist>,
}

/// What a gang prefers in a node, whatever its domain. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Preference {
    /// Pods were evicted for the gang, but not from this node.
    is_not_cleared: bool,
    rank: Rank,
}

impl<'a> NodeSearch<'a> {
    pub fn new(workload: &Workload, usage: &'a Usage, approvals: Approvals, now: Time) -> Self {
        let pods = workload.members.len();
        Self { usage, only: None, cleared: None, approvals, now, pods, shortlists: HashMap::new() }
    }

    /// The nodes that have room for the gang's leading shape. What keeps it from the others is added to `obstacles`.
    pub fn sites(
        &self,
        cluster: &mut Cluster,
        gang: &Workload,
        obstacles: &mut Obstacles,
    ) -> Vec<Site<Preference>> {
        // The room that the gang's own plan keeps is open to it.
        let trial = Trial::new(cluster, gang, Start::Now, self.now);
        let cluster = &*trial.cluster;
        let lead = gang.lead();
        let pre_filter = match PreFilterState::new(cluster, self.usage, &lead.pod, self.now) {
            Ok(pre_filter) => pre_filter,
            Err(refusal) => {
                *obstacles |= Obstacles::of(&refusal);
                return Vec::new();
            }
        };
        *obstacles |= lack_of_room(&pre_filter, lead);
        let search = Search::new(cluster, &pre_filter, 1, self.approvals);
        let cleared: HashSet<_> = self.cleared.into_iter().flat_map(Plan::nodes).collect();
        let mut sites = Vec::new();
        for node_info in cluster.node_infos() {
            let is_open = || lead.may_use(node_info) && gang.tie.constraint.admits_now(node_info);
            if pre_filter.lacks(node_info).is_some() || !is_open() {
                continue;
            }
            match search.class_of(node_info) {
                Ok(rank) => {
                    let class = Preference { is_not_cleared: !cleared.contains(&node_info.node.name), rank };
                    sites.extend(Site::new(
                        node_info,
                        &gang.tie,
                        free_places(&lead.pod, node_info).max(1),
                        class,
                    ));
                }
                Err(refusal) => *obstacles |= obstacles_on_node(&refusal),
            }
        }
        sites
    }

    /// The pod as it would be on the best node that has room for it. Its nominated node is tried first, and then the
    /// node that was cleared for it.
    pub fn place(&mut self, cluster: &Cluster, member: &Member, among: &Among) -> Result<Pod, Obstacles> {
        let Self { usage, only, cleared, approvals, now, pods, .. } = *self;
        let pre_filter = PreFilterState::new(cluster, usage, &member.pod, now)
            .map_err(|refusal| Obstacles::of(&refusal))?;
        let search = Search::new(cluster, &pre_filter, pods, approvals);
        let mut obstacles = lack_of_room(&pre_filter, member);
        let mut best_of = |node_infos: &mut dyn Iterator<Item = _>| {
            let found = search.among_nodes_with_room(node_infos, |node_info| member.may_use(node_info));
            for refusal in found.refused.keys() {
                obstacles |= obstacles_on_node(refusal);
            }
            found
        };
        let on_first = |found: Filtered| {
            found.best.first().map(|best| best.placement.on(cluster, &best.node.into(), now))
        };
        let nominated = member.pod.constraints().nominated.as_ref();
        let firsts = nominated.into_iter().chain(cleared.and_then(|plan| plan.node_of(&member.pod.uid)));
        for node in firsts.filter(|node| among.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))) {
            if let Some(placed) = on_first(best_of(&mut cluster.node_info(node).into_iter())) {
                // That node may now be better than those on a shortlist.
                self.shortlists.clear();
                return Ok(placed);
            }
        }
        let key = (member.shape, among.id);
        if let Some(shortlist) = self.shortlists.get_mut(&key) {
            let found = best_of(&mut shortlist.nodes_to_try().filter_map(|node| cluster.node_info(node)));
            if shortlist.take(&found) {
                return on_first(found).ok_or(obstacles);
            }
        }
        let found = match (among.nodes.as_deref().or(only), pre_filter.confined_to()) {
            (Some(nodes), _) => best_of(&mut nodes.iter().filter_map(|node| cluster.node_info(node))),
            (None, Some(mut reserved)) => best_of(&mut reserved),
            (None, None) => best_of(&mut cluster.node_infos()),
        };
        if pods > 1 {
            self.shortlists.extend(Shortlist::new(&found).map(|shortlist| (key, shortlist)));
        }
        on_first(found).ok_or(obstacles)
    }
}

/// The obstacles of a pod that no node takes. The domain of a confined pod may change with any of its fellows.
fn lack_of_room(pre_filter: &PreFilterState, member: &Member) -> Obstacles {
    let follows_fellows =
        member.is_confined() && pre_filter.position().is_some_and(|own| own.class <= Class::Launcher);
    Obstacles {
        room: true,
        limit: pre_filter.has_limits_by_node(),
        needs_polling: follows_fellows,
        ..Obstacles::default()
    }
}

/// The obstacles that one node's refusal stands for, beside a lack of room.
fn obstacles_on_node(refusal: &Refusal) -> Obstacles {
    match refusal {
        Refusal::Planned { .. } | Refusal::KeptForReplacement => {
            Obstacles { kept_room: true, ..Obstacles::default() }
        }
        Refusal::Limit(_) | Refusal::Guarantee(_) => Obstacles::of(refusal),
        Refusal::Reserved { from: Some(_), .. } => Obstacles { later_hold: true, ..Obstacles::default() },
        _ => Obstacles::default(),
    }
}
