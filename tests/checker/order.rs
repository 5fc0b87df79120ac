//! No pod takes what one ahead of it could have used, and a gang starts whole.

use super::history::Pod;
use super::timeline::{Timeline, between};
use super::view::View;
use super::{Report, Tolerances};

/// A turn lapses if the scheduler has not tried the pod in so many seconds.
const TURN: f64 = 5.0;

/// Judges a pod that has just been bound.
pub fn check(view: &View, timeline: &Timeline, pod: &Pod, report: &mut Report) {
    let Tolerances { lag, turn, promises, .. } = view.tolerances;
    let is_calm = !timeline.gaps.iter().any(|gap| gap.is_near(view.at, turn, gap.handover));
    let still_waits = |other: &Pod| {
        let later = view.at + turn;
        between(&timeline.pods[other.name.as_str()], later, later).any(|then| then.node.is_none())
    };
    // With replacements and launchers, it takes the rule `whole gang` to tell who should have started.
    if let Some((gang, size)) = &pod.gang
        && promises.is_none()
    {
        let members = || timeline.pods.values().filter(|spells| spells[0].was.gang == pod.gang);
        let made = members().filter(|spells| spells[0].from <= view.at).count();
        report.check("gang", made >= *size, || format!("{} is bound with {made} of {size} made", pod.name));
        let left = view.pods.values().find(|other| other.gang == pod.gang && still_waits(other));
        report.check("gang", left.is_none() || !is_calm, || format!("{gang} is partly bound at {}", view.at));
    }
    if !pod.is_plain || pod.is_forced || !is_calm {
        return;
    }
    let is_ahead = |other: &&&Pod| {
        other.is_plain
            && !other.is_forced
            && other.node.is_none()
            && other.created + lag < view.at
            && (other.priority, -other.queued_since) > (pod.priority, -pod.queued_since)
            && other.asks_no_more_than(pod)
    };
    let passed = view
        .pods
        .values()
        .filter(is_ahead)
        .filter(|other| !reclaim_side_by_side(view, timeline, pod, other))
        .find(|other| still_waits(other) && !had_own_turn(timeline, other, view.at));
    report.check("order", passed.is_none(), || {
        format!("{} passed {} at {}", pod.name, passed.unwrap().name, view.at)
    });
}

/// Whether a victim has just left the pod's node, and one is leaving another node for which `other` has a plan. Where
/// there are teams, each keeps the room that was made for it.
fn reclaim_side_by_side(view: &View, timeline: &Timeline, pod: &Pod, other: &Pod) -> bool {
    let has_victim = |node: &str| {
        let since = view.at - view.tolerances.lag;
        let mut just_now = timeline.pods.values().flat_map(|spells| between(spells, since, view.at));
        just_now
            .any(|pod| pod.node.as_deref() == Some(node) && pod.is_preemptible && pod.leaving_by.is_some())
    };
    let Some(plan) = view.plans.iter().find(|plan| plan.pod == other.name) else { return false };
    !view.quotas.is_empty()
        && pod.node.as_deref().is_some_and(|node| node != plan.node && has_victim(node))
        && has_victim(&plan.node)
}

/// Whether the pod had a turn of its own at that time, and the scheduler tried it before that could lapse. It then
/// lost other room than that of the pod behind it, as when its node fails.
fn had_own_turn(timeline: &Timeline, pod: &Pod, at: f64) -> bool {
    let Tolerances { lag, promises, .. } = timeline.tolerances;
    let spells = &timeline.pods[pod.name.as_str()];
    let was_tried = |woken: &Pod| {
        let Some(woken_at) = woken.woken_at.filter(|woken_at| (woken_at - at).abs() <= lag) else {
            return false;
        };
        between(spells, at, woken_at + TURN)
            .any(|later| later.woken_at == woken.woken_at && later.scheduler_said != woken.scheduler_said)
    };
    // The simulator's scheduler tries a pod in the instant of its turn.
    promises.is_none() && between(spells, at, at + lag).any(was_tried)
}
