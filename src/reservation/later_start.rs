//! Finds a later start at which a reservation could be booked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::packing::pack;
use super::search::Search;
use super::survey::{self, PreemptionLevel};
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::Gpu;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::Reservation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::demand::Amount;
use crate::model::reservation::schedule::Schedule;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::load::{left, load};

/// How many occurrences of a series are looked at, at most.
const OCCURRENCES: usize = 400;

/// A later start at which the reservation could be booked as things stand.
///
/// The time ahead is cut into stretches, wherever the set of holds that the reservation would overlap changes.
/// The first `tries` stretches are all tried, so an answer among them is the earliest. After those, the steps
/// double.
pub fn earliest_start(cluster: &Cluster, reservation: &Reservation, now: Time, tries: usize) -> Option<Time> {
    let search = Search::new(cluster, reservation, None, now);
    earliest_start_of(&search, tries, |start| search.schedule.starting_at(start))
}

/// `schedule_from` gives the schedule that the reservation would have with a later start.
pub(super) fn earliest_start_of(
    search: &Search,
    tries: usize,
    schedule_from: impl Fn(Time) -> Schedule,
) -> Option<Time> {
    let Search { reservation, now, .. } = *search;
    let node_infos = survey::suitable_nodes(search);
    let timeline = Timeline::new(search, &node_infos, tries.min(OCCURRENCES));
    let stretches = timeline.stretches();
    let level = PreemptionLevel::highest_for(reservation);
    let mut calendar = Calendar::new(now);
    let mut fits = |start| {
        let later = Search { schedule: Arc::new(schedule_from(start)), ..search.clone() };
        has_enough_gpus_at_start(&later, &node_infos, level)
            && pack(&later, &mut survey::candidates(&later, level, &mut calendar)).is_ok()
    };
    for index in indexes_to_try(stretches.len(), tries) {
        // Within a stretch the reservation overlaps the same holds and ever fewer pods. So a later start is never
        // worse, and a binary search finds the earliest.
        let stretch = stretches[index];
        if stretch.last().is_some_and(|&last| fits(last)) {
            let earliest = stretch.partition_point(|&start| !fits(start));
            return stretch.get(earliest).copied();
        }
    }
    None
}

/// Every index up to `tries`, then doubling ones, and the last. Of 20 with 3 tries: 0, 1, 2, 3, 6, 12 and 19.
fn indexes_to_try(count: usize, tries: usize) -> impl Iterator<Item = usize> {
    let next = move |&index: &usize| Some(if index < tries { index + 1 } else { index * 2 });
    let before_last = std::iter::successors(Some(0), next).take_while(move |&index| index + 1 < count);
    before_last.chain(count.checked_sub(1))
}

/// The times ahead at which a search's answer may change.
struct Timeline {
    /// The starts that are worth trying, in order: the times at which a pod goes or a hold is released.
    starts: Vec<Time>,
    /// The starts from which the reservation would begin or cease to overlap an occurrence of a hold.
    overlap_changes: BTreeSet<Time>,
}

impl Timeline {
    /// Looks at so many `occurrences` of each hold on the nodes.
    fn new(search: &Search, node_infos: &[&NodeInfo], occurrences: usize) -> Self {
        let now = search.now;
        let from = search.schedule.start.max(now);
        let length =
            search.schedule.current(now).map_or(0, |window| window.released.saturating_sub(window.start));
        let holds = node_infos.iter().flat_map(|node_info| node_info.holds());
        let schedules: BTreeMap<_, _> =
            holds.map(|hold| (&hold.reservation.name, &hold.assignment.schedule)).collect();
        let pods = node_infos.iter().flat_map(|node_info| search.cluster.timed_pods(node_info, now));
        let mut ends: BTreeSet<_> = pods.map(|timed| timed.until).collect();
        let mut overlap_changes = BTreeSet::new();
        for schedule in schedules.values() {
            for window in schedule.windows(from).take(occurrences) {
                ends.insert(window.released);
                let first_overlapping_start = window.start.saturating_sub(length).saturating_add(1);
                overlap_changes.insert(first_overlapping_start);
                overlap_changes.insert(window.released);
            }
        }
        Self { starts: ends.range(from + 1..NEVER).copied().collect(), overlap_changes }
    }

    /// The starts, in runs that overlap the same holds.
    fn stretches(&self) -> Vec<&[Time]> {
        let overlap_alike =
            |&earlier: &Time, &later: &Time| self.overlap_changes.range(earlier + 1..=later).next().is_none();
        self.starts.chunk_by(overlap_alike).collect()
    }
}

/// A quick test of whether enough GPUs are free at the very start. If it says no, a full search would fail
/// too.
fn has_enough_gpus_at_start(search: &Search, node_infos: &[&NodeInfo], level: PreemptionLevel) -> bool {
    let Some(window) = search.schedule.current(search.now) else { return false };
    let demand = search.demand;
    let gpu_entries = demand.tres().iter().filter(|(tres, _)| tres.is_gpu());
    let mut wanted = i128::from(gpu_entries.map(|&(_, count)| count).fold(0, i64::saturating_add));
    if matches!(demand.amount, Amount::PerNode(_)) {
        wanted *= demand.node_count.unwrap_or(1) as i128;
    }
    let free: i128 =
        node_infos.iter().map(|node_info| free_gpus_at(search, node_info, level, window.start)).sum();
    free >= wanted
}

fn free_gpus_at(search: &Search, node_info: &NodeInfo, level: PreemptionLevel, at: Time) -> i128 {
    let name = &search.reservation.name;
    let hold_takes_room = |hold: &&Hold| {
        level != PreemptionLevel::Everything && hold.reservation.name != *name && hold.is_open(at)
    };
    let pod_takes_room = |timed: &TimedPod| {
        timed.until > at && !level.ignores(search.cluster, &timed.as_of(at), search.now) && !timed.is_in(name)
    };
    let holds: Vec<_> = node_info.holds().iter().filter(hold_takes_room).collect();
    let pods: Vec<_> = search.cluster.timed_pods(node_info, search.now).filter(pod_takes_room).collect();
    let free = |gpu: &Gpu| left(node_info.lasting(&gpu.resource), load(&gpu.resource, pods.iter(), &holds));
    node_info.node.gpus.iter().map(|gpu| i128::from(free(gpu))).sum()
}
