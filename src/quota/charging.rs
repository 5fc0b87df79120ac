//! Which policies a pod is charged to, at what rate, and from when. [`charge_end`] says until when.
//!
//! A pod counts against its limits from its approval. It is charged only once its kubelet has accepted it,
//! and then from its binding, so that no charge ever has to be given back.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::borrowing::is_borrowed_part;
use super::charge_end;
use super::ledger::{self, Counts, key_of, shard_of};
use super::planned_run::run_under;
use super::rate::{self, Rate};
use super::usage::{AssumedUse, PolicyUsage, Usage};
use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::parse::Name;
use crate::parse::time::Time;

/// For each policy and shard, the time up to which the stored ledger had charged its pods.
pub type ChargedUntil = HashMap<(Name, usize), Time>;

/// Applies what happens to pods to the usage of every policy.
pub struct Accountant<'a> {
    pub cluster: &'a Cluster,
    pub usage: &'a mut Usage,
    /// Set while we catch up with shards that were just read from the ledger. With `None`, every shard is
    /// charged up to now.
    pub charged_until: Option<&'a ChargedUntil>,
    pub now: Time,
}

impl Accountant<'_> {
    /// A policy's usage, charged up to now.
    pub fn of_policy(&mut self, policy: &Name) -> &mut PolicyUsage {
        let policy_usage =
            self.usage.by_policy.entry(policy.clone()).or_insert_with(|| PolicyUsage::new(policy));
        // The usage of a deleted policy keeps its periods, in case the policy is made again.
        let limits = self.cluster.policy(policy).and_then(Policy::limits);
        let periods = limits.map_or(&policy_usage.periods, |limits| &limits.periods).clone();
        let has_reset = policy_usage.advance(&periods, self.now);
        if has_reset && let Some(limits) = limits {
            policy_usage.count_draws(self.cluster, limits);
        }
        if let Some(policy) = self.cluster.policy(policy) {
            policy_usage.follow(policy);
        }
        policy_usage
    }

    /// Updates every policy's usage for one pod. `seen` is the pod as the watch shows it, and
    /// `assumed` is the pod as it will be once a write that we approved is stored.
    pub fn update(&mut self, uid: &Name, mut seen: Option<Arc<Pod>>, assumed: Option<Arc<Pod>>) {
        if let Some(pod) = &seen
            && let Some(end) = charge_end::written_off_at(self.cluster, pod, self.now)
        {
            self.close(pod, pod.is_accepted.then_some(end));
            seen = None;
        }
        let bound = seen.as_ref().filter(|pod| pod.node.is_some());
        let policies = self.policies_of(seen.as_deref(), assumed.as_deref());
        let assumed_before = self.usage.index.assuming.remove(uid).unwrap_or_default();
        for policy in assumed_before.iter().filter(|policy| !policies.contains(*policy)) {
            if let Some(policy_usage) = self.usage.by_policy.get_mut(policy) {
                policy_usage.set_assumed(uid, None);
            }
        }
        for policy in &policies {
            let assumed_use = self.charge_or_assume(policy, bound, assumed.as_ref());
            if assumed_use.is_some() {
                self.usage.index.assuming.entry(uid.clone()).or_default().push(policy.clone());
            }
            self.of_policy(policy).set_assumed(uid, assumed_use);
        }
    }

    /// The policies whose limits select the pod, and the policies that it is charged to already.
    fn policies_of(&self, seen: Option<&Pod>, assumed: Option<&Pod>) -> BTreeSet<Name> {
        let selecting = assumed.or(seen).into_iter().flat_map(|pod| self.cluster.policies_for(pod));
        let mut policies: BTreeSet<_> = selecting
            .filter(|(_, rules)| rules.limits.is_some())
            .map(|(policy, _)| policy.name.clone())
            .collect();
        let Some(pod) = seen else { return policies };
        policies.extend(self.charged_at_binding(pod));
        // A pod that is charged to a policy stays charged to it, even if its labels change.
        let is_charged = |policy_usage: &PolicyUsage| {
            pod.node.is_some()
                && (policy_usage.pods.contains_key(&pod.uid)
                    || (self.charged_until.is_some() && policy_usage.run_of(pod).is_some()))
        };
        policies.extend(self.policies_charging(pod, is_charged));
        policies
    }

    /// The policies that have charged a pod of this pod's namespace, and whose usage passes `has_pod`.
    fn policies_charging(&self, pod: &Pod, has_pod: impl Fn(&PolicyUsage) -> bool) -> Vec<Name> {
        let candidates = self.usage.index.charging.get(&pod.namespace).into_iter().flatten();
        candidates.filter(|policy| self.usage.by_policy.get(*policy).is_some_and(&has_pod)).cloned().collect()
    }

    /// The policies that the binding webhook named on the pod, apart from any whose usage we do not track.
    fn charged_at_binding(&self, pod: &Pod) -> Vec<Name> {
        let named = pod.charge.iter().flat_map(|charge| &charge.policies);
        named.filter(|policy| self.usage.knows_periods_of(self.cluster, policy)).cloned().collect()
    }

    /// Charges the pod if its kubelet has accepted it. Returns what it counts for against the limits on top
    /// of that charge: all of a pod that is not charged yet, or the growth of a pod that is being resized.
    fn charge_or_assume(
        &mut self,
        policy: &Name,
        bound: Option<&Arc<Pod>>,
        assumed: Option<&Arc<Pod>>,
    ) -> Option<AssumedUse> {
        let accepted = bound.filter(|pod| pod.is_accepted || self.of_policy(policy).run_of(pod).is_some());
        let charged = match accepted {
            Some(pod) => self.charge(policy, pod),
            None => Rate::new(),
        };
        let uncharged = if accepted.is_some() { assumed? } else { assumed.or(bound)? };
        // A resize adds only the difference.
        let mut rate = self.rate(policy, uncharged);
        for (tres, amount) in &mut rate {
            *amount -= charged.get(tres).copied().unwrap_or(0).min(*amount);
        }
        Some(AssumedUse {
            account: uncharged.account(),
            rate,
            run: run_under(self.cluster, policy, uncharged, self.now),
        })
    }

    /// A pod's rate, without what it borrows.
    fn rate(&self, policy: &str, pod: &Pod) -> Rate {
        let node_info = pod.node.as_ref().and_then(|node| self.cluster.node_info(node));
        let node = node_info.map(|node_info| node_info.node.clone()).unwrap_or_default();
        let limits = self.cluster.policy(policy).and_then(Policy::limits);
        let policy_usage = self.usage.by_policy.get(policy);
        let Some((known, _)) = policy_usage.and_then(|policy_usage| policy_usage.run_of(pod)) else {
            return rate::of(self.cluster, pod, &node, limits);
        };
        let mut known = known.clone();
        known.retain(|tres, _| !is_borrowed_part(tres));
        if let Some(limits) = limits
            && node.health != Health::Absent
        {
            return rate::updated(self.cluster, pod, &node, limits, &known);
        }
        // With the pod's node or the policy gone, the rate that we have is the best that we know.
        known
    }

    /// The time up to which the pod's shard has recorded everything. It is 0 for a shard that was never
    /// stored.
    fn known_until(&self, policy: &Name, pod: &Pod) -> Time {
        match self.charged_until {
            Some(shards) => shards.get(&(policy.clone(), shard_of(&pod.namespace))).copied().unwrap_or(0),
            None => self.now,
        }
    }

    /// Makes sure that a bound pod is being charged, and returns its rate.
    fn charge(&mut self, policy: &Name, pod: &Arc<Pod>) -> Rate {
        let mut rate = self.rate(policy, pod);
        self.usage.borrowing.add_to(&mut rate, self.cluster, &pod.uid);
        let from = self.charge_start(policy, pod);
        let run = run_under(self.cluster, policy, pod, self.now);
        self.of_policy(policy).charge_pod(pod, &rate, run, from);
        self.usage.index.note_charge(&pod.namespace, policy);
        rate
    }

    /// The time from which a bound pod is to be charged.
    fn charge_start(&mut self, policy: &Name, pod: &Pod) -> Time {
        let bound = pod.bound.unwrap_or(self.now);
        let known_until = self.known_until(policy, pod);
        let is_named_on_pod = pod.charge.as_ref().is_some_and(|charge| charge.policies.contains(policy));
        if !is_named_on_pod {
            // The binding webhook did not name this policy on the pod. The pod is older than the policy, or
            // was bound while the operator was down.
            let created = self.cluster.policy(policy).map_or(self.now, |policy| policy.created);
            return bound.max(known_until).max(created);
        }
        if self.of_policy(policy).has_missed(pod, known_until) { bound } else { bound.max(known_until) }
    }

    /// Stops charging a pod. `end` is `None` if nothing says that it ever ran. Returns whether its end is news to
    /// any ledger.
    pub fn close(&mut self, pod: &Arc<Pod>, end: Option<Time>) -> bool {
        let Some(bound) = pod.bound else { return false };
        let mut is_news = false;
        for policy in self.policies_charging(pod, |policy_usage| policy_usage.run_of(pod).is_some()) {
            let end = charge_end::final_end(end, bound, self.known_until(&policy, pod));
            self.of_policy(&policy).close_pod(pod, end);
            is_news = true;
        }
        // The pod may have run from start to end without our seeing it. If so, charge its whole run now.
        let Some(end) = end else { return is_news };
        for policy in self.charged_at_binding(pod) {
            let known_until = self.known_until(&policy, pod);
            if self.of_policy(&policy).has_missed(pod, known_until) {
                self.charge(&policy, pod);
                self.of_policy(&policy).close_pod(pod, charge_end::final_end(Some(end), bound, bound));
                is_news = true;
            }
        }
        is_news
    }

    /// Stops charging the pods that the shards list as running, and that are not among the `present` pods.
    pub fn close_vanished<'p>(&mut self, present: impl Iterator<Item = &'p Arc<Pod>>) {
        let present: HashSet<_> =
            present.filter(|pod| pod.node.is_some()).map(|pod| key_of(&pod.uid)).collect();
        let now = self.now;
        let Some(shards) = self.charged_until else { return };
        for ((policy, index), &charged_until) in shards {
            let policy_usage = self.of_policy(policy);
            let running =
                policy_usage.shards.get(index).map(|shard| shard.running.clone()).unwrap_or_default();
            for (namespace, group) in ledger::groups(&running) {
                for (key, run) in &group.pods {
                    let is_occurrence_of_booking = run.counts == Counts::Charged;
                    if is_occurrence_of_booking || present.contains(key) {
                        continue;
                    }
                    let end = charge_end::estimated_end(charged_until, run.gone_by, now);
                    policy_usage.close(&Account::new(namespace, &group.user), key, end, 0);
                }
            }
        }
    }
}
