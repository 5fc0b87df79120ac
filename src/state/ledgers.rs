//! The ledger's shards as ConfigMaps: which are stored, which were changed by someone else, and
//! which must be written.
//!
//! Every write carries the resource version that we last saw, so what an administrator restores,
//! or what we cannot read, is never overwritten.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::State;
use super::accounts::Marks;
use crate::digest;
use crate::grammar::Name;
use crate::grammar::time::{Seconds, Time};
use crate::rules::budget::books::Books;
use crate::rules::budget::holding;
use crate::rules::budget::ledger::{MEMORY, SHARDS, Shard, shard_of};
use crate::rules::pod::Pod;

pub const LABEL: &str = "gres.dev/ledger";
pub const KEY: &str = "ledger.json";
const PREFIX: &str = "gres-ledger-";

/// Starts and ends are batched for so long, and running pods are stored so often.
const BATCH: Seconds = 2;
const HEARTBEAT: Seconds = 10;
/// `kubectl replace --force` deletes and then creates, so a deletion is not a reset at once.
const DELETION_GRACE: Seconds = 10;

/// A follower reads the Lease twice a second. If it has not for this long, its watch of pods may be behind too.
const FOLLOWING: Seconds = 5;

/// A policy and a shard.
pub type Id = (Name, usize);

pub fn name_of((policy, index): &Id) -> String {
    format!("{PREFIX}{policy}-{index}")
}

fn id_of(name: &str) -> Option<Id> {
    let (policy, index) = name.strip_prefix(PREFIX)?.rsplit_once('-')?;
    Some((policy.into(), index.parse().ok().filter(|&index| index < SHARDS)?))
        .filter(|id| name_of(id) == name)
}

#[derive(Default)]
struct Stored {
    version: Option<String>,
    /// That version came with the answer to a write, and the watch has not shown it yet.
    is_ahead: bool,
    /// The text that the watch last showed, and ours that it has yet to show.
    seen: Option<u64>,
    sent: Vec<u64>,
    written_at: Time,
    deleted_at: Option<Time>,
}

#[derive(Default)]
pub struct Ledgers {
    term: u64,
    stored: BTreeMap<Id, Stored>,
    /// Read, and not yet in the books. The shards of a policy that does not exist stay here.
    incoming: BTreeMap<Id, Result<Shard, String>>,
}

pub struct Write {
    pub id: Id,
    pub version: Option<String>,
    pub text: String,
}

impl State {
    /// Only the leader keeps books, and each of its terms starts from what is stored.
    fn ledgers(&mut self) -> Option<&mut Ledgers> {
        if self.ledgers.term != self.authority.lease.term || self.authority.lease.until.is_none() {
            (self.ledgers, self.cluster.books) =
                (Ledgers { term: self.authority.lease.term, ..Ledgers::default() }, Books::default());
        }
        self.authority.lease.until.map(|_| &mut self.ledgers)
    }

    pub(super) fn ledger_names(&self) -> HashSet<Name> {
        self.ledgers
            .stored
            .iter()
            .filter(|(_, stored)| stored.seen.is_some())
            .map(|(id, _)| name_of(id).into())
            .collect()
    }

    pub fn apply_ledger(&mut self, name: &str, version: Option<String>, text: &str) {
        let Some((id, ledgers)) = id_of(name).zip(self.ledgers()) else { return };
        let (stored, digest) = (ledgers.stored.entry(id.clone()).or_default(), digest(text));
        match stored.sent.iter().position(|&sent| sent == digest) {
            Some(position) => drop(stored.sent.drain(..=position)),
            None if stored.seen == Some(digest) => {}
            None => {
                stored.sent.clear();
                let read =
                    Shard::read(text, &id.0, id.1).map_err(|cause| format!("ConfigMap {name} {cause}"));
                ledgers.incoming.insert(id, read);
            }
        }
        (stored.seen, stored.deleted_at) = (Some(digest), None);
        if !stored.is_ahead || stored.sent.is_empty() {
            (stored.version, stored.is_ahead) = (version, false);
        }
        if self.cluster.books.is_open {
            self.keep_books();
        }
    }

    pub fn remove_ledger(&mut self, name: &Name) {
        let now = self.now;
        if let Some((id, ledgers)) = id_of(name).zip(self.ledgers()) {
            ledgers.incoming.remove(&id);
            ledgers.stored.insert(id, Stored { deleted_at: Some(now), ..Stored::default() });
        }
    }

    /// Notes that a pod has finished or is gone. `recorded` is the end that the pod itself gives, if any.
    ///
    /// A follower notes the ends that it sees, so that it need not guess them if it has to take over.
    pub(super) fn pod_ended(&mut self, pod: &Arc<Pod>, recorded: Option<Time>) {
        let (is_leader, is_open) = (self.ledgers().is_some(), self.cluster.books.is_open);
        let is_watching = is_open || self.now - self.authority.lease.followed_at <= FOLLOWING;
        let was_seen_running = is_watching && self.pods.get(&pod.uid).is_some_and(|known| known.is_accepted);
        let end = if was_seen_running {
            Some(holding::written_off_at(&self.cluster, pod, self.now).unwrap_or(self.now))
        } else {
            recorded
        };
        if is_open {
            self.close_account(pod, end, None);
        }
        let is_wanted = if is_open {
            self.awaits_policy(pod)
        } else if is_leader {
            pod.governed
        } else {
            was_seen_running
                && (pod.charge.is_some()
                    || self.cluster.policies_for(pod).any(|(_, rules)| rules.limits.is_some()))
        };
        if let Some(end) = end.filter(|_| is_wanted && pod.node.is_some()) {
            self.ends.entry(pod.uid.clone()).or_insert((pod.clone(), end));
        }
    }

    /// Whether the pod is in a ledger that waits for its policy to be made again.
    fn awaits_policy(&self, pod: &Pod) -> bool {
        let mut policies = pod.charge.iter().flat_map(|charge| &charge.policies);
        policies.any(|policy| self.ledgers.incoming.contains_key(&(policy.clone(), shard_of(&pod.namespace))))
    }

    /// On a follower, forgets the ends that the leader has long since stored.
    pub fn forget_old_ends(&mut self) {
        if self.authority.lease.until.is_none() {
            self.ends.retain(|_, (_, end)| *end + MEMORY > self.now);
        }
    }

    /// Takes in what was read, and charges up to now. The watches must have listed.
    pub fn keep_books(&mut self) {
        let Some(ledgers) = self.ledgers() else { return };
        let read = std::mem::take(&mut ledgers.incoming).into_iter();
        let (incoming, waiting): (BTreeMap<_, _>, _) =
            read.partition(|((policy, _), _)| self.knows_periods_of(policy));
        self.ledgers.incoming = waiting;
        let must_reconcile =
            !std::mem::replace(&mut self.cluster.books.is_open, true) || !incoming.is_empty();
        // Shards that are in the books already know all that has happened.
        let known = self.cluster.books.by_policy.keys().filter(|_| must_reconcile);
        let mut marks: Marks =
            known.flat_map(|policy| (0..SHARDS).map(|index| ((policy.clone(), index), self.now))).collect();
        for ((policy, index), read) in incoming {
            let book = self.book(&policy);
            match read {
                Ok(shard) => {
                    marks.insert((policy, index), shard.as_of);
                    book.adopt(shard);
                }
                Err(cause) => book.condemn(index, cause),
            }
        }
        if must_reconcile {
            self.reconcile(&marks);
            let ends = std::mem::take(&mut self.ends).into_iter();
            self.ends = ends.filter(|(_, (pod, _))| self.awaits_policy(pod)).collect();
            self.reconsider_all();
        }
        let now = self.now;
        let deleted = self.ledgers.stored.iter_mut().filter_map(|(id, stored)| {
            stored.deleted_at.take_if(|at| *at + DELETION_GRACE <= now).map(|_| id.clone())
        });
        let mut deleted: Vec<_> = deleted.collect();
        deleted.retain(|(policy, _)| self.knows_periods_of(policy));
        deleted.iter().for_each(|(policy, index)| self.book(policy).reset(*index));
        if !deleted.is_empty() {
            self.account_for_all(None);
        }
        for policy in self.cluster.books.by_policy.keys().cloned().collect::<Vec<_>>() {
            self.book(&policy);
        }
    }

    /// Whether this replica keeps the books now.
    pub(super) fn has_open_books(&mut self) -> bool {
        self.ledgers().is_some() && self.cluster.books.is_open
    }

    /// Has a policy's shards stored with the next writes, without waiting for their batch.
    pub fn hurry_ledger(&mut self, policy: &Name) {
        for (_, stored) in self.ledgers.stored.range_mut((policy.clone(), 0)..(policy.clone(), SHARDS)) {
            stored.written_at = 0;
        }
    }

    /// The shards to store now. With `at_once`, nothing waits for its batch.
    pub fn due_writes(&mut self, at_once: bool) -> Vec<Write> {
        let mut writes = Vec::new();
        for (policy, book) in &mut self.cluster.books.by_policy {
            for (&index, shard) in &book.shards {
                let id = (policy.clone(), index);
                let stored = self.ledgers.stored.entry(id.clone()).or_default();
                let (is_dirty, is_running) = (book.dirty.contains(&index), !shard.running.is_empty());
                let wait = if at_once {
                    0
                } else if is_dirty {
                    BATCH
                } else {
                    HEARTBEAT
                };
                if (is_dirty || is_running)
                    && stored.written_at + wait <= self.now
                    && stored.deleted_at.is_none()
                {
                    let text = shard.write();
                    book.dirty.remove(&index);
                    stored.written_at = self.now;
                    // The API server would not show a write that changes nothing.
                    if stored.sent.last().copied().or(stored.seen) != Some(digest(&text)) {
                        stored.sent.push(digest(&text));
                        writes.push(Write { id, version: stored.version.clone(), text });
                    }
                }
            }
        }
        writes
    }

    /// `outcome` is the new resource version, or whether the write surely failed, and why.
    pub fn wrote(&mut self, write: &Write, outcome: Result<Option<String>, (bool, Option<String>)>) {
        let (Some(stored), Some(book)) =
            (self.ledgers.stored.get_mut(&write.id), self.cluster.books.by_policy.get_mut(&write.id.0))
        else {
            return;
        };
        let digest = digest(&write.text);
        match outcome {
            Ok(version) => {
                if book.unwritable.remove(&write.id.1).is_some() {
                    book.eased.extend(book.queues.keys().cloned());
                }
                if stored.sent.contains(&digest) {
                    (stored.version, stored.is_ahead) = (version, true);
                }
            }
            Err((surely_failed, cause)) => {
                stored.sent.retain(|&sent| sent != digest || !surely_failed);
                book.dirty.insert(write.id.1);
                let cause =
                    cause.map(|cause| format!("ConfigMap {} cannot be written: {cause}", name_of(&write.id)));
                book.unwritable.extend(cause.map(|cause| (write.id.1, cause)));
            }
        }
    }
}
