//! A reservation's phase and conditions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::condition::ConditionValue;
use crate::api::reservation::Phase;
use crate::model::cluster::Cluster;
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::schedule::Window;
use crate::model::reservation::{Flag, Reservation};
use crate::parse::time::{self, Time};
use crate::parse::{duration, listed, tres};
use crate::reservation::homes::Homes;
use crate::reservation::unmet::Unmet;
use crate::reservation::{maintenance, repair};
use crate::scheduling::load::{excess, left, load};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assessment {
    pub phase: Phase,
    pub window: Option<Window>,
    pub booked: ConditionValue,
    pub ready: ConditionValue,
    /// The condition that names the maintenance which overlaps the reservation, if any does.
    pub maintenance: Option<ConditionValue>,
}

impl Assessment {
    /// Whether the two differ only in the wording or the numbers of their messages.
    pub fn is_like(&self, other: &Self) -> bool {
        self.phase == other.phase
            && self.window == other.window
            && self.booked.reason == other.booked.reason
            && self.ready.reason == other.ready.reason
            && self.maintenance.is_some() == other.maintenance.is_some()
    }
}

/// Works out a reservation's phase and conditions. If its present spec could not be booked, `unmet` says why.
pub fn assess(cluster: &Cluster, entry: &ReservationInfo, unmet: Option<&Unmet>, now: Time) -> Assessment {
    let Some(assignment) = &entry.assignment else { return assess_unassigned(entry, unmet, now) };
    let booked = match unmet {
        Some(unmet) => {
            ConditionValue::no("EditNotMet", format!("the earlier booking stands, since {}", unmet.message))
        }
        None => ConditionValue::yes("Booked", format!("booked on {} node(s)", assignment.allocations.len())),
    };
    let Some(window) = assignment.schedule.current(now) else {
        return assess_completed(assignment, booked, now);
    };
    let phase = if window.is_open(now) { Phase::Active } else { Phase::Scheduled };
    let reservation = &entry.reservation;
    let clashes = if reservation.has(Flag::Maint) {
        BTreeMap::new()
    } else {
        maintenance::clashes(cluster, reservation, assignment, now)
    };
    let message = format!(
        "its pods cannot start on some or all of its nodes during maintenance {}",
        maintenance::show(&clashes, now)
    );
    let ready = if let Some(nodes_missing) = missing_nodes(cluster, reservation, assignment, now) {
        nodes_missing
    } else if reservation.has(Flag::Maint) {
        maintenance_readiness(cluster, reservation, assignment, window, now)
    } else if clashes.values().any(|&at| at <= window.start.max(now)) {
        ConditionValue::no("Maintenance", &message)
    } else {
        readiness(cluster, reservation, assignment, window, now)
    };
    let maintenance =
        if clashes.is_empty() { None } else { Some(ConditionValue::yes("Maintenance", message)) };
    Assessment { phase, window: Some(window), booked, ready, maintenance }
}

fn assess_unassigned(entry: &ReservationInfo, unmet: Option<&Unmet>, now: Time) -> Assessment {
    let has_expired = entry.next_window(now).is_none();
    let phase = if has_expired { Phase::Completed } else { Phase::Pending };
    let booked = if has_expired {
        ConditionValue::no("Expired", "its time passed before it could be booked")
    } else if let Some(unmet) = unmet {
        ConditionValue::no(unmet.reason, unmet.message.clone())
    } else {
        ConditionValue::no("Waiting", "it has not been considered yet")
    };
    Assessment { phase, window: None, ready: booked.clone(), booked, maintenance: None }
}

fn assess_completed(assignment: &Assignment, booked: ConditionValue, now: Time) -> Assessment {
    let window = assignment.schedule.last_window(assignment.booked_at, now);
    let is_purged = window.is_some_and(|window| assignment.schedule.purged == Some(window.end));
    let message = if is_purged { "it was ended by purgeAfterIdle" } else { "it has ended" };
    let ready = ConditionValue::no("Completed", message);
    Assessment { phase: Phase::Completed, window, booked, ready, maintenance: None }
}

/// A false `Ready` condition if any of the reservation's nodes has a fault, and otherwise `None`.
fn missing_nodes(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    now: Time,
) -> Option<ConditionValue> {
    let faults = repair::faults(cluster, reservation, assignment, now);
    if faults.is_empty() {
        return None;
    }
    let why_not_replaced = if reservation.is_static() {
        "its flags forbid a replacement".into()
    } else if faults.iter().all(|(_, fault)| fault.may_be_temporary()) {
        let delay = duration::show(cluster.settings.repair_delay);
        format!("once that has lasted {delay} (repairDelay), it moves if another node can replace it")
    } else if let Some(homes) = Homes::of(cluster, assignment) {
        let domains: BTreeSet<_> =
            faults.iter().flat_map(|(node, _)| homes.for_replacement_of(node)).collect();
        match domains.first() {
            Some(_) => format!(
                "no node in {} {} can replace it",
                homes.level(),
                listed(domains.iter().map(|domain| &domain.path))
            ),
            None => format!("no other {} has room", homes.level()),
        }
    } else {
        "no node can replace it".into()
    };
    let faults = listed(faults.iter().map(|(node, fault)| format!("{node} {fault}")));
    Some(ConditionValue::no("NodesMissing", format!("{faults}; {why_not_replaced}")))
}

/// The true `Ready` condition.
fn fully_available(window: Window, now: Time) -> ConditionValue {
    if window.is_open(now) {
        ConditionValue::yes("Available", "all of it is there for its owners")
    } else {
        ConditionValue::yes("Held", format!("held from {}", time::show(window.start)))
    }
}

fn maintenance_readiness(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    window: Window,
    now: Time,
) -> ConditionValue {
    let mut pods = Vec::new();
    for node_info in cluster.nodes_of(assignment) {
        if let Some(hold) = node_info.hold(&reservation.name) {
            pods.extend(maintenance::pods_in_the_way(cluster, node_info, hold, window.start, now));
        }
    }
    if pods.is_empty() {
        return fully_available(window, now);
    }
    pods.sort_unstable_by_key(|pod| (&pod.namespace, &pod.name));
    let pods =
        listed(pods.iter().map(|pod| fmt::from_fn(move |f| write!(f, "{}/{}", pod.namespace, pod.name))));
    let verb = if window.is_open(now) { "still run on its nodes" } else { "will outlast its start" };
    ConditionValue::no("StillOccupied", format!("these pods {verb}: {pods}"))
}

fn readiness(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    window: Window,
    now: Time,
) -> ConditionValue {
    if !window.is_open(now) {
        return fully_available(window, now);
    }
    let occupied: Vec<_> = cluster
        .nodes_of(assignment)
        .filter_map(|node_info| still_occupied(cluster, reservation, node_info, now))
        .collect();
    if occupied.is_empty() {
        return fully_available(window, now);
    }
    ConditionValue::no("StillOccupied", format!("other pods still hold {}", listed(occupied)))
}

/// What other pods still hold of the reservation's part of one node, such as "2 nvidia.com/gpu on node-1". It names
/// only one resource, and prefers an extended resource.
fn still_occupied(
    cluster: &Cluster,
    reservation: &Reservation,
    node_info: &NodeInfo,
    now: Time,
) -> Option<String> {
    let own_hold = node_info.hold(&reservation.name)?;
    if node_info.has_room_for_all() {
        return None;
    }
    let is_active =
        |hold: &&Hold| hold.assignment.schedule.windows(now).next().is_some_and(|window| window.start <= now);
    let holds: Vec<_> = node_info.holds().iter().filter(is_active).collect();
    let timed_pods: Vec<_> =
        cluster.timed_pods(node_info, now).filter(|timed| timed.state == PodState::Bound).collect();
    let overcommitted = excess(node_info, timed_pods.iter(), &holds);
    for (resource, amount) in overcommitted.extended().chain(overcommitted.iter()) {
        // Only the part of the hold that its owners are not using yet can be missing.
        let owners = timed_pods.iter().filter(|timed| timed.is_in(&reservation.name));
        let unused = left(own_hold.amounts.get(resource), load(resource, owners, &[]));
        let missing = amount.min(unused);
        if missing > 0 {
            return Some(format!("{} {resource} on {}", tres::show(resource, missing), node_info.node.name));
        }
    }
    None
}
