//! Keeps the writes that only refresh a figure from growing with the number of policies.

use crate::parse::time::{Seconds, Time};

/// How many routine writes of one kind are made in a second, on average.
const WRITES_A_SECOND: i64 = 8;
/// For how long unused writes are saved up. A small cluster never uses them all, so it never waits.
const SAVED_FOR: Seconds = 10;

/// A token bucket.
#[derive(Default)]
pub struct Pace {
    /// The writes that may still be made. It is negative after a batch of writes that was larger than what was left.
    left: i64,
    filled_at: Time,
}

impl Pace {
    pub fn has_room(&mut self, now: Time) -> bool {
        let seconds = (now - self.filled_at).clamp(0, SAVED_FOR);
        self.left = (self.left + seconds * WRITES_A_SECOND).min(SAVED_FOR * WRITES_A_SECOND);
        self.filled_at = now;
        self.left > 0
    }

    pub fn spend(&mut self, writes: usize) {
        self.left -= writes as i64;
    }
}
