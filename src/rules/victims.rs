//! Chooses as few pods as possible to evict.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use super::fit::Applicant;
use super::load::Seat;
use super::pod::Pod;
use super::site::{Site, Tenancy};
use super::{Amounts, Cluster};
use crate::grammar::Name;
use crate::grammar::time::Time;

/// Pods whose eviction a PodDisruptionBudget has refused, by UID. Their equals go first.
pub type Shielded = HashSet<Name>;

pub const CRITICAL_CLASSES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];
/// The lower of their priorities. No other class may have half as much.
pub const CRITICAL: i32 = 2_000_000_000;

/// What we sign to vouch for a DaemonSet.
pub fn vouched_text(namespace: &str, name: &str) -> String {
    format!("DaemonSet {namespace}/{name}")
}

/// The fewest of `candidates` that are `enough`, or `None` if all together are not.
///
/// Pods that are leaving anyway by `at` go first, then outsiders, then preemptible ones, then by priority. Among
/// equals, those that free the most of what is `wanted` go first, and then the youngest.
pub fn choose<'a>(
    mut candidates: Vec<Seat<'a>>,
    at: Time,
    wanted: &Amounts,
    shielded: &Shielded,
    enough: impl Fn(&[Seat<'a>]) -> bool,
) -> Option<Vec<Seat<'a>>> {
    if !enough(&candidates) {
        return None;
    }
    let class = |seat: &Seat| {
        (
            seat.due > at,
            seat.member_of.is_some(),
            !seat.pod.traits.preemptible,
            seat.pod.priority,
            shielded.contains(&seat.pod.uid),
        )
    };
    let worth = |seat: &Seat| -> i128 {
        let part = |(resource, amount): (&Name, i64)| {
            i128::from(seat.pod.amounts.get(resource).min(amount)) * 1000 / i128::from(amount)
        };
        wanted.iter().map(part).sum()
    };
    candidates.sort_by_key(|seat| {
        (class(seat), Reverse((seat.pod.started, seat.pod.created, seat.pod.name.clone())))
    });
    let mut chosen = Vec::new();
    while !enough(&chosen) {
        let equals = candidates.iter().take_while(|seat| class(seat) == class(&candidates[0])).count();
        let finishes = |index: &usize| enough(&[&chosen[..], &[candidates[*index]]].concat());
        let next = (0..equals)
            .find(finishes)
            .or_else(|| (0..equals).min_by_key(|&index| Reverse(worth(&candidates[index]))))?;
        chosen.push(candidates.remove(next));
    }
    for index in (0..chosen.len()).rev() {
        let spared = chosen.remove(index);
        if !enough(&chosen) {
            chosen.insert(index, spared);
        }
    }
    Some(chosen)
}

/// Whether Kubernetes' priority preemption may take this pod's place for the applicant. Only a
/// fellow owner may displace an owner.
pub fn may_preempt(applicant: &Pod, victim: &Seat) -> bool {
    let named = applicant.wishes().reservation.as_deref();
    victim.pod.priority < applicant.priority
        && (victim.member_of.is_none() || named.is_some_and(|name| victim.is_in(name)))
}

/// Whether the node has a pod that this one may preempt.
pub fn is_any_on(cluster: &Cluster, pod: &Pod, site: &Site, now: Time) -> bool {
    site.tenants().iter().any(|tenant| tenant.pod.priority < pod.priority)
        && cluster.seats(site, now).any(|seat| may_preempt(pod, &seat))
}

/// The pods to evict so that the applicant can start on this node. None are needed if enough are
/// already terminating.
pub fn make_room(
    cluster: &Cluster,
    applicant: &Applicant,
    site: &Site,
    now: Time,
    shielded: &Shielded,
    eligible: impl Fn(&Seat) -> bool,
) -> Option<Vec<Arc<Pod>>> {
    let staying =
        |seat: &Seat| seat.tenancy == Tenancy::Bound && seat.pod.governed && seat.pod.leaving_by.is_none();
    let candidates = cluster.seats(site, now).filter(|seat| staying(seat) && eligible(seat)).collect();
    let enough = |victims: &[Seat]| {
        let is_victim = |pod: &Pod| victims.iter().any(|victim| victim.pod.uid == pod.uid);
        let cleared = site.without(|pod| cluster.leaves_soon(pod, now) || is_victim(pod));
        // Room that is being made for another pod is not this one's.
        applicant.could_start_on(&cleared.with_nominees_present())
    };
    let victims = choose(candidates, now, &applicant.pod().amounts, shielded, enough)?;
    Some(victims.iter().map(|seat| seat.pod.clone()).collect())
}
