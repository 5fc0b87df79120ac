//! Finds nodes for a reservation, without ever promising the same capacity twice.
//!
//! [`survey`] works out what each node has free throughout the schedule, [`packing`] chooses
//! among them, and [`unmet`] explains a failure.

mod packing;
mod survey;
mod unmet;

use std::sync::Arc;

use self::survey::{Candidate, Patience};
pub use self::unmet::{Unmet, earliest_start};
use super::Cluster;
use super::calendar::Calendar;
use super::cluster::Entry;
use super::demand::Demand;
use super::node::Node;
use super::record::Record;
use super::reservation::{Booking, Flag, Reservation, Share};
use super::schedule::Schedule;
use crate::grammar::time::Time;

/// One search for capacity.
#[derive(Clone)]
pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub reservation: &'a Reservation,
    pub demand: &'a Demand,
    pub schedule: Arc<Schedule>,
    pub now: Time,
    /// Shares to keep if possible, as before an edit.
    pub preferred: &'a [Share],
    /// They are the reservation's for all of this schedule, whatever has crowded in since.
    pub preferred_are_ours: bool,
    /// Shares of the same reservation that stay as they are.
    pub fixed: &'a [Share],
    pub allows: &'a dyn Fn(&Node) -> bool,
    /// All maintenance is in the way. Otherwise only that which covers the first start is.
    pub avoids_maintenance: bool,
}

impl Search<'_> {
    /// Tries idle capacity first, and then capacity whose pods may be disturbed. Each time, nodes that later
    /// maintenance leaves alone come first.
    pub fn run(&self) -> Option<Vec<Share>> {
        let mut calendar = Calendar::new(self.now);
        let is_maint = |reservation: &Reservation| reservation.has(Flag::Maint);
        // An edit keeps its nodes rather than flee maintenance.
        let may_avoid = self.preferred.is_empty()
            && !is_maint(self.reservation)
            && self.cluster.reservations().any(|entry| is_maint(&entry.reservation));
        let avoiding = may_avoid.then(|| Self { avoids_maintenance: true, ..self.clone() });
        Patience::levels(self).into_iter().find_map(|patience| {
            avoiding.iter().chain([self]).find_map(|search| search.pack(patience, &mut calendar))
        })
    }

    /// Nodes that any GPU pod may use come before those with a taint that owners might not tolerate.
    fn pack(&self, patience: Patience, calendar: &mut Calendar) -> Option<Vec<Share>> {
        let mut all = survey::candidates(self, patience, calendar);
        let is_plain = |candidate: &Candidate| {
            candidate.preferred.is_some() || candidate.site.node.special_taint().is_none()
        };
        if !self.demand.takes_every_node() && !all.iter().all(is_plain) {
            let mut plain: Vec<_> = all.iter().filter(|candidate| is_plain(candidate)).cloned().collect();
            if let Ok(shares) = packing::pack(self, &mut plain) {
                return Some(shares);
            }
        }
        packing::pack(self, &mut all).ok()
    }
}

/// As [`book`], but a reservation that was restored from a backup has a `record` and no booking. It keeps its
/// times, and keeps its nodes unless another booking has taken them since.
pub fn book_or_restore(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Booking>,
    record: Option<&Record>,
    now: Time,
) -> Result<Booking, Unmet> {
    let (None, Some(record @ &Record { booked_at: Some(booked_at), .. })) = (previous, record) else {
        return book(cluster, reservation, previous, now);
    };
    let schedule = Arc::new(reservation.timing.schedule(booked_at).purged_at(record.purged_at));
    let (generation, demand) = (reservation.generation, reservation.demand.clone());
    let recorded = Booking { generation, demand, booked_at, schedule, shares: record.shares() };
    let search = Search { preferred_are_ours: false, ..search(cluster, reservation, Some(&recorded), now).0 };
    if recorded.is_over(now) || (!recorded.shares.is_empty() && survey::no_other_booking_has(&search)) {
        return Ok(recorded);
    }
    let shares = search.run().ok_or_else(|| unmet::explain(&search))?;
    Ok(Booking { shares, ..recorded })
}

/// Books a reservation, or books it again after an edit.
pub fn book(
    cluster: &Cluster,
    reservation: &Reservation,
    previous: Option<&Booking>,
    now: Time,
) -> Result<Booking, Unmet> {
    let (search, booked_at) = search(cluster, reservation, previous, now);
    if let Some(name) = reservation
        .demand
        .partition
        .as_ref()
        .filter(|name| previous.is_none() && cluster.policy(name).is_none())
    {
        return Err(Unmet { reason: "NoSuchPartition", message: format!("there is no GresPolicy {name}") });
    }
    if let Some(site) = (previous.is_some() && !search.preferred_are_ours)
        .then(|| survey::owners_in_the_way(&search))
        .flatten()
    {
        let message =
            format!("its pods on {} would run on into another booking of that node", site.node.name);
        return Err(Unmet { reason: "OwnersInTheWay", message });
    }
    let shares = match previous {
        Some(previous) if previous.demand == reservation.demand && search.preferred_are_ours => {
            previous.shares.clone()
        }
        // An edit may end it at once.
        Some(previous) if search.schedule.windows(now).next().is_none() => previous.shares.clone(),
        _ => search.run().ok_or_else(|| unmet::explain(&search))?,
    };
    let demand = reservation.demand.clone();
    Ok(Booking { generation: reservation.generation, demand, booked_at, schedule: search.schedule, shares })
}

/// Whether a booking that was found on a snapshot can still be made. Only the nodes that have changed since are
/// looked at.
pub fn still_fits(cluster: &Cluster, snapshot: &Cluster, entry: &Entry, found: &Booking, now: Time) -> bool {
    let previous = entry.booking.as_deref();
    let search = Search {
        demand: &found.demand,
        schedule: found.schedule.clone(),
        preferred_are_ours: previous
            .is_some_and(|previous| found.schedule.is_within(&previous.schedule, now)),
        ..search(cluster, &entry.reservation, previous, now).0
    };
    let mut calendar = Calendar::new(now);
    let (earlier, patience) =
        (Search { cluster: snapshot, ..search.clone() }, Patience::most(&entry.reservation));
    let mut is_as_good = |share: &Share| {
        let (Some(site), Some(before)) = (cluster.site(&share.node), snapshot.site(&share.node)) else {
            return false;
        };
        let is = survey::survey(&search, site, patience, &mut calendar);
        let was = survey::survey(&earlier, before, patience, &mut calendar);
        // Where there is a choice, another node may now spare a pod that has come.
        let disturbs_no_more = share
            .amounts
            .iter()
            .all(|(resource, amount)| is.idle.get(resource) >= amount.min(was.idle.get(resource)));
        site.node == before.node
            && is.free.covers(&share.amounts)
            && (disturbs_no_more || found.demand.takes_every_node())
    };
    found.shares.iter().all(|share| cluster.is_unchanged_since(snapshot, &share.node) || is_as_good(share))
        && (previous.is_none() || search.preferred_are_ours || survey::owners_in_the_way(&search).is_none())
}

fn search<'a>(
    cluster: &'a Cluster,
    reservation: &'a Reservation,
    previous: Option<&'a Booking>,
    now: Time,
) -> (Search<'a>, Time) {
    // With no startTime, a booking that has begun keeps its start, and any other starts now.
    let booked_at = match previous.map(|previous| (previous.booked_at, previous.schedule.start)) {
        // The later occurrences of a series follow from the first.
        Some((booked_at, start))
            if reservation.timing.start.is_none() && reservation.timing.recurs_at(booked_at, start) =>
        {
            booked_at
        }
        Some((_, start)) if reservation.timing.start.is_none() => start.min(now),
        Some((booked_at, _)) => booked_at,
        None => now,
    };
    let purged = previous.and_then(|previous| previous.schedule.purged);
    let schedule = reservation.timing.schedule(booked_at).purged_at(purged);
    let search = Search {
        cluster,
        reservation,
        demand: &reservation.demand,
        now,
        preferred: previous.map_or(&[], |previous| &previous.shares),
        preferred_are_ours: previous.is_some_and(|previous| schedule.is_within(&previous.schedule, now)),
        fixed: &[],
        allows: &|_| true,
        avoids_maintenance: false,
        schedule: Arc::new(schedule),
    };
    (search, booked_at)
}
