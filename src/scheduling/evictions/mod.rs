//! Foresees who must leave a node, and when.
//!
//! The plan is worked out afresh each time. So an operator that was down has nothing to recover, and only
//! finds that some evictions are overdue.

mod cause;
mod for_start;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

pub use self::cause::Cause;
use super::displaced::Owners;
use super::load::{EVICTION_MARGIN, HEAD_START};
use super::victims::PdbProtected;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node::Health;
use crate::model::node_info::{NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::spending::{self, OutOfBudget};
use crate::quota::usage::{LimitedPolicy, Usage};

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    /// When to ask the Eviction API.
    pub at: Time,
    /// From this time on, the pod is removed even if a PodDisruptionBudget objects.
    pub deadline: Time,
    pub grace: Seconds,
}

impl Eviction {
    /// Plans an eviction for `at`, or earlier if the pod reaches its time limit first.
    ///
    /// At the time limit, a kubelet stops the pod with the pod's full grace period, and from then on ignores
    /// a shorter one. If that is longer than an eviction would give, the pod is evicted just before its limit
    /// instead, and the time that it loses is added to its grace period.
    pub fn new(cluster: &Cluster, pod: &Arc<Pod>, cause: Cause, at: Time, deadline: Time) -> Self {
        let grace = cluster.eviction_grace(pod);
        let before_limit = pod.started.unwrap_or(at).saturating_add(pod.limit).saturating_sub(HEAD_START);
        let early = if pod.grace > grace { at.saturating_sub(before_limit).max(0) } else { 0 };
        let deadline = if early > 0 { before_limit } else { deadline };
        Self { pod: pod.clone(), cause, at: at - early, deadline, grace: grace + early }
    }

    /// The grace period to give if the eviction is carried out now. Any delay comes off the extra time that
    /// [`Self::new`] added, but never off the normal grace period of an eviction.
    pub fn grace_at(&self, cluster: &Cluster, now: Time) -> Seconds {
        (self.grace - (now - self.at).max(0)).clamp(cluster.eviction_grace(&self.pod), self.pod.grace)
    }
}

/// A shorter grace period for a pod that someone is deleting with a grace period of `asked`, if the pod would
/// otherwise stay longer than a reservation, a guarantee or a budget allows. It is never less than an eviction could
/// give.
pub fn shorter_grace(
    cluster: &Cluster,
    usage: &Usage,
    pod: &Pod,
    asked: Seconds,
    now: Time,
) -> Option<Seconds> {
    let node_info = cluster.node_info(pod.node.as_ref()?)?;
    let plan =
        foresee(cluster, node_info, now, &PdbProtected::new()).into_iter().chain(for_budgets(cluster, usage));
    // If this pod could have been evicted for a reservation, no other pod should be evicted only because this one
    // is slow to terminate.
    let timed = cluster.timed_pods(node_info, now).find(|timed| timed.pod.uid == pod.uid)?;
    let could_go_instead = |other: &Eviction| {
        matches!(other.cause, Cause::Start { .. })
            && other.pod.inside.is_none()
            && (timed.is_borrower() || (!other.pod.traits.preemptible && cluster.may_be_victim(&timed)))
    };
    let mut ends: Vec<_> = plan
        .filter(|eviction| eviction.pod.uid == pod.uid || could_go_instead(eviction))
        .map(|eviction| eviction.at.saturating_add(eviction.grace))
        .collect();
    let has_stake = cluster.stakes_on(pod, &node_info.node.name, now).next().is_some();
    if has_stake || !node_info.holds().is_empty() {
        // The pod was let onto this node for no longer than its time limit plus its own grace period.
        ends.push(pod.gone_by(now));
    }
    if has_stake && timed.is_borrower() {
        // A team can want its GPUs back at any time.
        ends.push(pod.evictable_from(now).saturating_add(pod.grace));
    }
    if pod.traits.preemptible && pod.inside.is_none() {
        // The pod may be a borrower, and an owner can want its capacity back as soon as the reservation opens.
        let lenders = node_info.holds().iter().filter(|hold| hold.reservation.max_start_delay.is_some());
        let opens = lenders
            .filter_map(|hold| hold.assignment.schedule.current(now))
            .map(|window| window.start.max(now));
        ends.extend(opens.map(|start| start.saturating_add(pod.grace)));
    }
    let grace = (ends.into_iter().min()? - now).max(cluster.settings.max_grace);
    (grace < asked).then_some(grace)
}

/// The next eviction of each pod that must leave, by its UID.
pub fn plan(
    cluster: &Cluster,
    usage: &Usage,
    now: Time,
    pdb_protected: &PdbProtected,
) -> HashMap<Name, Eviction> {
    let mut all = Vec::new();
    if cluster.reservations().next().is_some() {
        for node_info in cluster.node_infos() {
            all.extend(foresee(cluster, node_info, now, pdb_protected));
        }
    }
    all.extend(for_budgets(cluster, usage));
    // If a pod has two evictions, the earlier one is inserted into the map last, and so is kept.
    all.sort_by_key(|eviction| Reverse(eviction.at));
    all.into_iter().map(|eviction| (eviction.pod.uid.clone(), eviction)).collect()
}

/// The evictions that budgets will need.
pub fn for_budgets(cluster: &Cluster, usage: &Usage) -> Vec<Eviction> {
    let mut evictions = Vec::new();
    for LimitedPolicy { policy, limits, policy_usage } in usage.with_limits(cluster) {
        for OutOfBudget { pod, tres, at } in spending::out_of_budget(cluster, limits, policy_usage) {
            let cause = Cause::Budget { policy: policy.name.clone(), tres: tres.clone() };
            evictions.push(Eviction::new(cluster, pod, cause, at, at));
        }
    }
    evictions
}

/// The evictions that reservations will need on one node.
pub fn foresee(
    cluster: &Cluster,
    node_info: &NodeInfo,
    now: Time,
    pdb_protected: &PdbProtected,
) -> Vec<Eviction> {
    let is_crowded = !node_info.holds().is_empty() && !node_info.has_room_for_all();
    if !is_crowded && !node_info.has_owners() {
        return Vec::new();
    }
    // A claim with no pod will soon be freed or get its pod, which may be an owner. Nobody is evicted for it.
    let stays = |timed: &TimedPod| {
        timed.state == PodState::Bound
            && !timed.pod.claims.as_ref().is_some_and(|claims| claims.is_stand_in)
            && (timed.pod.deletion_timestamp.is_none() || cluster.lingers(timed.pod, now))
    };
    let mut timed_pods: Vec<_> = cluster
        .timed_pods(node_info, now)
        .filter(stays)
        .map(|timed| cluster.with_grace(timed, now))
        .collect();
    let mut plan = Vec::new();
    if is_crowded && node_info.node.health != Health::NotReady {
        for moment in &node_info.moments(now).list {
            let clearing = for_start::clear(cluster, node_info, &timed_pods, moment, now, pdb_protected);
            let Some((victims, cause)) = clearing else { continue };
            timed_pods.retain(|timed| !victims.iter().any(|victim| victim.pod.uid == timed.pod.uid));
            for victim in &victims {
                plan.push(before_start(cluster, victim, moment.at, cause.clone()));
            }
        }
    }
    plan.extend(timed_pods.iter().filter_map(|timed| at_reservation_end(cluster, timed, now)));
    plan.extend(of_surplus_owners(cluster, node_info, now, pdb_protected));
    plan
}

/// The eviction that has a victim gone by `start`, or by the end of its own reservation if that comes first.
fn before_start(cluster: &Cluster, victim: &TimedPod, start: Time, cause: Cause) -> Eviction {
    let deadline = (start - cluster.eviction_grace(victim.pod) - EVICTION_MARGIN).min(victim.due);
    let at = if deadline == victim.due { deadline } else { deadline - HEAD_START };
    Eviction::new(cluster, victim.pod, cause, at, deadline)
}

/// The eviction of an owner that would outlive its reservation.
fn at_reservation_end(cluster: &Cluster, timed: &TimedPod, now: Time) -> Option<Eviction> {
    let entry = timed.owner_of?;
    let outlives = timed.due != NEVER && (timed.due <= now || timed.pod.gone_by(now) > timed.due);
    if !outlives || timed.pod.deletion_timestamp.is_some() {
        return None;
    }
    let cause = Cause::End { reservation: entry.reservation.name.clone(), at: timed.due };
    Some(Eviction::new(cluster, timed.pod, cause, timed.due, timed.due))
}

/// The evictions of this node's owners that are too many, since a failed node is back with its pods.
fn of_surplus_owners(
    cluster: &Cluster,
    node_info: &NodeInfo,
    now: Time,
    pdb_protected: &PdbProtected,
) -> Vec<Eviction> {
    let mut evictions = Vec::new();
    for hold in node_info.holds() {
        let Some(owners) = Owners::of(cluster, hold, now) else { continue };
        for TimedPod { pod, .. } in owners.surplus(pdb_protected) {
            if pod.node.as_ref() == Some(&node_info.node.name) {
                let cause = Cause::Surplus { reservation: hold.reservation.name.clone() };
                evictions.push(Eviction::new(cluster, pod, cause, now, now));
            }
        }
    }
    evictions
}
