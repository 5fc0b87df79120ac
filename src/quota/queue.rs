//! The pods that wait in one pool, in order of priority and then age.
//!
//! A pod may take only what is left after the needs of the pods ahead of it, so a large pod is not starved by
//! small ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::pod::Pod;
use crate::parse::time::{NEVER, Time};

/// A pod's position in the queue. The smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    pub priority: Reverse<i32>,
    pub created: Time,
    /// Breaks ties, since creation times have only whole seconds.
    pub arrival: u64,
}

/// What all waiting pods together need of one limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub at_once: i128,
    /// The sum of each pod's amount times its time limit.
    pub over_time: i128,
}

#[derive(Clone, Debug)]
pub struct PoolEntry {
    pub pod: Arc<Pod>,
    /// The least that the pod would use on any node. There is one amount for each TRES of `grpTres`, and then
    /// one for each TRES of `grpTresMins`.
    pub amounts: Vec<i64>,
    pub turn: Turn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// Whether the pod has stepped aside. It could not start even if the limits allowed it, so the pods
    /// behind it leave no room for it.
    pub is_aside: bool,
    /// Since when the limits have allowed the pod to start, if they do.
    pub passing_since: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct PoolQueue {
    pods: BTreeMap<QueuePosition, PoolEntry>,
    /// The pods that have not stepped aside. They have an index of their own because they may be few among
    /// many.
    in_line: BTreeSet<QueuePosition>,
    /// One total for each limit, in the order of [`PoolEntry::amounts`].
    totals: Vec<Total>,
}

impl PoolQueue {
    pub fn pods(&self) -> &BTreeMap<QueuePosition, PoolEntry> {
        &self.pods
    }

    pub fn insert(&mut self, position: QueuePosition, queued: PoolEntry) {
        self.remove(&position);
        self.count(&queued, 1);
        if !queued.turn.is_aside {
            self.in_line.insert(position);
        }
        self.pods.insert(position, queued);
    }

    pub fn remove(&mut self, position: &QueuePosition) -> Option<PoolEntry> {
        self.in_line.remove(position);
        self.pods.remove(position).inspect(|queued| self.count(queued, -1))
    }

    fn count(&mut self, queued: &PoolEntry, sign: i128) {
        self.totals.resize(self.totals.len().max(queued.amounts.len()), Total::default());
        let seconds = if queued.pod.limit == NEVER { 0 } else { queued.pod.limit };
        for (total, &amount) in self.totals.iter_mut().zip(&queued.amounts) {
            total.at_once += sign * i128::from(amount);
            total.over_time += sign * i128::from(amount) * i128::from(seconds);
        }
    }

    /// The most that all waiting pods together need of one limit: at once, and over their runs.
    pub fn most(&self, limit: usize) -> Total {
        self.totals.get(limit).copied().unwrap_or_default()
    }

    /// What the pods ahead of `position` need. The sum stops as soon as it is more than `enough`. A pod that
    /// has stepped aside counts only if it is similar to the pod `like`.
    pub fn ahead(
        &self,
        position: QueuePosition,
        like: Option<&Pod>,
        enough: i128,
        need: impl Fn(&PoolEntry) -> i128,
    ) -> i128 {
        let in_line = self.in_line.range(..position).map(|position| &self.pods[position]);
        let aside = like.into_iter().flat_map(|pod| {
            let ahead = self.pods.range(..position).map(|(_, queued)| queued);
            ahead.filter(|queued| queued.turn.is_aside && queued.pod.is_like(pod))
        });
        let mut sum = 0;
        for queued in in_line.chain(aside) {
            sum += need(queued);
            if sum > enough {
                break;
            }
        }
        sum
    }
}
