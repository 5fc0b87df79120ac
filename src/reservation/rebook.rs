//! Brings one reservation's assignment in line with its spec, and replaces its faulty nodes.

use super::backup::BackupRecord;
use super::booking::{self, Booked};
use super::repair::{self, Fault};
use super::unmet::{Unmet, with_earliest_start};
use crate::model::cluster::Cluster;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::Time;
use crate::parse::{Name, hostlist};

/// The work to do for one reservation. It owns its data, so that it can run on a copy of the cluster.
#[derive(Clone)]
pub struct Job {
    pub entry: ReservationInfo,
    pub record: Option<BackupRecord>,
    pub faulty: Vec<(Name, Fault)>,
}

/// The result of a [`Job`].
#[derive(Default)]
pub struct Found {
    /// The new assignment, if there is any change.
    pub booked: Option<Booked>,
    pub unmet: Option<Unmet>,
    /// A sentence for each node that was replaced.
    pub replacements: Vec<String>,
}

impl Job {
    pub fn search(&self, cluster: &Cluster, now: Time) -> Found {
        let reservation = &*self.entry.reservation;
        let previous = self.entry.assignment.as_deref();
        let mut found = Found::default();
        if !self.entry.is_assigned_for_current_spec() {
            match booking::book_or_restore(cluster, reservation, previous, self.record.as_ref(), now) {
                Ok(booked) => return Found { booked: Some(booked), ..found },
                Err(objection) => {
                    found.unmet = Some(with_earliest_start(cluster, reservation, objection, now))
                }
            }
        }
        if let Some(before) = previous
            && let Some(after) = repair::replace_lost_domains(cluster, reservation, before, &self.faulty, now)
        {
            let lost = changed_nodes(&after, before);
            found.replacements.push(format!(
                "{lost} failed together, so their share is now on {}",
                changed_nodes(before, &after)
            ));
            found.booked = Some(after.into());
        }
        for (node, fault) in &self.faulty {
            let Some(before) = found.booked.as_ref().map(|booked| &booked.assignment).or(previous) else {
                break;
            };
            let Some(broken) = before.allocation_on(node) else { continue };
            let Some(after) = repair::replace(cluster, reservation, before, broken, now) else { continue };
            let moved_to = changed_nodes(before, &after);
            found.replacements.push(format!("{node} {fault}, so its share is now on {moved_to}"));
            found.booked = Some(after.into());
        }
        found
    }
}

/// The hostlist of the nodes whose allocation is new or different in `after`.
fn changed_nodes(before: &Assignment, after: &Assignment) -> String {
    let changed = after
        .allocations
        .iter()
        .filter(|allocation| before.allocation_on(&allocation.node) != Some(allocation));
    hostlist::compress(changed.map(|allocation| allocation.node.as_str()))
}
