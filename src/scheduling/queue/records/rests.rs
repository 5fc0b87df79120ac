//! The namespaces whose tries have failed lately, and how often the scheduler was asked about each.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::model::now::Monotonic;
use crate::parse::Name;

/// The first rest. It doubles with each failure, up to about five minutes.
const REST: Duration = Duration::from_secs(10);
const MAX_DOUBLINGS: u32 = 5;
/// Failures stop counting after so long without one.
const FORGIVEN_AFTER: Duration = Duration::from_secs(15 * 60);
/// The most workloads of a resting namespace that the scheduler is asked about in a second.
const ASKS: usize = 32;

/// Which of a namespace's workloads rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resting {
    /// Those that the scheduler has not tried yet. The first try of one has failed.
    Unasked,
    All,
}

#[derive(Debug)]
struct Rest {
    failures: u32,
    until: Monotonic,
    is_over: bool,
}

#[derive(Debug, Default)]
pub struct Rests {
    by_namespace: HashMap<(Name, Resting), Rest>,
    /// How many workloads of each namespace were asked about in this second.
    asked: HashMap<Name, usize>,
}

impl Rests {
    pub fn begin(&mut self, namespace: &Name, resting: Resting, now: Monotonic) {
        let new = Rest { failures: 0, until: now, is_over: true };
        let rest = self.by_namespace.entry((namespace.clone(), resting)).or_insert(new);
        if std::mem::take(&mut rest.is_over) {
            rest.until = now + REST * (1 << rest.failures.min(MAX_DOUBLINGS));
            rest.failures += 1;
        }
    }

    pub fn has(&self, namespace: &Name, resting: Resting) -> bool {
        !self.by_namespace.is_empty()
            && self.by_namespace.get(&(namespace.clone(), resting)).is_some_and(|rest| !rest.is_over)
    }

    pub fn ends(&self) -> impl Iterator<Item = Monotonic> {
        self.by_namespace.values().filter(|rest| !rest.is_over).map(|rest| rest.until)
    }

    pub fn may_ask(&self, namespace: &Name) -> bool {
        self.asked.get(namespace).is_none_or(|&asked| asked < ASKS)
    }

    pub fn note_ask(&mut self, namespace: &Name) {
        *self.asked.entry(namespace.clone()).or_default() += 1;
    }

    /// Begins a new second, and returns the namespaces whose rest has ended.
    pub fn advance(&mut self, now: Monotonic) -> BTreeSet<Name> {
        self.asked.clear();
        self.by_namespace.retain(|_, rest| now.since(rest.until) < FORGIVEN_AFTER || !rest.is_over);
        let mut rested = BTreeSet::new();
        for ((namespace, _), rest) in &mut self.by_namespace {
            if !rest.is_over && rest.until <= now {
                rest.is_over = true;
                rested.insert(namespace.clone());
            }
        }
        rested
    }

    pub fn is_rationing(&self) -> bool {
        self.asked.values().any(|&asked| asked >= ASKS)
    }
}
