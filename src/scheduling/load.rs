//! Adds up what a node owes at one instant, to its pods and to its holds.
//!
//! A reservation's pods count within its hold, so the two together take whichever is more.

use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::resource_list::{ALL_SLOTS, PODS, ResourceList};
use crate::parse::Name;
use crate::parse::time::Seconds;

/// Slack between a grace period's end and the start that it makes way for.
pub const EVICTION_MARGIN: Seconds = 2;

/// An eviction for a start is tried so long before its deadline, so that another pod can be
/// chosen if a disruption budget objects.
pub const HEAD_START: Seconds = 2;

/// How much of a resource these pods and active holds take together. What a hold leaves idle may
/// be lent to borrowers, if it lends and they can leave fast enough.
pub fn load<'a>(
    resource: &str,
    timed_pods: impl Iterator<Item = &'a TimedPod<'a>> + Clone,
    holds: &[&Hold],
) -> i128 {
    let amount = |timed: &TimedPod| {
        i128::from(if timed.pod.traits.exclusive && resource == PODS {
            ALL_SLOTS
        } else {
            timed.pod.amounts.get(resource)
        })
    };
    let delay = holds.iter().filter_map(|hold| hold.reservation.max_start_delay).min();
    let (mut firm, mut lent) = (0, 0);
    for timed in
        timed_pods.clone().filter(|timed| !holds.iter().any(|hold| timed.is_in(&hold.reservation.name)))
    {
        match delay {
            Some(delay) if timed.is_borrower() && timed.pod.grace <= delay => lent += amount(timed),
            _ => firm += amount(timed),
        }
    }
    for hold in holds {
        let held = i128::from(hold.amounts.get(resource));
        let used: i128 =
            timed_pods.clone().filter(|timed| timed.is_in(&hold.reservation.name)).map(amount).sum();
        firm += held.max(used);
        if hold.reservation.max_start_delay.is_some() {
            lent -= (held - used).max(0);
        }
    }
    firm + lent.max(0)
}

/// What is left of a capacity under a load.
pub fn left(capacity: i64, load: i128) -> i64 {
    clamped(i128::from(capacity) - load)
}

/// An amount that is never below zero.
pub fn clamped(amount: i128) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

/// How far these pods and holds are over the node's capacity, in what the holds have.
pub fn excess<'a>(
    node_info: &NodeInfo,
    timed_pods: impl Iterator<Item = &'a TimedPod<'a>> + Clone,
    holds: &[&Hold],
) -> ResourceList {
    let held: ResourceList = holds.iter().map(|hold| &hold.amounts).sum();
    let over = |(resource, _): (&Name, i64)| {
        let capacity = node_info.lasting(resource);
        // Where a node has none of a device left, no eviction would give an owner one.
        let over = clamped(load(resource, timed_pods.clone(), holds) - i128::from(capacity));
        (capacity > 0).then(|| (resource.clone(), over))
    };
    held.iter().filter_map(over).collect()
}
