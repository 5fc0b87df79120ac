//! Spares the pods of a large gang a look at every node each.
//!
//! Placing a pod makes no node better for the next such pod, except the one that it took. So the next pod need only
//! compare that node with one that was as good.

use std::collections::VecDeque;

use crate::parse::Name;
use crate::scheduling::filter::{Filtered, Rank};

/// The nodes that were equally best when a pod last looked at all its nodes.
pub struct Shortlist {
    rank: Option<Rank>,
    last_taken: Name,
    untaken: VecDeque<Name>,
}

impl Shortlist {
    /// The first of the `best` nodes counts as taken.
    pub fn new(best: &Filtered) -> Option<Self> {
        let mut nodes = best.best.iter().map(|feasible| Name::from(feasible.node));
        Some(Self { rank: best.rank, last_taken: nodes.next()?, untaken: nodes.collect() })
    }

    pub fn nodes_to_try(&self) -> impl Iterator<Item = &Name> {
        std::iter::once(&self.last_taken).chain(self.untaken.front())
    }

    /// Takes the first node that was `found` among those to try, unless a node off the list may be better.
    pub fn take(&mut self, found: &Filtered) -> bool {
        let Some(first) = found.best.first() else { return false };
        if found.rank > self.rank {
            return false;
        }
        if let Some(next) = self.untaken.pop_front_if(|next| *next == first.node) {
            self.last_taken = next;
        }
        true
    }
}
