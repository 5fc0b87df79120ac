//! Our custom resources as the API server last showed them, beside what the rules made of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};

use super::State;
use crate::api::policy::PolicyStatus;
use crate::api::reservation::ReservationStatus;
use crate::api::tiered::TieredStatus;
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::grammar::time::Time;
use crate::grammar::{Invalid, Name};
use crate::rules::cluster::Entry;
use crate::rules::policy::Policy;
use crate::rules::reservation::{Booking, Reservation};
use crate::rules::tiered::Tiered;

/// How long an approved write is waited for. It may have been refused after us.
const EXPECT_FOR: Duration = Duration::from_millis(1500);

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
    /// Writes that we approved and that are not in force yet: UID, generation and expiry. The next
    /// request waits for them, so that one file can hold a rule and a pod that meets it.
    expected: Vec<(Name, i64, Instant)>,
}

impl Objects {
    pub fn note_use(&mut self, reservation: &str) {
        if let Some(stored) = self.reservations.get_mut(reservation) {
            stored.used = true;
        }
    }

    pub fn expect(&mut self, meta: &kube::api::ObjectMeta) {
        let now = Instant::now();
        self.expected.retain(|&(.., expires)| expires > now);
        self.expected.push((
            meta.uid.as_deref().unwrap_or_default().into(),
            meta.generation.unwrap_or(1),
            now + EXPECT_FOR,
        ));
    }

    pub fn fulfil(&mut self, uid: &str, generation: i64) {
        self.expected.retain(|(expected, wanted, _)| expected != uid || *wanted > generation);
    }

    pub fn fulfil_policies(&mut self) {
        let is_stored = |uid: &str, generation| {
            self.policies
                .values()
                .any(|stored| stored.reference.uid.as_deref() == Some(uid) && stored.generation >= generation)
        };
        self.expected = self
            .expected
            .iter()
            .filter(|(uid, generation, _)| !is_stored(uid, *generation))
            .cloned()
            .collect();
    }

    /// Whether a write that was approved before `asked` is still on its way.
    pub fn is_behind(&self, asked: Instant) -> bool {
        self.expected.iter().any(|&(.., expires)| expires <= asked + EXPECT_FOR && expires > Instant::now())
    }
}

impl State {
    pub fn apply_reservation(&mut self, object: &GpuReservation, now: Time) {
        let name = Name::from(object.name_any());
        let parsed = Reservation::parse(object, now);
        let mut stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        stored.used = self.objects.reservations.get(&name).is_some_and(|old| old.used);
        self.objects.reservations.insert(name.clone(), stored);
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
            Some(old) if self.authority.until.is_some() && self.authority.is_current() => old.booking.clone(),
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
            self.objects.fulfil(&object.uid().unwrap_or_default(), stored.generation);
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
        if is_tracked && self.cluster.books.is_open {
            self.account_for_all(None);
        }
    }

    pub fn apply_tiered(&mut self, object: &TieredResource) {
        let name = Name::from(object.name_any());
        let parsed = Tiered::parse(object);
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        self.objects.fulfil(&object.uid().unwrap_or_default(), stored.generation);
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
