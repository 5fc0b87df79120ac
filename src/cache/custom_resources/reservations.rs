//! Takes in GpuReservations and GpuBookings, and remembers the GpuBookings that are approved but not booked yet.

use std::sync::Arc;
use std::time::Duration;

use kube::Resource;

use crate::api::GpuReservation;
use crate::cache::objects::{Backup, Stored};
use crate::cache::{ApprovedBooking, Cache};
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::{Flag, Reservation};
use crate::parse::{Invalid, Name};
use crate::reservation::allowance::Funds;
use crate::reservation::backup::{self, BackupRecord};
use crate::reservation::booking::Booked;
use crate::status::reservation_use::ReservationUse;
use crate::validation::reservation::{Approved, Case};

/// An approved GpuBooking that the watch does not show within this time was never stored.
const STORED_WITHIN: Duration = Duration::from_secs(5);
/// The longest that a stored GpuBooking counts as approved while it waits to be booked.
const BOOKED_WITHIN: Duration = Duration::from_secs(60);

impl Cache {
    pub fn apply_reservation(&mut self, object: &GpuReservation) {
        let name = object.key();
        let parsed = Reservation::parse(object, self.now());
        self.store_reservation_object(&name, object, parsed.as_ref().err());
        let old = self
            .cluster
            .reservation(&name)
            .filter(|old| Some(old.reservation.uid.as_str()) == object.meta().uid.as_deref());
        let Ok(reservation) = parsed else {
            // The last valid spec stays in force, unless it was that of an earlier object with this name.
            if old.is_none() {
                self.set_reservation(&name, None);
            }
            return;
        };
        // The leader makes an assignment and writes the status afterwards, so its own assignment is never older
        // than the one in the status.
        let assignment = if let Some(old) = old
            && self.leadership.was_last_to_lead()
            && self.leadership.is_current()
        {
            old.assignment.clone()
        } else {
            let status = object.status.as_ref();
            status.and_then(|status| Assignment::from_status(&reservation, status)).map(Arc::new)
        };
        if old.is_none_or(|old| *old.reservation != reservation || old.assignment != assignment) {
            let entry = ReservationInfo { reservation: Arc::new(reservation), assignment };
            self.set_reservation(&name, Some(entry));
        }
        if self.is_assignment_stored(&name) {
            self.note_moves_stored(&name);
        }
    }

    /// Gives others the room that the reservation has moved from.
    pub fn note_moves_stored(&mut self, name: &Name) {
        self.cluster.end_moves(name, self.now.wall);
    }

    /// Whether the status that the watch last showed has the nodes that the reservation has here.
    fn is_assignment_stored(&self, name: &str) -> bool {
        let assignment = self.cluster.reservation(name).and_then(|entry| entry.assignment.as_ref());
        let own = assignment.into_iter().flat_map(|assignment| &assignment.allocations);
        let stored = self.objects.reservations.get(name).into_iter().flat_map(|stored| &stored.status.nodes);
        own.map(|allocation| allocation.node.as_str()).eq(stored.map(|node| node.name.as_str()))
    }

    fn store_reservation_object(&mut self, name: &Name, object: &GpuReservation, invalid: Option<&Invalid>) {
        let mut stored = Stored::new(object, object.status.as_ref(), invalid);
        stored.reference.kind = Some(object.kind_name().into());
        stored.used = self.objects.reservations.get(name).is_some_and(|old| old.used);
        self.objects.reservations.insert(name.clone(), stored);
        let backup = Backup { digest: backup::digest(object), record: BackupRecord::of(object) };
        self.objects.backups.insert(name.clone(), backup);
    }

    pub fn take_deleted_reservations(&mut self) -> Vec<ReservationUse> {
        std::mem::take(&mut self.deleted_reservations)
    }

    pub fn remove_reservation(&mut self, name: &Name) {
        if self.leadership.leads()
            && let Some(entry) = self.cluster.reservation(name)
            && let Some(final_use) = self.objects.use_of(entry, self.now.wall)
        {
            self.deleted_reservations.push(final_use);
        }
        self.objects.reservations.remove(name);
        self.objects.backups.remove(name);
        self.set_reservation(name, None);
    }

    /// Whether a pod has run in the reservation or asked for it since this was last called.
    pub fn take_use(&mut self, reservation: &str) -> bool {
        let Some(stored) = self.objects.reservations.get_mut(reservation) else { return false };
        std::mem::take(&mut stored.used)
    }

    /// Gives a reservation what a search has found, once other reservations have moved as that needs.
    pub fn assign(&mut self, reservation: Arc<Reservation>, Booked { assignment, moves }: Booked) {
        let name = reservation.name.clone();
        for change in &moves {
            self.cluster.begin_move(change, self.now.wall);
        }
        self.set_reservation(
            &name,
            Some(ReservationInfo { reservation, assignment: Some(Arc::new(assignment)) }),
        );
        self.cluster.await_moves_off_nodes_of(&name);
    }

    /// Stores a reservation with its assignment, or removes it, and requeues the pods that this may concern.
    pub fn set_reservation(&mut self, name: &Name, entry: Option<ReservationInfo>) {
        let old = self.cluster.reservation(name);
        let has_new_owners = !admit_the_same_pods(old, entry.as_ref());
        let is_magnetic = old.into_iter().chain(&entry).any(|entry| entry.reservation.has(Flag::Magnetic));
        self.forget_fulfilled_approvals(name, entry.as_ref());
        self.cluster.set_reservation(name, entry, self.now.wall);
        // Have the next update of the usage work out afresh what the budgets have promised to GpuBookings.
        self.bookings_charged_at = 0;
        if has_new_owners
            && self.leadership.is_synced()
            && (is_magnetic || self.is_named_by_waiting_pod(name))
        {
            self.line_up_all();
        }
        self.requeue_for_reservation(name);
    }

    fn is_named_by_waiting_pod(&self, name: &Name) -> bool {
        self.queue.pods().any(|waiting| waiting.pod.constraints().reservation.as_ref() == Some(name))
    }

    /// Forgets the approvals of a GpuBooking that is gone, or whose `new` entry is booked as approved or later.
    fn forget_fulfilled_approvals(&mut self, name: &Name, new: Option<&ReservationInfo>) {
        let is_settled = |approved: &Reservation| match new {
            Some(new) => {
                new.is_assigned_for_current_spec() && new.reservation.generation >= approved.generation
            }
            None => true,
        };
        self.approved_bookings.retain(|ApprovedBooking { approved, .. }| {
            approved.reservation.name != *name || !is_settled(&approved.reservation)
        });
    }

    /// Counts a GpuBooking that we have approved against the next GpuBookings, until it is booked.
    pub fn note_approved_booking(&mut self, approved: Approved) {
        self.approved_bookings.push(ApprovedBooking { approved, approved_at: self.now.monotonic });
    }

    /// The approved GpuBookings that are not booked yet. This also forgets the approvals that have expired.
    fn approved_bookings(&mut self) -> Vec<Approved> {
        self.approved_bookings.retain(|ApprovedBooking { approved, approved_at }| {
            let approved = &approved.reservation;
            let is_stored = self.cluster.reservation(&approved.name).is_some_and(|stored| {
                stored.reservation.uid == approved.uid && stored.reservation.generation == approved.generation
            });
            let lifetime = if is_stored { BOOKED_WITHIN } else { STORED_WITHIN };
            self.now.monotonic.since(*approved_at) < lifetime
        });
        self.approved_bookings.iter().map(|booking| booking.approved.clone()).collect()
    }

    /// A copy of all that the judge needs for this reservation.
    pub fn case_of(&mut self, reservation: Arc<Reservation>, record: Option<BackupRecord>) -> Case {
        let now = self.now();
        if reservation.grant.is_some() {
            self.update_usage();
        }
        let funds = Funds::of(&self.cluster, &self.usage, reservation.grant.as_deref(), now);
        Case {
            cluster: self.cluster.clone(),
            approved: self.approved_bookings(),
            funds,
            reservation,
            record,
            now,
        }
    }

    /// Whether we have approved a binding or a GpuBooking that a successor might not count.
    pub fn has_open_approvals(&mut self) -> bool {
        self.assumed_pods().has_any_approved() || !self.approved_bookings().is_empty()
    }
}

/// Whether the same pods would run in both versions of a reservation. `None` is a reservation that does not exist.
fn admit_the_same_pods(old: Option<&ReservationInfo>, new: Option<&ReservationInfo>) -> bool {
    match (old, new) {
        (Some(old), Some(new)) => {
            old.reservation.access == new.reservation.access
                && old.reservation.has(Flag::Magnetic) == new.reservation.has(Flag::Magnetic)
        }
        (None, None) => true,
        _ => false,
    }
}
