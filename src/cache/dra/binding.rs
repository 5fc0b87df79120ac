//! What the binding webhook does about DRA. A scheduler allocates a pod's claims just before it binds the pod,
//! so the webhook judges the pod by the devices that it really has.

use std::sync::Arc;
use std::time::Duration;

use crate::cache::Cache;
use crate::cache::denial::Denial;
use crate::model::cluster::claims::ExtendedClaimUse;
use crate::model::dra::IMPLICIT_PREFIX;
use crate::model::dra::claim::AllocatedGpu;
use crate::model::node_info::PodState;
use crate::model::pod::Pod;
use crate::model::pod::claims::{Allocation, Basis, PodClaims};
use crate::parse::Name;

/// How long the extender expects a pod to be allocated the same on a node as when we refused it there.
const REMEMBER: Duration = Duration::from_secs(60);
/// The most nodes for which one pod's refused allocation is remembered.
const MAX_REMEMBERED: usize = 32;

impl Cache {
    /// The pod's extended resources that DRA serves on this node.
    fn requests_for_dra(&self, pod: &Pod, node: &str) -> Vec<Name> {
        let Some(node_info) = self.cluster.node_info(node) else { return Vec::new() };
        self.cluster.requests_for_dra(pod, &node_info.node)
    }

    fn needs_extended_claim(&self, pod: &Pod, node: &str) -> bool {
        !self.requests_for_dra(pod, node).is_empty()
    }

    /// What was allocated for the pod's binding to this node, if the watches have shown all of it.
    fn allocation_on(&self, pod: &Pod, node: &Name) -> Option<Allocation> {
        let extended = pod.claims.as_ref()?.extended.as_ref();
        let allocation = if self.needs_extended_claim(pod, node) {
            let claim = self.cluster.dra.claims.get(&extended?.claim)?;
            if !claim.is_ready_for(&pod.uid) {
                return None;
            }
            self.cluster.allocation_of(pod, ExtendedClaimUse::InUse)?
        } else {
            self.cluster.allocation_of(pod, ExtendedClaimUse::Unused)?
        };
        let is_usable_on_node = allocation.node.as_ref().is_none_or(|allocated| allocated == node);
        is_usable_on_node.then_some(allocation)
    }

    /// Whether the pod needs devices on this node, and the watches have not shown their allocation yet.
    pub fn awaits_allocation(&self, pod: &Arc<Pod>, node: &Name) -> bool {
        let pod = self.pod(&pod.uid).unwrap_or(pod);
        self.cluster.dra.is_served
            && (refers_to_claims(pod) || self.needs_extended_claim(pod, node))
            && self.allocation_on(pod, node).is_none()
    }

    /// Whether the pod's status names a claim for extended resources that it does not need on this node. A
    /// scheduler deletes that claim after a refused binding, and a kubelet would wait for it for ever.
    pub fn has_stale_extended_claim(&self, pod: &Pod, node: &str) -> bool {
        let Some(extended) = pod.claims.as_ref().and_then(|claims| claims.extended.as_ref()) else {
            return false;
        };
        let claim = self.cluster.dra.claims.get(&extended.claim);
        !self.needs_extended_claim(pod, node) && !claim.is_some_and(|claim| claim.is_ready_for(&pod.uid))
    }

    /// Whether the pod would lack GPUs on this node unless some claim is allocated for it. A request by a
    /// class's implicit name does not count, since Kubernetes 1.34 makes no claim for it.
    fn needs_gpus_allocated(&self, pod: &Pod, node: &str) -> bool {
        let may_be_gpu = |resource: &Name| {
            !resource.starts_with(IMPLICIT_PREFIX)
                && self.cluster.dra.class_for(resource).is_some_and(|class| !class.selection.is_other_driver)
        };
        (pod.may_claim_gpus() && refers_to_claims(pod))
            || self.requests_for_dra(pod, node).iter().any(may_be_gpu)
    }

    /// The pod with the GPUs that its claims were allocated.
    pub(in crate::cache) fn as_allocated(&self, pod: Arc<Pod>, node: &Name) -> Result<Arc<Pod>, Denial> {
        if !self.cluster.dra.is_served {
            return Ok(pod);
        }
        if let Some(claims) = &pod.claims
            && let Some(Allocation { claimed, why_uncountable, .. }) = self.allocation_on(&pod, node)
        {
            let mut allocated = Pod::clone(&pod);
            allocated.set_claims(PodClaims {
                claimed,
                why_uncountable,
                basis: Basis::Allocation,
                ..PodClaims::clone(claims)
            });
            return Ok(Arc::new(allocated));
        }
        if self.needs_gpus_allocated(&pod, node) {
            return Err(Denial::Unavailable(
                "no ResourceClaim with the pod's GPUs is allocated and reserved for it on this node; try again".into(),
            ));
        }
        Ok(pod)
    }

    /// The allocated GPUs of a pod's claims, each with the key of its claim.
    fn gpus_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Name, &'a AllocatedGpu)> {
        let keys = pod.claims.iter().flat_map(|claims| claims.claim_keys());
        let claims = keys.filter_map(|key| self.cluster.dra.claims.get_key_value(key));
        claims.flat_map(|(key, claim)| claim.allocated_gpus().iter().map(move |gpu| (key, gpu)))
    }

    /// Refuses a pod whose device another claim on the node has too. Two schedulers can allocate the same
    /// device at the same moment, and the API server does not notice.
    pub(in crate::cache) fn check_devices_unused(&self, pod: &Pod, node: &str) -> Result<(), Denial> {
        let present = self.cluster.node_info(node).into_iter().flat_map(|node_info| node_info.pods());
        let others = present.filter(|other| other.state != PodState::Nominated && other.pod.uid != pod.uid);
        for (key, gpu) in self.gpus_of(pod).filter(|(_, gpu)| !gpu.is_shared) {
            let mut taken = others.clone().flat_map(|other| self.gpus_of(&other.pod));
            if taken.any(|(other_key, other)| other_key != key && other == gpu) {
                return Err(Denial::Unavailable(format!(
                    "device {} has just been given to another pod; try again",
                    gpu.device
                )));
            }
        }
        Ok(())
    }

    /// Notes that a binding was refused, so that the pod's devices are freed. If a rule refused it, the
    /// extender is also told what the pod was allocated, since its estimate may have been lower.
    pub(in crate::cache) fn note_refused_binding(&mut self, pod: &Pod, node: &Name, denial: &Denial) {
        self.release_claims(pod);
        if matches!(denial, Denial::Unfit(_)) {
            self.remember_refused_allocation(pod, node);
        }
    }

    fn remember_refused_allocation(&mut self, pod: &Pod, node: &Name) {
        let Some(claims) = pod.claims.as_ref().filter(|claims| claims.basis == Basis::Allocation) else {
            return;
        };
        let mut claimed = claims.claimed.clone();
        // Next time the pod may get other devices than these.
        claimed.devices.clear();
        let refused = self.cluster.refused_allocations.entry(pod.uid.clone()).or_default();
        refused.retain(|earlier| earlier.node.as_ref() != Some(node));
        let excess = refused.len().saturating_sub(MAX_REMEMBERED - 1);
        refused.drain(..excess);
        refused.push(Allocation {
            node: Some(node.clone()),
            claimed,
            why_uncountable: claims.why_uncountable.clone(),
        });
        self.claim_index.refused_at.insert(pod.uid.clone(), self.now.monotonic);
        self.recount(vec![pod.uid.clone()]);
    }

    pub(in crate::cache) fn forget_old_refusals(&mut self) {
        let now = self.now.monotonic;
        let old = self.claim_index.refused_at.extract_if(|_, at| now.since(*at) > REMEMBER);
        let uids: Vec<_> = old.map(|(uid, _)| uid).collect();
        for uid in &uids {
            self.cluster.refused_allocations.remove(uid);
            self.note_waiting(uid);
        }
        self.recount(uids);
    }
}

fn refers_to_claims(pod: &Pod) -> bool {
    pod.claims.as_ref().is_some_and(|claims| !claims.references.is_empty())
}
