//! Decides which of the workloads in [`reach`](super::reach) have a plan sought, and when a plan changes. [`finding`]
//! does the search.
//!
//! A plan stays as it is until an earlier witness is found, or a workload ahead of it takes its room.

mod finding;
mod widening;

pub use self::finding::Scope;
use super::Dispatcher;
use super::line::{Entry, Line, LineKey, Unplanned};
use super::records::agenda::Task;
use super::workload::Workload;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::pod::{Age, Pod};
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};
use crate::quota::spending;

/// About so many searches that found nothing are repeated in a second. If there are more, each is repeated less often.
const RETRIES_PER_SECOND: usize = 32;
/// Fair share stops moving back the first workload with a plan once that has waited this long. Otherwise small pods of
/// its own namespace could keep it from ever getting the GPUs that were left idle for it.
const FIRM_AFTER: Seconds = 10 * MINUTE;
/// How often the plans without a start are checked. They name no nodes, so a change to any node may affect them.
const REVIEW_INTERVAL: Seconds = 2;

impl Dispatcher<'_> {
    /// Puts on the agenda a search for the line's first pod that has no planned start. The search is put off if the
    /// last one
    /// found nothing and was too recent.
    pub(super) fn plan_line(&mut self, key: LineKey) {
        let pause = (self.queue.agenda.lines_without_witness / RETRIES_PER_SECOND) as Seconds;
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        if let Unplanned::NoWitness { at, is_due } = &mut line.unplanned
            && self.now.wall < *at + pause
        {
            *is_due = true;
            return;
        }
        line.unplanned = Unplanned::NotSought;
        self.plan_next(key, None, |_| true);
    }

    /// Puts on the agenda a search for a pod that has joined the end of its line. That is of no use if the pod before
    /// it has the same time limit and no plan.
    pub(super) fn plan_newcomer(&mut self, key: LineKey, pod: &Pod) {
        let Some((age, previous)) = self.queue.lines.get(&key).and_then(|line| line.before(pod.age()).next())
        else {
            return;
        };
        if previous.limit != pod.limit || self.cluster.plans.of(&previous.uid).is_some() {
            self.plan_next(key, Some(*age), |_| true);
        }
    }

    /// Puts on the agenda a search for the line's first pod that has no planned start, is younger than `after`, and
    /// `suits`.
    fn plan_next(&mut self, key: LineKey, after: Option<Age>, suits: impl Fn(&Entry) -> bool) {
        let Some(line) = self.queue.lines.get(&key) else { return };
        let has_start = |entry: &Entry| {
            self.cluster.plans.of(&entry.uid).is_some_and(|plan| plan.start != Start::Unknown)
        };
        // A gang is one workload, so its first pod stands for all.
        let workloads = if line.is_gang { 1 } else { usize::MAX };
        let mut entries = line.after(after).take(workloads);
        let next = entries.find(|entry| suits(entry) && !has_start(entry));
        if let Some(pod) = next.and_then(|entry| self.queue.pod(&entry.uid)) {
            let task = (self.cluster.position(pod, self.now.wall), Task::Plan(pod.uid.clone()));
            self.queue.agenda.tasks.insert(task);
        }
    }

    /// Gives the workload of this pod the earliest plan that it can have.
    pub(super) fn plan(&mut self, uid: &Name, scope: Scope) {
        let Some(key) = self.queue.line_key_of(uid) else { return };
        let planned_key = self.cluster.plans.of(uid).map(|plan| plan.key.clone());
        if planned_key.is_some_and(|key| self.awaits_evictions(&key)) {
            return;
        }
        let Some(workload) = Workload::of(self.queue, self.cluster, uid, self.now.wall) else { return };
        if self.queue.put_off_preemptions.contains_key(&workload.key) {
            // Only a search for victims can check such a plan.
            return self.retry(key);
        }
        let old = self.cluster.plans.get(&workload.key).cloned();
        if old.as_ref().is_some_and(|old| self.stays_for_its_evictions(&workload, old)) {
            return;
        }
        if old.is_none() && workload.is_lone() {
            if self.has_enough_plans(&self.queue.lines[&key], &workload) {
                return;
            }
            if self.follows_unplanned_twin(key, workload.pod()) {
                return self.plan_next_with_other_limit(key, workload.pod());
            }
        }
        if self.is_out_of_reach(&workload) {
            self.drop_plan(&workload.key);
            return self.set_unplanned(key, Unplanned::OutOfReach);
        }
        let new = self.find_allowed_plan(&workload, old.as_ref(), scope);
        if let Some(new) = &new
            && old.as_ref().is_none_or(|old| !old.is_like(new))
            && self.may_waste_evictions(new)
        {
            if let Some(old) = &old
                && !self.is_still_valid(&workload, old)
            {
                self.drop_plan(&workload.key);
            }
            return self.set_unplanned(key, Unplanned::NoWitness { at: self.now.wall, is_due: true });
        }
        self.replace_plan(key, &workload, old.as_ref(), new);
    }

    /// Whether a plan for which pods have been evicted stays as it is. One that may only seem to have lost its room is
    /// checked again in the next second.
    fn stays_for_its_evictions(&mut self, workload: &Workload, plan: &Plan) -> bool {
        if !self.queue.preemptions.contains_key(&plan.key) {
            return false;
        }
        if self.is_still_valid(workload, plan) {
            return self.queue.has_evicted_for(&plan.key);
        }
        let is_in_doubt = self.meets_pending_evictions(plan);
        if is_in_doubt {
            self.queue.agenda.plans_in_doubt.insert(plan.key.clone());
        }
        is_in_doubt
    }

    /// Whether the pod before this one in the line has the same time limit and no plan. Whatever keeps that pod from
    /// having a plan also keeps this one.
    fn follows_unplanned_twin(&self, key: LineKey, pod: &Pod) -> bool {
        let Some((_, previous)) = self.queue.lines[&key].before(pod.age()).next() else { return false };
        previous.limit == pod.limit && self.cluster.plans.of(&previous.uid).is_none()
    }

    fn plan_next_with_other_limit(&mut self, key: LineKey, pod: &Pod) {
        if !self.queue.lines[&key].has_one_limit() {
            self.plan_next(key, Some(pod.age()), |entry| entry.limit != pod.limit);
        }
    }

    /// Stores the result of a search, and goes on to the next pod of the line that may get a plan.
    fn replace_plan(&mut self, key: LineKey, workload: &Workload, old: Option<&Plan>, new: Option<Plan>) {
        let has_start = new.as_ref().is_some_and(|new| new.start != Start::Unknown);
        let old_start = old.and_then(Plan::later);
        let new_start = new.as_ref().and_then(Plan::later);
        let is_put_off = old_start.unwrap_or(NEVER) < new_start.unwrap_or(NEVER);
        if is_put_off && let Some(old) = old {
            self.ask_about_plans_in_way_of(old);
        }
        match new {
            Some(new) => self.store_plan(new),
            None => self.drop_plan(&workload.key),
        }
        self.check_preemption(&workload.key, key);
        self.widen_if_waiting_in_vain(key, workload);
        if !has_start {
            self.ask_about_plans_blocking_pools_of(key);
            self.set_unplanned(key, Unplanned::NoWitness { at: self.now.wall, is_due: false });
            if workload.is_lone() {
                self.plan_next_with_shorter_limit(key, workload);
            }
        } else if workload.is_lone() && old_start.is_none() {
            self.plan_next(key, Some(workload.pod().age()), |_| true);
        }
    }

    /// After a lone pod has got no start, goes on to the pods with shorter time limits, if the shortest would get a
    /// plan.
    fn plan_next_with_shorter_limit(&mut self, key: LineKey, refused: &Workload) {
        let limit = refused.pod().limit;
        let shortest = self.queue.lines[&key].shortest_limit();
        if shortest < limit && self.find_plan(&refused.with_limit(shortest), None, Scope::AllNodes).is_some()
        {
            self.plan_next(key, Some(refused.pod().age()), |entry| entry.limit < limit);
        }
    }

    /// Checks that the plan of this pod's workload is still valid, and seeks another if not.
    pub(super) fn confirm(&mut self, uid: &Name) {
        let Some(workload) = Workload::of(self.queue, self.cluster, uid, self.now.wall) else { return };
        let Some(plan) = self.cluster.plans.get(&workload.key).cloned() else { return };
        if !self.is_still_valid(&workload, &plan) {
            self.plan(uid, Scope::AllNodes);
        }
    }

    /// Records why a line's pods have no plan. `OutOfReach` does not replace the result of a search.
    fn set_unplanned(&mut self, key: LineKey, unplanned: Unplanned) {
        if let Some(line) = self.queue.lines.get_mut(&key)
            && (line.unplanned == Unplanned::NotSought || unplanned != Unplanned::OutOfReach)
        {
            line.unplanned = unplanned;
        }
    }

    /// Stores a plan in place of any that its workload has. The plans behind it that share its nodes or pools are
    /// then checked, as it may have taken their room.
    pub(super) fn store_plan(&mut self, plan: Plan) {
        if self.cluster.plans.get(&plan.key).is_some_and(|old| old.is_like(&plan)) {
            return;
        }
        let plans = &mut self.cluster.plans;
        let old = plans.remove(&plan.key);
        let on_nodes = plan.nodes().flat_map(|node| plans.on(node)).map(|kept| kept.plan);
        let in_pools = plan.needs().iter().flat_map(|need| plans.in_pool(&need.pool));
        for other in on_nodes.chain(in_pools).filter(|other| other.position > plan.position) {
            self.queue.agenda.add_for(other, Task::Confirm);
        }
        if !plan.is_turn() {
            let is_behind = |other: &&Plan| {
                other.position > plan.position && !other.position.reclaims_beside(&plan.position)
            };
            for other in plans.for_later().filter(is_behind).filter(|other| other.shares_stock(&plan)) {
                self.queue.agenda.add_for(other, Task::Confirm);
            }
        }
        let has_later_start = plan.later().is_some();
        plans.insert(plan);
        self.queue.agenda.revision += 1;
        let Some(old) = old else { return };
        if has_later_start {
            self.queue.agenda.dropped.push(old);
        } else {
            self.note_dropped(old);
        }
    }

    pub(super) fn drop_plan(&mut self, key: &str) {
        if let Some(plan) = self.cluster.plans.remove(key) {
            self.note_dropped(plan);
        }
    }

    /// Frees a plan's room for others, and its place for a workload that was out of reach.
    fn note_dropped(&mut self, plan: Plan) {
        self.forget_preemption(&plan.key);
        for key in self.lines_in_reach_without(&plan) {
            self.plan_line(key);
        }
        self.queue.agenda.revision += 1;
        self.queue.agenda.dropped.push(plan);
    }

    /// Puts on the agenda the plans whose start has come or whose budget has run low, and the searches that were
    /// put off.
    pub(super) fn review_plans(&mut self) {
        self.review_due_plans();
        self.review_plans_in_doubt();
        self.review_unfunded_plans();
        self.review_plans_without_start();
        self.resume_put_off_searches();
    }

    fn review_due_plans(&mut self) {
        let now = self.now.wall;
        let mut due_lines = Vec::new();
        for plan in self.cluster.plans.for_later().filter(|plan| plan.begins(now) == now) {
            self.queue.agenda.add_for(plan, Task::Plan);
            if let Some(key) = plan.pods().next().and_then(|pod| self.queue.line_key_of(&pod.uid)) {
                due_lines.push(key);
            }
        }
        for key in due_lines {
            self.retry(key);
        }
    }

    fn review_plans_in_doubt(&mut self) {
        let keys = std::mem::take(&mut self.queue.agenda.plans_in_doubt);
        for plan in keys.iter().filter_map(|key| self.cluster.plans.get(key)) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
    }

    fn review_unfunded_plans(&mut self) {
        let now = self.now.wall;
        for plan in self.cluster.plans.iter() {
            if spending::funds_until(self.cluster, self.usage, plan, now) <= now {
                self.queue.agenda.add_for(plan, Task::Confirm);
            }
        }
    }

    fn review_plans_without_start(&mut self) {
        let now = self.now.wall;
        if self.next_review().is_none_or(|at| at > now) {
            return;
        }
        self.queue.agenda.reviewed_at = now;
        self.queue.agenda.reviewed_revision = self.cluster.revision();
        for plan in self.cluster.plans.iter().filter(|plan| plan.start == Start::Unknown) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
    }

    fn resume_put_off_searches(&mut self) {
        let has_no_witness = |line: &&Line| matches!(line.unplanned, Unplanned::NoWitness { .. });
        self.queue.agenda.lines_without_witness = self.queue.lines.values().filter(has_no_witness).count();
        for key in self.queue.line_keys_where(Line::is_search_due) {
            self.plan_line(key);
        }
    }

    /// When the plans without a start are next checked, if the cluster has changed since they last were.
    pub(super) fn next_review(&self) -> Option<Time> {
        let agenda = &self.queue.agenda;
        if agenda.reviewed_revision == self.cluster.revision() {
            return None;
        }
        let count = self.cluster.plans.iter().filter(|plan| plan.start == Start::Unknown).count();
        if count == 0 {
            return None;
        }
        Some(agenda.reviewed_at + REVIEW_INTERVAL.max((count / RETRIES_PER_SECOND) as Seconds))
    }

    /// Chooses the workload that fair share does not move back. It stays the front for as long as it has a planned
    /// start.
    pub(super) fn choose_front(&mut self) {
        let plans = &mut self.cluster.plans;
        let front = plans.front.as_ref().and_then(|key| plans.get(key));
        if front.is_some_and(|plan| plan.later().is_some()) {
            return;
        }
        let first = plans.for_later().min_by_key(|plan| plan.position);
        let has_waited = |plan: &&Plan| plan.position.age.created.saturating_add(FIRM_AFTER) <= self.now.wall;
        plans.front = first.filter(has_waited).map(|plan| plan.key.clone());
    }
}
