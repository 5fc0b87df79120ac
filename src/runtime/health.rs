//! The state that leader election and the probes need. It has a lock of its own, which is only ever held
//! briefly, so that neither has to wait for the cache.

use std::time::{Duration, Instant};

use crate::cache::election::Election;
use crate::cache::leadership::Stage;

/// A replica that has not heard from the API server for this long is no longer ready. By then a leader has
/// lost its Lease, so a replica that is cut off is of no more use.
const DEAF_AFTER: Duration = Duration::from_secs(15);

pub struct ReplicaHealth {
    pub election: Election,
    /// When the API server last answered about the Lease.
    pub heard_at: Instant,
    /// The watches have read the whole cluster.
    pub is_synced: bool,
    pub stage: Stage,
}

impl ReplicaHealth {
    pub fn new(identity: &str) -> Self {
        let election = Election::new(identity.into());
        Self { election, heard_at: Instant::now(), is_synced: false, stage: Stage::Serving }
    }

    pub fn is_ready(&self) -> bool {
        self.is_synced && self.stage == Stage::Serving && self.heard_at.elapsed() < DEAF_AFTER
    }
}
