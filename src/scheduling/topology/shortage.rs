//! Says in words how far the domains are from having room for a gang.

use serde::{Deserialize, Serialize};

use super::chooser::Site;
use super::constraint::Tie;
use crate::model::cluster::Cluster;
use crate::parse::Name;
use crate::parse::time::{self, Time};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DomainShortage {
    level: Name,
    segment: Option<usize>,
    pods: usize,
    /// For how many of the pods there is room, in one domain or in whole segments.
    places: usize,
    /// No node has room for two of the pods, so the message counts nodes.
    counts_nodes: bool,
    /// The gang's planned start, and the domain that it has then if that is only one.
    pub start: Option<Time>,
    pub domain: Option<Name>,
    /// When the gang stops waiting, and takes several domains.
    pub widens_at: Option<Time>,
    /// How many more nodes of such domains would suit the gang, if they were not down, cordoned or tainted.
    pub closed_nodes: usize,
    /// No node at all is in such a domain.
    is_on_no_node: bool,
}

impl DomainShortage {
    pub fn new<C>(cluster: &Cluster, tie: &Tie, sites: &[Site<C>], pods: usize, places: usize) -> Self {
        Self {
            level: tie.level_name(cluster),
            segment: tie.constraint.segment(),
            pods,
            places,
            counts_nodes: sites.iter().all(|site| site.places <= 1),
            start: None,
            domain: None,
            widens_at: None,
            closed_nodes: 0,
            is_on_no_node: cluster.node_infos().all(|node_info| tie.area_of(node_info).is_none()),
        }
    }

    /// A phrase such as "3 of the 4 nodes", or "room for 1 of the 2 segments of 4 pods".
    fn amounts(&self) -> String {
        let Self { pods, places, .. } = *self;
        match self.segment {
            Some(size) => {
                format!("room for {} of the {} segments of {size} pods", places / size, pods.div_ceil(size))
            }
            None if self.counts_nodes => format!("{places} of the {pods} nodes"),
            None => format!("room for {places} of the {pods} pods"),
        }
    }

    /// For a gang that waits for other pods to end.
    pub fn describe_wait(&self) -> String {
        if self.is_on_no_node {
            return self.describe_missing_label();
        }
        let level = &self.level;
        let amounts = self.amounts();
        let now = match self.segment {
            Some(_) => format!("each segment needs one {level}, and there is {amounts}"),
            None => format!("the freest {level} has {amounts}"),
        };
        match (self.start.map(time::show), &self.domain) {
            (Some(start), Some(domain)) => format!("{now}, and {domain} will have them at {start}"),
            (Some(start), None) => format!("{now}, and for all at {start}"),
            (None, _) => now + &self.describe_outlook(),
        }
    }

    /// What is worth adding for a gang that has no planned start.
    fn describe_outlook(&self) -> String {
        let closed = match self.closed_nodes {
            0 => String::new(),
            1 => "; 1 node is down, cordoned or tainted".into(),
            count => format!("; {count} nodes are down, cordoned or tainted"),
        };
        match self.widens_at.map(time::show) {
            Some(at) => format!("{closed}; it takes any nodes from {at}"),
            None => closed,
        }
    }

    /// For a gang that the domains could not take even if they were empty.
    pub fn describe_excess(&self) -> String {
        if self.is_on_no_node {
            return self.describe_missing_label();
        }
        let level = &self.level;
        let amounts = self.amounts();
        match self.segment {
            Some(_) => format!("each segment needs one {level}, and even when empty they have {amounts}"),
            None => format!(
                "the gang needs one {level}, and even when empty the largest that it may use has {amounts}"
            ),
        }
    }

    pub fn is_on_no_node(&self) -> bool {
        self.is_on_no_node
    }

    fn describe_missing_label(&self) -> String {
        format!("the gang needs one {}, and no node has the label for that", self.level)
    }
}
