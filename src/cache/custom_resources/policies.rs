//! Takes in GresPolicies.

use kube::ResourceExt;

use crate::api::GresPolicy;
use crate::cache::Cache;
use crate::cache::objects::Stored;
use crate::model::policy::Policy;
use crate::parse::Name;

impl Cache {
    pub fn apply_policy(&mut self, object: &GresPolicy) {
        let name = Name::from(object.name_any());
        let parsed = Policy::parse(object, self.now());
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        // A policy that gives a GRES a `count` is in force only once its nodes advertise that count.
        let has_count =
            object.spec.nodes.iter().flat_map(|nodes| &nodes.gres).any(|gres| gres.count.is_some());
        if !has_count {
            self.pending_writes.fulfil(&object.uid().unwrap_or_default(), stored.generation);
        }
        self.objects.policies.insert(name.clone(), stored);
        let Ok(policy) = parsed else { return };
        let is_unchanged = self
            .cluster
            .policy(&name)
            .is_some_and(|old| *old == Policy { since: old.since, ..policy.clone() });
        if !is_unchanged {
            self.set_policy(&name, Some(policy));
        }
    }

    pub fn remove_policy(&mut self, name: &Name) {
        self.objects.policies.remove(name);
        self.set_policy(name, None);
    }

    /// Call it when every node advertises what the policies say. Pods then stop waiting for any write to a
    /// policy.
    pub fn note_policies_in_force(&mut self) {
        for name in self.pending_writes.names() {
            let Some(Stored { reference, generation, .. }) = self.objects.policies.get(&name) else {
                continue;
            };
            self.pending_writes.fulfil(reference.uid.as_deref().unwrap_or_default(), *generation);
        }
    }

    fn set_policy(&mut self, name: &Name, policy: Option<Policy>) {
        // Charge the time so far by the old policy's budget periods, before the policy changes.
        if self.usage.by_policy.contains_key(name) {
            self.accountant(None).of_policy(name);
        }
        let old_and_new = || self.cluster.policy(name).into_iter().chain(&policy);
        let has_limits = old_and_new().any(|version| version.limits().is_some());
        let namespaces =
            old_and_new().flat_map(|version| self.cluster.namespaces_of(version)).cloned().collect();
        self.cluster.set_policy(name, policy);
        self.fail_closed.update(&self.cluster, self.now.wall);
        self.drop_usage_of_old_term();
        if has_limits && self.usage.is_loaded {
            self.account_for_policy(name, &namespaces);
        }
        if self.leadership.is_synced() {
            self.line_up_all();
        }
    }
}
