//! Takes one reservation through a pass: ends an idle occurrence, meters its use, and assesses how it stands.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::reporter::Reporter;
use super::searcher::{Search, Searcher, current_entry};
use super::status::Observation;
use super::update::Update;
use crate::api::objects::second;
use crate::api::reservation::Phase;
use crate::cache::Cache;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::moves::{Move, Purpose};
use crate::parse::time::Time;
use crate::parse::{Name, hostlist};
use crate::reservation::idle::{self, History, Idleness};
use crate::reservation::meter::Meter;
use crate::runtime::events::NewEvent;
use crate::status::reservation::assess;

/// What the leader remembers of one reservation between passes.
#[derive(Default)]
pub(super) struct Tracker {
    pub(super) searcher: Searcher,
    pub(super) reporter: Reporter,
    idle_since: Option<Time>,
    meter: Option<Meter>,
    assessed_at: Time,
    /// The moves that are not stored yet, and have their Event.
    announced: Vec<Move>,
}

impl Tracker {
    /// Does all that follows the search in a pass, and returns what to write, if anything.
    pub(super) fn step(
        &mut self,
        cache: &mut Cache,
        reservation: &Reservation,
        search: Search,
    ) -> Option<Update> {
        let mut entry = current_entry(cache, reservation)?.clone();
        let name = &reservation.name;
        let now = cache.now();
        if entry.reservation.generation != reservation.generation {
            // The spec was edited during this pass, and no assignment has been searched for since. The next pass
            // does that.
            return None;
        }
        if cache.cluster().awaits_moves(name) {
            return None;
        }
        self.announce_moves(cache.cluster().unstored_moves(name));
        if let Some(assignment) = self.purge_if_idle(cache, &entry) {
            entry.assignment = Some(Arc::new(assignment));
            cache.set_reservation(name, Some(entry.clone()));
        }
        cache.pending_writes().fulfil(&reservation.uid, reservation.generation);
        let meter = self.meter.get_or_insert_with(|| Meter::new(cache.objects().used_gpu_seconds(name), now));
        meter.advance(cache.cluster(), &entry, now);
        let used_gpu_seconds = meter.reported();

        // A busy cluster brings many passes a second, and an assessment may have to look at every pod. So it is made
        // only once a second, unless the assignment or the object has changed or there was a search.
        let stored = cache.objects().reservations.get(name)?;
        if self.assessed_at == now && self.reporter.has_compared(&entry, stored) && search == Search::Skipped
        {
            return None;
        }
        self.assessed_at = now;
        let assessment = assess(cache.cluster(), &entry, self.searcher.unmet.as_ref(), now);
        let last = self.reporter.last_assessment();
        if last.is_none_or(|last| last.phase != assessment.phase || last.window != assessment.window) {
            cache.requeue_for_reservation(name);
        }
        let observation =
            Observation { entry: &entry, assessment, idle_since: self.idle_since, used_gpu_seconds, now };
        self.reporter.update(cache.objects(), observation, &mut self.searcher.events)
    }

    /// Adds an Event for each move that has none yet.
    fn announce_moves(&mut self, unstored: &[Move]) {
        for change in unstored.iter().filter(|change| !self.announced.contains(change)) {
            let old = hostlist::compress(change.nodes.keys().map(Name::as_str));
            let new: BTreeSet<_> = change.nodes.values().map(Name::as_str).collect();
            let purpose = match change.purpose {
                Purpose::StartWorkload => "so that a waiting workload can start",
                Purpose::AdmitReservation => "to make room for another reservation",
                Purpose::ClearStart => "where nothing is in its way",
            };
            let message = format!("its share of {old} is now on {}, {purpose}", hostlist::compress(new));
            self.searcher.events.push(NewEvent::normal("Moved", message));
        }
        self.announced = unstored.to_vec();
    }

    /// Applies `purgeAfterIdle`. If the present occurrence has been idle for too long, returns the assignment
    /// with that occurrence ended.
    fn purge_if_idle(&mut self, cache: &mut Cache, entry: &ReservationInfo) -> Option<Assignment> {
        let reservation = &entry.reservation;
        let idle_since = self.idle_since.take();
        let was_used = cache.take_use(&reservation.name);
        let stored = &cache.objects().reservations.get(&reservation.name)?.status;
        // In a new term there is no assessment yet, so go by what the last leader wrote in the status.
        let (idle_since, phase) = match self.reporter.last_assessment() {
            Some(assessment) => (idle_since, Some(assessment.phase)),
            None => (second(&stored.idle_since), stored.phase),
        };
        let is_just_restored = cache.objects().is_restored(reservation) && stored.booked_at.is_none();
        let was_open = phase == Some(Phase::Active) || is_just_restored;
        let history = History { idle_since, was_used, was_open };
        match idle::check(cache.cluster(), cache.queue(), entry, &history, cache.now()) {
            Idleness::NotIdle => {}
            Idleness::IdleSince(since) => self.idle_since = Some(since),
            Idleness::Purged(assignment) => return Some(assignment),
        }
        None
    }
}
