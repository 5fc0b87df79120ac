//! The namespaces that are in back-off because a turn of theirs has failed, and how often the scheduler was asked
//! about each namespace. [`asking`](crate::scheduling::queue::asking) says what a back-off does.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::model::now::Monotonic;
use crate::parse::Name;

/// The length of the first back-off. It doubles with each failure, up to about five minutes.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_DOUBLINGS: u32 = 5;
/// A namespace's failures are forgotten this long after the end of its last back-off.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);
/// The most workloads of one namespace that the scheduler is asked about in a second.
const ASKS_PER_SECOND: usize = 32;

/// Which of a namespace's workloads are in back-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackoffScope {
    /// The workloads that the scheduler has not tried yet, because the first try of such a workload has failed.
    Untried,
    All,
}

#[derive(Debug)]
struct Backoff {
    failures: u32,
    until: Monotonic,
    is_over: bool,
}

#[derive(Debug, Default)]
pub struct Backoffs {
    by_namespace: HashMap<(Name, BackoffScope), Backoff>,
    /// How many workloads of each namespace were asked about in this second.
    asks: HashMap<Name, usize>,
}

impl Backoffs {
    /// Begins a back-off. A failure during a back-off changes nothing.
    pub fn begin(&mut self, namespace: &Name, scope: BackoffScope, now: Monotonic) {
        let new = Backoff { failures: 0, until: now, is_over: true };
        let backoff = self.by_namespace.entry((namespace.clone(), scope)).or_insert(new);
        if backoff.is_over {
            backoff.is_over = false;
            backoff.until = now + FIRST_BACKOFF * (1 << backoff.failures.min(MAX_DOUBLINGS));
            backoff.failures += 1;
        }
    }

    pub fn has(&self, namespace: &Name, scope: BackoffScope) -> bool {
        !self.by_namespace.is_empty()
            && self.by_namespace.get(&(namespace.clone(), scope)).is_some_and(|backoff| !backoff.is_over)
    }

    /// When each of the current back-offs ends.
    pub fn ends(&self) -> impl Iterator<Item = Monotonic> {
        self.by_namespace.values().filter(|backoff| !backoff.is_over).map(|backoff| backoff.until)
    }

    pub fn may_ask(&self, namespace: &Name) -> bool {
        self.asks.get(namespace).is_none_or(|&asks| asks < ASKS_PER_SECOND)
    }

    pub fn note_ask(&mut self, namespace: &Name) {
        *self.asks.entry(namespace.clone()).or_default() += 1;
    }

    /// Begins a new second, and returns the namespaces whose back-off has ended.
    pub fn advance(&mut self, now: Monotonic) -> BTreeSet<Name> {
        self.asks.clear();
        self.by_namespace.retain(|_, backoff| now.since(backoff.until) < FORGOTTEN_AFTER || !backoff.is_over);
        let mut ended = BTreeSet::new();
        for ((namespace, _), backoff) in &mut self.by_namespace {
            if !backoff.is_over && backoff.until <= now {
                backoff.is_over = true;
                ended.insert(namespace.clone());
            }
        }
        ended
    }

    /// Whether some namespace has used up its asks for this second.
    pub fn has_throttled_namespace(&self) -> bool {
        self.asks.values().any(|&asks| asks >= ASKS_PER_SECOND)
    }
}
