//! Books reservations, moves them through time, and records the result.
//!
//! ```text
//! Pending --booked--> Scheduled <--the clock--> Active --no occurrence left--> Completed
//! ```
//!
//! A booking holds from the moment it is decided here. The status follows.

mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::report::Update;
use super::events::Notice;
use super::{Controller, each, status};
use crate::api::GpuReservation;
use crate::api::reservation::Phase;
use crate::grammar::time::{MINUTE, Time};
use crate::grammar::{Name, hostlist};
use crate::operator::{Operator, now};
use crate::rules::booking::{self, Unmet};
use crate::rules::cluster::Entry;
use crate::rules::reservation::Booking;
use crate::rules::standing::{self, Standing};
use crate::rules::{edits, occupancy, repair};
use crate::state::State;

/// Searches that keep failing may take about this part of the leader's time.
const SEARCH_SHARE: u32 = 10;

#[derive(Default)]
pub struct Reservations {
    /// By UID.
    tracks: HashMap<Name, Track>,
}

/// What the leader remembers of one reservation between passes.
#[derive(Default)]
struct Track {
    unmet: Option<Unmet>,
    /// The last search that failed: the spec's generation, the cluster's changes, and when to retry.
    failed: Option<(i64, u64, Instant)>,
    idle_since: Option<Time>,
    usage: Option<Usage>,
    standing: Option<Standing>,
    /// The booking and the resource version that the status was last compared for.
    compared: Option<(Option<Arc<Booking>>, Option<String>)>,
    written_at: Option<Instant>,
    notices: Vec<(&'static str, String)>,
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

    async fn pass(&mut self, operator: &Operator) {
        let (queue, changes) = {
            let mut state = operator.lock();
            let changes = state.cluster.changes();
            state.cluster.advance(now());
            let mut queue: Vec<_> =
                state.cluster.reservations().map(|entry| entry.reservation.clone()).collect();
            // First come, first served.
            queue.sort_by_key(|reservation| {
                (reservation.created, !self.tracks.contains_key(&reservation.uid))
            });
            (queue, changes)
        };
        let failing = self.tracks.values().filter(|track| track.failed.is_some()).count() as u32;
        let mut tracks = HashMap::with_capacity(queue.len());
        let mut updates = report::of_invalid(&operator.lock(), now());
        for reservation in queue {
            let mut state = operator.lock();
            let mut track = self.tracks.remove(&reservation.uid).unwrap_or_default();
            if state.authority.leads()
                && state
                    .cluster
                    .reservation(&reservation.name)
                    .is_some_and(|entry| entry.reservation.uid == reservation.uid)
            {
                updates.extend(track.step(&mut state, &reservation.name, failing, now()));
            }
            tracks.insert(reservation.uid.clone(), track);
        }
        self.tracks = tracks;
        if operator.lock().cluster.changes() != changes {
            operator.changed.send_replace(());
        }
        let failed = parking_lot::Mutex::new(Vec::new());
        each(updates, |Update { seen, status, notices }| {
            let failed = &failed;
            async move {
                if !status::write::<GpuReservation>(operator, &seen, &status).await {
                    failed.lock().extend(seen.uid.clone());
                }
                for (reason, message) in notices {
                    Notice { about: seen.clone(), is_warning: reason == "NotReady", reason, message }
                        .publish(operator)
                        .await;
                }
            }
        })
        .await;
        for uid in failed.into_inner() {
            self.tracks.entry(uid.into()).and_modify(|track| track.compared = None);
        }
    }
}

impl Track {
    fn step(&mut self, state: &mut State, name: &Name, failing: u32, now: Time) -> Option<Update> {
        let mut entry = state.cluster.reservation(name)?.clone();
        if let Some(booking) =
            self.search(state, &entry, failing, now).or_else(|| self.purge(state, &entry, now))
        {
            entry.booking = Some(Arc::new(booking));
            state.set_reservation(name, Some(entry.clone()), now);
        }
        state.objects.fulfil(&entry.reservation.uid, entry.reservation.generation);
        self.meter(state, &entry, now);
        let standing = standing::of_reservation(&state.cluster, &entry, self.unmet.as_ref(), now);
        if self
            .standing
            .as_ref()
            .is_none_or(|old| (old.phase, old.window) != (standing.phase, standing.window))
        {
            state.reconsider(name);
        }
        report::update(self, state.objects.reservations.get(name)?, &entry, standing, now)
    }

    fn meter(&mut self, state: &State, entry: &Entry, now: Time) {
        let name = &entry.reservation.name;
        let stored = || {
            state
                .objects
                .reservations
                .get(name)
                .and_then(|stored| stored.status.used_gpu_seconds)
                .unwrap_or(0)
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

    /// A first booking, one for an edited spec, or one with a faulty node replaced.
    fn search(&mut self, state: &State, entry: &Entry, failing: u32, now: Time) -> Option<Booking> {
        let (cluster, reservation) = (&state.cluster, &*entry.reservation);
        let booking = entry.booking.as_deref();
        let is_booked = booking.is_some_and(|booking| booking.generation == reservation.generation);
        if booking.is_none() && entry.next_window(now).is_none() {
            return None;
        }
        if !state.authority.is_settled() {
            let message = "bookings wait under a minute after the operator's leader has failed".into();
            self.unmet = (!is_booked).then_some(Unmet { reason: "Handover", message });
            return None;
        }
        if self.failed.is_some_and(|(generation, changes, retry)| {
            generation == reservation.generation && (changes == cluster.changes() || Instant::now() < retry)
        }) {
            return None;
        }
        let began = Instant::now();
        if !is_booked {
            match booking::book(cluster, reservation, booking, now) {
                Ok(booking) => {
                    (self.unmet, self.failed) = (None, None);
                    return Some(booking);
                }
                Err(unmet) => self.unmet = Some(edits::with_outlook(cluster, reservation, unmet, now)),
            }
        }
        let (repaired, is_whole) = booking
            .filter(|booking| !booking.is_over(now))
            .map_or((None, true), |booking| self.repair(state, entry, booking, now));
        let pause = (began.elapsed() * SEARCH_SHARE * failing.max(1)).min(Duration::from_secs(30));
        let is_stuck = repaired.is_none() && !(is_booked && is_whole);
        self.failed = is_stuck.then(|| (reservation.generation, cluster.changes(), Instant::now() + pause));
        repaired
    }

    /// The booking with every faulty node replaced that can be, and whether it had no fault.
    fn repair(
        &mut self,
        state: &State,
        entry: &Entry,
        booking: &Booking,
        now: Time,
    ) -> (Option<Booking>, bool) {
        let (mut repaired, mut is_whole) = (None::<Booking>, true);
        for share in &booking.shares {
            let Some(fault) = repair::fault(&state.cluster, &entry.reservation, booking, share, now) else {
                continue;
            };
            is_whole = false;
            let before = repaired.as_ref().unwrap_or(booking);
            let broken = before.share_on(&share.node).unwrap_or(share);
            if let Some(after) = repair::replace(&state.cluster, &entry.reservation, before, broken, now) {
                let moved = after.shares.iter().filter(|share| before.share_on(&share.node) != Some(share));
                let moved = hostlist::compress(moved.map(|share| share.node.as_str()));
                self.notices.push((
                    "NodeReplaced",
                    format!("{} {fault}, so its share is now on {moved}", share.node),
                ));
                repaired = Some(after);
            }
        }
        (repaired, is_whole)
    }

    /// The booking with its present occurrence ended, if that has been idle for too long.
    fn purge(&mut self, state: &mut State, entry: &Entry, now: Time) -> Option<Booking> {
        let name = &entry.reservation.name;
        let idle_since = self.idle_since.take();
        let (limit, booking) = (entry.reservation.purge_after_idle?, entry.booking.as_ref()?);
        let stored = state.objects.reservations.get_mut(name)?;
        let was_used = std::mem::take(&mut stored.used);
        let window = booking.schedule.current(now).filter(|window| window.is_open(now))?;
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
            None if was_active => now,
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
