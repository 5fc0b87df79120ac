//! Foresees who must leave a node, and when.
//!
//! The plan is worked out afresh each time. So an operator that was down has nothing to recover, and only
//! finds that some evictions are overdue.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::displaced::Owners;
use super::load::{EVICTION_MARGIN, HEAD_START, excess};
use super::victims::{self, PdbProtected};
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node::Health;
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::reservation::Flag;
use crate::model::reservation::calendar::Moment;
use crate::model::reservation::demand::Amount;
use crate::parse::Name;
use crate::parse::time::{self, NEVER, Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::spending::{self, OutOfBudget};
use crate::quota::usage::Usage;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The pod's reservation ends.
    End { reservation: Name, at: Time },
    /// A reservation needs the resources that the pod uses.
    Start { reservation: Name, at: Time },
    /// An owner wants back what the pod borrowed.
    Recall { reservation: Name },
    /// A failed node is back, and the owners that this pod replaced are still running on it.
    Surplus { reservation: Name },
    /// The pod has no time limit, and its budget runs out.
    Budget { policy: Name, tres: Tres },
    /// A pod of higher priority needs its place.
    Priority { priority: i32 },
    /// As `Priority`, but for an ungoverned pod. We evict for it, as its own scheduler may not preempt an
    /// owner.
    System { priority: i32 },
    /// A pod of higher priority needs its part of a limit.
    InPool { priority: i32 },
    /// Its gang is not whole.
    Gang,
}

impl Cause {
    /// Every word that [`Self::name`] gives.
    pub const NAMES: [&str; 7] = ["end", "start", "recall", "surplus", "budget", "priority", "gang"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::End { .. } => "end",
            Self::Start { .. } => "start",
            Self::Recall { .. } => "recall",
            Self::Surplus { .. } => "surplus",
            Self::Budget { .. } => "budget",
            Self::Priority { .. } | Self::System { .. } | Self::InPool { .. } => "priority",
            Self::Gang => "gang",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End { reservation, at } => {
                write!(f, "its time in reservation {reservation} ends at {}", time::show(*at))
            }
            Self::Start { reservation, at } => {
                write!(f, "reservation {reservation} needs its resources from {}", time::show(*at))
            }
            Self::Recall { reservation } => {
                write!(f, "an owner of reservation {reservation} needs what it borrowed")
            }
            Self::Surplus { reservation } => {
                write!(f, "a failed node is back with the pods of reservation {reservation} that it replaced")
            }
            Self::Budget { policy, tres } => {
                write!(f, "it has no time limit, and the {tres} budget of GresPolicy {policy} runs out")
            }
            Self::Priority { priority } | Self::System { priority } => {
                write!(f, "a pod of priority {priority} needs its place")
            }
            Self::InPool { priority } => {
                write!(f, "a pod of priority {priority} needs its part of their limit")
            }
            Self::Gang => f.write_str(
                "its gang has lost a pod, has reached its time limit, or could not get all its nodes",
            ),
        }
    }
}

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
/// otherwise stay longer than a reservation or a budget allows. It is never less than an eviction could give.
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
    // If this pod could have been evicted for a booking, no other pod should be evicted only because this one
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
    if !node_info.holds().is_empty() {
        // The pod was let onto this node for no longer than its time limit plus its own grace period.
        ends.push(pod.gone_by(now));
    }
    if pod.traits.preemptible && pod.inside.is_none() {
        // The pod may be a borrower, and an owner can want its capacity back as soon as the booking is open.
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
        all.extend(
            cluster.node_infos().flat_map(|node_info| foresee(cluster, node_info, now, pdb_protected)),
        );
    }
    all.extend(for_budgets(cluster, usage));
    // If a pod has two evictions, the earlier one is inserted into the map last, and so is kept.
    all.sort_by_key(|eviction| Reverse(eviction.at));
    all.into_iter().map(|eviction| (eviction.pod.uid.clone(), eviction)).collect()
}

/// The evictions that budgets will need.
pub fn for_budgets(cluster: &Cluster, usage: &Usage) -> Vec<Eviction> {
    let mut evictions = Vec::new();
    for (policy, limits, policy_usage) in usage.with_limits(cluster) {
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
            let Some((victims, cause)) = clear(cluster, node_info, &timed_pods, moment, now, pdb_protected)
            else {
                continue;
            };
            timed_pods.retain(|timed| !victims.iter().any(|victim| victim.pod.uid == timed.pod.uid));
            for timed in victims {
                let deadline =
                    (moment.at - cluster.eviction_grace(timed.pod) - EVICTION_MARGIN).min(timed.due);
                let at = if deadline == timed.due { deadline } else { deadline - HEAD_START };
                plan.push(Eviction::new(cluster, timed.pod, cause.clone(), at, deadline));
            }
        }
    }
    for timed in timed_pods.into_iter().filter(|timed| timed.pod.deletion_timestamp.is_none()) {
        let outlives = timed.due != NEVER && (timed.due <= now || timed.pod.gone_by(now) > timed.due);
        if outlives && let Some(entry) = timed.owner_of {
            let cause = Cause::End { reservation: entry.reservation.name.clone(), at: timed.due };
            plan.push(Eviction::new(cluster, timed.pod, cause, timed.due, timed.due));
        }
    }
    for hold in node_info.holds() {
        let surplus =
            Owners::of(cluster, hold, now).map(|owners| owners.surplus(pdb_protected)).unwrap_or_default();
        for TimedPod { pod, .. } in
            surplus.into_iter().filter(|timed| timed.pod.node.as_ref() == Some(&node_info.node.name))
        {
            let cause = Cause::Surplus { reservation: hold.reservation.name.clone() };
            plan.push(Eviction::new(cluster, pod, cause, now, now));
        }
    }
    plan
}

/// Chooses the pods to evict so that the holds that are active at one moment get their capacity, and says
/// which reservation is the cause. Returns `None` if the node has room for them already.
fn clear<'a>(
    cluster: &Cluster,
    node_info: &NodeInfo,
    timed_pods: &[TimedPod<'a>],
    moment: &Moment,
    now: Time,
    pdb_protected: &PdbProtected,
) -> Option<(Vec<TimedPod<'a>>, Cause)> {
    let at = moment.at.max(now);
    let mut active: Vec<_> =
        moment.active.iter().map(|&(index, start)| (&node_info.holds()[index], start)).collect();
    // No owner of another reservation can start on a node that is wholly under maintenance.
    let is_maint = |hold: &Hold| hold.reservation.has(Flag::Maint);
    if active.iter().any(|(hold, _)| is_maint(hold) && hold.assignment.demand.amount == Amount::WholeNodes) {
        active.retain(|(hold, _)| is_maint(hold));
    }
    // Shrink each hold by what displaced owners still use elsewhere, so that no pod is evicted for capacity
    // that no owner could take.
    let usable = |hold: &Hold| match Owners::of(cluster, hold, now) {
        Some(owners) => Hold { amounts: owners.usable(node_info, at), ..hold.clone() },
        None => hold.clone(),
    };
    let holds: Vec<_> = active.iter().map(|(hold, _)| usable(hold)).collect();
    let holds = Vec::from_iter(&holds);
    let present: Vec<_> =
        timed_pods.iter().filter(|timed| timed.until > at).map(|timed| timed.as_of(at)).collect();
    let excess_without = |gone: &[TimedPod], holds: &[&Hold]| {
        excess(
            node_info,
            present.iter().filter(|timed| !gone.iter().any(|gone| gone.pod.uid == timed.pod.uid)),
            holds,
        )
    };
    let wanted = excess_without(&[], &holds);
    if wanted.is_empty() {
        return None;
    }
    let (preempting, not_preempting): (Vec<&Hold>, Vec<&Hold>) =
        holds.iter().partition(|hold| hold.reservation.has(Flag::Preempt));
    let yields =
        |timed: &TimedPod| timed.pod.deletion_timestamp.is_none() && (timed.is_borrower() || timed.due <= at);
    let yielding: Vec<_> = present.iter().copied().filter(yields).collect();
    let candidates: Vec<_> = present
        .iter()
        .copied()
        .filter(|timed| {
            yields(timed)
                || (!preempting.is_empty()
                    && timed.pod.deletion_timestamp.is_none()
                    && cluster.may_be_victim(timed))
        })
        .collect();
    // We accept the excess that no eviction could remove. A hold without `Preempt` also accepts the excess
    // that ordinary pods cause.
    let mut tolerated = excess_without(&candidates, &holds);
    tolerated.raise_to(&excess_without(&yielding, &not_preempting));
    let victims = victims::choose(candidates, at, &wanted, pdb_protected, |gone| {
        tolerated.covers(&excess_without(gone, &holds))
    });
    let victims = victims.unwrap_or_default();
    // Name the hold that starts last, since it causes the shortage. But if an ordinary pod is evicted, name a
    // hold with `Preempt`, since no other may do that.
    let is_preemption = !victims.iter().all(yields);
    let (blamed, _) = active
        .iter()
        .max_by_key(|(hold, start)| (is_preemption && hold.reservation.has(Flag::Preempt), *start))?;
    let last_start = active.iter().map(|&(_, start)| start).max()?;
    Some((victims, Cause::Start { reservation: blamed.reservation.name.clone(), at: last_start }))
}
