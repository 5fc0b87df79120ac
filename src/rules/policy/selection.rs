//! Which policies select a pod.

use std::sync::Arc;

use super::Policy;
use super::nodes::Headroom;
use super::pods::PodRules;
use crate::rules::node::Node;
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::rules::site::Site;
use crate::rules::{Cluster, fit};

impl Cluster {
    /// The policies that select this pod, the highest rank first.
    pub fn policies_for<'a: 'p, 'p>(
        &'a self,
        pod: &'p Pod,
    ) -> impl Iterator<Item = (&'a Policy, &'a PodRules)> + 'p {
        self.policies_open_to(pod)
            .filter(|(policy, rules)| !rules.opt_in || pod.partition.as_ref() == Some(&policy.name))
    }

    /// Whether the pod's own affinity and its partitions let it onto a node.
    pub fn is_open_to(&self, pod: &Pod, node: &Node) -> bool {
        pod.wishes().affinity.allows(node) && self.policies_for(pod).all(|(policy, _)| policy.has_node(node))
    }

    /// Why no node could take the pod even if it were empty and up, if that is so.
    pub fn never_fits(&self, pod: &Arc<Pod>) -> Option<Refusal> {
        let variants = fit::with_tiers(self, pod).ok()?;
        let policies: Vec<_> = self.policies_for(pod).map(|(policy, _)| policy).collect();
        // A cluster with no nodes at all is still being made.
        if self.sites().next().is_none() || self.has_unknown_lapses() {
            return None;
        }
        let mut partition = None;
        for site @ Site { node, .. } in self.sites() {
            let leaves = |kept: &Headroom| {
                pod.amounts.get(&kept.resource) <= (node.installed.get(&kept.resource) - kept.amount).max(0)
            };
            let is_kept_out = site.keeps_headroom_from(pod)
                && pod.wishes().reservation.is_none()
                && !site.terms.headroom.iter().all(leaves);
            if variants.iter().any(|variant| self.could_ever_take(variant, node))
                && !is_kept_out
                && pod.wishes().affinity.selects(node)
            {
                partition = Some(policies.iter().find(|policy| !policy.has_node(node))?.name.clone());
            }
        }
        Some(Refusal::NoSuchNode { partition })
    }

    /// The policies that select this pod, or would if it opted in.
    pub fn policies_open_to<'a: 'p, 'p>(
        &'a self,
        pod: &'p Pod,
    ) -> impl Iterator<Item = (&'a Policy, &'a PodRules)> + 'p {
        let namespace = (pod.governed && self.policies().next().is_some())
            .then(|| self.namespaces.get(&pod.namespace))
            .flatten();
        self.policies().filter_map(|policy| Some((policy, policy.pods.as_ref()?))).filter(
            move |(_, rules)| {
                namespace.is_some_and(|labels| rules.selects_namespace(&pod.namespace, labels))
                    && rules.selector.matches(&pod.labels)
            },
        )
    }

    pub fn is_protected(&self, pod: &Pod) -> bool {
        pod.traits.protected || self.policies_for(pod).any(|(_, rules)| rules.traits.protected)
    }
}
