//! Counts the GPUs that a pod has or will get through DRA, and folds them into its amounts.
//!
//! A waiting pod counts for what its claims ask. That is only an estimate, since a template can be remade and
//! a selector can be misread. So at its binding and afterwards, a pod counts for what was allocated.

use super::Cluster;
use crate::model::dra::claim::{AllocatedGpu, Alternative, Count, Request, Requests};
use crate::model::gpu::{self, gpu_count};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::pod::claims::{
    AllocatedClaim, Allocation, Ask, Basis, Claimed, Estimate, EstimatedClaim, PodClaims, Reference,
};
use crate::model::pod::singleton::{IMEX_CHANNEL_CLASS, Singleton};
use crate::model::resource_list::ResourceList;
use crate::parse::Name;

/// Whether the claim that a scheduler made for a pod's extended resources counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExtendedClaimUse {
    InUse,
    /// The pod needs none on its node. Any in its status was left there by a binding that was refused.
    Unused,
}

impl Cluster {
    /// Counts the pod's claims afresh, as the claims, templates and classes are now.
    pub fn count_claims(&self, mut pod: Pod) -> Pod {
        let is_recorded = pod.claims.as_ref().is_some_and(|claims| claims.recorded.is_some());
        let needs_count =
            is_recorded || (self.dra.is_served && (pod.claims.is_some() || self.has_alias(&pod.amounts)));
        if !needs_count {
            return pod;
        }
        let old = pod.claims.as_deref().cloned().unwrap_or_default();
        let mut claims = PodClaims { estimate: Estimate::default(), why_uncountable: None, ..old };
        let allocation =
            if pod.node.is_some() { self.allocation_of(&pod, ExtendedClaimUse::InUse) } else { None };
        if let Some(claimed) = known_gpus(claims.recorded.as_ref(), allocation) {
            claims.claimed = claimed;
            claims.basis = Basis::Allocation;
        } else {
            self.estimate(&pod, &mut claims);
            claims.basis = Basis::Requests;
        }
        if claims.references.iter().any(|reference| self.is_for_own_imex_channel(reference)) {
            pod.need(Singleton::ImexChannel);
        }
        pod.set_claims(claims);
        pod
    }

    /// Pods that name one claim share its channel. Those that name a template each need their own.
    fn is_for_own_imex_channel(&self, reference: &Reference) -> bool {
        let requests = self.requests_of(reference).unwrap_or_default();
        let mut alternatives = requests.iter().flat_map(|request| &request.alternatives);
        reference.template.is_some()
            && alternatives.any(|alternative| alternative.class == IMEX_CHANNEL_CLASS)
    }

    /// Whether only DRA serves this extended resource, and we would not count it by its name. One example is
    /// `deviceclass.resource.kubernetes.io/gpu.nvidia.com`.
    pub fn is_alias(&self, resource: &str) -> bool {
        self.dra.class_for(resource).is_some()
            && !self.catalog.is_gres(resource)
            && self.resource_named(resource).is_none()
    }

    pub fn has_alias(&self, requests: &ResourceList) -> bool {
        requests.extended().any(|(resource, _)| self.is_alias(resource))
    }

    /// The pod's extended resources for which a scheduler makes a claim if it places the pod on this node.
    pub fn requests_for_dra(&self, pod: &Pod, node: &Node) -> Vec<Name> {
        let is_by_dra = |resource: &Name| {
            self.dra.class_for(resource).is_some() && !node.without_dra().allocatable.has(resource)
        };
        let requests = pod.requests();
        let resources = requests.extended().map(|(resource, _)| resource);
        resources.filter(|resource| is_by_dra(resource)).cloned().collect()
    }

    /// What the pod's claims were allocated, or `None` unless all are allocated and reserved for the pod.
    pub fn allocation_of(&self, pod: &Pod, extended_claim: ExtendedClaimUse) -> Option<Allocation> {
        let claims = pod.claims.as_ref()?;
        let ready_claim = |key: &Name| self.dra.claims.get(key).filter(|claim| claim.is_ready_for(&pod.uid));
        let mut gpus = Vec::new();
        for reference in &claims.references {
            let claim = ready_claim(reference.claim.as_ref()?)?;
            gpus.extend(claim.allocated_gpus());
        }
        let requests = pod.requests();
        let mut replaces = ResourceList::default();
        if extended_claim == ExtendedClaimUse::InUse
            && let Some(extended) = &claims.extended
            && let Some(claim) = ready_claim(&extended.claim)
        {
            gpus.extend(claim.allocated_gpus());
            for resource in &extended.resources {
                if gpu::is_gpu(resource) || self.is_alias(resource) {
                    replaces.set(resource, requests.get(resource));
                }
            }
        } else if self.has_alias(&requests) {
            return None;
        }
        let mut allocation = self.identify(gpus);
        allocation.claimed.replaces = replaces;
        Some(allocation)
    }

    /// Looks up allocated devices in the ResourceSlices.
    pub fn identify<'a>(&self, gpus: impl IntoIterator<Item = &'a AllocatedGpu>) -> Allocation {
        let mut allocation = Allocation::default();
        for AllocatedGpu { pool, device, .. } in gpus {
            if let Some((node, unit)) = self.dra.pools.find(pool, device) {
                allocation.node = Some(node.clone());
                allocation.claimed.add_device(&unit.gpu.resource, &unit.id);
            } else {
                allocation.claimed.add_device(&pool.driver.whole_resource().into(), device);
                let message = format!(
                    "it was allocated device {device} of {}, which no node's ResourceSlice lists as a kind of GPU that we know",
                    pool.driver.name()
                );
                allocation.why_uncountable = Some(message.into());
            }
        }
        allocation
    }

    /// Fills in what the pod's claims ask for, and sets `claims.claimed` to the most that they could give.
    fn estimate(&self, pod: &Pod, claims: &mut PodClaims) {
        let mut most = Claimed::default();
        let estimate = &mut claims.estimate;
        for reference in &claims.references {
            match self.estimate_claim(pod, reference) {
                Ok(claim) => estimate.claims.push(claim),
                Err(cause) => claims.why_uncountable = Some(cause),
            }
        }
        for (resource, count) in pod.requests().extended().filter(|(resource, _)| self.is_alias(resource)) {
            most.replaces.set(resource, count);
            let alternatives = match self.ask_for(resource, count) {
                Some(ask) => vec![ask],
                None => Vec::new(),
            };
            estimate.claims.push(EstimatedClaim { requests: vec![alternatives], allocated: None });
        }
        for claim in &estimate.claims {
            self.add_bounds(claim, &mut estimate.least, &mut most);
        }
        let has_unknown_driver = estimate.asks().any(|ask| ask.selection.names_no_driver());
        estimate.has_unknown_driver = has_unknown_driver;
        // If we saw no GPU in the pod's claims and they were allocated some, expect the same on every node.
        if most.gpus.is_empty()
            && !estimate.claims.is_empty()
            && let Some(refused) = self.refused_allocations.get(&pod.uid).and_then(|all| all.last())
        {
            most.gpus = refused.claimed.gpus.clone();
            most.gpus.subtract(&refused.claimed.replaces);
        }
        claims.claimed = most;
    }

    /// Adds the fewest GPUs that one claim could give to `least`, and the most to `most`.
    fn add_bounds(&self, claim: &EstimatedClaim, least: &mut ResourceList, most: &mut Claimed) {
        if let Some(AllocatedClaim { claimed, is_in_use: true, .. }) = &claim.allocated {
            most.add(claimed);
            least.add(&claimed.gpus);
            return;
        }
        for alternatives in &claim.requests {
            let sizes = || alternatives.iter().map(|ask| self.likely_gpus(ask));
            most.gpus.add(&sizes().max_by_key(gpu_count).unwrap_or_default());
            least.add(&sizes().min_by_key(gpu_count).unwrap_or_default());
        }
    }

    fn estimate_claim(&self, pod: &Pod, reference: &Reference) -> Result<EstimatedClaim, Name> {
        let asks = |request| self.asks_of(request);
        let requests = self.requests_of(reference)?.iter().map(asks).collect::<Result<_, _>>()?;
        let claim = reference.claim.as_ref().and_then(|key| self.dra.claims.get(key));
        let allocated = claim.and_then(|claim| {
            let Allocation { node, claimed, .. } = self.identify(claim.allocated_gpus());
            let is_in_use = claim.reserved_for.iter().any(|uid| *uid != pod.uid);
            Some(AllocatedClaim { node: node?, claimed, is_in_use })
        });
        Ok(EstimatedClaim { requests, allocated })
    }

    /// The requests of a claim. Its template stands in for it until we have seen it.
    pub fn requests_of(&self, reference: &Reference) -> Result<&[Request], Name> {
        let claim = reference.claim.as_ref().and_then(|key| self.dra.claims.get(key));
        if claim.is_none()
            && let Some(key) = &reference.template
        {
            return countable("ResourceClaimTemplate", key, self.dra.templates.get(key));
        }
        let key = reference.claim.as_deref().unwrap_or_default();
        countable("ResourceClaim", key, claim.map(|claim| &claim.requests))
    }

    /// A request's alternatives, each with the selectors of its class.
    pub fn asks_of(&self, request: &Request) -> Result<Vec<Ask>, Name> {
        request.alternatives.iter().map(|alternative| self.with_class(alternative)).collect()
    }

    fn with_class(&self, alternative: &Alternative) -> Result<Ask, Name> {
        let Some(class) = self.dra.classes().get(&alternative.class) else {
            return Err(format!("DeviceClass {} does not exist", alternative.class).into());
        };
        Ok(Ask { selection: class.selection.clone().and(&alternative.selection), count: alternative.count })
    }

    /// The request that a scheduler makes for an extended resource, if a class maps it.
    pub fn ask_for(&self, resource: &str, count: i64) -> Option<Ask> {
        Some(Ask { selection: self.dra.class_for(resource)?.selection.clone(), count: Count::exactly(count) })
    }

    /// The GPUs that an alternative gives on a node that is not known yet. `All` gives at least one.
    pub fn likely_gpus(&self, ask: &Ask) -> ResourceList {
        let Some(resource) = ask.selection.likely_resource(self.gpus().map(|(gpu, _)| gpu)) else {
            return ResourceList::default();
        };
        // Slices that are cut on demand count by card, and one card may have them all.
        let is_by_card = ask.selection.is_slice == Some(true) && gpu::Gpu::slice_named(&resource).is_none();
        let count = match ask.count {
            Count::Exactly(_) if is_by_card => 1,
            Count::Exactly(count) => count,
            Count::All => 1,
        };
        [(resource, count)].into_iter().collect()
    }
}

/// The GPUs that a pod is known to have: those that the binding webhook recorded, unless there is no record or its
/// allocation has more.
fn known_gpus(recorded: Option<&Claimed>, allocation: Option<Allocation>) -> Option<Claimed> {
    let Some(recorded) = recorded else { return allocation.map(|allocation| allocation.claimed) };
    // The record is too low if a claim was remade just as the pod was approved.
    if let Some(Allocation { claimed, why_uncountable: None, .. }) = allocation
        && gpu_count(&claimed.gpus) > gpu_count(&recorded.gpus)
    {
        return Some(claimed);
    }
    Some(recorded.clone())
}

/// The requests of the object of this kind and key, or a message that says why they cannot be counted.
fn countable<'a>(kind: &str, key: &str, requests: Option<&'a Requests>) -> Result<&'a [Request], Name> {
    match requests {
        Some(Ok(requests)) => Ok(requests),
        Some(Err(cause)) => Err(format!("{kind} {key} {cause}").into()),
        None => Err(format!("{kind} {key} does not exist").into()),
    }
}
