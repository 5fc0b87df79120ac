//! A number of GPUs that changes over time.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::parse::time::Time;

/// By how much the number changes at each time. Before the first change it is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Steps(BTreeMap<Time, i64>);

impl Steps {
    fn change(&mut self, at: Time, change: i64) {
        let sum = self.0.entry(at).or_default();
        *sum = sum.saturating_add(change);
    }

    pub fn add(&mut self, during: Range<Time>, gpus: i64) {
        if !during.is_empty() {
            self.change(during.start, gpus);
            self.change(during.end, -gpus);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (&at, &change) in &other.0 {
            self.change(at, change);
        }
    }

    /// The same area as stretches of time, each with a number of GPUs. Those that last longer lie below the others.
    pub fn layers(&self) -> Vec<(Range<Time>, i64)> {
        let mut open = Vec::<(Time, i64)>::new();
        let mut layers = Vec::new();
        for (&at, &change) in &self.0 {
            if change > 0 {
                open.push((at, change));
            }
            let mut ending = change.saturating_neg();
            while ending > 0
                && let Some((since, gpus)) = open.pop()
            {
                layers.push((since..at, gpus.min(ending)));
                if gpus > ending {
                    open.push((since, gpus - ending));
                }
                ending -= gpus;
            }
        }
        layers
    }

    /// The highest number that is reached in each of these intervals, which must come in order.
    pub fn peaks(&self, intervals: impl Iterator<Item = Range<Time>>) -> Vec<i64> {
        let mut changes = self.0.iter().peekable();
        let mut level = 0i64;
        let mut peaks = Vec::new();
        for interval in intervals {
            while let Some((_, &change)) = changes.next_if(|&(&at, _)| at <= interval.start) {
                level = level.saturating_add(change);
            }
            let mut peak = level;
            while let Some((_, &change)) = changes.next_if(|&(&at, _)| at < interval.end) {
                level = level.saturating_add(change);
                peak = peak.max(level);
            }
            peaks.push(peak);
        }
        peaks
    }
}
