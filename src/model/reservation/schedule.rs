//! When a reservation holds its capacity: once, or in a series that follows a local clock.

use std::sync::Arc;

pub use super::series::REPEATS;
use super::series::Series;
use crate::parse::time::{HOUR, NEVER, Seconds, Time};

/// One occurrence. Owners may start from `start` until `end`, and must leave at `released`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Time,
    pub end: Time,
    pub released: Time,
}

impl Window {
    pub fn is_open(&self, now: Time) -> bool {
        (self.start..self.end).contains(&now)
    }
}

/// The occurrences of an assignment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub start: Time,
    pub length: Seconds,
    /// How long after the end of an occurrence its owners may stay.
    pub(super) overrun: Seconds,
    pub(super) series: Option<Arc<Series>>,
    /// When `purgeAfterIdle` ended an idle occurrence. The occurrence that was open at this time ends here.
    pub purged: Option<Time>,
}

impl Schedule {
    /// This schedule cut down to one occurrence.
    pub fn only(&self, start: Time, end: Time) -> Self {
        let length = if end == NEVER { NEVER } else { end - start };
        Self { start, length, series: None, ..self.clone() }
    }

    pub fn starting_at(&self, start: Time) -> Self {
        Self { start, ..self.clone() }
    }

    pub fn without_skips(&self) -> Self {
        let series = self.series.as_ref().map(|series| Arc::new(series.without_skips()));
        Self { series, ..self.clone() }
    }

    pub fn purged_at(&self, purged: Option<Time>) -> Self {
        Self { purged, ..self.clone() }
    }

    /// How long each occurrence holds its capacity, from its start until it is released.
    pub(super) fn held_for(&self) -> Seconds {
        self.length.saturating_add(self.overrun)
    }

    /// The occurrences that are not yet released at `from`, in order.
    pub fn windows(&self, from: Time) -> impl Iterator<Item = Window> + '_ {
        let earliest = from.saturating_sub(self.held_for());
        // One of these two is empty.
        let single_start = if self.repeats() { None } else { Some(self.start) };
        let series_starts = self.series.iter().flat_map(move |series| series.starts(self.start, earliest));
        let windows = single_start.into_iter().chain(series_starts).map(|start| self.window(start));
        windows.filter(move |window| window.released > from && window.end > window.start)
    }

    fn window(&self, start: Time) -> Window {
        let end = if self.length == NEVER { NEVER } else { start + self.length };
        match self.purged.filter(|purged| (start..end).contains(purged)) {
            Some(purged) => Window { start, end: purged, released: purged },
            None => Window { start, end, released: end.saturating_add(self.overrun) },
        }
    }

    /// The occurrence that is open now, or else the next.
    pub fn current(&self, now: Time) -> Option<Window> {
        self.windows(now).find(|window| window.end > now)
    }

    pub fn is_open(&self, now: Time) -> bool {
        self.current(now).is_some_and(|window| window.is_open(now))
    }

    /// Whether, from `now` on, this schedule covers no time that `other` does not.
    pub fn is_within(&self, other: &Self, now: Time) -> bool {
        let is_covered = |own: Window| {
            let from = now.max(own.start);
            let Some(theirs) = other.windows(from).next() else { return false };
            theirs.start <= from && own.released <= theirs.released
        };
        self == other || (self.series.is_none() && self.windows(now).all(is_covered))
    }

    pub fn repeats(&self) -> bool {
        self.series.is_some()
    }

    /// The time after which a series has repeated itself, with a margin for a clock change.
    pub fn period(&self) -> Seconds {
        self.series.as_deref().map_or(0, Series::period)
    }

    pub fn is_monthly(&self) -> bool {
        self.series.as_deref().is_some_and(Series::is_monthly)
    }

    /// Looks for a skipped or purged occurrence that might have been active between `from` and `to`. If there
    /// is one, returns a time after `from` by which it would have been released.
    pub fn end_of_gap(&self, from: Time, to: Time) -> Option<Time> {
        let skipped = self.series.as_ref()?.end_of_last_skipped_day(to);
        let purged = self.purged.filter(|&purged| purged <= to);
        let latest_start = skipped.max(purged)?;
        let released = latest_start.saturating_add(self.held_for());
        if released > from { Some(released) } else { None }
    }

    /// The clock changes between two times that shift this series, such as those for daylight saving time.
    pub fn clock_changes(&self, from: Time, to: Time) -> impl Iterator<Item = Time> {
        let changes = self.series.iter().flat_map(move |series| series.clock_changes_from(from));
        changes.take_while(move |&at| at <= to)
    }

    /// The last occurrence that began by `now` and was released after `from`.
    pub fn last_window(&self, from: Time, now: Time) -> Option<Window> {
        let series_end = self.series.as_deref().and_then(Series::end).unwrap_or(NEVER);
        let end = now.min(series_end);
        // A series may be years long, so look back only as far as is needed.
        let mut look_back = HOUR;
        loop {
            let since = from.max(end - look_back);
            let last = self.windows(since).take_while(|window| window.start <= now).last();
            if last.is_some() || since == from {
                return last;
            }
            look_back *= 4;
        }
    }
}
