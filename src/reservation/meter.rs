//! Counts the GPU-seconds that a reservation's owners use.

use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::parse::time::{MINUTE, Seconds, Time};
use crate::scheduling::load::{clamped, load};

/// While owners run, the figure in the status is updated only this often, since each update is a write.
const REPORT_EVERY: Seconds = MINUTE;

#[derive(Clone, Copy)]
pub struct Meter {
    /// The GPU-seconds that were used up to `as_of`.
    seconds: i64,
    as_of: Time,
    /// The GPUs that owners had at `as_of`.
    gpus: i64,
    reported: i64,
    reported_at: Time,
}

impl Meter {
    /// Carries on from a stored figure.
    pub fn new(seconds: i64, now: Time) -> Self {
        Self { seconds, as_of: now - 1, gpus: 0, reported: seconds, reported_at: now }
    }

    pub fn advance(&mut self, cluster: &Cluster, entry: &ReservationInfo, now: Time) {
        if now <= self.as_of {
            return;
        }
        self.seconds = self.seconds.saturating_add(self.gpus.saturating_mul(now - self.as_of));
        let open = entry.assignment.as_ref().filter(|assignment| assignment.schedule.is_open(now));
        self.as_of = now;
        self.gpus =
            open.map_or(0, |assignment| gpus_in_use(cluster, &entry.reservation.name, assignment, now));
        if self.gpus == 0 || self.reported_at + REPORT_EVERY <= now {
            self.reported = self.seconds;
            self.reported_at = now;
        }
    }

    /// The figure for the status, if there has been any use.
    pub fn reported(&self) -> Option<i64> {
        (self.reported > 0).then_some(self.reported)
    }
}

/// How many of the booked GPUs the reservation's owners use now.
fn gpus_in_use(cluster: &Cluster, name: &str, assignment: &Assignment, now: Time) -> i64 {
    let mut total = 0;
    for allocation in &assignment.allocations {
        let Some(node_info) = cluster.node_info(&allocation.node) else { continue };
        let owners: Vec<_> = cluster.timed_pods(node_info, now).filter(|timed| timed.is_in(name)).collect();
        let used =
            clamped(node_info.node.gpus.iter().map(|gpu| load(&gpu.resource, owners.iter(), &[])).sum());
        total += used.min(gpu_count(&allocation.amounts));
    }
    total
}
