//! What a pod's DRA claims would take of a node, and when we must refuse a pod because we cannot tell.

use std::borrow::Cow;
use std::sync::Arc;

use super::minimums::meets_minimums;
use crate::model::cluster::Cluster;
use crate::model::cluster::claims_on_node::ClaimObstacle;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::claims::PodClaims;
use crate::model::policy::Policy;
use crate::scheduling::refusal::Refusal;

/// The pod with the GPUs that DRA would give it on this node. If we cannot tell which, and no rule bears
/// on the pod here, its claims are left to the scheduler.
pub(super) fn resolve_on(
    cluster: &Cluster,
    pod: &Arc<Pod>,
    policies: &[&Policy],
    node_info: &NodeInfo,
) -> Result<Arc<Pod>, Refusal> {
    match cluster.pod_on(pod, node_info) {
        Ok(Cow::Borrowed(_)) => Ok(pod.clone()),
        Ok(Cow::Owned(placed)) => {
            meets_minimums(cluster, &placed, policies)?;
            Ok(Arc::new(placed))
        }
        Err(obstacle) => {
            let must_refuse = matches!(obstacle, ClaimObstacle::NeedsScheduler | ClaimObstacle::Unmapped(_))
                || is_under_a_rule(cluster, pod)
                || node_info.is_contested_for(pod);
            if must_refuse { Err(Refusal::Claim(obstacle)) } else { Ok(Arc::new(without_claimed_gpus(pod))) }
        }
    }
}

fn without_claimed_gpus(pod: &Pod) -> Pod {
    let mut claims = pod.claims.as_deref().cloned().unwrap_or_default();
    claims.claimed.gpus = Default::default();
    claims.claimed.devices.clear();
    let mut unclaimed = pod.clone();
    unclaimed.set_claims(PodClaims { basis: Default::default(), ..claims });
    unclaimed
}

/// Refuses a pod that is under a rule, and whose claims we cannot make sense of.
pub fn uncountable(cluster: &Cluster, pod: &Pod) -> Option<Refusal> {
    let why_uncountable = pod.claims.as_ref()?.why_uncountable.as_ref()?;
    if !pod.governed || !is_under_a_rule(cluster, pod) {
        return None;
    }
    Some(Refusal::Claim(ClaimObstacle::Uncountable(why_uncountable.clone())))
}

/// Whether some rule applies to the pod on every node.
fn is_under_a_rule(cluster: &Cluster, pod: &Pod) -> bool {
    let constraints = pod.constraints();
    pod.traits.exclusive
        || constraints.reservation.is_some()
        || !constraints.needs.is_empty()
        || cluster.policies_for(pod).next().is_some()
}
