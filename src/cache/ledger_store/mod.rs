//! The ledger's shards as ConfigMaps: which are stored, which were changed by someone else, and
//! which must be written.
//!
//! Every write carries the resource version that we last saw, so what an administrator restores,
//! or what we cannot read, is never overwritten.
//!
//! The start or the end of a pod is stored within seconds. A write that only brings the figures up to date is
//! *routine*: a successor could work them out from what is stored. Routine writes share one [`Pace`], the oldest
//! shard first, so with many policies each shard is written less often.

mod names;

use std::collections::{BTreeMap, HashSet};

pub use self::names::{CURRENT, HISTORY, Id, KEY, LABEL, PAST, RESERVATIONS, SHARD, id_of, name_of};
use super::accounting::pace::Pace;
use crate::model::pod::Pod;
use crate::parse::time::{Seconds, Time};
use crate::parse::{Name, digest};
use crate::quota::ledger::{Shard, TOP_UPS, shard_of};
use crate::quota::usage::{PolicyUsage, Usage};

/// The least time between two writes of a shard, so that the starts and ends of pods are batched.
const BATCH: Seconds = 2;
/// How often a shard with running pods is written when nothing else has changed, if the pace allows it.
const HEARTBEAT: Seconds = 10;
/// A deleted shard resets its usage only after this long, since `kubectl replace --force` deletes and then
/// creates.
const DELETION_GRACE: Seconds = 10;

/// The indexes of the shards that are ahead of their stored copies, because they have changed or have running pods.
pub(super) fn unstored_shards(policy_usage: &PolicyUsage) -> impl Iterator<Item = usize> {
    let is_ahead = |shard: &&Shard| !shard.running.is_empty() || policy_usage.dirty.contains(&shard.shard);
    policy_usage.shards.values().filter(is_ahead).map(|shard| shard.shard)
}

/// What we know of one shard's ConfigMap.
#[derive(Default)]
struct Stored {
    /// The resource version.
    version: Option<String>,
    /// `version` came with the answer to a write, and the watch has not shown it yet.
    is_ahead: bool,
    /// The digest of the text that the watch last showed.
    seen: Option<u64>,
    /// The digests of the texts that we have sent and that the watch has yet to show.
    sent: Vec<u64>,
    written_at: Time,
    deleted_at: Option<Time>,
    /// The shard must be stored at the next write, as when its policy's status is about to show its figures.
    is_hurried: bool,
}

/// Why a shard is due to be written. The most pressing cause comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Changed,
    Hurried,
    Routine,
}

/// The order of the fields is the order of the writes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    cause: Cause,
    written_at: Time,
    id: Id,
}

impl Stored {
    fn cause_to_write(&self, policy_usage: &PolicyUsage, index: usize, now: Time) -> Option<Cause> {
        let is_dirty = policy_usage.dirty.contains(&index);
        if self.is_hurried {
            return Some(if is_dirty { Cause::Changed } else { Cause::Hurried });
        }
        let wait = if is_dirty { BATCH } else { HEARTBEAT };
        if now < self.written_at + wait {
            return None;
        }
        // Draws on top-ups grow each second, and follow from the usage for as long as that is in the shards.
        let only_draws_grow = index == TOP_UPS
            && self.version.is_some()
            && policy_usage.shards.values().all(|shard| shard.closed.is_empty());
        Some(if is_dirty && !only_draws_grow { Cause::Changed } else { Cause::Routine })
    }
}

#[derive(Default)]
pub struct LedgerStore {
    term: u64,
    stored: BTreeMap<Id, Stored>,
    /// Shards that were read and are not in the usage yet. The shards of a policy that does not exist stay here.
    incoming: BTreeMap<Id, Result<Shard, String>>,
    pace: Pace,
}

/// A shard that the watch has shown, and that we did not write.
pub(super) struct IncomingShard {
    pub(super) id: Id,
    /// An error says why the ConfigMap cannot be read.
    pub(super) shard: Result<Shard, String>,
}

pub struct ShardWrite {
    pub id: Id,
    /// `None` to create the ConfigMap.
    pub version: Option<String>,
    pub text: String,
}

pub enum WriteOutcome {
    Stored {
        version: Option<String>,
    },
    /// Someone else has changed or deleted the ConfigMap. The watch will show how.
    Conflict,
    /// The API server will not take it, for this reason.
    Rejected(String),
    /// It may or may not have been stored.
    Unknown,
}

impl LedgerStore {
    pub(super) fn new(term: u64) -> Self {
        Self { term, ..Self::default() }
    }

    pub(super) fn term(&self) -> u64 {
        self.term
    }

    /// The ConfigMaps that the watch has shown.
    pub fn names(&self) -> HashSet<Name> {
        self.stored
            .iter()
            .filter(|(_, stored)| stored.seen.is_some())
            .map(|(id, _)| name_of(id).into())
            .collect()
    }

    /// Takes in a ConfigMap from the watch. Unless it only shows a write of ours, it becomes an incoming
    /// shard.
    pub(super) fn apply(&mut self, name: &str, version: Option<String>, text: &str) {
        let Some(id) = id_of(name) else { return };
        let stored = self.stored.entry(id.clone()).or_default();
        let digest = digest(text);
        if let Some(position) = stored.sent.iter().position(|&sent| sent == digest) {
            // The watch has caught up with this write of ours, and so with every earlier write.
            stored.sent.drain(..=position);
        } else if stored.seen != Some(digest) {
            stored.sent.clear();
            let (policy, index) = &id;
            let shard =
                Shard::read(text, policy, *index).map_err(|cause| format!("ConfigMap {name} {cause}"));
            self.incoming.insert(id, shard);
        }
        stored.seen = Some(digest);
        stored.deleted_at = None;
        if !stored.is_ahead || stored.sent.is_empty() {
            stored.version = version;
            stored.is_ahead = false;
        }
    }

    pub(super) fn remove(&mut self, name: &str, now: Time) {
        if let Some(id) = id_of(name) {
            self.incoming.remove(&id);
            self.stored.insert(id, Stored { deleted_at: Some(now), ..Stored::default() });
        }
    }

    /// Takes the shards that were read, for the policies that `is_known` accepts. The others stay until their
    /// policy is created again.
    pub(super) fn take_incoming(&mut self, is_known: impl Fn(&str) -> bool) -> Vec<IncomingShard> {
        let taken = self.incoming.extract_if(.., |(policy, _), _| is_known(policy));
        taken.map(|(id, shard)| IncomingShard { id, shard }).collect()
    }

    /// Whether the pod is in a shard that waits for its policy to be created again.
    pub(super) fn awaits_policy_of(&self, pod: &Pod) -> bool {
        let mut policies = pod.charge.iter().flat_map(|charge| &charge.policies);
        policies.any(|policy| self.incoming.contains_key(&(policy.clone(), shard_of(&pod.namespace))))
    }

    /// The shards that were deleted and not created again. Each is returned once.
    pub(super) fn take_deleted(&mut self, now: Time) -> Vec<Id> {
        let mut deleted = Vec::new();
        for (id, stored) in &mut self.stored {
            if stored.deleted_at.is_some_and(|at| at + DELETION_GRACE <= now) {
                stored.deleted_at = None;
                deleted.push(id.clone());
            }
        }
        deleted
    }

    /// Makes a policy's shards due at the next write, without the usual wait to batch changes.
    pub(super) fn hurry(&mut self, policy: &Name) {
        for (_, stored) in self.stored.range_mut((policy.clone(), 0)..=(policy.clone(), TOP_UPS)) {
            stored.is_hurried = true;
        }
    }

    /// Does the same as [`Self::hurry`] for every shard that is ahead of its stored copy.
    pub(super) fn hurry_all(&mut self, usage: &Usage) {
        for (policy, policy_usage) in &usage.by_policy {
            for index in unstored_shards(policy_usage) {
                self.stored.entry((policy.clone(), index)).or_default().is_hurried = true;
            }
        }
    }

    pub(super) fn due_writes(&mut self, usage: &mut Usage, now: Time) -> Vec<ShardWrite> {
        let mut writes = Vec::new();
        for Due { cause, id, .. } in self.take_due_shards(usage, now) {
            if cause == Cause::Routine {
                if !self.pace.has_room(now) {
                    break;
                }
                self.pace.spend(1);
            }
            if let Some(write) = self.begin_write(usage, id, now) {
                writes.push(write);
            }
        }
        writes
    }

    /// The shards that have a cause to be written, the most pressing first. Afterwards no shard is hurried.
    fn take_due_shards(&mut self, usage: &Usage, now: Time) -> Vec<Due> {
        let mut due = Vec::new();
        for (policy, policy_usage) in &usage.by_policy {
            for index in unstored_shards(policy_usage) {
                let id = (policy.clone(), index);
                let stored = self.stored.entry(id.clone()).or_default();
                if stored.deleted_at.is_none()
                    && let Some(cause) = stored.cause_to_write(policy_usage, index, now)
                {
                    due.push(Due { cause, written_at: stored.written_at, id });
                }
            }
        }
        for stored in self.stored.values_mut() {
            stored.is_hurried = false;
        }
        due.sort_unstable();
        due
    }

    /// Returns `None` for a write that would change nothing, since the watch would never show it.
    fn begin_write(&mut self, usage: &mut Usage, id: Id, now: Time) -> Option<ShardWrite> {
        let (policy, index) = &id;
        let policy_usage = usage.by_policy.get_mut(policy)?;
        let stored = self.stored.get_mut(&id)?;
        let text = policy_usage.shards.get(index)?.write();
        policy_usage.dirty.remove(index);
        stored.written_at = now;
        let digest = digest(&text);
        let latest = stored.sent.last().copied().or(stored.seen);
        if latest == Some(digest) {
            return None;
        }
        stored.sent.push(digest);
        Some(ShardWrite { id, version: stored.version.clone(), text })
    }

    /// Notes how a write ended. Unless it was stored, the shard will be written again.
    pub(super) fn end_write(&mut self, usage: &mut Usage, write: &ShardWrite, outcome: WriteOutcome) {
        let (policy, index) = &write.id;
        let Some(stored) = self.stored.get_mut(&write.id) else { return };
        let Some(policy_usage) = usage.by_policy.get_mut(policy) else { return };
        let digest = digest(&write.text);
        if let WriteOutcome::Stored { version } = outcome {
            policy_usage.unwritable.remove(index);
            if stored.sent.contains(&digest) {
                stored.version = version;
                stored.is_ahead = true;
            }
            return;
        }
        policy_usage.dirty.insert(*index);
        if !matches!(outcome, WriteOutcome::Unknown) {
            stored.sent.retain(|&sent| sent != digest);
        }
        if let WriteOutcome::Rejected(cause) = outcome {
            let message = format!("ConfigMap {} cannot be written: {cause}", name_of(&write.id));
            policy_usage.unwritable.insert(*index, message);
        }
    }
}
