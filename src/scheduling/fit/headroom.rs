//! The CPU and memory of a node that are kept for pods with GPUs.

use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::gpu_count;
use crate::model::node::Node;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::policy::combined::Headroom;
use crate::model::resource_list::{MEMORY, ResourceList, Shortfall};
use crate::scheduling::load::{left, load};
use crate::scheduling::refusal::Refusal;

/// Checks that the pods without a GPU, taken together, leave the headroom free. A hold on some of the
/// node's GPUs already keeps CPU and memory for them, so it counts as those GPUs' part of the headroom.
pub fn leaves_headroom<'s>(
    node_info: &NodeInfo,
    own: &'s TimedPod<'s>,
    amounts: &ResourceList,
    present: impl Iterator<Item = &'s TimedPod<'s>> + Clone,
    holds: &[&Hold],
) -> Result<(), Refusal> {
    if !node_info.keeps_headroom_from(own.pod) {
        return Ok(());
    }
    let node = &node_info.node;
    let without_gpus = present.filter(|timed| gpu_count(&timed.pod.amounts) == 0);
    for headroom in &node_info.effective.headroom {
        let Headroom { resource, amount, policy } = headroom;
        let is_new_outsider = own.owner_of.is_none() && own.pod.node.is_none();
        if resource == MEMORY && !own.pod.amounts.has(MEMORY) && is_new_outsider {
            return Err(Refusal::NoMemoryRequest { policy: policy.clone() });
        }
        let with_own = without_gpus.clone().chain([own]);
        let before = load(resource, without_gpus.clone(), holds);
        let after = load(resource, with_own.clone(), holds);
        let with_holds = after + kept_beyond_holds(headroom, node, holds);
        // Outsiders must also leave all of the headroom when holds are ignored. Otherwise a pod without a
        // GPU could borrow the part that a hold stands in for.
        let outsiders = with_own.filter(|timed| timed.owner_of.is_none());
        let without_holds = load(resource, outsiders, &[]) + i128::from(*amount);
        let over = with_holds.max(without_holds) - i128::from(node.allocatable.get(resource));
        if amounts.has(resource) && over > 0 && (after > before || own.owner_of.is_none()) {
            let needs = own.pod.amounts.get(resource);
            let short = Shortfall { resource: resource.clone(), needs, left: left(needs, over) };
            return Err(Refusal::Headroom { policy: policy.clone(), kept: *amount, short });
        }
    }
    Ok(())
}

/// The part of the headroom that no hold keeps already. A hold on 2 of 8 GPUs stands in for a quarter of the
/// headroom, if it holds that much.
fn kept_beyond_holds(Headroom { resource, amount, .. }: &Headroom, node: &Node, holds: &[&Hold]) -> i128 {
    let amount = i128::from(*amount);
    let stands_in_for = |hold: &&Hold| {
        let part =
            amount * i128::from(gpu_count(&hold.amounts)) / i128::from(gpu_count(&node.installed).max(1));
        part.min(hold.amounts.get(resource).into())
    };
    let in_holds: i128 = holds.iter().map(stands_in_for).sum();
    amount - in_holds.min(amount)
}
