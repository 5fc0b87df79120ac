//! Chooses the pods that must leave a node so that its reservations can start.

use super::cause::Cause;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::Flag;
use crate::model::reservation::calendar::Moment;
use crate::model::reservation::demand::Amount;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::displaced::Owners;
use crate::scheduling::load::{ActiveHold, active_holds, excess};
use crate::scheduling::victims::{self, PdbProtected};

/// Chooses the pods to evict so that the holds that are active at one moment get their capacity, and says
/// which reservation is the cause. Returns `None` if the node has room for the holds already.
pub fn clear<'a>(
    cluster: &Cluster,
    node_info: &NodeInfo,
    timed_pods: &[TimedPod<'a>],
    moment: &Moment,
    now: Time,
    pdb_protected: &PdbProtected,
) -> Option<(Vec<TimedPod<'a>>, Cause)> {
    let at = moment.at.max(now);
    let active = holds_to_serve(node_info, moment);
    let holds: Vec<_> =
        active.iter().map(|active| usable_part(cluster, node_info, active.hold, at, now)).collect();
    let holds: Vec<&Hold> = holds.iter().collect();
    let present: Vec<_> =
        timed_pods.iter().filter(|timed| timed.until > at).map(|timed| timed.as_of(at)).collect();
    let excess_without = |gone: &[TimedPod], holds: &[&Hold]| {
        let staying = present.iter().filter(|timed| !gone.iter().any(|gone| gone.pod.uid == timed.pod.uid));
        excess(node_info, staying, holds)
    };
    let mut wanted = excess_without(&[], &holds);
    if wanted.is_empty() {
        return None;
    }
    let (preempting, not_preempting): (Vec<&Hold>, Vec<&Hold>) =
        holds.iter().partition(|hold| preempts(hold));
    let may_be_preempted = |timed: &TimedPod| {
        preempting.iter().any(|hold| may_preempt(hold, timed))
            && timed.pod.deletion_timestamp.is_none()
            && cluster.may_be_victim(timed)
    };
    let yielding: Vec<_> = present.iter().copied().filter(|timed| must_yield(timed, at)).collect();
    let candidates: Vec<_> =
        present.iter().copied().filter(|timed| must_yield(timed, at) || may_be_preempted(timed)).collect();
    // We accept the excess that no eviction could remove. A hold that does not preempt also accepts the excess
    // that ordinary pods cause.
    let mut tolerated = excess_without(&candidates, &holds);
    tolerated.raise_to(&excess_without(&yielding, &not_preempting));
    let is_enough = |gone: &[TimedPod]| tolerated.covers(&excess_without(gone, &holds));
    wanted.subtract(&tolerated);
    let victims =
        victims::choose_pods(cluster, candidates, at, &wanted, pdb_protected, is_enough).unwrap_or_default();
    let cause = cause_of(&victims, &active, at)?;
    Some((victims, cause))
}

fn preempts(hold: &Hold) -> bool {
    hold.reservation.has(Flag::Preempt) || hold.reservation.evicts_latecomers()
}

/// Without `Preempt`, a hold takes room only from a latecomer: a pod with no time limit that began after it was booked.
fn may_preempt(hold: &Hold, timed: &TimedPod) -> bool {
    let began_later = timed.pod.started.is_none_or(|started| started >= hold.assignment.booked_at);
    hold.reservation.has(Flag::Preempt) || (timed.pod.limit == NEVER && began_later)
}

/// The holds that need their capacity at this moment. No owner of another reservation can start on a node that is
/// wholly under maintenance, so only the maintenance counts then.
fn holds_to_serve<'a>(node_info: &'a NodeInfo, moment: &Moment) -> Vec<ActiveHold<'a>> {
    let mut holds: Vec<_> = active_holds(node_info, moment).collect();
    let is_maintenance = |active: &ActiveHold| active.hold.reservation.has(Flag::Maint);
    let takes_whole_node = |active: &ActiveHold| active.hold.assignment.demand.amount == Amount::WholeNodes;
    if holds.iter().any(|active| is_maintenance(active) && takes_whole_node(active)) {
        holds.retain(is_maintenance);
    }
    holds
}

/// The hold less what displaced owners still use elsewhere at `at`, so that no pod is evicted for capacity that no
/// owner could take.
fn usable_part(cluster: &Cluster, node_info: &NodeInfo, hold: &Hold, at: Time, now: Time) -> Hold {
    match Owners::of(cluster, hold, now) {
        Some(owners) => Hold { amounts: owners.usable(node_info, at), ..hold.clone() },
        None => hold.clone(),
    }
}

/// Whether any hold may evict the pod, even without `Preempt`: the pod is a borrower, or its own reservation is over by
/// `at`.
fn must_yield(timed: &TimedPod, at: Time) -> bool {
    timed.pod.deletion_timestamp.is_none() && (timed.is_borrower() || timed.due <= at)
}

/// Names the hold that starts last, since it causes the shortage. But if an ordinary pod is evicted, it names a hold
/// that preempts, since no other may do that.
fn cause_of(victims: &[TimedPod], holds: &[ActiveHold], at: Time) -> Option<Cause> {
    let is_preemption = !victims.iter().all(|victim| must_yield(victim, at));
    let blamed = holds.iter().max_by_key(|active| (is_preemption && preempts(active.hold), active.start))?;
    let last_start = holds.iter().map(|active| active.start).max()?;
    Some(Cause::Start { reservation: blamed.hold.reservation.name.clone(), at: last_start })
}
