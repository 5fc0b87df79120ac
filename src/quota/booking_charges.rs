//! Keeps the ledger's charges for GpuBookings in step with their occurrences.

use std::collections::{HashMap, HashSet};

use super::booked::AssignedBooking;
use super::borrowing::Borrowing;
use super::charge_end;
use super::charging::{Accountant, ChargedUntil};
use super::ledger::{self, Counts, Run, shard_of};
use super::usage::PolicyUsage;
use crate::api::booking::split;
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::reservation::schedule::Window;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

impl Accountant<'_> {
    /// Starts, changes and stops the charges, and counts the time that is still ahead as promised.
    pub fn charge_bookings(&mut self) {
        let cluster = self.cluster;
        let now = self.now;
        let charged_until = self.charged_until;
        let borrowing = self.usage.borrowing.clone();
        let mut by_policy = HashMap::<&Name, Vec<AssignedBooking>>::new();
        for booking in AssignedBooking::all(cluster) {
            for policy in &booking.grant.charged_to {
                by_policy.entry(policy).or_default().push(booking);
            }
        }
        for policy in cluster.policies() {
            let Some(limits) = policy.limits() else { continue };
            let bookings = by_policy.remove(&policy.name).unwrap_or_default();
            let usage = self.of_policy(&policy.name);
            let last_pass = usage.bookings_charged_until.unwrap_or(now);
            usage.bookings_charged_until = Some(now);
            let mut pass = Pass {
                cluster,
                policy: &policy.name,
                limits,
                usage,
                borrowing: &borrowing,
                charged_until,
                last_pass,
                now,
                open: HashSet::new(),
            };
            for &booking in &bookings {
                pass.charge_booking(booking);
            }
            pass.close_cancelled();
            pass.usage.promise_bookings(cluster, limits, bookings.into_iter());
        }
    }
}

/// One pass over the GpuBookings that are charged to one policy.
struct Pass<'a> {
    cluster: &'a Cluster,
    policy: &'a Name,
    limits: &'a Limits,
    usage: &'a mut PolicyUsage,
    borrowing: &'a Borrowing,
    /// See [`Accountant::charged_until`].
    charged_until: Option<&'a ChargedUntil>,
    last_pass: Time,
    now: Time,
    /// The namespace and the ledger key of each occurrence that this pass has found open.
    open: HashSet<(Name, Name)>,
}

/// The charge for an occurrence that was cut short, or whose GpuBooking is gone.
struct Cancelled {
    account: Account,
    key: Name,
    end: Time,
}

impl Pass<'_> {
    /// While we catch up with the stored ledger, the time up to which it had charged this namespace.
    fn stored_until(&self, namespace: &str) -> Option<Time> {
        let shards = self.charged_until?;
        Some(shards.get(&(self.policy.clone(), shard_of(namespace))).copied().unwrap_or(0))
    }

    /// Charges each occurrence that has been open at any time since the last pass.
    fn charge_booking(&mut self, booking: AssignedBooking) {
        let account = booking.account();
        // Earlier time is settled, so no edit of a booking's times adds to it or takes from it.
        let since = self.stored_until(&account.namespace).unwrap_or(self.last_pass);
        for window in booking.windows(since) {
            if self.now < window.start {
                break;
            }
            if since < window.end {
                self.charge_occurrence(booking, &account, window, since);
            }
        }
    }

    fn charge_occurrence(
        &mut self,
        booking: AssignedBooking,
        account: &Account,
        window: Window,
        since: Time,
    ) {
        let key = occurrence_key(booking, account, window);
        let gone_by = if window.end == NEVER { None } else { Some(window.end) };
        let run = Run { funded_until: None, gone_by, counts: Counts::Charged };
        let from = window.start.max(since);
        if self.now < window.end {
            let mut rate = booking.present_rate(self.cluster, self.limits, self.now);
            self.borrowing.add_to(&mut rate, self.cluster, booking.name());
            self.usage.charge(account, key.clone(), &rate, run, from);
            self.open.insert((account.namespace.clone(), key));
            return;
        }
        // An occurrence that began and ended between two passes has not been charged yet.
        if !self.usage.is_charging(account, &key) {
            let rate = booking.full_rate(self.cluster, Some(self.limits));
            self.usage.charge(account, key.clone(), &rate, run, from);
        }
        self.usage.close(account, &key, window.end, 0);
    }

    /// Stops the charge of each occurrence that the ledger lists as running, and that this pass did not find open.
    fn close_cancelled(&mut self) {
        let mut cancelled = Vec::new();
        for (namespace, group) in self.usage.shards.values().flat_map(|shard| ledger::groups(&shard.running))
        {
            for (key, run) in &group.pods {
                if run.counts != Counts::Charged || self.open.contains(&(namespace.clone(), key.clone())) {
                    continue;
                }
                let end = match self.stored_until(namespace) {
                    Some(stored_until) => charge_end::estimated_end(stored_until, run.gone_by, self.now),
                    None => run.gone_by.unwrap_or(self.now).min(self.now),
                };
                cancelled.push(Cancelled {
                    account: Account::new(namespace, &group.user),
                    key: key.clone(),
                    end,
                });
            }
        }
        for Cancelled { account, key, end } in cancelled {
            self.usage.close(&account, &key, end, 0);
        }
    }
}

/// An occurrence's key in the ledger, such as `class@ada@1798761600`. The key has no UID, so that a GpuBooking which
/// is restored from a backup carries on with its charge.
fn occurrence_key(booking: AssignedBooking, account: &Account, window: Window) -> Name {
    let (_, name) = split(booking.name());
    format!("{name}@{}@{}", account.user, window.start).into()
}
