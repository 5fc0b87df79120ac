//! Stray claims: those that are allocated GPUs although no pod on a node has them.
//!
//! A scheduler allocates a claim before it binds the pod. If the binding is refused, it takes back only the
//! claim's `reservedFor`, and Kubernetes frees no claim that is reserved for nobody. So we free it.
//! Kubernetes 1.34 also forgets the claim for the extended resources of a pod that has finished.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::index::Stray;
use crate::cache::Cache;
use crate::model::dra::claim::Claim;
use crate::model::node_info::PodInfo;
use crate::model::pod::Pod;
use crate::model::pod::claims::{Allocation, Basis, PodClaims};
use crate::parse::Name;
use crate::parse::time::NEVER;

/// A stray claim's GPUs count as used after this long. Every claim is a stray between its allocation and its
/// pod's binding, and two such claims must not get each other's pods refused.
const COUNT_AFTER: Duration = Duration::from_secs(2);
/// A claim that is reserved for nobody is freed after this long, unless we know that its pod was refused.
const FREE_AFTER: Duration = Duration::from_secs(10);

/// A claim whose allocation is to be cleared, provided that it still has this version.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimToFree {
    pub key: Name,
    pub resource_version: Name,
}

/// The UID of the record that stands for a stray claim among its node's pods.
fn stand_in_uid(key: &str) -> Name {
    format!("ResourceClaim {key}").into()
}

impl Cache {
    /// Whether a pod that has a node, or has been approved for one, refers to the claim.
    fn has_pod_on_node(&self, key: &str, claim: &Claim) -> bool {
        let has_node = |uid: &Name| {
            self.pods.get(uid).is_some_and(|pod| pod.node.is_some())
                || self.assumed_pods.approved(uid).is_some()
        };
        claim.reserved_for.iter().chain(self.claim_index.users_of(key)).any(has_node)
    }

    fn note_stray(&mut self, key: &Name) -> &mut Stray {
        let new = Stray { since: self.now.monotonic, not_needed_by: Vec::new(), counted_on: None };
        self.claim_index.strays.entry(key.clone()).or_insert(new)
    }

    /// Finds the stray claims, and counts the GPUs of each that has been a stray for [`COUNT_AFTER`].
    pub(in crate::cache) fn look_for_strays(&mut self) {
        if !self.leadership.is_synced() {
            return;
        }
        let claims = self.cluster.dra.claims.iter();
        let strays = claims
            .filter(|(key, claim)| !claim.allocated_gpus().is_empty() && !self.has_pod_on_node(key, claim));
        let found: HashSet<_> = strays.map(|(key, _)| key.clone()).collect();
        let former: Vec<_> =
            self.claim_index.strays.keys().filter(|key| !found.contains(*key)).cloned().collect();
        for key in &former {
            self.forget_stray(key);
        }
        let now = self.now.monotonic;
        for key in &found {
            let stray = self.note_stray(key);
            if stray.counted_on.is_none() && now.since(stray.since) >= COUNT_AFTER {
                self.note_stray(key).counted_on = self.count_stray(key);
            }
        }
    }

    /// Puts an ungoverned pod with the claim's GPUs on their node, and returns that node.
    fn count_stray(&mut self, key: &Name) -> Option<Name> {
        let Allocation { node, claimed, .. } =
            self.cluster.identify(self.cluster.dra.claims.get(key)?.allocated_gpus());
        let mut pod = Pod { uid: stand_in_uid(key), node: node.clone(), limit: NEVER, ..Pod::default() };
        pod.set_claims(PodClaims {
            claimed,
            basis: Basis::Allocation,
            is_stand_in: true,
            ..PodClaims::default()
        });
        self.cluster.set_pod(node.as_ref()?, &stand_in_uid(key), Some(PodInfo::bound(&Arc::new(pod))));
        node
    }

    pub(super) fn forget_stray(&mut self, key: &str) {
        if let Some(Stray { counted_on: Some(node), .. }) = self.claim_index.strays.remove(key) {
            self.cluster.set_pod(&node, &stand_in_uid(key), None);
        }
    }

    /// Call it when the pod is getting a node. The GPUs of its claims are then counted as the pod's own.
    pub(in crate::cache) fn forget_strays_of(&mut self, pod: &Pod) {
        for key in pod.claims.iter().flat_map(|claims| claims.claim_keys()) {
            self.forget_stray(key);
        }
    }

    /// Notes that the pod has finished or was refused, so that its claims need not stay allocated for it.
    pub(in crate::cache) fn release_claims(&mut self, pod: &Pod) {
        for key in pod.claims.iter().flat_map(|claims| claims.claim_keys()) {
            let may_have_gpus = match self.cluster.dra.claims.get(key) {
                Some(claim) => !claim.allocated_gpus().is_empty(),
                // While the watches list, a finished pod may come before its claim.
                None => !self.leadership.is_current(),
            };
            if may_have_gpus {
                let uids = &mut self.note_stray(key).not_needed_by;
                if !uids.contains(&pod.uid) {
                    uids.push(pod.uid.clone());
                }
            }
        }
    }

    /// The claims to free now: all of them, or only those of the pod with this UID. From here on, no binding
    /// is approved with their present allocations.
    pub fn claims_to_free(&mut self, of_pod: Option<&Name>) -> Vec<ClaimToFree> {
        let mut due = Vec::new();
        for (key, stray) in &self.claim_index.strays {
            let Some(claim) = self.cluster.dra.claims.get(key) else { continue };
            let is_asked_for = of_pod.is_none_or(|uid| stray.not_needed_by.contains(uid));
            if is_asked_for
                && self.is_unwanted(claim, stray, of_pod)
                && !claim.allocated_gpus().is_empty()
                && !self.has_pod_on_node(key, claim)
            {
                due.push(ClaimToFree { key: key.clone(), resource_version: claim.resource_version.clone() });
            }
        }
        for ClaimToFree { key, .. } in &due {
            if let Some(claim) = Arc::make_mut(&mut self.cluster.dra.claims).get_mut(key) {
                Arc::make_mut(claim).is_being_freed = true;
            }
        }
        due
    }

    /// Whether no pod will use a stray claim's allocation.
    ///
    /// Only a settled leader knows every approved binding. So no other replica frees a claim that is reserved
    /// for a waiting pod, unless it has just refused that very pod.
    fn is_unwanted(&self, claim: &Claim, stray: &Stray, just_refused: Option<&Name>) -> bool {
        if claim.reserved_for.is_empty() {
            return !stray.not_needed_by.is_empty() || self.now.monotonic.since(stray.since) >= FREE_AFTER;
        }
        let is_surely_not_binding =
            |uid| just_refused.is_some() || self.leadership.is_settled() || !self.pods.contains_key(uid);
        claim.reserved_for.iter().all(|uid| stray.not_needed_by.contains(uid) && is_surely_not_binding(uid))
    }
}
