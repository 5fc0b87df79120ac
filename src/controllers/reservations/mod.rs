//! Books reservations, moves them through time, and records the result.
//!
//! ```text
//! Pending --booked--> Scheduled <--the clock--> Active --no occurrence left--> Completed
//! ```
//!
//! An assignment takes effect as soon as it is put in the cache here. The status is written afterwards.
//!
//! Each reservation has a [`tracker`]. Its [`searcher`] finds the assignment, and its [`reporter`] says when the
//! [`status`] needs an [`update`].

mod reporter;
mod searcher;
mod status;
mod tracker;
mod update;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use self::tracker::Tracker;
use self::update::Update;
use super::controller::Controller;
use crate::cache::Cache;
use crate::model::reservation::Reservation;
use crate::parse::Name;
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::writes::each;

#[derive(Default)]
pub struct Reservations {
    /// By UID.
    trackers: HashMap<Name, Tracker>,
}

impl Controller for Reservations {
    const RUNS_ON_CHANGE: bool = true;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let (reservations, changes_before) = {
            let mut cache = ctx.lock();
            let changes_before = cache.cluster().changes();
            cache.advance();
            (self.in_order_of_booking(&cache), changes_before)
        };
        let failing = self.trackers.values().filter(|tracker| tracker.searcher.is_failing()).count() as u32;
        // The trackers of deleted reservations are not carried over.
        let mut trackers = HashMap::with_capacity(reservations.len());
        let mut updates = reporter::updates_of_invalid(&ctx.lock(), now());
        for reservation in reservations {
            let mut tracker = self.trackers.remove(&reservation.uid).unwrap_or_default();
            let search = tracker.searcher.run(ctx, &reservation, failing).await;
            updates.extend(tracker.step(&mut ctx.lock(), &reservation, search));
            trackers.insert(reservation.uid.clone(), tracker);
            tokio::task::coop::consume_budget().await;
        }
        self.trackers = trackers;
        if ctx.lock().cluster().changes() != changes_before {
            ctx.changed.send_replace(());
        }
        for uid in write_all(ctx, updates).await {
            if let Some(tracker) = self.trackers.get_mut(uid.as_str()) {
                tracker.reporter.note_failed_write();
            }
        }
    }
}

impl Reservations {
    /// Reservations are booked in the order in which they were made. Of two that were made in the same second, a
    /// reservation that an earlier pass has seen comes first.
    fn in_order_of_booking(&self, cache: &Cache) -> Vec<Arc<Reservation>> {
        let mut reservations: Vec<_> =
            cache.cluster().reservations().map(|entry| entry.reservation.clone()).collect();
        reservations.sort_by_cached_key(|reservation| {
            let is_new = !self.trackers.contains_key(&reservation.uid);
            (cache.objects().first_made(reservation), is_new)
        });
        reservations
    }
}

/// Writes the statuses and posts their Events. Returns the UIDs of the reservations whose status was not written.
async fn write_all(ctx: &Context, updates: Vec<Update>) -> Vec<String> {
    let failed = &Mutex::new(Vec::new());
    each(updates, |update| async move {
        let is_written = update.write(ctx).await;
        if !is_written && let Some(uid) = &update.seen.uid {
            failed.lock().push(uid.clone());
        }
        for event in update.events {
            ctx.recorder.post(event.about(update.seen.clone()));
        }
    })
    .await;
    std::mem::take(&mut *failed.lock())
}
