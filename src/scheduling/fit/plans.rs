//! Checks that a pod delays none of the waiting pods that have room kept on a node.

use super::headroom::leaves_headroom;
use super::holds::cap;
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Kept, Plan};
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::tally::Tally;
use crate::model::reservation::Flag;
use crate::parse::time::Time;
use crate::scheduling::load::load;
use crate::scheduling::refusal::Refusal;

/// `own` must leave the room that is `kept` at each instant of its stay at which the node's load rises. A start in
/// the very second of its end counts too, since it may begin a moment later than it is judged.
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
    let timed_plan = |&Kept { plan, pod }: &Kept<'a>| {
        let owner_of = pod.inside.as_ref().and_then(|name| cluster.reservation(name));
        let timed = TimedPod::new(pod, PodState::Assumed, owner_of, plan.begins(present));
        // When a later start is tried, a plan may be over by then.
        (timed.until >= now).then_some((plan, TimedPod { until: timed.until.max(now + 1), ..timed }))
    };
    let planned: Vec<_> = kept.iter().filter_map(timed_plan).collect();
    let is_counted = |timed: &TimedPod| {
        timed.pod.uid != own.pod.uid && !kept.iter().any(|kept| kept.pod.uid == timed.pod.uid)
    };
    let others: Vec<_> = cluster.timed_pods(node_info, now).filter(is_counted).collect();
    let mut instants: Vec<_> = planned.iter().map(|(plan, _)| plan.begins(now)).collect();
    if !node_info.holds().is_empty() {
        let last_end = planned.iter().map(|(_, timed)| timed.until).fold(now, Time::max);
        instants.extend(
            node_info
                .moments(now)
                .list
                .iter()
                .map(|moment| moment.at.max(now))
                .take_while(|&at| at < last_end),
        );
    }
    instants.sort_unstable();
    instants.dedup();
    for at in instants.into_iter().take_while(|&at| at <= own.until) {
        let there: Vec<_> =
            planned.iter().filter(|(plan, timed)| plan.begins(now) <= at && at < timed.until).collect();
        let Some((latest, _)) = there.iter().max_by_key(|(plan, _)| plan.later()) else { continue };
        let others = others
            .iter()
            .filter(|timed| timed.until > at || timed.is_stuck(now))
            .chain(there.iter().map(|(_, timed)| timed));
        let holds: Vec<_> = node_info.holds().iter().filter(|hold| hold.is_open(at)).collect();
        if there.iter().any(|(_, timed)| cluster.are_kept_apart(own.pod, timed.pod, &node_info.node))
            || takes_needed_room(node_info, &own, others.clone(), &holds)
            || leaves_headroom(node_info, &own, &own.pod.amounts, others, &holds).is_err()
        {
            let is_vacancy =
                |(plan, timed): &&(&Plan, TimedPod)| plan.is_turn() && timed.pod.constraints().is_vacancy;
            if there.iter().all(is_vacancy) {
                return Err(Refusal::KeptForReplacement);
            }
            return Err(Refusal::Planned { start: latest.later().filter(|&start| start > now) });
        }
    }
    Ok(())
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
    let is_alone = |timed: &TimedPod| timed.pod.traits.exclusive;
    if with_own().any(is_alone) && present.clone().any(|timed| timed.pod.governed) {
        return true;
    }
    own.pod.amounts.iter().any(|(resource, _)| {
        let (capacity, after) = (i128::from(node_info.capacity(resource)), load(resource, with_own(), holds));
        let sum = |is_meant: &dyn Fn(&TimedPod) -> bool| {
            Tally::of(resource, with_own().filter(|timed| is_meant(timed)).map(|timed| &**timed.pod)).total
        };
        let is_over_hold = own_hold.is_some_and(|hold| {
            cap(&hold.reservation, &hold.amounts, resource)
                .is_some_and(|cap| sum(&|timed| timed.is_in(&hold.reservation.name)) > cap.into())
        });
        // A resource that the node does not list is none of its business. And an owner or a borrower adds nothing
        // to a hold's load, but still takes room that an owner may be about to use.
        capacity > 0
            && (is_over_hold
                || (after > capacity && after > load(resource, present.clone(), holds))
                || sum(&|timed| timed.state != PodState::Nominated) > capacity)
    })
}
