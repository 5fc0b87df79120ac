//! Books reservations, moves them through time, and records the result.
//!
//! ```text
//! Pending --booked--> Scheduled <--the clock--> Active --no occurrence left--> Completed
//! ```
//!
//! A booking holds from the moment it is decided here. The status follows.

mod report;
mod search;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use self::report::Update;
use self::search::Searcher;
use super::events::Notice;
use super::{Controller, each};
use crate::api::reservation::Phase;
use crate::grammar::Name;
use crate::grammar::time::{MINUTE, Time};
use crate::operator::{Operator, now};
use crate::rules::cluster::Entry;
use crate::rules::occupancy;
use crate::rules::reservation::{Booking, Reservation};
use crate::rules::standing::{self, Standing};
use crate::state::State;

#[derive(Default)]
pub struct Reservations {
    /// By UID.
    tracks: HashMap<Name, Track>,
}

/// What the leader remembers of one reservation between passes.
#[derive(Default)]
struct Track {
    searcher: Searcher,
    idle_since: Option<Time>,
    usage: Option<Usage>,
    standing: Option<Standing>,
    /// When the standing was last worked out.
    judged_at: Time,
    /// The booking and the resource version that the status was last compared for.
    compared: Option<(Option<Arc<Booking>>, Option<String>)>,
    written_at: Option<Instant>,
}

/// GPU-seconds that owners have used up to a time, the GPUs that they hold, and what to report.
#[derive(Clone, Copy)]
struct Usage {
    seconds: i64,
    as_of: Time,
    gpus: i64,
    reported: (i64, Time),
}

impl Controller for Reservations {
    const EAGER: bool = true;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let (queue, changes) = {
            let mut state = operator.lock();
            let changes = state.cluster.changes();
            state.cluster.advance(now());
            let mut queue: Vec<_> =
                state.cluster.reservations().map(|entry| entry.reservation.clone()).collect();
            // First come, first served.
            queue.sort_by_cached_key(|reservation| {
                (state.objects.first_made(reservation), !self.tracks.contains_key(&reservation.uid))
            });
            (queue, changes)
        };
        let failing = self.tracks.values().filter(|track| track.searcher.is_failing()).count() as u32;
        let mut tracks = HashMap::with_capacity(queue.len());
        let mut updates = report::of_invalid(&operator.lock(), now());
        for reservation in queue {
            let mut track = self.tracks.remove(&reservation.uid).unwrap_or_default();
            let has_searched = track.searcher.run(operator, &reservation, failing).await;
            updates.extend(track.step(&mut operator.lock(), &reservation, has_searched));
            tracks.insert(reservation.uid.clone(), track);
            tokio::task::coop::consume_budget().await;
        }
        self.tracks = tracks;
        if operator.lock().cluster.changes() != changes {
            operator.changed.send_replace(());
        }
        let failed = parking_lot::Mutex::new(Vec::new());
        each(updates, |update| {
            let failed = &failed;
            async move {
                if !report::write(operator, &update).await {
                    failed.lock().extend(update.seen.uid.clone());
                }
                for (reason, message) in update.notices {
                    let is_warning = ["NotReady", "Maintenance"].contains(&reason);
                    operator.outbox.post(Notice { about: update.seen.clone(), is_warning, reason, message });
                }
            }
        })
        .await;
        for uid in failed.into_inner() {
            self.tracks.entry(uid.into()).and_modify(|track| track.compared = None);
        }
    }
}

/// The reservation as it is now, unless it was deleted or this replica no longer leads.
fn current<'a>(state: &'a State, reservation: &Reservation) -> Option<&'a Entry> {
    let entry = state.cluster.reservation(&reservation.name)?;
    (entry.reservation.uid == reservation.uid && state.authority.leads()).then_some(entry)
}

impl Track {
    fn step(&mut self, state: &mut State, reservation: &Reservation, has_searched: bool) -> Option<Update> {
        let (mut entry, name, now) = (current(state, reservation)?.clone(), &reservation.name, state.now);
        if entry.reservation.generation != reservation.generation {
            // It was edited during this pass, and the edit has not been searched for.
            return None;
        }
        if let Some(booking) = self.purge(state, &entry, now) {
            entry.booking = Some(Arc::new(booking));
            state.set_reservation(name, Some(entry.clone()), now);
        }
        state.objects.expected.fulfil(&reservation.uid, reservation.generation);
        self.meter(state, &entry, now);
        // A busy cluster brings many passes a second, and the standing may have to look at every pod.
        let version = &state.objects.reservations.get(name)?.reference.resource_version;
        let is_as_compared = self
            .compared
            .as_ref()
            .is_some_and(|(booking, seen)| *booking == entry.booking && seen == version);
        if std::mem::replace(&mut self.judged_at, now) == now && is_as_compared && !has_searched {
            return None;
        }
        let standing = standing::of_reservation(&state.cluster, &entry, self.searcher.unmet.as_ref(), now);
        if self
            .standing
            .as_ref()
            .is_none_or(|old| (old.phase, old.window) != (standing.phase, standing.window))
        {
            state.reconsider(name);
        }
        report::update(self, &state.objects, &entry, standing, now)
    }

    fn meter(&mut self, state: &State, entry: &Entry, now: Time) {
        let name = &entry.reservation.name;
        let stored = || {
            let in_status =
                state.objects.reservations.get(name).and_then(|stored| stored.status.used_gpu_seconds);
            in_status
                .max(state.objects.record(name).and_then(|record| record.used_gpu_seconds))
                .unwrap_or(0)
                .max(0)
        };
        let usage = self.usage.get_or_insert_with(|| Usage {
            seconds: stored(),
            as_of: now - 1,
            gpus: 0,
            reported: (stored(), now),
        });
        if usage.as_of < now {
            usage.seconds = usage.seconds.saturating_add(usage.gpus.saturating_mul(now - usage.as_of));
            let open = entry.booking.as_ref().filter(|booking| booking.schedule.is_open(now));
            (usage.as_of, usage.gpus) =
                (now, open.map_or(0, |booking| occupancy::used_of(&state.cluster, name, booking, now)));
            if usage.gpus == 0 || usage.reported.1 + MINUTE <= now {
                usage.reported = (usage.seconds, now);
            }
        }
    }

    /// The booking with its present occurrence ended, if that has been idle for too long.
    fn purge(&mut self, state: &mut State, entry: &Entry, now: Time) -> Option<Booking> {
        let name = &entry.reservation.name;
        let idle_since = self.idle_since.take();
        let (limit, booking) = (entry.reservation.purge_after_idle?, entry.booking.as_ref()?);
        let is_restored = state.objects.first_made(&entry.reservation) != entry.reservation.created;
        let stored = state.objects.reservations.get_mut(name)?;
        let was_used = std::mem::take(&mut stored.used);
        let window = booking.schedule.current(now).filter(|window| window.is_open(now))?;
        let is_just_restored = is_restored && stored.status.booked_at.is_none();
        let (idle_since, was_active) = match &self.standing {
            Some(standing) => (idle_since, standing.phase == Phase::Active),
            None => (
                stored.status.idle_since.as_ref().map(|time| time.0.as_second()),
                stored.status.phase == Some(Phase::Active),
            ),
        };
        if state
            .cluster
            .sites_of(booking)
            .any(|site| state.cluster.seats(site, now).any(|seat| seat.is_in(name)))
            || state.waiting.values().any(|waiting| waiting.pod.wishes().reservation.as_ref() == Some(name))
        {
            return None;
        }
        let since = match idle_since.filter(|_| !was_used) {
            None if was_active || is_just_restored => now,
            since => since.unwrap_or(booking.booked_at).max(window.start),
        };
        let ends = since.saturating_add(limit);
        self.idle_since = (now < ends).then_some(since);
        (now >= ends).then(|| Booking {
            schedule: Arc::new(booking.schedule.purged_at(Some(ends))),
            ..Booking::clone(booking)
        })
    }
}
