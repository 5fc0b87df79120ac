//! Room that justified a pod's tier or its exclusive shape, kept from admission until the pod has a node.
//!
//! At admission a pod has no UID, so a promise goes by the nonce in the pod's stamp. It expires
//! unless the pod is stored. A stored pod carries its promise, so a restart loses none.

use std::time::Instant;

use super::State;
use super::authority::WRITE_WINDOW;
use super::claims::MAX_UNCONFIRMED;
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
    pub fn has_room_for_promise(&self) -> bool {
        self.fresh_promises < MAX_UNCONFIRMED
    }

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
        // One that was moved stays where it is.
        let node = self.promises.get(nonce).map_or(node, |known| &known.node).clone();
        let mut amounts = pod.amounts.clone();
        if pod.traits.exclusive {
            amounts.set(PODS, ALL_SLOTS);
            amounts.set(&backlog_key(&pod.amounts), i64::from(node.is_none()));
        }
        self.put_promise(nonce, Promise { node, amounts, expires });
    }

    fn put_promise(&mut self, nonce: &Name, promise: Promise) {
        self.release_promise(nonce);
        match &promise.node {
            Some(node) => self
                .cluster
                .edit_site(node, |site| site.promised.push((nonce.clone(), promise.amounts.clone()))),
            None => self.shift_backlog(&promise.amounts, 1),
        }
        self.fresh_promises += usize::from(promise.expires.is_some());
        self.promises.insert(nonce.clone(), promise);
    }

    /// The node that the scheduler chose for a pod may have been promised to another meanwhile. That
    /// one gets this pod's place, which would otherwise be promised a second time.
    pub(super) fn trade_promise_of(&mut self, pod: &Pod) {
        let trade = || {
            let (nonce, _) = pod.wishes().promise.as_ref()?;
            let own = self.promises.get(nonce).filter(|own| own.node.is_some() && own.node != pod.node)?;
            let site = self.cluster.site(pod.node.as_ref()?).filter(|site| !site.has_unpromised_room(pod))?;
            let (displaced, amounts) =
                site.promised.iter().rfind(|(_, amounts)| own.amounts.covers(amounts))?;
            let expires = self.promises.get(displaced)?.expires;
            Some((displaced.clone(), Promise { node: own.node.clone(), amounts: amounts.clone(), expires }))
        };
        if let Some((nonce, promise)) = trade() {
            self.put_promise(&nonce, promise);
        }
        self.release_promise_of(pod);
    }

    pub(super) fn release_promise_of(&mut self, pod: &Pod) {
        if let Some((nonce, _)) = &pod.wishes().promise {
            self.release_promise(nonce);
        }
    }

    pub fn release_promise(&mut self, nonce: &str) {
        let promise = self.promises.remove(nonce);
        self.fresh_promises -= usize::from(promise.as_ref().is_some_and(|promise| promise.expires.is_some()));
        match promise {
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
