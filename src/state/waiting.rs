//! Pods that wait for a node.
//!
//! The scheduler retries a pod when room comes free, but it cannot see holds. So we remember the
//! pods that we refused, and wake them when their node's answer may have changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::State;
use crate::grammar::Name;
use crate::rules::affinity::Required;
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;

#[derive(Debug)]
pub struct Waiting {
    pub pod: Arc<Pod>,
    pub since: Instant,
    /// The cluster's count of changes when the pod last fitted nowhere. `None` while the scheduler
    /// has it in hand.
    pub refused: Option<u64>,
    /// Nodes where only a hold kept it from preempting, and since when.
    pub contest: Option<(Vec<Name>, Instant)>,
    /// A limit may be what keeps it, so it gets a new look when its pool has more room.
    pub is_limited: bool,
    /// The rank of the tiers that the extender last saw room for.
    pub advised_tiers: Option<usize>,
    /// Another scheduler chose a node that the guard refused.
    pub is_astray: bool,
    /// When the scheduler was last asked whether the pod lacks only room.
    pub asked_at: Option<Instant>,
    /// Where its bound volumes could be reached when the scheduler was last asked, and what else it found in the way.
    pub volumes: Option<(Vec<Required>, Option<u64>)>,
    /// The nodes that were cleared for it, each with what else the scheduler found in its way at the time.
    pub cleared: Vec<(Name, Option<u64>)>,
    /// We have looked whether any node could ever take it.
    pub is_judged: bool,
    /// What its last Event said.
    pub told: Option<Refusal>,
}

impl Waiting {
    /// A pod that was made a moment ago is probably being placed.
    pub fn is_overdue(&self) -> bool {
        self.since.elapsed() > Duration::from_millis(500)
    }
}

impl State {
    pub fn waiting_entry(&mut self, pod: &Arc<Pod>) -> &mut Waiting {
        let new = || Waiting {
            pod: pod.clone(),
            since: Instant::now(),
            refused: None,
            contest: None,
            is_limited: false,
            advised_tiers: None,
            is_astray: false,
            asked_at: None,
            volumes: None,
            cleared: Vec::new(),
            is_judged: false,
            told: None,
        };
        self.waiting.entry(pod.uid.clone()).or_insert_with(new)
    }

    pub(super) fn track_waiting(&mut self, pod: &Arc<Pod>) {
        let wishes = pod.wishes();
        if pod.governed && !wishes.ours && pod.amounts.extended().next().is_some() {
            self.waiting_elsewhere.insert(pod.uid.clone(), pod.clone());
        }
        if pod.leaving_by.is_some() {
            self.stop_waiting(&pod.uid);
        } else if !pod.governed && pod.priority > 0 && wishes.may_preempt {
            // Its scheduler may choose an owner as its victim, and be refused.
            self.waiting_entry(pod).pod = pod.clone();
        } else if wishes.queued.is_some() {
            // The scheduler never sees it, so the next look is ours to take.
            let waiting = self.waiting_entry(pod);
            (waiting.pod, waiting.refused) = (pod.clone(), Some(0));
        } else if pod.governed
            && (wishes.ours || wishes.reservation.is_some() || self.waiting.contains_key(&pod.uid))
        {
            self.waiting_entry(pod).pod = pod.clone();
        }
    }

    pub(super) fn stop_waiting(&mut self, uid: &Name) {
        self.waiting.remove(uid);
        self.waiting_elsewhere.remove(uid);
    }

    /// Notes that the extender left a pod with no node.
    pub fn refuse(&mut self, pod: &Arc<Pod>, contested: Vec<Name>) {
        let changes = self.cluster.changes();
        let waiting = self.waiting_entry(pod);
        waiting.refused = Some(changes);
        if !contested.is_empty() {
            let (nodes, _) = waiting.contest.get_or_insert_with(|| (Vec::new(), Instant::now()));
            nodes.extend(contested);
            nodes.sort();
            nodes.dedup();
        }
    }

    /// Gives every waiting pod a new look, as when we cannot know which were refused.
    pub fn reconsider_all(&mut self) {
        self.cluster.relieve_all();
        let ours = self.waiting.values_mut().filter(|waiting| waiting.pod.wishes().ours);
        ours.for_each(|waiting| waiting.refused = Some(0));
    }

    /// Gives a new look to the pods behind our gate.
    pub fn reconsider_queued(&mut self) {
        let queued = self.waiting.values_mut().filter(|waiting| waiting.pod.wishes().queued.is_some());
        queued.for_each(|waiting| waiting.refused = Some(0));
    }

    /// Gives a new look to the pods that wait in pools which have gained room.
    pub fn reconsider_pools(&mut self) {
        for book in self.cluster.books.by_policy.values_mut() {
            let eased = std::mem::take(&mut book.eased);
            for queued in
                eased.iter().filter_map(|pool| book.queues.get(pool)).flat_map(|queue| queue.pods().values())
            {
                if let Some(waiting) =
                    self.waiting.get_mut(&queued.pod.uid).filter(|waiting| waiting.is_limited)
                {
                    waiting.refused = waiting.refused.map(|_| 0);
                }
            }
        }
    }

    /// Gives a new look to the pods that this reservation may have kept waiting.
    pub fn reconsider(&mut self, reservation: &Name) {
        let booking = self.cluster.reservation(reservation).and_then(|entry| entry.booking.clone());
        booking
            .iter()
            .flat_map(|booking| &booking.shares)
            .for_each(|share| self.cluster.relieve(&share.node));
        for waiting in self
            .waiting
            .values_mut()
            .filter(|waiting| waiting.pod.wishes().reservation.as_ref() == Some(reservation))
        {
            waiting.refused = waiting.refused.map(|_| 0);
        }
    }
}
