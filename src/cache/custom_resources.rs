//! Takes in our custom resources from their watches.

use std::sync::Arc;
use std::time::Duration;

use kube::{Resource, ResourceExt};

use super::Cache;
use super::objects::{Backup, Stored};
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::model::policy::Policy;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::{Flag, Reservation};
use crate::model::tiered::Tiered;
use crate::parse::Name;
use crate::reservation::backup::{self, BackupRecord};
use crate::status::reservation_use::ReservationUse;

const STORED_WITHIN: Duration = Duration::from_secs(5);
const BOOKED_WITHIN: Duration = Duration::from_secs(60);

impl Cache {
    pub fn apply_reservation(&mut self, object: &GpuReservation) {
        let name = object.key();
        let parsed = Reservation::parse(object, self.now());
        let mut stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        stored.reference.kind = Some(object.kind_name().into());
        stored.used = self.objects.reservations.get(&name).is_some_and(|old| old.used);
        self.objects.reservations.insert(name.clone(), stored);
        self.objects.backups.insert(
            name.clone(),
            Backup { digest: backup::digest(object), record: BackupRecord::of(object) },
        );
        let old = self
            .cluster
            .reservation(&name)
            .filter(|old| Some(old.reservation.uid.as_str()) == object.meta().uid.as_deref());
        let Ok(reservation) = parsed else {
            if old.is_none() {
                self.set_reservation(&name, None);
            }
            return;
        };
        let assignment = match old {
            // The leader makes bookings and writes the status afterwards, so its own booking is the newer
            // one.
            Some(old) if self.leadership.was_last_to_lead() && self.leadership.is_current() => {
                old.assignment.clone()
            }
            _ => object
                .status
                .as_ref()
                .and_then(|status| Assignment::from_status(&reservation, status))
                .map(Arc::new),
        };
        if old.is_none_or(|old| *old.reservation != reservation || old.assignment != assignment) {
            self.set_reservation(
                &name,
                Some(ReservationInfo { reservation: Arc::new(reservation), assignment }),
            );
        }
    }

    pub fn take_deleted_reservations(&mut self) -> Vec<ReservationUse> {
        std::mem::take(&mut self.deleted_reservations)
    }

    pub fn remove_reservation(&mut self, name: &Name) {
        if let Some(entry) = self.cluster.reservation(name).filter(|_| self.leadership.leads()) {
            self.deleted_reservations.extend(self.objects.use_of(entry, self.now.wall));
        }
        self.objects.reservations.remove(name);
        self.objects.backups.remove(name);
        self.set_reservation(name, None);
    }

    /// Whether a pod has run in the reservation or asked for it since this was last called.
    pub fn take_use(&mut self, reservation: &str) -> bool {
        self.objects.reservations.get_mut(reservation).is_some_and(|stored| std::mem::take(&mut stored.used))
    }

    pub fn set_reservation(&mut self, name: &Name, entry: Option<ReservationInfo>) {
        let rules = |entry: Option<&ReservationInfo>| {
            entry.map(|entry| (entry.reservation.access.clone(), entry.reservation.has(Flag::Magnetic)))
        };
        let admits_others = rules(self.cluster.reservation(name)) != rules(entry.as_ref());
        let is_magnetic = self
            .cluster
            .reservation(name)
            .into_iter()
            .chain(&entry)
            .any(|entry| entry.reservation.has(Flag::Magnetic));
        self.approved_bookings.retain(|(approved, _)| {
            let is_it = |entry: &ReservationInfo| {
                entry.is_booked_as_asked() && entry.reservation.generation >= approved.reservation.generation
            };
            approved.reservation.name != *name || !entry.as_ref().is_none_or(is_it)
        });
        self.cluster.set_reservation(name, entry, self.now.wall);
        // What is promised to it changes at the next update of the usage.
        self.bookings_charged_at = 0;
        let is_named =
            || self.queue.pods().any(|waiting| waiting.pod.constraints().reservation.as_ref() == Some(name));
        if admits_others && self.leadership.is_synced() && (is_magnetic || is_named()) {
            self.line_up_all();
        }
        self.requeue_for_reservation(name);
    }

    /// Counts a GpuBooking that we have approved against the next ones, until it is booked.
    pub fn note_approved_booking(&mut self, entry: ReservationInfo) {
        self.approved_bookings.push((entry, self.now.monotonic));
    }

    /// The approved GpuBookings that are not booked yet. One that the watch does not show soon was never stored.
    pub fn approved_bookings(&mut self) -> Vec<ReservationInfo> {
        self.approved_bookings.retain(|(ReservationInfo { reservation, .. }, at)| {
            let stored = self
                .cluster
                .reservation(&reservation.name)
                .map(|entry| (&entry.reservation.uid, entry.reservation.generation));
            let is_stored = stored == Some((&reservation.uid, reservation.generation));
            self.now.monotonic.since(*at) < if is_stored { BOOKED_WITHIN } else { STORED_WITHIN }
        });
        self.approved_bookings.iter().map(|(entry, _)| entry.clone()).collect()
    }

    /// Whether we have approved a binding or a GpuBooking that a successor might not count.
    pub fn has_open_approvals(&mut self) -> bool {
        self.assumed_pods().has_any_approved() || !self.approved_bookings().is_empty()
    }

    pub fn apply_policy(&mut self, object: &GresPolicy) {
        let name = Name::from(object.name_any());
        let parsed = Policy::parse(object, self.now());
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        // A policy that gives a GRES a `count` is in force only once its nodes advertise that count.
        if !object.spec.nodes.iter().flat_map(|nodes| &nodes.gres).any(|gres| gres.count.is_some()) {
            self.pending_writes.fulfil(&object.uid().unwrap_or_default(), stored.generation);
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

    /// Call it when every node advertises what the policies say. Pods then stop waiting for any write to a
    /// policy.
    pub fn note_policies_in_force(&mut self) {
        for name in self.pending_writes.names() {
            let Some(Stored { reference, generation, .. }) = self.objects.policies.get(&name) else {
                continue;
            };
            self.pending_writes.fulfil(reference.uid.as_deref().unwrap_or_default(), *generation);
        }
    }

    fn set_policy(&mut self, name: &Name, policy: Option<Policy>) {
        // Charge the time so far by the old policy's budget periods, before the policy changes.
        if self.usage.by_policy.contains_key(name) {
            self.accountant(None).of_policy(name);
        }
        let is_tracked =
            self.cluster.policy(name).into_iter().chain(&policy).any(|policy| policy.limits().is_some());
        let versions = self.cluster.policy(name).into_iter().chain(&policy);
        let namespaces = versions.flat_map(|policy| self.cluster.namespaces_of(policy)).cloned().collect();
        self.cluster.set_policy(name, policy);
        self.fail_closed.update(&self.cluster, self.now.wall);
        self.drop_usage_of_old_term();
        if is_tracked && self.usage.is_loaded {
            self.account_for_policy(name, &namespaces);
        }
        if self.leadership.is_synced() {
            self.line_up_all();
        }
    }

    pub fn apply_tiered(&mut self, object: &TieredResource) {
        let name = Name::from(object.name_any());
        let parsed = Tiered::parse(object);
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        self.pending_writes.fulfil(&object.uid().unwrap_or_default(), stored.generation);
        self.objects.tiered.insert(name.clone(), stored);
        if let Some(tiered) =
            parsed.ok().filter(|tiered| self.cluster.catalog.tiered.get(&name) != Some(tiered))
        {
            self.cluster.catalog.tiered.insert(name, tiered);
            self.fail_closed.update(&self.cluster, self.now.wall);
            self.cluster.requeue_on_all();
        }
    }

    pub fn remove_tiered(&mut self, name: &Name) {
        self.objects.tiered.remove(name);
        self.cluster.catalog.tiered.remove(name);
        self.fail_closed.update(&self.cluster, self.now.wall);
        self.cluster.requeue_on_all();
    }
}
