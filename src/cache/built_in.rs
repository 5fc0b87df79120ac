//! Takes in nodes, namespaces and LimitRanges from their watches.

use k8s_openapi::api::core::v1::LimitRange;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

use super::Cache;
use crate::api::objects::NodeObject;
use crate::model::cluster::Cluster;
use crate::model::labels::Labels;
use crate::model::node::Node;
use crate::model::resource_list::ResourceList;
use crate::parse::Name;

impl Cache {
    pub fn apply_node(&mut self, object: &NodeObject) {
        self.cluster.observe_node(Node::parse(object), self.now.wall);
    }

    pub fn remove_node(&mut self, name: &Name) {
        self.cluster.remove_node(name);
    }

    /// Catches up with the clock: drops the holds that are over, and treats a device loss as permanent once
    /// it has lasted for `repairDelay`.
    pub fn advance(&mut self) {
        self.cluster.advance(self.now.wall);
    }

    /// Stores or removes a namespace. Its labels decide which policies its pods are under.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        let policy_names = |cluster: &Cluster| -> Vec<Name> {
            cluster.policies_of_namespace(&name).map(|policy| policy.name.clone()).collect()
        };
        let policies_before = policy_names(&self.cluster);
        self.cluster.set_namespace(name.clone(), labels);
        if policy_names(&self.cluster) == policies_before || !self.leadership.is_synced() {
            return;
        }
        let affected_pods = self.account_where(|pod| pod.namespace == name, None);
        if affected_pods > 0 {
            self.line_up_all();
        }
    }

    /// Keeps a LimitRange's maximums for a whole pod, which is all that we need of it.
    pub fn apply_limit_range(&mut self, range: &LimitRange) {
        let namespace = range.namespace().unwrap_or_default();
        let name = range.name_any();
        let for_pods = range.spec.iter().flat_map(|spec| &spec.limits).filter(|item| item.type_ == "Pod");
        let maximums = for_pods.flat_map(|item| item.max.iter().flatten());
        let quantities =
            maximums.map(|(resource, Quantity(text))| (resource.clone(), text.clone())).collect();
        let ceiling = ResourceList::parse(&quantities);
        if ceiling.is_empty() {
            self.remove_limit_range(&namespace, &name);
        } else {
            self.cluster.pod_ceilings.insert((namespace.into(), name.into()), ceiling);
        }
    }

    pub fn remove_limit_range(&mut self, namespace: &str, name: &str) {
        self.cluster.pod_ceilings.remove(&(namespace.into(), name.into()));
    }
}
