//! What the Lease and the probes go by. It has a lock of its own, which nobody holds for long.

use std::time::{Duration, Instant};

use crate::state::authority::Tenure;

/// By then a leader has lost its Lease, so a replica that is cut off is of no more use.
const DEAF_AFTER: Duration = Duration::from_secs(15);

pub struct Vitals {
    pub lease: Tenure,
    /// When a door last wanted to grant a claim.
    pub wanted: Option<Instant>,
    /// When the API server last answered about the Lease.
    pub heard_at: Instant,
    /// The watches have read the whole cluster.
    pub is_synced: bool,
    /// It grants nothing more.
    pub is_stopping: bool,
    /// It has finished its work, and hands the Lease back.
    pub is_leaving: bool,
}

impl Vitals {
    pub fn new() -> Self {
        let (lease, wanted, is_synced, is_stopping, is_leaving) = Default::default();
        Self { lease, wanted, heard_at: Instant::now(), is_synced, is_stopping, is_leaving }
    }

    pub fn is_ready(&self) -> bool {
        self.is_synced && !self.is_stopping && self.heard_at.elapsed() < DEAF_AFTER
    }
}
