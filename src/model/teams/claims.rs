//! The sum that keeps guarantees true: a stock's capacity must cover, for each team, the larger of its guarantee and
//! what cannot be taken back from it in time. That larger amount is the team's *claim*.

use std::sync::Arc;

use super::tree::{ROOT, TeamId, Tree};
use crate::parse::time::Seconds;

/// The claims on one stock at one horizon.
#[derive(Clone, Debug)]
pub struct Claims {
    /// By team, the guarantee that it can ask for within the horizon. That is none if it is content to wait longer.
    due: Arc<[i64]>,
    /// By team, what its own pods keep beyond the horizon, and its children's claims.
    within: Vec<i64>,
}

impl Claims {
    /// The claims while no pod runs. `guaranteed` is by team.
    pub fn new(tree: &Tree, guaranteed: &[i64], horizon: Seconds) -> Self {
        let due = tree.teams.iter().map(|team| match &team.quota {
            Some(quota) if quota.reclaim_within <= horizon => guaranteed[team.id()],
            _ => 0,
        });
        let mut claims = Self { due: due.collect(), within: vec![0; tree.teams.len()] };
        for team in tree.teams.iter().rev() {
            if let Some(parent) = team.parent() {
                claims.within[parent] += claims.of(team.id());
            }
        }
        claims
    }

    fn of(&self, team: TeamId) -> i64 {
        self.due[team].max(self.within[team])
    }

    /// Counts an amount, which may be negative, for the first team of the path.
    pub fn add(&mut self, path: &[TeamId], mut amount: i64) {
        for &team in path {
            let before = self.of(team);
            self.within[team] += amount;
            amount = self.of(team) - before;
        }
    }

    /// What a leaf's pods keep beyond the horizon.
    pub fn kept_by(&self, team: TeamId) -> i64 {
        self.within[team]
    }

    /// What a team can add without raising its claim.
    pub fn slack(&self, team: TeamId) -> i64 {
        self.of(team) - self.within[team]
    }

    /// What the first team of the path can add without taking from another's guarantee: the slack of its own guarantee
    /// and of its ancestors', and what nobody claims.
    pub fn room(&self, path: &[TeamId], capacity: i64) -> i64 {
        let slack: i64 = path.iter().map(|&team| self.slack(team)).sum();
        slack + (capacity - self.within[ROOT]).max(0)
    }
}
