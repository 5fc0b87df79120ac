//! Refuses a pod that would wait for ever, and warns of one that must wait for a new kind of node.

use super::gangs;
use super::policies::Selected;
use crate::admission::draft::Draft;
use crate::api::keys;
use crate::model::gpu::{self, gpu_count};
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::resource_list::ResourceList;
use crate::parse::{Invalid, tres};
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::fit::holds::cap;
use crate::scheduling::fit::tiers::with_tiers;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::unschedulable;

/// Refuses a pod that is over a limit even in an empty pool, whichever tiers it gets.
pub fn check_limits(draft: &Draft, policies: &Selected) -> Result<(), Invalid> {
    let policies: Vec<_> = policies.iter().map(|(policy, _)| *policy).collect();
    if policies.iter().all(|policy| policy.limits().is_none()) {
        return Ok(());
    }
    let mut first_refusal = None;
    for variant in with_tiers(draft.cluster, &draft.pod).unwrap_or_default().iter() {
        let Err(exceeded) =
            QuotaCheck::new(draft.cluster, variant, &policies, Pools::Ignored, draft.request.now)
        else {
            return Ok(());
        };
        first_refusal.get_or_insert(Refusal::Limit(exceeded));
    }
    match first_refusal {
        Some(refusal) => Err(Invalid::new("spec", format!("the pod could never start: {refusal}"))),
        None => Ok(()),
    }
}

/// Refuses a pod that needs more than its reservation has on any one node.
pub fn check_reservation(draft: &Draft) -> Result<(), Invalid> {
    let pod = &draft.pod;
    let entry = pod.constraints().reservation.as_ref().and_then(|name| draft.cluster.reservation(name));
    let Some(ReservationInfo { reservation, assignment: Some(assignment) }) = entry else { return Ok(()) };
    if reservation.releases_pods() {
        return Ok(());
    }
    let requests = pod.requests();
    for (resource, needed) in pod.least_amounts().iter() {
        // The resource of a claim's GPUs is only a guess until the pod has a node, so any GPUs will do.
        let is_claimed = gpu::is_gpu(resource) && !requests.has(resource);
        let most_in = |held: &ResourceList| match cap(reservation, held, resource) {
            None => i64::MAX,
            Some(_) if is_claimed => gpu_count(held),
            Some(cap) => cap,
        };
        let most = assignment.allocations.iter().map(|allocation| most_in(&allocation.amounts)).max();
        if let Some(most) = most
            && most < needed
        {
            let cause = format!(
                "the pod needs {} {resource}, and reservation {} has at most {} on a node",
                tres::show(resource, needed),
                reservation.name,
                tres::show(resource, most)
            );
            return Err(Invalid::new(keys::RESERVATION, cause));
        }
    }
    Ok(())
}

/// A warning if no node that we know of could take the pod.
pub fn long_wait_warning(draft: &Draft) -> Option<String> {
    let cause = if draft.awaits_unknown_node {
        "no node has a GPU yet, so we cannot check what the pod asks for, and take a GPU to be nvidia.com/gpu unless \
         the pod requests another. If an autoscaler can add GPU nodes, list them in a GresPolicy's nodes.templates"
            .into()
    } else {
        let refusal =
            unschedulable::never_fits(draft.cluster, &draft.pod).or_else(|| gangs::never_fits(draft))?;
        refusal.to_string()
    };
    Some(format!("the pod will wait until a node suits it: {cause}"))
}
