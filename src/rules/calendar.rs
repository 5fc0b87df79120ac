//! Reduces overlapping schedules to the few instants at which a node must be checked.
//!
//! Pods only ever leave a node, so of all the instants at which the same holds are active, the
//! first is the fullest. Even two endless series have just three such instants.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::schedule::{Schedule, Window};
use crate::grammar::time::{DAY, NEVER, Time};

/// The first instant from now at which just these holds are active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moment {
    pub at: Time,
    /// Each hold's index, and the start of its occurrence.
    pub active: Vec<(usize, Time)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moments {
    pub list: Vec<Moment>,
    /// When the first occurrence is released, and these must be worked out again.
    pub valid_until: Time,
}

/// Works out moments as of one time. Nodes share schedules, so it remembers what it has done.
pub struct Calendar {
    now: Time,
    windows: HashMap<*const Schedule, Expanded>,
    moments: HashMap<Vec<*const Schedule>, Arc<Moments>>,
}

struct Expanded {
    /// Keeps the address that is our key from being reused.
    _schedule: Arc<Schedule>,
    horizon: Time,
    windows: Vec<Window>,
}

impl Calendar {
    pub fn new(now: Time) -> Self {
        Self { now, windows: HashMap::new(), moments: HashMap::new() }
    }

    pub fn moments(&mut self, schedules: &[&Arc<Schedule>]) -> Arc<Moments> {
        let key: Vec<_> = schedules.iter().map(|schedule| Arc::as_ptr(schedule)).collect();
        if let Some(known) = self.moments.get(&key) {
            return known.clone();
        }
        let moments = Arc::new(self.between(schedules, self.now, horizon(schedules, self.now)));
        self.moments.insert(key, moments.clone());
        moments
    }

    /// The same for one stretch of time, which is far less work than for all time.
    pub fn during(&mut self, schedules: &[&Arc<Schedule>], window: Window) -> Moments {
        let from = window.start.max(self.now);
        self.between(schedules, from, horizon(schedules, from).min(window.released - 1))
    }

    fn between(&mut self, schedules: &[&Arc<Schedule>], from: Time, last_start: Time) -> Moments {
        let mut windows = Vec::new();
        for (index, schedule) in schedules.iter().enumerate() {
            let expanded = self.expand(schedule, last_start);
            let relevant = expanded[expanded.partition_point(|window| window.released <= from)..].iter();
            windows.extend(
                relevant.take_while(|window| window.start <= last_start).map(|window| (*window, index)),
            );
        }
        sweep(windows, from)
    }

    fn expand(&mut self, schedule: &Arc<Schedule>, horizon: Time) -> &[Window] {
        let fresh = || Expanded { _schedule: schedule.clone(), horizon: Time::MIN, windows: Vec::new() };
        let known = self.windows.entry(Arc::as_ptr(schedule)).or_insert_with(fresh);
        if known.horizon < horizon {
            let from = known.windows.last().map_or(self.now, |last| last.released);
            known.windows.extend(schedule.windows(from).take_while(|window| window.start <= horizon));
            known.horizon = horizon;
        }
        &known.windows
    }
}

/// Series in UTC meet within a fortnight if they ever do. Clock changes take a year to repeat.
fn horizon(schedules: &[&Arc<Schedule>], from: Time) -> Time {
    let series = schedules.iter().filter(|schedule| schedule.repeats()).count();
    let drifts = series > 1 && schedules.iter().any(|schedule| schedule.follows_a_clock());
    let regular = schedules.iter().map(|schedule| schedule.regular_from()).fold(from, Time::max);
    regular + if drifts { 380 * DAY } else { 15 * DAY }
}

fn sweep(mut windows: Vec<(Window, usize)>, now: Time) -> Moments {
    windows.sort_by_key(|(window, _)| window.start);
    let valid_until = windows.iter().map(|(window, _)| window.released).min().unwrap_or(NEVER);
    let (mut list, mut seen) = (Vec::new(), HashSet::new());
    let (mut open, mut key) = (Vec::<(Window, usize)>::new(), Vec::new());
    for starting in windows.chunk_by(|(a, _), (b, _)| a.start.max(now) == b.start.max(now)) {
        let at = starting[0].0.start.max(now);
        open.retain(|(window, _)| window.released > at);
        open.extend_from_slice(starting);
        // A clock change can make one series overlap itself.
        open.sort_by_key(|&(_, index)| index);
        key.clear();
        key.extend(open.iter().map(|&(_, index)| index));
        key.dedup();
        if !seen.contains(&key) {
            seen.insert(key.clone());
            let mut active: Vec<_> = open.iter().map(|(window, index)| (*index, window.start)).collect();
            active.dedup_by_key(|(index, _)| *index);
            list.push(Moment { at, active });
        }
    }
    Moments { list, valid_until }
}
