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
//! Room is kept only with a [`witness`]: a start, nodes that are [`suitable`], and room in every pool then. It is
//! stored in the cluster's plans, where every check of a pod sees it. So the extender and the binding webhook
//! refuse a pod that would take the room of one ahead of it.
//!
//! Pods that ask alike fail alike, and share a [`line`]. A pass looks only at what is on its [`agenda`].

mod agenda;
pub mod answers;
mod candidate;
mod gangs;
mod line;
mod lining_up;
mod pass;
mod planning;
mod preempting;
mod reach;
pub mod reasons;
mod records;
mod showing;
mod suitable;
pub mod turns;
mod witness;
mod workload;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use self::line::{Line, LineKey};
use self::records::agenda::Agenda;
use self::records::lag::Lag;
use self::records::rests::Rests;
use self::records::showing::Showing;
use self::records::{Bottleneck, GangInQueue, Preemption, Told, Turn};
use self::suitable::Suitable;
use super::preemption::system::Cleared;
use super::victims::PdbProtected;
use crate::model::cluster::Cluster;
use crate::model::now::{Monotonic, Now};
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::quota::usage::Usage;

/// A pod that is younger than this is probably being placed right now, and needs nothing from us.
const BEING_PLACED: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct QueuedPod {
    pub pod: Arc<Pod>,
    pub since: Monotonic,
    /// `None` if it has its turn, has a node coming, or waits for something that the order cannot help.
    line: Option<LineKey>,
    suitable: Suitable,
    /// What its last search for a plan found, if it is a lone pod.
    bottleneck: Bottleneck,
    /// The anti-affinity of a planned pod has named it, so it is unlike the pods that differ from it only in their labels.
    is_shunned: bool,
    /// We have approved a node for it.
    is_approved: bool,
    /// How many of its turns came to nothing.
    failed_turns: u8,
    /// We have asked for its gate to be lifted.
    is_let_through: bool,
    /// The scheduler has it in its queue, and has not answered yet.
    is_asked: bool,
    /// When it was last handed to the scheduler, unless that has tried it since or let its turn pass.
    asked_at: Option<Monotonic>,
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
    told: Option<Told>,
}

impl QueuedPod {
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
        self.pod.constraints().is_queued && !self.is_let_through
    }
}

#[derive(Debug, Default)]
pub struct SchedulingQueue {
    /// The pods that we may have to order, make room for, or tell why they wait, by UID. They are boxed, as the map
    /// has up to twice as many slots as entries.
    waiting: HashMap<Name, Box<QueuedPod>>,
    /// Governed pods that ask for devices and wait for another scheduler, by UID.
    for_other_schedulers: HashMap<Name, Arc<Pod>>,
    /// The UIDs of the waiting pods that were refused, are nominated, are not governed, or were known before the watch
    /// showed them. The checks of each second look only at these.
    troubled: BTreeSet<Name>,
    lines: HashMap<LineKey, Line>,
    agenda: Agenda,
    /// By the key of their plans.
    turns: BTreeMap<Name, Turn>,
    preemptions: BTreeMap<Name, Preemption>,
    gangs: HashMap<Name, GangInQueue>,
    rests: Rests,
    scheduler_lag: Lag,
    showing: Showing,
    /// The UIDs of the pods to hand to the scheduler, and of those whose volumes are to be read.
    to_wake: BTreeSet<Name>,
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
    pub fn pods(&self) -> impl Iterator<Item = &QueuedPod> {
        self.waiting.values().map(Box::as_ref).filter(|waiting| !waiting.pod.constraints().is_vacancy)
    }

    pub fn troubled_pods(&self) -> impl Iterator<Item = &QueuedPod> {
        let pods = self.troubled.iter().filter_map(|uid| self.get(uid));
        pods.filter(|waiting| !waiting.pod.constraints().is_vacancy)
    }

    /// Notes why we have refused a pod the nodes that its scheduler would give it.
    pub fn note_refusal(&mut self, pod: &Arc<Pod>, reason: &'static str, now: Monotonic) -> &mut QueuedPod {
        self.troubled.insert(pod.uid.clone());
        let waiting = self.get_or_add(pod, now);
        waiting.reason = Some(reason);
        waiting
    }

    pub fn first_of_lines(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.lines.values().filter_map(|line| self.pod(line.uids().next()?))
    }

    pub fn for_other_schedulers(&self) -> impl Iterator<Item = &Pod> {
        self.for_other_schedulers.values().map(Arc::as_ref)
    }

    /// Whether a pass has stopped early, to let others have the lock.
    pub fn is_unfinished(&self) -> bool {
        !self.agenda.tasks.is_empty()
    }

    fn pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        Some(&self.waiting.get(uid)?.pod)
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
            self.troubled.insert(pod.uid.clone());
        }
        self.waiting.entry(pod.uid.clone()).or_insert_with(|| {
            Box::new(QueuedPod {
                pod: pod.clone(),
                since: now,
                line: None,
                suitable: Suitable::by_spec(pod),
                bottleneck: Bottleneck::Unknown,
                is_shunned: false,
                is_approved: false,
                failed_turns: 0,
                is_let_through: false,
                is_asked: !pod.constraints().is_queued && !pod.constraints().diagnosis.is_unschedulable,
                asked_at: Some(now),
                advised_tiers: None,
                needs_redirect: false,
                cleared: Vec::new(),
                reason: None,
                reasons_so_far: Vec::new(),
                told: None,
            })
        })
    }

    /// Has the scheduler try the pod, and lifts our gate.
    pub fn wake(&mut self, uid: &Name) {
        let Some(waiting) = self.waiting.get_mut(uid) else { return };
        if !waiting.pod.constraints().is_vacancy {
            waiting.reason = None;
            waiting.is_let_through = true;
            waiting.is_asked = true;
            self.to_wake.insert(uid.clone());
        }
    }

    /// The scheduler has called the extender for this pod.
    pub fn note_try(&mut self, uid: &str, now: Monotonic) {
        let asked = self.waiting.get_mut(uid).filter(|waiting| waiting.is_asked);
        if let Some(asked_at) = asked.and_then(|waiting| waiting.asked_at.take()) {
            self.scheduler_lag.note_try(asked_at, now);
        }
    }

    /// Has the pod told its reason afresh, as the write has failed.
    pub fn tell_again(&mut self, uid: &str) {
        if let Some(waiting) = self.waiting.get_mut(uid) {
            waiting.told = None;
        }
    }

    /// The pods to wake, the oldest first.
    pub fn take_woken(&mut self, now: Monotonic) -> Vec<Arc<Pod>> {
        let mut pods = Vec::new();
        for uid in std::mem::take(&mut self.to_wake) {
            if let Some(waiting) = self.waiting.get_mut(&uid) {
                waiting.asked_at = Some(now);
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
