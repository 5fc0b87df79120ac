//! Finds pods that were bound while the binding webhook could not be asked, and that it would have refused.

use std::sync::Arc;

use super::fit::PreFilterState;
use super::refusal::Refusal;
use crate::model::cluster::Cluster;
use crate::model::node_info::{NodeInfo, PodInfo};
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::quota::check::Pools;

/// The pods that were bound without our approval and that break a rule, each with the reason.
pub fn slipped_in(cluster: &Cluster, now: Time) -> Vec<(Arc<Pod>, Refusal)> {
    let mut found = Vec::new();
    for node_info in cluster.node_infos() {
        for PodInfo { pod, .. } in node_info.pods() {
            let may_break_a_rule = pod.governed
                && !pod.is_approved
                && (node_info.is_contested_for(pod) || cluster.has_exclusive_pods());
            if may_break_a_rule && let Some(refusal) = objection(cluster, node_info, pod, now) {
                found.push((pod.clone(), refusal));
            }
        }
    }
    found
}

/// Why the pod should not be on this node. Only a reservation, a policy or an exclusive pod that was there before
/// the pod's binding counts against it.
fn objection(cluster: &Cluster, node_info: &NodeInfo, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    let pre_filter = PreFilterState::with(cluster, pod, now, Pools::Ignored).ok()?;
    let refusal = pre_filter.ignoring_plans().fit(node_info).err()?;
    let since = match &refusal {
        Refusal::Reserved { reservation, .. } => node_info.hold(reservation)?.assignment.booked_at,
        Refusal::Headroom { policy, .. } => cluster.policy(policy)?.since,
        Refusal::Taken => node_info.pods().iter().find(|pod_info| pod_info.pod.traits.exclusive)?.pod.bound?,
        _ => return None,
    };
    (pod.bound? > since).then_some(refusal)
}
