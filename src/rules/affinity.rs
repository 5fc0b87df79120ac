//! Which nodes a pod's own selector, affinity and tolerations allow.
//!
//! kube-scheduler enforces these. We only need them to look ahead: to pick a tier or a vendor,
//! and to know whether a pod could meet a hold.

use super::labels::Matcher;
use super::node::{Health, Node};
use crate::api::objects::{NodeTerm, PodSpec, Taint, Toleration};
use crate::grammar::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Affinity {
    node_name: Option<Name>,
    selector: Matcher,
    /// Any one must match, by labels and by name.
    terms: Option<Vec<(Matcher, Matcher)>>,
    tolerations: Vec<Toleration>,
}

impl Affinity {
    pub fn parse(spec: &PodSpec) -> Self {
        // An empty or malformed term matches no node.
        let term = |term: &NodeTerm| {
            let (labels, name) =
                (Matcher::affinity(&term.match_expressions), Matcher::affinity(&term.match_fields));
            labels.ok().zip(name.ok()).filter(|(labels, name)| !(labels.is_empty() && name.is_empty()))
        };
        let required = spec.affinity.node_affinity.required.as_ref();
        // Every pod has two timed tolerations, for taints that always come with a NoSchedule twin.
        let matters = |toleration: &&Toleration| {
            toleration.effect != "NoExecute" || !toleration.key.starts_with("node.kubernetes.io/")
        };
        Self {
            node_name: spec.node_name.as_deref().filter(|name| !name.is_empty()).map(Name::from),
            selector: Matcher::equal_to(&spec.node_selector),
            terms: required.map(|required| required.node_selector_terms.iter().filter_map(term).collect()),
            tolerations: spec.tolerations.iter().filter(matters).cloned().collect(),
        }
    }

    /// Whether the pod asks for this node, whatever its present state.
    pub fn selects(&self, node: &Node) -> bool {
        let term_matches = |(labels, name): &(Matcher, Matcher)| {
            labels.matches(&node.labels) && name.matches_with(|_| Some(&node.name))
        };
        self.node_name.as_ref().is_none_or(|name| *name == node.name)
            && self.selector.matches(&node.labels)
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(term_matches))
    }

    /// Whether the pod could start on this node now, given room.
    pub fn allows(&self, node: &Node) -> bool {
        self.selects(node)
            && (self.node_name.is_some()
                || (node.health == Health::Up || node.health == Health::Cordoned && self.tolerates_cordon())
                    && node.taints.iter().all(|taint| self.tolerates(taint)))
    }

    /// A DaemonSet's pods do.
    fn tolerates_cordon(&self) -> bool {
        let (key, effect) = ("node.kubernetes.io/unschedulable".into(), "NoSchedule".into());
        self.tolerates(&Taint { key, effect, ..Taint::default() })
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }
}
