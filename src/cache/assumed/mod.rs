//! Assumes pods and capacity, and forgets them again if the API server never shows them.

pub(crate) mod capacity;
pub(crate) mod pods;

use std::sync::Arc;
use std::time::Duration;

use self::pods::{AssumedPod, Purpose};
use super::Cache;
use super::leadership::WRITE_WINDOW;
use crate::admission::request::{Pass, Request};
use crate::model::node_info::PodInfo;
use crate::model::pod::Pod;
use crate::model::pod::submitter::Submitter;
use crate::parse::Name;
use crate::scheduling::queue::QueuedPod;

impl Cache {
    /// What admission needs to know, beside the cluster.
    pub fn admission_request<'a>(&'a self, user: &'a Submitter, pass: Pass) -> Request<'a> {
        Request {
            user,
            pass,
            queue: &self.queue,
            usage: &self.usage,
            fail_closed: &self.fail_closed,
            marked_pods: &self.marked_pods,
            now: self.now(),
        }
    }

    /// Assumes the capacity that a newly admitted pod's tier or exclusive requests were chosen for.
    pub fn assume_capacity(&mut self, pod: &Pod) {
        self.assumed_capacity.add(&mut self.cluster, pod, Some(self.now.monotonic + WRITE_WINDOW));
    }

    /// Counts a newly admitted pod against its pools at our gate, until the watch shows it.
    pub fn expect_pod(&mut self, nonce: &str, pod: Pod) {
        if self.usage.is_loaded {
            self.dispatcher().expect(&nonce.into(), &Arc::new(pod));
        }
    }

    /// Forgets what was assumed for a pod at admission, because it is being admitted again.
    pub fn forget_admission(&mut self, nonce: &str) {
        self.assumed_capacity.release(&mut self.cluster, nonce);
        self.dispatcher().hide_in_pools(nonce);
    }

    /// Whether another entry may be stored for this pod. A pod that the API server has shown is exempt from
    /// [`pods::MAX_UNCONFIRMED`], so that pods which were never stored cannot crowd it out.
    pub fn can_assume(&self, uid: &str) -> bool {
        let is_stored = self.pods.contains_key(uid);
        self.assumed_pods.has_room_for_another_node(uid) && (is_stored || !self.assumed_pods.is_full())
    }

    /// Assumes a pod without judging it.
    pub fn assume(&mut self, pod: Pod) {
        self.assume_for(pod, Purpose::Placement);
    }

    /// Counts a pod against its node and its limits at once. Assuming it on the same node again does not
    /// count it twice.
    pub(super) fn assume_for(&mut self, pod: Pod, purpose: Purpose) {
        self.assumed_capacity.trade(&mut self.cluster, &pod);
        let uid = pod.uid.clone();
        self.add_assumed(pod, purpose, WRITE_WINDOW);
        self.account(&uid, None);
    }

    /// Keeps room on one node for a pod whose binding has not been asked for yet.
    pub(super) fn nominate(&mut self, pod: Pod, lasts: Duration) {
        if self.assumed_pods.approved(&pod.uid).is_none() {
            self.add_assumed(pod, Purpose::Nomination, lasts);
        }
    }

    fn add_assumed(&mut self, pod: Pod, purpose: Purpose, lasts: Duration) {
        let pod = Arc::new(pod);
        let Some(node) = pod.node.clone() else { return };
        let uid = pod.uid.clone();
        if pod.traits.exclusive {
            self.cluster.exclusive_pods.entry(uid.clone()).or_insert(pod.clone());
        }
        // An earlier binding to another node may still be written, so only nominations are replaced.
        self.forget_assumed(&uid, |assumed| assumed.purpose == Purpose::Nomination && assumed.node != node);
        self.cluster.set_pod(&node, &uid, Some(PodInfo { pod: pod.clone(), state: purpose.pod_state() }));
        let expires = self.now.monotonic + lasts;
        self.assumed_pods.insert(AssumedPod { pod, node, purpose, expires });
        self.note_waiting(&uid);
    }

    /// Forgets the pod's assumed or nominated entries that `is_over` picks. Their nodes then have the pod
    /// only if the watch shows it there.
    pub(super) fn forget_assumed(&mut self, uid: &Name, is_over: impl Fn(&AssumedPod) -> bool) {
        for AssumedPod { node, .. } in self.assumed_pods.remove(uid, is_over) {
            let seen = self.pods.get(uid).filter(|pod| pod.node.as_ref() == Some(&node));
            self.cluster.set_pod(&node, uid, seen.map(PodInfo::bound));
        }
    }

    /// Drops what has expired. Call it once a second.
    ///
    /// It returns the assumed pods that are overdue, and does not forget them. The watch may only be behind,
    /// so the caller asks the API server before it calls [`Self::expire`].
    pub fn sweep(&mut self) -> Vec<AssumedPod> {
        let now = self.now.monotonic;
        self.advance();
        self.assumed_capacity.expire(&mut self.cluster, now);
        self.forget_old_ends();
        self.cluster.gangs.forget_idle(self.now.wall);
        self.marked_pods.forget_old_ages(self.now.wall);
        self.look_for_strays();
        self.forget_old_refusals();
        self.dequeue_unknown_pods();
        self.order_queue();
        self.assumed_pods.overdue(now)
    }

    /// Takes out of the queue each pod that has been in it for a whole [`WRITE_WINDOW`] although the watch never
    /// showed it as waiting. The
    /// extender may have been asked about a pod that was already deleted or bound.
    fn dequeue_unknown_pods(&mut self) {
        let now = self.now.monotonic;
        let is_unknown = |waiting: &&QueuedPod| {
            now.since(waiting.since) > WRITE_WINDOW && waiting.pod.constraints().arrival.is_none()
        };
        let unknown = self.queue.pods_needing_attention().filter(is_unknown);
        let uids: Vec<_> = unknown.map(|waiting| waiting.pod.uid.clone()).collect();
        for uid in uids {
            self.dispatcher().remove(&uid, None);
        }
    }

    /// Forgets an assumed pod whose write never happened, unless it was approved again meanwhile.
    pub fn expire(&mut self, overdue: &AssumedPod) {
        let uid = &overdue.pod.uid;
        self.forget_assumed(uid, |assumed| {
            assumed.node == overdue.node && assumed.expires == overdue.expires
        });
        if !self.pods.contains_key(uid) && self.assumed_pods.of(uid).is_empty() {
            self.cluster.exclusive_pods.remove(uid);
        }
        self.note_waiting(uid);
        self.account(uid, None);
    }

    /// How many approvals the API server has not shown yet.
    pub fn unconfirmed(&self) -> usize {
        self.assumed_pods.count() + self.assumed_capacity.unconfirmed()
    }
}
