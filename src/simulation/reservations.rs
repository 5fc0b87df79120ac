//! Books reservations and GpuBookings, replaces their faulty nodes, and writes their status.

use std::sync::Arc;

use anyhow::anyhow;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Simulation;
use super::api_server::api_time;
use crate::api::reservation::{Phase, ReservationStatus};
use crate::api::{GpuBooking, GpuReservation, booking, keys};
use crate::model::pod::submitter::Submitter;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::reservation::allowance;
use crate::reservation::rebook::Job;
use crate::reservation::repair::Faults;

pub(super) struct Track {
    pub object: GpuReservation,
    faults: Faults,
    /// The cluster's count of changes when a search last found nothing.
    failed_at: Option<u64>,
    /// What the stored status was made from.
    shown: Option<Shown>,
}

#[derive(PartialEq)]
struct Shown {
    assignment: Option<Arc<Assignment>>,
    phase: Phase,
    start: Option<Time>,
}

impl Track {
    pub fn forget_searches(&mut self) {
        self.faults = Faults::default();
        self.failed_at = None;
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
        let key = manifest["metadata"]["namespace"].as_str().map_or(name.into(), |it| booking::key(it, name));
        let old = self.reservations.get(&key).map(|track| track.object.clone());
        self.stamp(&mut manifest, old.as_ref().map(|old| json!(old.metadata)));
        let mut object = if manifest["kind"] == "GpuBooking" {
            self.admit_booking(GpuReservation::from(&GpuBooking::deserialize(&manifest)?))?
        } else {
            GpuReservation::deserialize(&manifest)?
        };
        Reservation::parse(&object, self.now).map_err(|invalid| anyhow!("{invalid}"))?;
        object.status = old.and_then(|old| old.status);
        self.cache.apply_reservation(&object);
        self.reservations
            .insert(key.clone(), Track { object, faults: Faults::default(), failed_at: None, shown: None });
        self.book(&key);
        Ok(())
    }

    /// Gives a GpuBooking its grant, and refuses one that cannot be booked or is not allowed.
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
        allowance::check_times(cluster, &reservation, self.now).map_err(|cause| anyhow!(cause))?;
        let assignment = cluster.reservation(&reservation.name).and_then(|old| old.assignment.clone());
        let entry = ReservationInfo { reservation: Arc::new(reservation), assignment };
        let found = Job { entry: entry.clone(), record: None, faulty: Vec::new() }.search(cluster, self.now);
        let Some(assignment) = found.assignment else {
            anyhow::bail!(found.unmet.map(|unmet| unmet.message).unwrap_or_default());
        };
        allowance::check(cluster, self.cache.usage(), &entry, &assignment, self.now)
            .map_err(|cause| anyhow!(cause))?;
        Ok(object)
    }

    pub(super) fn delete_reservation(&mut self, key: &Name) {
        if let Some(track) = self.reservations.remove(key) {
            self.api.writes += 1;
            self.cache.remove_reservation(key);
            self.history.gone(self.now, || track.json());
        }
    }

    /// Takes the reservations that are not over in the order in which they were made.
    pub(super) fn book_reservations(&mut self) {
        let mut open = Vec::from_iter(self.reservations.iter());
        open.retain(|(_, track)| track.shown.as_ref().is_none_or(|shown| shown.phase != Phase::Completed));
        open.sort_by_key(|(_, track)| &track.object.metadata.uid);
        for key in Vec::from_iter(open.into_iter().map(|(key, _)| key.clone())) {
            self.book(&key);
        }
    }

    fn book(&mut self, key: &Name) {
        if let Some(entry) = self.search(key) {
            self.cache.set_reservation(key, Some(entry));
            self.cache.update_usage();
        }
        self.write_status(key);
    }

    /// The reservation with a new booking, if it needs one and there is one.
    fn search(&mut self, key: &Name) -> Option<ReservationInfo> {
        let cluster = self.cache.cluster();
        let entry = cluster.reservation(key)?;
        let track = self.reservations.get_mut(key)?;
        let faulty = match &entry.assignment {
            Some(assignment) if assignment.is_over(self.now) => Vec::new(),
            Some(assignment) => track.faults.due(cluster, &entry.reservation, assignment, self.now),
            None => entry.next_window(self.now).map(|_| Vec::new())?,
        };
        let is_done = entry.is_booked_as_asked() && faulty.is_empty();
        if is_done || !self.cache.leadership().is_settled() || track.failed_at == Some(cluster.changes()) {
            return None;
        }
        let found = Job { entry: entry.clone(), record: None, faulty }.search(cluster, self.now);
        track.failed_at = found.assignment.is_none().then(|| cluster.changes());
        Some(ReservationInfo { assignment: Some(Arc::new(found.assignment?)), ..entry.clone() })
    }

    fn write_status(&mut self, key: &Name) {
        let Some(entry) = self.cache.cluster().reservation(key) else { return };
        let Some(track) = self.reservations.get_mut(key) else { return };
        let assignment = entry.assignment.as_ref();
        let window =
            assignment.map_or_else(|| entry.next_window(self.now), |it| it.schedule.current(self.now));
        let phase = match window {
            None => Phase::Completed,
            Some(_) if assignment.is_none() => Phase::Pending,
            Some(window) if window.is_open(self.now) => Phase::Active,
            Some(_) => Phase::Scheduled,
        };
        let shown =
            Some(Shown { assignment: assignment.cloned(), phase, start: window.map(|window| window.start) });
        if track.shown == shown {
            return;
        }
        track.shown = shown;
        track.object.status = Some(ReservationStatus {
            phase: Some(phase),
            start_time: window.and_then(|window| api_time(window.start)),
            end_time: window.and_then(|window| api_time(window.end)),
            nodes: assignment.iter().flat_map(|it| &it.allocations).map(NodeAllocation::to_status).collect(),
            booked_at: assignment.and_then(|assignment| api_time(assignment.booked_at)),
            booked_generation: assignment.map(|assignment| assignment.generation),
            ..ReservationStatus::default()
        });
        self.api.writes += 1;
        self.cache.apply_reservation(&track.object);
        self.cache.requeue_for_reservation(key);
        self.history.changed(self.now, || track.json());
    }
}
