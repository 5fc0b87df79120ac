//! How far the scheduler is behind. We measure how long each pod waits from being sent to the scheduler until the
//! scheduler calls the extender for it.

use std::time::Duration;

use crate::model::now::Monotonic;

/// Even an idle scheduler may hold a pod back for so long.
const SCHEDULER_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(60);
/// A scheduler that is behind tries pod after pod, so a measurement that is older than this is out of date.
const VALID_FOR: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Measurement {
    lag: Duration,
    at: Monotonic,
}

impl Measurement {
    fn is_recent(&self, now: Monotonic) -> bool {
        now.since(self.at) <= VALID_FOR
    }
}

#[derive(Debug, Default)]
pub struct Lag {
    /// The recent measurements that no later measurement has exceeded. Urgent pods jump the scheduler's queue, so the
    /// latest measurement alone could be far too low.
    measurements: Vec<Measurement>,
}

impl Lag {
    /// The scheduler is trying a pod that was sent to it at `sent_at`.
    pub fn note_try(&mut self, sent_at: Monotonic, now: Monotonic) {
        let lag = now.since(sent_at).saturating_sub(SCHEDULER_BACKOFF).min(LONGEST);
        // Whole seconds keep the list short.
        let lag = Duration::from_secs(lag.as_secs());
        self.measurements.retain(|earlier| earlier.lag > lag && earlier.is_recent(now));
        self.measurements.push(Measurement { lag, at: now });
    }

    /// The longest recent lag.
    pub fn at(&self, now: Monotonic) -> Duration {
        let recent = self.measurements.iter().filter(|measurement| measurement.is_recent(now));
        recent.map(|measurement| measurement.lag).max().unwrap_or_default()
    }
}
