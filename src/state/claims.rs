//! Room that was granted, and that the API server has not shown as taken yet.
//!
//! ```text
//! approved --> claimed --the watch shows the pod there--> bound
//!                 '--the pod is deleted, lands elsewhere, or the write times out--> dropped
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::State;
use super::authority::WRITE_WINDOW;
use crate::grammar::Name;
use crate::rules::pod::Pod;
use crate::rules::site::{Tenancy, Tenant};

/// Anyone who can reach a webhook can ask for a claim or a promise. Honest ones are confirmed within
/// milliseconds, so these are far above what a cluster needs.
pub const MAX_UNCONFIRMED: usize = 4096;
const MAX_CLAIMS_OF_A_POD: usize = 32;

#[derive(Clone, Debug)]
pub struct Claim {
    /// The pod as it will be if the write lands.
    pub pod: Arc<Pod>,
    pub node: Name,
    pub tenancy: Tenancy,
    /// The pod is on this node already, and is growing.
    is_resize: bool,
    expires: Instant,
}

impl State {
    /// Counts a pod against its node at once. Claiming the same node again changes nothing.
    pub fn claim(&mut self, pod: Pod, is_resize: bool) {
        self.trade_promise_of(&pod);
        let uid = pod.uid.clone();
        self.add_claim(pod, Tenancy::Claimed, is_resize, WRITE_WINDOW);
        self.account(&uid, None);
    }

    /// Keeps room on one node for a pod that has not been bound yet.
    pub fn nominate(&mut self, pod: Pod, lasts: Duration) {
        if !self.has_claim(&pod.uid) {
            self.add_claim(pod, Tenancy::Nominated, false, lasts);
        }
    }

    fn add_claim(&mut self, pod: Pod, tenancy: Tenancy, is_resize: bool, lasts: Duration) {
        let (pod, uid) = (Arc::new(pod.clone()), pod.uid);
        let Some(node) = pod.node.clone() else { return };
        if pod.traits.exclusive {
            self.cluster.exclusive_pods.entry(uid.clone()).or_insert(pod.clone());
        }
        // An earlier approval for another node may still land, so only nominations are replaced.
        self.drop_claims(&uid, |claim| claim.tenancy == Tenancy::Nominated && claim.node != node);
        let claims = self.claims.entry(uid.clone()).or_default();
        claims.retain(|claim| claim.node != node);
        claims.push(Claim {
            pod: pod.clone(),
            node: node.clone(),
            tenancy,
            is_resize,
            expires: Instant::now() + lasts,
        });
        self.cluster.set_tenant(&node, &uid, Some(Tenant { pod, tenancy }));
    }

    /// Claims, and promises to pods that the API server has not shown.
    pub fn unconfirmed(&self) -> usize {
        self.claims.len() + self.fresh_promises
    }

    pub fn has_room_for_claim(&self, uid: &str) -> bool {
        // Claims for pods that do not exist must not crowd out those that do.
        self.claims_of(uid).len() < MAX_CLAIMS_OF_A_POD
            && (self.claims.len() < MAX_UNCONFIRMED || self.pods.contains_key(uid))
    }

    /// A pod that has no node is judged by its new size at once, without waiting for the watch.
    pub fn expect_growth(&mut self, pod: &Pod) {
        self.growth.insert(pod.uid.clone(), (pod.amounts.clone(), Instant::now() + WRITE_WINDOW));
    }

    pub fn with_expected_growth(&self, mut pod: Arc<Pod>) -> Arc<Pod> {
        if let Some((amounts, _)) = self.growth.get(&pod.uid).filter(|(_, expires)| Instant::now() < *expires)
        {
            Arc::make_mut(&mut pod).amounts.raise_to(amounts);
        }
        pod
    }

    pub fn claims_of(&self, uid: &str) -> &[Claim] {
        self.claims.get(uid).map_or(&[], Vec::as_slice)
    }

    pub fn has_claim(&self, uid: &str) -> bool {
        self.claims_of(uid).iter().any(|claim| claim.tenancy == Tenancy::Claimed)
    }

    pub fn has_open_claims(&self) -> bool {
        self.claims.keys().any(|uid| self.has_claim(uid))
    }

    /// Settles the claims of a pod that is seen on a node. Says whether one is left: a resize that
    /// has not landed yet.
    pub(super) fn confirm(&mut self, pod: &Pod) -> bool {
        self.drop_claims(&pod.uid, |claim| !claim.is_resize || pod.amounts.covers(&claim.pod.amounts));
        self.claims.contains_key(&pod.uid)
    }

    /// Drops claims, and leaves on their nodes only what the watch shows.
    pub(super) fn drop_claims(&mut self, uid: &Name, is_over: impl Fn(&Claim) -> bool) {
        let Some(claims) = self.claims.get_mut(uid) else { return };
        let dropped: Vec<_> = claims.extract_if(.., |claim| is_over(claim)).collect();
        if claims.is_empty() {
            self.claims.remove(uid);
        }
        for Claim { node, .. } in dropped {
            let seen = self.pods.get(uid).filter(|pod| pod.node.as_ref() == Some(&node));
            self.cluster.set_tenant(
                &node,
                uid,
                seen.map(|pod| Tenant { pod: pod.clone(), tenancy: Tenancy::Bound }),
            );
        }
    }

    pub fn overdue_claims(&self) -> Vec<Claim> {
        let now = Instant::now();
        self.claims.values().flatten().filter(|claim| claim.expires <= now).cloned().collect()
    }

    /// Drops a claim whose write never landed, unless it was renewed meanwhile.
    pub fn expire(&mut self, overdue: &Claim) {
        self.drop_claims(&overdue.pod.uid, |claim| {
            claim.node == overdue.node && claim.expires == overdue.expires
        });
        if !self.pods.contains_key(&overdue.pod.uid) && self.claims_of(&overdue.pod.uid).is_empty() {
            self.cluster.exclusive_pods.remove(&overdue.pod.uid);
        }
        self.account(&overdue.pod.uid, None);
    }
}
