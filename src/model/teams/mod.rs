//! What teams own, by their GpuQuotas, and how much of that is in use.
//!
//! The [`quota`]s form a [`tree`] of teams, and guarantee them parts of [`stocks`]. Each pod has a [`stake`] in the
//! stocks that it uses. [`sums`] adds those up, and [`claims`] says how much more a team may keep for long.
//!
//! A change only marks what is out of date. `Cluster::count_teams` catches up, before anything is decided.

pub(crate) mod claims;
pub(crate) mod fault;
pub(crate) mod quota;
pub(crate) mod stake;
pub(crate) mod stocks;
pub(crate) mod sums;
pub(crate) mod tree;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::stake::Stake;
use self::stocks::{Devices, StockId, Stocks};
use self::sums::Sums;
use self::tree::{Quotas, TeamId, Tree};
use super::reservation::schedule::Schedule;
use crate::parse::Name;
use crate::parse::tres::Tres;

/// What a GpuBooking holds of one stock in each of its occurrences.
#[derive(Clone, Debug)]
pub struct Booked {
    pub name: Name,
    pub stake: Stake,
    pub schedule: Arc<Schedule>,
}

/// What has changed since the teams were last counted.
#[derive(Clone, Debug, Default)]
pub struct Outdated {
    /// A quota or a namespace.
    pub tree: bool,
    /// A node's own object, or the definition of a GRES.
    pub stocks: bool,
    pub bookings: bool,
    /// The nodes on which anything has changed.
    pub nodes: BTreeSet<Name>,
}

/// The parts are shared with snapshots, and copied only when they change.
#[derive(Clone, Debug, Default)]
pub struct Teams {
    pub quotas: Arc<Quotas>,
    pub stocks: Arc<Stocks>,
    pub tree: Arc<Tree>,
    pub sums: Arc<Sums>,
    pub booked: Arc<[Booked]>,
    pub outdated: Outdated,
}

impl Teams {
    /// Whether no guarantee is in force, so that no rule about teams applies.
    pub fn is_empty(&self) -> bool {
        self.stocks.list.is_empty()
    }

    /// The team's guarantee that is in force.
    pub fn guaranteed(&self, team: TeamId, devices: Devices) -> i64 {
        match devices {
            Devices::Stock(stock) => self.sums.by_stock[stock].guaranteed[team],
            Devices::Unowned(_) => 0,
        }
    }

    /// A stock's name as the team's quota spells it.
    pub fn name_for(&self, team: TeamId, stock: StockId) -> &Tres {
        let stock = &self.stocks.list[stock];
        let guarantee = self.tree.teams[team].quota.iter().flat_map(|quota| &quota.guarantee);
        guarantee.map(|(name, _)| name).find(|name| stock.names.contains(name)).unwrap_or(stock.name())
    }

    pub fn note_change_on(&mut self, node: &Name) {
        if !self.is_empty() && !self.outdated.nodes.contains(node) {
            self.outdated.nodes.insert(node.clone());
        }
    }
}
