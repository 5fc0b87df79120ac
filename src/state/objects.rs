//! Our custom resources as the API server last showed them, beside what the rules made of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};

use super::State;
use super::expected::Expected;
use crate::api::policy::PolicyStatus;
use crate::api::reservation::ReservationStatus;
use crate::api::tiered::TieredStatus;
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::grammar::time::Time;
use crate::grammar::{Invalid, Name};
use crate::rules::cluster::Entry;
use crate::rules::policy::Policy;
use crate::rules::record::{self, Record};
use crate::rules::reservation::{Booking, Reservation};
use crate::rules::tiered::Tiered;

#[derive(Debug)]
pub struct Stored<S> {
    /// With the UID and the resource version.
    pub reference: ObjectReference,
    pub generation: i64,
    pub status: S,
    /// The webhook was bypassed. The last spec that made sense stays in force.
    pub invalid: Option<Invalid>,
    /// A pod has used or asked for it since the controller last looked.
    pub used: bool,
}

impl<S: Clone + Default> Stored<S> {
    fn new(object: &impl Resource<DynamicType = ()>, status: Option<&S>, invalid: Option<&Invalid>) -> Self {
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
    pub tiered: BTreeMap<Name, Stored<TieredStatus>>,
    /// For each reservation, by name.
    pub backups: BTreeMap<Name, Backup>,
    pub expected: Expected,
}

/// The copy of its booking that a reservation carries for backups.
#[derive(Debug)]
pub struct Backup {
    /// Of its present name and spec.
    pub digest: Name,
    /// `None` unless it is about those.
    pub record: Option<Record>,
}

impl Objects {
    pub fn note_use(&mut self, reservation: &str) {
        if let Some(stored) = self.reservations.get_mut(reservation) {
            stored.used = true;
        }
    }

    pub fn record(&self, reservation: &str) -> Option<&Record> {
        self.backups.get(reservation)?.record.as_ref()
    }

    /// When a reservation was made, or the one that it was restored from.
    pub fn first_made(&self, reservation: &Reservation) -> Time {
        self.record(&reservation.name).map_or(reservation.created, |record| record.created_at)
    }

    pub fn fulfil_policies(&mut self) {
        for stored in self.policies.values() {
            self.expected.fulfil(stored.reference.uid.as_deref().unwrap_or_default(), stored.generation);
        }
    }
}

impl State {
    pub fn apply_reservation(&mut self, object: &GpuReservation, now: Time) {
        let name = Name::from(object.name_any());
        let parsed = Reservation::parse(object, now);
        let mut stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        stored.used = self.objects.reservations.get(&name).is_some_and(|old| old.used);
        self.objects.reservations.insert(name.clone(), stored);
        self.objects
            .backups
            .insert(name.clone(), Backup { digest: record::digest(object), record: Record::of(object) });
        let old = self
            .cluster
            .reservation(&name)
            .filter(|old| Some(old.reservation.uid.as_str()) == object.meta().uid.as_deref());
        let Ok(reservation) = parsed else {
            if old.is_none() {
                self.set_reservation(&name, None, now);
            }
            return;
        };
        let booking = match old {
            // The leader decides bookings and the status only follows, so what it knows is newer.
            Some(old) if self.authority.lease.until.is_some() && self.authority.is_current() => {
                old.booking.clone()
            }
            _ => object
                .status
                .as_ref()
                .and_then(|status| Booking::from_status(&reservation, status))
                .map(Arc::new),
        };
        if old.is_none_or(|old| *old.reservation != reservation || old.booking != booking) {
            self.set_reservation(&name, Some(Entry { reservation: Arc::new(reservation), booking }), now);
        }
    }

    pub fn remove_reservation(&mut self, name: &Name, now: Time) {
        self.objects.reservations.remove(name);
        self.objects.backups.remove(name);
        self.set_reservation(name, None, now);
    }

    pub fn set_reservation(&mut self, name: &Name, entry: Option<Entry>, now: Time) {
        self.cluster.set_reservation(name, entry, now);
        self.reconsider(name);
    }

    pub fn apply_policy(&mut self, object: &GresPolicy) {
        let name = Name::from(object.name_any());
        let parsed = Policy::parse(object, self.now);
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        // One with a count is in force only once its nodes have it.
        if !object.spec.nodes.iter().flat_map(|nodes| &nodes.gres).any(|gres| gres.count.is_some()) {
            self.objects.expected.fulfil(&object.uid().unwrap_or_default(), stored.generation);
        }
        self.objects.policies.insert(name.clone(), stored);
        let is_known = |policy: &Policy| {
            self.cluster
                .policy(&name)
                .is_some_and(|old| *old == Policy { since: old.since, ..policy.clone() })
        };
        if let Some(policy) = parsed.ok().filter(|policy| !is_known(policy)) {
            self.set_policy(&name, Some(policy));
        }
    }

    pub fn remove_policy(&mut self, name: &Name) {
        self.objects.policies.remove(name);
        self.set_policy(name, None);
    }

    fn set_policy(&mut self, name: &Name, policy: Option<Policy>) {
        // The time so far is charged by the periods that held until now.
        if self.cluster.books.by_policy.contains_key(name) {
            self.book(name);
        }
        let is_tracked =
            self.cluster.policy(name).into_iter().chain(&policy).any(|policy| policy.limits().is_some());
        self.cluster.set_policy(name, policy);
        self.cluster.move_fence(self.now);
        if is_tracked && self.has_open_books() {
            // Its ledger may have been waiting for it.
            self.keep_books();
            self.account_for_all(None);
        }
    }

    pub fn apply_tiered(&mut self, object: &TieredResource) {
        let name = Name::from(object.name_any());
        let parsed = Tiered::parse(object);
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        self.objects.expected.fulfil(&object.uid().unwrap_or_default(), stored.generation);
        self.objects.tiered.insert(name.clone(), stored);
        if let Some(tiered) =
            parsed.ok().filter(|tiered| self.cluster.catalog.tiered.get(&name) != Some(tiered))
        {
            self.cluster.catalog.tiered.insert(name, tiered);
            self.cluster.move_fence(self.now);
            self.cluster.relieve_all();
        }
    }

    pub fn remove_tiered(&mut self, name: &Name) {
        self.objects.tiered.remove(name);
        self.cluster.catalog.tiered.remove(name);
        self.cluster.move_fence(self.now);
        self.cluster.relieve_all();
    }
}
