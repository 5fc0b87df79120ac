//! Which nodes a pod's own selector, affinity and tolerations allow.
//!
//! kube-scheduler enforces these. We only need them to look ahead: to pick a tier or a vendor, and to know
//! whether a pod could land on a node that has a hold.

use crate::api::objects::{NodeTerm, NodeTerms, PodSpec, Taint, Toleration};
use crate::model::labels::LabelSelector;
use crate::model::node::{Health, Node};
use crate::parse::Name;

/// The required node affinity of a pod or a volume. A node must match at least one term.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct RequiredAffinity(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Hash)]
struct Term {
    labels: LabelSelector,
    /// The term's `matchFields`. The only field that they can test is the node's name.
    name: LabelSelector,
}

impl Term {
    /// Returns `None` for an empty or malformed term, which matches no node.
    fn parse(term: &NodeTerm) -> Option<Self> {
        let labels = LabelSelector::affinity(&term.match_expressions).ok()?;
        let name = LabelSelector::affinity(&term.match_fields).ok()?;
        if labels.is_empty() && name.is_empty() { None } else { Some(Self { labels, name }) }
    }

    fn matches(&self, node: &Node) -> bool {
        self.labels.matches(&node.labels) && self.name.matches_with(|_field| Some(&node.name))
    }
}

impl RequiredAffinity {
    pub fn parse(required: &NodeTerms) -> Self {
        Self(required.node_selector_terms.iter().filter_map(Term::parse).collect())
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.matches(node))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Affinity {
    node_name: Option<Name>,
    selector: LabelSelector,
    required: Option<RequiredAffinity>,
    tolerations: Vec<Toleration>,
    host_network: bool,
}

impl Affinity {
    pub fn parse(spec: &PodSpec) -> Self {
        let matters = |toleration: &&Toleration| !has_no_schedule_twin(&toleration.key, &toleration.effect);
        Self {
            node_name: spec.node_name.as_deref().filter(|name| !name.is_empty()).map(Name::from),
            selector: LabelSelector::equal_to(&spec.node_selector),
            required: spec.required_nodes().map(RequiredAffinity::parse),
            tolerations: spec.tolerations.iter().filter(matters).cloned().collect(),
            host_network: spec.host_network,
        }
    }

    /// The same constraints without the node that the pod was bound to.
    pub fn unbound(&self) -> Self {
        Self { node_name: None, ..self.clone() }
    }

    pub fn names_node(&self) -> bool {
        self.node_name.is_some()
    }

    /// Whether the pod's `nodeName`, selector and required affinity match this node. Taints and the node's
    /// health are ignored.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_name.as_ref().is_none_or(|name| *name == node.name)
            && self.selector.matches(&node.labels)
            && self.required.as_ref().is_none_or(|required| required.matches(node))
    }

    /// Whether the pod could start on this node now, if there were room.
    pub fn allows(&self, node: &Node) -> bool {
        if !self.selects(node) {
            return false;
        }
        // A pod that names its node bypasses the scheduler, which is what checks the node's health and taints.
        if self.names_node() {
            return true;
        }
        let mut taints = node.taints.iter().filter(|taint| !has_no_schedule_twin(&taint.key, &taint.effect));
        self.tolerates_health_of(node) && taints.all(|taint| self.tolerates(taint))
    }

    fn tolerates_health_of(&self, node: &Node) -> bool {
        match node.health {
            Health::Up => true,
            // A DaemonSet's pods tolerate a cordon.
            Health::Cordoned => {
                let key = "node.kubernetes.io/unschedulable".into();
                self.tolerates(&Taint { key, effect: "NoSchedule".into(), ..Taint::default() })
            }
            // With this taint the kubelet is alive, and may be waiting for its network plugin's pod.
            Health::NotReady => {
                self.host_network
                    && node.taints.iter().any(|taint| taint.key == "node.kubernetes.io/not-ready")
            }
            Health::Absent => false,
        }
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }
}

/// Whether this is one of the two `NoExecute` taints that every pod tolerates for a limited time. We ignore
/// both the taint and its toleration. The taint always comes with a `NoSchedule` twin, and the twin decides
/// whether a pod may start.
fn has_no_schedule_twin(key: &str, effect: &str) -> bool {
    effect == "NoExecute" && ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].contains(&key)
}
