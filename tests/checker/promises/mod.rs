//! The queue's promises: nothing idles in vain, nobody starves, a gang is one job, a team gets its guarantee, and every
//! answer is true.
//!
//! The checker does not know the queue's exact order, nor what it keeps without publishing it. So each rule errs
//! on the operator's side: it speaks only of workloads that *surely* fit, beside all that *may* be ahead of them.

mod answers;
mod gangs;
mod idle;
pub mod moves;
mod nodes;
mod plans;
mod pools;
mod racks;
mod snapshot;
mod teams;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use self::gangs::Loss;
use self::snapshot::Snapshot;
use super::Report;
use super::history::{Booking, Change, Pod, Record};
use super::timeline::{Timeline, between};
use super::victims::namespace_in;
use super::view::View;

/// How long a gang may lack a member, and how long a failed turn counts against a namespace.
const QUARTER_HOUR: f64 = 900.0;
/// A quiet stretch that is longer than this is looked at again at its end.
const LONG_STRETCH: f64 = 120.0;

/// A pod that its anti-affinity keeps off every node keeps its turn for so long, as the scheduler says nothing new.
const SILENT_TURN: f64 = 5.0;
/// Plans are made again in the second after a change.
const REPLANNING: f64 = 2.0;

/// Something that is a fault if it lasts.
struct Suspicion {
    rule: &'static str,
    /// What tells it from others of its rule.
    subject: String,
    /// How long it may last, beyond the tolerance.
    allowed: f64,
    story: String,
}

/// What the rules remember of the past, beside the view.
#[derive(Default)]
struct Memory<'a> {
    losses: Vec<Loss<'a>>,
    /// Until when each node may be kept for a pod that has preempted there.
    cleared_until: BTreeMap<&'a str, f64>,
    /// The same, by node and by the namespace of the preemptor.
    cleared_for: BTreeMap<(&'a str, &'a str), f64>,
    /// Until when a failed turn may count against each namespace.
    doubted_until: BTreeMap<&'a str, f64>,
    /// The earliest start that each first workload has been given since the last upset, by its first pod.
    promised: BTreeMap<&'a str, f64>,
    /// The pods that were warned that no node suits them, since the nodes and the rules last changed.
    warned: BTreeSet<&'a str>,
    /// The reason that each pod was last given.
    last_told: BTreeMap<&'a str, &'a str>,
    /// The last change of leader.
    handover_at: f64,
    /// Until then the published plans may be older than the last binding or upset.
    stale_until: f64,
}

impl Memory<'_> {
    /// Notes something that excuses any later start.
    fn upset(&mut self, at: f64) {
        self.promised.clear();
        self.stale_until = at + REPLANNING;
    }
}

pub struct Promises<'a> {
    timeline: &'a Timeline<'a>,
    /// How late a promise may be kept.
    tolerance: f64,
    memory: Memory<'a>,
    /// Since when each suspicion has lasted, by rule and subject.
    suspected: BTreeMap<(&'static str, String), Suspected>,
    reported: BTreeSet<(&'static str, String)>,
}

struct Suspected {
    since: f64,
    /// When it becomes a fault.
    due: f64,
}

impl<'a> Promises<'a> {
    pub fn new(timeline: &'a Timeline<'a>, tolerance: f64) -> Self {
        Self {
            timeline,
            tolerance,
            memory: Memory::default(),
            suspected: BTreeMap::new(),
            reported: BTreeSet::new(),
        }
    }

    /// The view already has the change.
    pub fn take_in(&mut self, view: &View<'a>, change: &'a Change, report: &mut Report) {
        if let Record::Told(text) = &change.record
            && answers::is_of_all_nodes(text)
        {
            self.memory.last_told.insert(&change.name, text);
        }
        if let Record::Booking(booking) = &change.record {
            racks::check_booking(view, &change.name, booking, report);
        }
        match &change.record {
            Record::Pod(pod) if gangs::is_new_loss(&self.memory.losses, change, pod) => {
                self.memory.losses.push(Loss { pod, at: view.at });
                self.memory.upset(view.at);
            }
            Record::Pod(pod) if teams::may_protect_victims(view, change, pod) => self.memory.upset(view.at),
            Record::Told(text) if self.is_last_word(&change.name, view.at) => {
                let mut starting = Vec::from_iter(view.pods.values().copied());
                let may_have_turn = |pod: &Pod| {
                    pod.is_shy || pod.volume.is_some() || !self.goes_on_waiting(&pod.name, view.at)
                };
                starting.retain(|pod| pod.node.is_none() && pod.name != change.name && may_have_turn(pod));
                let snapshot = Snapshot::of(view, &self.memory);
                answers::check(&snapshot, view.pods[change.name.as_str()], text, &starting, report);
            }
            Record::Warned(text) if text.contains("BadConstraints") => {
                self.memory.warned.insert(&change.name);
            }
            Record::Eviction(victim, why) => {
                let pod = self.timeline.pods[victim.as_str()].last().unwrap().was;
                let until = view.at + pod.grace as f64 + view.tolerances.longest_wait;
                self.memory.cleared_until.extend(pod.node.as_deref().map(|node| (node, until)));
                let cleared_for = pod.node.as_deref().zip(namespace_in(view, why));
                self.memory.cleared_for.extend(cleared_for.map(|key| (key, until)));
                gangs::check_eviction(view, self.timeline, pod, self.tolerance, report);
            }
            Record::Handover { .. } => {
                self.memory.handover_at = view.at;
                self.memory.upset(view.at);
                self.suspected.clear();
            }
            Record::Node(_)
            | Record::Booking(_)
            | Record::Policy(_)
            | Record::Quota(_)
            | Record::Volume(_) => {
                self.memory.warned.clear();
                self.memory.upset(view.at);
            }
            _ => {}
        }
    }

    fn goes_on_waiting(&self, pod: &str, at: f64) -> bool {
        let later = at + self.tolerance + 0.5;
        between(&self.timeline.pods[pod], later, later).any(|pod| pod.node.is_none())
    }

    /// Whether the pod goes on waiting, and is not told something else within the tolerance.
    fn is_last_word(&self, pod: &str, at: f64) -> bool {
        let is_corrected =
            self.timeline.told[pod].iter().any(|&next| at < next && next <= at + self.tolerance);
        self.goes_on_waiting(pod, at) && !is_corrected
    }

    pub fn note_binding(&mut self, view: &View<'a>, pod: &'a Pod, report: &mut Report) {
        let was_warned = self.memory.warned.contains(pod.name.as_str());
        report.check("warning", !was_warned, || {
            format!("{} was warned that no node suits it, and starts at {}", pod.name, view.at)
        });
        if pod.gang.is_some() {
            racks::check_binding(&Snapshot::of(view, &self.memory), pod, report);
        }
        if !self.memory.losses.is_empty() {
            let snapshot = Snapshot::of(view, &self.memory);
            gangs::check_stranger(&snapshot, pod, report);
            gangs::check_renewal(&snapshot, pod, report);
        }
        self.memory.stale_until = view.at + REPLANNING;
        let has_fair_share = view.policies.values().any(|policy| policy.has_fair_share);
        let is_lent = |booking: &Booking| {
            booking.lends && pod.node.iter().any(|node| booking.shares.contains_key(node))
        };
        let may_borrow = pod.is_preemptible && view.bookings.values().any(|(booking, ..)| is_lent(booking));
        let has_begun =
            |other: &&Pod| other.is_fellow_of(pod) && other.node.is_some() && other.bound_at < pod.bound_at;
        // A replacement and a launcher go first.
        let joins_its_gang = view.pods.values().any(has_begun);
        let may_be_guaranteed = !view.quotas_of(&pod.namespace).is_empty();
        self.memory.promised.retain(|name, _| {
            view.pods.get(name).is_some_and(|first| {
                let is_behind = pod.priority < first.priority
                    || (pod.priority == first.priority
                        && pod.queued_since > first.queued_since
                        && !has_fair_share);
                is_behind && pod.named.is_none() && !joins_its_gang && !may_borrow && !may_be_guaranteed
            })
        });
    }

    /// Watches the stretch in which nothing changes, from the view's time until `next`.
    pub fn watch(&mut self, view: &mut View<'a>, next: f64, report: &mut Report) {
        let began = view.at;
        let last = next.ceil() - 1.0;
        loop {
            self.sample(view, report);
            let mut times = Vec::from_iter(self.suspected.values().map(|suspected| suspected.due));
            times.extend(self.memory.promised.values().map(|start| start + 1.0));
            times.extend(self.timeline.gaps.iter().map(|gap| gap.until + gap.handover));
            if !view.plans.is_empty() {
                times.push(self.memory.stale_until);
            }
            if last - began > LONG_STRETCH {
                times.push(last - self.tolerance - 1.0);
            }
            match times.into_iter().filter(|&time| view.at < time && time <= last).reduce(f64::min) {
                Some(time) => view.at = time,
                None => break,
            }
        }
        view.at = began;
    }

    fn sample(&mut self, view: &View<'a>, report: &mut Report) {
        let earlier = std::mem::take(&mut self.suspected);
        if self.timeline.gaps.iter().any(|gap| gap.is_near(view.at, 0.0, gap.handover)) {
            return;
        }
        for pod in view.pods.values().filter(|pod| pod.node.is_none()) {
            let lacks_volume = pod.volume.as_deref().is_some_and(|claim| !view.volumes.contains_key(claim));
            if lacks_volume || pod.is_shy {
                self.memory.doubted_until.insert(&pod.namespace, view.at + QUARTER_HOUR);
            }
        }
        let snapshot = Snapshot::of(view, &self.memory);
        let mut suspicions = idle::suspect(&snapshot, report);
        suspicions.extend(moves::suspect(&snapshot, report));
        suspicions.extend(moves::suspect_latecomers(&snapshot, report));
        suspicions.extend(plans::suspect(&snapshot, report));
        suspicions.extend(gangs::suspect(&snapshot, report));
        suspicions.extend(teams::suspect(&snapshot, report));
        let promised = plans::promised(&snapshot);
        self.memory.promised = promised;
        let shy = view.pods.values().filter(|pod| pod.node.is_none() && pod.is_shy);
        let in_vain = SILENT_TURN * shy.count() as f64;
        for Suspicion { rule, subject, allowed, story } in suspicions {
            let key = (rule, subject);
            let since = earlier.get(&key).map_or(view.at, |suspected| suspected.since);
            let due = since + allowed + in_vain + self.tolerance + 1.0;
            if view.at >= due && self.reported.insert(key.clone()) {
                report.check(rule, false, || format!("{story}, from {since} until at least {}", view.at));
            }
            self.suspected.insert(key, Suspected { since, due });
        }
    }
}

/// Counts that a rule was put to the test, and returns the suspicion if there is a `story` to tell.
fn weigh(report: &mut Report, rule: &'static str, subject: &str, story: Option<String>) -> Option<Suspicion> {
    *report.judged.entry(rule).or_default() += 1;
    Some(Suspicion { rule, story: story?, subject: subject.into(), allowed: 0.0 })
}
