//! Moves a reservation's allocations to other nodes, so that no crash can leave it without its room.
//!
//! A new leader knows only the stored status, which may have the old nodes or the new ones. So the reservation holds
//! both until its status shows the move. Its holds on the old nodes are *vacated* meanwhile.

use std::sync::Arc;

use super::Cluster;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::moves::Move;
use crate::parse::Name;
use crate::parse::time::Time;

impl Cluster {
    /// Moves the allocations, and keeps the old nodes held. A move that no longer fits its reservation is left out.
    pub fn begin_move(&mut self, change: &Move, now: Time) {
        let name = &change.reservation;
        let Some(entry) = self.reservation(name).cloned() else { return };
        let Some(old) = &entry.assignment else { return };
        let Some(new) = change.applied_to(old) else { return };
        let vacated = Hold { is_vacated: true, ..Hold::new(&entry.reservation, old) };
        self.set_reservation(name, Some(ReservationInfo { assignment: Some(Arc::new(new)), ..entry }), now);
        let mut calendar = Calendar::new(now);
        for node in change.nodes.keys() {
            self.edit_node(node, |node_info| node_info.set_hold(name, Some(vacated.clone()), &mut calendar));
        }
        self.unstored.moves.entry(name.clone()).or_default().push(change.clone());
    }

    /// Gives up the nodes that the reservation has moved from.
    pub fn end_moves(&mut self, name: &Name, now: Time) {
        let Some(moves) = self.unstored.moves.remove(name) else { return };
        let mut calendar = Calendar::new(now);
        for node in moves.iter().flat_map(|change| change.nodes.keys()) {
            let hold = self.node_info(node).and_then(|node_info| node_info.hold(name));
            if hold.is_some_and(|hold| hold.is_vacated) {
                self.edit_node(node, |node_info| node_info.set_hold(name, None, &mut calendar));
                self.requeue_on(node);
            }
        }
        let mut successors = std::mem::take(&mut self.unstored.successors);
        successors.retain(|successor| self.has_vacated_room(successor));
        self.unstored.successors = successors;
    }

    /// Call it when a reservation has a new assignment, which may count on room that others have vacated.
    pub fn await_moves_off_nodes_of(&mut self, name: &Name) {
        if self.may_take_vacated_room(name) && self.has_vacated_room(name) {
            self.unstored.successors.insert(name.clone());
        }
    }

    /// A reservation that is moving itself may not, as two such could each wait for the other to be stored.
    pub fn may_take_vacated_room(&self, name: &str) -> bool {
        !self.unstored.moves.contains_key(name)
    }

    /// Whether the reservation's status must wait until the moves of others are stored.
    pub fn awaits_moves(&self, name: &str) -> bool {
        self.unstored.successors.contains(name)
    }

    pub fn unstored_moves(&self, name: &str) -> &[Move] {
        self.unstored.moves.get(name).map_or(&[], Vec::as_slice)
    }

    /// The reservations whose moves are not stored yet.
    pub fn moving(&self) -> impl Iterator<Item = &Name> {
        self.unstored.moves.keys()
    }

    /// The cluster as it will be once every move is stored.
    pub fn with_moves_stored(mut self, now: Time) -> Self {
        let moving: Vec<_> = self.moving().cloned().collect();
        for name in moving {
            self.end_moves(&name, now);
        }
        self
    }

    fn has_vacated_room(&self, name: &str) -> bool {
        let assignment = self.reservation(name).and_then(|entry| entry.assignment.as_deref());
        assignment.is_some_and(|assignment| self.nodes_of(assignment).any(NodeInfo::has_vacated_hold))
    }
}
