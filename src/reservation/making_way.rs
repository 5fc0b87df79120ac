//! Finds room for a reservation by moving others that have not started.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::search::Search;
use super::survey::{self, PreemptionLevel};
use crate::model::cluster::Cluster;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::moves::{Move, Purpose};
use crate::scheduling::floating::allocation::Floating;
use crate::scheduling::floating::{HoldKey, Rehearsal, Respect};

/// How many choices of nodes are tried. Each leaves out the holds that earlier choices could not move.
const ROUNDS: usize = 6;

/// A reservation's assignment, and the moves of other reservations that must come first.
#[derive(Clone, Debug)]
pub struct Booked {
    pub assignment: Assignment,
    pub moves: Vec<Move>,
}

impl From<Assignment> for Booked {
    fn from(assignment: Assignment) -> Self {
        Self { assignment, moves: Vec::new() }
    }
}

impl<'a> Search<'a> {
    /// Room at one preemption level that other reservations would have to leave.
    pub(super) fn displacing(&self, level: PreemptionLevel, calendar: &mut Calendar) -> Option<Booked> {
        if !self.may_gain_from_moves(level) {
            return None;
        }
        let mut staying = BTreeSet::new();
        for _ in 0..ROUNDS {
            let displaces = |node_info: &NodeInfo, hold: &Hold| {
                let key = HoldKey::of(node_info, hold);
                Floating::new(self.cluster, node_info, hold, self.now).is_some() && !staying.contains(&key)
            };
            let allocations = Search { displaces: &displaces, ..self.clone() }.pack_at(level, calendar)?;
            let assignment = self.assignment(allocations);
            let Rehearsal { cluster, moves, blocked, .. } = self.make_way_for(&assignment, &staying);
            let after = Search { cluster: &cluster, ..self.clone() };
            if assignment.allocations.iter().all(|allocation| after.has_room_for(allocation, level, calendar))
            {
                return Some(Booked { assignment, moves });
            }
            if blocked.is_empty() {
                return None;
            }
            staying.extend(blocked.into_iter().map(|(key, _)| key));
        }
        None
    }

    /// Moves the reservations that an edit would let the running owners stay in the way of. Returns the cluster after
    /// those moves, in which the edit is not made yet.
    pub(super) fn make_way_for_owners(&self) -> (Cow<'a, Cluster>, Vec<Move>) {
        let name = &self.reservation.name;
        let mut cluster = Cow::Borrowed(self.cluster);
        if !self.cluster.may_take_vacated_room(name) || survey::owners_in_the_way(self).is_none() {
            return (cluster, Vec::new());
        }
        let has_owners = |allocation: &&NodeAllocation| {
            let mut pods =
                self.cluster.node_info(&allocation.node).into_iter().flat_map(NodeInfo::present_pods);
            pods.any(|pod| pod.inside.as_ref() == Some(name))
        };
        let in_use = self.assignment(self.preferred.iter().filter(has_owners).cloned().collect());
        let moves = self.make_way_for(&in_use, &BTreeSet::new()).moves;
        for change in &moves {
            cluster.to_mut().begin_move(change, self.now);
        }
        (cluster, moves)
    }

    /// Moves do not change how many GPUs are free at the start, unless it may use only some of the nodes.
    fn may_gain_from_moves(&self, level: PreemptionLevel) -> bool {
        let name = &self.reservation.name;
        let is_floating = |node_info: &NodeInfo, hold: &Hold| {
            Floating::new(self.cluster, node_info, hold, self.now).is_some()
        };
        let has_floating =
            |node_info: &NodeInfo| self.holds_of_others(node_info).any(|hold| is_floating(node_info, hold));
        level != PreemptionLevel::Everything
            && self.cluster.may_take_vacated_room(name)
            && self.cluster.held_nodes().any(has_floating)
            && survey::may_have_enough_gpus(self, &survey::suitable_nodes(self), level)
    }

    /// Gives the reservation this assignment, and moves the holds that are then short on its nodes.
    fn make_way_for(&self, assignment: &Assignment, staying: &BTreeSet<HoldKey>) -> Rehearsal<'a> {
        let name = &self.reservation.name;
        let mut rehearsal = Rehearsal::new(self.cluster, Purpose::AdmitReservation, Respect::Turns, self.now);
        // What an edit gives up stays held until the edit is stored, which is after the moves.
        rehearsal.cleared.extend(self.preferred.iter().map(|allocation| allocation.node.clone()));
        let entry = ReservationInfo {
            reservation: Arc::new(self.reservation.clone()),
            assignment: Some(Arc::new(assignment.clone())),
        };
        rehearsal.cluster.to_mut().set_reservation(name, Some(entry), self.now);
        for allocation in &assignment.allocations {
            let mut calendar = Calendar::new(self.now);
            let before = Search { cluster: &rehearsal.cluster, ..self.clone() };
            if !before.has_room_for(allocation, PreemptionLevel::None, &mut calendar) {
                rehearsal
                    .clear(&allocation.node, &[], |key| key.reservation == *name || staying.contains(key));
            }
        }
        rehearsal
    }

    fn has_room_for(
        &self,
        allocation: &NodeAllocation,
        level: PreemptionLevel,
        calendar: &mut Calendar,
    ) -> bool {
        let node_info = self.cluster.node_info(&allocation.node);
        node_info.is_some_and(|node_info| {
            survey::survey(self, node_info, level, calendar).free.covers(&allocation.amounts)
        })
    }
}
