//! The rules of leader election. `runtime::lease` reads and writes the Lease.
//!
//! Each round begins with [`Election::observe`]. If that allows it, there follow [`Election::propose`], a
//! write that carries the resource version that was read, and [`Election::confirm`]. Every deadline is on
//! this replica's own monotonic clock.
//!
//! The *flag* on the Lease says that the leader may have assumed pods. [`super::leadership`] explains why.

use std::time::Duration;

use super::leadership::{LeaseState, Stage, WRITE_WINDOW};
use crate::model::now::{Monotonic, Now};
use crate::parse::Name;

/// A follower takes over once the Lease has stayed the same for this long.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A leader that cannot renew stops approving after this long, which is well before a follower may take over.
pub const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The flag stays this long after it was last needed, so that a stream of pods costs no extra writes.
const FLAG_LINGERS: Duration = Duration::from_secs(2);

/// The parts of a stored Lease that the election goes by.
#[derive(Clone, Debug, Default)]
pub struct LeaseRecord {
    pub resource_version: String,
    pub holder: Option<Name>,
    pub transitions: Option<i32>,
    /// Where the holder listens.
    pub address: Option<Name>,
    pub is_flagged: bool,
}

/// What this replica means to write.
pub struct Proposal {
    /// `None` hands the Lease back.
    pub holder: Option<Name>,
    pub transitions: i32,
    pub is_flagged: bool,
    pub is_new_term: bool,
    /// The last leader left its flag, so it may have approved bindings that we do not know of.
    pub inherits_flag: bool,
    began: Monotonic,
}

struct SeenWrite {
    resource_version: String,
    first_seen_at: Monotonic,
}

pub struct Election {
    identity: Name,
    lease: LeaseState,
    /// The last write of the Lease by another replica.
    seen: Option<SeenWrite>,
    /// The Lease's count of transitions when this process last wrote it.
    written: Option<i32>,
    /// When a webhook last wanted to assume a pod.
    flag_wanted_at: Option<Monotonic>,
}

impl Election {
    pub fn new(identity: Name) -> Self {
        Self { identity, lease: LeaseState::default(), seen: None, written: None, flag_wanted_at: None }
    }

    pub fn lease(&self) -> &LeaseState {
        &self.lease
    }

    /// Asks for the flag to be set by the next write, or kept if it is set. Says whether it is set already.
    pub fn want_flag(&mut self, now: Monotonic) -> bool {
        self.flag_wanted_at = Some(now);
        self.lease.is_flagged
    }

    /// Takes in the Lease as it was just read, and says whether this replica should write it.
    pub fn observe(&mut self, found: Option<&LeaseRecord>, stage: Stage, now: Now) -> bool {
        // Other replicas may have led while this one was frozen or cut off, so compare the transitions too.
        let is_as_we_left_it = found.is_some_and(|found| {
            found.holder.as_ref() == Some(&self.identity)
                && self.written.is_some()
                && found.transitions == self.written
        });
        if !is_as_we_left_it {
            self.written = None;
            self.lease.until = None;
            self.lease.is_flagged = false;
        }
        match found {
            Some(found) if found.holder.as_ref().is_some_and(|holder| *holder != self.identity) => {
                self.follow(found, now)
            }
            // The Lease was handed back, or it has our name. If an earlier process in this pod wrote that, it
            // is surely gone, so there is no need to wait.
            Some(_) => self.seen = None,
            None => {}
        }
        let is_taken =
            self.seen.as_ref().is_some_and(|seen| now.monotonic.since(seen.first_seen_at) < LEASE_DURATION);
        !is_taken && (is_as_we_left_it || stage != Stage::Leaving)
    }

    fn follow(&mut self, found: &LeaseRecord, now: Now) {
        if self.seen.as_ref().is_none_or(|seen| seen.resource_version != found.resource_version) {
            let resource_version = found.resource_version.clone();
            self.seen = Some(SeenWrite { resource_version, first_seen_at: now.monotonic });
        }
        self.lease.leader = found.address.clone();
        self.lease.followed_at = now.wall;
    }

    /// Works out what to write to the Lease. Call it with the cache locked, so that no pod is assumed after
    /// we have decided to clear the flag. If the lock could not be had, `has_open_approvals` is `None` and the
    /// flag stays as it is.
    pub fn propose(
        &mut self,
        found: &LeaseRecord,
        has_open_approvals: Option<bool>,
        stage: Stage,
        now: Monotonic,
    ) -> Proposal {
        let is_leaving = stage == Stage::Leaving;
        let inherits_flag = self.written.is_none() && found.is_flagged;
        let is_flagged = inherits_flag
            || has_open_approvals.unwrap_or(self.lease.is_flagged)
            || self.lease.settled_at.is_some_and(|at| now < at)
            || (!is_leaving && self.flag_wanted_at.is_some_and(|at| now.since(at) < FLAG_LINGERS));
        self.lease.is_flagged &= is_flagged;
        // After its Lease has run out, a replica's watches may be far behind even if nobody else has led.
        let is_new_term = !is_leaving && !self.lease.is_held(now);
        let mut transitions = found.transitions.unwrap_or(0);
        if is_new_term {
            transitions = transitions.wrapping_add(1);
        }
        Proposal {
            holder: if is_leaving { None } else { Some(self.identity.clone()) },
            transitions,
            is_flagged,
            is_new_term,
            inherits_flag,
            began: now,
        }
    }

    /// Notes that the proposal was stored. Returns the new term, if one has begun.
    pub fn confirm(&mut self, proposal: &Proposal, now: Monotonic) -> Option<u64> {
        self.seen = None;
        self.written = Some(proposal.transitions);
        let lease = &mut self.lease;
        let leads = proposal.holder.is_some();
        // If the Lease ran out during the write, the controllers have dropped their work, so a new term
        // begins.
        let is_new_term = proposal.is_new_term || (leads && !lease.is_held(now));
        lease.until = leads.then_some(proposal.began + RENEW_DEADLINE);
        lease.is_flagged = proposal.is_flagged;
        lease.leader = None;
        if proposal.inherits_flag {
            lease.settled_at = Some(now + WRITE_WINDOW);
        }
        if !is_new_term {
            return None;
        }
        lease.term += 1;
        Some(lease.term)
    }
}
