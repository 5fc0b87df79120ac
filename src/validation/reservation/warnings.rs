//! The warnings for a reservation that can be booked, but may not do what its author expects.

use crate::api::booking::split;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node::Health;
use crate::model::reservation::assignment::Assignment;
use crate::model::reservation::demand::Hosts;
use crate::model::reservation::{Flag, Reservation};
use crate::parse::time::{DAY, NEVER, Time};
use crate::parse::{Name, duration, listed};
use crate::reservation::maintenance;

/// The cluster has the reservation already.
pub(super) fn of(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    now: Time,
) -> Vec<String> {
    let warnings = [
        idle_capacity(reservation, assignment, now),
        surplus_owners(cluster, reservation, assignment),
        tainted_node(cluster, assignment),
        unknown_nodes(cluster, reservation),
        exempt_namespace(cluster, reservation),
        unknown_namespaces(cluster, reservation),
        hidden_reservation(cluster, reservation),
        maintenance_overlap(cluster, reservation, assignment, now),
    ];
    warnings.into_iter().flatten().collect()
}

/// A warning if the capacity may stand idle for more than a day before an occurrence.
fn idle_capacity(reservation: &Reservation, assignment: &Assignment, now: Time) -> Option<String> {
    let hold_before = reservation.hold_before.unwrap_or(NEVER);
    // The maker of a GpuBooking could not follow the advice.
    let is_booking = reservation.grant.is_some();
    if is_booking || reservation.has(Flag::Preempt) || hold_before <= DAY {
        return None;
    }
    let tomorrow = now + DAY;
    if !assignment.schedule.windows(tomorrow).any(|window| window.start > tomorrow) {
        return None;
    }
    let from = if hold_before == NEVER {
        "now on".into()
    } else {
        format!("{} before its start", duration::show(hold_before))
    };
    let advice = if hold_before == NEVER { "set" } else { "shorten" };
    Some(format!(
        "pods without a time limit are kept off this capacity from {from}, for more than a day; to keep it busy, {advice} holdBefore or use the flag Preempt"
    ))
}

fn maintenance_overlap(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    now: Time,
) -> Option<String> {
    let clashes = maintenance::clashes(cluster, reservation, assignment, now);
    if clashes.is_empty() {
        return None;
    }
    let list = maintenance::show(&clashes, now);
    if reservation.has(Flag::Maint) {
        Some(format!("it overlaps reservation {list}, whose pods cannot start on its nodes then"))
    } else {
        Some(format!("it overlaps maintenance {list}, and its pods cannot start on those nodes then"))
    }
}

fn surplus_owners(cluster: &Cluster, reservation: &Reservation, assignment: &Assignment) -> Option<String> {
    let owners = cluster.owners_of(&reservation.name);
    let used: i64 = owners.map(|pod| gpu_count(&pod.amounts)).sum();
    if used <= assignment.gpus() || reservation.has(Flag::Flex) {
        return None;
    }
    Some(format!("its running pods have {used} GPUs, more than it holds, and keep them until they end"))
}

fn tainted_node(cluster: &Cluster, assignment: &Assignment) -> Option<String> {
    for node_info in cluster.nodes_of(assignment) {
        let node = &node_info.node;
        if let Some(taint) = node.special_taint() {
            return Some(format!("{} has the taint {}, which its pods must tolerate", node.name, taint.key));
        }
    }
    None
}

fn unknown_nodes(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let Hosts::Named(names) = &reservation.demand.hosts else { return None };
    let is_absent = |name: &&Name| {
        cluster.node_info(name).is_none_or(|node_info| node_info.node.health == Health::Absent)
    };
    let unknown: Vec<_> = names.iter().filter(is_absent).collect();
    if unknown.is_empty() {
        return None;
    }
    Some(format!("spec.nodes names nodes that are not in the cluster: {}", listed(unknown)))
}

fn exempt_namespace(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let name = reservation.access.only_namespaces()?.iter().find(|name| cluster.settings.exempts(name))?;
    Some(format!("namespace {name} is exempt, so its pods cannot run in a reservation"))
}

/// A warning if a GpuBooking has the name of a GpuReservation, and so hides it from the pods of its namespace.
fn hidden_reservation(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let (Some(namespace), name) = split(&reservation.name) else { return None };
    cluster.reservation(name)?;
    Some(format!(
        "there is a GpuReservation {name} too; new pods of namespace {namespace} that name it get this booking"
    ))
}

fn unknown_namespaces(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let named = reservation.access.only_namespaces()?;
    let unknown: Vec<_> = named.iter().filter(|name| !cluster.namespaces.contains_key(*name)).collect();
    if unknown.is_empty() {
        return None;
    }
    Some(format!("spec.access names namespaces that do not exist: {}", listed(unknown)))
}
