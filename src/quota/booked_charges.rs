//! Keeps the ledger's charges for GpuBookings in step with their occurrences.

use std::collections::{HashMap, HashSet};

use super::booked::AssignedBooking;
use super::charge_end;
use super::charging::Accountant;
use super::ledger::{self, Counts, Run, shard_of};
use crate::api::booking::split;
use crate::model::pod::account::Account;
use crate::parse::Name;
use crate::parse::time::NEVER;

impl Accountant<'_> {
    /// Starts, changes and stops the charges, and counts the time that is still ahead as promised.
    pub fn charge_bookings(&mut self) {
        let (cluster, now, charged_until) = (self.cluster, self.now, self.charged_until);
        let mut by_policy = HashMap::<&Name, Vec<AssignedBooking>>::new();
        for booked in AssignedBooking::all(cluster) {
            for policy in &booked.grant.charged_to {
                by_policy.entry(policy).or_default().push(booked);
            }
        }
        for (policy, limits) in cluster.policies().filter_map(|policy| Some((&policy.name, policy.limits()?)))
        {
            let known_until = |namespace: &str| {
                charged_until
                    .map(|shards| shards.get(&(policy.clone(), shard_of(namespace))).copied().unwrap_or(0))
            };
            let (usage, mut open) = (self.of_policy(policy), HashSet::new());
            let last_pass = usage.bookings_charged_until.replace(now).unwrap_or(now);
            let bookings = by_policy.remove(policy).unwrap_or_default();
            for booked in &bookings {
                let account = booked.account();
                // Earlier time is settled, so no edit of a booking's times adds to it or takes from it.
                let since = known_until(&account.namespace).unwrap_or(last_pass);
                for window in booked
                    .windows(since)
                    .take_while(|window| window.start <= now)
                    .filter(|window| since < window.end)
                {
                    // It has no UID, so that a booking which is restored from a backup carries on with its charge.
                    let key =
                        Name::from(format!("{}@{}@{}", split(booked.name()).1, account.user, window.start));
                    if now < window.end || !usage.is_charging(&account, &key) {
                        let run = Run {
                            funded_until: None,
                            gone_by: Some(window.end).filter(|&end| end != NEVER),
                            counts: Counts::Charged,
                        };
                        let rate = if now < window.end {
                            booked.present_rate(cluster, limits, now)
                        } else {
                            booked.full_rate(cluster, Some(limits))
                        };
                        usage.charge(&account, key.clone(), &rate, run, window.start.max(since));
                    }
                    if now < window.end {
                        open.insert((account.namespace.clone(), key));
                    } else {
                        usage.close(&account, &key, window.end, 0);
                    }
                }
            }
            let groups = usage.shards.values().flat_map(|shard| ledger::groups(&shard.running));
            let mut cancelled = Vec::new();
            for (namespace, group) in groups {
                for (key, run) in group.pods.iter().filter(|(key, run)| {
                    run.counts == Counts::Charged && !open.contains(&(namespace.clone(), (*key).clone()))
                }) {
                    let end = match known_until(namespace) {
                        Some(known_until) => charge_end::estimated_end(known_until, run.gone_by, now),
                        None => run.gone_by.unwrap_or(now).min(now),
                    };
                    cancelled.push((Account::new(namespace, &group.user), key.clone(), end));
                }
            }
            for (account, key, end) in cancelled {
                usage.close(&account, &key, end, 0);
            }
            usage.promise_bookings(cluster, limits, bookings.into_iter());
        }
    }
}
