//! Takes in the objects of DRA from their watches, and keeps each pod's count of GPUs in step with them.
//!
//! [`binding`] checks what a scheduler has allocated, and [`strays`] frees the devices that no pod will use.

mod binding;
pub(crate) mod index;
pub(crate) mod strays;

use std::sync::Arc;

use kube::{Resource, ResourceExt};

use super::Cache;
use crate::api::dra::{ClaimObject, ClassObject, SliceObject, SliceSpec, TemplateObject};
use crate::model::dra::claim::{Claim, requests_of};
use crate::model::dra::{self, Class};
use crate::model::pod::Pod;
use crate::parse::Name;

/// The key of a claim or a template.
pub fn key_of(object: &impl Resource) -> Name {
    dra::key(&object.namespace().unwrap_or_default(), &object.name_any())
}

impl Cache {
    /// Notes that one of the watches of DRA has finished a list, so the API server has the API. A claim may
    /// have been listed before the slices that its devices are in, so every pod is counted afresh.
    pub fn note_dra_listed(&mut self) {
        self.cluster.dra.is_served = true;
        self.recount_all();
    }

    pub fn apply_slice(&mut self, object: &SliceObject) {
        self.set_slice(&object.name_any().into(), Some(&object.spec));
    }

    pub fn remove_slice(&mut self, name: &Name) {
        self.set_slice(name, None);
    }

    fn set_slice(&mut self, name: &Name, spec: Option<&SliceSpec>) {
        let gpu_kinds_before = self.cluster.gpus().count();
        let nodes = self.cluster.set_slice(name, spec, self.now.wall);
        if self.cluster.gpus().count() != gpu_kinds_before {
            // The resource that a waiting pod's claim is counted under depends on the kinds of GPU.
            self.recount_all();
            return;
        }
        let pods = nodes.iter().filter_map(|node| self.cluster.node_info(node)).flat_map(|info| info.pods());
        let with_claims = pods.filter(|pod_info| pod_info.pod.claims.is_some());
        self.recount(with_claims.map(|pod_info| pod_info.pod.uid.clone()).collect());
    }

    pub fn apply_class(&mut self, object: &ClassObject) {
        let name = Name::from(object.name_any());
        let class = Class::parse(object);
        if self.cluster.dra.classes().get(&name) != Some(&class) {
            self.set_class(&name, Some(class));
        }
    }

    pub fn remove_class(&mut self, name: &Name) {
        self.set_class(name, None);
    }

    fn set_class(&mut self, name: &Name, class: Option<Class>) {
        self.cluster.dra.set_class(name, class);
        self.fail_closed.update(&self.cluster, self.now.wall);
        self.recount_all();
        self.cluster.requeue_on_all();
    }

    pub fn apply_template(&mut self, object: &TemplateObject) {
        let key = key_of(object);
        Arc::make_mut(&mut self.cluster.dra.templates).insert(key.clone(), requests_of(&object.spec.spec));
        self.recount_users_of(&key);
    }

    pub fn remove_template(&mut self, key: &Name) {
        Arc::make_mut(&mut self.cluster.dra.templates).remove(key);
        self.recount_users_of(key);
    }

    pub fn apply_claim(&mut self, object: &ClaimObject) {
        let key = key_of(object);
        let mut claim = Claim::parse(object);
        let old = self.cluster.dra.claims.get(&key);
        // A relist shows the same version again, and our write to it may still succeed.
        claim.is_being_freed =
            old.is_some_and(|old| old.is_being_freed && old.resource_version == claim.resource_version);
        if old.is_some_and(|old| old.uid != claim.uid || old.gpus != claim.gpus) {
            self.forget_stray(&key);
        }
        Arc::make_mut(&mut self.cluster.dra.claims).insert(key.clone(), Arc::new(claim));
        self.recount_users_of(&key);
    }

    pub fn remove_claim(&mut self, key: &Name) {
        self.forget_stray(key);
        Arc::make_mut(&mut self.cluster.dra.claims).remove(key);
        self.recount_users_of(key);
    }

    fn recount_users_of(&mut self, key: &str) {
        self.recount(self.claim_index.users_of(key).cloned().collect());
    }

    fn recount_all(&mut self) {
        let could_change = |pod: &&Arc<Pod>| pod.claims.is_some() || pod.amounts.extended().next().is_some();
        self.recount(self.pods.values().filter(could_change).map(|pod| pod.uid.clone()).collect());
    }

    /// Counts these pods' claims afresh.
    fn recount(&mut self, uids: Vec<Name>) {
        for uid in uids {
            let Some(old) = self.pods.get(&uid) else { continue };
            let pod = self.cluster.count_claims(Pod::clone(old));
            if pod.claims != old.claims {
                self.store_pod(Arc::new(pod));
            }
        }
    }
}
