//! Books reservations, moves them through time, and records the result.
//!
//! ```text
//! Pending --booked--> Scheduled <--the clock--> Active --no occurrence left--> Completed
//! ```
//!
//! A booking takes effect as soon as it is put in the cache here. The status is written afterwards.

mod report;
mod searcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use self::report::Update;
use self::searcher::Searcher;
use super::Controller;
use crate::api::objects::second;
use crate::api::reservation::Phase;
use crate::cache::Cache;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::reservation::idle::{self, History, Idleness};
use crate::reservation::meter::Meter;
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::writes::each;
use crate::status::reservation::{Assessment, assess};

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
    meter: Option<Meter>,
    assessment: Option<Assessment>,
    /// When the assessment was last worked out.
    judged_at: Time,
    compared: Option<Compared>,
    written_at: Option<Instant>,
}

/// The booking and the resource version for which we last checked that the status is right.
#[derive(PartialEq)]
struct Compared {
    assignment: Option<Arc<Assignment>>,
    version: Option<String>,
}

impl Controller for Reservations {
    const EAGER: bool = true;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let (queue, changes) = {
            let mut cache = ctx.lock();
            let changes = cache.cluster().changes();
            cache.advance();
            let mut queue: Vec<_> =
                cache.cluster().reservations().map(|entry| entry.reservation.clone()).collect();
            // Reservations are booked in the order in which they were made.
            queue.sort_by_cached_key(|reservation| {
                (cache.objects().first_made(reservation), !self.tracks.contains_key(&reservation.uid))
            });
            (queue, changes)
        };
        let failing = self.tracks.values().filter(|track| track.searcher.is_failing()).count() as u32;
        let mut tracks = HashMap::with_capacity(queue.len());
        let mut updates = report::of_invalid(&ctx.lock(), now());
        for reservation in queue {
            let mut track = self.tracks.remove(&reservation.uid).unwrap_or_default();
            let has_searched = track.searcher.run(ctx, &reservation, failing).await;
            updates.extend(track.step(&mut ctx.lock(), &reservation, has_searched));
            tracks.insert(reservation.uid.clone(), track);
            tokio::task::coop::consume_budget().await;
        }
        self.tracks = tracks;
        if ctx.lock().cluster().changes() != changes {
            ctx.changed.send_replace(());
        }
        let failed = parking_lot::Mutex::new(Vec::new());
        each(updates, |update| {
            let failed = &failed;
            async move {
                if !report::write(ctx, &update).await {
                    failed.lock().extend(update.seen.uid.clone());
                }
                for event in update.events {
                    ctx.recorder.post(event.about(update.seen.clone()));
                }
            }
        })
        .await;
        for uid in failed.into_inner() {
            self.tracks.entry(uid.into()).and_modify(|track| track.compared = None);
        }
    }
}

/// The cache's present entry for the reservation, or `None` if it was deleted or this replica
/// no longer leads.
fn current<'a>(cache: &'a Cache, reservation: &Reservation) -> Option<&'a ReservationInfo> {
    let entry = cache.cluster().reservation(&reservation.name)?;
    (entry.reservation.uid == reservation.uid && cache.leadership().leads()).then_some(entry)
}

impl Track {
    fn step(&mut self, cache: &mut Cache, reservation: &Reservation, has_searched: bool) -> Option<Update> {
        let (mut entry, name, now) = (current(cache, reservation)?.clone(), &reservation.name, cache.now());
        if entry.reservation.generation != reservation.generation {
            // The spec was edited during this pass, and no booking has been searched for since. The
            // next pass does that.
            return None;
        }
        if let Some(assignment) = self.purge(cache, &entry) {
            entry.assignment = Some(Arc::new(assignment));
            cache.set_reservation(name, Some(entry.clone()));
        }
        cache.pending_writes().fulfil(&reservation.uid, reservation.generation);
        let stored = || Meter::new(cache.objects().used_gpu_seconds(name), now);
        self.meter.get_or_insert_with(stored).advance(cache.cluster(), &entry, now);
        // A busy cluster brings many passes a second, and an assessment may have to look at every pod. So it
        // is made only once a second, unless the booking or the object has changed or there was a search.
        let version = &cache.objects().reservations.get(name)?.reference.resource_version;
        let is_as_compared = self
            .compared
            .as_ref()
            .is_some_and(|compared| compared.assignment == entry.assignment && compared.version == *version);
        if std::mem::replace(&mut self.judged_at, now) == now && is_as_compared && !has_searched {
            return None;
        }
        let assessment = assess(cache.cluster(), &entry, self.searcher.unmet.as_ref(), now);
        if self
            .assessment
            .as_ref()
            .is_none_or(|old| (old.phase, old.window) != (assessment.phase, assessment.window))
        {
            cache.requeue_for_reservation(name);
        }
        report::update(self, cache.objects(), &entry, assessment, now)
    }

    /// Applies `purgeAfterIdle`. If the present occurrence has been idle for too long, returns the booking
    /// with that occurrence ended.
    fn purge(&mut self, cache: &mut Cache, entry: &ReservationInfo) -> Option<Assignment> {
        let (reservation, idle_since) = (&entry.reservation, self.idle_since.take());
        let was_used = cache.take_use(&reservation.name);
        let stored = &cache.objects().reservations.get(&reservation.name)?.status;
        // In a new term there is no assessment yet, so go by what the last leader wrote in the status.
        let (idle_since, phase) = match &self.assessment {
            Some(assessment) => (idle_since, Some(assessment.phase)),
            None => (second(&stored.idle_since), stored.phase),
        };
        let is_just_restored = cache.objects().is_restored(reservation) && stored.booked_at.is_none();
        let history =
            History { idle_since, was_used, was_open: phase == Some(Phase::Active) || is_just_restored };
        match idle::check(cache.cluster(), cache.queue(), entry, &history, cache.now()) {
            Idleness::NotIdle => {}
            Idleness::IdleSince(since) => self.idle_since = Some(since),
            Idleness::Purged(assignment) => return Some(assignment),
        }
        None
    }
}
