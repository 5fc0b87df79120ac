//! Takes in what was found in the stored ledger: shards that were read, and shards that are damaged or deleted.

use std::collections::BTreeMap;

use super::policy_usage::PolicyUsage;
use crate::model::policy::pools::PoolId;
use crate::quota::ledger::period::Period;
use crate::quota::ledger::{Shard, TOP_UPS, shard_of};

impl PolicyUsage {
    /// Takes over shards that were read from the ledger. The pods that they list as running are charged as if
    /// they had kept running until now.
    pub fn adopt(&mut self, shards: impl IntoIterator<Item = Shard>) {
        for mut shard in shards {
            if shard.advance(&self.periods, self.horizon.now) {
                self.dirty.insert(shard.shard);
            }
            shard.set_decay(self.decay.as_ref());
            self.damaged.remove(&shard.shard);
            self.pods.retain(|_, pod| shard_of(&pod.namespace) != shard.shard);
            self.shards.insert(shard.shard, shard);
        }
        self.recount();
    }

    /// Sets aside a shard that cannot be read.
    pub fn set_damaged(&mut self, index: usize, cause: String) {
        self.shards.remove(&index);
        self.pods.retain(|_, pod| shard_of(&pod.namespace) != index);
        self.damaged.insert(index, cause);
        self.recount();
    }

    /// Starts a shard's usage from zero, as its stored copy was deleted.
    pub fn reset(&mut self, index: usize) {
        self.damaged.remove(&index);
        let now = self.horizon.now;
        let shard = self.shard_or_new(index, now);
        shard.period = Period::starting_at(now);
        shard.draws = None;
        if let Some(decayed) = &mut shard.decayed {
            decayed.used.clear();
        }
        self.dirty.insert(index);
        self.recount();
    }

    /// If a damaged shard has part of this pool's usage, the reason why it cannot be read.
    pub fn damage_in(&self, pool: &PoolId) -> Option<&String> {
        fault_in(&self.damaged, pool)
    }

    /// Why the usage of a new pod in this pool could not be recorded, if a shard is damaged or unwritable.
    pub fn trouble_in(&self, pool: &PoolId) -> Option<&String> {
        self.damage_in(pool).or_else(|| fault_in(&self.unwritable, pool))
    }
}

/// The fault of a shard that the pool depends on. The pool of one namespace depends on that namespace's shard and on
/// the shard of the top-ups. Any other pool depends on every shard.
fn fault_in<'a>(by_shard: &'a BTreeMap<usize, String>, pool: &PoolId) -> Option<&'a String> {
    match pool.namespace() {
        Some(namespace) => by_shard.get(&shard_of(namespace)).or(by_shard.get(&TOP_UPS)),
        None => by_shard.values().next(),
    }
}
