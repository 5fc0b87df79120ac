//! The only place where a replica's decisions get the time from.

use std::sync::LazyLock;
use std::time::Instant;

use crate::model::now::{Monotonic, Now};
use crate::parse::time::Time;

pub fn now() -> Time {
    jiff::Timestamp::now().as_second()
}

pub fn monotonic() -> Monotonic {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Monotonic::default() + START.elapsed()
}

pub fn read() -> Now {
    Now { wall: now(), monotonic: monotonic() }
}
