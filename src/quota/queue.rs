//! The pods that wait in one pool, in order of priority and then age.
//!
//! A pod may take only what is left after the pods ahead of it have had theirs, so a large pod is
//! not starved by small ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::pod::Pod;
use crate::parse::time::{NEVER, Time};

/// A pod's place in the queue. The least goes first.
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
    /// The least that it holds of each TRES of `grpTres`, and then of `grpTresMins`.
    pub amounts: Vec<i64>,
    pub turn: Turn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// It could not start even within the limits, so nobody waits for it.
    pub is_aside: bool,
    /// Since when the limits have let it through.
    pub passing_since: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct PoolQueue {
    pods: BTreeMap<QueuePosition, PoolEntry>,
    /// Those that have not stepped aside, which may be few among many.
    in_line: BTreeSet<QueuePosition>,
    /// One for each limit.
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

    /// What the pods ahead of a ticket need, counted only until it is more than `enough`. Of those
    /// that have stepped aside, only the ones that are `like` a pod count.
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
