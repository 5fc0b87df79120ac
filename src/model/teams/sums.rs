//! Adds up the stakes on all nodes. Each node's part is kept, so that a change costs only a recount of its node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::claims::Claims;
use super::stake::{Holdings, Stake};
use super::stocks::StockId;
use super::tree::{ROOT, TeamId, Tree};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

/// A stake on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub stake: Stake,
    /// When it stops counting in the claims.
    pub until: Time,
    /// A terminating pod fills no guarantee any more.
    pub is_leaving: bool,
}

/// What one node adds to the sums.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePart {
    /// What the node offers to the teams.
    pub capacity: Vec<(StockId, i64)>,
    pub placed: Vec<Placed>,
    /// When time alone changes this part, or [`NEVER`].
    pub valid_until: Time,
}

/// Stakes that leave the claims together. The fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub at: Time,
    pub team: TeamId,
    pub horizons: usize,
}

#[derive(Clone, Debug, Default)]
pub struct StockSums {
    /// What is up, less what GpuReservations and ungoverned pods have.
    pub capacity: i64,
    /// By team. It is less than the team's guarantee while the capacity does not cover all guarantees.
    pub guaranteed: Vec<i64>,
    /// By horizon.
    pub claims: Vec<Claims>,
    pub ends: BTreeMap<End, i64>,
    /// How much of the sum of the guarantees the capacity covered when `guaranteed` was worked out.
    covered: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Sums {
    pub by_stock: Vec<StockSums>,
    pub held: Holdings,
    parts: HashMap<Name, NodePart>,
    expiries: BTreeSet<(Time, Name)>,
}

impl Sums {
    pub fn new(stocks: usize) -> Self {
        Self { by_stock: vec![StockSums::default(); stocks], ..Self::default() }
    }

    /// The nodes whose parts are out of date by this time.
    pub fn expired(&self, now: Time) -> impl Iterator<Item = &Name> {
        self.expiries.iter().take_while(move |(at, _)| *at <= now).map(|(_, node)| node)
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.expiries.first().map(|(at, _)| *at)
    }

    /// Replaces a node's part. Call [`Self::apportion`] after the last change.
    pub fn set_part(&mut self, node: &Name, part: Option<NodePart>) {
        if let Some(old) = self.parts.remove(node) {
            self.expiries.remove(&(old.valid_until, node.clone()));
            self.count(&old, -1);
        }
        let Some(part) = part else { return };
        if part.valid_until != NEVER {
            self.expiries.insert((part.valid_until, node.clone()));
        }
        self.count(&part, 1);
        self.parts.insert(node.clone(), part);
    }

    fn count(&mut self, part: &NodePart, sign: i64) {
        for &(stock, capacity) in &part.capacity {
            self.by_stock[stock].capacity += sign * capacity;
        }
        for Placed { stake, until, is_leaving } in &part.placed {
            if !is_leaving {
                self.held.add(stake, sign);
            }
            let sums = &mut self.by_stock[stake.stock];
            sums.claim(stake, sign);
            if stake.horizons > 0 && *until != NEVER {
                let end = End { at: *until, team: stake.team(), horizons: stake.horizons };
                let amount = sums.ends.entry(end).or_default();
                *amount += sign * stake.amount;
                if *amount == 0 {
                    sums.ends.remove(&end);
                }
            }
        }
    }

    /// Shrinks all guarantees of a stock in proportion while its capacity is too small for them, and restores them.
    pub fn apportion(&mut self, tree: &Tree) {
        for (stock, sums) in self.by_stock.iter_mut().enumerate() {
            let total = tree.teams[ROOT].guarantee[stock];
            let covered = total.min(sums.capacity);
            if sums.covered.replace(covered) == Some(covered) {
                continue;
            }
            let part_of = |amount: i64| i128::from(amount) * i128::from(covered) / i128::from(total.max(1));
            sums.guaranteed = tree.teams.iter().map(|team| part_of(team.guarantee[stock]) as i64).collect();
            sums.claims =
                tree.horizons.iter().map(|&horizon| Claims::new(tree, &sums.guaranteed, horizon)).collect();
            let placed = self.parts.values().flat_map(|part| &part.placed);
            for Placed { stake, .. } in placed.filter(|placed| placed.stake.stock == stock) {
                sums.claim(stake, 1);
            }
        }
    }
}

impl StockSums {
    fn claim(&mut self, stake: &Stake, sign: i64) {
        for claims in self.claims.iter_mut().take(stake.horizons) {
            claims.add(&stake.path, sign * stake.amount);
        }
    }
}
