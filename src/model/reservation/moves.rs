//! A change of a reservation's nodes before its start.

use std::collections::{BTreeMap, BTreeSet};

use super::assignment::Assignment;
use crate::parse::Name;

/// Allocations of one reservation that change their nodes together.
#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub reservation: Name,
    /// The new node for each old one.
    pub nodes: BTreeMap<Name, Name>,
    pub purpose: Purpose,
}

impl Move {
    /// `None` unless the assignment has each of the old nodes, and none of the new ones.
    pub fn applied_to(&self, assignment: &Assignment) -> Option<Assignment> {
        let has = |node: &Name| assignment.allocation_on(node).is_some();
        if !self.nodes.keys().all(has) || self.nodes.values().any(has) {
            return None;
        }
        let mut allocations = assignment.allocations.clone();
        for allocation in &mut allocations {
            if let Some(new) = self.nodes.get(&allocation.node) {
                allocation.node = new.clone();
            }
        }
        allocations.sort_by(|a, b| a.node.cmp(&b.node));
        Some(Assignment { allocations, ..assignment.clone() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    StartWorkload,
    AdmitReservation,
    /// Pods or maintenance would have been in its way.
    ClearStart,
}

/// The moves that the statuses do not show yet.
#[derive(Clone, Debug, Default)]
pub struct Unstored {
    /// By reservation.
    pub moves: BTreeMap<Name, Vec<Move>>,
    /// The reservations that were given vacated room. They must not be stored before the moves are.
    pub successors: BTreeSet<Name>,
}
