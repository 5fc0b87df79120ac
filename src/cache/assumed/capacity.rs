//! Capacity that a pod's tier or exclusive requests were chosen for. It is kept from admission until the pod
//! has a node.
//!
//! At admission a pod has no UID, so an entry is keyed by the nonce in the pod's `gres.dev/admission`. It
//! expires unless the pod is stored. A stored pod says in its annotations what was assumed for it, so a
//! restart loses nothing.

use std::collections::HashMap;

use super::pods::MAX_UNCONFIRMED;
use crate::admission::backlog_key;
use crate::model::cluster::Cluster;
use crate::model::now::Monotonic;
use crate::model::pod::Pod;
use crate::model::pod::constraints::Assumption;
use crate::model::resource_list::{ALL_SLOTS, PODS, ResourceList};
use crate::parse::Name;

#[derive(Debug)]
struct Capacity {
    /// `None` if no node had room. The pod is then counted in the cluster's backlog.
    node: Option<Name>,
    amounts: ResourceList,
    /// `None` once the API server has shown the pod.
    expires: Option<Monotonic>,
}

#[derive(Default)]
pub struct AssumedCapacity {
    by_nonce: HashMap<Name, Capacity>,
    /// How many entries have an expiry.
    unconfirmed: usize,
}

impl AssumedCapacity {
    /// How many of the admitted pods the API server has not shown yet.
    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed
    }

    pub fn is_full(&self) -> bool {
        self.unconfirmed >= MAX_UNCONFIRMED
    }

    pub(in crate::cache) fn add(&mut self, cluster: &mut Cluster, pod: &Pod, expires: Option<Monotonic>) {
        let Some(Assumption { nonce, node }) = pod.constraints().assumption.as_deref() else { return };
        // An entry that `trade` has moved stays on its new node, although the pod's annotation names the old
        // one.
        let node = self.by_nonce.get(nonce).map_or(node, |known| &known.node).clone();
        let mut amounts = pod.amounts.clone();
        if pod.traits.exclusive {
            amounts.set(PODS, ALL_SLOTS);
            let pods_in_backlog = match node {
                Some(_) => 0,
                None => 1,
            };
            amounts.set(&backlog_key(&pod.amounts), pods_in_backlog);
        }
        self.insert(cluster, nonce, Capacity { node, amounts, expires });
    }

    fn insert(&mut self, cluster: &mut Cluster, nonce: &Name, capacity: Capacity) {
        self.release(cluster, nonce);
        match &capacity.node {
            Some(node) => cluster.edit_node(node, |node_info| {
                node_info.assumed_capacity.push((nonce.clone(), capacity.amounts.clone()))
            }),
            None => shift_backlog(cluster, &capacity.amounts, 1),
        }
        if capacity.expires.is_some() {
            self.unconfirmed += 1;
        }
        self.by_nonce.insert(nonce.clone(), capacity);
    }

    /// Releases the entry of a pod that has got a node. If the pod took capacity that was assumed for a
    /// second pod, the second pod gets the first pod's capacity in exchange. Otherwise a third pod could be
    /// sent to the capacity that the second pod needs.
    pub(super) fn trade(&mut self, cluster: &mut Cluster, pod: &Pod) {
        if let Some((nonce, moved)) = self.displaced_by(cluster, pod) {
            self.insert(cluster, &nonce, moved);
        }
        self.release_for(cluster, pod);
    }

    /// The nonce of the pod whose capacity this pod has taken, and the entry that it gets in exchange.
    fn displaced_by(&self, cluster: &Cluster, pod: &Pod) -> Option<(Name, Capacity)> {
        let own = self.by_nonce.get(&pod.constraints().assumption.as_ref()?.nonce)?;
        let node_info = cluster.node_info(pod.node.as_ref()?)?;
        if own.node.is_none() || own.node == pod.node || node_info.has_unassumed_room(pod) {
            return None;
        }
        let (nonce, amounts) =
            node_info.assumed_capacity.iter().rfind(|(_, amounts)| own.amounts.covers(amounts))?;
        let expires = self.by_nonce.get(nonce)?.expires;
        Some((nonce.clone(), Capacity { node: own.node.clone(), amounts: amounts.clone(), expires }))
    }

    pub(in crate::cache) fn release_for(&mut self, cluster: &mut Cluster, pod: &Pod) {
        if let Some(assumption) = &pod.constraints().assumption {
            self.release(cluster, &assumption.nonce);
        }
    }

    pub(super) fn release(&mut self, cluster: &mut Cluster, nonce: &str) {
        let Some(Capacity { node, amounts, expires }) = self.by_nonce.remove(nonce) else { return };
        if expires.is_some() {
            self.unconfirmed -= 1;
        }
        match node {
            Some(node) => cluster
                .edit_node(&node, |node_info| node_info.assumed_capacity.retain(|(other, _)| other != nonce)),
            None => shift_backlog(cluster, &amounts, -1),
        }
    }

    pub(super) fn expire(&mut self, cluster: &mut Cluster, now: Monotonic) {
        let is_expired = |capacity: &Capacity| capacity.expires.is_some_and(|at| at <= now);
        let expired = self.by_nonce.iter().filter(|(_, capacity)| is_expired(capacity));
        let nonces: Vec<_> = expired.map(|(nonce, _)| nonce.clone()).collect();
        for nonce in nonces {
            self.release(cluster, &nonce);
        }
    }
}

/// Adds the amounts to the backlog if `sign` is 1, and takes them out if it is -1.
fn shift_backlog(cluster: &mut Cluster, amounts: &ResourceList, sign: i128) {
    for (resource, amount) in amounts.extended() {
        *cluster.backlog.entry(resource.clone()).or_default() += sign * i128::from(amount);
    }
    cluster.backlog.retain(|_, waiting| *waiting > 0);
}
