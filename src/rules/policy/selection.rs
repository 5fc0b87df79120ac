//! Which policies select a pod.

use super::Policy;
use super::pods::PodRules;
use crate::rules::Cluster;
use crate::rules::node::Node;
use crate::rules::pod::Pod;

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
