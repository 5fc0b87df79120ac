//! Judges what the API server showed, in the soak or in the simulator. Nothing here uses the operator's code.
//!
//! Pods, reservations and volumes are known by their names, so no two namespaces may share one.

mod bindings;
mod bookers;
mod devices;
mod evictions;
mod faults;
pub mod history;
mod load;
mod order;
mod policies;
mod promises;
mod teams;
mod timeline;
mod usage;
mod victims;
mod view;
mod waiting;

use std::collections::BTreeMap;
use std::ops::Range;

use self::history::{Booking, Change, Pod, Record};
use self::promises::Promises;
use self::timeline::Timeline;
use self::view::{Ended, View};

/// Every run of the soak puts these to the test.
pub const RULES: [&str; 20] = [
    "node capacity",
    "kubelet",
    "double booking",
    "booked amount",
    "reserved capacity",
    "owners' cap",
    "headroom",
    "minimum",
    "grpTres",
    "budget",
    "usage",
    "rising charge",
    "waiting",
    "order",
    "a pod's devices",
    "stray devices",
    "a user's cap",
    "allowance",
    "booked time",
    "careless user",
];
/// A soak of a minute may miss these.
pub const RARE_RULES: [&str; 7] =
    ["gang", "exclusive", "access", "a neighbour's booking", "gate", "useful eviction", "backfill"];
/// The queue's promises, which need a history with the plans in it.
pub const PROMISES: [&str; 29] = [
    "idle",
    "witness",
    "plan's node",
    "plan",
    "planned start",
    "whole gang",
    "lost member",
    "gang renewal",
    "gang repair",
    "gang eviction",
    "launcher",
    "replacement's plan",
    "answer",
    "warning",
    "guarantee",
    "broken up",
    "borrowing",
    "guaranteed pod",
    "minimum runtime",
    "needless victim",
    "eviction loop",
    "rack",
    "fewest racks",
    "booked rack",
    "move",
    "short after a move",
    "floating",
    "making way",
    "latecomer",
];

/// How far the operator may be behind, in seconds.
#[derive(Clone, Copy)]
pub struct Tolerances {
    /// A status follows the leader's decision, so a booking is relied on only this far from a change.
    pub lag: f64,
    /// A pod whose turn it is may take so long to be bound.
    pub turn: f64,
    /// Room may be kept so long for a pod that preempts.
    pub longest_wait: f64,
    /// How late the [`PROMISES`] may be kept. With `None` the history has no plans, and the looser rules
    /// `waiting` and `gate` stand in for them.
    pub promises: Option<f64>,
}

impl Tolerances {
    /// The scheduler backs off after a race with another, and a preemptor has 20 s beyond its victims' grace.
    pub const SOAK: Self = Self { lag: 2.0, turn: 12.0, longest_wait: 25.0, promises: None };
    pub const SIMULATOR: Self = Self { lag: 1.0, turn: 2.0, longest_wait: 25.0, promises: Some(2.0) };
}

#[derive(Default)]
pub struct Report {
    /// How often each rule was put to the test.
    pub judged: BTreeMap<&'static str, usize>,
    /// Each begins with its rule and a colon.
    pub faults: Vec<String>,
}

impl Report {
    fn check(&mut self, rule: &'static str, holds: bool, fault: impl FnOnce() -> String) {
        *self.judged.entry(rule).or_default() += 1;
        if !holds {
            self.faults.push(format!("{rule}: {}", fault()));
        }
    }
}

struct Judge<'a> {
    view: View<'a>,
    timeline: &'a Timeline<'a>,
    unanswered: &'a [Range<f64>],
    waiting: waiting::Waiting,
    devices: devices::Devices<'a>,
    victims: victims::Victims<'a>,
    promises: Option<Promises<'a>>,
    report: Report,
}

/// The changes are in the order of their revisions. In the `unanswered` times, ordinary pods may be bound unasked.
pub fn judge(changes: Vec<Change>, unanswered: &[Range<f64>], tolerances: Tolerances) -> Report {
    let changes = devices::fold(changes);
    let timeline = Timeline::of(&changes, tolerances);
    let mut judge = Judge {
        view: View::new(tolerances),
        timeline: &timeline,
        unanswered,
        waiting: waiting::Waiting::default(),
        devices: devices::Devices::default(),
        victims: victims::Victims::default(),
        promises: tolerances.promises.map(|late| Promises::new(&timeline, late)),
        report: Report::default(),
    };
    for (index, change) in changes.iter().enumerate() {
        judge.pass_time(change.at);
        judge.take_in(change, &changes[index..]);
    }
    usage::check(&changes, &timeline, &mut judge.report);
    judge.report
}

impl<'a> Judge<'a> {
    /// Looks at the cluster in the quiet stretch until `next`: at its start, once the operator has had time to
    /// catch up, and at its end. A fault that lasts is seen at two of those times.
    fn pass_time(&mut self, next: f64) {
        let began = self.view.at.floor();
        if began > 0.0 && began + 1.0 <= next {
            if let Some(promises) = &mut self.promises {
                promises.watch(&mut self.view, next, &mut self.report);
            }
            for second in [began + 1.0, began + 1.0 + self.view.tolerances.lag, next.floor()] {
                if self.view.at < second && second <= next {
                    self.view.at = second;
                    self.sample();
                }
            }
        }
        self.view.at = self.view.at.max(next);
    }

    fn sample(&mut self) {
        if self.promises.is_none() {
            self.waiting.sample(&self.view, &self.timeline.gaps, &mut self.report);
        }
        self.devices.sample(&self.view, &self.timeline.gaps, &mut self.report);
        bindings::check_bookings(&self.view, &mut self.report);
        bookers::check_allowances(&self.view, &mut self.report);
    }

    /// `rest` is the history from this change on.
    fn take_in(&mut self, change: &'a Change, rest: &[Change]) {
        let name = change.name.as_str();
        let view = &mut self.view;
        match &change.record {
            Record::Pod(pod) if change.is_gone || pod.is_finished => self.take_end(pod),
            Record::Pod(pod) => self.take_pod(pod),
            Record::Node(node) => {
                let was_down = view.nodes.insert(name, node).is_some_and(|old| !old.is_ready);
                if was_down || !node.is_ready {
                    view.down_until.insert(name, if node.is_ready { view.at } else { f64::MAX });
                }
            }
            Record::Booking(_) if change.is_gone => drop(view.bookings.remove(name)),
            Record::Booking(booking) => self.take_booking(change, booking, rest),
            Record::Policy(_) if change.is_gone => drop(view.policies.remove(name)),
            Record::Policy(policy) => drop(view.policies.insert(name, policy)),
            Record::Quota(_) if change.is_gone => drop(view.quotas.remove(name)),
            Record::Quota(quota) => drop(view.quotas.insert(name, quota)),
            Record::Claim(_) if change.is_gone => self.devices.set(name, None),
            Record::Claim(claim) => self.devices.set(name, Some(claim)),
            Record::Volume(node) => drop(view.volumes.insert(name, node.as_deref())),
            Record::Plans(plans) => view.plans = plans,
            Record::Eviction(pod, why) => {
                evictions::check(view, self.timeline, pod, why, &mut self.report);
                self.victims.check(view, self.timeline, pod, why, &mut self.report);
            }
            _ => {}
        }
        if let Some(promises) = &mut self.promises {
            promises.take_in(&self.view, change, &mut self.report);
        }
    }

    fn take_end(&mut self, pod: &'a Pod) {
        if let Some(node) = &pod.node
            && self.view.pods.contains_key(pod.name.as_str())
        {
            bindings::check_admission(&self.view, pod, node, &mut self.report);
            self.view.ended.push(Ended { pod, at: self.view.at });
        }
        self.view.pods.remove(pod.name.as_str());
    }

    fn take_pod(&mut self, pod: &'a Pod) {
        let was_bound = self.view.pods.insert(&pod.name, pod).is_some_and(|old| old.node.is_some());
        let Some(node) = &pod.node else { return };
        if was_bound {
            return;
        }
        if pod.is_ordinary && self.unanswered.iter().any(|time| time.contains(&self.view.at)) {
            self.view.slipped_in.insert(&pod.name);
            return;
        }
        bindings::check(&self.view, pod, node, &mut self.report);
        teams::check_binding(&self.view, pod, &mut self.report);
        order::check(&self.view, self.timeline, pod, &mut self.report);
        if let Some(promises) = &mut self.promises {
            promises.note_binding(&self.view, pod, &mut self.report);
        }
    }

    fn take_booking(&mut self, change: &'a Change, booking: &'a Booking, rest: &[Change]) {
        if self.view.bookings.get(change.name.as_str()).is_some_and(|(old, ..)| *old == booking) {
            return;
        }
        if let Some((old, ..)) = self.view.bookings.get(change.name.as_str())
            && self.promises.is_some()
        {
            promises::moves::check(&self.view, &change.name, old, booking, &mut self.report);
        }
        let differs = |later: &&Change| {
            later.name == change.name
                && (later.is_gone || !matches!(&later.record, Record::Booking(same) if same == booking))
        };
        let until = rest.iter().find(differs).map_or(f64::MAX, |later| later.at);
        self.view.bookings.insert(&change.name, (booking, change.at, until));
        self.view.bookers.extend(booking.namespace.as_deref());
    }
}
