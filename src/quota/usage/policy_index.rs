//! The policies under which a pod may be counted, so that no event has to look at all of them.

use std::collections::{BTreeSet, HashMap};

use crate::parse::Name;

#[derive(Clone, Debug, Default)]
pub struct PolicyIndex {
    /// For each namespace, the policies that charge or have charged a pod in it. An entry for each running pod
    /// would take far more memory.
    pub(in crate::quota) charging: HashMap<Name, BTreeSet<Name>>,
    /// For each pod that is assumed, by UID, the policies that count it.
    pub(in crate::quota) assuming: HashMap<Name, Vec<Name>>,
}

impl PolicyIndex {
    pub fn note_charge(&mut self, namespace: &Name, policy: &Name) {
        self.charging.entry(namespace.clone()).or_default().insert(policy.clone());
    }

    pub fn has_charged(&self, namespace: &str, policy: &str) -> bool {
        self.charging.get(namespace).is_some_and(|policies| policies.contains(policy))
    }
}
