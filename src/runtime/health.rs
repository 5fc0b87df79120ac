//! What the Lease and the probes go by. It has a lock of its own, which nobody holds for long.

use std::time::{Duration, Instant};

use crate::cache::election::Election;

/// By then a leader has lost its Lease, so a replica that is cut off is of no more use.
const DEAF_AFTER: Duration = Duration::from_secs(15);

pub struct ReplicaHealth {
    pub election: Election,
    /// When the API server last answered about the Lease.
    pub heard_at: Instant,
    /// The watches have read the whole cluster.
    pub is_synced: bool,
    /// It grants nothing more.
    pub is_stopping: bool,
    /// It has finished its work, and hands the Lease back.
    pub is_leaving: bool,
}

impl ReplicaHealth {
    pub fn new(identity: &str) -> Self {
        let election = Election::new(identity.into());
        Self { election, heard_at: Instant::now(), is_synced: false, is_stopping: false, is_leaving: false }
    }

    pub fn is_ready(&self) -> bool {
        self.is_synced && !self.is_stopping && self.heard_at.elapsed() < DEAF_AFTER
    }
}
