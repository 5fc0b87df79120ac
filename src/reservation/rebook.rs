//! Brings one reservation's booking in line with its spec, and replaces its faulty nodes.

use super::backup::BackupRecord;
use super::booking;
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

#[derive(Default)]
pub struct Found {
    pub assignment: Option<Assignment>,
    pub unmet: Option<Unmet>,
    /// A sentence for each node that was replaced.
    pub moves: Vec<String>,
}

impl Job {
    pub fn search(&self, cluster: &Cluster, now: Time) -> Found {
        let (reservation, previous) = (&*self.entry.reservation, self.entry.assignment.as_deref());
        let mut found = Found::default();
        if !self.entry.is_booked_as_asked() {
            match booking::book_or_restore(cluster, reservation, previous, self.record.as_ref(), now) {
                Ok(assignment) => return Found { assignment: Some(assignment), ..found },
                Err(unmet) => found.unmet = Some(with_earliest_start(cluster, reservation, unmet, now)),
            }
        }
        for (node, fault) in &self.faulty {
            let Some(before) = found.assignment.as_ref().or(previous) else { break };
            let replaced = before
                .allocation_on(node)
                .and_then(|broken| repair::replace(cluster, reservation, before, broken, now));
            if let Some(after) = replaced {
                let moved = after
                    .allocations
                    .iter()
                    .filter(|allocation| before.allocation_on(&allocation.node) != Some(allocation));
                let moved = hostlist::compress(moved.map(|allocation| allocation.node.as_str()));
                found.moves.push(format!("{node} {fault}, so its share is now on {moved}"));
                found.assignment = Some(after);
            }
        }
        found
    }
}
