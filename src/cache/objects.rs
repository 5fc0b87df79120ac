//! Our custom resources as the API server last showed them, beside what the rules made of them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};

use crate::api::policy::PolicyStatus;
use crate::api::quota::QuotaStatus;
use crate::api::reservation::ReservationStatus;
use crate::api::tiered::TieredStatus;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::time::Time;
use crate::parse::{Invalid, Name};
use crate::reservation::backup::BackupRecord;
use crate::status::reservation_use::ReservationUse;

#[derive(Debug)]
pub struct Stored<S> {
    /// With the UID and the resource version.
    pub reference: ObjectReference,
    pub generation: i64,
    pub status: S,
    /// Why the spec is invalid, which means that our webhook was bypassed. The last valid spec stays in
    /// force.
    pub invalid: Option<Invalid>,
    /// For a reservation: a pod has used it or asked for it since the controller last looked.
    pub used: bool,
}

impl<S: Clone + Default> Stored<S> {
    pub(super) fn new(
        object: &impl Resource<DynamicType = ()>,
        status: Option<&S>,
        invalid: Option<&Invalid>,
    ) -> Self {
        let reference =
            ObjectReference { resource_version: object.resource_version(), ..object.object_ref(&()) };
        let generation = object.meta().generation.unwrap_or(1);
        Self {
            reference,
            generation,
            status: status.cloned().unwrap_or_default(),
            invalid: invalid.cloned(),
            used: false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Objects {
    pub reservations: BTreeMap<Name, Stored<ReservationStatus>>,
    pub policies: BTreeMap<Name, Stored<PolicyStatus>>,
    pub quotas: BTreeMap<Name, Stored<QuotaStatus>>,
    pub tiered: BTreeMap<Name, Stored<TieredStatus>>,
    /// For each reservation, by name.
    pub backups: BTreeMap<Name, Backup>,
}

/// The copy of its assignment that a reservation carries for backups.
#[derive(Debug)]
pub struct Backup {
    /// The digest of the reservation's present name and spec.
    pub digest: Name,
    /// `None` unless the annotation has a record with that digest.
    pub record: Option<BackupRecord>,
}

impl Objects {
    pub(super) fn note_use(&mut self, reservation: &str) {
        if let Some(stored) = self.reservations.get_mut(reservation) {
            stored.used = true;
        }
    }

    pub fn record(&self, reservation: &str) -> Option<&BackupRecord> {
        self.backups.get(reservation)?.record.as_ref()
    }

    /// When a reservation was made, or the reservation that it was restored from.
    pub fn first_made(&self, reservation: &Reservation) -> Time {
        self.record(&reservation.name).map_or(reservation.created, |record| record.created_at)
    }

    pub fn is_restored(&self, reservation: &Reservation) -> bool {
        self.first_made(reservation) != reservation.created
    }

    pub fn use_of(&self, entry: &ReservationInfo, now: Time) -> Option<ReservationUse> {
        let made = self.first_made(&entry.reservation);
        let used = self.used_gpu_seconds(&entry.reservation.name);
        ReservationUse::of(entry, made, used, now)
    }

    /// What a reservation's owners have used, by its status or by the copy for backups.
    pub fn used_gpu_seconds(&self, reservation: &str) -> i64 {
        let in_status = self.reservations.get(reservation).and_then(|stored| stored.status.used_gpu_seconds);
        let in_backup = self.record(reservation).and_then(|record| record.used_gpu_seconds);
        in_status.max(in_backup).unwrap_or(0).max(0)
    }
}
