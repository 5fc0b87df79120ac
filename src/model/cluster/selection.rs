//! Which policies select a pod, and which nodes a pod or a reservation may use.

use super::{Cluster, policies};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::policy::pods::PodRules;
use crate::model::reservation::demand::Demand;
use crate::parse::Name;

impl Cluster {
    /// The policies that select this pod, the highest rank first.
    pub fn policies_for<'a: 'p, 'p>(
        &'a self,
        pod: &'p Pod,
    ) -> impl Iterator<Item = (&'a Policy, &'a PodRules)> + 'p {
        self.policies_open_to(pod).filter(move |(policy, rules)| {
            if rules.within.is_empty() {
                return !rules.opt_in || self.has_opted_in(pod, policy);
            }
            let mut enclosing = rules.within.iter().filter_map(|name| self.policy(name));
            enclosing.any(|other| self.has_opted_in(pod, other))
        })
    }

    /// Whether the pod is in this partition or QOS, by naming it or by default.
    fn has_opted_in(&self, pod: &Pod, policy: &Policy) -> bool {
        let Some(rules) = policy.pods.as_ref().filter(|rules| rules.opt_in) else { return false };
        if pod.named_policies().any(|name| *name == policy.name) {
            return self.namespaces.get(&pod.namespace).is_some_and(|labels| rules.is_open_to(pod, labels));
        }
        rules.is_default && self.is_default_for(pod, policy)
    }

    /// Whether the pod gets this default policy. A pod chooses among two kinds of policy: a QOS, which has no nodes,
    /// and a partition. If it names no policy of a kind, it gets that kind's default of the highest rank.
    fn is_default_for(&self, pod: &Pod, policy: &Policy) -> bool {
        let is_of_same_kind = |other: &Policy| other.nodes.is_some() == policy.nodes.is_some();
        let is_opt_in = |other: &Policy| other.pods.as_ref().is_some_and(|rules| rules.opt_in);
        let mut named = pod.named_policies().filter_map(|name| self.policy(name));
        if named.any(|other| is_of_same_kind(other) && is_opt_in(other)) {
            return false;
        }
        let first_default =
            self.policies_open_to(pod).find(|(other, rules)| rules.is_default && is_of_same_kind(other));
        first_default.is_some_and(|(first, _)| first.name == policy.name)
    }

    /// Whether both the pod's own affinity and the policies that select it allow it on this node.
    pub fn is_open_to(&self, pod: &Pod, node: &Node) -> bool {
        pod.constraints().affinity.allows(node)
            && self.policies_for(pod).all(|(policy, _)| policy.has_node(node))
    }

    /// Whether a reservation may use this node. A partition whose policy was deleted rules out no node, so
    /// the reservation keeps the nodes that it has.
    pub fn may_book(&self, demand: &Demand, node: &Node) -> bool {
        let mut partitions =
            demand.partition.iter().chain(&demand.also_within).filter_map(|name| self.policy(name));
        demand.matches(node) && partitions.all(|policy| policy.has_node(node))
    }

    /// The policies that select this pod, or would if it opted in.
    pub fn policies_open_to<'a: 'p, 'p>(
        &'a self,
        pod: &'p Pod,
    ) -> impl Iterator<Item = (&'a Policy, &'a PodRules)> + 'p {
        self.policies_of_namespace(&pod.namespace)
            .filter_map(|policy| Some((policy, policy.pods.as_ref()?)))
            .filter(|(_, rules)| pod.governed && rules.selector.matches(&pod.labels))
    }

    /// The policies that select this namespace, the highest rank first.
    pub fn policies_of_namespace<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Policy> + use<'a> {
        self.policies.selecting(name)
    }

    /// The namespaces that exist and that this policy selects, in no order.
    pub fn namespaces_of<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a Name> {
        policies::selected_by(policy, &self.namespaces)
    }

    pub fn is_protected(&self, pod: &Pod) -> bool {
        pod.traits.protected || self.policies_for(pod).any(|(_, rules)| rules.traits.protected)
    }
}
