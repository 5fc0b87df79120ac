//! Finds a later start at which a reservation could be booked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::packing::pack;
use super::search::Search;
use super::survey::{self, PreemptionLevel};
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::Reservation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::schedule::Schedule;
use crate::parse::time::{NEVER, Time};

/// So many stretches of time are tried one by one, and so many occurrences of each series are looked at.
const TRIES: usize = 32;

/// Whether a start counts at which pods would be evicted or waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Disturbing {
    /// As far as the reservation's flags allow.
    Allowed,
    Nobody,
}

/// A later start at which the reservation could be booked as things stand.
///
/// The time ahead is cut into stretches, wherever the set of holds that the reservation would overlap changes.
/// The first [`TRIES`] stretches are all tried, so an answer among them is the earliest. After those, the steps
/// double.
pub fn earliest_start(
    cluster: &Cluster,
    reservation: &Reservation,
    disturbing: Disturbing,
    now: Time,
) -> Option<Time> {
    let search = Search::new(cluster, reservation, None, now);
    let level = match disturbing {
        Disturbing::Allowed => PreemptionLevel::highest_for(reservation),
        Disturbing::Nobody => PreemptionLevel::None,
    };
    earliest_start_of(&search, level, |start| search.schedule.starting_at(start))
}

/// `schedule_from` gives the schedule that the reservation would have with a later start.
pub(super) fn earliest_start_of(
    search: &Search,
    level: PreemptionLevel,
    schedule_from: impl Fn(Time) -> Schedule,
) -> Option<Time> {
    let node_infos = survey::suitable_nodes(search);
    let timeline = Timeline::new(search, &node_infos);
    let stretches = timeline.stretches();
    let mut calendar = Calendar::new(search.now);
    let mut fits = |start| {
        let later = Search { schedule: Arc::new(schedule_from(start)), ..search.clone() };
        survey::may_have_enough_gpus(&later, &node_infos, level)
            && (pack(&later, &mut survey::candidates(&later, level, &mut calendar)).is_ok()
                || later.displacing(level, &mut calendar).is_some())
    };
    for index in indexes_to_try(stretches.len(), TRIES) {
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
    fn new(search: &Search, node_infos: &[&NodeInfo]) -> Self {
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
            for window in schedule.windows(from).take(TRIES) {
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
