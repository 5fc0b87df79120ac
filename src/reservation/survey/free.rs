//! The least that some pods and holds leave of one node during a search's schedule.

use super::nodes::allocation_on;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::Flag;
use crate::model::reservation::calendar::Calendar;
use crate::model::resource_list::ResourceList;
use crate::parse::time::Time;
use crate::reservation::search::Search;
use crate::scheduling::load::{left, load};

/// The least that these pods and holds leave of the node at any instant of the search's schedule.
pub(super) fn free_throughout(
    search: &Search,
    node_info: &NodeInfo,
    pods: &[TimedPod],
    holds: &[&Hold],
    calendar: &mut Calendar,
) -> ResourceList {
    let capacity = with_missing_gpus(search, node_info, node_info.node.allocatable.clone());
    let mut least = LeastFree { free: capacity.clone(), capacity, pods };
    let mut holds = holds.to_vec();
    if !search.avoids_maintenance && holds.iter().any(|hold| hold.reservation.has(Flag::Maint)) {
        // Maintenance counts only at the first start.
        least.observe_first_start(search, &holds);
        holds.retain(|hold| !hold.reservation.has(Flag::Maint));
    }
    if search.schedule.repeats() {
        least.observe_series(search, &holds, calendar);
    } else {
        least.observe_single_occurrence(search, &holds, calendar);
    }
    least.free
}

/// Adds to `amounts` the GPUs that the node has only just lost and may get back. They count only on a node
/// that the reservation already has.
pub(super) fn with_missing_gpus(
    search: &Search,
    node_info: &NodeInfo,
    mut amounts: ResourceList,
) -> ResourceList {
    if allocation_on(search.preferred, node_info).is_some() {
        for gpu in &node_info.node.gpus {
            let missing = node_info.lasting(&gpu.resource) - node_info.node.allocatable.get(&gpu.resource);
            amounts.add_one(&gpu.resource, missing);
        }
    }
    amounts
}

struct LeastFree<'a> {
    capacity: ResourceList,
    pods: &'a [TimedPod<'a>],
    /// The least that was free at any instant observed so far.
    free: ResourceList,
}

impl LeastFree<'_> {
    /// Counts the instant `at`, when the `active` holds and the pods that have not yet gone share the node.
    fn observe(&mut self, at: Time, active: &[&Hold]) {
        let present = self.pods.iter().filter(|timed| timed.until > at);
        if active.is_empty() && present.clone().next().is_none() {
            return;
        }
        for (resource, capacity) in self.capacity.iter() {
            let free_then = left(capacity, load(resource, present.clone(), active));
            self.free.set(resource, self.free.get(resource).min(free_then));
        }
    }

    fn observe_first_start(&mut self, search: &Search, holds: &[&Hold]) {
        let Some(first) = search.schedule.current(search.now) else { return };
        let start = first.start.max(search.now);
        let open: Vec<_> = holds.iter().copied().filter(|hold| hold.is_open(start)).collect();
        self.observe(start, &open);
    }

    /// Observes each moment at which the search's series is active.
    fn observe_series(&mut self, search: &Search, holds: &[&Hold], calendar: &mut Calendar) {
        // The search's own schedule goes last, so it is also the last entry of any moment that it is active in.
        let own_index = holds.len();
        let schedules: Vec<_> =
            holds.iter().map(|hold| &hold.assignment.schedule).chain([&search.schedule]).collect();
        for moment in &calendar.moments(&schedules).list {
            if let Some((last, others)) = moment.active.split_last()
                && last.index == own_index
            {
                let active: Vec<_> = others.iter().map(|other| holds[other.index]).collect();
                self.observe(moment.at, &active);
            }
        }
    }

    /// Observes the start of the search's only occurrence, and each moment of the holds during that occurrence.
    fn observe_single_occurrence(&mut self, search: &Search, holds: &[&Hold], calendar: &Calendar) {
        let Some(window) = search.schedule.windows(search.now).next() else { return };
        self.observe(window.start.max(search.now), &[]);
        let schedules: Vec<_> = holds.iter().map(|hold| &hold.assignment.schedule).collect();
        for moment in calendar.during(&schedules, window).list {
            let active: Vec<_> = moment.active.iter().map(|active| holds[active.index]).collect();
            self.observe(moment.at, &active);
        }
    }
}
