//! One pass works through the agenda in the order of the queue. The first pass of each second also sees to the
//! timers.

use std::sync::Arc;

use super::Dispatcher;
use super::line::Line;
use super::planning::Scope;
use super::records::agenda::Task;
use crate::model::cluster::plans::Plan;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::{spending, standings};

/// A pass stops after this many searches over all nodes, to let others have the lock.
const MAX_SEARCHES: usize = 64;
/// A pass also stops after this many tasks. Some take no search, but thousands of those may be due in one second.
const MAX_TASKS: usize = 64;

impl Dispatcher<'_> {
    pub fn pass(&mut self) {
        self.follow_gangs();
        if self.queue.agenda.was_settled != self.is_settled {
            self.queue.agenda.was_settled = self.is_settled;
            self.cluster.requeue_on_all();
        }
        if self.queue.agenda.second != self.now.wall {
            self.queue.agenda.second = self.now.wall;
            self.begin_second();
        }
        self.queue.agenda.searches = 0;
        self.take_in_changes();
        for _ in 0..MAX_TASKS {
            self.move_short_holds();
            self.take_in_changes();
            if !self.queue.floating.to_check.is_empty() {
                break;
            }
            let Some((position, task)) = self.queue.agenda.tasks.pop_first() else { break };
            match task {
                Task::Start(key) => self.try_line(key, position),
                Task::Plan(uid) => self.plan(&uid, Scope::AllNodes),
                Task::Improve(uid) => self.plan(&uid, Scope::FreedNodes),
                Task::Confirm(uid) => self.confirm(&uid),
            }
            self.take_in_changes();
            if self.queue.agenda.searches >= MAX_SEARCHES {
                break;
            }
        }
        if !self.queue.is_unfinished() {
            self.queue.agenda.freed.clear();
            self.ask_about_plans();
            self.show_more();
        }
    }

    /// What a replica that does not lead does in place of a pass. It keeps the lines, and nothing else.
    pub fn stand_by(&mut self) {
        self.follow_gangs();
        if !self.cluster.plans.is_empty() {
            self.forget_turns();
        }
        self.end_overdue_visibility();
        self.queue.agenda = Default::default();
        self.queue.floating = Default::default();
        self.cluster.changed = Default::default();
        self.cluster.changed.everything = true;
    }

    /// Does what time alone calls for.
    fn begin_second(&mut self) {
        self.end_overdue_turns();
        self.end_backoffs();
        self.end_rests();
        self.reread_statuses();
        self.end_overdue_preemptions();
        self.end_overdue_visibility();
        // The dropped plans have positions in the old order, so they must be taken in before the order changes.
        self.take_in_changes();
        if !self.queue.lines.is_empty() || !self.cluster.standings.is_empty() {
            self.cluster.standings = Arc::new(standings::expected(self.cluster, self.usage, self.now.wall));
        }
        self.choose_front();
        self.reorder();
        self.widen_overdue_lines();
        self.review_plans();
        self.review_guarantees();
        for key in self.queue.line_keys_where(|line| line.obstacles.needs_polling) {
            self.retry(key);
        }
    }

    /// The next second in which [`Self::begin_second`] has something to do, apart from what budgets and
    /// reservations bring.
    pub fn next_event(&self) -> Option<Time> {
        let now = self.now.wall;
        if self.has_work_each_second() {
            return Some(now + 1);
        }
        let queue = &*self.queue;
        let plans = &self.cluster.plans;
        let timers = queue.turns.values().filter_map(|turn| turn.until).chain(queue.backoffs.ends());
        let timers = timers.map(|at| now + at.since(self.now.monotonic).as_secs_f64().ceil() as Seconds);
        let starts = plans.for_later().filter_map(Plan::later);
        let funds_ends = plans.iter().map(|plan| spending::funds_until(self.cluster, self.usage, plan, now));
        let next = timers
            .chain(starts)
            .chain(funds_ends.filter(|&until| until != NEVER))
            .chain(queue.preemptions.values().filter_map(|preemption| preemption.next_event()))
            .chain(queue.put_off_preemptions.values().copied())
            .chain(queue.agenda.to_reread.keys().next().copied())
            .chain(queue.lines.values().filter_map(Line::widens_at))
            .chain(queue.floating.to_check_later.first().map(|(at, _)| *at))
            .chain(self.next_review())
            .chain(queue.visible.next_event())
            .min()?;
        Some(next.max(now + 1))
    }

    /// Whether something has been put off until the next second, or must be looked at every second.
    fn has_work_each_second(&self) -> bool {
        self.queue.is_unfinished()
            || self.queue.lines.values().any(Line::is_search_due)
            || self.queue.backoffs.has_throttled_namespace()
            || !self.queue.agenda.preemptors.is_empty()
            || !self.queue.agenda.plans_in_doubt.is_empty()
            || !self.lines_to_review().is_empty()
            || self.queue.turns.values().any(|turn| turn.refused_at.is_some())
    }
}
