//! Says why a reservation cannot be booked, and when it could be.

use std::collections::BTreeSet;
use std::fmt::Write;

pub use super::later_start::{Disturbing, earliest_start};
use super::objection::{Objection, Shortage};
use super::packing::pack;
use super::search::Search;
use super::survey::{self, PreemptionLevel};
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::Reservation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::demand::{Amount, Hosts};
use crate::parse::time::{self, Time};
use crate::parse::{Name, listed, tres};
use crate::scheduling::topology::constraint::Constraint;

/// Why a reservation's present spec could not be booked, as the reason and the message of a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    pub reason: &'static str,
    pub message: String,
}

impl From<Objection> for Unmet {
    fn from(objection: Objection) -> Self {
        Self { reason: objection.reason(), message: objection.to_string() }
    }
}

/// Says why a search failed: either even empty nodes would not be enough, or other reservations and pods are in
/// the way.
pub fn explain(search: &Search) -> Objection {
    let mut calendar = Calendar::new(search.now);
    if let Some(shortage) = shortage_at(search, PreemptionLevel::Everything, &mut calendar) {
        return not_enough_resources(search, &shortage);
    }
    let level = PreemptionLevel::highest_for(search.reservation);
    let shortage = shortage_at(search, level, &mut calendar);
    let mut message = match &shortage {
        Some(shortage) => describe(search, shortage, "free at that time"),
        None => String::new(),
    };
    let node_infos = survey::suitable_nodes(search);
    let reservations = overlapping_reservations(search, &node_infos, &mut calendar);
    if !reservations.is_empty() {
        let _ = write!(message, "; it overlaps reservation {}", listed(reservations));
    }
    let pods = count_pods_in_the_way(search, &node_infos, level);
    if pods > 0 {
        let _ = write!(message, "; {pods} running pod(s) will not be gone by the start");
        // The maker of a GpuBooking could not follow the advice.
        if search.reservation.grant.is_none() {
            message += " (see the flags IgnoreJobs and Preempt)";
        }
    }
    Objection::Busy { shortage, message }
}

fn shortage_at(search: &Search, level: PreemptionLevel, calendar: &mut Calendar) -> Option<Shortage> {
    let mut candidates = survey::candidates(search, level, calendar);
    pack(search, &mut candidates).err()
}

/// The other reservations that hold any of these nodes at some time in the search's schedule.
fn overlapping_reservations<'a>(
    search: &Search,
    node_infos: &[&'a NodeInfo],
    calendar: &mut Calendar,
) -> BTreeSet<&'a Name> {
    let mut names = BTreeSet::new();
    for hold in node_infos.iter().flat_map(|node_info| node_info.holds()) {
        if hold.reservation.name == search.reservation.name {
            continue;
        }
        let moments = calendar.moments(&[&hold.assignment.schedule, &search.schedule]);
        let are_ever_both_active = moments.list.iter().any(|moment| moment.active.len() == 2);
        if are_ever_both_active {
            names.insert(&hold.reservation.name);
        }
    }
    names
}

/// Counts the ordinary pods on these nodes that outlast the start, and that `level` does not ignore.
fn count_pods_in_the_way(search: &Search, node_infos: &[&NodeInfo], level: PreemptionLevel) -> usize {
    let Search { cluster, now, .. } = *search;
    let start = search.schedule.current(now).map_or(now, |window| window.start.max(now));
    let is_in_the_way =
        |timed: &TimedPod| timed.is_ordinary() && timed.until > start && !level.ignores(cluster, timed, now);
    node_infos.iter().flat_map(|node_info| cluster.timed_pods(node_info, now)).filter(is_in_the_way).count()
}

/// A sentence such as "it needs 8 gpu, but only 4 of one type are free at that time". `state` is what follows "are".
fn describe(search: &Search, shortage: &Shortage, state: &str) -> String {
    let demand = search.demand;
    let level = search.constraint.level_name(search.cluster);
    let state = match search.constraint {
        Constraint::None => state.into(),
        Constraint::Within { .. } => format!("{state} in any one {level}"),
        Constraint::Segments { size, .. } => {
            format!("{state} in segments of {size} nodes that each share one {level}")
        }
    };
    let Shortage { wanted, found, .. } = *shortage;
    let with_cpu_and_memory = if found > 0 && demand.gives("gpu") && !demand.gives("cpu") {
        " with their share of CPU and memory"
    } else {
        ""
    };
    if let Some(tres) = &shortage.tres {
        let one_type = if found > 0 && tres.is_gpu() && tres.kind.is_none() { " of one type" } else { "" };
        let wanted = tres::show(&tres.name, wanted);
        let found = tres::show(&tres.name, found);
        let nodes = demand.node_count.map(|count| format!(" on {count} node(s)")).unwrap_or_default();
        let with_more = if demand.tres().len() > 1 { " with the rest of tres" } else { with_cpu_and_memory };
        return format!("it needs {wanted} {tres}{nodes}, but only {found}{one_type} are {state}{with_more}");
    }
    if let Amount::PerNode(list) = &demand.amount {
        let each =
            listed(list.iter().map(|(tres, amount)| format!("{} {tres}", tres::show(&tres.name, *amount))));
        return format!(
            "it needs {wanted} node(s) with {each} each, but only {found} are {state}{with_cpu_and_memory}"
        );
    }
    format!("it needs {wanted} whole node(s), but only {found} are {state}")
}

/// Explains a demand that the nodes could not meet even if they were empty.
fn not_enough_resources(search: &Search, shortage: &Shortage) -> Objection {
    let Search { cluster, demand, .. } = *search;
    let matches_no_node =
        demand.narrows() && !cluster.node_infos().any(|node_info| cluster.may_book(demand, &node_info.node));
    let mut message = if matches_no_node {
        "no node matches its nodes, nodeSelector, features and partition together".into()
    } else {
        describe(search, shortage, "among the nodes that it may use")
    };
    if let Hosts::Named(names) = &demand.hosts {
        let health_of = |name: &Name| cluster.node_info(name).map_or(Health::Absent, |info| info.node.health);
        for (health, state) in [
            (Health::Absent, "not in the cluster"),
            (Health::NotReady, "not ready"),
            (Health::Cordoned, "cordoned"),
        ] {
            let affected: Vec<_> = names.iter().filter(|name| health_of(name) == health).collect();
            if !affected.is_empty() {
                let _ = write!(message, "; {state}: {}", listed(affected));
            }
        }
    }
    if demand.gives("gpu") {
        let _ = write!(message, "; the cluster's GPU types: {}", cluster.gpu_types());
    }
    Objection::TooLarge { shortage: Some(shortage.clone()), message }
}

/// The objection as a condition has it, with when the reservation could start if another time would help.
pub fn with_earliest_start(
    cluster: &Cluster,
    reservation: &Reservation,
    objection: Objection,
    now: Time,
) -> Unmet {
    let is_busy = matches!(objection, Objection::Busy { .. });
    let mut unmet = Unmet::from(objection);
    if is_busy {
        unmet.message += &could_start(earliest_start(cluster, reservation, Disturbing::Allowed, now));
    }
    unmet
}

/// The end of a message about a reservation that finds no room at its time.
pub fn could_start(later: Option<Time>) -> String {
    match later {
        Some(start) => format!("; it could start at {}", time::show(start)),
        None => "; no later start can be promised, as what is in the way has no end".into(),
    }
}
