//! How far the scheduler is behind, going by how long the pods that it tries have waited for that.

use std::time::Duration;

use crate::model::now::Monotonic;

/// Even an idle scheduler may hold a pod back for so long.
const BACK_OFF: Duration = Duration::from_secs(2);
/// A longer wait more likely means that an earlier try failed without a word.
const LONGEST: Duration = Duration::from_secs(60);
/// A scheduler that is behind tries pod after pod, so an older measurement no longer holds.
const HOLDS_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Lag {
    /// The longest recent lag, and when it was measured.
    measured: Option<(Duration, Monotonic)>,
}

impl Lag {
    /// The scheduler is trying a pod that it was handed at `asked_at`.
    pub fn note_try(&mut self, asked_at: Monotonic, now: Monotonic) {
        let lag = now.since(asked_at).saturating_sub(BACK_OFF);
        if (self.at(now)..=LONGEST).contains(&lag) {
            self.measured = Some((lag, now));
        }
    }

    pub fn at(&self, now: Monotonic) -> Duration {
        let recent = self.measured.filter(|&(_, at)| now.since(at) <= HOLDS_FOR);
        recent.map_or(Duration::ZERO, |(lag, _)| lag)
    }
}
