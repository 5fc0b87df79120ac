//! The least that some pods and holds leave of one node during a schedule.

use std::sync::Arc;

use super::{left, load};
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::Hold;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::schedule::Schedule;
use crate::model::resource_list::ResourceList;
use crate::parse::time::Time;

pub struct LeastFree<'a> {
    capacity: ResourceList,
    pods: &'a [TimedPod<'a>],
    now: Time,
    /// The least that was free at any instant observed so far.
    pub free: ResourceList,
}

impl<'a> LeastFree<'a> {
    pub fn new(capacity: ResourceList, pods: &'a [TimedPod<'a>], now: Time) -> Self {
        Self { free: capacity.clone(), capacity, pods, now }
    }

    /// Observes the fullest instants of every occurrence.
    pub fn observe_schedule(&mut self, schedule: &Arc<Schedule>, holds: &[&Hold], calendar: &mut Calendar) {
        if schedule.repeats() {
            self.observe_series(schedule, holds, calendar);
        } else {
            self.observe_single_occurrence(schedule, holds, calendar);
        }
    }

    pub fn observe_first_start(&mut self, schedule: &Schedule, holds: &[&Hold]) {
        let Some(first) = schedule.current(self.now) else { return };
        let start = first.start.max(self.now);
        let open: Vec<_> = holds.iter().copied().filter(|hold| hold.is_open(start)).collect();
        self.observe(start, &open);
    }

    /// Counts the instant `at`, when the `active` holds and the pods that have not yet gone share the node.
    fn observe(&mut self, at: Time, active: &[&Hold]) {
        let present = self.pods.iter().filter(|timed| timed.until > at);
        if active.is_empty() && present.clone().next().is_none() {
            return;
        }
        for (resource, capacity) in self.capacity.iter() {
            let free_then = left(capacity, load(resource, present.clone(), active));
            self.free.set(resource, self.free.get(resource).min(free_then));
        }
    }

    /// Observes each moment at which the series is active.
    fn observe_series(&mut self, series: &Arc<Schedule>, holds: &[&Hold], calendar: &mut Calendar) {
        // The series goes last, so it is also the last entry of any moment that it is active in.
        let own_index = holds.len();
        let schedules: Vec<_> = holds.iter().map(|hold| &hold.assignment.schedule).chain([series]).collect();
        for moment in &calendar.moments(&schedules).list {
            if let Some((last, others)) = moment.active.split_last()
                && last.index == own_index
            {
                let active: Vec<_> = others.iter().map(|other| holds[other.index]).collect();
                self.observe(moment.at, &active);
            }
        }
    }

    /// Observes the start of the only occurrence, and each moment of the holds during that occurrence.
    fn observe_single_occurrence(&mut self, schedule: &Schedule, holds: &[&Hold], calendar: &Calendar) {
        let Some(window) = schedule.windows(self.now).next() else { return };
        self.observe(window.start.max(self.now), &[]);
        let schedules: Vec<_> = holds.iter().map(|hold| &hold.assignment.schedule).collect();
        for moment in calendar.during(&schedules, window).list {
            let active: Vec<_> = moment.active.iter().map(|active| holds[active.index]).collect();
            self.observe(moment.at, &active);
        }
    }
}
