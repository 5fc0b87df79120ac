//! Which domains a reservation with a required `topology` or `segment` is at *home* in. They are not stored: they are
//! the domains that have most of its nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::assignment::Assignment;
use crate::model::topology::location::Domain;
use crate::parse::Name;
use crate::scheduling::topology::constraint::Constraint;

pub struct Homes<'a> {
    cluster: &'a Cluster,
    constraint: Constraint,
    /// The reservation's nodes that are where they should be.
    at_home: BTreeMap<&'a Name, &'a Domain>,
    /// The homes that have lost a node to another domain, or to none.
    incomplete: BTreeSet<&'a Domain>,
}

impl<'a> Homes<'a> {
    /// `None` if the reservation may be in any domains.
    pub fn of(cluster: &'a Cluster, assignment: &'a Assignment) -> Option<Self> {
        let constraint = Constraint::required_by(cluster, &assignment.demand);
        if constraint == Constraint::None || constraint.has_lost_its_level() {
            return None;
        }
        let mut by_domain = BTreeMap::<_, Vec<_>>::new();
        for node_info in cluster.nodes_of(assignment) {
            if let Some(domain) = constraint.domain_of(&node_info.location) {
                by_domain.entry(domain).or_default().push(&node_info.node.name);
            }
        }
        let nodes = assignment.allocations.len();
        let size = constraint.segment().unwrap_or(nodes).max(1);
        let whole_segments: usize = by_domain.values().map(|nodes| nodes.len() / size).sum();
        let mut partial: Vec<_> = by_domain.iter().filter(|(_, nodes)| nodes.len() % size > 0).collect();
        partial.sort_by_key(|(domain, nodes)| {
            Reverse((nodes.len() % size, cluster.fills().of(domain.id).nodes))
        });
        let incomplete: BTreeSet<_> =
            partial.into_iter().take(nodes / size - whole_segments).map(|(domain, _)| *domain).collect();
        let mut at_home = BTreeMap::new();
        for (domain, nodes) in by_domain {
            let strays = if incomplete.contains(domain) { 0 } else { nodes.len() % size };
            at_home.extend(nodes[strays..].iter().map(|&node| (node, domain)));
        }
        Some(Self { cluster, constraint, at_home, incomplete })
    }

    pub fn level(&self) -> Name {
        self.constraint.level_name(self.cluster)
    }

    /// Whether one of the reservation's nodes has left its home, or has lost the label that shows it.
    pub fn has_strayed(&self, node: &Name) -> bool {
        let has_its_label =
            self.cluster.node_info(node).is_some_and(|node_info| self.constraint.admits_now(node_info));
        !has_its_label || !self.at_home.contains_key(node)
    }

    /// The domains in which one of the reservation's nodes may be replaced.
    pub fn for_replacement_of(&self, node: &Name) -> BTreeSet<&'a Domain> {
        self.at_home.get(node).map_or_else(|| self.incomplete.clone(), |&home| [home].into())
    }

    pub fn is_in(&self, domains: &BTreeSet<&Domain>, node_info: &NodeInfo) -> bool {
        self.constraint.admits_now(node_info)
            && self.constraint.domain_of(&node_info.location).is_some_and(|domain| domains.contains(domain))
    }

    /// Whether all the reservation's nodes in this node's home are faulty, so that they may move together.
    pub fn is_lost_with(&self, node: &Name, is_faulty: impl Fn(&Name) -> bool) -> bool {
        let homes = self.for_replacement_of(node);
        self.at_home.iter().filter(|(_, home)| homes.contains(*home)).all(|(node, _)| is_faulty(node))
    }
}
