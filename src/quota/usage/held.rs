//! The pods that count against a policy's limits now: the running pods and the assumed pods.

use super::policy_usage::{AssumedUse, PolicyUsage};
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::pools::PoolId;
use crate::parse::Name;
use crate::quota::ledger::{self, Run, shard_of};
use crate::quota::rate::Rate;

/// Pods of one account that count against the limits at the same rate.
pub struct Held<'a> {
    pub account: Account,
    pub rate: &'a Rate,
    pub runs: Vec<Run>,
}

impl PolicyUsage {
    /// Sets or clears what an assumed pod counts for against the limits. It is charged only after it is seen
    /// bound.
    pub fn set_assumed(&mut self, uid: &Name, assumed_use: Option<AssumedUse>) {
        if let Some(AssumedUse { account, rate, run }) = self.assumed.remove(uid) {
            self.count(&account, &rate, run, -1, 0);
        }
        if let Some(assumed) = assumed_use {
            self.count(&assumed.account, &assumed.rate, assumed.run, 1, 0);
            self.assumed.insert(uid.clone(), assumed);
        }
    }

    /// What this pod already adds to its pool's usage, as an assumed pod and as a running pod.
    pub fn counted(&self, pod: &Pod) -> impl Iterator<Item = (&Rate, Run)> {
        let running = if self.pods.contains_key(&pod.uid) { self.run_of(pod) } else { None };
        let assumed = self.assumed.get(&pod.uid).map(|assumed| (&assumed.rate, assumed.run));
        assumed.into_iter().chain(running)
    }

    /// The pods that run or are assumed, in groups of one account and rate.
    pub fn held(&self) -> impl Iterator<Item = Held<'_>> {
        self.held_in(&PoolId::All)
    }

    /// Like [`Self::held`], for the pods of one pool.
    pub fn held_in<'a>(&'a self, pool: &'a PoolId) -> impl Iterator<Item = Held<'a>> {
        self.running_in(pool).chain(self.assumed_in(pool))
    }

    fn running_in<'a>(&'a self, pool: &'a PoolId) -> impl Iterator<Item = Held<'a>> {
        let own_shard = pool.namespace().map(|namespace| shard_of(namespace));
        let shards = self.shards.values().filter(move |shard| own_shard.is_none_or(|own| own == shard.shard));
        let groups = shards.flat_map(|shard| ledger::groups(&shard.running));
        let in_pool = groups.filter(|(namespace, group)| pool.has(namespace, &group.user));
        in_pool.map(|(namespace, group)| Held {
            account: Account { namespace: namespace.clone(), user: group.user.clone() },
            rate: &group.rate,
            runs: group.held().collect(),
        })
    }

    fn assumed_in<'a>(&'a self, pool: &'a PoolId) -> impl Iterator<Item = Held<'a>> {
        let in_pool = self
            .assumed
            .values()
            .filter(|assumed| pool.has(&assumed.account.namespace, &assumed.account.user));
        in_pool.map(|assumed| Held {
            account: assumed.account.clone(),
            rate: &assumed.rate,
            runs: vec![assumed.run],
        })
    }
}
