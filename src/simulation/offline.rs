//! A cache with no API server behind it, for tests and benchmarks that drive the pure part.

use std::time::Duration;

use crate::cache::Cache;
use crate::cache::leadership::{LeaseState, Stage};
use crate::model::now::{Monotonic, Now};
use crate::model::settings::Settings;
use crate::parse::time::Time;

/// The cache of a leader whose watches have listed, and whose Lease never runs out.
pub fn leader(settings: Settings, now: Time) -> Cache {
    let mut cache = Cache::new(settings);
    set_time(&mut cache, now);
    cache.leadership_mut().require_watch("all");
    begin_term(&mut cache);
    cache
}

/// Begins a new term, as after a restart or a change of leader. The usage is then read again from the ledger.
pub fn begin_term(cache: &mut Cache) {
    let leadership = cache.leadership_mut();
    let term = leadership.lease().term + 1;
    let until = Some(Monotonic::default() + Duration::MAX);
    leadership
        .set_lease(LeaseState { term, until, is_flagged: true, ..LeaseState::default() }, Stage::Serving);
    leadership.note_list("all", term);
}

/// Sets the wall clock and the monotonic clock together.
pub fn set_time(cache: &mut Cache, now: Time) {
    let monotonic = Monotonic::default() + Duration::from_secs(now.unsigned_abs());
    cache.set_time(Now { wall: now, monotonic });
}
