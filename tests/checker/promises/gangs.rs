//! A gang is one job: it starts whole, keeps a lost member's room, is mended or evicted, and is evicted whole.

use super::nodes::Host;
use super::snapshot::Snapshot;
use super::workload::{Role, Workload};
use super::{Memory, QUARTER_HOUR, Suspicion, weigh};
use crate::checker::Report;
use crate::checker::history::{Change, Pod};
use crate::checker::timeline::{Timeline, between};
use crate::checker::view::View;

/// A member with a node that failed, or began to be deleted.
#[derive(Clone, Copy)]
pub struct Loss<'a> {
    pub pod: &'a Pod,
    pub at: f64,
}

impl Loss<'_> {
    /// Whether it came once the pod or a fellow that still runs had reached its time limit.
    fn is_time_out(&self, running: &[&Pod]) -> bool {
        let mut pods = running.iter().copied().chain([self.pod]);
        pods.any(|pod| pod.limit.is_some_and(|limit| pod.bound_at + limit <= self.at))
    }
}

pub struct Gang<'a> {
    pub size: usize,
    /// The members that have a node, and are not being deleted.
    pub running: Vec<&'a Pod>,
    /// Those that would be among them, had the gang not lost a pod to its time limit since they started.
    outlasting: Vec<&'a Pod>,
    /// The oldest comes first.
    pub waiting: Vec<&'a Pod>,
    /// Those of an earlier run under the same name do not count.
    pub succeeded: usize,
    /// How many of the members that run or have succeeded have no GPUs, if one with GPUs was lost. The operator
    /// may or may not count such a launcher in its place.
    pub stand_ins: usize,
    /// The members that it has lost, while it runs and may not be whole. The latest comes last.
    pub losses: Vec<Loss<'a>>,
    /// The members whose room may be kept. Of those that were lost at once, it may be any.
    pub lost: Vec<&'a Pod>,
    /// When it last lost any member.
    last_loss: f64,
}

impl<'a> Gang<'a> {
    /// `members` are those that are not finished.
    pub fn of(view: &View<'a>, memory: &Memory<'a>, members: &[&'a Pod]) -> Self {
        let newest = members.iter().max_by(|a, b| a.created.total_cmp(&b.created)).unwrap();
        let is_of_this_run = |pod: &Pod| pod.is_fellow_of(newest) && pod.controller == newest.controller;
        let staying = members.iter().copied().filter(|pod| pod.leaving_by.is_none());
        let (mut running, mut waiting): (Vec<_>, Vec<_>) = staying.partition(|pod| pod.node.is_some());
        waiting.sort_by(|a, b| a.queued_since.total_cmp(&b.queued_since));
        let succeeded =
            view.ended.iter().map(|ended| ended.pod).filter(|pod| pod.has_succeeded && is_of_this_run(pod));
        let mut losses =
            Vec::from_iter(memory.losses.iter().copied().filter(|loss| is_of_this_run(loss.pod)));
        let last_loss = losses.last().map_or(0.0, |loss| loss.at);
        let size = newest.gang.as_ref().unwrap().1;
        let mut outlasting = Vec::new();
        let is_short =
            running.iter().filter(|pod| pod.load.gpu > 0).count() + succeeded.clone().count() < size;
        let time_out = losses.iter().rfind(|loss| loss.is_time_out(&running)).map(|loss| loss.at);
        if is_short && let Some(end) = time_out {
            (outlasting, running) =
                running.into_iter().partition(|pod| pod.load.gpu > 0 && pod.bound_at < end);
        }
        let mut stand_ins = 0;
        if losses.iter().any(|loss| loss.pod.load.gpu > 0) {
            stand_ins =
                succeeded.clone().chain(running.iter().copied()).filter(|pod| pod.load.gpu == 0).count();
            losses.retain(|loss| loss.pod.load.gpu > 0);
        }
        let mut gang = Self {
            size,
            running,
            outlasting,
            waiting,
            succeeded: succeeded.count(),
            stand_ins,
            losses,
            lost: Vec::new(),
            last_loss,
        };
        let kept = if gang.running.is_empty() { 0 } else { gang.most_missing() };
        let replaced = gang.losses.len().saturating_sub(kept);
        let since = gang.losses.get(replaced).map_or(f64::INFINITY, |loss| loss.at);
        gang.lost = gang.losses.iter().filter(|loss| loss.at >= since).map(|loss| loss.pod).collect();
        gang.losses.drain(..replaced);
        gang
    }

    pub fn missing(&self) -> usize {
        self.size.saturating_sub(self.running.len() + self.succeeded)
    }

    fn most_missing(&self) -> usize {
        (self.size + self.stand_ins).saturating_sub(self.running.len() + self.succeeded)
    }

    fn is_short(&self) -> bool {
        !self.running.is_empty() && self.missing() > 0
    }

    /// Whether it idles GPUs for a missing pod. A launcher that is left alone idles none, so its workers wait like a
    /// new gang.
    fn is_stalled(&self) -> bool {
        self.is_short() && self.running.iter().any(|pod| pod.load.gpu > 0)
    }

    pub fn workloads(&self) -> Vec<Workload<'a>> {
        let has_choice =
            self.missing() < self.waiting.len() && (self.missing() > 0 || self.running.is_empty());
        let is_left_over = |pod: &&Pod| pod.load.gpu == 0 && pod.created <= self.last_loss;
        let has_choice = has_choice || (self.missing() > 0 && self.waiting.iter().any(is_left_over));
        if !self.waiting.is_empty() && (has_choice || self.most_missing() > self.missing()) {
            return vec![Workload { pods: self.waiting.clone(), role: Role::Unclear }];
        }
        if self.missing() == 0 {
            return self.waiting.iter().map(|&pod| Workload { pods: vec![pod], role: Role::Extra }).collect();
        }
        let role = if self.running.is_empty() { Role::New } else { Role::Replacement };
        Vec::from_iter(self.waiting.get(..self.missing()).map(|pods| Workload { pods: pods.to_vec(), role }))
    }

    fn end(&self) -> f64 {
        self.running.iter().map(|pod| pod.gone_by()).fold(0.0, f64::max)
    }
}

pub fn is_new_loss(losses: &[Loss], change: &Change, pod: &Pod) -> bool {
    let is_over = change.is_gone || pod.is_finished || pod.leaving_by.is_some();
    let is_lost = is_over && pod.gang.is_some() && pod.node.is_some() && !pod.has_succeeded;
    is_lost && losses.iter().all(|loss| loss.pod.name != pod.name)
}

pub fn suspect(snapshot: &Snapshot, report: &mut Report) -> Vec<Suspicion> {
    let mut suspicions = Vec::new();
    // One that has reached its own time limit is being stopped by its kubelet.
    let outlasting = snapshot.gangs.iter().flat_map(|gang| &gang.outlasting);
    for pod in outlasting.filter(|pod| snapshot.at < pod.due()) {
        let story = format!("{} runs on, although a fellow has reached its time limit", pod.name);
        let outlasts = weigh(report, "gang repair", &pod.name, Some(story));
        suspicions.extend(outlasts.map(|suspicion| Suspicion { allowed: QUARTER_HOUR, ..suspicion }));
    }
    for gang in snapshot.gangs.iter().filter(|gang| !gang.running.is_empty()) {
        let last = gang.running.iter().max_by(|a, b| a.bound_at.total_cmp(&b.bound_at)).unwrap();
        let name = &last.name;
        let mut partly_started = None;
        let mut unmended = None;
        let first_start = gang.running.iter().map(|pod| pod.bound_at).fold(f64::INFINITY, f64::min);
        if gang.is_short() && gang.last_loss < first_start {
            // A launcher may have joined workers that have succeeded since.
            let is_left_alone = !gang.is_stalled() && gang.succeeded > 0;
            partly_started = (!is_left_alone).then(|| {
                format!("{name} has started, and its gang lacks {} of {}", gang.missing(), gang.size)
            });
        } else if let Some(loss) = gang.losses.first()
            && gang.is_short()
        {
            unmended = Some(format!("{name} runs on without its fellow {}", loss.pod.name));
        }
        suspicions.extend(weigh(report, "whole gang", name, partly_started));
        let unmended = weigh(report, "gang repair", name, unmended);
        suspicions.extend(unmended.map(|suspicion| Suspicion { allowed: QUARTER_HOUR, ..suspicion }));
        for plan in snapshot.plans.iter().filter(|plan| gang.is_stalled() && plan.pod.is_fellow_of(last)) {
            let story = (plan.start >= gang.end())
                .then(|| format!("{} is planned for {}, when {name} has ended", plan.pod.name, plan.start));
            suspicions.extend(weigh(report, "replacement's plan", &plan.pod.name, story));
        }
    }
    suspicions
}

/// A pod that has just been bound must not carry on a run that has reached its time limit.
pub fn check_renewal(snapshot: &Snapshot, pod: &Pod, report: &mut Report) {
    let is_of_pod = |gang: &&Gang| gang.running.iter().any(|member| member.name == pod.name);
    let Some(gang) = snapshot.gangs.iter().find(is_of_pod).filter(|_| pod.load.gpu > 0) else { return };
    let losses = snapshot
        .memory
        .losses
        .iter()
        .filter(|loss| loss.pod.is_fellow_of(pod) && loss.pod.controller == pod.controller);
    let Some(end) =
        losses.filter(|loss| loss.is_time_out(&gang.running)).map(|loss| loss.at).reduce(f64::max)
    else {
        return;
    };
    let (old, new): (Vec<&Pod>, Vec<&Pod>) =
        gang.running.iter().partition(|member| member.load.gpu > 0 && member.bound_at < end);
    let is_whole = |pods: usize| pods + gang.succeeded >= gang.size;
    // The next run was judged when its first pod started.
    let has_begun_anew = new.iter().any(|member| member.load.gpu > 0 && member.bound_at < pod.bound_at);
    let is_right = is_whole(old.len()) || is_whole(new.len() + gang.waiting.len()) || has_begun_anew;
    report.check("gang renewal", is_right, || format!("{} joins a run that ended at {end}", pod.name));
}

/// A pod that has just been bound must not have taken the last room that a lost member's replacement could have,
/// on the nodes or in a pool.
pub fn check_stranger<'a>(snapshot: &Snapshot<'_, 'a>, stranger: &'a Pod, report: &mut Report) {
    // Replacements are equal in the order.
    if stranger.load.gpu > 0
        && snapshot.bound.iter().any(|pod| pod.is_fellow_of(stranger) && pod.bound_at < snapshot.at)
    {
        return;
    }
    for gang in
        snapshot.gangs.iter().filter(|gang| gang.is_stalled() && gang.end() > snapshot.at + QUARTER_HOUR)
    {
        for loss in
            gang.losses.iter().filter(|loss| is_kept(snapshot, loss) && !stranger.is_fellow_of(loss.pod))
        {
            let lost = loss.pod;
            let has_taken = took_node(snapshot, stranger, lost) || took_pool(snapshot, stranger, lost);
            report.check("lost member", !has_taken, || {
                format!("{} took the room of {} at {}", stranger.name, lost.name, snapshot.at)
            });
        }
    }
}

/// A member that was lost with its node, or to an eviction, leaves no room to keep. Nor need a new leader know of it,
/// and its replacement may be refused while another team lacks part of its guarantee.
fn is_kept<'a>(snapshot: &Snapshot<'_, 'a>, loss: &Loss<'a>) -> bool {
    let node = loss.pod.node.as_deref().unwrap();
    let replacement = Workload { pods: vec![loss.pod], role: Role::Replacement };
    // A spare pod that waits takes the lost one's place, and no room is kept for it if its budget cannot fund it.
    let is_stand_in = |pod: &&Pod| pod.node.is_none() && pod.load.gpu > 0 && pod.is_fellow_of(loss.pod);
    let mut stand_ins = snapshot.view.pods.values().copied().filter(is_stand_in);
    snapshot.at - loss.at < QUARTER_HOUR
        && loss.at > snapshot.memory.handover_at
        && snapshot.view.down_until.get(node).is_none_or(|&until| until < loss.at)
        && snapshot.memory.cleared_until.get(node).is_none_or(|&until| until < loss.at)
        && snapshot.host(node).is_some_and(|host| host.holds.is_empty())
        && snapshot.is_funded(&replacement, &[])
        && snapshot.are_guarantees_whole(loss.pod)
        && stand_ins
            .all(|pod| snapshot.is_funded(&Workload { pods: vec![pod], role: Role::Replacement }, &[]))
}

fn took_node(snapshot: &Snapshot, stranger: &Pod, lost: &Pod) -> bool {
    let has_room = |host: &Host, gone: &Pod| {
        let others = host.pods.iter().filter(|pod| pod.name != gone.name && pod.name != lost.name);
        host.node.is_open
            && host.suits(snapshot.view, lost)
            && lost.load.fits(others.map(|pod| pod.load).sum(), host.node.load)
    };
    let own = lost.node.as_deref().and_then(|node| snapshot.host(node));
    own.is_some_and(|host| has_room(host, stranger))
        && !snapshot.hosts.iter().any(|host| has_room(host, lost))
}

/// Whether the lost pod would be within all of its limits, but for the stranger.
fn took_pool<'a>(snapshot: &Snapshot<'_, 'a>, stranger: &Pod, lost: &'a Pod) -> bool {
    let mut is_over = false;
    for cap in snapshot.caps_of(lost).iter() {
        let others = snapshot.bound.iter().copied().filter(|pod| pod.name != lost.name);
        let counted = others.filter(|pod| !snapshot.view.may_be_written_off(pod));
        let excess = cap.sum(counted) + lost.counts_for(cap.resource) - cap.amount;
        if excess > cap.sum([stranger].into_iter()) {
            return false;
        }
        is_over |= excess > 0;
    }
    is_over
}

/// Once we have evicted one member, the others follow.
pub fn check_eviction(view: &View, timeline: &Timeline, victim: &Pod, tolerance: f64, report: &mut Report) {
    if timeline.gaps.iter().any(|gap| gap.is_near(view.at, tolerance, gap.handover)) {
        return;
    }
    let later = view.at + tolerance + 0.5;
    // A launcher follows its workers, whose next run may have begun by then.
    let is_of_next_run = |pod: &Pod| victim.load.gpu == 0 && pod.created >= view.at - tolerance;
    let is_of_run = |pod: &&&Pod| pod.node.is_some() && pod.is_fellow_of(victim) && !is_of_next_run(pod);
    for fellow in view.pods.values().filter(is_of_run) {
        let mut then = between(&timeline.pods[fellow.name.as_str()], later, later);
        let stays = then.any(|pod| !pod.is_finished && pod.leaving_by.is_none());
        report.check("gang eviction", !stays, || {
            format!("{} was evicted at {}, and {} stays", victim.name, view.at, fellow.name)
        });
    }
}
