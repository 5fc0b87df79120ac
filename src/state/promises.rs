//! Room that justified a pod's tier or its exclusive shape, kept from admission until the pod has a node.
//!
//! At admission a pod has no UID, so a promise goes by the nonce in the pod's stamp. It expires
//! unless the pod is stored. A stored pod carries its promise, so a restart loses none.

use std::time::Instant;

use super::State;
use super::authority::WRITE_WINDOW;
use crate::grammar::Name;
use crate::rules::Amounts;
use crate::rules::admit::backlog_key;
use crate::rules::amounts::PODS;
use crate::rules::load::ALL_SLOTS;
use crate::rules::pod::Pod;

#[derive(Debug)]
pub struct Promise {
    /// With none, no tier had room and the pod is part of the backlog.
    node: Option<Name>,
    amounts: Amounts,
    expires: Option<Instant>,
}

impl State {
    /// For a pod that has just been admitted.
    pub fn promise(&mut self, pod: &Pod) {
        self.add_promise(pod, Some(Instant::now() + WRITE_WINDOW));
    }

    /// For a pod that the API server shows.
    pub(super) fn keep_promise(&mut self, pod: &Pod) {
        self.add_promise(pod, None);
    }

    fn add_promise(&mut self, pod: &Pod, expires: Option<Instant>) {
        let Some((nonce, node)) = &pod.wishes().promise else { return };
        self.release_promise(nonce);
        let mut amounts = pod.amounts.clone();
        if pod.traits.exclusive {
            amounts.set(PODS, ALL_SLOTS);
            amounts.set(&backlog_key(&pod.amounts), i64::from(node.is_none()));
        }
        match node {
            Some(node) => {
                self.cluster.edit_site(node, |site| site.promised.push((nonce.clone(), amounts.clone())))
            }
            None => self.shift_backlog(&amounts, 1),
        }
        self.promises.insert(nonce.clone(), Promise { node: node.clone(), amounts, expires });
    }

    pub(super) fn release_promise_of(&mut self, pod: &Pod) {
        if let Some((nonce, _)) = &pod.wishes().promise {
            self.release_promise(nonce);
        }
    }

    pub fn release_promise(&mut self, nonce: &str) {
        match self.promises.remove(nonce) {
            Some(Promise { node: Some(node), .. }) => {
                self.cluster.edit_site(&node, |site| site.promised.retain(|(promise, _)| promise != nonce));
            }
            Some(Promise { amounts, .. }) => self.shift_backlog(&amounts, -1),
            None => {}
        }
    }

    fn shift_backlog(&mut self, amounts: &Amounts, sign: i128) {
        for (resource, amount) in amounts.extended() {
            *self.cluster.backlog.entry(resource.clone()).or_default() += sign * i128::from(amount);
        }
        self.cluster.backlog.retain(|_, waiting| *waiting > 0);
    }

    pub fn expire_promises(&mut self) {
        let now = Instant::now();
        let expired = self.promises.iter().filter(|(_, promise)| promise.expires.is_some_and(|at| at <= now));
        for nonce in expired.map(|(nonce, _)| nonce.clone()).collect::<Vec<_>>() {
            self.release_promise(&nonce);
        }
    }
}
