//! Starts, updates and ends the charges of pods and GpuBookings.

use std::collections::HashSet;
use std::sync::Arc;

use crate::api::objects::PodObject;
use crate::cache::{Cache, UnrecordedEnd};
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Seconds;
use crate::quota::charging::ChargedUntil;
use crate::quota::{charge_end, ledger};
use crate::status::pod_record::PodRecord;

/// A follower reads the Lease twice a second. If it has not done so for this long, its watch of pods may be
/// behind too.
const FOLLOWING: Seconds = 5;

impl Cache {
    /// Brings the usage up to date about one pod, whether it is bound, assumed, waiting or gone.
    pub(in crate::cache) fn account(&mut self, uid: &Name, charged_until: Option<&ChargedUntil>) {
        if self.usage.is_loaded {
            let seen = self.pods.get(uid).cloned();
            let assumed = self.assumed_pods.approved(uid).cloned();
            self.accountant(charged_until).update(uid, seen, assumed);
        }
    }

    /// Accounts for the governed pods that `is_selected` picks, and returns how many there were.
    pub(in crate::cache) fn account_where(
        &mut self,
        is_selected: impl Fn(&Pod) -> bool,
        charged_until: Option<&ChargedUntil>,
    ) -> usize {
        let pods: Vec<_> =
            self.pods.values().filter(|pod| pod.governed && is_selected(pod)).cloned().collect();
        for pod in &pods {
            self.account(&pod.uid, charged_until);
        }
        pods.len()
    }

    pub(super) fn account_for_all(&mut self, charged_until: Option<&ChargedUntil>) {
        let mut accountant = self.accountant(None);
        for policy in accountant.cluster.policies().filter(|policy| policy.limits().is_some()) {
            accountant.of_policy(&policy.name);
        }
        self.account_where(|_| true, charged_until);
    }

    /// Notes that a pod has finished, as its `object` says, or is gone.
    ///
    /// A follower remembers the ends that it sees, so that it need not estimate them if it has to take over.
    pub(in crate::cache) fn account_for_end(&mut self, pod: &Arc<Pod>, object: Option<&PodObject>) {
        let recorded_end = object.and_then(charge_end::recorded_end);
        self.drop_usage_of_old_term();
        let was_seen_running = self.was_seen_running(pod);
        let end = if was_seen_running {
            Some(charge_end::watched_end(&self.cluster, pod, self.now()))
        } else {
            recorded_end
        };
        let record = |cache: &Self| PodRecord::of(&cache.cluster, pod, object, recorded_end.or(end)?);
        let is_loaded = self.usage.is_loaded;
        if is_loaded {
            let is_new_to_a_ledger = self.accountant(None).close(pod, end);
            if (is_new_to_a_ledger || self.pods.contains_key(&pod.uid))
                && let Some(record) = record(self)
            {
                self.finished.push(record);
            }
        }
        let is_needed_later = if is_loaded {
            self.ledgers.awaits_policy_of(pod)
        } else if self.leadership.was_last_to_lead() {
            pod.governed
        } else {
            was_seen_running && (pod.charge.is_some() || self.is_under_limits(pod))
        };
        if is_needed_later
            && pod.node.is_some()
            && let Some(ended_at) = end
        {
            let record = if is_loaded { None } else { record(self) };
            let unrecorded = UnrecordedEnd { pod: pod.clone(), ended_at, record };
            self.unrecorded_ends.entry(pod.uid.clone()).or_insert(unrecorded);
        }
    }

    /// Whether the watch is up to date, and last showed the pod as accepted by its kubelet.
    fn was_seen_running(&self, pod: &Pod) -> bool {
        let is_watching =
            self.usage.is_loaded || self.now() - self.leadership.lease().followed_at <= FOLLOWING;
        is_watching && self.pods.get(&pod.uid).is_some_and(|known| known.is_accepted)
    }

    fn is_under_limits(&self, pod: &Pod) -> bool {
        self.cluster.policies_for(pod).any(|(_, rules)| rules.limits.is_some())
    }

    /// Stops charging the pods on nodes that are down, as their time runs out.
    pub fn write_off_overdue(&mut self) {
        let cluster = &self.cluster;
        let pods = cluster.down_nodes().flat_map(|node_info| node_info.pods()).map(|pod_info| &pod_info.pod);
        let overdue: Vec<_> = pods
            .filter(|pod| charge_end::written_off_at(cluster, pod, self.now()).is_some())
            .cloned()
            .collect();
        for pod in overdue {
            if self.is_being_charged(&pod) {
                self.cluster.changed.freed.accounts.insert(pod.account());
            }
            self.account(&pod.uid, None);
        }
    }

    fn is_being_charged(&self, pod: &Pod) -> bool {
        let policies = pod.charge.iter().flat_map(|charge| &charge.policies);
        let mut usages = policies.filter_map(|policy| self.usage.by_policy.get(policy));
        usages.any(|policy_usage| policy_usage.pods.contains_key(&pod.uid))
    }

    /// Brings the usage up to date after a policy has changed. `namespaces` has each namespace that the policy
    /// selected before or selects now. Elsewhere, only pods that name the policy or were charged to it can be affected.
    pub(in crate::cache) fn account_for_policy(&mut self, name: &Name, namespaces: &HashSet<Name>) {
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
        let uids: Vec<_> = affected.map(|pod| pod.uid.clone()).collect();
        for uid in uids {
            self.account(&uid, None);
        }
    }

    /// Brings the charges for GpuBookings up to date. A pod that outlives its booking then pays for itself.
    pub(super) fn charge_bookings(&mut self) {
        if self.usage.is_loaded {
            self.accountant(None).charge_bookings();
            let uids: Vec<_> = self.in_bookings.iter().cloned().collect();
            for uid in uids {
                self.account(&uid, None);
            }
        }
    }

    /// On a follower, forgets the ends that the leader has long since stored.
    pub(in crate::cache) fn forget_old_ends(&mut self) {
        if !self.leadership.was_last_to_lead() {
            self.unrecorded_ends.retain(|_, end| end.ended_at + ledger::RETENTION > self.now.wall);
        }
    }

    /// The pods that have ended since this was last called.
    pub fn take_finished(&mut self) -> Vec<PodRecord> {
        std::mem::take(&mut self.finished)
    }
}
