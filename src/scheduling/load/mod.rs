//! Adds up how much of a node its pods and its holds take at one instant.
//!
//! A reservation's pods count within its hold, so the two together take whichever is more.

pub mod least;

use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::tally::Tally;
use crate::model::reservation::calendar::Moment;
use crate::model::resource_list::{ALL_SLOTS, PODS, ResourceList};
use crate::parse::Name;
use crate::parse::time::{Seconds, Time};

/// The margin between the end of an evicted pod's grace period and the start that it makes room for.
pub const EVICTION_MARGIN: Seconds = 2;

/// An eviction for a reservation's start is tried this long before its deadline, so that another pod can be
/// chosen if a PodDisruptionBudget objects.
pub const HEAD_START: Seconds = 2;

/// A hold that is active at some moment.
#[derive(Clone, Copy)]
pub(super) struct ActiveHold<'a> {
    pub hold: &'a Hold,
    /// The start of the occurrence that is active then.
    pub start: Time,
}

pub(super) fn active_holds<'a>(
    node_info: &'a NodeInfo,
    moment: &Moment,
) -> impl Iterator<Item = ActiveHold<'a>> {
    moment
        .active
        .iter()
        .map(|active| ActiveHold { hold: &node_info.holds()[active.index], start: active.start })
}

/// How much of a resource these pods and active holds take together.
///
/// A hold with `maxStartDelay` lends what its owners leave idle. Borrowers that yield within that
/// delay use the idle part first, and add to the load only what does not fit there.
///
/// A GPU that pods share counts once among a hold's owners, and once among the other pods. So an outsider
/// that shares an owner's GPU needs room outside the hold, as it may outlive the owner.
pub fn load<'a>(
    resource: &str,
    timed_pods: impl Iterator<Item = &'a TimedPod<'a>> + Clone,
    holds: &[&Hold],
) -> i128 {
    let delay = holds.iter().filter_map(|hold| hold.reservation.max_start_delay).min();
    let mut non_borrowers = Tally::new(resource);
    let mut borrowers = Tally::new(resource);
    for timed in timed_pods.clone() {
        if holds.iter().any(|hold| timed.is_in(&hold.reservation.name)) {
            continue;
        }
        if delay.is_some_and(|delay| timed.is_borrower() && timed.pod.time_to_yield() <= delay) {
            add(&mut borrowers, resource, timed);
        } else {
            add(&mut non_borrowers, resource, timed);
        }
    }
    let mut in_holds = 0;
    let mut lendable = 0;
    for hold in holds {
        let held = i128::from(hold.amounts.get(resource));
        let mut owners = Tally::new(resource);
        for timed in timed_pods.clone().filter(|timed| timed.is_in(&hold.reservation.name)) {
            add(&mut owners, resource, timed);
        }
        in_holds += held.max(owners.total);
        if hold.reservation.max_start_delay.is_some() {
            lendable += (held - owners.total).max(0);
        }
    }
    non_borrowers.total + in_holds + (borrowers.total - lendable).max(0)
}

/// An exclusive pod takes all of the node's pod slots.
fn add<'a>(tally: &mut Tally<'a>, resource: &str, timed: &TimedPod<'a>) {
    if timed.pod.traits.exclusive && resource == PODS {
        tally.total += i128::from(ALL_SLOTS);
    } else {
        tally.add(timed.pod);
    }
}

/// What is left of a capacity under a load.
pub fn left(capacity: i64, load: i128) -> i64 {
    clamped(i128::from(capacity) - load)
}

/// Clamps an amount to between zero and `i64::MAX`.
pub fn clamped(amount: i128) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

/// By how much these pods and holds exceed the node's capacity, for each resource that the holds have.
pub fn excess<'a>(
    node_info: &NodeInfo,
    timed_pods: impl Iterator<Item = &'a TimedPod<'a>> + Clone,
    holds: &[&Hold],
) -> ResourceList {
    let held: ResourceList = holds.iter().map(|hold| &hold.amounts).sum();
    let over = |(resource, _): (&Name, i64)| {
        let capacity = node_info.lasting(resource);
        // If the node has lost all devices of this kind, no eviction would get an owner one.
        let over = clamped(load(resource, timed_pods.clone(), holds) - i128::from(capacity));
        if capacity > 0 { Some((resource.clone(), over)) } else { None }
    };
    held.iter().filter_map(over).collect()
}
