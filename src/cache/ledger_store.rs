//! The ledger's shards as ConfigMaps: which are stored, which were changed by someone else, and
//! which must be written.
//!
//! Every write carries the resource version that we last saw, so what an administrator restores,
//! or what we cannot read, is never overwritten.
//!
//! The start or the end of a pod is stored within seconds. A write that only brings the figures up to date is
//! *routine*: a successor could work them out from what is stored. Routine writes share one [`Pace`], the oldest
//! shard first, so with many policies each shard is written less often.

use std::collections::{BTreeMap, HashSet};

use super::accounting::pace::Pace;
use crate::model::pod::Pod;
use crate::parse::time::{Seconds, Time};
use crate::parse::{Name, digest};
use crate::quota::ledger::{Shard, TOP_UPS, shard_of};
use crate::quota::usage::{PolicyUsage, Usage};

pub const LABEL: &str = "gres.dev/ledger";
/// The values of that label: on a shard, on the archive of a period, on a record of the history, and on the
/// use of reservations.
pub const CURRENT: &str = "current";
pub const PAST: &str = "past";
pub const HISTORY: &str = "history";
pub const RESERVATIONS: &str = "reservations";
/// The label by which records of the history are selected.
pub const SHARD: &str = "gres.dev/shard";
pub const KEY: &str = "ledger.json";
const PREFIX: &str = "gres-ledger-";

/// The least time between two writes of a shard, so that the starts and ends of pods are batched.
const BATCH: Seconds = 2;
/// How often a shard with running pods is written when nothing else has changed, if the pace allows it.
const HEARTBEAT: Seconds = 10;
/// A deleted shard resets its usage only after this long, since `kubectl replace --force` deletes and then
/// creates.
const DELETION_GRACE: Seconds = 10;

/// A policy and a shard.
pub type Id = (Name, usize);

pub fn name_of((policy, index): &Id) -> String {
    format!("{PREFIX}{policy}-{index}")
}

pub fn id_of(name: &str) -> Option<Id> {
    let (policy, index) = name.strip_prefix(PREFIX)?.rsplit_once('-')?;
    Some((policy.into(), index.parse().ok().filter(|&index| index <= TOP_UPS)?))
        .filter(|id| name_of(id) == name)
}

/// The indexes of the shards that are ahead of their stored copies, because they have changed or have running pods.
pub(super) fn unstored_shards(policy_usage: &PolicyUsage) -> impl Iterator<Item = usize> {
    let is_ahead = |shard: &&Shard| !shard.running.is_empty() || policy_usage.dirty.contains(&shard.shard);
    policy_usage.shards.values().filter(is_ahead).map(|shard| shard.shard)
}

#[derive(Default)]
struct Stored {
    version: Option<String>,
    /// That version came with the answer to a write, and the watch has not shown it yet.
    is_ahead: bool,
    /// The digest of the text that the watch last showed.
    seen: Option<u64>,
    /// The digests of the texts that we have sent and that the watch has yet to show.
    sent: Vec<u64>,
    written_at: Time,
    deleted_at: Option<Time>,
    /// Its policy's status is about to show its figures, so they must be stored first.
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
    /// Shards that were read and are not in the usage yet. Those of a policy that does not exist stay here.
    incoming: BTreeMap<Id, Result<Shard, String>>,
    pace: Pace,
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
        let (stored, digest) = (self.stored.entry(id.clone()).or_default(), digest(text));
        match stored.sent.iter().position(|&sent| sent == digest) {
            Some(position) => drop(stored.sent.drain(..=position)),
            None if stored.seen == Some(digest) => {}
            None => {
                stored.sent.clear();
                let read =
                    Shard::read(text, &id.0, id.1).map_err(|cause| format!("ConfigMap {name} {cause}"));
                self.incoming.insert(id, read);
            }
        }
        (stored.seen, stored.deleted_at) = (Some(digest), None);
        if !stored.is_ahead || stored.sent.is_empty() {
            (stored.version, stored.is_ahead) = (version, false);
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
    pub(super) fn take_incoming(
        &mut self,
        is_known: impl Fn(&str) -> bool,
    ) -> Vec<(Id, Result<Shard, String>)> {
        self.incoming.extract_if(.., |(policy, _), _| is_known(policy)).collect()
    }

    /// Whether the pod is in a shard that waits for its policy to be created again.
    pub(super) fn awaits_policy_of(&self, pod: &Pod) -> bool {
        let mut policies = pod.charge.iter().flat_map(|charge| &charge.policies);
        policies.any(|policy| self.incoming.contains_key(&(policy.clone(), shard_of(&pod.namespace))))
    }

    /// The shards that were deleted and not created again. Each is returned once.
    pub(super) fn take_deleted(&mut self, now: Time) -> Vec<Id> {
        let deleted = self.stored.iter_mut().filter_map(|(id, stored)| {
            stored.deleted_at.take_if(|at| *at + DELETION_GRACE <= now).map(|_| id.clone())
        });
        deleted.collect()
    }

    /// Makes a policy's shards due at the next write, without the usual wait to batch changes.
    pub(super) fn hurry(&mut self, policy: &Name) {
        for (_, stored) in self.stored.range_mut((policy.clone(), 0)..=(policy.clone(), TOP_UPS)) {
            stored.is_hurried = true;
        }
    }

    pub(super) fn due_writes(&mut self, usage: &mut Usage, at_once: bool, now: Time) -> Vec<ShardWrite> {
        let mut due = Vec::new();
        for (policy, policy_usage) in &usage.by_policy {
            for index in unstored_shards(policy_usage) {
                let id = (policy.clone(), index);
                let stored = self.stored.entry(id.clone()).or_default();
                stored.is_hurried |= at_once;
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
        let mut writes = Vec::new();
        for Due { cause, id, .. } in due {
            if cause == Cause::Routine {
                if !self.pace.has_room(now) {
                    break;
                }
                self.pace.spend(1);
            }
            writes.extend(self.begin_write(usage, id, now));
        }
        writes
    }

    /// Returns `None` for a write that would change nothing, since the watch would never show it.
    fn begin_write(&mut self, usage: &mut Usage, id: Id, now: Time) -> Option<ShardWrite> {
        let (policy, index) = &id;
        let policy_usage = usage.by_policy.get_mut(policy)?;
        let stored = self.stored.get_mut(&id)?;
        let text = policy_usage.shards.get(index)?.write();
        policy_usage.dirty.remove(index);
        stored.written_at = now;
        if stored.sent.last().copied().or(stored.seen) == Some(digest(&text)) {
            return None;
        }
        stored.sent.push(digest(&text));
        Some(ShardWrite { id, version: stored.version.clone(), text })
    }

    /// Notes how a write ended. Unless it was stored, the shard will be written again.
    pub(super) fn wrote(&mut self, usage: &mut Usage, write: &ShardWrite, outcome: WriteOutcome) {
        let (policy, index) = &write.id;
        let (Some(stored), Some(policy_usage)) =
            (self.stored.get_mut(&write.id), usage.by_policy.get_mut(policy))
        else {
            return;
        };
        let digest = digest(&write.text);
        if let WriteOutcome::Stored { version } = outcome {
            policy_usage.unwritable.remove(index);
            if stored.sent.contains(&digest) {
                (stored.version, stored.is_ahead) = (version, true);
            }
            return;
        }
        policy_usage.dirty.insert(*index);
        if !matches!(outcome, WriteOutcome::Unknown) {
            stored.sent.retain(|&sent| sent != digest);
        }
        if let WriteOutcome::Rejected(cause) = outcome {
            policy_usage
                .unwritable
                .insert(*index, format!("ConfigMap {} cannot be written: {cause}", name_of(&write.id)));
        }
    }
}
