//! Keeps the usage in step with the pods and with the stored ledger. Only the leader does this.

pub(super) mod pace;
pub mod policy_statuses;

use std::collections::HashSet;
use std::sync::Arc;

use super::ledger_store::{Id, LedgerStore, ShardWrite, WriteOutcome};
use super::{Cache, Ended};
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::parse::time::Seconds;
use crate::quota::charge_end;
use crate::quota::charging::{Accountant, ChargedUntil};
use crate::quota::history::RecordId;
use crate::quota::ledger::{self, Archive, SHARDS, Shard};
use crate::quota::usage::Usage;
use crate::status::pod_record::PodRecord;

/// A follower reads the Lease twice a second. If it has not done so for this long, its watch of pods may be
/// behind too.
const FOLLOWING: Seconds = 5;

impl Cache {
    /// Only the leader accounts for usage, and each of its terms starts afresh from what is stored. So this drops the
    /// usage and the ledgers of any earlier term.
    pub(super) fn drop_usage_of_old_term(&mut self) {
        let term = self.leadership.lease().term;
        if self.ledgers.term() != term || !self.leadership.was_last_to_lead() {
            (self.ledgers, self.usage) = (LedgerStore::new(term), Usage::default());
        }
    }

    pub(super) fn accountant<'a>(&'a mut self, charged_until: Option<&'a ChargedUntil>) -> Accountant<'a> {
        Accountant { cluster: &self.cluster, usage: &mut self.usage, charged_until, now: self.now.wall }
    }

    /// Brings the usage up to date about one pod, whether it is bound, assumed, waiting or gone.
    pub(super) fn account(&mut self, uid: &Name, charged_until: Option<&ChargedUntil>) {
        if self.usage.is_loaded {
            let (seen, assumed) = (self.pods.get(uid).cloned(), self.assumed_pods.approved(uid).cloned());
            self.accountant(charged_until).update(uid, seen, assumed);
        }
    }

    /// Accounts for the governed pods that `is_meant` picks, and returns how many there were.
    pub(super) fn account_where(
        &mut self,
        is_meant: impl Fn(&Pod) -> bool,
        charged_until: Option<&ChargedUntil>,
    ) -> usize {
        let pods: Vec<_> = self.pods.values().filter(|pod| pod.governed && is_meant(pod)).cloned().collect();
        for pod in &pods {
            self.account(&pod.uid, charged_until);
        }
        pods.len()
    }

    fn account_for_all(&mut self, charged_until: Option<&ChargedUntil>) {
        let mut accountant = self.accountant(None);
        for policy in accountant.cluster.policies().filter(|policy| policy.limits().is_some()) {
            accountant.of_policy(&policy.name);
        }
        self.account_where(|_| true, charged_until);
    }

    /// Notes that a pod has finished, as its `object` says, or is gone.
    ///
    /// A follower remembers the ends that it sees, so that it need not estimate them if it has to take over.
    pub(super) fn account_for_end(&mut self, pod: &Arc<Pod>, object: Option<&PodObject>) {
        let recorded = object.and_then(charge_end::recorded_end);
        self.drop_usage_of_old_term();
        let (is_loaded, now) = (self.usage.is_loaded, self.now());
        let is_watching = is_loaded || now - self.leadership.lease().followed_at <= FOLLOWING;
        let was_seen_running = is_watching && self.pods.get(&pod.uid).is_some_and(|known| known.is_accepted);
        let end = charge_end::known_end(&self.cluster, pod, was_seen_running, recorded, now);
        let record = |cache: &Self| PodRecord::of(&cache.cluster, pod, object, recorded.or(end)?);
        let is_needed_later = if is_loaded {
            if self.accountant(None).close(pod, end) || self.pods.contains_key(&pod.uid) {
                self.finished.extend(record(self));
            }
            self.ledgers.awaits_policy_of(pod)
        } else if self.leadership.was_last_to_lead() {
            pod.governed
        } else {
            let has_limits = || self.cluster.policies_for(pod).any(|(_, rules)| rules.limits.is_some());
            was_seen_running && (pod.charge.is_some() || has_limits())
        };
        if is_needed_later
            && pod.node.is_some()
            && let Some(at) = end
        {
            let record = record(self).filter(|_| !is_loaded);
            self.unrecorded_ends.entry(pod.uid.clone()).or_insert((Ended { pod: pod.clone(), at }, record));
        }
    }

    /// Stops charging the pods on nodes that are down, as their time runs out.
    pub fn write_off_overdue(&mut self) {
        let cluster = &self.cluster;
        let pods = cluster.down_nodes().flat_map(|node_info| node_info.pods()).map(|pod_info| &pod_info.pod);
        let overdue = pods.filter(|pod| charge_end::written_off_at(cluster, pod, self.now()).is_some());
        for pod in overdue.cloned().collect::<Vec<_>>() {
            let charged = pod.charge.iter().flat_map(|charge| &charge.policies);
            if charged
                .filter_map(|policy| self.usage.by_policy.get(policy))
                .any(|usage| usage.pods.contains_key(&pod.uid))
            {
                self.cluster.changed.freed.accounts.insert(pod.account());
            }
            self.account(&pod.uid, None);
        }
    }

    /// Takes in the ledger shards that were read or deleted, and charges up to now. Call it only after the
    /// watches have finished their first lists.
    pub fn update_usage(&mut self) {
        self.drop_usage_of_old_term();
        if !self.leadership.was_last_to_lead() {
            return;
        }
        let incoming =
            self.ledgers.take_incoming(|policy| self.usage.knows_periods_of(&self.cluster, policy));
        let was_loaded = std::mem::replace(&mut self.usage.is_loaded, true);
        let has_news = !was_loaded || !incoming.is_empty();
        if has_news {
            let charged_until = self.adopt(incoming);
            self.catch_up(&charged_until);
        }
        self.reset_deleted_shards();
        if std::mem::replace(&mut self.bookings_charged_at, self.now.wall) < self.now.wall {
            self.charge_bookings();
        }
        let is_new_second = self.usage_updated_at != self.now.wall;
        self.usage_updated_at = self.now.wall;
        if is_new_second || has_news {
            for policy in self.usage.by_policy.keys().cloned().collect::<Vec<_>>() {
                self.accountant(None).of_policy(&policy);
                let limits = self.cluster.policy(&policy).and_then(Policy::limits);
                if let Some((limits, policy_usage)) = limits.zip(self.usage.by_policy.get_mut(&policy)) {
                    policy_usage.count_draws(&self.cluster, limits, has_news);
                }
            }
        }
    }

    /// Brings the usage up to date after a policy has changed. `namespaces` are those that it selected before or
    /// selects now. Of the pods elsewhere, only those that name it or were charged to it can be affected.
    pub(super) fn account_for_policy(&mut self, name: &Name, namespaces: &HashSet<Name>) {
        // Shards of this policy's ledger may have been read while the policy did not exist.
        self.update_usage();
        self.accountant(None).of_policy(name);
        let is_affected = |pod: &&Arc<Pod>| {
            namespaces.contains(&pod.namespace)
                || self.usage.index.has_charged(&pod.namespace, name)
                || pod.named_policies().any(|named| named == name)
                || pod.charge.as_ref().is_some_and(|charge| charge.policies.contains(name))
        };
        let affected = self.pods.values().filter(|pod| pod.governed).filter(is_affected);
        for uid in affected.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.account(&uid, None);
        }
    }

    /// Brings the charges for GpuBookings up to date. A pod that outlives its booking then pays for itself.
    fn charge_bookings(&mut self) {
        if self.usage.is_loaded {
            self.accountant(None).charge_bookings();
            for uid in Vec::from_iter(self.in_bookings.iter().cloned()) {
                self.account(&uid, None);
            }
        }
    }

    /// Merges shards that were read into the usage. Returns the time up to which each shard has charged its
    /// pods.
    fn adopt(&mut self, incoming: Vec<(Id, Result<Shard, String>)>) -> ChargedUntil {
        // The shards that we have already are up to date.
        let known =
            self.usage.by_policy.keys().flat_map(|policy| (0..SHARDS).map(|index| (policy.clone(), index)));
        let mut charged_until: ChargedUntil = known.map(|id| (id, self.now())).collect();
        let mut accountant = self.accountant(None);
        for ((policy, index), read) in incoming {
            match read {
                Ok(shard) => {
                    for namespace in shard.running.keys() {
                        accountant.usage.index.note_charge(namespace, &policy);
                    }
                    charged_until.insert((policy.clone(), index), shard.as_of);
                    accountant.of_policy(&policy).adopt([shard]);
                }
                Err(cause) => accountant.of_policy(&policy).set_damaged(index, cause),
            }
        }
        charged_until
    }

    /// Applies what has happened to pods since the shards were stored.
    fn catch_up(&mut self, charged_until: &ChargedUntil) {
        let (cluster, now) = (&self.cluster, self.now.wall);
        let mut accountant =
            Accountant { cluster, usage: &mut self.usage, charged_until: Some(charged_until), now };
        for (Ended { pod, at }, record) in self.unrecorded_ends.values_mut() {
            if accountant.close(pod, Some(*at)) {
                self.finished.extend(record.take());
            }
        }
        accountant.charge_bookings();
        accountant.close_vanished(self.pods.values());
        self.account_for_all(Some(charged_until));
        self.unrecorded_ends.retain(|_, (ended, _)| self.ledgers.awaits_policy_of(&ended.pod));
        self.line_up_all();
    }

    /// Resets the usage of deleted shards, since deleting one is how an administrator asks for that. The pods
    /// are accounted for again only once, however many shards were deleted.
    fn reset_deleted_shards(&mut self) {
        let mut deleted = self.ledgers.take_deleted(self.now.wall);
        deleted.retain(|(policy, _)| self.usage.knows_periods_of(&self.cluster, policy));
        for (policy, index) in &deleted {
            self.accountant(None).of_policy(policy).reset(*index);
        }
        if !deleted.is_empty() {
            self.account_for_all(None);
        }
    }

    /// On a follower, forgets the ends that the leader has long since stored.
    pub(super) fn forget_old_ends(&mut self) {
        if !self.leadership.was_last_to_lead() {
            self.unrecorded_ends.retain(|_, (ended, _)| ended.at + ledger::RETENTION > self.now.wall);
        }
    }

    pub fn apply_ledger(&mut self, name: &str, version: Option<String>, text: &str) {
        self.drop_usage_of_old_term();
        if self.leadership.was_last_to_lead() {
            self.ledgers.apply(name, version, text);
        }
        if self.usage.is_loaded {
            self.update_usage();
        }
    }

    pub fn remove_ledger(&mut self, name: &Name) {
        self.drop_usage_of_old_term();
        if self.leadership.was_last_to_lead() {
            self.ledgers.remove(name, self.now.wall);
        }
    }

    /// The shards to store now. With `at_once`, changes are not delayed to be batched.
    pub fn due_writes(&mut self, at_once: bool) -> Vec<ShardWrite> {
        self.ledgers.due_writes(&mut self.usage, at_once, self.now.wall)
    }

    pub fn wrote(&mut self, write: &ShardWrite, outcome: WriteOutcome) {
        self.ledgers.wrote(&mut self.usage, write, outcome);
    }

    /// Drops a past period from its shard, now that it has a ConfigMap of its own.
    pub fn archived(&mut self, index: usize, archive: &Archive) {
        let Some(policy_usage) = self.usage.by_policy.get_mut(&archive.policy) else { return };
        if let Some(shard) = policy_usage.shards.get_mut(&index) {
            shard
                .closed
                .retain(|period| (period.start, period.end) != (archive.period.start, archive.period.end));
        }
        policy_usage.dirty.insert(index);
    }

    /// Drops a day from its shard, now that the history has it.
    pub fn recorded(&mut self, id: &RecordId) {
        let Some(policy_usage) = self.usage.by_policy.get_mut(&id.policy) else { return };
        if let Some(shard) = policy_usage.shards.get_mut(&id.shard) {
            shard.days.remove(&id.span.first);
            shard.last_recorded = shard.last_recorded.max(Some(id.span.first));
            let limits = self.cluster.policy(&id.policy).and_then(Policy::limits);
            if limits.is_some_and(|limits| limits.per != Per::User || limits.budgets.is_empty()) {
                shard.forget_idle_users();
            }
            policy_usage.dirty.insert(id.shard);
        }
    }

    /// The pods that have ended since this was last called.
    pub fn take_finished(&mut self) -> Vec<PodRecord> {
        std::mem::take(&mut self.finished)
    }
}
