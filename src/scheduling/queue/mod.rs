//! The pods that wait for a node, and who goes next.
//!
//! kube-scheduler places every pod, but we own the order. A [`Workload`](workload::Workload) is one pod or one gang,
//! and a [`pass`] gives each one of three answers:
//!
//! ```text
//!              .--> a turn: room is kept now --> the scheduler binds it
//!              |       '--it does not--> we learn which nodes suit it, and it lines up again
//! in line --pass--> a plan: room is kept from a later start, and others backfill until then
//!              '--> neither: it waits
//! ```
//!
//! Room is kept only with a [`witness`]: a start time, nodes that are [`suitable`], and room in every pool at that
//! time. The kept room is stored in the cluster's plans, where every check of a pod sees it. So the extender and the
//! binding webhook refuse a pod that would take the room of a workload ahead of it.
//!
//! Pods that ask for the same fail for the same reason, so they share a [`line`](mod@line). A pass looks only at what is on its
//! [`agenda`].
//!
//! Most files here add methods to [`Dispatcher`]. In the order of a pod's life:
//!
//! - [`lining_up`] and [`gangs`] put the pod in its line.
//! - [`starting`] tries to give it a turn, if need be by moving reservations. [`preempting`] looks for victims if
//!   there is no room.
//! - [`planning`] otherwise gives it a plan, if it is in [`reach`]. [`reordering`] follows changes of the order.
//! - [`turns`] follows the turn until the pod is approved.
//! - [`asking`] has the scheduler try the pod, and [`answers`] takes in the result.
//! - [`visibility`] lifts its scheduling gate, and [`reasons`] tells it why it waits.

mod agenda;
mod answers;
mod asking;
mod gangs;
mod line;
mod lining_up;
mod pass;
mod planning;
mod preempting;
mod reach;
pub(crate) mod reasons;
mod records;
mod reordering;
mod starting;
mod suitable;
pub(crate) mod turns;
mod visibility;
mod witness;
mod workload;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use self::line::{Line, LineKey};
use self::records::agenda::Agenda;
use self::records::backoff::Backoffs;
use self::records::floating::FloatingHolds;
use self::records::lag::Lag;
use self::records::visible::VisiblePods;
use self::records::{Bottleneck, GangInQueue, LastNotice, Preemption, Turn};
use self::suitable::Suitable;
use super::preemption::system::Cleared;
use super::victims::PdbProtected;
use crate::model::cluster::Cluster;
use crate::model::now::{Monotonic, Now};
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::usage::Usage;

/// A pod that is younger than this is probably being placed right now, and needs nothing from us.
const BEING_PLACED: Duration = Duration::from_millis(500);

/// A pod that has no node yet, with what the queue knows about it.
#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "these facts about the pod are independent of each other")]
pub struct QueuedPod {
    pub pod: Arc<Pod>,
    /// When the queue first heard of the pod.
    pub since: Monotonic,
    /// `None` if the pod has its turn, is approved for a node, or waits for something that the order cannot help.
    line: Option<LineKey>,
    suitable: Suitable,
    /// What decided the planned start in the last search for a plan. Only a lone pod has this.
    bottleneck: Bottleneck,
    /// The anti-affinity of a planned pod matches this pod's labels. So it may not share a line with the pods that
    /// differ from it only in their labels.
    is_excluded_by_planned_pod: bool,
    /// We have approved a node for it.
    is_approved: bool,
    /// How many of its turns came to nothing.
    failed_turns: u8,
    /// We have asked for our scheduling gate to be lifted, although the watch may still show the gate.
    is_gate_lifted: bool,
    /// The pod is in the scheduler's queue, and the scheduler has not yet told us which nodes suit it.
    awaits_answer: bool,
    /// When the pod was last sent to the scheduler, which is used to measure the scheduler's lag. `None` once the
    /// scheduler has tried the pod or has let its turn lapse.
    sent_at: Option<Monotonic>,
    /// The rank of the tiers that the extender last saw room for.
    pub advised_tiers: Option<usize>,
    /// Another scheduler chose a node that the binding webhook refused, or ours sampled only refused nodes.
    pub needs_redirect: bool,
    /// The nodes on which pods were evicted for it, if it is a system pod.
    pub cleared: Vec<Cleared>,
    /// Slurm's name for why we last refused it, unless we have woken it since.
    pub reason: Option<&'static str>,
    /// Every reason for which we have refused it.
    reasons_so_far: Vec<&'static str>,
    last_notice: Option<LastNotice>,
}

impl QueuedPod {
    fn new(pod: &Arc<Pod>, now: Monotonic) -> Self {
        let constraints = pod.constraints();
        Self {
            pod: pod.clone(),
            since: now,
            line: None,
            suitable: Suitable::by_spec(pod),
            bottleneck: Bottleneck::Unknown,
            is_excluded_by_planned_pod: false,
            is_approved: false,
            failed_turns: 0,
            is_gate_lifted: false,
            awaits_answer: !constraints.is_queued && !constraints.diagnosis.is_unschedulable,
            sent_at: Some(now),
            advised_tiers: None,
            needs_redirect: false,
            cleared: Vec::new(),
            reason: None,
            reasons_so_far: Vec::new(),
            last_notice: None,
        }
    }

    /// Whether the pod has waited for longer than a placement takes.
    pub fn is_overdue(&self, now: Monotonic) -> bool {
        now.since(self.since) > BEING_PLACED
    }

    /// Notes why the pod was refused, and says whether that reason is new for it.
    pub fn note_reason(&mut self, reason: &'static str) -> bool {
        self.reason = Some(reason);
        let is_new = !self.reasons_so_far.contains(&reason);
        if is_new {
            self.reasons_so_far.push(reason);
        }
        is_new
    }

    /// Whether the scheduler has ruled out every node, for a cause that the end of other pods would not remove.
    fn is_ruled_out(&self) -> bool {
        self.suitable.is_nowhere() && !self.pod.constraints().diagnosis.has_neighbours_in_way
    }

    fn is_behind_gate(&self) -> bool {
        self.pod.constraints().is_queued && !self.is_gate_lifted
    }
}

#[derive(Debug, Default)]
pub struct SchedulingQueue {
    /// The pods that we may have to order, make room for, or tell why they wait, by UID. They are boxed, as the map
    /// has up to twice as many slots as entries.
    waiting: HashMap<Name, Box<QueuedPod>>,
    /// Governed pods that ask for devices and wait for another scheduler, by UID.
    for_other_schedulers: HashMap<Name, Arc<Pod>>,
    /// The UIDs of the waiting pods that were refused, are nominated, are not governed, or were known before the
    /// watch showed them. The checks that run each second look only at these pods.
    needing_attention: BTreeSet<Name>,
    lines: HashMap<LineKey, Line>,
    agenda: Agenda,
    /// The turns, preemptions and gangs are stored by the key of their workload, as the plans are.
    turns: BTreeMap<Name, Turn>,
    preemptions: BTreeMap<Name, Preemption>,
    /// The plans that count on evictions which are not due yet, each with the time at which its victims are chosen.
    put_off_preemptions: BTreeMap<Name, Time>,
    gangs: HashMap<Name, GangInQueue>,
    floating: FloatingHolds,
    backoffs: Backoffs,
    scheduler_lag: Lag,
    visible: VisiblePods,
    /// The UIDs of the pods that the scheduler is to try again.
    to_wake: BTreeSet<Name>,
    /// The UIDs of the pods whose volumes are to be read from the API server.
    volumes_to_read: BTreeSet<Name>,
}

/// The queue, with all that it reads and writes.
pub struct Dispatcher<'a> {
    pub queue: &'a mut SchedulingQueue,
    pub cluster: &'a mut Cluster,
    pub usage: &'a Usage,
    pub pdb_protected: &'a PdbProtected,
    /// This replica leads and may approve contested placements.
    pub is_settled: bool,
    pub now: Now,
}

impl SchedulingQueue {
    /// The waiting pods, without the vacancies.
    pub fn pods(&self) -> impl Iterator<Item = &QueuedPod> {
        self.waiting.values().map(Box::as_ref).filter(|waiting| !waiting.pod.constraints().is_vacancy)
    }

    pub fn pods_needing_attention(&self) -> impl Iterator<Item = &QueuedPod> {
        let pods = self.needing_attention.iter().filter_map(|uid| self.get(uid));
        pods.filter(|waiting| !waiting.pod.constraints().is_vacancy)
    }

    /// Notes why we have refused a pod the nodes that its scheduler would give it.
    pub fn note_refusal(&mut self, pod: &Arc<Pod>, reason: &'static str, now: Monotonic) -> &mut QueuedPod {
        self.needing_attention.insert(pod.uid.clone());
        let waiting = self.get_or_add(pod, now);
        waiting.reason = Some(reason);
        waiting
    }

    /// The oldest pod of each line.
    pub fn first_of_lines(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.lines.values().filter_map(|line| self.pod(line.uids().next()?))
    }

    pub fn for_other_schedulers(&self) -> impl Iterator<Item = &Pod> {
        self.for_other_schedulers.values().map(Arc::as_ref)
    }

    /// Whether a pass has stopped early, to let others have the lock.
    pub fn is_unfinished(&self) -> bool {
        !self.agenda.tasks.is_empty() || !self.floating.to_check.is_empty()
    }

    fn pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        Some(&self.waiting.get(uid)?.pod)
    }

    /// The key of the line that the pod is in.
    fn line_key_of(&self, uid: &str) -> Option<LineKey> {
        self.waiting.get(uid)?.line
    }

    /// The keys of the lines that `is_wanted` accepts. They are copied, so that the caller can change the lines.
    fn line_keys_where(&self, is_wanted: impl Fn(&Line) -> bool) -> Vec<LineKey> {
        self.lines.iter().filter(|(_, line)| is_wanted(line)).map(|(key, _)| *key).collect()
    }

    pub fn get(&self, uid: &str) -> Option<&QueuedPod> {
        self.waiting.get(uid).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, uid: &str) -> Option<&mut QueuedPod> {
        self.waiting.get_mut(uid).map(Box::as_mut)
    }

    pub fn get_or_add(&mut self, pod: &Arc<Pod>, now: Monotonic) -> &mut QueuedPod {
        let constraints = pod.constraints();
        if !pod.governed || constraints.nominated.is_some() || constraints.arrival.is_none() {
            self.needing_attention.insert(pod.uid.clone());
        }
        self.waiting.entry(pod.uid.clone()).or_insert_with(|| Box::new(QueuedPod::new(pod, now)))
    }

    /// Has the scheduler try the pod, and lifts our gate.
    pub fn wake(&mut self, uid: &Name) {
        let Some(waiting) = self.waiting.get_mut(uid) else { return };
        if !waiting.pod.constraints().is_vacancy {
            waiting.reason = None;
            waiting.is_gate_lifted = true;
            waiting.awaits_answer = true;
            self.to_wake.insert(uid.clone());
        }
    }

    /// The scheduler has called the extender for this pod.
    pub fn note_try(&mut self, uid: &str, now: Monotonic) {
        let Some(waiting) = self.waiting.get_mut(uid) else { return };
        if waiting.awaits_answer
            && let Some(sent_at) = waiting.sent_at.take()
        {
            self.scheduler_lag.note_try(sent_at, now);
        }
    }

    /// Forgets the pod's last notice, because writing it has failed. The pod then gets a new notice.
    pub fn forget_notice(&mut self, uid: &str) {
        if let Some(waiting) = self.waiting.get_mut(uid) {
            waiting.last_notice = None;
        }
    }

    /// The pods to wake, the oldest first.
    pub fn take_woken(&mut self, now: Monotonic) -> Vec<Arc<Pod>> {
        let mut pods = Vec::new();
        for uid in std::mem::take(&mut self.to_wake) {
            if let Some(waiting) = self.waiting.get_mut(&uid) {
                waiting.sent_at = Some(now);
                pods.push(waiting.pod.clone());
            }
        }
        pods.sort_by_key(|pod| pod.age());
        pods
    }

    pub fn take_volumes_to_read(&mut self) -> Vec<Arc<Pod>> {
        let uids = std::mem::take(&mut self.volumes_to_read);
        uids.iter().filter_map(|uid| self.pod(uid).cloned()).collect()
    }
}
