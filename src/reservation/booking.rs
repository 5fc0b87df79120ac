//! Books a reservation: for the first time, after an edit, or from a backup.

use std::sync::Arc;

use super::backup::BackupRecord;
use super::later_start::earliest_start_of;
pub use super::making_way::Booked;
use super::objection::Objection;
use super::search::Search;
use super::survey::{self, PreemptionLevel};
use super::unmet;
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::model::reservation::calendar::Calendar;
use crate::parse::time::Time;
use crate::scheduling::topology::constraint::Constraint;

/// As [`book`], but it also handles a reservation that was restored from a backup, which has a `record` and
/// no assignment. Such a reservation keeps its times, and keeps its nodes unless another reservation has taken them
/// since.
pub fn book_or_restore(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Assignment>,
    record: Option<&BackupRecord>,
    now: Time,
) -> Result<Booked, Objection> {
    if previous.is_none()
        && let Some(record) = record
        && let Some(booked_at) = record.booked_at
    {
        return restore(cluster, reservation, record, booked_at, now);
    }
    book(cluster, reservation, previous, now)
}

fn restore(
    cluster: &Cluster,
    reservation: &Reservation,
    record: &BackupRecord,
    booked_at: Time,
    now: Time,
) -> Result<Booked, Objection> {
    let recorded = Assignment {
        generation: reservation.generation,
        demand: reservation.demand.clone(),
        booked_at,
        schedule: Arc::new(reservation.timing.schedule(booked_at).purged_at(record.purged_at)),
        allocations: record.allocations(),
    };
    let search = Search {
        schedule: recorded.schedule.clone(),
        preferred_are_ours: false,
        ..Search::new(cluster, reservation, Some(&recorded), now)
    };
    if recorded.is_over(now)
        || (!recorded.allocations.is_empty() && survey::preferred_allocations_fit(&search))
    {
        return Ok(recorded.into());
    }
    let Booked { assignment, moves } = search.run_with_moves().ok_or_else(|| unmet::explain(&search))?;
    Ok(Booked { assignment: Assignment { booked_at, ..assignment }, moves })
}

/// Books a reservation, or books it again after an edit.
pub fn book(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Assignment>,
    now: Time,
) -> Result<Booked, Objection> {
    let search = Search::new(cluster, reservation, previous, now);
    if previous.is_none()
        && let Some(name) = &reservation.demand.partition
        && cluster.policy(name).is_none()
    {
        return Err(Objection::NoSuchPartition { name: name.clone() });
    }
    if let Some(previous) = previous
        && !search.preferred_are_ours
    {
        return extend(&search, previous);
    }
    find(&search, previous)
}

/// Books a reservation again whose edit asks for new time, in which its running owners would stay on.
fn extend(search: &Search, previous: &Assignment) -> Result<Booked, Objection> {
    let (cluster, moves_for_owners) = search.make_way_for_owners();
    let search = Search { cluster: &cluster, ..search.clone() };
    if let Some(node_info) = survey::owners_in_the_way(&search) {
        return Err(Objection::OwnersInTheWay { node: node_info.node.name.clone() });
    }
    let Booked { assignment, moves } = find(&search, Some(previous))?;
    Ok(Booked { assignment, moves: [moves_for_owners, moves].concat() })
}

fn find(search: &Search, previous: Option<&Assignment>) -> Result<Booked, Objection> {
    if let Some(previous) = previous
        && needs_no_search(search, previous)
    {
        return Ok(search.assignment(previous.allocations.clone()).into());
    }
    let found = in_preferred_domain(search, previous).or_else(|| search.run_with_moves());
    found.ok_or_else(|| unmet::explain(search))
}

/// The assignment of a reservation that wants one domain for a time, as with `rack@30m`, or `None` if it takes a wider
/// one. A GpuReservation with no `startTime` is booked for a later start if it then gets such a domain.
fn in_preferred_domain(search: &Search, previous: Option<&Assignment>) -> Option<Booked> {
    let Search { cluster, reservation, demand, now, .. } = *search;
    let locality = demand.locality.as_ref().filter(|locality| !locality.is_required())?;
    let may_still_wait = previous.is_none_or(|previous| previous.booked_at > now);
    // Like any edit, one of such a reservation keeps the nodes that it has.
    if !may_still_wait && previous.is_some_and(|previous| previous.demand.locality == demand.locality) {
        return None;
    }
    let strict = Search { constraint: Constraint::of(cluster, locality), ..search.clone() };
    if let Some(booked) = strict.run_with_moves() {
        return Some(booked);
    }
    if !may_still_wait || reservation.grant.is_some() || reservation.timing.start.is_some() {
        return None;
    }
    let start = earliest_start_of(&strict, PreemptionLevel::highest_for(reservation), |start| {
        reservation.timing.schedule(start)
    })?;
    let schedule = Arc::new(reservation.timing.schedule(start));
    if start > reservation.created.saturating_add(locality.patience()) || schedule.current(start).is_none() {
        return None;
    }
    let later = Search { booked_at: start, schedule, preferred_are_ours: false, ..strict };
    later.run_with_moves()
}

/// Whether an edit keeps the `previous` allocations: it asks for the same capacity and no new time, or it ends the
/// reservation at once.
fn needs_no_search(search: &Search, previous: &Assignment) -> bool {
    let asks_for_nothing_new = previous.demand == search.reservation.demand && search.preferred_are_ours;
    asks_for_nothing_new || search.schedule.windows(search.now).next().is_none()
}

/// Whether an assignment that was found on a snapshot can still be made. Only the nodes that have changed since
/// are looked at.
pub fn still_fits(
    cluster: &Cluster,
    snapshot: &Cluster,
    entry: &ReservationInfo,
    Booked { assignment: found, moves }: &Booked,
    now: Time,
) -> bool {
    if !moves.is_empty() {
        let moved = moves.iter().flat_map(|change| &change.nodes).flat_map(|(old, new)| [old, new]);
        let mut nodes = moved.chain(found.allocations.iter().map(|allocation| &allocation.node));
        return nodes.all(|node| cluster.is_unchanged_since(snapshot, node));
    }
    let previous = entry.assignment.as_deref();
    let search = Search {
        demand: &found.demand,
        schedule: found.schedule.clone(),
        preferred_are_ours: previous
            .is_some_and(|previous| found.schedule.is_within(&previous.schedule, now)),
        ..Search::new(cluster, &entry.reservation, previous, now)
    };
    let on_snapshot = Search { cluster: snapshot, ..search.clone() };
    let mut calendar = Calendar::new(now);
    for allocation in &found.allocations {
        if !cluster.is_unchanged_since(snapshot, &allocation.node)
            && !is_as_good_as_before(&search, &on_snapshot, allocation, &mut calendar)
        {
            return false;
        }
    }
    previous.is_none() || search.preferred_are_ours || survey::owners_in_the_way(&search).is_none()
}

/// Whether an allocation's node is as good a choice for `search` as it was for the same search on the snapshot.
fn is_as_good_as_before(
    search: &Search,
    on_snapshot: &Search,
    allocation: &NodeAllocation,
    calendar: &mut Calendar,
) -> bool {
    let Some(node_info) = search.cluster.node_info(&allocation.node) else { return false };
    let Some(old_node_info) = on_snapshot.cluster.node_info(&allocation.node) else { return false };
    let level = PreemptionLevel::highest_for(search.reservation);
    let new = survey::survey(search, node_info, level, calendar);
    let old = survey::survey(on_snapshot, old_node_info, level, calendar);
    // If a pod has arrived that the assignment would disturb, another node may now be the better choice.
    let disturbs_no_more = allocation
        .amounts
        .iter()
        .all(|(resource, amount)| new.idle.get(resource) >= amount.min(old.idle.get(resource)));
    node_info.node == old_node_info.node
        && new.free.covers(&allocation.amounts)
        && (disturbs_no_more || search.demand.takes_every_node())
}
