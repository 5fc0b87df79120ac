//! Finds the reservations and the running pods that conflict with maintenance.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::reservation::assignment::Assignment;
use crate::model::reservation::{Flag, Reservation};
use crate::parse::time::{self, Time};
use crate::parse::{Name, listed};
use crate::scheduling::load::excess;

/// For a maintenance reservation, the reservations that lose capacity to it. For any other reservation, the
/// maintenance that it loses capacity to. Each comes with the first time that this happens.
pub fn clashes(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    now: Time,
) -> BTreeMap<Name, Time> {
    let is_of_other_kind = |hold: &Hold| hold.reservation.has(Flag::Maint) != reservation.has(Flag::Maint);
    let mut found = BTreeMap::<Name, Time>::new();
    for node_info in cluster.nodes_of(assignment) {
        if !node_info.holds().iter().any(is_of_other_kind) {
            continue;
        }
        for moment in &node_info.moments(now).list {
            let active: Vec<_> =
                moment.active.iter().map(|active| &node_info.holds()[active.index]).collect();
            if !active.iter().any(|hold| hold.reservation.name == reservation.name) {
                continue;
            }
            let at = moment.at.max(now);
            for other in active.iter().filter(|hold| is_of_other_kind(hold)) {
                let name = &other.reservation.name;
                let is_earliest = found.get(name).is_none_or(|&known| at < known);
                if is_earliest && !excess(node_info, [].iter(), &active).is_empty() {
                    found.insert(name.clone(), at);
                }
            }
        }
    }
    found
}

/// Formats clashes as `a from 2027-01-04T09:00:00Z, b now`.
pub fn show(clashes: &BTreeMap<Name, Time>, now: Time) -> String {
    let when = |at: Time| if at > now { format!("from {}", time::show(at)) } else { "now".into() };
    listed(clashes.iter().map(|(name, &at)| format!("{name} {}", when(at))))
}

/// The pods that will still be in the way of the maintenance hold `own` at `start`.
pub fn pods_in_the_way<'a>(
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    own: &Hold,
    start: Time,
    now: Time,
) -> Vec<&'a Arc<Pod>> {
    let may_preempt = own.reservation.has(Flag::Preempt);
    let will_be_evicted = |timed: &TimedPod| {
        start > now && (timed.is_borrower() || (may_preempt && cluster.may_be_victim(timed)))
    };
    let timed_pods: Vec<_> = cluster
        .timed_pods(node_info, now)
        .filter(|timed| timed.state == PodState::Bound && timed.until > start.max(now))
        .filter(|timed| !will_be_evicted(timed))
        .collect();
    let overcommitted = excess(node_info, timed_pods.iter(), &[own]);
    let in_the_way = timed_pods.iter().filter(|timed| {
        timed.pod.governed
            && !timed.is_in(&own.reservation.name)
            && overcommitted.iter().any(|(resource, _)| timed.pod.amounts.has(resource))
    });
    in_the_way.map(|timed| timed.pod).collect()
}
