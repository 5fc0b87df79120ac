//! The neighbours that a pod's required anti-affinity keeps it from.
//!
//! The scheduler judges anti-affinity, but only for the present. A plan must know which pods will still be in the way
//! later. We look only at pods on the same node, and leave those elsewhere in a zone to the scheduler.

use std::sync::Arc;

use crate::api::objects::{PodAffinityTerm, PodObject};
use crate::model::labels::{LabelSelector, Labels};
use crate::model::node::Node;
use crate::parse::Name;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Term {
    topology_key: Name,
    selector: LabelSelector,
    namespaces: Vec<Name>,
    namespace_selector: Option<LabelSelector>,
}

impl Term {
    /// A term without a label selector names no pod.
    fn parse(term: &PodAffinityTerm, own_namespace: &str) -> Option<Self> {
        let selector = LabelSelector::parse(Some(term.label_selector.as_ref()?), "").ok()?;
        let namespace_selector = match &term.namespace_selector {
            Some(selector) => Some(LabelSelector::parse(Some(selector), "").ok()?),
            None => None,
        };
        let mut namespaces = term.namespaces.clone();
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.push(own_namespace.into());
        }
        Some(Self { topology_key: term.topology_key.clone(), selector, namespaces, namespace_selector })
    }

    fn names(&self, pod: Neighbour) -> bool {
        let is_selected = |selector: &LabelSelector| {
            pod.namespace_labels
                .map_or(*selector == LabelSelector::default(), |labels| selector.matches(labels))
        };
        let is_in_scope = self.namespaces.iter().any(|namespace| namespace == pod.namespace)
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
pub struct AntiAffinity {
    terms: Box<[Term]>,
    /// A term names the pod itself, so no two such pods share a node.
    pub shuns_its_like: bool,
}

impl AntiAffinity {
    pub(super) fn parse(object: &PodObject) -> Option<Arc<Self>> {
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let terms: Box<[_]> =
            object.spec.anti_affinity().filter_map(|term| Term::parse(term, namespace)).collect();
        if terms.is_empty() {
            return None;
        }
        let labels = &Labels::new(object.metadata.labels.as_ref());
        let itself = Neighbour { labels, namespace, namespace_labels: None };
        let shuns_its_like = terms.iter().any(|term| term.names(itself));
        Some(Arc::new(Self { terms, shuns_its_like }))
    }

    /// Whether it rules out this neighbour on this node.
    pub fn shuns(&self, neighbour: Neighbour, node: &Node) -> bool {
        self.terms.iter().any(|term| node.labels.get(&term.topology_key).is_some() && term.names(neighbour))
    }
}
