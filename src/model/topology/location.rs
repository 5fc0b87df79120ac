//! Where a node is in the network.

use std::sync::Arc;

use super::levels::{CLOUD_ZONE, Level, Levels};
use crate::model::node::Node;
use crate::parse::{Name, digest};

/// A digest of a domain's whole path.
pub type DomainId = u64;

/// One rack, block or the like.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain {
    /// Its label's value after those of the wider domains, as in `b1/r2`. Two blocks may each have a rack `r2`.
    pub path: Name,
    pub id: DomainId,
    /// The label that names it.
    pub label: Name,
}

/// A node's domains. Locations are ordered so that those in one domain are next to each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// By depth. It is empty if the node has no domain at all.
    domains: Arc<[Option<Domain>]>,
}

impl Location {
    pub fn of(node: &Node, levels: &Levels) -> Self {
        let mut labels = Vec::new();
        let mut domains = Vec::new();
        for level in levels.all() {
            let found = label_of(node, level);
            labels.push(found);
            domains.push(found.map(|(label, _)| {
                let path: Vec<_> = labels.iter().flatten().map(|&(_, value)| value).collect();
                Domain { path: path.join("/").into(), id: digest(&labels), label: label.clone() }
            }));
        }
        if domains.iter().all(Option::is_none) { Self::default() } else { Self { domains: domains.into() } }
    }

    pub fn at(&self, depth: usize) -> Option<&Domain> {
        self.domains.get(depth)?.as_ref()
    }

    pub fn id_at(&self, depth: usize) -> Option<DomainId> {
        Some(self.at(depth)?.id)
    }

    /// Widest first.
    pub fn domains(&self) -> impl DoubleEndedIterator<Item = &Domain> {
        self.domains.iter().flatten()
    }

    /// The ID of the narrowest domain that the node is in.
    pub fn id(&self) -> Option<DomainId> {
        Some(self.domains().next_back()?.id)
    }

    pub fn is_unknown(&self) -> bool {
        self.domains.is_empty()
    }

    /// Whether lone pods are packed into its domains. They are not packed into a cloud's zones alone, since those say
    /// little about the network, and the replicas of a service should be spread over them.
    pub fn packs_lone_pods(&self) -> bool {
        self.domains().any(|domain| domain.label != CLOUD_ZONE)
    }
}

/// The key and the value of the label that names the node's domain at this level.
fn label_of<'a>(node: &'a Node, level: &'a Level) -> Option<(&'a Name, &'a str)> {
    let value_of = |key: &str| node.labels.get(key).or_else(|| node.lost_topology_labels.get(key));
    level.labels.iter().find_map(|key| Some((key, value_of(key).filter(|value| !value.is_empty())?)))
}
