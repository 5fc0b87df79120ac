//! Decides when a reservation's status must be written, and which Events go with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::status::{self, Observation};
use super::update::Update;
use crate::api::reservation::{Phase, ReservationStatus};
use crate::cache::Cache;
use crate::cache::objects::{Backup, Objects, Stored};
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::{self, Time};
use crate::reservation::backup::BackupRecord;
use crate::runtime::events::NewEvent;
use crate::status::condition::{ConditionValue, api_time};
use crate::status::reservation::Assessment;

/// A status in which only a message has changed is written at most this often. On a busy cluster, the numbers
/// in a message change all the time.
const REWORD_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Reporter {
    /// The assessment that a status was last put together from.
    assessment: Option<Assessment>,
    compared: Option<Compared>,
    written_at: Option<Instant>,
}

/// The assignment and the resource version for which we last checked that the stored status is right.
struct Compared {
    assignment: Option<Arc<Assignment>>,
    version: Option<String>,
}

impl Reporter {
    pub(super) fn last_assessment(&self) -> Option<&Assessment> {
        self.assessment.as_ref()
    }

    /// Whether the stored status has been checked for this assignment and this resource version.
    pub(super) fn has_compared(&self, entry: &ReservationInfo, stored: &Stored<ReservationStatus>) -> bool {
        self.compared.as_ref().is_some_and(|compared| {
            compared.assignment == entry.assignment && compared.version == stored.reference.resource_version
        })
    }

    /// Makes the next pass check the stored status again.
    pub(super) fn note_failed_write(&mut self) {
        self.compared = None;
    }

    /// What to write, if anything. Once a status is put together, the `search_events` are taken to go with it.
    pub(super) fn update(
        &mut self,
        objects: &Objects,
        observation: Observation,
        search_events: &mut Vec<NewEvent>,
    ) -> Option<Update> {
        let entry = observation.entry;
        let stored = objects.reservations.get(&entry.reservation.name)?;
        if self.is_up_to_date(&observation, stored) {
            return None;
        }
        let status = status::of(&observation, stored);
        let mut events = std::mem::take(search_events);
        events.extend(self.events_for(&observation.assessment, &stored.status));
        let record = changed_backup_record(objects, &observation);
        self.assessment = Some(observation.assessment);
        self.compared = Some(Compared {
            assignment: entry.assignment.clone(),
            version: stored.reference.resource_version.clone(),
        });
        if status == stored.status && record.is_none() {
            return None;
        }
        self.written_at = Some(Instant::now());
        Some(Update { seen: stored.reference.clone(), status, record, events })
    }

    /// Whether nothing has changed since the last check, except perhaps a message that it is too soon to reword.
    fn is_up_to_date(&self, observation: &Observation, stored: &Stored<ReservationStatus>) -> bool {
        let Some(last) = &self.assessment else { return false };
        let new = &observation.assessment;
        let is_use_as_stored = observation.idle_since.and_then(api_time) == stored.status.idle_since
            && observation.used_gpu_seconds == stored.status.used_gpu_seconds;
        let is_too_soon_to_reword = self.written_at.is_some_and(|at| at.elapsed() < REWORD_EVERY);
        self.has_compared(observation.entry, stored)
            && is_use_as_stored
            && (last == new || (last.is_like(new) && is_too_soon_to_reword))
    }

    /// The Events for what is new in an assessment.
    fn events_for(&self, assessment: &Assessment, stored: &ReservationStatus) -> Vec<NewEvent> {
        let mut events = Vec::new();
        let was_ready = self.assessment.as_ref().is_some_and(|last| last.ready.is_true);
        if stored.phase != Some(assessment.phase) {
            events.push(new_phase_event(assessment));
        } else if was_ready && !assessment.ready.is_true {
            events.push(NewEvent::warning("NotReady", assessment.ready.message.clone()));
        }
        if let Some(ConditionValue { message, .. }) = &assessment.maintenance
            && !stored.conditions.iter().any(|condition| condition.message == *message)
        {
            events.push(NewEvent::warning("Maintenance", message.clone()));
        }
        events
    }
}

fn new_phase_event(assessment: &Assessment) -> NewEvent {
    let times = assessment
        .window
        .map(|window| format!("from {} until {}", time::show(window.start), time::show(window.end)));
    match (assessment.phase, times) {
        (Phase::Scheduled, Some(times)) => NewEvent::normal("Scheduled", format!("booked {times}")),
        (Phase::Active, Some(times)) => NewEvent::normal("Active", format!("open to its owners {times}")),
        (Phase::Completed, _) => NewEvent::normal("Completed", assessment.ready.message.clone()),
        _ => NewEvent::normal("Pending", assessment.booked.message.clone()),
    }
}

/// The copy of the assignment for backups, if it should be written. The old copy is kept while it waits to be
/// restored, while an edit waits to be booked, and while the spec is invalid.
fn changed_backup_record(objects: &Objects, observation: &Observation) -> Option<BackupRecord> {
    let entry = observation.entry;
    let Backup { digest, record: old } = objects.backups.get(&entry.reservation.name)?;
    let awaits_restore = entry.assignment.is_none() && old.is_some();
    let awaits_edit = entry.assignment.is_some() && !entry.is_assigned_for_current_spec();
    if awaits_restore || awaits_edit || objects.reservations.get(&entry.reservation.name)?.invalid.is_some() {
        return None;
    }
    let made = objects.first_made(&entry.reservation);
    let new =
        BackupRecord::new(digest.clone(), made, entry.assignment.as_deref(), observation.used_gpu_seconds);
    if old.as_ref() == Some(&new) { None } else { Some(new) }
}

/// Status updates for the reservations that got past the webhook although their spec was never valid.
pub(super) fn updates_of_invalid(cache: &Cache, now: Time) -> Vec<Update> {
    let mut updates = Vec::new();
    for (name, stored) in &cache.objects().reservations {
        if let Some(invalid) = &stored.invalid
            && cache.cluster().reservation(name).is_none()
        {
            let status = status::of_invalid(invalid, stored, now);
            if status != stored.status {
                updates.push(Update {
                    seen: stored.reference.clone(),
                    status,
                    record: None,
                    events: Vec::new(),
                });
            }
        }
    }
    updates
}
