//! The neighbours that a pod's required anti-affinity surely rules out.
//!
//! The scheduler judges anti-affinity now. But it cannot say whether a full node would suit the pod once some of its pods
//! have gone, so a plan needs this.

use crate::api::objects::{PodAffinityTerm, PodSpec};
use crate::model::labels::{LabelSelector, Labels};
use crate::model::node::Node;
use crate::parse::Name;

/// The terms that are about the pod's own namespace, each with its topology key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AntiAffinity(Box<[(Name, LabelSelector)]>);

impl AntiAffinity {
    pub fn parse(spec: &PodSpec) -> Self {
        let parse = |term: &PodAffinityTerm| {
            let selector = LabelSelector::parse(Some(term.label_selector.as_ref()?), "").ok()?;
            Some((term.topology_key.clone(), selector))
        };
        let own = spec
            .anti_affinity()
            .filter(|term| term.namespaces.is_empty() && term.namespace_selector.is_none());
        Self(own.filter_map(parse).collect())
    }

    /// Whether a pod of the same namespace with these labels keeps the pod off this node by being on it.
    pub fn shuns(&self, labels: &Labels, node: &Node) -> bool {
        self.0.iter().any(|(topology_key, selector)| {
            node.labels.get(topology_key).is_some() && selector.matches(labels)
        })
    }
}
