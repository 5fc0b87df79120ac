//! The time as a value. The pure part never reads a clock: its caller passes one of these in.

use std::ops::Add;
use std::time::Duration;

use crate::parse::time::Time;

/// A reading of the replica's monotonic clock, which times leases and other short waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monotonic(Duration);

impl Monotonic {
    /// How long after `earlier` this reading is, or zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Monotonic {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// Both clocks, read together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// The wall clock, which reservations and charges follow.
    pub wall: Time,
    pub monotonic: Monotonic,
}
