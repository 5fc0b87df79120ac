//! What a replica knows: the cluster as the watches show it, and what it has granted since.
//!
//! It is all behind one lock, so that a door can check and claim in one step. All of it can be
//! rebuilt from API objects, except claims, which [`authority`] covers.

mod accounts;
pub mod authority;
pub mod claims;
pub mod expected;
pub mod feeds;
pub mod ledgers;
pub mod objects;
pub mod promises;
pub mod waiting;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use self::authority::Authority;
use self::claims::Claim;
use self::ledgers::Ledgers;
use self::objects::Objects;
use self::promises::Promise;
use self::waiting::Waiting;
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::rules::budget::holding;
use crate::rules::pod::{self, Pod};
use crate::rules::site::{Tenancy, Tenant};
use crate::rules::victims::Shielded;
use crate::rules::{Amounts, Cluster, Settings};

#[derive(Default)]
pub struct State {
    /// Set by whoever takes the lock.
    pub now: Time,
    pub cluster: Cluster,
    pub authority: Authority,
    pub objects: Objects,
    /// Pods that have no node and that we may have to wake or speak to, by UID.
    pub waiting: HashMap<Name, Waiting>,
    pub shielded: Shielded,
    /// Pods that we are evicting at this moment, by UID.
    pub evicting: HashSet<Name>,
    /// Governed pods that ask for devices and wait for another scheduler, by UID.
    pub waiting_elsewhere: HashMap<Name, Arc<Pod>>,
    /// Pods of a ReplicaSet that reached the time limit that we gave them, by UID, with when we saw that.
    pub timed_out: HashMap<Name, (Arc<Pod>, Time)>,
    /// The webhooks are gone, so the chart is being removed.
    pub is_uninstalled: bool,
    /// Pods that are not finished, by UID.
    pods: HashMap<Name, Arc<Pod>>,
    claims: HashMap<Name, Vec<Claim>>,
    promises: HashMap<Name, Promise>,
    /// Promises to pods that the API server has not shown yet.
    fresh_promises: usize,
    /// Sizes that pods with no node were allowed to grow to, by UID, until the watch must have shown them.
    growth: HashMap<Name, (Amounts, Instant)>,
    ledgers: Ledgers,
    /// Pods that have ended and that no book of ours has been told of, by UID, with their ends.
    ends: HashMap<Name, (Arc<Pod>, Time)>,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self { cluster: Cluster::new(settings), ..Self::default() }
    }

    pub fn pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.pods.get(uid)
    }

    pub fn apply_pod(&mut self, object: &PodObject) {
        let mut pod = Pod::parse(object, &self.cluster);
        // The maps keep their first key, so a second copy of the UID would stay for good.
        if let Some((uid, _)) = self.pods.get_key_value(&pod.uid) {
            pod.uid = uid.clone();
        }
        let pod = Arc::new(pod);
        if object.is_finished() {
            self.release_promise_of(&pod);
            self.pod_ended(&pod, holding::recorded_end(object));
            if pod::is_left_behind(object) {
                self.timed_out.entry(pod.uid.clone()).or_insert((pod.clone(), self.now));
            }
            return self.forget_pod(&pod.uid);
        }
        if pod.traits.exclusive {
            self.cluster.exclusive_pods.insert(pod.uid.clone(), pod.clone());
        }
        if let Some(name) = pod.inside.as_ref().or(pod.wishes().reservation.as_ref()) {
            self.objects.note_use(name);
        }
        if let Some(old) = self.pods.insert(pod.uid.clone(), pod.clone()).filter(|_| pod.node.is_some()) {
            self.release_promise_of(&old);
        }
        match &pod.node {
            Some(node) => {
                self.stop_waiting(&pod.uid);
                if !self.confirm(&pod) {
                    self.cluster.set_tenant(
                        node,
                        &pod.uid,
                        Some(Tenant { pod: pod.clone(), tenancy: Tenancy::Bound }),
                    );
                }
            }
            None => {
                self.track_waiting(&pod);
                if !self.has_claim(&pod.uid) {
                    self.keep_promise(&pod);
                }
            }
        }
        self.account(&pod.uid, None);
    }

    /// Counts a pod that we have just evicted as terminating, so that no other is chosen in its place.
    pub fn expect_departure(&mut self, uid: &Name, by: Time) {
        let Some(known) = self.pods.get_mut(uid).filter(|known| known.leaving_by.is_none()) else { return };
        *known = Arc::new(Pod { leaving_by: Some(by), ..Pod::clone(known) });
        if let Some(node) = &known.node {
            self.cluster.set_tenant(node, uid, Some(Tenant { pod: known.clone(), tenancy: Tenancy::Bound }));
        }
    }

    pub fn remove_pod(&mut self, uid: &Name) {
        self.timed_out.remove(uid);
        if let Some(pod) = self.pods.get(uid).cloned() {
            self.pod_ended(&pod, None);
        }
        self.forget_pod(uid);
    }

    fn forget_pod(&mut self, uid: &Name) {
        self.stop_waiting(uid);
        self.shielded.remove(uid);
        self.growth.remove(uid);
        self.cluster.exclusive_pods.remove(uid);
        if let Some(pod) = self.pods.remove(uid) {
            self.release_promise_of(&pod);
            if let Some(node) = &pod.node {
                self.cluster.set_tenant(node, uid, None);
            }
        }
        self.drop_claims(uid, |_| true);
        self.account(uid, None);
    }
}
