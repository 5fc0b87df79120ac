//! Whether this replica may grant anything.
//!
//! A write that a leader approved can land long after the leader has died. So a leader marks its
//! Lease before it grants a claim, and clears the mark when none is open. A successor that finds
//! the mark keeps off contested capacity until any such write must have landed.

use std::time::{Duration, Instant};

use crate::grammar::Name;
use crate::grammar::time::Time;

/// The API server gives a write 34 s, admission included.
pub const WRITE_WINDOW: Duration = Duration::from_secs(35);

/// This replica's hold on the Lease.
#[derive(Clone, Debug, Default)]
pub struct Tenure {
    /// Counts the times that this replica has become leader.
    pub term: u64,
    /// It leads until then, unless it renews.
    pub until: Option<Instant>,
    /// The Lease says that claims may be open.
    pub marked: bool,
    /// When a predecessor's claims can no longer land.
    pub settled_at: Option<Instant>,
    /// Where the leader listens, if another replica leads.
    pub leader: Option<Name>,
    /// When it last read another replica's name in the Lease.
    pub followed_at: Time,
}

impl Tenure {
    pub fn is_held(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }
}

#[derive(Debug, Default)]
pub struct Authority {
    /// As it was when the state's lock was taken.
    pub lease: Tenure,
    /// For each watch that it cannot do without, the term in which that last began a list that it finished.
    pub listed: std::collections::HashMap<&'static str, Option<u64>>,
    /// It grants nothing more.
    pub stopping: bool,
}

impl Authority {
    pub fn is_synced(&self) -> bool {
        !self.listed.is_empty() && self.listed.values().all(Option::is_some)
    }

    /// Whether it has seen all that was written before it last became leader.
    pub fn is_current(&self) -> bool {
        self.is_synced() && self.listed.values().all(|&term| term == Some(self.lease.term))
    }

    pub fn holds_lease(&self) -> bool {
        !self.stopping && self.lease.is_held()
    }

    pub fn leads(&self) -> bool {
        self.holds_lease() && self.is_current()
    }

    pub fn may_claim(&self) -> bool {
        self.leads() && self.lease.marked
    }

    /// Whether it knows of every claim that could still land.
    pub fn is_settled(&self) -> bool {
        self.leads() && self.lease.settled_at.is_none_or(|at| Instant::now() >= at)
    }
}
