//! Each eviction for another's sake helps someone.

use super::history::{GPU, Pod, amount};
use super::timeline::{Spell, Timeline, between};
use super::victims::{RECALL, RECLAIM};
use super::view::View;
use super::{Report, Tolerances};

/// A booking may hold its share for so long after its status says that it has ended.
const OVERRUN: f64 = 3.0;

/// `why` is the message of the operator's Event.
pub fn check(view: &View, timeline: &Timeline, victim: &str, why: &str, report: &mut Report) {
    let Some(leaving) = leaving(&timeline.pods[victim]) else { return };
    let (at, pod, node) = (leaving.from, leaving.was, leaving.was.node.as_deref().unwrap());
    let reservation = why.split_once("reservation ").and_then(|(_, rest)| rest.split(' ').next());
    // A GpuBooking is called `namespace/name`.
    let reservation = reservation.and_then(|key| key.rsplit('/').next());
    let helped = if why.contains(RECALL) {
        let stays_open = reservation.is_some_and(|name| is_steady(timeline, name, at));
        lets_in(timeline, node, at, stays_open, |other| other.named.as_deref() == reservation)
    } else if why.contains("needs its place") || why.contains("needs its part of their limit") {
        let is_rival = |other: &Pod| {
            other.node == pod.node
                || why.contains("limit")
                || leave_together(timeline, node, at).any(|victim| may_share_a_limit(view, victim, other))
        };
        let is_excused =
            lets_one_ahead_start(timeline, pod, at, is_rival) || another_gang_loses_a_pod(timeline, pod, at);
        let must_start = has_steady_bookings(timeline, node, at) && !is_excused;
        lets_in(timeline, node, at, must_start, |other| other.priority > pod.priority)
    } else if why.contains(RECLAIM) {
        let quota =
            why.split_once("GpuQuota ").and_then(|(_, rest)| view.quotas.get(rest.split(' ').next()?));
        let is_meant = |other: &Pod| quota.is_some_and(|quota| view.is_in(&other.namespace, quota));
        let is_excused = lets_one_ahead_start(timeline, pod, at, |_| true)
            || another_gang_loses_a_pod(timeline, pod, at)
            || guarantees_shrink(timeline, at, at + pod.grace as f64);
        lets_in(timeline, node, at, has_steady_bookings(timeline, node, at) && !is_excused, is_meant)
    } else if let Some((_, start)) = why.split_once("needs its resources from ") {
        was_in_the_way(timeline, pod, node, at, start.parse::<jiff::Timestamp>().unwrap().as_second() as f64)
    } else {
        return;
    };
    report.check("useful eviction", helped, || format!("{victim} left {node} at {at:.1} for nothing: {why}"));
}

/// The pods that begin to leave the node at this time.
fn leave_together<'a>(timeline: &Timeline<'a>, node: &str, at: f64) -> impl Iterator<Item = &'a Pod> {
    let leavings = timeline.pods.values().filter_map(|spells| leaving(spells));
    leavings
        .filter(move |spell| spell.from == at && spell.was.node.as_deref() == Some(node))
        .map(|spell| spell.was)
}

/// The spell in which a pod begins to leave.
fn leaving<'s, 'a>(spells: &'s [Spell<'a, Pod>]) -> Option<&'s Spell<'a, Pod>> {
    spells.iter().find(|spell| spell.was.leaving_by.is_some()).or(spells.last())
}

fn may_share_a_limit(view: &View, pod: &Pod, other: &Pod) -> bool {
    other.namespace == pod.namespace
        || other.user == pod.user
        || view.policies_of(pod).any(|policy| !policy.caps.is_empty() && policy.share_a_pool(pod, other))
}

/// What the victim frees, on its node and under its limits, goes first to those that are ahead of the pod for which it
/// was evicted: an owner, another urgent pod, or a gang's replacement or launcher.
fn lets_one_ahead_start(timeline: &Timeline, victim: &Pod, at: f64, is_rival: impl Fn(&Pod) -> bool) -> bool {
    let until = at + victim.grace as f64 + timeline.tolerances.longest_wait;
    let pods = || timeline.pods.values().flat_map(|spells| between(spells, at, until));
    let is_replacement = |pod: &Pod| {
        pods().any(|other| other.is_fellow_of(pod) && other.node.is_some() && other.bound_at < at)
    };
    let is_launcher = |pod: &Pod| {
        pod.load.gpu == 0
            && pods().any(|other| other.is_fellow_of(pod) && other.node.is_some() && other.load.gpu > 0)
    };
    let is_ahead = |pod: &Pod| {
        pod.named.is_some() || pod.priority > victim.priority || is_replacement(pod) || is_launcher(pod)
    };
    pods().any(|pod| pod.node.is_some() && pod.bound_at >= at && is_ahead(pod) && is_rival(pod))
}

/// A gang that loses a pod just then has room kept for its replacement, ahead of all.
fn another_gang_loses_a_pod(timeline: &Timeline, victim: &Pod, at: f64) -> bool {
    let Tolerances { lag, .. } = timeline.tolerances;
    let is_lost = |pod: &Pod| pod.leaving_by.is_some() || (pod.is_finished && !pod.has_succeeded);
    let mut lost = timeline.pods.values().filter_map(|spells| spells.iter().find(|spell| is_lost(spell.was)));
    lost.any(|spell| {
        spell.was.gang.is_some()
            && !spell.was.is_fellow_of(victim)
            && spell.was.node.is_some()
            && (spell.from - at).abs() <= lag
    })
}

/// Whether a node fails between these times. The team may then be guaranteed less than it has reclaimed for.
fn guarantees_shrink(timeline: &Timeline, from: f64, until: f64) -> bool {
    timeline.nodes.values().any(|spells| {
        let mut once_open = between(spells, from, until).skip_while(|node| !node.is_open);
        once_open.any(|node| !node.is_open)
    })
}

/// Whether a booking stays open and as it is for long enough to let an owner in.
fn is_steady(timeline: &Timeline, name: &str, at: f64) -> bool {
    let Tolerances { lag, longest_wait, .. } = timeline.tolerances;
    let spells = &timeline.bookings[name];
    let mut forms = between(spells, at - lag, at + longest_wait);
    let first = forms.next();
    first.is_some_and(|first| first.is_open(at + longest_wait) && forms.all(|form| form == first))
        && spells.iter().any(|spell| spell.until > at + longest_wait)
}

/// Whether no booking comes to the node, or opens there, while a pod might be let in.
fn has_steady_bookings(timeline: &Timeline, node: &str, at: f64) -> bool {
    let Tolerances { lag, longest_wait, .. } = timeline.tolerances;
    timeline.bookings.iter().all(|(name, spells)| {
        let mut forms = between(spells, at - lag, at + longest_wait);
        !forms.any(|form| form.shares.contains_key(node)) || is_steady(timeline, name, at)
    })
}

/// A pod that could start was waiting. If it `must_start` and nothing else happens, it does.
fn lets_in(
    timeline: &Timeline,
    node: &str,
    at: f64,
    must_start: bool,
    is_meant: impl Fn(&Pod) -> bool,
) -> bool {
    let Tolerances { lag, longest_wait, .. } = timeline.tolerances;
    // The pod may have to wait for the longest grace period among the victims.
    let leaving = timeline.pods.values().flat_map(|spells| between(spells, at, at + lag));
    let last_gone = leaving.filter_map(|pod| pod.leaving_by).fold(at, f64::max);
    // An owner whose reservation ends by then is evicted only at that end, and has its grace period too.
    let by_then = timeline.pods.values().flat_map(|spells| between(spells, at, last_gone + lag));
    let ends_by_then = |name: &str| {
        between(&timeline.bookings[name], at, at).any(|booking| (at..=last_gone + lag).contains(&booking.end))
    };
    let owners = by_then.filter(|pod| pod.inside.as_deref().is_some_and(ends_by_then));
    let last_gone = owners.filter_map(|pod| pod.leaving_by).fold(last_gone, f64::max);
    let longest_wait = longest_wait.max(last_gone - at + 2.0 * lag);
    let (from, until) = (at - lag, at + longest_wait);
    let is_calm = between(&timeline.nodes[node], from, until).all(|node| node.is_open)
        && !timeline.gaps.iter().any(|gap| gap.is_near(at, longest_wait, lag));
    let waits = |pod: &Pod| pod.node.is_none() && !pod.is_stuck && is_meant(pod);
    let mut waiting = timeline.pods.values().filter(|spells| between(spells, from, at).any(waits));
    waiting.any(|spells| !(must_start && is_calm && between(spells, until, until).any(waits)))
}

/// The node could not hold its pods beside the bookings that are open at the `start`.
fn was_in_the_way(timeline: &Timeline, victim: &Pod, node: &str, at: f64, start: f64) -> bool {
    let lag = timeline.tolerances.lag;
    let has = &timeline.nodes[node].last().unwrap().was.has;
    let is_here = |pod: &&Pod| pod.node.as_deref() == Some(node) && !pod.is_finished;
    let pods = timeline.pods.values().filter_map(|spells| between(spells, at - lag, at).find(is_here));
    let is_short_of = |resource: &str| {
        let (mut owed, mut held) = (pods.clone().map(|pod| pod.asks(resource)).sum::<i64>(), 0);
        for (name, spells) in &timeline.bookings {
            let forms = between(spells, at - lag - OVERRUN, at + lag);
            let open = forms.filter(|form| form.start <= start.max(at) && start < form.end + OVERRUN);
            let hold = open.map(|form| form.holds(node, resource)).max().unwrap_or(0);
            let owners = pods.clone().filter(|pod| pod.inside.as_deref() == Some(name));
            owed += (hold - owners.map(|pod| pod.asks(resource)).sum::<i64>()).max(0);
            held += hold;
        }
        held > 0 && (victim.is_exclusive || (victim.asks(resource) > 0 && owed > amount(has, resource)))
    };
    [GPU, "cpu", "memory"].into_iter().chain(victim.resources()).any(is_short_of)
}
