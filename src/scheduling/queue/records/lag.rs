//! How far the scheduler is behind, going by how long the pods that it tries have waited for that.

use std::time::Duration;

use crate::model::now::Monotonic;

/// Even an idle scheduler may hold a pod back for so long.
const BACK_OFF: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(60);
/// A scheduler that is behind tries pod after pod, so an older measurement no longer holds.
const HOLDS_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Lag {
    /// The recent lags that no later one has exceeded, each with when it was measured. Urgent pods pass the
    /// scheduler's queue, so the latest alone would not do.
    measured: Vec<(Duration, Monotonic)>,
}

impl Lag {
    /// The scheduler is trying a pod that it was handed at `asked_at`.
    pub fn note_try(&mut self, asked_at: Monotonic, now: Monotonic) {
        let lag = now.since(asked_at).saturating_sub(BACK_OFF).min(LONGEST);
        // Whole seconds keep the list short.
        let lag = Duration::from_secs(lag.as_secs());
        self.measured.retain(|&(earlier, at)| earlier > lag && now.since(at) <= HOLDS_FOR);
        self.measured.push((lag, now));
    }

    /// The longest recent lag.
    pub fn at(&self, now: Monotonic) -> Duration {
        let recent = self.measured.iter().filter(|&&(_, at)| now.since(at) <= HOLDS_FOR);
        recent.map(|&(lag, _)| lag).max().unwrap_or_default()
    }
}
