//! Runs a search. It tries the ways to book in order, from the way that disturbs no pod to the most
//! disruptive that the flags allow.

use super::packing;
use super::search::Search;
use super::survey::{self, Candidate, PreemptionLevel};
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::calendar::Calendar;

impl Search<'_> {
    /// Tries idle capacity first, and then capacity whose pods may be disturbed. At each level, it first
    /// tries to avoid nodes that have maintenance later on.
    pub fn run(&self) -> Option<Vec<NodeAllocation>> {
        let mut calendar = Calendar::new(self.now);
        let avoiding_maintenance =
            self.should_avoid_maintenance().then(|| Self { avoids_maintenance: true, ..self.clone() });
        for level in PreemptionLevel::levels(self) {
            if let Some(search) = &avoiding_maintenance
                && let Some(allocations) = search.pack(level, &mut calendar)
            {
                return Some(allocations);
            }
            if let Some(allocations) = self.pack(level, &mut calendar) {
                return Some(allocations);
            }
        }
        None
    }

    fn should_avoid_maintenance(&self) -> bool {
        // An edited reservation keeps its nodes, and does not move to avoid maintenance.
        self.preferred.is_empty()
            && !self.reservation.has(Flag::Maint)
            && self.cluster.reservations().any(|entry| entry.reservation.has(Flag::Maint))
    }

    /// Chooses nodes at one preemption level. It first tries without the new nodes that have a taint which owners
    /// might not tolerate.
    fn pack(&self, level: PreemptionLevel, calendar: &mut Calendar) -> Option<Vec<NodeAllocation>> {
        let mut all = survey::candidates(self, level, calendar);
        if level.evicts() {
            for candidate in &mut all {
                candidate.evictable = survey::evictable(self, candidate, level, calendar);
            }
        }
        let is_first_choice = |candidate: &Candidate| {
            candidate.preferred.is_some() || candidate.node_info.node.special_taint().is_none()
        };
        if !self.demand.takes_every_node() && !all.iter().all(is_first_choice) {
            let mut first_choices: Vec<_> =
                all.iter().filter(|candidate| is_first_choice(candidate)).cloned().collect();
            if let Ok(allocations) = packing::pack(self, &mut first_choices) {
                return Some(allocations);
            }
        }
        packing::pack(self, &mut all).ok()
    }
}
