//! Turns the chooser's shares into the nodes that each pod of a gang may try.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::parse::{Name, digest};
use crate::scheduling::topology::chooser::{Share, Site};
use crate::scheduling::topology::constraint::Area;

/// The nodes that a pod may try.
#[derive(Clone, Default)]
pub struct Among {
    /// Tells this set from the others of one search, so that what is learnt of it can be kept for the next pod.
    pub id: u64,
    /// `None` stands for all nodes.
    pub nodes: Option<Rc<[Name]>>,
}

impl Among {
    pub fn only(id: u64, nodes: impl IntoIterator<Item = Name>) -> Self {
        Self { id, nodes: Some(nodes.into_iter().collect()) }
    }

    pub fn node_infos<'a>(&'a self, cluster: &'a Cluster) -> Box<dyn Iterator<Item = &'a NodeInfo> + 'a> {
        match &self.nodes {
            Some(nodes) => Box::new(nodes.iter().filter_map(|node| cluster.node_info(node))),
            None => Box::new(cluster.node_infos()),
        }
    }
}

/// Where one pod goes.
#[derive(Clone, Default)]
pub struct Spot {
    /// The nodes that it tries first.
    pub preferred: Option<Among>,
    /// The nodes that it may not leave. They are in order of name.
    pub allowed: Among,
    /// The area of those nodes, if the pod is tied to one.
    pub area: Option<Area>,
}

/// The spot of each pod, by UID.
#[derive(Default)]
pub struct Layout(HashMap<Name, Spot>);

impl Layout {
    /// `round` tells this layout from the others of one search.
    pub fn new<C>(
        workload: &Workload,
        cluster: &Cluster,
        sites: &[Site<C>],
        shares: &[Share],
        round: usize,
    ) -> Self {
        let tie = &workload.tie;
        let area_of = |share: &Share| sites[share.sites[0]].area(tie.constraint);
        let leaves: HashSet<_> = shares.iter().map(|share| sites[share.sites[0]].location.id()).collect();
        let mut by_area: HashMap<_, _> = shares.iter().map(|share| (area_of(share), Vec::new())).collect();
        let mut in_leaves = Vec::new();
        for node_info in cluster.node_infos() {
            let Some(in_area) = tie.area_of(node_info).and_then(|area| by_area.get_mut(&area)) else {
                continue;
            };
            in_area.push(node_info.node.name.clone());
            if leaves.contains(&node_info.location.id()) {
                in_leaves.push(node_info.node.name.clone());
            }
        }
        let by_area: HashMap<_, _> = by_area
            .into_iter()
            .map(|(area, nodes)| (area, Among::only(digest((round, area)), nodes)))
            .collect();
        let nearby = Among::only(digest((round, "nearby")), in_leaves);
        let anywhere = Among { id: digest((round, "anywhere")), nodes: None };
        let mut by_slot = Vec::new();
        for (number, share) in shares.iter().enumerate() {
            let among = Among::only(
                digest((round, number)),
                share.sites.iter().map(|&site| sites[site].node.clone()),
            );
            by_slot.extend(std::iter::repeat_n((among, area_of(share)), share.count));
        }
        let spot_of = |member: &Member| {
            let (among, area) = &by_slot[member.slot.unwrap_or(0)];
            let is_tied = workload.ties(member);
            let preferred = if member.shape == workload.lead().shape {
                Some(among.clone())
            } else if gpu_count(&member.pod.amounts) > 0 && tie.constraint.segment().is_none() {
                Some(nearby.clone())
            } else {
                None
            };
            let allowed = if is_tied { &by_area[area] } else { &anywhere };
            Spot { preferred, allowed: allowed.clone(), area: is_tied.then_some(*area) }
        };
        Self(workload.members.iter().map(|member| (member.pod.uid.clone(), spot_of(member))).collect())
    }

    /// In the default layout, every pod may go anywhere.
    pub fn spot_of(&self, member: &Member) -> Spot {
        self.0.get(&member.pod.uid).cloned().unwrap_or_default()
    }
}
