//! Finds a first booking, one for an edited spec, or one with faulty nodes replaced.
//!
//! A search runs on a snapshot, so no pod waits for it. If what it chose has been taken by the time that it
//! is done, it runs once more under the lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::current;
use crate::grammar::time::{Seconds, Time};
use crate::grammar::{Name, hostlist};
use crate::operator::Operator;
use crate::rules::booking::{self, Unmet};
use crate::rules::cluster::Entry;
use crate::rules::record::Record;
use crate::rules::repair::{self, Fault, Faults};
use crate::rules::reservation::{Booking, Reservation};
use crate::rules::{Cluster, edits};
use crate::state::State;

/// Searches that keep failing may take about this part of the leader's time.
const SEARCH_SHARE: u32 = 10;
/// A reservation that was Pending in a backup waits so long for those that were booked to be restored too.
const RESTORE_TAKES: Seconds = 10;

#[derive(Default)]
pub struct Searcher {
    /// Why the present spec is not booked.
    pub unmet: Option<Unmet>,
    /// Events for the next status.
    pub notices: Vec<(&'static str, String)>,
    faults: Faults,
    failed: Option<Failure>,
}

/// The last search, which found nothing.
struct Failure {
    generation: i64,
    faulty: usize,
    /// The cluster's count of changes.
    changes: u64,
    retry: Instant,
}

#[derive(Clone)]
struct Job {
    entry: Entry,
    record: Option<Record>,
    faulty: Vec<(Name, Fault)>,
}

#[derive(Default)]
struct Found {
    booking: Option<Booking>,
    unmet: Option<Unmet>,
    /// A sentence for each node that was replaced.
    moves: Vec<String>,
}

impl Searcher {
    pub fn is_failing(&self) -> bool {
        self.failed.is_some()
    }

    /// Says whether there was a search. `failing` is how many reservations have searched in vain.
    pub async fn run(&mut self, operator: &Operator, reservation: &Reservation, failing: u32) -> bool {
        let (job, snapshot, now) = {
            let mut state = operator.lock();
            let Some(job) = self.job(&state, reservation) else { return false };
            (job, state.cluster.snapshot(), state.now)
        };
        let (began, copy) = (Instant::now(), job.clone());
        let search = move || (copy.search(&snapshot, now), snapshot);
        let Ok((mut found, snapshot)) = tokio::task::spawn_blocking(search).await else { return false };
        let mut state = operator.lock();
        if current(&state, reservation).is_none_or(|entry| entry.reservation != job.entry.reservation) {
            return false;
        }
        let still_fits = |found| booking::still_fits(&state.cluster, &snapshot, &job.entry, found, state.now);
        if !found.booking.as_ref().is_none_or(still_fits) {
            found = job.search(&state.cluster, state.now);
        }
        let pause = (began.elapsed() * SEARCH_SHARE * failing.max(1)).min(Duration::from_secs(30));
        self.failed = found.booking.is_none().then(|| Failure {
            generation: job.entry.reservation.generation,
            faulty: job.faulty.len(),
            changes: snapshot.changes(),
            retry: Instant::now() + pause,
        });
        self.unmet = found.unmet;
        self.notices.extend(found.moves.into_iter().map(|message| ("NodeReplaced", message)));
        if let Some(booking) = found.booking {
            let (entry, now) = (Entry { booking: Some(Arc::new(booking)), ..job.entry }, state.now);
            state.set_reservation(&reservation.name, Some(entry), now);
        }
        true
    }

    fn job(&mut self, state: &State, reservation: &Reservation) -> Option<Job> {
        let (entry, cluster, now) = (current(state, reservation)?, &state.cluster, state.now);
        let (reservation, record) = (&entry.reservation, state.objects.record(&reservation.name));
        let was_booked = record.is_some_and(|record| record.booked_at.is_some());
        if entry.booking.is_none() && !was_booked && entry.next_window(now).is_none() {
            return None;
        }
        let faulty = match entry.booking.as_ref().filter(|booking| !booking.is_over(now)) {
            Some(booking) => self.faults.due(cluster, reservation, booking, now),
            None => Vec::new(),
        };
        let is_booked = entry.is_booked_as_asked();
        if is_booked && faulty.is_empty() {
            self.failed = None;
            return None;
        }
        let is_restored_pending = !was_booked && state.objects.first_made(reservation) != reservation.created;
        let wait = if !state.authority.is_settled() {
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

impl Job {
    fn search(&self, cluster: &Cluster, now: Time) -> Found {
        let (reservation, previous) = (&*self.entry.reservation, self.entry.booking.as_deref());
        let mut found = Found::default();
        if !self.entry.is_booked_as_asked() {
            match booking::book_or_restore(cluster, reservation, previous, self.record.as_ref(), now) {
                Ok(booking) => return Found { booking: Some(booking), ..found },
                Err(unmet) => found.unmet = Some(edits::with_outlook(cluster, reservation, unmet, now)),
            }
        }
        for (node, fault) in &self.faulty {
            let Some(before) = found.booking.as_ref().or(previous) else { break };
            let replaced = before
                .share_on(node)
                .and_then(|broken| repair::replace(cluster, reservation, before, broken, now));
            if let Some(after) = replaced {
                let moved = after.shares.iter().filter(|share| before.share_on(&share.node) != Some(share));
                let moved = hostlist::compress(moved.map(|share| share.node.as_str()));
                found.moves.push(format!("{node} {fault}, so its share is now on {moved}"));
                found.booking = Some(after);
            }
        }
        found
    }
}
