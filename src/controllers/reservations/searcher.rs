//! Decides when to search for an assignment, and runs the search: for a new reservation, for an edited spec, or
//! to replace faulty nodes.
//!
//! A search runs on a copy of the cluster, so no pod waits for it. If what it chose has been taken by the
//! time that it is done, it runs once more under the lock.

use std::time::{Duration, Instant};

use crate::cache::Cache;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::time::Seconds;
use crate::quota::booked::AssignedBooking;
use crate::reservation::allowance::Funds;
use crate::reservation::backup::BackupRecord;
use crate::reservation::booking::Booked;
use crate::reservation::objection::Objection;
use crate::reservation::rebook::{Found, Job};
use crate::reservation::repair::Faults;
use crate::reservation::unmet::Unmet;
use crate::reservation::{allowance, booking};
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;

/// After a search fails, the next waits this many times as long as it took, for each reservation whose search
/// is failing. So failing searches take about a tenth of the leader's time in all.
const PAUSE_PER_SEARCH: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A reservation that was Pending in a backup waits this long after it is restored, so that the reservations that
/// were booked can be restored first.
const RESTORE_TAKES: Seconds = 10;

#[derive(Default)]
pub struct Searcher {
    /// Why the present spec is not booked.
    pub unmet: Option<Unmet>,
    /// Events to post with the next write of the status.
    pub events: Vec<NewEvent>,
    faults: Faults,
    failed: Option<Failure>,
}

/// The last search, which found nothing.
struct Failure {
    generation: i64,
    faulty_nodes: usize,
    /// The cluster's count of changes at the time. The same search is not repeated until that has moved.
    changes: u64,
    retry_at: Instant,
}

/// Whether a pass has searched for a reservation's assignment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    Done,
    /// No search was due, or its result was of no use by the time that it came.
    Skipped,
}

impl Searcher {
    pub fn is_failing(&self) -> bool {
        self.failed.is_some()
    }

    /// Searches if a search is due. `failing` is the number of reservations whose last search found nothing.
    pub(super) async fn run(&mut self, ctx: &Context, reservation: &Reservation, failing: u32) -> Search {
        let (job, snapshot, now) = {
            let cache = ctx.lock();
            let Some(job) = self.due_job(&cache, reservation) else { return Search::Skipped };
            (job, cache.cluster().clone(), cache.now())
        };
        let began = Instant::now();
        let job_copy = job.clone();
        let search = move || (job_copy.search(&snapshot, now), snapshot);
        let Ok((mut found, snapshot)) = tokio::task::spawn_blocking(search).await else {
            return Search::Skipped;
        };

        let mut cache = ctx.lock();
        // The reservation may have been edited or moved meanwhile.
        let is_unchanged = |entry: &ReservationInfo| {
            entry.reservation == job.entry.reservation && entry.assignment == job.entry.assignment
        };
        if !current_entry(&cache, reservation).is_some_and(is_unchanged) {
            return Search::Skipped;
        }
        if let Some(booked) = &found.booked
            && !booking::still_fits(cache.cluster(), &snapshot, &job.entry, booked, cache.now())
        {
            found = job.search(cache.cluster(), cache.now());
        }
        if let Err(objection) = check_allowance(&mut cache, reservation, &job, &found) {
            found.booked = None;
            found.unmet = Some(objection.into());
        }
        self.unmet = found.unmet;
        self.events
            .extend(found.replacements.into_iter().map(|message| NewEvent::normal("NodeReplaced", message)));
        if let Some(booked) = found.booked {
            self.failed = None;
            cache.assign(job.entry.reservation, booked);
        } else {
            let pause = (began.elapsed() * PAUSE_PER_SEARCH * failing.max(1)).min(MAX_PAUSE);
            self.failed = Some(Failure {
                generation: job.entry.reservation.generation,
                faulty_nodes: job.faulty.len(),
                changes: snapshot.changes(),
                retry_at: Instant::now() + pause,
            });
        }
        Search::Done
    }

    /// What to search for now, if anything.
    fn due_job(&mut self, cache: &Cache, reservation: &Reservation) -> Option<Job> {
        let entry = current_entry(cache, reservation)?;
        let reservation = &entry.reservation;
        let cluster = cache.cluster();
        let now = cache.now();
        let record = cache.objects().record(&reservation.name);
        if entry.assignment.is_none() && !was_booked(record) && entry.next_window(now).is_none() {
            return None;
        }
        let faulty = match entry.assignment.as_ref().filter(|assignment| !assignment.is_over(now)) {
            Some(assignment) => self.faults.due(cluster, reservation, assignment, now),
            None => Vec::new(),
        };
        let is_booked = entry.is_assigned_for_current_spec();
        if is_booked && faulty.is_empty() {
            self.failed = None;
            return None;
        }
        if let Some(unmet) = reason_to_wait(cache, reservation, record) {
            self.unmet = if is_booked { None } else { Some(unmet) };
            return None;
        }
        if let Some(failed) = &self.failed {
            let is_same_job =
                failed.generation == reservation.generation && failed.faulty_nodes == faulty.len();
            if is_same_job && (failed.changes == cluster.changes() || Instant::now() < failed.retry_at) {
                return None;
            }
        }
        Some(Job { entry: entry.clone(), record: record.cloned(), faulty })
    }
}

/// The cache's present entry for the reservation, or `None` if it was deleted or this replica no longer leads.
pub(super) fn current_entry<'a>(cache: &'a Cache, reservation: &Reservation) -> Option<&'a ReservationInfo> {
    let entry = cache.cluster().reservation(&reservation.name)?;
    (entry.reservation.uid == reservation.uid && cache.leadership().leads()).then_some(entry)
}

/// Whether a reservation's copy for backups has an assignment.
fn was_booked(record: Option<&BackupRecord>) -> bool {
    record.is_some_and(|record| record.booked_at.is_some())
}

/// Why no search may be made for the reservation just now.
fn reason_to_wait(cache: &Cache, reservation: &Reservation, record: Option<&BackupRecord>) -> Option<Unmet> {
    if !cache.leadership().is_settled() {
        let message = "bookings wait under a minute after the operator's leader has failed";
        return Some(Unmet { reason: "Handover", message: message.into() });
    }
    let is_restored_pending = !was_booked(record) && cache.objects().is_restored(reservation);
    if is_restored_pending && cache.now() < reservation.created + RESTORE_TAKES {
        let message = "it was Pending in the backup, and waits a moment for the others to be restored";
        return Some(Unmet { reason: "Restoring", message: message.into() });
    }
    None
}

/// Checks the assignment that was found for a new or edited GpuBooking against its allowance. The webhook has
/// checked that too, but another leader's webhook may have approved a rival at the same time.
fn check_allowance(
    cache: &mut Cache,
    reservation: &Reservation,
    job: &Job,
    found: &Found,
) -> Result<(), Objection> {
    let Some(Booked { assignment, .. }) = &found.booked else { return Ok(()) };
    let is_new = !job.entry.is_assigned_for_current_spec() && !was_booked(job.record.as_ref());
    let Some(grant) = reservation.grant.as_deref() else { return Ok(()) };
    if !is_new || assignment.generation != reservation.generation {
        return Ok(());
    }
    cache.update_usage();
    cache.count_teams();
    let funds = Funds::of(cache.cluster(), cache.usage(), Some(grant), cache.now());
    allowance::check(
        cache.cluster(),
        &funds,
        AssignedBooking { entry: &job.entry, grant, assignment },
        cache.now(),
    )
}
