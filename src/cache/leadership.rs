//! Whether this replica may approve anything.
//!
//! A binding that a leader approved can be written long after that leader has died. So a leader sets a flag
//! on its Lease before it assumes a pod, and clears the flag when it has no assumed pods left. A successor
//! that finds the flag approves nothing contested until any such write must have happened or failed.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::now::Monotonic;
use crate::parse::Name;
use crate::parse::time::Time;

/// How long after our approval a write may still be stored. The API server gives a write 34 s, admission
/// included.
pub const WRITE_WINDOW: Duration = Duration::from_secs(35);

/// What this replica knows of the Lease.
#[derive(Clone, Debug, Default)]
pub struct LeaseState {
    /// Counts the times that this replica has become leader.
    pub term: u64,
    /// This replica leads until then, unless it renews.
    pub until: Option<Monotonic>,
    /// The Lease says that there may be assumed pods.
    pub is_flagged: bool,
    /// From then on, nothing that a predecessor approved can be written.
    pub settled_at: Option<Monotonic>,
    /// Where the leader listens, if another replica leads.
    pub leader: Option<Name>,
    /// When this replica last read another replica's name in the Lease.
    pub followed_at: Time,
}

impl LeaseState {
    pub fn is_held(&self, now: Monotonic) -> bool {
        self.until.is_some_and(|until| now < until)
    }
}

/// How far a replica has got with a clean stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Serving,
    /// It has been told to stop. It approves nothing more, although it may still have the Lease.
    Stopping,
    /// It has finished its last work, and hands the Lease back.
    Leaving,
}

#[derive(Debug, Default)]
pub struct Leadership {
    now: Monotonic,
    lease: LeaseState,
    /// For each watch that we cannot do without, the term in which its last complete list began.
    listed: HashMap<&'static str, Option<u64>>,
    stage: Stage,
}

impl Leadership {
    pub(super) fn set_time(&mut self, now: Monotonic) {
        self.now = now;
    }

    pub fn set_lease(&mut self, lease: LeaseState, stage: Stage) {
        self.lease = lease;
        self.stage = stage;
    }

    pub fn lease(&self) -> &LeaseState {
        &self.lease
    }

    /// From now on, the replica is not synced until this watch has listed.
    pub fn require_watch(&mut self, watch: &'static str) {
        self.listed.insert(watch, None);
    }

    /// Notes that a watch has finished a list. Returns true if the watch is required and this is its first
    /// list in this term.
    pub fn note_list(&mut self, watch: &str, term: u64) -> bool {
        let Some(listed) = self.listed.get_mut(watch) else { return false };
        let earlier_term = listed.replace(term);
        earlier_term != Some(term)
    }

    /// Whether every required watch has listed, in any term.
    pub fn is_synced(&self) -> bool {
        !self.listed.is_empty() && self.listed.values().all(Option::is_some)
    }

    /// Whether every required watch has listed in this term, so that the replica has seen all that was
    /// written before it became leader.
    pub fn is_current(&self) -> bool {
        self.is_synced() && self.listed.values().all(|&term| term == Some(self.lease.term))
    }

    /// Whether this replica became leader, and has not seen anyone else take over. Its Lease may have run out.
    pub fn was_last_to_lead(&self) -> bool {
        self.lease.until.is_some()
    }

    pub fn holds_lease(&self) -> bool {
        self.stage == Stage::Serving && self.lease.is_held(self.now)
    }

    pub fn leads(&self) -> bool {
        self.holds_lease() && self.is_current()
    }

    pub fn may_assume(&self) -> bool {
        self.leads() && self.lease.is_flagged
    }

    /// Whether this replica leads and knows of every approved binding that could still be written.
    pub fn is_settled(&self) -> bool {
        self.is_settled_for(Duration::ZERO)
    }

    pub fn is_settled_for(&self, time: Duration) -> bool {
        self.leads() && self.lease.settled_at.is_none_or(|at| self.now >= at + time)
    }
}
