//! Which pods or nodes must share a domain.

use crate::api::policy::MAX_LEVELS;
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::gang::Membership;
use crate::model::reservation::demand::Demand;
use crate::model::topology::locality::Locality;
use crate::model::topology::location::{Domain, DomainId, Location};
use crate::parse::{Name, digest};

/// The depth of a level that no longer exists. No node has a domain there.
const LOST_LEVEL: usize = MAX_LEVELS;

/// A [`Locality`] in terms of the cluster's present levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Constraint {
    #[default]
    None,
    /// All are in one domain at this depth.
    Within { depth: usize },
    /// Each `size` of them are in one domain at this depth. A domain may have several segments.
    Segments { depth: usize, size: usize },
}

impl Constraint {
    pub fn of(cluster: &Cluster, locality: &Locality) -> Self {
        let depth = cluster.level_of(locality).unwrap_or(LOST_LEVEL);
        match locality.segment {
            Some(size) => Self::Segments { depth, size },
            None => Self::Within { depth },
        }
    }

    /// What a reservation never gives up.
    pub fn required_by(cluster: &Cluster, demand: &Demand) -> Self {
        Self::required(cluster, demand.locality.as_ref())
    }

    fn required(cluster: &Cluster, locality: Option<&Locality>) -> Self {
        locality
            .filter(|locality| locality.is_required())
            .map_or(Self::None, |locality| Self::of(cluster, locality))
    }

    /// Whether its level is gone, as when a policy is deleted. Nothing new starts then, but what runs is still repaired.
    pub fn has_lost_its_level(self) -> bool {
        self.depth() == Some(LOST_LEVEL)
    }

    pub fn level_name(self, cluster: &Cluster) -> Name {
        let level = self.depth().and_then(|depth| cluster.levels().all().get(depth));
        level.map_or("domain of a removed level".into(), |level| level.name.clone())
    }

    pub fn depth(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Within { depth } | Self::Segments { depth, .. } => Some(depth),
        }
    }

    pub fn segment(self) -> Option<usize> {
        match self {
            Self::Segments { size, .. } => Some(size),
            Self::None | Self::Within { .. } => None,
        }
    }

    pub fn domain_of(self, location: &Location) -> Option<&Domain> {
        location.at(self.depth()?)
    }

    /// A node that lacks the level's label is ruled out.
    pub fn admits(self, location: &Location) -> bool {
        self == Self::None || self.domain_of(location).is_some()
    }

    /// As [`Self::admits`], but also rules out a node whose label has only just gone. Its fabric may be down.
    pub fn admits_now(self, node_info: &NodeInfo) -> bool {
        let NodeInfo { node, location, .. } = node_info;
        let is_remembered = |domain: &Domain| node.lost_topology_labels.get(&domain.label).is_some();
        self == Self::None || (self.admits(location) && !location.domains().any(is_remembered))
    }
}

/// All that keeps a gang's pods together: their keys, and their affinity to each other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tie {
    pub constraint: Constraint,
    /// The pods' nodes must agree in these labels.
    pub shared_labels: Box<[Name]>,
}

/// Nodes that are alike to a [`Tie`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Area {
    /// A digest of the values of the shared labels.
    pub cell: u64,
    pub domain: Option<DomainId>,
}

impl Tie {
    /// What the pod asks for, even if only for a time.
    pub fn wanted(cluster: &Cluster, membership: &Membership) -> Self {
        let constraint = membership.locality.as_ref().map(|locality| Constraint::of(cluster, locality));
        Self { constraint: constraint.unwrap_or_default(), shared_labels: membership.shared_labels.clone() }
    }

    /// What the pod never gives up.
    pub fn required(cluster: &Cluster, membership: &Membership) -> Self {
        let constraint = Constraint::required(cluster, membership.locality.as_ref());
        Self { constraint, shared_labels: membership.shared_labels.clone() }
    }

    pub fn is_none(&self) -> bool {
        self.constraint == Constraint::None && self.shared_labels.is_empty()
    }

    /// `None` if the node lacks one of the labels.
    pub fn area_of(&self, node_info: &NodeInfo) -> Option<Area> {
        let mut cell = 0;
        for key in &self.shared_labels {
            cell = digest((cell, node_info.node.labels.get(key)?));
        }
        let domain = self.constraint.domain_of(&node_info.location).map(|domain| domain.id);
        self.constraint.admits(&node_info.location).then_some(Area { cell, domain })
    }

    /// What a message calls one of its domains: the name of the level, or else the shared labels.
    pub fn level_name(&self, cluster: &Cluster) -> Name {
        match self.constraint {
            Constraint::None => self.shared_labels.join(" and ").into(),
            constraint => constraint.level_name(cluster),
        }
    }

    /// What a message calls the node's domain.
    pub fn domain_name(&self, node_info: &NodeInfo) -> Option<Name> {
        if self.constraint != Constraint::None {
            return Some(self.constraint.domain_of(&node_info.location)?.path.clone());
        }
        let values = self.shared_labels.iter().filter_map(|key| node_info.node.labels.get(key));
        Some(Vec::from_iter(values).join("/").into())
    }
}
