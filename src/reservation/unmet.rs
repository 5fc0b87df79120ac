//! Says why a reservation cannot be booked, and when it could be.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use super::packing::{Short, pack};
use super::search::Search;
use super::survey::{self, PreemptionLevel};
use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::reservation::Reservation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::demand::{Amount, Hosts};
use crate::parse::time::{self, NEVER, Time};
use crate::parse::{Name, listed, tres};

/// How many occurrences of a series are looked at, at most.
const OCCURRENCES: usize = 400;

/// The `tries` for the start that a message suggests. They are few, so that `kubectl apply` and other
/// bookings do not wait long.
const QUICK_TRIES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    pub reason: &'static str,
    pub message: String,
}

impl Unmet {
    const BUSY: &str = "NodesBusy";

    /// Whether the nodes could do it at another time.
    pub fn is_about_time(&self) -> bool {
        self.reason == Self::BUSY
    }
}

/// Says why a search failed: either even empty nodes would not be enough, or other bookings and pods are in
/// the way.
pub fn explain(search: &Search) -> Unmet {
    let mut calendar = Calendar::new(search.now);
    let mut attempt = |level| pack(search, &mut survey::candidates(search, level, &mut calendar)).err();
    if let Some(short) = attempt(PreemptionLevel::Everything) {
        return beyond_the_cluster(search, &short);
    }
    let level = PreemptionLevel::most(search.reservation);
    let mut message =
        attempt(level).map_or_else(String::new, |short| counted(search, &short, "free at that time"));
    let (mut reservations, mut pods) = (BTreeSet::new(), 0);
    let start = search.schedule.current(search.now).map_or(search.now, |window| window.start.max(search.now));
    for node_info in survey::suitable(search) {
        for hold in node_info.holds().iter().filter(|hold| hold.reservation.name != search.reservation.name) {
            let moments = calendar.moments(&[&hold.assignment.schedule, &search.schedule]);
            reservations.extend(
                moments.list.iter().any(|moment| moment.active.len() == 2).then_some(&hold.reservation.name),
            );
        }
        let timed_pods = search.cluster.timed_pods(node_info, search.now);
        pods += timed_pods
            .filter(|timed| {
                timed.is_ordinary()
                    && timed.until > start
                    && !level.overlooks(search.cluster, timed, search.now)
            })
            .count();
    }
    if !reservations.is_empty() {
        let _ = write!(message, "; it overlaps reservation {}", listed(reservations));
    }
    if pods > 0 {
        let _ = write!(
            message,
            "; {pods} running pod(s) will not be gone by the start (see the flags IgnoreJobs and Preempt)"
        );
    }
    Unmet { reason: Unmet::BUSY, message }
}

fn counted(search: &Search, short: &Short, state: &str) -> String {
    let demand = search.demand;
    let with_cpu_and_memory = if short.found > 0 && demand.gives("gpu") && !demand.gives("cpu") {
        " with their share of CPU and memory"
    } else {
        ""
    };
    match (&short.tres, &demand.amount) {
        (Some(tres), _) => {
            let (wanted, found) = (tres::show(&tres.name, short.wanted), tres::show(&tres.name, short.found));
            let nodes = demand.node_count.map(|count| format!(" on {count} node(s)")).unwrap_or_default();
            let riders = if demand.tres().len() > 1 { " with the rest of tres" } else { with_cpu_and_memory };
            let one_type =
                if short.found > 0 && tres.is_gpu() && tres.kind.is_none() { " of one type" } else { "" };
            format!("it needs {wanted} {tres}{nodes}, but only {found}{one_type} are {state}{riders}")
        }
        (None, Amount::PerNode(list)) => {
            let each = listed(
                list.iter().map(|(tres, amount)| format!("{} {tres}", tres::show(&tres.name, *amount))),
            );
            format!(
                "it needs {} node(s) with {each} each, but only {} are {state}{with_cpu_and_memory}",
                short.wanted, short.found
            )
        }
        (None, _) => format!("it needs {} whole node(s), but only {} are {state}", short.wanted, short.found),
    }
}

/// Explains a demand that the nodes could not meet even if they were empty.
fn beyond_the_cluster(search: &Search, short: &Short) -> Unmet {
    let cluster = search.cluster;
    let mut message = counted(search, short, "among the nodes that it may use");
    if search.demand.narrows()
        && !cluster.node_infos().any(|node_info| cluster.may_book(search.demand, &node_info.node))
    {
        message = "no node matches its nodes, nodeSelector, features and partition together".into();
    }
    if let Hosts::Named(names) = &search.demand.hosts {
        for (health, state) in [
            (Health::Absent, "not in the cluster"),
            (Health::NotReady, "not ready"),
            (Health::Cordoned, "cordoned"),
        ] {
            let is_so = |name: &&Name| {
                cluster.node_info(name).map_or(Health::Absent, |node_info| node_info.node.health) == health
            };
            if names.iter().any(|name| is_so(&name)) {
                let _ = write!(message, "; {state}: {}", listed(names.iter().filter(is_so)));
            }
        }
    }
    if search.demand.gives("gpu") {
        let _ = write!(message, "; the cluster's GPU types: {}", cluster.gpu_types());
    }
    Unmet { reason: "NotEnoughResources", message }
}

/// A later start at which the reservation could be booked as things stand.
///
/// The time ahead is cut into stretches, wherever the set of bookings that it would overlap changes. The
/// first `tries` stretches are all tried, so an answer among them is the earliest. After those, the steps
/// double.
pub fn earliest_start(cluster: &Cluster, reservation: &Reservation, now: Time, tries: usize) -> Option<Time> {
    let search = Search::new(cluster, reservation, None, now);
    let from = search.schedule.start.max(now);
    let length =
        search.schedule.current(now).map_or(0, |window| window.released.saturating_sub(window.start));
    let node_infos = survey::suitable(&search);
    let holds = node_infos.iter().flat_map(|node_info| node_info.holds());
    let schedules: BTreeMap<_, _> =
        holds.map(|hold| (&hold.reservation.name, &hold.assignment.schedule)).collect();
    let mut ends: BTreeSet<_> = node_infos
        .iter()
        .flat_map(|node_info| cluster.timed_pods(node_info, now))
        .map(|timed| timed.until)
        .collect();
    let mut turns = BTreeSet::new();
    for window in schedules.values().flat_map(|schedule| schedule.windows(from).take(tries.min(OCCURRENCES)))
    {
        ends.insert(window.released);
        turns.extend([window.start.saturating_sub(length).saturating_add(1), window.released]);
    }
    // Between two `turns` the reservation overlaps the same bookings and ever fewer pods. So within a stretch
    // a later start is never worse, and a binary search finds the earliest.
    let ends: Vec<_> = ends.range(from + 1..NEVER).copied().collect();
    let stretches: Vec<_> = ends.chunk_by(|&a, &b| turns.range(a + 1..=b).next().is_none()).collect();
    let (level, mut calendar) = (PreemptionLevel::most(reservation), Calendar::new(now));
    let mut fits = |start| {
        let later = Search { schedule: Arc::new(search.schedule.starting_at(start)), ..search.clone() };
        survey::may_suffice(&later, &node_infos, level)
            && pack(&later, &mut survey::candidates(&later, level, &mut calendar)).is_ok()
    };
    let steps = std::iter::successors(Some(0), |&at| Some(if at < tries { at + 1 } else { at * 2 }));
    let tried = steps.take_while(|&at| at + 1 < stretches.len()).chain(stretches.len().checked_sub(1));
    let stretch =
        tried.map(|at| stretches[at]).find(|stretch| stretch.last().is_some_and(|&last| fits(last)))?;
    stretch.get(stretch.partition_point(|&start| !fits(start))).copied()
}

/// What comes before the earliest start in a message.
pub const COULD_START: &str = "; it could start at ";

/// Adds to the message when the reservation could start, if another time would help.
pub fn with_earliest_start(
    cluster: &Cluster,
    reservation: &Reservation,
    mut unmet: Unmet,
    now: Time,
) -> Unmet {
    if unmet.is_about_time() {
        unmet.message += &match earliest_start(cluster, reservation, now, QUICK_TRIES) {
            Some(start) => format!("{COULD_START}{}", time::show(start)),
            None => "; no later start can be promised, as what is in the way has no end".into(),
        };
    }
    unmet
}
