//! Starts and stops the charges of one policy, in its shards and in the sums of its pools alike.

use std::sync::Arc;

use super::policy_usage::PolicyUsage;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::quota::ledger::{self, Run, Shard, Stopped, key_of, shard_of};
use crate::quota::rate::Rate;

impl PolicyUsage {
    fn shard_with(&self, namespace: &str) -> Option<&Shard> {
        self.shards.get(&shard_of(namespace))
    }

    /// The rate and the run under which the ledger lists a pod as running.
    pub fn run_of(&self, pod: &Pod) -> Option<(&Rate, Run)> {
        let shard = self.shard_with(&pod.namespace)?;
        let (group, run) = shard.find(&pod.account(), &key_of(&pod.uid))?;
        Some((&group.rate, run))
    }

    pub fn is_charging(&self, account: &Account, key: &str) -> bool {
        self.shard_with(&account.namespace).is_some_and(|shard| shard.find(account, key).is_some())
    }

    pub fn has_ended(&self, account: &Account, key: &str) -> bool {
        self.shard_with(&account.namespace).is_some_and(|shard| shard.ended.contains_key(key))
    }

    /// Whether the pod may have run without being charged to this policy, given that the ledger is complete
    /// up to `known_until`.
    ///
    /// A shard forgets a pod [`ledger::RETENTION`] after its end, and so never sooner than that after its start.
    /// A pod that started within that time and is listed neither as running nor as ended was therefore
    /// missed.
    pub fn has_missed(&self, pod: &Pod, known_until: Time) -> bool {
        pod.started.max(pod.bound).is_some_and(|began| began.saturating_add(ledger::RETENTION) > known_until)
            && self.run_of(pod).is_none()
            && !self.has_ended(&pod.account(), &key_of(&pod.uid))
    }

    /// Charges a pod from the time `from`. If it is being charged already, a new rate or run takes effect
    /// now.
    pub fn charge_pod(&mut self, pod: &Arc<Pod>, rate: &Rate, run: Run, from: Time) {
        if !self.damaged.contains_key(&shard_of(&pod.namespace)) {
            self.pods.insert(pod.uid.clone(), pod.clone());
            self.charge(&pod.account(), key_of(&pod.uid), rate, run, from);
        }
    }

    /// Like [`Self::charge_pod`], for anything that has a key in the ledger: a pod, or an occurrence of a GpuBooking.
    pub fn charge(&mut self, account: &Account, key: Name, rate: &Rate, run: Run, mut from: Time) {
        let index = shard_of(&account.namespace);
        if self.damaged.contains_key(&index) {
            return;
        }
        let listed = self.shards.get(&index).and_then(|shard| shard.find(account, &key));
        if let Some((group, listed_run)) = listed {
            let is_unchanged = group.rate == *rate && listed_run == run && group.user == account.user;
            if is_unchanged {
                return;
            }
            from = self.stop_charge(account, &key, NEVER);
        }
        let periods = self.periods.clone();
        let now = self.horizon.now;
        let shard = self.shard_or_new(index, from.min(now));
        shard.advance(&periods, now);
        let seconds = shard.start(&periods, account, key, rate, run, from);
        self.count(account, rate, run, 1, seconds);
        self.revision += 1;
        self.dirty.insert(index);
    }

    /// Stops a pod's charge for good at the time `at`.
    pub fn close_pod(&mut self, pod: &Pod, at: Time) {
        self.pods.remove(&pod.uid);
        if self.run_of(pod).is_some() {
            self.close(&pod.account(), &key_of(&pod.uid), at, pod.started.unwrap_or(0));
        }
    }

    /// Stops a charge for good, and lists the pod as ended. The time for which it stays listed counts from
    /// now, or from the pod's start if its node's clock is ahead of ours.
    pub fn close(&mut self, account: &Account, key: &Name, at: Time, started: Time) {
        self.stop_charge(account, key, at);
        if let Some(shard) = self.shards.get_mut(&shard_of(&account.namespace)) {
            shard.ended.insert(key.clone(), self.horizon.now.max(started));
        }
    }

    /// Stops a charge at the time `at`, or at its shard's `as_of` if that is earlier. Returns the time at which it
    /// stopped.
    fn stop_charge(&mut self, account: &Account, key: &Name, at: Time) -> Time {
        let Some(shard) = self.shards.get_mut(&shard_of(&account.namespace)) else { return at };
        let at = at.min(shard.as_of);
        let index = shard.shard;
        if let Some(Stopped { account, rate, run, seconds }) = shard.stop(&self.periods, account, key, at) {
            self.count(&account, &rate, run, -1, seconds);
            self.revision += 1;
            self.dirty.insert(index);
        }
        at
    }
}
