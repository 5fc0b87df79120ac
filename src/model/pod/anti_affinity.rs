//! The neighbours that a pod's required anti-affinity keeps it from.
//!
//! The scheduler judges anti-affinity, but only for the present. A plan must know which pods will still be in the way
//! later. We look only at pods on the same node, and leave those elsewhere in a zone to the scheduler.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::api::objects::{PodAffinityTerm, PodObject};
use crate::api::selector::Selector;
use crate::model::labels::{LabelSelector, Labels};
use crate::model::node::Node;
use crate::parse::Name;

/// Terms are tried against every pod on every node that has room. So we read only this many, and none with more
/// requirements than this. The scheduler still judges them all.
const MAX_READ: usize = 8;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Term {
    topology_key: Name,
    selector: LabelSelector,
    namespaces: BTreeSet<Name>,
    namespace_selector: Option<LabelSelector>,
    /// It names the pod that has it, and so all pods like that one.
    names_its_like: bool,
}

fn parse_selector(selector: &Selector) -> Option<LabelSelector> {
    let is_small = selector.match_labels.len() + selector.match_expressions.len() <= MAX_READ;
    if is_small { LabelSelector::parse(Some(selector), "").ok() } else { None }
}

impl Term {
    /// A term without a label selector names no pod.
    fn parse(term: &PodAffinityTerm, itself: Neighbour) -> Option<Self> {
        let namespace_selector = match &term.namespace_selector {
            Some(selector) => Some(parse_selector(selector)?),
            None => None,
        };
        let mut namespaces = BTreeSet::from_iter(term.namespaces.iter().cloned());
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.insert(itself.namespace.into());
        }
        let term = Self {
            topology_key: term.topology_key.clone(),
            selector: parse_selector(term.label_selector.as_ref()?)?,
            namespaces,
            namespace_selector,
            names_its_like: false,
        };
        Some(Self { names_its_like: term.names(itself), ..term })
    }

    fn names(&self, pod: Neighbour) -> bool {
        let is_selected = |selector: &LabelSelector| {
            pod.namespace_labels
                .map_or(*selector == LabelSelector::default(), |labels| selector.matches(labels))
        };
        let is_in_scope = self.namespaces.contains(pod.namespace)
            || self.namespace_selector.as_ref().is_some_and(is_selected);
        is_in_scope && self.selector.matches(pod.labels)
    }
}

/// What a term reads of a pod.
#[derive(Clone, Copy)]
pub struct Neighbour<'a> {
    pub labels: &'a Labels,
    pub namespace: &'a str,
    /// `None` if they are not known.
    pub namespace_labels: Option<&'a Labels>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AntiAffinity(Box<[Term]>);

impl AntiAffinity {
    pub(super) fn parse(object: &PodObject) -> Option<Arc<Self>> {
        object.spec.anti_affinity().next()?;
        let itself = Neighbour {
            labels: &Labels::new(object.metadata.labels.as_ref()),
            namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
            namespace_labels: None,
        };
        let terms = object.spec.anti_affinity().take(MAX_READ).filter_map(|term| Term::parse(term, itself));
        Some(Arc::new(Self(terms.collect())))
    }

    /// A term does not hold on a node that lacks the label of its topology.
    fn terms_on(&self, node: &Node) -> impl Iterator<Item = &Term> {
        self.0.iter().filter(|term| node.labels.get(&term.topology_key).is_some())
    }

    /// Whether it rules out this neighbour on this node.
    pub fn shuns(&self, neighbour: Neighbour, node: &Node) -> bool {
        self.terms_on(node).any(|term| term.names(neighbour))
    }

    /// Whether it allows only one such pod on this node, or with `None` on some nodes.
    pub fn shuns_its_like(&self, node: Option<&Node>) -> bool {
        match node {
            Some(node) => self.terms_on(node).any(|term| term.names_its_like),
            None => self.0.iter().any(|term| term.names_its_like),
        }
    }
}
