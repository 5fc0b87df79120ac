//! The policies, indexed so that the work for one pod or one node does not grow with their number.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::labels::Labels;
use crate::model::policy::Policy;
use crate::parse::Name;

/// A list of policies, the highest rank first.
#[derive(Clone, Debug, Default)]
struct Ranked(Vec<Arc<Policy>>);

impl Ranked {
    fn search(&self, policy: &Policy) -> Result<usize, usize> {
        self.0.binary_search_by(|other| policy.rank().cmp(&other.rank()))
    }

    fn insert(&mut self, policy: &Arc<Policy>) {
        if let Err(index) = self.search(policy) {
            self.0.insert(index, policy.clone());
        }
    }

    fn remove(&mut self, policy: &Policy) {
        if let Ok(index) = self.search(policy) {
            self.0.remove(index);
        }
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        self.0.iter().map(Arc::as_ref)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Policies {
    by_name: HashMap<Name, Arc<Policy>>,
    all: Ranked,
    with_node_rules: Ranked,
    /// For each namespace that exists, the policies that select it.
    by_namespace: HashMap<Name, Ranked>,
}

impl Policies {
    pub fn get(&self, name: &str) -> Option<&Policy> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        self.all.iter()
    }

    pub fn with_node_rules(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        self.with_node_rules.iter()
    }

    pub fn selecting<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Policy> + use<'a> {
        self.by_namespace.get(namespace).into_iter().flat_map(Ranked::iter)
    }

    /// Adds a policy. Any earlier one of that name must have been removed.
    pub fn insert(&mut self, policy: Policy, namespaces: &HashMap<Name, Labels>) {
        let policy = Arc::new(policy);
        self.all.insert(&policy);
        if policy.nodes.is_some() {
            self.with_node_rules.insert(&policy);
        }
        for namespace in selected_by(&policy, namespaces) {
            self.by_namespace.entry(namespace.clone()).or_default().insert(&policy);
        }
        self.by_name.insert(policy.name.clone(), policy);
    }

    pub fn remove(&mut self, name: &str, namespaces: &HashMap<Name, Labels>) {
        let Some(policy) = self.by_name.remove(name) else { return };
        self.all.remove(&policy);
        self.with_node_rules.remove(&policy);
        for namespace in selected_by(&policy, namespaces) {
            if let Some(selecting) = self.by_namespace.get_mut(namespace) {
                selecting.remove(&policy);
            }
        }
    }

    /// Finds the policies that select a namespace with these labels. `None` means that it was deleted.
    pub fn set_namespace(&mut self, name: &Name, labels: Option<&Labels>) {
        let Some(labels) = labels else {
            self.by_namespace.remove(name);
            return;
        };
        let selects = |policy: &&Arc<Policy>| {
            policy.pods.as_ref().is_some_and(|rules| rules.selects_namespace(name, labels))
        };
        let selecting = self.all.0.iter().filter(selects).cloned().collect();
        self.by_namespace.insert(name.clone(), Ranked(selecting));
    }
}

/// The namespaces that a policy selects. If it lists them by name, no other namespace is looked at.
pub(super) fn selected_by<'a>(
    policy: &'a Policy,
    namespaces: &'a HashMap<Name, Labels>,
) -> Box<dyn Iterator<Item = &'a Name> + 'a> {
    let Some(rules) = &policy.pods else { return Box::new(std::iter::empty()) };
    let name_if_matching = |(name, labels)| rules.namespace_selector.matches(labels).then_some(name);
    match &rules.namespaces {
        Some(names) => Box::new(
            names.iter().filter_map(|name| namespaces.get_key_value(name)).filter_map(name_if_matching),
        ),
        None => Box::new(namespaces.iter().filter_map(name_if_matching)),
    }
}
