//! Books reservations and GpuBookings, replaces their faulty nodes, and writes their status.

use std::sync::Arc;

use anyhow::anyhow;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Simulation;
use super::api_server::api_time;
use super::script::Handover;
use crate::api::reservation::{Phase, ReservationStatus};
use crate::api::{GpuBooking, GpuReservation, booking, keys};
use crate::model::pod::submitter::Submitter;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::reservation::allowance;
use crate::reservation::booking::Booked;
use crate::reservation::rebook::Job;
use crate::reservation::repair::Faults;

/// A reservation or a GpuBooking, with what the controller remembers about it.
pub(super) struct StoredReservation {
    pub object: GpuReservation,
    faults: Faults,
    /// The cluster's count of changes when a search last found nothing.
    failed_at: Option<u64>,
    /// What the stored status was made from.
    status_inputs: Option<StatusInputs>,
}

#[derive(PartialEq)]
struct StatusInputs {
    assignment: Option<Arc<Assignment>>,
    phase: Phase,
    start: Option<Time>,
}

impl StoredReservation {
    pub fn forget_searches(&mut self) {
        self.faults = Faults::default();
        self.failed_at = None;
    }

    fn is_completed(&self) -> bool {
        self.status_inputs.as_ref().is_some_and(|inputs| inputs.phase == Phase::Completed)
    }

    fn json(&self) -> Value {
        let mut object = json!(self.object);
        object["kind"] = self.object.kind_name().into();
        object
    }
}

impl Simulation {
    /// A GpuBooking is made by the user in its annotation `gres.dev/user`, or else by `alice`.
    pub(super) fn apply_reservation(&mut self, mut manifest: Value) -> anyhow::Result<()> {
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let key = match manifest["metadata"]["namespace"].as_str() {
            Some(namespace) => booking::key(namespace, name),
            None => name.into(),
        };
        let old = self.reservations.get(&key).map(|stored| stored.object.clone());
        self.stamp(&mut manifest, old.as_ref().map(|old| json!(old.metadata)));
        let mut object = if manifest["kind"] == "GpuBooking" {
            self.admit_booking(GpuReservation::from(&GpuBooking::deserialize(&manifest)?))?
        } else {
            GpuReservation::deserialize(&manifest)?
        };
        Reservation::parse(&object, self.now).map_err(|invalid| anyhow!("{invalid}"))?;
        object.status = old.and_then(|old| old.status);
        self.cache.apply_reservation(&object);
        self.reservations.insert(
            key.clone(),
            StoredReservation { object, faults: Faults::default(), failed_at: None, status_inputs: None },
        );
        self.book(&key);
        Ok(())
    }

    /// Gives a GpuBooking its grant, and refuses a booking that cannot be booked or is not allowed.
    fn admit_booking(&mut self, mut object: GpuReservation) -> anyhow::Result<GpuReservation> {
        let cluster = self.cache.cluster();
        let username = object.annotations().get(keys::USER).map_or("alice", String::as_str).into();
        let user = Submitter { username, ..Submitter::default() };
        let partition = object.spec.partition.as_ref().map(Name::from);
        let grant =
            allowance::grant(cluster, &object.namespace().unwrap_or_default(), partition.as_ref(), &user)
                .map_err(|invalid| anyhow!("{invalid}"))?;
        object.annotations_mut().insert(keys::GRANT.into(), json!(grant).to_string());
        let reservation = Reservation::parse(&object, self.now).map_err(|invalid| anyhow!("{invalid}"))?;
        let judgement = self.cache.case_of(Arc::new(reservation), None).judge().judgement;
        judgement.for_booking().map_err(|invalid| anyhow!("{invalid}"))?;
        Ok(object)
    }

    pub(super) fn delete_reservation(&mut self, key: &Name) {
        if let Some(stored) = self.reservations.remove(key) {
            self.api.writes += 1;
            self.cache.remove_reservation(key);
            self.history.gone(self.now, || stored.json());
        }
    }

    /// Books the reservations that are not over, in the order in which they were made.
    pub(super) fn book_reservations(&mut self) {
        let mut open: Vec<_> =
            self.reservations.iter().filter(|(_, stored)| !stored.is_completed()).collect();
        open.sort_by_key(|(_, stored)| &stored.object.metadata.uid);
        let keys: Vec<_> = open.into_iter().map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.book(&key);
        }
    }

    fn book(&mut self, key: &Name) {
        if let Some((reservation, booked)) = self.search(key) {
            self.cache.assign(reservation, booked);
            self.cache.update_usage();
        }
        self.write_status(key);
        if self.store_moves() {
            self.write_status(key);
        }
    }

    /// Writes the status of each reservation that has moved, and says whether there was any.
    pub(super) fn store_moves(&mut self) -> bool {
        let moving: Vec<_> = self.cache.cluster().moving().cloned().collect();
        let Some((last, others)) = moving.split_last() else { return false };
        for key in others {
            self.write_status(key);
        }
        if std::mem::take(&mut self.crashes_during_next_move) {
            self.wake_pods();
            self.run_scheduler();
            self.change_leader(Handover::Flagged);
        } else {
            self.write_status(last);
        }
        true
    }

    /// The reservation's new assignment, if it needs one and a search finds one.
    fn search(&mut self, key: &Name) -> Option<(Arc<Reservation>, Booked)> {
        let cluster = self.cache.cluster();
        let entry = cluster.reservation(key)?;
        let stored = self.reservations.get_mut(key)?;
        if entry.assignment.is_none() && entry.next_window(self.now).is_none() {
            return None;
        }
        let faulty = match &entry.assignment {
            Some(assignment) if !assignment.is_over(self.now) => {
                stored.faults.due(cluster, &entry.reservation, assignment, self.now)
            }
            _ => Vec::new(),
        };
        let is_done = entry.is_assigned_for_current_spec() && faulty.is_empty();
        if is_done || !self.cache.leadership().is_settled() || stored.failed_at == Some(cluster.changes()) {
            return None;
        }
        let found = Job { entry: entry.clone(), record: None, faulty }.search(cluster, self.now);
        let Some(booked) = found.booked else {
            stored.failed_at = Some(cluster.changes());
            return None;
        };
        stored.failed_at = None;
        Some((entry.reservation.clone(), booked))
    }

    fn write_status(&mut self, key: &Name) {
        if self.cache.cluster().awaits_moves(key) {
            return;
        }
        let Some(entry) = self.cache.cluster().reservation(key) else { return };
        let Some(stored) = self.reservations.get_mut(key) else { return };
        let assignment = entry.assignment.as_ref();
        let window = match assignment {
            Some(assignment) => assignment.schedule.current(self.now),
            None => entry.next_window(self.now),
        };
        let phase = match (window, assignment) {
            (None, _) => Phase::Completed,
            (Some(_), None) => Phase::Pending,
            (Some(window), Some(_)) if window.is_open(self.now) => Phase::Active,
            (Some(_), Some(_)) => Phase::Scheduled,
        };
        let status_inputs = Some(StatusInputs {
            assignment: assignment.cloned(),
            phase,
            start: window.map(|window| window.start),
        });
        if stored.status_inputs == status_inputs {
            return;
        }
        stored.status_inputs = status_inputs;
        self.outcome.moves += self.cache.cluster().unstored_moves(key).len();
        let allocations = assignment.iter().flat_map(|assignment| &assignment.allocations);
        stored.object.status = Some(ReservationStatus {
            phase: Some(phase),
            start_time: window.and_then(|window| api_time(window.start)),
            end_time: window.and_then(|window| api_time(window.end)),
            nodes: allocations.map(NodeAllocation::to_status).collect(),
            booked_at: assignment.and_then(|assignment| api_time(assignment.booked_at)),
            booked_generation: assignment.map(|assignment| assignment.generation),
            ..ReservationStatus::default()
        });
        self.api.writes += 1;
        self.cache.apply_reservation(&stored.object);
        self.cache.requeue_for_reservation(key);
        self.history.changed(self.now, || stored.json());
    }
}
