//! Which pods wait behind our scheduling gate.
//!
//! To an autoscaler, every pod that the scheduler cannot place needs a node. And a kube-scheduler retries every
//! such pod whenever any pod ends, which slows down scheduling for everyone else. Neither sees a gated pod. So
//! a pod that waits for its gang, its limit or its reservation is gated. Of those that wait only for free nodes, the
//! [queue](super::queue) shows the first few hundred.

use std::sync::Arc;

use super::fit::PreFilterState;
use super::refusal::Refusal;
use crate::model::cluster::Cluster;
use crate::model::gangs::{Gang, MemberState};
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::quota::check::{Pools, QuotaCheck};

/// What keeps a pod waiting, if neither the scheduler nor an autoscaler could do anything about it.
pub fn reason(cluster: &Cluster, pools: Pools, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    match for_gang(cluster, pools, pod, now) {
        Some(Refusal::GangWaits { .. }) => None,
        Some(refusal) => Some(refusal),
        None => for_pod(cluster, pools, pod, now),
    }
}

/// As [`reason`], but whatever the pod's gang does.
pub fn for_pod(cluster: &Cluster, pools: Pools, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    match PreFilterState::with(cluster, pod, now, pools) {
        Ok(pre_filter) => pre_filter.refusal_in_reservation(),
        Err(refusal) => Some(refusal),
    }
}

/// The pods that must start together with this one, or why there are too few. `None` if it starts by itself. The pod
/// may be one that is being admitted.
pub fn members(cluster: &Cluster, pod: &Arc<Pod>) -> Option<Result<Vec<Arc<Pod>>, Refusal>> {
    let size = pod.gang.as_ref()?.size;
    let empty = Gang::default();
    let gang = cluster.gangs.of(pod).unwrap_or(&empty);
    // It must not start alone, as a spare pod of a run that is over.
    if size > 1 && gang.may_replace_a_victim(pod) {
        return Some(Err(Refusal::GangIncomplete { size, lacks: size - 1 }));
    }
    if gang.is_at_work() {
        return None;
    }
    let missing = gang.missing_with(pod);
    if missing == 0 {
        return None;
    }
    let others = gang.in_state(MemberState::Waiting).filter(|other| other.uid != pod.uid);
    let counts = |member: &&Arc<Pod>| !member.constraints().gated && !gang.is_late_launcher(member);
    let mut members: Vec<_> = others.chain([pod]).filter(counts).collect();
    if members.len() < missing {
        return Some(Err(Refusal::GangIncomplete { size, lacks: missing - members.len() }));
    }
    members.sort_by_key(|member| member.age());
    Some(Ok(members.into_iter().take(missing).cloned().collect()))
}

/// Why the pod of a gang that starts whole waits, while it is not the gang's turn.
pub fn for_gang(cluster: &Cluster, pools: Pools, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    let members = match members(cluster, pod)? {
        Ok(members) => members,
        Err(incomplete) => return Some(incomplete),
    };
    if let Err(refusal) = PreFilterState::with(cluster, pod, now, Pools::Ignored) {
        return Some(refusal);
    }
    if let Err(exceeded) = QuotaCheck::together(cluster, &members, pools, now) {
        return Some(Refusal::Limit(exceeded));
    }
    Some(Refusal::GangWaits { pods: members.len() })
}
