//! What the controllers do once a second, as one step for a caller that moves the clock itself.
//!
//! Such a caller skips the seconds in which nothing happens. [`Cache::next_event`] says how far it may skip.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Cache;
use crate::model::gangs::MemberState;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};
use crate::scheduling::evictions::{self, Eviction};
use crate::scheduling::refusal::Refusal;

/// How often every waiting pod is tried on every node. Budget periods begin at multiples of it.
const REVIEW: Seconds = 5 * MINUTE;
/// The pods further back in a line keep the reason that they were created with.
const TOLD_OF_A_LINE: usize = 100;
/// Every turn lasts a multiple of this.
const TURN_STEP: Seconds = 5;
/// How long after a failed turn a pod may line up again.
const RESTS: [Seconds; 8] = [1, 5, 10, 20, 40, 80, 160, 320];
/// How long after it became short of a pod a gang may be evicted.
const GANG_DEADLINES: [Seconds; 2] = [MINUTE, 15 * MINUTE];

/// What the controllers remember from one tick to the next. A new leader starts with the default.
#[derive(Default)]
pub struct Timers {
    was_settled: bool,
    next_review: Time,
    next_eviction: Option<Time>,
    /// Since when each waiting pod has had neither a turn nor a place in a line, by UID.
    resting: BTreeMap<Name, Time>,
    has_turns: bool,
    short_gangs: BTreeMap<Name, ShortGang>,
}

/// A gang that has some pods on nodes, but not all.
#[derive(Clone, Copy)]
struct ShortGang {
    placed: usize,
    waiting: usize,
    since: Time,
}

/// The writes to the API server that a tick calls for.
#[derive(Default)]
pub struct Tick {
    /// The evictions that are due.
    pub evictions: Vec<Eviction>,
    pub reasons: Vec<Reason>,
    pub nominations: Vec<Nomination>,
    /// The pods whose volumes must be read, and which the scheduler must judge again, before anyone is evicted.
    pub to_ask: Vec<Arc<Pod>>,
}

pub struct Reason {
    pub pod: Arc<Pod>,
    pub refusal: Refusal,
}

pub struct Nomination {
    pub pod: Arc<Pod>,
    pub node: Name,
}

/// A planned start, as the leader publishes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlannedStart {
    /// The pod's name.
    pub pod: Name,
    pub node: Name,
    pub start: Time,
}

impl Cache {
    /// Runs each controller once. It takes the watches to be up to date, so an overdue assumed pod is forgotten.
    pub fn tick(&mut self, timers: &mut Timers) -> Tick {
        let now = self.now();
        self.update_usage();
        self.write_off_overdue();
        let is_settled = self.leadership.is_settled();
        if (is_settled && !timers.was_settled) || now >= timers.next_review {
            timers.next_review = (now / REVIEW + 1) * REVIEW;
            self.requeue_on_all();
        }
        timers.was_settled = is_settled;
        for overdue in self.sweep() {
            self.expire(&overdue);
        }
        let mut tick = Tick::default();
        self.make_room_for_all(&mut tick);
        let planned = evictions::plan(&self.cluster, &self.usage, now, &self.pdb_protected);
        timers.next_eviction = planned.values().map(|eviction| eviction.at).filter(|&at| at > now).min();
        tick.evictions.extend(planned.into_values().filter(|eviction| eviction.at <= now));
        tick.evictions.extend(self.queue_evictions());
        tick.evictions.sort_by(|a, b| a.pod.uid.cmp(&b.pod.uid));
        tick.reasons = self.new_reasons();
        self.take_finished();
        self.take_deleted_reservations();
        tick
    }

    fn make_room_for_all(&mut self, tick: &mut Tick) {
        for pod in self.pods_that_need_room() {
            let steps = self.make_room(&pod, false, true, || 0);
            tick.evictions.extend(steps.evictions);
            for node in steps.nominated_nodes {
                tick.nominations.push(Nomination { pod: pod.clone(), node });
            }
            if steps.ask_scheduler {
                tick.to_ask.push(pod);
            }
        }
    }

    fn new_reasons(&mut self) -> Vec<Reason> {
        let foremost = self.queue.foremost(TOLD_OF_A_LINE);
        let untold =
            foremost.filter(|waiting| waiting.may_have_new_reason(&self.cluster, self.now.monotonic));
        let pods: Vec<_> = untold.map(|waiting| waiting.pod.clone()).collect();
        let mut reasons = Vec::new();
        for pod in pods {
            if let Some(refusal) = self.new_reason(&pod.uid) {
                reasons.push(Reason { pod, refusal });
            }
        }
        reasons.sort_by(|a, b| a.pod.uid.cmp(&b.pod.uid));
        reasons
    }

    /// Whether the last pass of the queue stopped early, so that another is due at once.
    pub fn has_more_to_order(&self) -> bool {
        self.queue.is_unfinished()
    }

    /// The plans for later, in the order of the pods' names.
    pub fn planned_starts(&self) -> Vec<PlannedStart> {
        let mut starts = Vec::new();
        for plan in self.cluster.plans.for_later() {
            let node = plan.pod.node.clone().unwrap_or_default();
            starts.push(PlannedStart { pod: plan.pod.name.clone(), node, start: plan.start });
        }
        starts.sort();
        starts
    }

    /// The next second at which time alone may change something, or [`NEVER`]. Call it at the end of each second
    /// that had a tick.
    pub fn next_event(&self, timers: &mut Timers) -> Time {
        let now = self.now();
        self.note_rests(timers);
        self.note_short_gangs(timers);
        let mut times = Vec::from_iter(timers.next_eviction);
        if self.queue.pods().len() > 0 {
            times.push(timers.next_review);
        }
        if timers.has_turns || self.assumed_pods.count() > 0 {
            times.push(now + TURN_STEP);
        }
        if let Some(settled_at) = self.leadership.lease().settled_at {
            times.push(now + settled_at.since(self.now.monotonic).as_secs() as Seconds);
        }
        for since in timers.resting.values() {
            times.extend(RESTS.map(|rest| since + rest));
        }
        for gang in timers.short_gangs.values() {
            // The tick may have seen the gang a second later than this function did.
            times.extend(GANG_DEADLINES.iter().flat_map(|wait| [gang.since + wait, gang.since + wait + 1]));
        }
        times.extend(self.cluster.plans.for_later().map(|plan| plan.start));
        times.extend(self.cluster.held_nodes().map(|node_info| node_info.moments(now).valid_until));
        for booking in self.cluster.reservations().filter_map(|entry| entry.booking.as_ref()) {
            for window in booking.schedule.windows(now).take(2) {
                times.extend([window.start, window.end, window.released]);
            }
        }
        // A pod on a node that is down is written off when its time is up, and soon no plan counts on it.
        for pod_info in self.cluster.down_nodes().flat_map(|node_info| node_info.pods()) {
            let gone_by = pod_info.pod.gone_by(now);
            times.extend([gone_by - pod_info.pod.grace, gone_by, gone_by.saturating_add(MINUTE + 1)]);
        }
        times.into_iter().filter(|&time| time > now).min().unwrap_or(NEVER)
    }

    fn note_rests(&self, timers: &mut Timers) {
        let earlier = std::mem::take(&mut timers.resting);
        timers.has_turns = false;
        for waiting in self.queue.foremost(0) {
            let uid = &waiting.pod.uid;
            if self.cluster.plans.turn_of(uid).is_some() {
                timers.has_turns = true;
                continue;
            }
            let since = earlier.get(uid).copied().unwrap_or(self.now());
            timers.resting.insert(uid.clone(), since);
        }
    }

    fn note_short_gangs(&self, timers: &mut Timers) {
        let earlier = std::mem::take(&mut timers.short_gangs);
        for (key, gang) in self.cluster.gangs.iter() {
            if gang.those(MemberState::Placed).next().is_none_or(|first| gang.missing(first) == 0) {
                continue;
            }
            let placed = gang.those(MemberState::Placed).count();
            let waiting = gang.those(MemberState::Waiting).count().min(1);
            let same = earlier.get(key).filter(|old| old.placed >= placed && old.waiting == waiting);
            let since = same.map_or(self.now(), |old| old.since);
            timers.short_gangs.insert(key.clone(), ShortGang { placed, waiting, since });
        }
    }
}

impl Timers {
    /// Notes that a pod is woken. If it rests after that, the rest is a new one.
    pub fn note_woken(&mut self, uid: &str) {
        self.resting.remove(uid);
    }
}
