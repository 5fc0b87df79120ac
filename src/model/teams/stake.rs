//! What one pod or GpuBooking holds of one stock, and sums of that by team.

use std::sync::Arc;

use foldhash::HashMap;

use super::stocks::StockId;
use super::tree::TeamId;
use crate::parse::time::Seconds;

#[derive(Clone, Debug, PartialEq)]
pub struct Stake {
    /// Its team, that team's ancestors, and the root.
    pub path: Arc<[TeamId]>,
    pub stock: StockId,
    pub amount: i64,
    /// Nobody can reclaim it, as it is not preemptible.
    pub is_firm: bool,
    /// How many of the horizons, from the shortest, are too short to get it back. A stake with none can borrow from
    /// every team.
    pub horizons: usize,
    /// For how long a pod that starts now would hold it.
    pub stay: Seconds,
}

impl Stake {
    pub fn team(&self) -> TeamId {
        self.path[0]
    }

    /// Whether it is in the same stock as the other, and cannot be had back within this horizon.
    pub fn counts_like(&self, other: &Self, horizon: usize) -> bool {
        self.stock == other.stock && self.horizons > horizon
    }

    /// Whether the two differ at most in their amounts.
    fn is_like(&self, other: &Self) -> bool {
        self.path == other.path
            && self.stock == other.stock
            && self.is_firm == other.is_firm
            && self.horizons == other.horizons
            && self.stay == other.stay
    }
}

/// Adds a stake to the sum of those like it, or with a `sign` of -1 takes it off.
pub fn add_to(sums: &mut Vec<Stake>, stake: &Stake, sign: i64) {
    match sums.iter_mut().find(|sum| sum.is_like(stake)) {
        Some(sum) => sum.amount += sign * stake.amount,
        None => sums.push(stake.clone()),
    }
}

/// What a team and its children hold of one stock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    pub all: i64,
    pub firm: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Holdings(HashMap<(TeamId, StockId), Held>);

impl Holdings {
    pub fn get(&self, team: TeamId, stock: StockId) -> Held {
        self.0.get(&(team, stock)).copied().unwrap_or_default()
    }

    /// Counts a stake for its team and all above it, or with a `sign` of -1 takes it off.
    pub fn add(&mut self, stake: &Stake, sign: i64) {
        for &team in stake.path.iter() {
            let held = self.0.entry((team, stake.stock)).or_default();
            held.all += sign * stake.amount;
            if stake.is_firm {
                held.firm += sign * stake.amount;
            }
        }
    }
}
