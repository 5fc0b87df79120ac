//! The neighbours that a pod's required anti-affinity keeps it from.
//!
//! The scheduler judges anti-affinity, but only for the present. A plan must know which pods will still be in the way
//! later. We look only at pods on the same node, and leave those elsewhere in a zone to the scheduler.

use std::collections::HashSet;
use std::sync::Arc;

use crate::api::objects::{PodAffinityTerm, PodObject};
use crate::api::selector::Selector;
use crate::model::labels::{LabelSelector, Labels};
use crate::model::node::Node;
use crate::parse::Name;

/// Terms are tried against every pod on every node that has room, so we read only this many. The scheduler still judges
/// them all.
const MAX_TERMS: usize = 8;
/// Nor do we read a term that has a longer selector.
const MAX_REQUIREMENTS: usize = 8;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Term {
    topology_key: Name,
    selector: LabelSelector,
    /// They are sorted.
    namespaces: Box<[Name]>,
    namespace_selector: Option<LabelSelector>,
    /// It names the pod that has it, and so all pods like that one.
    names_its_like: bool,
}

fn parse_selector(selector: &Selector) -> Option<LabelSelector> {
    let is_small = selector.match_labels.len() + selector.match_expressions.len() <= MAX_REQUIREMENTS;
    if is_small { LabelSelector::parse(Some(selector), "").ok() } else { None }
}

impl Term {
    /// A term without a label selector names no pod.
    fn parse(term: &PodAffinityTerm, itself: Neighbour) -> Option<Self> {
        let namespace_selector = match &term.namespace_selector {
            Some(selector) => Some(parse_selector(selector)?),
            None => None,
        };
        let mut namespaces = term.namespaces.clone();
        namespaces.sort_unstable();
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.push(itself.namespace.into());
        }
        let term = Self {
            topology_key: term.topology_key.clone(),
            selector: parse_selector(term.label_selector.as_ref()?)?,
            namespaces: namespaces.into(),
            namespace_selector,
            names_its_like: false,
        };
        Some(Self { names_its_like: term.names(itself), ..term })
    }

    fn names(&self, pod: Neighbour) -> bool {
        let is_listed = self.namespaces.binary_search_by(|listed| listed.as_str().cmp(pod.namespace)).is_ok();
        let is_selected = |selector| surely_matches(selector, pod.namespace_labels);
        (is_listed || self.namespace_selector.as_ref().is_some_and(is_selected))
            && surely_matches(&self.selector, pod.labels)
    }
}

/// Only an empty selector is sure to match labels that are not known.
fn surely_matches(selector: &LabelSelector, labels: Option<&Labels>) -> bool {
    labels.map_or(selector.is_empty(), |labels| selector.matches(labels))
}

/// What a term reads of a pod. Labels are `None` if they are not known.
#[derive(Clone, Copy)]
pub struct Neighbour<'a> {
    pub labels: Option<&'a Labels>,
    pub namespace: &'a str,
    pub namespace_labels: Option<&'a Labels>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AntiAffinity(Box<[Term]>);

impl AntiAffinity {
    pub(super) fn parse(object: &PodObject) -> Option<Arc<Self>> {
        object.spec.anti_affinity().next()?;
        let labels = Labels::new(object.metadata.labels.as_ref());
        let itself = Neighbour {
            labels: Some(&labels),
            namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
            namespace_labels: None,
        };
        let terms = object.spec.anti_affinity().take(MAX_TERMS).filter_map(|term| Term::parse(term, itself));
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

    /// Whether it allows only one such pod on this node.
    pub fn shuns_its_like_on(&self, node: &Node) -> bool {
        self.terms_on(node).any(|term| term.names_its_like)
    }

    /// How many such pods it allows on these nodes, as when each needs a zone of its own. It counts up to `enough`.
    pub fn places_among<'n>(&self, nodes: impl Iterator<Item = &'n Node> + Clone, enough: usize) -> usize {
        let count_domains = |term: &Term| {
            let mut domains = HashSet::new();
            for node in nodes.clone() {
                let Some(domain) = node.labels.get(&term.topology_key) else { return enough };
                domains.insert(domain);
                if domains.len() >= enough {
                    return enough;
                }
            }
            domains.len()
        };
        self.0.iter().filter(|term| term.names_its_like).map(count_domains).min().unwrap_or(enough)
    }

    pub fn may_shun_its_like(&self) -> bool {
        self.0.iter().any(|term| term.names_its_like)
    }
}
