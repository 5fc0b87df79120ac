//! Works out the status of policies, and which of them to write now.
//!
//! A policy is looked at when its spec changes or one of its pods starts or ends. Anything else, such as a node that
//! comes or goes, is found by looking at a few policies in each pass, in turn. A status whose usage has only grown
//! waits for the [`Pace`], so with many policies each is refreshed less often.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;

use super::pace::Pace;
use crate::api::policy::{NamespaceUsage, PolicyStatus};
use crate::cache::Cache;
use crate::cache::ledger_store::unstored_shards;
use crate::cache::objects::Stored;
use crate::parse::Name;
use crate::parse::time::{Seconds, Time};
use crate::quota::spending;
use crate::status::condition::{ConditionValue, api_time, condition};
use crate::status::policy::policy_readiness;

/// The least time between two writes of a policy's status, if a pod has started or ended.
const AFTER_CHANGE: Seconds = 2;
/// The least time between two writes of a policy's status, if its usage has only grown.
const AFTER_GROWTH: Seconds = 5;
/// How many policies one pass looks at although it knows of no change to them.
const LOOKS_A_PASS: usize = 100;

#[derive(Default)]
pub struct Statuses {
    tracked: HashMap<Name, Tracked>,
    /// Counts the passes, to tell whose turn it is to be looked at.
    passes: usize,
    pace: Pace,
}

/// What we remember of one policy's status.
#[derive(Default)]
struct Tracked {
    written_at: Time,
    /// The revision of the policy's usage that the status accounts for.
    revision: u64,
    /// The stored status is behind, but only in figures that grow with time.
    has_grown: bool,
}

pub struct Update {
    pub name: Name,
    /// The policy at the resource version that the status was worked out for.
    pub seen: ObjectReference,
    pub status: PolicyStatus,
    /// The usage that the stored status shows. It is kept if the ledger cannot be written.
    pub old_usage: Vec<NamespaceUsage>,
}

impl Statuses {
    /// The statuses to write now. A status must not show usage that is not stored, so this also makes their
    /// policies' shards due.
    pub fn due(&mut self, cache: &mut Cache) -> Vec<Update> {
        let mut updates = self.changed(cache);
        updates.extend(self.grown(cache));
        for update in &updates {
            cache.ledgers.hurry(&update.name);
        }
        updates
    }

    /// The statuses that have changed in more than their growing figures, and so do not wait for the pace.
    fn changed(&mut self, cache: &Cache) -> Vec<Update> {
        let policies = &cache.objects.policies;
        if self.tracked.len() > policies.len() {
            self.tracked.retain(|name, _| policies.contains_key(name));
        }
        self.passes += 1;
        let passes_a_round = policies.len().div_ceil(LOOKS_A_PASS);
        let mut updates = Vec::new();
        for (index, (name, stored)) in policies.iter().enumerate() {
            let revision = cache.usage.by_policy.get(name).map_or(0, |policy_usage| policy_usage.revision);
            let tracked =
                self.tracked.entry(name.clone()).or_insert(Tracked { revision, ..Tracked::default() });
            let conditions = &stored.status.conditions;
            let is_edited =
                conditions.iter().any(|ready| ready.observed_generation != Some(stored.generation));
            let is_outdated = conditions.is_empty() || tracked.revision != revision;
            let has_turn = (index + self.passes).is_multiple_of(passes_a_round);
            let may_write = tracked.written_at + AFTER_CHANGE <= cache.now();
            let is_looked_at = is_edited || (may_write && (is_outdated || has_turn));
            if !is_looked_at {
                continue;
            }
            let Some(status) = status_of(cache, name, stored) else { continue };
            if status == stored.status {
                tracked.revision = revision;
                tracked.has_grown = false;
            } else if !only_grows(&stored.status, &status)
                || (is_outdated && tracked.may_refresh(cache.now()))
            {
                tracked.revision = revision;
                updates.push(tracked.begin_update(name, stored, status, cache.now()));
            } else {
                tracked.has_grown = true;
            }
        }
        updates
    }

    /// As many as the pace allows of the statuses whose usage has only grown, the oldest first.
    fn grown(&mut self, cache: &Cache) -> Vec<Update> {
        let now = cache.now();
        let mut waiting: Vec<_> = self
            .tracked
            .iter_mut()
            .filter(|(_, tracked)| tracked.has_grown && tracked.may_refresh(now))
            .collect();
        waiting.sort_unstable_by_key(|(name, tracked)| (tracked.written_at, *name));
        let mut updates = Vec::new();
        for (name, tracked) in waiting {
            if !self.pace.has_room(now) {
                break;
            }
            let Some(stored) = cache.objects.policies.get(name) else { continue };
            let Some(status) = status_of(cache, name, stored) else { continue };
            // The policy's shards are written before its status is.
            let shards = cache.usage.by_policy.get(name).map_or(0, |usage| unstored_shards(usage).count());
            self.pace.spend(shards.max(1));
            updates.push(tracked.begin_update(name, stored, status, now));
        }
        updates
    }
}

impl Tracked {
    fn may_refresh(&self, now: Time) -> bool {
        self.written_at + AFTER_GROWTH <= now
    }

    fn begin_update(
        &mut self,
        name: &Name,
        stored: &Stored<PolicyStatus>,
        status: PolicyStatus,
        now: Time,
    ) -> Update {
        self.written_at = now;
        self.has_grown = false;
        Update {
            name: name.clone(),
            seen: stored.reference.clone(),
            status,
            old_usage: stored.status.usage.clone(),
        }
    }
}

/// Whether the statuses differ at most in the figures that grow with time.
fn only_grows(old: &PolicyStatus, new: &PolicyStatus) -> bool {
    new.conditions == old.conditions
        && new.usage.iter().map(|row| &row.running).eq(old.usage.iter().map(|row| &row.running))
}

fn status_of(cache: &Cache, name: &str, stored: &Stored<PolicyStatus>) -> Option<PolicyStatus> {
    let cluster = cache.cluster();
    let policy = cluster.policy(name);
    let value = match &stored.invalid {
        Some(invalid) => ConditionValue::invalid(invalid),
        None => policy_readiness(cluster, cache.usage(), policy?),
    };
    let conditions =
        vec![condition("Ready", &value, stored.generation, &stored.status.conditions, cache.now())];
    let mut status = PolicyStatus { conditions, ..PolicyStatus::default() };
    if let Some(limits) = policy.and_then(|policy| policy.limits())
        && let Some(policy_usage) = cache.usage().by_policy.get(name)
    {
        // If part of the ledger cannot be read, keep the last figures, so that its usage is
        // not shown as zero.
        status.usage = if policy_usage.damaged.is_empty() {
            spending::usage_rows(cluster, limits, policy_usage)
        } else {
            stored.status.usage.clone()
        };
        status.next_reset = api_time(policy_usage.horizon.reset);
    }
    Some(status)
}
