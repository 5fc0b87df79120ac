//! Decides when to search for a booking, and runs the search: for a new reservation, for an edited spec, or
//! to replace faulty nodes.
//!
//! A search runs on a copy of the cluster, so no pod waits for it. If what it chose has been taken by the
//! time that it is done, it runs once more under the lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::current;
use crate::cache::Cache;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::time::Seconds;
use crate::reservation::rebook::Job;
use crate::reservation::repair::Faults;
use crate::reservation::unmet::Unmet;
use crate::reservation::{allowance, booking};
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;

/// After a search fails, the next waits this many times as long as it took, for each reservation whose search
/// is failing. So failing searches take about a tenth of the leader's time in all.
const PAUSE_PER_SEARCH: u32 = 10;
/// A reservation that was Pending in a backup waits this long after it is restored, so that those that were
/// booked can be restored first.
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
    faulty: usize,
    /// The cluster's count of changes at the time. The same search is not repeated until that has moved.
    changes: u64,
    retry: Instant,
}

impl Searcher {
    pub fn is_failing(&self) -> bool {
        self.failed.is_some()
    }

    /// Searches if a search is due, and says whether it did. `failing` is the number of reservations whose
    /// last search found nothing.
    pub async fn run(&mut self, ctx: &Context, reservation: &Reservation, failing: u32) -> bool {
        let (job, snapshot, now) = {
            let cache = ctx.lock();
            let Some(job) = self.job(&cache, reservation) else { return false };
            (job, cache.cluster().clone(), cache.now())
        };
        let (began, copy) = (Instant::now(), job.clone());
        let search = move || (copy.search(&snapshot, now), snapshot);
        let Ok((mut found, snapshot)) = tokio::task::spawn_blocking(search).await else { return false };
        let mut cache = ctx.lock();
        if current(&cache, reservation).is_none_or(|entry| entry.reservation != job.entry.reservation) {
            return false;
        }
        let still_fits =
            |found| booking::still_fits(cache.cluster(), &snapshot, &job.entry, found, cache.now());
        if !found.assignment.as_ref().is_none_or(still_fits) {
            found = job.search(cache.cluster(), cache.now());
        }
        // The webhook has checked this, but another leader's may have approved a rival at the same time.
        let is_new = !job.entry.is_booked_as_asked()
            && job.record.as_ref().is_none_or(|record| record.booked_at.is_none());
        if let Some(assignment) = found.assignment.as_ref().filter(|assignment| {
            is_new && reservation.grant.is_some() && assignment.generation == reservation.generation
        }) {
            cache.update_usage();
            if let Err(message) =
                allowance::check(cache.cluster(), cache.usage(), &job.entry, assignment, cache.now())
            {
                (found.assignment, found.unmet) = (None, Some(Unmet { reason: "NotAllowed", message }));
            }
        }
        let pause = (began.elapsed() * PAUSE_PER_SEARCH * failing.max(1)).min(Duration::from_secs(30));
        self.failed = found.assignment.is_none().then(|| Failure {
            generation: job.entry.reservation.generation,
            faulty: job.faulty.len(),
            changes: snapshot.changes(),
            retry: Instant::now() + pause,
        });
        self.unmet = found.unmet;
        self.events.extend(found.moves.into_iter().map(|message| NewEvent::normal("NodeReplaced", message)));
        if let Some(assignment) = found.assignment {
            let entry = ReservationInfo { assignment: Some(Arc::new(assignment)), ..job.entry };
            cache.set_reservation(&reservation.name, Some(entry));
        }
        true
    }

    fn job(&mut self, cache: &Cache, reservation: &Reservation) -> Option<Job> {
        let (entry, cluster, now) = (current(cache, reservation)?, cache.cluster(), cache.now());
        let (reservation, record) = (&entry.reservation, cache.objects().record(&reservation.name));
        let was_booked = record.is_some_and(|record| record.booked_at.is_some());
        if entry.assignment.is_none() && !was_booked && entry.next_window(now).is_none() {
            return None;
        }
        let faulty = match entry.assignment.as_ref().filter(|assignment| !assignment.is_over(now)) {
            Some(assignment) => self.faults.due(cluster, reservation, assignment, now),
            None => Vec::new(),
        };
        let is_booked = entry.is_booked_as_asked();
        if is_booked && faulty.is_empty() {
            self.failed = None;
            return None;
        }
        let is_restored_pending = !was_booked && cache.objects().is_restored(reservation);
        let wait = if !cache.leadership().is_settled() {
            Some(("Handover", "bookings wait under a minute after the operator's leader has failed"))
        } else if is_restored_pending && now < reservation.created + RESTORE_TAKES {
            Some((
                "Restoring",
                "it was Pending in the backup, and waits a moment for the others to be restored",
            ))
        } else {
            None
        };
        if let Some((reason, message)) = wait {
            self.unmet = (!is_booked).then(|| Unmet { reason, message: message.into() });
            return None;
        }
        let would_fail_again = self.failed.as_ref().is_some_and(|failed| {
            (failed.generation, failed.faulty) == (reservation.generation, faulty.len())
                && (failed.changes == cluster.changes() || Instant::now() < failed.retry)
        });
        (!would_fail_again).then(|| Job { entry: entry.clone(), record: record.cloned(), faulty })
    }
}
