//! Runs a search. It tries the ways to book in order, from the one that disturbs no pod to the most
//! disruptive that the flags allow.

use super::packing;
use super::search::Search;
use super::survey::{self, Candidate, PreemptionLevel};
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::{Flag, Reservation};

impl Search<'_> {
    /// Tries idle capacity first, and then capacity whose pods may be disturbed. At each level, it first
    /// tries to avoid nodes that have maintenance later on.
    pub fn run(&self) -> Option<Vec<NodeAllocation>> {
        let mut calendar = Calendar::new(self.now);
        let is_maint = |reservation: &Reservation| reservation.has(Flag::Maint);
        // An edited reservation keeps its nodes, and does not move to avoid maintenance.
        let may_avoid = self.preferred.is_empty()
            && !is_maint(self.reservation)
            && self.cluster.reservations().any(|entry| is_maint(&entry.reservation));
        let avoiding = may_avoid.then(|| Self { avoids_maintenance: true, ..self.clone() });
        PreemptionLevel::levels(self).into_iter().find_map(|level| {
            avoiding.iter().chain([self]).find_map(|search| search.pack(level, &mut calendar))
        })
    }

    /// Chooses nodes at one preemption level. It first tries without the nodes that have a taint which owners
    /// might not tolerate.
    fn pack(&self, level: PreemptionLevel, calendar: &mut Calendar) -> Option<Vec<NodeAllocation>> {
        let mut all = survey::candidates(self, level, calendar);
        let is_plain = |candidate: &Candidate| {
            candidate.preferred.is_some() || candidate.node_info.node.special_taint().is_none()
        };
        if !self.demand.takes_every_node() && !all.iter().all(is_plain) {
            let mut plain: Vec<_> = all.iter().filter(|candidate| is_plain(candidate)).cloned().collect();
            if let Ok(allocations) = packing::pack(self, &mut plain) {
                return Some(allocations);
            }
        }
        packing::pack(self, &mut all).ok()
    }
}
