//! What `kubectl apply` is told about a reservation: a refusal, or warnings.

use std::sync::Arc;

use crate::api::booking::split;
use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::demand::Hosts;
use crate::model::reservation::{Flag, Reservation};
use crate::parse::time::{self, DAY, NEVER, Time};
use crate::parse::{At, Invalid, duration, listed, quoted};
use crate::reservation::backup::BackupRecord;
use crate::reservation::unmet::with_earliest_start;
use crate::reservation::{booking, maintenance};

pub const STAYS_PENDING: &str = "it will stay Pending: ";
pub const HAS_PASSED: &str = "its time has passed, so it will hold nothing";

/// What would become of a reservation.
#[derive(Debug)]
pub enum Verdict {
    Booked { assignment: Assignment, warnings: Vec<String> },
    HasPassed,
    Unmet(String),
}

impl Verdict {
    pub fn into_warnings(self) -> Vec<String> {
        match self {
            Self::Booked { warnings, .. } => warnings,
            Self::HasPassed => vec![HAS_PASSED.into()],
            Self::Unmet(cause) => vec![format!("{STAYS_PENDING}{cause}")],
        }
    }
}

/// Refuses a reservation that names a TRES or a partition which does not exist.
pub fn check_reservation_names(cluster: &Cluster, reservation: &Reservation) -> Result<(), Invalid> {
    let demand = &reservation.demand;
    for (tres, _) in demand.tres() {
        cluster.catalog.check_consumable(tres).at(demand.field())?;
    }
    // A booking outlives the policy that is its partition, and must stay editable. So an unchanged partition
    // is not checked.
    let is_unchanged = cluster
        .reservation(&reservation.name)
        .is_some_and(|old| old.reservation.demand.partition == demand.partition);
    match &demand.partition {
        Some(name) if !is_unchanged && cluster.policy(name).is_none() => {
            let known = listed(cluster.policies().map(|policy| &policy.name));
            Err(Invalid::new(
                "spec.partition",
                format!("there is no GresPolicy {}; there are: {known}", quoted(name)),
            ))
        }
        _ => Ok(()),
    }
}

/// Tries to book the reservation. A new reservation that cannot
/// be met is accepted, and waits. An edit that cannot be met is refused if the reservation is booked, so that
/// the booking stays as it is.
pub fn validate_reservation(
    cluster: &Cluster,
    reservation: &Reservation,
    record: Option<&BackupRecord>,
    now: Time,
) -> Result<Verdict, Invalid> {
    let entry =
        cluster.reservation(&reservation.name).filter(|entry| entry.reservation.uid == reservation.uid);
    let previous = entry.and_then(|entry| entry.assignment.as_deref());
    let live = previous.filter(|previous| !previous.is_over(now));
    let active = live.filter(|live| live.schedule.is_open(now));
    if let Some(start) = active.map(|active| active.schedule.start) {
        if reservation.timing.start.is_some_and(|new| new != start) {
            return Err(Invalid::new(
                "spec.startTime",
                format!("cannot change while the reservation is active; it is {}", time::show(start)),
            ));
        }
        if reservation.timing.schedule(start).length == 0 {
            return Err(Invalid::new(
                "spec.endTime",
                format!("is not after the start, {}", time::show(start)),
            ));
        }
    }
    if live.is_none() && reservation.timing.schedule(now).current(now).is_none() {
        return Ok(Verdict::HasPassed);
    }
    match booking::book_or_restore(cluster, reservation, previous, record, now) {
        Ok(assignment) => {
            let ends_now = (active.is_some() && !assignment.schedule.is_open(now))
                .then(|| "this ends the present occurrence, and its pods will be evicted".into());
            let warnings = [
                ends_now,
                idle(reservation, &assignment, now),
                tainted(cluster, &assignment),
                unknown_nodes(cluster, reservation),
                exempt(cluster, reservation),
                unknown_namespaces(cluster, reservation),
                hides(cluster, reservation),
                overlaps(cluster, reservation, &assignment, now),
            ];
            Ok(Verdict::Booked { warnings: warnings.into_iter().flatten().collect(), assignment })
        }
        Err(unmet) if live.is_some() => Err(Invalid::new(
            "spec",
            format!("the edit cannot be met, and the booking stays as it is: {}", unmet.message),
        )),
        Err(unmet) => Ok(Verdict::Unmet(with_earliest_start(cluster, reservation, unmet, now).message)),
    }
}

fn idle(reservation: &Reservation, assignment: &Assignment, now: Time) -> Option<String> {
    let before = reservation.hold_before.unwrap_or(NEVER);
    // The maker of a GpuBooking could change nothing about it.
    let keeps_off = reservation.grant.is_none() && !reservation.has(Flag::Preempt) && before > DAY;
    (keeps_off && assignment.schedule.windows(now + DAY).any(|window| window.start > now + DAY)).then(|| {
        let (from, advice) = if before == NEVER { ("now on".into(), "set") } else { (format!("{} before its start", duration::show(before)), "shorten") };
        format!("pods without a time limit are kept off this capacity from {from}, for more than a day; to keep it busy, {advice} holdBefore or use the flag Preempt")
    })
}

fn overlaps(
    cluster: &Cluster,
    reservation: &Reservation,
    assignment: &Assignment,
    now: Time,
) -> Option<String> {
    if !cluster
        .reservations()
        .map(|entry| &*entry.reservation)
        .chain([reservation])
        .any(|one| one.has(Flag::Maint))
    {
        return None;
    }
    let mut trial = cluster.clone();
    let entry = ReservationInfo {
        reservation: Arc::new(reservation.clone()),
        assignment: Some(Arc::new(assignment.clone())),
    };
    trial.set_reservation(&reservation.name, Some(entry), now);
    let clashes = maintenance::clashes(&trial, reservation, assignment, now);
    let list = maintenance::show(&clashes, now);
    (!clashes.is_empty()).then(|| {
        if reservation.has(Flag::Maint) {
            format!("it overlaps reservation {list}, whose pods cannot start on its nodes then")
        } else {
            format!("it overlaps maintenance {list}, and its pods cannot start on those nodes then")
        }
    })
}

fn tainted(cluster: &Cluster, assignment: &Assignment) -> Option<String> {
    let mut node_infos = cluster.nodes_of(assignment);
    node_infos.find_map(|node_info| {
        Some(format!(
            "{} has the taint {}, which its pods must tolerate",
            node_info.node.name,
            node_info.node.special_taint()?.key
        ))
    })
}

fn unknown_nodes(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let Hosts::Named(names) = &reservation.demand.hosts else { return None };
    let mut unknown = names
        .iter()
        .filter(|name| {
            cluster.node_info(name).is_none_or(|node_info| node_info.node.health == Health::Absent)
        })
        .peekable();
    unknown
        .peek()
        .is_some()
        .then(|| format!("spec.nodes names nodes that are not in the cluster: {}", listed(unknown)))
}

fn exempt(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let name = reservation.access.only_namespaces()?.iter().find(|name| cluster.settings.exempts(name))?;
    Some(format!("namespace {name} is exempt, so its pods cannot run in a reservation"))
}

fn hides(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let (Some(namespace), name) = split(&reservation.name) else { return None };
    cluster.reservation(name)?;
    Some(format!(
        "there is a GpuReservation {name} too; new pods of namespace {namespace} that name it get this booking"
    ))
}

fn unknown_namespaces(cluster: &Cluster, reservation: &Reservation) -> Option<String> {
    let mut unknown = reservation
        .access
        .only_namespaces()?
        .iter()
        .filter(|name| !cluster.namespaces.contains_key(*name))
        .peekable();
    unknown.peek()?;
    Some(format!("spec.access names namespaces that do not exist: {}", listed(unknown)))
}
