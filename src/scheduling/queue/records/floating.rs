//! What the queue remembers about reservations that may move.

use std::collections::{BTreeMap, BTreeSet};

use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::floating::{Blocked, HoldKey};

#[derive(Debug, Default)]
pub struct FloatingHolds {
    /// The holds that should have moved and could not. They are tried again when room comes free that would take them.
    pub blocked: BTreeMap<HoldKey, Blocked>,
    /// The nodes whose holds may have become short.
    pub to_check: BTreeSet<Name>,
    /// The same for later, by the time at which they are due.
    pub to_check_later: BTreeSet<(Time, Name)>,
    /// The holds that have come to their node by a move, each with the time until which it does not move for its own
    /// sake.
    pub resting: BTreeMap<HoldKey, Time>,
    /// The keys of the turns whose pods are not told to go until the moves off their nodes are stored.
    pub awaiting_turns: BTreeSet<Name>,
}

impl FloatingHolds {
    pub fn has_no_room(&self, key: &HoldKey) -> bool {
        self.blocked.get(key) == Some(&Blocked::NoRoom)
    }
}
