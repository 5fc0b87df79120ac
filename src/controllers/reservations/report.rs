//! Turns a reservation's standing into its status and Events.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Track;
use crate::api::reservation::{Phase, ReservationStatus};
use crate::api::{GpuReservation, keys};
use crate::controllers::status::{self, api_time, condition};
use crate::controllers::succeeded;
use crate::grammar::hostlist;
use crate::grammar::time::{self, Time};
use crate::operator::Operator;
use crate::rules::catalog::show_tres;
use crate::rules::cluster::Entry;
use crate::rules::record::Record;
use crate::rules::reservation::{Share, add_tres};
use crate::rules::standing::{Standing, Verdict};
use crate::state::State;
use crate::state::objects::{Backup, Objects, Stored};

/// On a busy cluster the numbers in a message change all the time.
const REWORD_EVERY: Duration = Duration::from_secs(2);
const MAX_NODE_LIST: usize = 80;

pub struct Update {
    pub seen: ObjectReference,
    pub status: ReservationStatus,
    /// The copy of the booking for backups, if that has changed.
    record: Option<Record>,
    pub notices: Vec<(&'static str, String)>,
}

/// The copy goes first, so that a backup never has a status without it. Says whether both were written.
pub async fn write(operator: &Operator, Update { seen, status, record, .. }: &Update) -> bool {
    let mut seen = seen.clone();
    if let Some(record) = record {
        let metadata = json!({"resourceVersion": seen.resource_version, "annotations": {keys::BOOKING: record.to_annotation()}});
        let (api, name) =
            (Api::<GpuReservation>::all(operator.client.clone()), seen.name.clone().unwrap_or_default());
        let written = api
            .patch_metadata(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
            .await;
        // If a policy of the cluster forbids the annotation, the status matters more.
        succeeded("copy a booking for backups", &written);
        seen.resource_version =
            written.map_or(seen.resource_version, |written| written.metadata.resource_version);
    }
    status::write::<GpuReservation>(operator, &seen, status).await
}

pub(super) fn update(
    track: &mut Track,
    objects: &Objects,
    entry: &Entry,
    standing: Standing,
    now: Time,
) -> Option<Update> {
    let stored = objects.reservations.get(&entry.reservation.name)?;
    let compared = Some((entry.booking.clone(), stored.reference.resource_version.clone()));
    let is_use_as_stored = track.idle_since.and_then(api_time) == stored.status.idle_since
        && used_gpu_seconds(track) == stored.status.used_gpu_seconds;
    if let Some(old) = track.standing.as_ref().filter(|_| track.compared == compared && is_use_as_stored) {
        let gist = |standing: &Standing| {
            (
                standing.phase,
                standing.window,
                standing.booked.reason,
                standing.ready.reason,
                standing.maintenance.is_some(),
            )
        };
        if *old == standing
            || (gist(old) == gist(&standing)
                && track.written_at.is_some_and(|at| at.elapsed() < REWORD_EVERY))
        {
            return None;
        }
    }
    let status = status(track, stored, entry, &standing, now);
    let mut notices = std::mem::take(&mut track.searcher.notices);
    if status.phase != stored.status.phase {
        notices.push(transition(&standing));
    } else if !standing.ready.holds && track.standing.as_ref().is_some_and(|old| old.ready.holds) {
        notices.push(("NotReady", standing.ready.message.clone()));
    }
    if let Some(Verdict { message, .. }) = &standing.maintenance
        && !stored.status.conditions.iter().any(|told| told.message == *message)
    {
        notices.push(("Maintenance", message.clone()));
    }
    (track.standing, track.compared) = (Some(standing), compared);
    let record = new_record(track, objects, entry);
    (status != stored.status || record.is_some()).then(|| {
        track.written_at = Some(Instant::now());
        Update { seen: stored.reference.clone(), status, record, notices }
    })
}

fn new_record(track: &Track, objects: &Objects, entry: &Entry) -> Option<Record> {
    let Backup { digest, record: old } = objects.backups.get(&entry.reservation.name)?;
    let awaits_restore = entry.booking.is_none() && old.is_some();
    let awaits_edit = entry.booking.is_some() && !entry.is_booked_as_asked();
    if awaits_restore || awaits_edit || objects.reservations.get(&entry.reservation.name)?.invalid.is_some() {
        return None;
    }
    let made = objects.first_made(&entry.reservation);
    let new = Record::new(digest.clone(), made, entry.booking.as_deref(), used_gpu_seconds(track));
    (Some(&new) != old.as_ref()).then_some(new)
}

fn status(
    track: &Track,
    stored: &Stored<ReservationStatus>,
    entry: &Entry,
    standing: &Standing,
    now: Time,
) -> ReservationStatus {
    let booked = stored.invalid.as_ref().map_or_else(|| standing.booked.clone(), Verdict::invalid);
    let condition =
        |type_, verdict| condition(type_, verdict, stored.generation, &stored.status.conditions, now);
    let mut status = ReservationStatus {
        phase: Some(standing.phase),
        start_time: standing.window.and_then(|window| api_time(window.start)),
        end_time: standing.window.and_then(|window| api_time(window.end)),
        used_gpu_seconds: used_gpu_seconds(track),
        idle_since: track.idle_since.and_then(api_time),
        conditions: vec![condition("Booked", &booked), condition("Ready", &standing.ready)],
        ..ReservationStatus::default()
    };
    status.conditions.extend(standing.maintenance.as_ref().map(|verdict| condition("Maintenance", verdict)));
    if let Some(booking) = &entry.booking {
        let mut total = Vec::new();
        booking.shares.iter().for_each(|share| add_tres(&mut total, &share.tres));
        let mut node_list = hostlist::compress(booking.shares.iter().map(|share| share.node.as_str()));
        if node_list.len() > MAX_NODE_LIST {
            node_list = format!(
                "{}... ({} nodes)",
                node_list.chars().take(MAX_NODE_LIST - 20).collect::<String>(),
                booking.shares.len()
            );
        }
        status.nodes = booking.shares.iter().map(Share::to_status).collect();
        status.node_list = Some(node_list);
        status.total_tres = Some(show_tres(total.iter().map(|(tres, amount)| (tres, *amount))));
        status.booked_at = api_time(booking.booked_at);
        status.booked_generation = Some(booking.generation);
        status.purged_at = booking.schedule.purged.and_then(api_time);
    }
    status
}

fn used_gpu_seconds(track: &Track) -> Option<i64> {
    track.usage.map(|usage| usage.reported.0).filter(|&seconds| seconds > 0)
}

fn transition(standing: &Standing) -> (&'static str, String) {
    let times = standing
        .window
        .map(|window| format!("from {} until {}", time::show(window.start), time::show(window.end)));
    match (standing.phase, times) {
        (Phase::Scheduled, Some(times)) => ("Scheduled", format!("booked {times}")),
        (Phase::Active, Some(times)) => ("Active", format!("open to its owners {times}")),
        (Phase::Completed, _) => ("Completed", standing.ready.message.clone()),
        _ => ("Pending", standing.booked.message.clone()),
    }
}

/// For objects that got past the webhook and never made sense.
pub fn of_invalid(state: &State, now: Time) -> Vec<Update> {
    let update = |stored: &Stored<ReservationStatus>| {
        let verdict = Verdict::invalid(stored.invalid.as_ref()?);
        let conditions = ["Booked", "Ready"]
            .map(|type_| condition(type_, &verdict, stored.generation, &stored.status.conditions, now));
        let status = ReservationStatus {
            phase: Some(Phase::Pending),
            conditions: conditions.into(),
            ..ReservationStatus::default()
        };
        (status != stored.status).then(|| Update {
            seen: stored.reference.clone(),
            status,
            record: None,
            notices: Vec::new(),
        })
    };
    let unparsed = state
        .objects
        .reservations
        .iter()
        .filter(|(name, stored)| stored.invalid.is_some() && state.cluster.reservation(name).is_none());
    unparsed.filter_map(|(_, stored)| update(stored)).collect()
}
