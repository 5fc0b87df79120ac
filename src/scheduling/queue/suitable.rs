//! Which nodes suit a pod in the ways that only the scheduler can see: volumes, affinity between pods and DRA's
//! selectors.
//!
//! We do not guess at those. The scheduler sends the extender the nodes that pass its own filters, and for most such
//! pods it sends full ones too. Some filters hide a node only because of the pods that are on it, so a hidden node
//! that is full *may* suit.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::affinity::RequiredAffinity;
use crate::model::settings::Profile;
use crate::parse::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Nodes {
    All,
    None,
    Only(Arc<BTreeSet<Name>>),
}

impl Nodes {
    /// Those that `suits` picks, of the nodes that we would allow the pod.
    fn of(cluster: &Cluster, pod: &Pod, suits: impl Fn(&NodeInfo) -> bool) -> Self {
        let allowed =
            cluster.node_infos().filter(|node_info| pod.constraints().affinity.allows(&node_info.node));
        let (picked, others): (Vec<_>, Vec<_>) = allowed.partition(|node_info| suits(node_info));
        match (picked.is_empty(), others.is_empty()) {
            (_, true) => Self::All,
            (true, false) => Self::None,
            (false, false) => Self::Only(Arc::new(picked.iter().map(|one| one.node.name.clone()).collect())),
        }
    }

    fn has(&self, node: &str) -> bool {
        match self {
            Self::All => true,
            Self::None => false,
            Self::Only(nodes) => nodes.contains(node),
        }
    }
}

/// Where our knowledge comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The pod has no constraint that we cannot see.
    Spec,
    /// It has some, and the scheduler has not tried it yet.
    Unasked,
    /// The scheduler sent the extender a list.
    List,
    /// The scheduler tried the pod and sent no list.
    Failure,
    /// The scheduler let its turn pass, perhaps because it was down.
    Silence,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Suitable {
    pub source: Source,
    /// The scheduler has listed these.
    sure: Nodes,
    /// Nothing has ruled these out. They include the sure ones.
    possible: Nodes,
    /// The node affinities of the pod's bound volumes, once they have been read.
    pub volumes: Option<Arc<[RequiredAffinity]>>,
}

impl Suitable {
    pub fn by_spec(pod: &Pod) -> Self {
        let source = if is_plain(pod) { Source::Spec } else { Source::Unasked };
        let constraints = pod.constraints();
        // The volumes of a lost pod may tie its replacement to the same node.
        let possible = match &constraints.nominated {
            Some(node) if constraints.is_vacancy && constraints.has_volumes => {
                Nodes::Only(Arc::new([node.clone()].into()))
            }
            _ => Nodes::All,
        };
        Self { source, sure: Nodes::None, possible, volumes: None }
    }

    pub fn by_list(cluster: &Cluster, pod: &Pod, listed: &BTreeSet<&str>) -> Self {
        let constraints = pod.constraints();
        let is_listed = |node_info: &NodeInfo| listed.contains(node_info.node.name.as_str());
        let may_hide_full = |node: &Node| {
            constraints.profile != Profile::Listing || constraints.minds_other_pods || node.has_dra()
        };
        let may_suit = |node_info: &NodeInfo| {
            is_listed(node_info) || (may_hide_full(&node_info.node) && is_full(cluster, pod, node_info))
        };
        let is_sample = constraints.profile == Profile::Sampling || is_plain(pod);
        let possible = if is_sample { Nodes::All } else { Nodes::of(cluster, pod, may_suit) };
        Self { source: Source::List, sure: Nodes::of(cluster, pod, is_listed), possible, volumes: None }
    }

    /// The scheduler found no node, and its message says whether other pods were in the way.
    pub fn by_status(cluster: &Cluster, pod: &Pod) -> Self {
        let diagnosis = pod.constraints().diagnosis;
        if diagnosis.lacks_room || diagnosis.has_neighbours_in_way {
            return Self { source: Source::Failure, ..Self::by_silence(cluster, pod) };
        }
        let possible =
            if diagnosis.unseen.is_some() { Nodes::None } else { Nodes::of(cluster, pod, |_| false) };
        Self { source: Source::Failure, sure: Nodes::None, possible, volumes: None }
    }

    /// The scheduler has not used any node that has room.
    pub fn by_silence(cluster: &Cluster, pod: &Pod) -> Self {
        let possible = Nodes::of(cluster, pod, |node_info| is_full(cluster, pod, node_info));
        Self { source: Source::Silence, sure: Nodes::None, possible, volumes: None }
    }

    pub fn sure_only(&self) -> Self {
        Self { possible: self.sure.clone(), ..self.clone() }
    }

    pub fn allows(&self, node: &Node) -> bool {
        // A list of all nodes says nothing of one that was down or has come since.
        let is_named = self.sure != Nodes::All && self.is_sure_of(&node.name);
        self.possible.has(&node.name) && (is_named || self.reaches_volumes(node))
    }

    pub fn reaches_volumes(&self, node: &Node) -> bool {
        self.volumes.iter().flat_map(|volumes| volumes.iter()).all(|volume| volume.matches(node))
    }

    pub fn is_sure_of(&self, node: &str) -> bool {
        self.sure.has(node)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.source, Source::Failure | Source::Silence)
    }

    /// Whether the scheduler has answered, or at least all the pod's volumes exist.
    pub fn is_informed_of(&self, pod: &Pod) -> bool {
        self.source != Source::Unasked || self.volumes.is_some() || !pod.constraints().has_volumes
    }

    pub fn is_in_doubt(&self) -> bool {
        self.possible != self.sure
    }

    pub fn is_nowhere(&self) -> bool {
        self.possible == Nodes::None
    }
}

/// Whether the scheduler checks nothing of this pod that we cannot.
pub fn is_plain(pod: &Pod) -> bool {
    let constraints = pod.constraints();
    let has_claims = pod.claims.as_ref().is_some_and(|claims| !claims.references.is_empty());
    constraints.is_vacancy
        || (constraints.ours && !constraints.has_volumes && !constraints.minds_other_pods && !has_claims)
}

/// The scheduler may have given out the room of a turn already, as when a gang's bindings wait for each other.
fn is_full(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    let Ok(pod) = cluster.pod_on(pod, node_info) else { return true };
    let mut with_turns = pod.amounts.clone();
    for kept in cluster.plans.on(&node_info.node.name) {
        if kept.plan.is_turn() && kept.pod.uid != pod.uid {
            if cluster.are_kept_apart(&pod, kept.pod, &node_info.node) {
                return true;
            }
            with_turns.add(&kept.pod.amounts);
        }
    }
    let is_short = |resource: &Name| {
        with_turns.get(resource) > node_info.capacity(resource) - node_info.used().get(resource)
    };
    let is_taken = with_turns != pod.amounts && pod.amounts.iter().any(|(resource, _)| is_short(resource));
    is_taken || node_info.is_full_for(&pod) || cluster.has_neighbour_in_way(&pod, node_info)
}
