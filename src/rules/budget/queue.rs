//! The pods that wait in one pool, in order of priority and then age.
//!
//! A pod may take only what is left after the pods ahead of it have had theirs, so a large pod is
//! not starved by small ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::grammar::time::{NEVER, Time};
use crate::rules::pod::Pod;

/// The last part is the order of arrival, as creation times have only whole seconds.
pub type Ticket = (Reverse<i32>, Time, u64);

#[derive(Clone, Debug)]
pub struct Queued {
    pub pod: Arc<Pod>,
    /// The least that it holds of each TRES of `grpTres`, and then of `grpTresMins`.
    pub holds: Vec<i64>,
    /// It could not start even within the limits, so nobody waits for it.
    pub is_aside: bool,
    /// Since when the limits have let it through.
    pub passing_since: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pods: BTreeMap<Ticket, Queued>,
    /// Those that have not stepped aside, which may be few among many.
    in_line: BTreeSet<Ticket>,
    /// For each limit, the sum of all amounts, and of each amount times its pod's time limit.
    totals: Vec<(i128, i128)>,
}

impl Queue {
    pub fn pods(&self) -> &BTreeMap<Ticket, Queued> {
        &self.pods
    }

    pub fn insert(&mut self, ticket: Ticket, queued: Queued) {
        self.remove(&ticket);
        self.count(&queued, 1);
        self.in_line.extend((!queued.is_aside).then_some(ticket));
        self.pods.insert(ticket, queued);
    }

    pub fn remove(&mut self, ticket: &Ticket) -> Option<Queued> {
        self.in_line.remove(ticket);
        self.pods.remove(ticket).inspect(|queued| self.count(queued, -1))
    }

    fn count(&mut self, queued: &Queued, sign: i128) {
        self.totals.resize(self.totals.len().max(queued.holds.len()), (0, 0));
        let seconds = if queued.pod.limit == NEVER { 0 } else { queued.pod.limit };
        for ((amounts, spans), &amount) in self.totals.iter_mut().zip(&queued.holds) {
            *amounts += sign * i128::from(amount);
            *spans += sign * i128::from(amount) * i128::from(seconds);
        }
    }

    /// The most that all waiting pods together need of one limit: at once, and over their runs.
    pub fn most(&self, limit: usize) -> (i128, i128) {
        self.totals.get(limit).copied().unwrap_or_default()
    }

    /// What the pods ahead of a ticket need, counted only until it is more than `enough`. Of those
    /// that have stepped aside, only the ones that are `like` a pod count.
    pub fn ahead(
        &self,
        ticket: Ticket,
        like: Option<&Pod>,
        enough: i128,
        need: impl Fn(&Queued) -> i128,
    ) -> i128 {
        let in_line = self.in_line.range(..ticket).map(|ticket| &self.pods[ticket]);
        let aside = like.into_iter().flat_map(|pod| {
            let ahead = self.pods.range(..ticket).map(|(_, queued)| queued);
            ahead.filter(|queued| queued.is_aside && queued.pod.is_like(pod))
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
