//! Turns a reservation's assessment into its status and Events.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Compared, Track};
use crate::api::keys;
use crate::api::reservation::{Phase, ReservationStatus};
use crate::cache::Cache;
use crate::cache::objects::{Backup, Objects, Stored};
use crate::controllers::status;
use crate::model::reservation::assignment::{NodeAllocation, ReservationInfo};
use crate::model::tres_list::{add_tres, show_tres};
use crate::parse::hostlist;
use crate::parse::time::{self, Time};
use crate::reservation::backup::BackupRecord;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::{api_of, succeeded};
use crate::status::condition::{ConditionValue, api_time, condition};
use crate::status::reservation::Assessment;

/// A status in which only a message has changed is written at most this often. On a busy cluster, the numbers
/// in a message change all the time.
const REWORD_EVERY: Duration = Duration::from_secs(2);
const MAX_NODE_LIST: usize = 80;

pub struct Update {
    pub seen: ObjectReference,
    pub status: ReservationStatus,
    /// The copy of the booking for backups, if that has changed.
    record: Option<BackupRecord>,
    pub events: Vec<NewEvent>,
}

/// Writes the booking's copy for backups and then the status, in that order so that a backup never has a
/// status without its copy. Says whether the status was written.
pub async fn write(ctx: &Context, Update { seen, status, record, .. }: &Update) -> bool {
    let mut seen = seen.clone();
    if let Some(record) = record {
        let metadata = json!({"resourceVersion": seen.resource_version, "annotations": {keys::BOOKING: record.to_annotation()}});
        let (api, name) = (
            api_of(&ctx.client, seen.kind.as_deref().unwrap_or_default(), seen.namespace.as_deref()),
            seen.name.clone().unwrap_or_default(),
        );
        let written = api
            .patch_metadata(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
            .await;
        // A failure is only logged. An admission policy may forbid the annotation, and the
        // status matters more.
        succeeded("copy a booking for backups", &written);
        seen.resource_version =
            written.map_or(seen.resource_version, |written| written.metadata.resource_version);
    }
    status::write(ctx, &seen, status).await
}

pub(super) fn update(
    track: &mut Track,
    objects: &Objects,
    entry: &ReservationInfo,
    assessment: Assessment,
    now: Time,
) -> Option<Update> {
    let stored = objects.reservations.get(&entry.reservation.name)?;
    let compared = Some(Compared {
        assignment: entry.assignment.clone(),
        version: stored.reference.resource_version.clone(),
    });
    let is_use_as_stored = track.idle_since.and_then(api_time) == stored.status.idle_since
        && used_gpu_seconds(track) == stored.status.used_gpu_seconds;
    let is_too_soon_to_reword = track.written_at.is_some_and(|at| at.elapsed() < REWORD_EVERY);
    let is_old_news =
        |old: &Assessment| *old == assessment || (old.is_like(&assessment) && is_too_soon_to_reword);
    if track.compared == compared && is_use_as_stored && track.assessment.as_ref().is_some_and(is_old_news) {
        return None;
    }
    let status = status(track, stored, entry, &assessment, now);
    let mut events = std::mem::take(&mut track.searcher.events);
    if status.phase != stored.status.phase {
        events.push(transition(&assessment));
    } else if !assessment.ready.is_true && track.assessment.as_ref().is_some_and(|old| old.ready.is_true) {
        events.push(NewEvent::warning("NotReady", assessment.ready.message.clone()));
    }
    if let Some(ConditionValue { message, .. }) = &assessment.maintenance
        && !stored.status.conditions.iter().any(|told| told.message == *message)
    {
        events.push(NewEvent::warning("Maintenance", message.clone()));
    }
    (track.assessment, track.compared) = (Some(assessment), compared);
    let record = new_record(track, objects, entry);
    (status != stored.status || record.is_some()).then(|| {
        track.written_at = Some(Instant::now());
        Update { seen: stored.reference.clone(), status, record, events }
    })
}

fn new_record(track: &Track, objects: &Objects, entry: &ReservationInfo) -> Option<BackupRecord> {
    let Backup { digest, record: old } = objects.backups.get(&entry.reservation.name)?;
    let awaits_restore = entry.assignment.is_none() && old.is_some();
    let awaits_edit = entry.assignment.is_some() && !entry.is_booked_as_asked();
    if awaits_restore || awaits_edit || objects.reservations.get(&entry.reservation.name)?.invalid.is_some() {
        return None;
    }
    let made = objects.first_made(&entry.reservation);
    let new = BackupRecord::new(digest.clone(), made, entry.assignment.as_deref(), used_gpu_seconds(track));
    (Some(&new) != old.as_ref()).then_some(new)
}

fn status(
    track: &Track,
    stored: &Stored<ReservationStatus>,
    entry: &ReservationInfo,
    assessment: &Assessment,
    now: Time,
) -> ReservationStatus {
    let booked = stored.invalid.as_ref().map_or_else(|| assessment.booked.clone(), ConditionValue::invalid);
    let condition = |type_, value| condition(type_, value, stored.generation, &stored.status.conditions, now);
    let mut status = ReservationStatus {
        phase: Some(assessment.phase),
        start_time: assessment.window.and_then(|window| api_time(window.start)),
        end_time: assessment.window.and_then(|window| api_time(window.end)),
        used_gpu_seconds: used_gpu_seconds(track),
        idle_since: track.idle_since.and_then(api_time),
        conditions: vec![condition("Booked", &booked), condition("Ready", &assessment.ready)],
        ..ReservationStatus::default()
    };
    status.conditions.extend(assessment.maintenance.as_ref().map(|value| condition("Maintenance", value)));
    if let Some(assignment) = &entry.assignment {
        let mut total = Vec::new();
        for allocation in &assignment.allocations {
            add_tres(&mut total, &allocation.tres);
        }
        let mut node_list =
            hostlist::compress(assignment.allocations.iter().map(|allocation| allocation.node.as_str()));
        if node_list.len() > MAX_NODE_LIST {
            node_list = format!(
                "{}... ({} nodes)",
                node_list.chars().take(MAX_NODE_LIST - 20).collect::<String>(),
                assignment.allocations.len()
            );
        }
        status.nodes = assignment.allocations.iter().map(NodeAllocation::to_status).collect();
        status.node_list = Some(node_list);
        status.total_tres = Some(show_tres(total.iter().map(|(tres, amount)| (tres, *amount))));
        status.booked_at = api_time(assignment.booked_at);
        status.booked_generation = Some(assignment.generation);
        status.purged_at = assignment.schedule.purged.and_then(api_time);
    }
    status
}

fn used_gpu_seconds(track: &Track) -> Option<i64> {
    track.meter?.reported()
}

fn transition(assessment: &Assessment) -> NewEvent {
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

/// Status updates for the reservations that got past the webhook although their spec was never valid.
pub fn of_invalid(cache: &Cache, now: Time) -> Vec<Update> {
    let update = |stored: &Stored<ReservationStatus>| {
        let value = ConditionValue::invalid(stored.invalid.as_ref()?);
        let conditions = ["Booked", "Ready"]
            .map(|type_| condition(type_, &value, stored.generation, &stored.status.conditions, now));
        let status = ReservationStatus {
            phase: Some(Phase::Pending),
            conditions: conditions.into(),
            ..ReservationStatus::default()
        };
        (status != stored.status).then(|| Update {
            seen: stored.reference.clone(),
            status,
            record: None,
            events: Vec::new(),
        })
    };
    let unparsed = cache
        .objects()
        .reservations
        .iter()
        .filter(|(name, stored)| stored.invalid.is_some() && cache.cluster().reservation(name).is_none());
    unparsed.filter_map(|(_, stored)| update(stored)).collect()
}
