//! Which nodes suit a pod's *hidden constraints*, which only the scheduler can check: volumes, affinity between pods
//! and DRA's selectors. A pod that has none is *plain*.
//!
//! We do not guess at hidden constraints. The scheduler sends the extender a list of the nodes that pass its own
//! filters, and for most such pods it lists full nodes too. Some filters leave a node out only because of the pods
//! that are on it, so an unlisted node that is full *may* suit.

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
    /// The nodes that `suits` accepts, among the nodes that the pod's node affinity allows.
    fn of(cluster: &Cluster, pod: &Pod, suits: impl Fn(&NodeInfo) -> bool) -> Self {
        let allowed =
            cluster.node_infos().filter(|node_info| pod.constraints().affinity.allows(&node_info.node));
        let (accepted, rejected): (Vec<_>, Vec<_>) = allowed.partition(|node_info| suits(node_info));
        if rejected.is_empty() {
            Self::All
        } else if accepted.is_empty() {
            Self::None
        } else {
            Self::Only(Arc::new(accepted.iter().map(|node_info| node_info.node.name.clone()).collect()))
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
    /// The pod is plain, so its spec says all.
    Spec,
    /// The pod has hidden constraints, and the scheduler has not tried it yet.
    Untried,
    /// The scheduler sent the extender a list.
    List,
    /// The scheduler tried the pod and sent no list.
    Failure,
    /// The scheduler let the pod's turn lapse, perhaps because the scheduler was down.
    Silence,
}

/// What we know of the nodes that suit one pod.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Suitable {
    pub source: Source,
    /// The nodes that the scheduler has listed.
    listed: Nodes,
    /// The nodes that nothing has ruled out. They include the listed nodes.
    possible: Nodes,
    /// The node affinities of the pod's bound volumes, once they have been read.
    pub volumes: Option<Arc<[RequiredAffinity]>>,
}

impl Suitable {
    /// What we know before the scheduler has answered.
    pub fn by_spec(pod: &Pod) -> Self {
        let source = if is_plain(pod) { Source::Spec } else { Source::Untried };
        let constraints = pod.constraints();
        // The volumes of a lost pod may tie its replacement to the same node.
        let possible = match &constraints.nominated {
            Some(node) if constraints.is_vacancy && constraints.has_volumes => {
                Nodes::Only(Arc::new([node.clone()].into()))
            }
            _ => Nodes::All,
        };
        Self { source, listed: Nodes::None, possible, volumes: None }
    }

    /// The scheduler has sent the extender these nodes.
    pub fn by_list(cluster: &Cluster, pod: &Pod, listed: &BTreeSet<&str>) -> Self {
        let constraints = pod.constraints();
        let is_in_list = |node_info: &NodeInfo| listed.contains(node_info.node.name.as_str());
        let may_hide_full = |node: &Node| {
            constraints.profile != Profile::Listing || constraints.minds_other_pods || node.has_dra()
        };
        let may_suit = |node_info: &NodeInfo| {
            is_in_list(node_info) || (may_hide_full(&node_info.node) && is_full(cluster, pod, node_info))
        };
        let is_sample = constraints.profile == Profile::Sampling || is_plain(pod);
        let possible = if is_sample { Nodes::All } else { Nodes::of(cluster, pod, may_suit) };
        Self { source: Source::List, listed: Nodes::of(cluster, pod, is_in_list), possible, volumes: None }
    }

    /// The scheduler found no node, and its message says whether other pods were in the way.
    pub fn by_status(cluster: &Cluster, pod: &Pod) -> Self {
        let diagnosis = pod.constraints().diagnosis;
        if diagnosis.lacks_room || diagnosis.has_neighbours_in_way {
            return Self { source: Source::Failure, ..Self::by_silence(cluster, pod) };
        }
        let possible =
            if diagnosis.unseen.is_some() { Nodes::None } else { Nodes::of(cluster, pod, |_| false) };
        Self { source: Source::Failure, listed: Nodes::None, possible, volumes: None }
    }

    /// The scheduler has not used any node that has room, so only full nodes may suit.
    pub fn by_silence(cluster: &Cluster, pod: &Pod) -> Self {
        let possible = Nodes::of(cluster, pod, |node_info| is_full(cluster, pod, node_info));
        Self { source: Source::Silence, listed: Nodes::None, possible, volumes: None }
    }

    /// The same, with every unlisted node ruled out.
    pub fn listed_only(&self) -> Self {
        Self { possible: self.listed.clone(), ..self.clone() }
    }

    /// Whether the node may suit the pod. A node that the scheduler has named does, whatever we have read of the
    /// volumes.
    pub fn allows(&self, node: &Node) -> bool {
        // A list of all nodes says nothing about a node that was down or has joined since.
        let is_named = self.listed != Nodes::All && self.is_listed(&node.name);
        self.possible.has(&node.name) && (is_named || self.reaches_volumes(node))
    }

    pub fn reaches_volumes(&self, node: &Node) -> bool {
        self.volumes.iter().flat_map(|volumes| volumes.iter()).all(|volume| volume.matches(node))
    }

    pub fn is_listed(&self, node: &str) -> bool {
        self.listed.has(node)
    }

    /// Whether the scheduler's last answer was a failure or silence.
    pub fn has_failed(&self) -> bool {
        matches!(self.source, Source::Failure | Source::Silence)
    }

    /// Whether the scheduler has answered, or at least we know that all the pod's volumes exist.
    pub fn is_tried_or_has_its_volumes(&self, pod: &Pod) -> bool {
        self.source != Source::Untried || self.volumes.is_some() || !pod.constraints().has_volumes
    }

    pub fn may_suit_unlisted_nodes(&self) -> bool {
        self.possible != self.listed
    }

    pub fn is_nowhere(&self) -> bool {
        self.possible == Nodes::None
    }
}

/// Whether the pod has no hidden constraints.
pub fn is_plain(pod: &Pod) -> bool {
    let constraints = pod.constraints();
    let has_claims = pod.claims.as_ref().is_some_and(|claims| !claims.references.is_empty());
    constraints.is_vacancy
        || (constraints.ours && !constraints.has_volumes && !constraints.minds_other_pods && !has_claims)
}

/// Whether the scheduler may see no room for the pod on the node. Unlike [`lacks`](crate::scheduling::fit::lacks), this
/// counts the pods that have their turn there. The scheduler may have given them their room already, as when a gang's
/// bindings wait for each other.
fn is_full(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    let Ok(pod) = cluster.pod_on(pod, node_info) else { return true };
    are_turns_in_way(cluster, &pod, node_info)
        || node_info.is_full_for(&pod)
        || cluster.has_neighbour_in_way(&pod, node_info)
}

/// Whether the pods that have their turn on the node leave this pod no room, or conflict with it.
fn are_turns_in_way(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    let mut with_turns = pod.amounts.clone();
    for kept in cluster.plans.on(&node_info.node.name) {
        if kept.plan.is_turn() && kept.pod.uid != pod.uid {
            if cluster.are_kept_apart(pod, kept.pod, &node_info.node) {
                return true;
            }
            with_turns.add(&kept.pod.amounts);
        }
    }
    let is_short = |resource: &Name| {
        with_turns.get(resource) > node_info.capacity(resource) - node_info.used().get(resource)
    };
    with_turns != pod.amounts && pod.amounts.iter().any(|(resource, _)| is_short(resource))
}
