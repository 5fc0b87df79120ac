//! Shares units out among some nodes, and chooses the victims that must make way there.

use std::cmp::Reverse;

use super::allocation::Allocator;
use super::clearing::{self, Goal, Site};
use super::part::Part;
use super::shares::{self, Room, Share};
use crate::model::catalog::Offer;
use crate::reservation::search::Search;
use crate::reservation::survey::Candidate;
use crate::scheduling::victims::Cost;

/// Units to place, and the nodes that they may go to.
#[derive(Clone)]
pub(super) struct Batch {
    pub rooms: Vec<Room>,
    pub units: i64,
    /// The number of nodes, if the units must be spread over so many.
    pub spread_over: Option<usize>,
}

#[derive(Default)]
pub(super) struct Placed {
    pub shares: Vec<Share>,
    /// What the pods that are evicted lose.
    pub loss: Cost,
}

/// How good a placement is. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merit {
    /// The units that stay where the reservation has them or its pods run.
    kept: Reverse<i64>,
    loss: Cost,
    /// The units that other pods must give up.
    disturbed: i64,
    pub nodes: usize,
}

impl Placed {
    pub fn merit(&self) -> Merit {
        Merit {
            kept: Reverse(self.shares.iter().map(Share::kept).sum()),
            loss: self.loss,
            disturbed: self.shares.iter().map(Share::disturbed).sum(),
            nodes: self.shares.len(),
        }
    }
}

/// Places units of one part, in one variety of its leading TRES.
pub(super) struct Placer<'a> {
    pub search: &'a Search<'a>,
    pub part: &'a Part,
    pub candidates: &'a [Candidate<'a>],
    pub variety: Option<&'a Offer>,
}

impl Placer<'_> {
    /// Places the batch whatever the domains. The error is how many units there is room for.
    pub fn place(&self, batch: Batch) -> Result<Placed, i64> {
        let Batch { rooms, units, spread_over } = batch;
        let share_out = |rooms: Vec<Room>| match spread_over {
            Some(nodes) => shares::spread_evenly(rooms, units, nodes),
            None => shares::on_fewest_nodes(rooms, units),
        };
        let shares = share_out(rooms.clone())?;
        if shares.iter().all(|share| self.candidates[share.room.index].evictable.is_none()) {
            return Ok(Placed { shares, loss: Cost::default() });
        }
        let goal = match spread_over {
            Some(nodes) => Goal::Nodes { count: nodes as i64, each: shares::even_share(units, nodes) },
            None => Goal::Units(units),
        };
        let site = |room: Room| {
            let Self { search, part, variety, .. } = *self;
            let candidate = &self.candidates[room.index];
            Site::new(room, Allocator { search, part, candidate, available: &candidate.free, variety })
        };
        let (cleared, loss) = clearing::clear(self.search, rooms.into_iter().map(site).collect(), goal);
        // Nodes that are too small for an even spread are not cleared, and may yet be needed.
        Ok(Placed { shares: share_out(cleared).unwrap_or(shares), loss })
    }
}
