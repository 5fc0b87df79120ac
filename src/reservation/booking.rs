//! Books a reservation: for the first time, after an edit, or from a backup.

use std::sync::Arc;

use super::backup::BackupRecord;
use super::search::Search;
use super::survey::{self, PreemptionLevel};
use super::unmet::{self, Unmet};
use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::model::reservation::calendar::Calendar;
use crate::parse::time::Time;

/// As [`book`], but it also handles a reservation that was restored from a backup, which has a `record` and
/// no booking. That keeps its times, and keeps its nodes unless another booking has taken them since.
pub fn book_or_restore(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Assignment>,
    record: Option<&BackupRecord>,
    now: Time,
) -> Result<Assignment, Unmet> {
    let (None, Some(record @ &BackupRecord { booked_at: Some(booked_at), .. })) = (previous, record) else {
        return book(cluster, reservation, previous, now);
    };
    let schedule = Arc::new(reservation.timing.schedule(booked_at).purged_at(record.purged_at));
    let (generation, demand) = (reservation.generation, reservation.demand.clone());
    let recorded = Assignment { generation, demand, booked_at, schedule, allocations: record.allocations() };
    let search =
        Search { preferred_are_ours: false, ..Search::new(cluster, reservation, Some(&recorded), now) };
    if recorded.is_over(now) || (!recorded.allocations.is_empty() && survey::no_other_booking_has(&search)) {
        return Ok(recorded);
    }
    let allocations = search.run().ok_or_else(|| unmet::explain(&search))?;
    Ok(Assignment { allocations, ..recorded })
}

/// Books a reservation, or books it again after an edit.
pub fn book(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Assignment>,
    now: Time,
) -> Result<Assignment, Unmet> {
    let search = Search::new(cluster, reservation, previous, now);
    if previous.is_none()
        && let Some(name) = &reservation.demand.partition
        && cluster.policy(name).is_none()
    {
        return Err(Unmet { reason: "NoSuchPartition", message: format!("there is no GresPolicy {name}") });
    }
    if previous.is_some()
        && !search.preferred_are_ours
        && let Some(node_info) = survey::owners_in_the_way(&search)
    {
        let message =
            format!("its pods on {} would run on into another booking of that node", node_info.node.name);
        return Err(Unmet { reason: "OwnersInTheWay", message });
    }
    let allocations = match previous {
        Some(previous) if previous.demand == reservation.demand && search.preferred_are_ours => {
            previous.allocations.clone()
        }
        // The edit ends the reservation at once, so there is nothing to search for.
        Some(previous) if search.schedule.windows(now).next().is_none() => previous.allocations.clone(),
        _ => search.run().ok_or_else(|| unmet::explain(&search))?,
    };
    let demand = reservation.demand.clone();
    Ok(Assignment {
        generation: reservation.generation,
        demand,
        booked_at: search.booked_at,
        schedule: search.schedule,
        allocations,
    })
}

/// Whether a booking that was found on a snapshot can still be made. Only the nodes that have changed since
/// are looked at.
pub fn still_fits(
    cluster: &Cluster,
    snapshot: &Cluster,
    entry: &ReservationInfo,
    found: &Assignment,
    now: Time,
) -> bool {
    let previous = entry.assignment.as_deref();
    let search = Search {
        demand: &found.demand,
        schedule: found.schedule.clone(),
        preferred_are_ours: previous
            .is_some_and(|previous| found.schedule.is_within(&previous.schedule, now)),
        ..Search::new(cluster, &entry.reservation, previous, now)
    };
    let mut calendar = Calendar::new(now);
    let (earlier, level) =
        (Search { cluster: snapshot, ..search.clone() }, PreemptionLevel::most(&entry.reservation));
    let mut is_as_good = |allocation: &NodeAllocation| {
        let (Some(node_info), Some(before)) =
            (cluster.node_info(&allocation.node), snapshot.node_info(&allocation.node))
        else {
            return false;
        };
        let is = survey::survey(&search, node_info, level, &mut calendar);
        let was = survey::survey(&earlier, before, level, &mut calendar);
        // If a pod has arrived that the booking would disturb, another node may now be the better choice.
        let disturbs_no_more = allocation
            .amounts
            .iter()
            .all(|(resource, amount)| is.idle.get(resource) >= amount.min(was.idle.get(resource)));
        node_info.node == before.node
            && is.free.covers(&allocation.amounts)
            && (disturbs_no_more || found.demand.takes_every_node())
    };
    found
        .allocations
        .iter()
        .all(|allocation| cluster.is_unchanged_since(snapshot, &allocation.node) || is_as_good(allocation))
        && (previous.is_none() || search.preferred_are_ours || survey::owners_in_the_way(&search).is_none())
}
