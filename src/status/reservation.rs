//! A reservation's phase and conditions.

use std::collections::BTreeMap;
use std::fmt;

use super::condition::ConditionValue;
use crate::api::reservation::Phase;
use crate::model::cluster::Cluster;
use crate::model::node_info::{Hold, PodState};
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::model::reservation::schedule::Window;
use crate::model::reservation::{Flag, Reservation};
use crate::parse::time::{self, Time};
use crate::parse::{duration, listed, tres};
use crate::reservation::unmet::Unmet;
use crate::reservation::{maintenance, repair};
use crate::scheduling::load::{excess, left, load};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assessment {
    pub phase: Phase,
    pub window: Option<Window>,
    pub booked: ConditionValue,
    pub ready: ConditionValue,
    /// The condition that names the maintenance which overlaps the booking, if any does.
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
    let unmet = unmet.map(|unmet| ConditionValue::no(unmet.reason, unmet.message.clone()));
    let Some(assignment) = &entry.assignment else {
        let (phase, booked) = match entry.next_window(now) {
            Some(_) => (
                Phase::Pending,
                unmet.unwrap_or(ConditionValue::no("Waiting", "it has not been considered yet")),
            ),
            None => {
                (Phase::Completed, ConditionValue::no("Expired", "its time passed before it could be booked"))
            }
        };
        return Assessment { phase, window: None, ready: booked.clone(), booked, maintenance: None };
    };
    let booked = match unmet {
        Some(unmet) => {
            ConditionValue::no("EditNotMet", format!("the earlier booking stands, since {}", unmet.message))
        }
        None => ConditionValue::yes("Booked", format!("booked on {} node(s)", assignment.allocations.len())),
    };
    let Some(window) = assignment.schedule.current(now) else {
        let window = assignment.schedule.last_window(assignment.booked_at, now);
        let is_purged = window.is_some_and(|window| assignment.schedule.purged == Some(window.end));
        let message = if is_purged { "it was ended by purgeAfterIdle" } else { "it has ended" };
        return Assessment {
            phase: Phase::Completed,
            window,
            booked,
            ready: ConditionValue::no("Completed", message),
            maintenance: None,
        };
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
    let ready = match missing_nodes(cluster, reservation, assignment, now) {
        Some(value) => value,
        None if reservation.has(Flag::Maint) => {
            maintenance_readiness(cluster, reservation, assignment, window, now)
        }
        None if clashes.values().any(|&at| at <= window.start.max(now)) => {
            ConditionValue::no("Maintenance", &message)
        }
        None => readiness(cluster, reservation, assignment, window, now),
    };
    let maintenance = (!clashes.is_empty()).then(|| ConditionValue::yes("Maintenance", message));
    Assessment { phase, window: Some(window), booked, ready, maintenance }
}

fn missing_nodes(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    now: Time,
) -> Option<ConditionValue> {
    let fault = |allocation: &NodeAllocation| {
        Some((allocation.node.clone(), repair::fault(cluster, reservation, assignment, allocation, now)?))
    };
    let faults: Vec<_> = assignment.allocations.iter().filter_map(fault).collect();
    let why = if faults.is_empty() {
        return None;
    } else if reservation.is_static() {
        "its flags forbid a replacement".into()
    } else if faults.iter().all(|(_, fault)| fault.may_pass()) {
        let delay = duration::show(cluster.settings.repair_delay);
        format!("once that has lasted {delay} (repairDelay), it moves if another node can replace it")
    } else {
        "no node can replace it".into()
    };
    Some(ConditionValue::no(
        "NodesMissing",
        format!("{}; {why}", listed(faults.iter().map(|(node, fault)| format!("{node} {fault}")))),
    ))
}

fn all_there(window: Window, now: Time) -> ConditionValue {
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
    let held = cluster
        .nodes_of(assignment)
        .filter_map(|node_info| Some((node_info, node_info.hold(&reservation.name)?)));
    let mut pods: Vec<_> = held
        .flat_map(|(node_info, own)| maintenance::outlasting(cluster, node_info, own, window.start, now))
        .collect();
    if pods.is_empty() {
        return all_there(window, now);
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
        return all_there(window, now);
    }
    let mut occupied = Vec::new();
    for node_info in cluster.nodes_of(assignment) {
        let Some(own) = node_info.hold(&reservation.name) else { continue };
        if node_info.has_room_for_all() {
            continue;
        }
        let is_active = |hold: &&Hold| {
            hold.assignment.schedule.windows(now).next().is_some_and(|window| window.start <= now)
        };
        let holds: Vec<_> = node_info.holds().iter().filter(is_active).collect();
        let timed_pods: Vec<_> =
            cluster.timed_pods(node_info, now).filter(|timed| timed.state == PodState::Bound).collect();
        let over = excess(node_info, timed_pods.iter(), &holds);
        // Only the part of the hold that its owners are not using yet can be missing.
        let unused = |resource: &str| {
            let owners = timed_pods.iter().filter(|timed| timed.is_in(&reservation.name));
            left(own.amounts.get(resource), load(resource, owners, &[]))
        };
        let missing = over
            .extended()
            .chain(over.iter())
            .map(|(resource, amount)| (resource, amount.min(unused(resource))));
        if let Some((resource, amount)) = missing.into_iter().find(|&(_, amount)| amount > 0) {
            occupied.push(format!("{} {resource} on {}", tres::show(resource, amount), node_info.node.name));
        }
    }
    if occupied.is_empty() {
        return all_there(window, now);
    }
    ConditionValue::no("StillOccupied", format!("other pods still hold {}", listed(occupied)))
}
