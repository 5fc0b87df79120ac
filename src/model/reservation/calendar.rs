//! Reduces overlapping schedules to the few instants at which a node must be checked.
//!
//! Pods only ever leave a node, so of all the instants at which the same holds are active, the first is the
//! fullest. Even two endless series have just three such instants: one for each alone, and one for both.
//!
//! Most series repeat themselves within a week, until another schedule begins or a clock changes. So only a short
//! stretch after each such event is looked at, and a date that is years ahead costs no more than tomorrow.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::schedule::{Schedule, Window};
use crate::parse::time::{DAY, NEVER, Seconds, Time};

/// How far ahead to look for clock changes. They take a year to repeat, and their dates move by up to a week.
const YEAR: Seconds = 380 * DAY;
/// How monthly series fall relative to each other depends on the weekday on which a month begins. Any stretch of
/// this length has a month that begins on each weekday.
const ALL_MONTHS: Seconds = 470 * DAY;
/// The most occurrences that we go through in search of a period with no skipped date. It is about twelve
/// weeks of 100 hourly series.
const MOST_OCCURRENCES: i64 = 200_000;

/// The first instant from now at which exactly this set of holds is active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moment {
    pub at: Time,
    pub active: Vec<HoldStart>,
}

/// A hold that is active at a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldStart {
    /// The index of the hold's schedule, among those that the moments were worked out from.
    pub index: usize,
    /// The start of its occurrence.
    pub start: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moments {
    /// The moments in order of time. A set of holds may be left out if a set that includes it is active no
    /// later.
    pub list: Vec<Moment>,
    /// When the first of the occurrences is released. The moments must then be computed again.
    pub valid_until: Time,
}

/// Computes moments as of one time. Many nodes have the same schedules, so it caches its results.
pub struct Calendar {
    now: Time,
    known: HashMap<Vec<*const Schedule>, Known>,
}

struct Known {
    /// The map's key is the addresses of these schedules. Keeping them alive stops the addresses from being
    /// reused.
    _schedules: Vec<Arc<Schedule>>,
    moments: Arc<Moments>,
}

/// A stretch of time to look at. It includes both of its ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    from: Time,
    to: Time,
}

impl Calendar {
    pub fn new(now: Time) -> Self {
        Self { now, known: HashMap::new() }
    }

    pub fn moments(&mut self, schedules: &[&Arc<Schedule>]) -> Arc<Moments> {
        let key = schedules.iter().map(|schedule| Arc::as_ptr(schedule)).collect();
        let work_out = || Known {
            _schedules: schedules.iter().copied().cloned().collect(),
            moments: Arc::new(moments_within(schedules, Span { from: self.now, to: NEVER })),
        };
        self.known.entry(key).or_insert_with(work_out).moments.clone()
    }

    /// Like [`Self::moments`], but only for the time of one occurrence, and not cached.
    pub fn during(&self, schedules: &[&Arc<Schedule>], window: Window) -> Moments {
        moments_within(schedules, Span { from: window.start.max(self.now), to: window.released - 1 })
    }
}

fn moments_within(schedules: &[&Arc<Schedule>], whole: Span) -> Moments {
    let next: Vec<_> = schedules.iter().map(|schedule| schedule.windows(whole.from).next()).collect();
    let valid_until = next.iter().flatten().map(|window| window.released).min().unwrap_or(NEVER);
    let mut finder = SpanFinder::new(schedules, &next);
    let mut sweep = Sweep::default();
    for span in finder.spans(lifetimes(schedules, &next, whole), whole) {
        // A week at a time, so that a long span needs no more memory than a short one.
        for from in (span.from..=span.to).step_by(7 * DAY as usize) {
            sweep.run(schedules, &next, Span { from, to: span.to.min(from + 7 * DAY - 1) });
        }
    }
    if !finder.to_check_without_skips.is_empty() {
        let without_skips: Vec<_> =
            schedules.iter().map(|schedule| Arc::new(schedule.without_skips())).collect();
        let without_skips: Vec<_> = without_skips.iter().collect();
        for span in merged(finder.to_check_without_skips) {
            sweep.run(&without_skips, &next, span);
        }
        sweep.moments.sort_by_key(|moment| moment.at);
    }
    Moments { list: sweep.moments, valid_until }
}

/// For each schedule, the part of `whole` from its next start to its end, in order. A series is taken to have no
/// end. `next` has each schedule's next occurrence.
fn lifetimes(schedules: &[&Arc<Schedule>], next: &[Option<Window>], whole: Span) -> Vec<Span> {
    let mut lifetimes = Vec::new();
    for (schedule, next) in schedules.iter().zip(next) {
        let Some(next) = next else { continue };
        let from = next.start.max(whole.from);
        let to = if schedule.repeats() { whole.to } else { whole.to.min(next.released - 1) };
        if from <= to {
            lifetimes.push(Span { from, to });
        }
    }
    lifetimes.sort_unstable();
    lifetimes.dedup();
    lifetimes
}

/// Finds the stretches of time in which a new set of holds can be active together.
struct SpanFinder<'a> {
    /// The schedules that repeat, and still have an occurrence.
    series: Vec<&'a Schedule>,
    /// The time after which all of the series have repeated themselves.
    period: Seconds,
    occurrences_per_day: i64,
    /// If skipped dates go on for too long to follow, one period is added here. The caller checks that period as if
    /// no date were skipped.
    to_check_without_skips: Vec<Span>,
}

impl<'a> SpanFinder<'a> {
    fn new(schedules: &[&'a Arc<Schedule>], next: &[Option<Window>]) -> Self {
        let mut series: Vec<&Schedule> = Vec::new();
        for (&schedule, next) in schedules.iter().zip(next) {
            if schedule.repeats() && next.is_some() {
                series.push(schedule);
            }
        }
        let monthly = series.iter().filter(|schedule| schedule.is_monthly()).count();
        let longest_period = series.iter().map(|schedule| schedule.period()).max().unwrap_or(0);
        let period = if monthly > 1 { ALL_MONTHS } else { longest_period };
        let occurrences_per_day = series.iter().map(|schedule| (DAY / schedule.period()).max(1)).sum();
        Self { series, period, occurrences_per_day, to_check_without_skips: Vec::new() }
    }

    /// The parts of `whole` to look at, in order: one period from the start of each of the schedules' `lifetimes`,
    /// and one from each clock change in the year after.
    fn spans(&mut self, lifetimes: Vec<Span>, whole: Span) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut first_years = Vec::new();
        for lifetime in lifetimes {
            let span = self.first_period_of(lifetime);
            spans.push(span);
            if self.series.len() > 1 {
                first_years.push(Span { from: lifetime.from, to: lifetime.to.min(span.to + YEAR) });
            }
        }
        // A clock change shifts a series relative to series in other time zones, so they may overlap in new ways.
        for change in self.clock_changes_in(&merged(first_years)) {
            let period_after = self.first_period_of(Span { from: change + DAY, to: whole.to });
            spans.push(Span { from: whole.from.max(change - DAY), to: period_after.to });
        }
        merged(spans)
    }

    /// The beginning of `span`, up to the end of the first whole period in which no occurrence is left out. A
    /// missing occurrence could hide an overlap of holds.
    fn first_period_of(&mut self, span: Span) -> Span {
        let mut gapless_from = span.from;
        while let Some(end_of_gap) = self.end_of_last_gap(gapless_from) {
            gapless_from = end_of_gap;
            if gapless_from >= span.to {
                break;
            }
            let days_passed = (gapless_from - span.from) / DAY;
            if days_passed * self.occurrences_per_day > MOST_OCCURRENCES {
                let to = span.to.min(gapless_from + self.period);
                self.to_check_without_skips.push(Span { from: gapless_from, to });
                break;
            }
        }
        Span { from: span.from, to: span.to.min(gapless_from + self.period) }
    }

    /// If some series leaves out an occurrence in the period that begins at `from`, a time by which all such
    /// occurrences would have been released.
    fn end_of_last_gap(&self, from: Time) -> Option<Time> {
        self.series.iter().filter_map(|schedule| schedule.end_of_gap(from, from + self.period)).max()
    }

    fn clock_changes_in(&self, spans: &[Span]) -> Vec<Time> {
        let mut changes = Vec::new();
        for span in spans {
            for schedule in &self.series {
                changes.extend(schedule.clock_changes(span.from, span.to));
            }
        }
        changes.sort_unstable();
        changes.dedup();
        changes
    }
}

/// Sorts the spans, and joins those that overlap.
fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable();
    let mut merged = Vec::<Span>::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.from <= last.to => last.to = last.to.max(span.to),
            _ => merged.push(span),
        }
    }
    merged
}

#[derive(Clone, Copy)]
struct Occurrence {
    /// The index of its hold, and of that hold's schedule.
    hold: usize,
    window: Window,
}

/// The occurrences that are active at some time in `span`, in order of start.
fn occurrences_in(schedules: &[&Arc<Schedule>], next: &[Option<Window>], span: Span) -> Vec<Occurrence> {
    let mut occurrences = Vec::new();
    for (hold, schedule) in schedules.iter().enumerate() {
        if next[hold].is_some_and(|first| first.start <= span.to) {
            let windows = schedule.windows(span.from).take_while(|window| window.start <= span.to);
            occurrences.extend(windows.map(|window| Occurrence { hold, window }));
        }
    }
    occurrences.sort_by_key(|occurrence| occurrence.window.start);
    occurrences
}

/// Goes through occurrences in order of start, and notes a moment whenever a new set of holds is active.
#[derive(Default)]
struct Sweep {
    moments: Vec<Moment>,
    /// The sets of holds that have a moment.
    seen: HashSet<Vec<usize>>,
}

impl Sweep {
    fn run(&mut self, schedules: &[&Arc<Schedule>], next: &[Option<Window>], span: Span) {
        let occurrences = occurrences_in(schedules, next, span);
        let start_in_span = |occurrence: &Occurrence| occurrence.window.start.max(span.from);
        let mut open = Vec::<Occurrence>::new();
        let mut holds = Vec::new();
        for starting in occurrences.chunk_by(|one, other| start_in_span(one) == start_in_span(other)) {
            let at = start_in_span(&starting[0]);
            open.retain(|occurrence| occurrence.window.released > at);
            open.extend_from_slice(starting);
            open.sort_by_key(|occurrence| occurrence.hold);
            holds.clear();
            holds.extend(open.iter().map(|occurrence| occurrence.hold));
            // A clock change can make one series overlap itself.
            holds.dedup();
            if !self.seen.contains(&holds) {
                self.seen.insert(holds.clone());
                let mut active: Vec<_> = open
                    .iter()
                    .map(|occurrence| HoldStart { index: occurrence.hold, start: occurrence.window.start })
                    .collect();
                active.dedup_by_key(|active| active.index);
                self.moments.push(Moment { at, active });
            }
        }
    }
}
