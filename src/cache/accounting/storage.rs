//! What the watch and the controllers tell the cache about the ledger's ConfigMaps, and which shards they must write.

use crate::cache::Cache;
use crate::cache::ledger_store::{ShardWrite, WriteOutcome};
use crate::model::policy::Policy;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::quota::history::RecordId;
use crate::quota::ledger::Archive;

impl Cache {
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

    /// The shards to store now. Small changes wait a while, to be stored together.
    pub fn due_writes(&mut self) -> Vec<ShardWrite> {
        self.ledgers.due_writes(&mut self.usage, self.now.wall)
    }

    /// Every shard that is ahead of its stored copy, without the usual wait.
    pub fn all_writes(&mut self) -> Vec<ShardWrite> {
        self.ledgers.hurry_all(&self.usage);
        self.due_writes()
    }

    /// Notes how one of the [`Self::due_writes`] ended.
    pub fn note_write(&mut self, write: &ShardWrite, outcome: WriteOutcome) {
        self.ledgers.end_write(&mut self.usage, write, outcome);
    }

    /// Drops a past period from its shard, now that it has a ConfigMap of its own.
    pub fn note_archived(&mut self, index: usize, archive: &Archive) {
        let Some(policy_usage) = self.usage.by_policy.get_mut(&archive.policy) else { return };
        if let Some(shard) = policy_usage.shards.get_mut(&index) {
            shard
                .closed
                .retain(|period| period.start != archive.period.start || period.end != archive.period.end);
        }
        policy_usage.dirty.insert(index);
    }

    /// Drops a day from its shard, now that the history has it.
    pub fn note_recorded(&mut self, id: &RecordId) {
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
}
