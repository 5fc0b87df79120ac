//! Runs a search. It tries the ways to book in order, from the way that disturbs no pod to the most
//! disruptive that the flags allow.

use super::making_way::Booked;
use super::packing;
use super::search::Search;
use super::survey::{self, Candidate, PreemptionLevel};
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::calendar::Calendar;

impl Search<'_> {
    /// Tries idle capacity first, and then capacity whose pods may be disturbed. No other reservation moves.
    pub fn run(&self) -> Option<Vec<NodeAllocation>> {
        let mut calendar = Calendar::new(self.now);
        PreemptionLevel::levels(self).into_iter().find_map(|level| self.pack_at(level, &mut calendar))
    }

    /// As [`Self::run`], but it moves other reservations before it disturbs any pod, and again before it gives up.
    pub fn run_with_moves(&self) -> Option<Booked> {
        let mut calendar = Calendar::new(self.now);
        let highest = PreemptionLevel::highest_for(self.reservation);
        for level in PreemptionLevel::levels(self) {
            if let Some(allocations) = self.pack_at(level, &mut calendar) {
                return Some(self.assignment(allocations).into());
            }
            if (level == PreemptionLevel::None || level == highest)
                && let Some(booked) = self.displacing(level, &mut calendar)
            {
                return Some(booked);
            }
        }
        None
    }

    /// Chooses nodes at one preemption level. It first tries to avoid nodes that have maintenance later on.
    pub(super) fn pack_at(
        &self,
        level: PreemptionLevel,
        calendar: &mut Calendar,
    ) -> Option<Vec<NodeAllocation>> {
        if self.should_avoid_maintenance()
            && let Some(allocations) =
                (Self { avoids_maintenance: true, ..self.clone() }).pack(level, calendar)
        {
            return Some(allocations);
        }
        self.pack(level, calendar)
    }

    fn should_avoid_maintenance(&self) -> bool {
        // An edited reservation keeps its nodes, and does not move to avoid maintenance.
        self.preferred.is_empty()
            && !self.reservation.has(Flag::Maint)
            && self.cluster.reservations().any(|entry| entry.reservation.has(Flag::Maint))
    }

    /// It first tries without the new nodes that have a taint which owners might not tolerate, or GPUs that the
    /// reservation would only strand.
    fn pack(&self, level: PreemptionLevel, calendar: &mut Calendar) -> Option<Vec<NodeAllocation>> {
        let mut all = survey::candidates(self, level, calendar);
        if level.evicts() {
            for candidate in &mut all {
                candidate.evictable = survey::evictable(self, candidate, level, calendar);
            }
        }
        let wanted = self.demand.tres();
        let wants_no_gpus = !wanted.is_empty() && !wanted.iter().any(|(tres, _)| tres.is_gpu());
        let is_first_choice = |candidate: &Candidate| {
            let node = &candidate.node_info.node;
            let strands_gpus = wants_no_gpus && !node.gpus.is_empty();
            candidate.preferred.is_some() || (node.special_taint().is_none() && !strands_gpus)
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
