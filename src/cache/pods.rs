//! Follows each pod from its admission to its end.

use std::sync::Arc;

use super::assumed::pods::Purpose;
use super::{Cache, TimedOutPod};
use crate::api::booking;
use crate::api::objects::PodObject;
use crate::model::gangs::MemberState;
use crate::model::node_info::PodInfo;
use crate::model::pod::{Pod, is_left_behind};
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::charge_end;

/// A pod that has reached its time limit is deleted this long after we see that. By then the ledger has
/// stored its end.
const KEEP_TIMED_OUT: Seconds = 3;

impl Cache {
    pub fn apply_pod(&mut self, object: &PodObject) {
        let mut pod = self.cluster.parse_pod(object);
        self.share_memory(&mut pod);
        if pod.node.is_none() {
            self.arrivals += 1;
            let first_arrival = self.pods.get(&pod.uid).and_then(|known| known.constraints().arrival);
            pod.constraints_mut().arrival = Some(first_arrival.unwrap_or(self.arrivals));
        }
        let pod = Arc::new(pod);
        if let Some(nonce) = object.nonce() {
            self.dispatcher().hide_in_pools(nonce);
        }
        self.read_mark(&pod, object);
        if object.is_finished() {
            self.finish_pod(pod, object);
        } else {
            self.store_pod(pod);
        }
    }

    /// Makes a new record point to the equal strings and labels that the cache has already.
    fn share_memory(&mut self, pod: &mut Pod) {
        // Reuse the UID that the map has as its key. A map keeps its first key, so a second copy would stay
        // in memory beside it.
        if let Some((uid, _)) = self.pods.get_key_value(&pod.uid) {
            pod.uid = uid.clone();
        }
        // The pods of one controller mostly have the same labels, and follow each other in a list.
        if pod.labels == self.last_labels {
            pod.labels = self.last_labels.clone();
        } else {
            self.last_labels = pod.labels.clone();
        }
    }

    /// Stores the new record of a pod that has not finished.
    pub(super) fn store_pod(&mut self, pod: Arc<Pod>) {
        if pod.traits.exclusive {
            self.cluster.exclusive_pods.insert(pod.uid.clone(), pod.clone());
        }
        if let Some(name) = pod.inside.as_ref().or(pod.constraints().reservation.as_ref()) {
            self.objects.note_use(name);
        }
        if pod.inside.as_deref().is_some_and(booking::is_key) {
            self.in_bookings.insert(pod.uid.clone());
        }
        let old = self.pods.insert(pod.uid.clone(), pod.clone());
        self.claim_index.update(old.as_deref(), Some(&pod));
        self.cluster.waiting_owners.update(old.as_deref(), Some(&pod));
        if let Some(node) = &pod.node {
            if let Some(old) = old {
                self.assumed_capacity.release_for(&mut self.cluster, &old);
            }
            self.confirm_binding(&pod, node);
        } else {
            self.note_waiting(&pod.uid);
            if self.assumed_pods.approved(&pod.uid).is_none() {
                self.assumed_capacity.add(&mut self.cluster, &pod, None);
            }
        }
        self.account(&pod.uid, None);
    }

    /// The watch shows the pod on its node, so it is no longer waiting or assumed. Only a resize that the
    /// watch does not show yet stays assumed.
    fn confirm_binding(&mut self, pod: &Arc<Pod>, node: &Name) {
        self.dispatcher().remove(&pod.uid, Some(node));
        if pod.deletion_timestamp.is_none() {
            self.cluster.gangs.set(pod, MemberState::Placed);
        } else if !self.note_victim_leaving(pod) {
            let lost_at = self.lost_at(pod);
            self.cluster.gangs.set(pod, MemberState::Lost(lost_at));
        }
        self.forget_strays_of(pod);
        self.forget_assumed(&pod.uid, |assumed| {
            assumed.purpose != Purpose::Resize || pod.amounts.covers(&assumed.pod.amounts)
        });
        if self.assumed_pods.of(&pod.uid).is_empty() {
            self.cluster.set_pod(node, &pod.uid, Some(PodInfo::bound(pod)));
        }
    }

    /// When a gang lost this pod, which is being deleted: when its node went down, if the node is still down, and
    /// otherwise now.
    fn lost_at(&self, pod: &Pod) -> Time {
        let node_info = pod.node.as_ref().and_then(|node| self.cluster.node_info(node));
        match node_info.and_then(|node_info| node_info.outage.as_ref()) {
            Some(outage) if outage.end == NEVER => outage.start,
            _ => self.now.wall,
        }
    }

    fn finish_pod(&mut self, pod: Arc<Pod>, object: &PodObject) {
        self.assumed_capacity.release_for(&mut self.cluster, &pod);
        self.account_for_end(&pod, Some(object));
        let was_known = self.pods.contains_key(&pod.uid);
        let was_evicted = self.note_victim_leaving(&pod);
        if was_known || pod.deletion_timestamp.is_some() {
            self.cluster.gangs.note_gone(&pod.uid, self.now.wall);
        }
        self.forget_pod(&pod.uid);
        self.release_claims(&pod);
        let ended_at = || charge_end::recorded_end(object).unwrap_or(self.now.wall);
        if was_evicted {
            self.marked_pods.note_ended(&pod.uid, ended_at());
        } else if has_done_its_work(&pod, object) {
            self.cluster.gangs.set(&pod, MemberState::Succeeded);
        } else if object.status.phase == "Failed" && pod.node.is_some() && !was_known {
            // The pod failed before we watched, or this is a later change to the failed pod.
            self.cluster.gangs.set(&pod, MemberState::Lost(ended_at()));
        }
        if is_left_behind(object) {
            self.timed_out.entry(pod.uid.clone()).or_insert(TimedOutPod { pod, seen_at: self.now.wall });
        }
    }

    pub fn remove_pod(&mut self, uid: &Name) {
        self.timed_out.remove(uid);
        let at = self.pods.get(uid).map_or(self.now.wall, |pod| self.lost_at(pod));
        if let Some(pod) = self.pods.get(uid).cloned() {
            self.note_victim_leaving(&pod);
        }
        self.cluster.gangs.note_gone(uid, at);
        self.marked_pods.note_ended(uid, self.now.wall);
        if let Some(pod) = self.pods.get(uid).cloned() {
            self.account_for_end(&pod, None);
        }
        self.forget_pod(uid);
    }

    fn forget_pod(&mut self, uid: &Name) {
        self.dispatcher().remove(uid, None);
        self.pdb_protected.remove(uid);
        self.in_bookings.remove(uid);
        self.assumed_pods.forget_resize(uid);
        self.cluster.exclusive_pods.remove(uid);
        if let Some(pod) = self.pods.remove(uid) {
            self.claim_index.update(Some(&pod), None);
            self.cluster.waiting_owners.update(Some(&pod), None);
            self.assumed_capacity.release_for(&mut self.cluster, &pod);
            if let Some(node) = &pod.node {
                self.cluster.set_pod(node, uid, None);
            }
        }
        self.forget_assumed(uid, |_| true);
        self.account(uid, None);
    }

    /// The failed pods of ReplicaSets that are due to be deleted.
    pub fn timed_out_pods(&self) -> Vec<Arc<Pod>> {
        let is_due = |timed_out: &&TimedOutPod| {
            timed_out.pod.governed && timed_out.seen_at + KEEP_TIMED_OUT <= self.now()
        };
        self.timed_out.values().filter(is_due).map(|timed_out| timed_out.pod.clone()).collect()
    }
}

/// The phase alone does not tell, because a container that is told to stop early may exit with 0.
fn has_done_its_work(pod: &Pod, object: &PodObject) -> bool {
    object.status.phase == "Succeeded"
        && object.condition("DisruptionTarget").is_none_or(|condition| condition.status != "True")
        && pod.deletion_timestamp.is_none()
}
