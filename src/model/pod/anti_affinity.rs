//! A pod's required anti-affinity: which neighbours it rules out, and how far it spreads the pods of a gang.
//!
//! The scheduler judges anti-affinity, but only for the present. A plan must know which pods will still be in the
//! way later. For that we look only at pods on the same node, and leave pods elsewhere in a zone to the scheduler.
//!
//! A gang's pods may also rule each other out, as when each needs a zone of its own. So we count the zones, or
//! other topology domains, to tell whether the whole gang could ever start. A required affinity has terms of
//! the same form, and of those we read only which keep a gang's pods together.

use std::collections::{BTreeSet, HashSet};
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
    /// Sorted.
    namespaces: Box<[Name]>,
    namespace_selector: Option<LabelSelector>,
    /// Whether the term selects its own pod, and so every pod that is made from the same template.
    selects_own_pod: bool,
}

fn parse_selector(selector: &Selector) -> Option<LabelSelector> {
    let is_small = selector.match_labels.len() + selector.match_expressions.len() <= MAX_REQUIREMENTS;
    if is_small { LabelSelector::parse(Some(selector), "").ok() } else { None }
}

impl Term {
    /// Returns `None` for a term that we do not read, and for a term without a label selector, which selects no pod.
    fn parse(term: &PodAffinityTerm, own_pod: Neighbour) -> Option<Self> {
        let namespace_selector = match &term.namespace_selector {
            Some(selector) => Some(parse_selector(selector)?),
            None => None,
        };
        let mut namespaces = term.namespaces.clone();
        namespaces.sort_unstable();
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.push(own_pod.namespace.into());
        }
        let term = Self {
            topology_key: term.topology_key.clone(),
            selector: parse_selector(term.label_selector.as_ref()?)?,
            namespaces: namespaces.into(),
            namespace_selector,
            selects_own_pod: false,
        };
        Some(Self { selects_own_pod: term.selects(own_pod), ..term })
    }

    fn selects(&self, pod: Neighbour) -> bool {
        let is_listed = self.namespaces.binary_search_by(|listed| listed.as_str().cmp(pod.namespace)).is_ok();
        let is_selected = |selector| surely_matches(selector, pod.namespace_labels);
        (is_listed || self.namespace_selector.as_ref().is_some_and(is_selected))
            && surely_matches(&self.selector, pod.labels)
    }

    /// How many topology domains these nodes are in, up to `enough`. The term does not hold on a node that lacks
    /// the topology's label, so one such node is always enough.
    fn count_domains<'n>(&self, nodes: impl Iterator<Item = &'n Node>, enough: usize) -> usize {
        let mut domains = HashSet::new();
        for node in nodes {
            let Some(domain) = node.labels.get(&self.topology_key) else { return enough };
            domains.insert(domain);
            if domains.len() >= enough {
                return enough;
            }
        }
        domains.len()
    }
}

fn parse_terms<'a>(object: &PodObject, terms: impl Iterator<Item = &'a PodAffinityTerm>) -> Box<[Term]> {
    let labels = Labels::new(object.metadata.labels.as_ref());
    let own_pod = Neighbour {
        labels: Some(&labels),
        namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
        namespace_labels: None,
    };
    terms.take(MAX_TERMS).filter_map(|term| Term::parse(term, own_pod)).collect()
}

/// The topology keys of the pod's required *affinity* to the pods that are made from the same template.
pub(super) fn labels_shared_with_its_like(object: &PodObject) -> Box<[Name]> {
    if object.spec.pod_affinity().next().is_none() {
        return Box::default();
    }
    let terms = parse_terms(object, object.spec.pod_affinity());
    let keys: BTreeSet<_> =
        terms.into_iter().filter(|term| term.selects_own_pod).map(|term| term.topology_key).collect();
    keys.into_iter().collect()
}

/// Whether each term of the pod's required affinity to its like selects some of these pods, in more than one domain.
pub fn is_met_in_several_domains<'a>(
    object: &PodObject,
    pods: impl Iterator<Item = (Neighbour<'a>, &'a Node)> + Clone,
) -> bool {
    let is_met_in_several = |term: &Term| {
        let selected = pods.clone().filter(|&(pod, _)| term.selects(pod));
        let mut domains = selected.filter_map(|(_, node)| node.labels.get(&term.topology_key));
        domains.next().is_some_and(|first| domains.any(|domain| domain != first))
    };
    parse_terms(object, object.spec.pod_affinity())
        .iter()
        .filter(|term| term.selects_own_pod)
        .all(is_met_in_several)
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
        // Most pods have no terms, and their labels need not be read.
        object.spec.anti_affinity().next()?;
        Some(Arc::new(Self(parse_terms(object, object.spec.anti_affinity()))))
    }

    /// A term does not hold on a node that lacks the label of its topology.
    fn terms_on(&self, node: &Node) -> impl Iterator<Item = &Term> {
        self.0.iter().filter(|term| node.labels.get(&term.topology_key).is_some())
    }

    /// Whether a term rules out this neighbour on this node.
    pub fn excludes(&self, neighbour: Neighbour, node: &Node) -> bool {
        self.terms_on(node).any(|term| term.selects(neighbour))
    }

    /// Whether the terms allow only one pod of the same template on this node.
    pub fn excludes_its_like_on(&self, node: &Node) -> bool {
        self.terms_on(node).any(|term| term.selects_own_pod)
    }

    /// How many pods of the same template the terms allow on these nodes, as when each needs a zone of its own.
    /// Counting stops at `enough`.
    pub fn places_among<'n>(&self, nodes: impl Iterator<Item = &'n Node> + Clone, enough: usize) -> usize {
        let spreading = self.0.iter().filter(|term| term.selects_own_pod);
        spreading.map(|term| term.count_domains(nodes.clone(), enough)).min().unwrap_or(enough)
    }

    pub fn may_exclude_its_like(&self) -> bool {
        self.0.iter().any(|term| term.selects_own_pod)
    }
}
