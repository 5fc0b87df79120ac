//! Checks that a pod delays none of the waiting pods that have room kept on a node.

use super::headroom::leaves_headroom;
use super::holds::cap;
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Kept, Plan};
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::pod::tally::Tally;
use crate::model::reservation::Flag;
use crate::parse::time::{MINUTE, Time};
use crate::scheduling::load::load;
use crate::scheduling::refusal::Refusal;

/// A waiting pod that has room kept on the node.
struct Planned<'a> {
    plan: &'a Plan,
    timed: TimedPod<'a>,
}

impl Planned<'_> {
    fn is_on_node_at(&self, at: Time, now: Time) -> bool {
        self.plan.begins(now) <= at && at < self.timed.until
    }

    fn is_turn_of_vacancy(&self) -> bool {
        self.plan.is_turn() && self.timed.pod.constraints().is_vacancy
    }
}

/// Checks that the pod `own` leaves the room that is `kept`, at each instant of its stay at which the node's load
/// rises. A planned start in the very second of the pod's end counts too, since the pod may begin a moment later than
/// it is judged.
///
/// `own` would start at `now`, which is later than the `present` if a plan is being made for it.
pub fn check<'a>(
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    own: TimedPod<'a>,
    kept: &[Kept<'a>],
    now: Time,
    present: Time,
) -> Result<(), Refusal> {
    let planned = planned_pods(cluster, kept, now, present);
    let is_counted = |timed: &TimedPod| {
        timed.pod.uid != own.pod.uid && !kept.iter().any(|kept| kept.pod.uid == timed.pod.uid)
    };
    let others: Vec<_> = cluster.timed_pods(node_info, now).filter(is_counted).collect();
    for at in times_load_rises(node_info, &planned, now) {
        if at > own.until {
            break;
        }
        let started: Vec<_> = planned.iter().filter(|planned| planned.is_on_node_at(at, now)).collect();
        let Some(latest) = started.iter().max_by_key(|planned| planned.plan.later()) else { continue };
        let staying = others.iter().filter(|timed| timed.until > at || timed.is_stuck(now));
        let on_node = staying.chain(started.iter().map(|planned| &planned.timed));
        let holds: Vec<_> = node_info.holds().iter().filter(|hold| hold.is_open(at)).collect();
        let is_in_way =
            started.iter().any(|planned| cluster.are_kept_apart(own.pod, planned.timed.pod, &node_info.node))
                || takes_needed_room(node_info, &own, on_node.clone(), &holds)
                || leaves_headroom(node_info, &own, &own.pod.amounts, on_node, &holds).is_err();
        if !is_in_way {
            continue;
        }
        if started.iter().all(|planned| planned.is_turn_of_vacancy()) {
            return Err(Refusal::KeptForReplacement);
        }
        return Err(Refusal::Planned { start: latest.plan.later().filter(|&start| start > now) });
    }
    Ok(())
}

/// The pods for which room is kept at `now` or later. When a later start is tried, some plans may be over by then.
fn planned_pods<'a>(cluster: &'a Cluster, kept: &[Kept<'a>], now: Time, present: Time) -> Vec<Planned<'a>> {
    let mut planned = Vec::new();
    for &Kept { plan, pod } in kept {
        let owner_of = pod.inside.as_ref().and_then(|name| cluster.reservation(name));
        let timed = TimedPod::new(pod, PodState::Assumed, owner_of, plan.begins(present));
        if timed.until >= now {
            planned.push(Planned { plan, timed: TimedPod { until: timed.until.max(now + 1), ..timed } });
        }
    }
    planned
}

/// When a planned pod starts or the node's active holds change, in order, until the last planned pod is gone.
fn times_load_rises(node_info: &NodeInfo, planned: &[Planned], now: Time) -> Vec<Time> {
    let mut times: Vec<_> = planned.iter().map(|planned| planned.plan.begins(now)).collect();
    if !node_info.holds().is_empty() {
        let last_end = planned.iter().map(|planned| planned.timed.until).fold(now, Time::max);
        let moments = node_info.moments(now);
        let of_holds = moments.list.iter().map(|moment| moment.at.max(now));
        times.extend(of_holds.take_while(|&at| at < last_end));
    }
    times.sort_unstable();
    times.dedup();
    times
}

/// Whether `own` would overfill the node, or its reservation there, beside the `present` pods.
fn takes_needed_room<'a>(
    node_info: &NodeInfo,
    own: &'a TimedPod<'a>,
    present: impl Iterator<Item = &'a TimedPod<'a>> + Clone,
    holds: &[&Hold],
) -> bool {
    let own_hold =
        holds.iter().find(|hold| own.is_in(&hold.reservation.name) && !hold.reservation.has(Flag::Flex));
    let with_own = || present.clone().chain([own]);
    if with_own().any(|timed| timed.pod.traits.exclusive) && present.clone().any(|timed| timed.pod.governed) {
        return true;
    }
    for (resource, _) in own.pod.amounts.iter() {
        let capacity = i128::from(node_info.capacity(resource));
        // A resource that the node does not list is not limited by the node.
        if capacity <= 0 {
            continue;
        }
        if let Some(hold) = own_hold
            && let Some(cap) = cap(&hold.reservation, &hold.amounts, resource)
        {
            let owners = with_own().filter(|timed| timed.is_in(&hold.reservation.name));
            if total_of(resource, owners) > cap.into() {
                return true;
            }
        }
        let after = load(resource, with_own(), holds);
        if after > capacity && after > load(resource, present.clone(), holds) {
            return true;
        }
        // An owner or a borrower adds nothing to a hold's load, but still takes room that an owner may be about to use.
        if total_of(resource, with_own().filter(|timed| timed.state != PodState::Nominated)) > capacity {
            return true;
        }
    }
    false
}

fn total_of<'a>(resource: &str, timed_pods: impl Iterator<Item = &'a TimedPod<'a>>) -> i128 {
    Tally::of(resource, timed_pods.map(|timed| &**timed.pod)).total
}

/// Whether the pod could borrow from a reservation on the node that is over before this kept room is needed. Such a pod
/// need not leave the room, as the reservation's idle GPUs might otherwise stand idle for days. It must if
/// it would be evicted again within a minute.
pub fn borrows_before(pod: &Pod, node_info: &NodeInfo, kept: &Kept, now: Time) -> bool {
    let lends =
        |hold: &&Hold| hold.reservation.max_start_delay.is_some_and(|delay| pod.time_to_yield() <= delay);
    let mut lenders = node_info.holds().iter().filter(lends);
    let needed_at = kept.plan.begins(now);
    pod.traits.preemptible
        && needed_at - now > pod.time_to_yield().saturating_add(MINUTE)
        && lenders.any(|hold| hold.is_open(now) && !hold.is_open(needed_at))
}
