//! Seeks plans for the workloads that are in [`reach`](super::reach), and says when a plan changes.
//!
//! A plan stays as it is until an earlier witness is found, or a workload ahead of it takes its room.

use std::collections::BTreeSet;

use super::Dispatcher;
use super::line::{Entry, LineKey, Unplanned};
use super::records::agenda::Task;
use super::witness::Search;
use super::workload::Workload;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::gpu::gpu_count;
use crate::model::pod::{Age, Pod};
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::{spending, waiting};
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::unschedulable;

/// How many searches that found nothing are made again in a second, if there are more than that.
const RETRIES: usize = 32;
/// The first workload with a plan keeps its place from fair share once it has waited this long. Otherwise its own
/// lab's small pods could keep it from ever getting the GPUs that were idled for it.
const FIRM_AFTER: Seconds = 10 * MINUTE;
/// How often the plans without a start are checked, since any node may be one that they count on.
const REVIEW: Seconds = 2;

/// Where a better plan is sought for a lone pod whose plan still holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    AllNodes,
    FreedNodes,
}

impl Dispatcher<'_> {
    /// Has a plan sought for the first pod of a line that has none.
    pub(super) fn plan_line(&mut self, key: LineKey) {
        let pause = (self.queue.agenda.hopeless / RETRIES) as Seconds;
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

    /// Has a plan sought for a pod that has joined the end of its line, if the pod before it has one.
    pub(super) fn plan_newcomer(&mut self, key: LineKey, pod: &Pod) {
        let Some((age, previous)) = self.queue.lines.get(&key).and_then(|line| line.before(pod.age()).next())
        else {
            return;
        };
        if previous.limit != pod.limit || self.cluster.plans.of(&previous.uid).is_some() {
            self.plan_next(key, Some(*age), |_| true);
        }
    }

    /// Has a plan sought for the first pod that has none, is younger than `after`, and `suits`.
    fn plan_next(&mut self, key: LineKey, after: Option<Age>, suits: impl Fn(&Entry) -> bool) {
        let Some(line) = self.queue.lines.get(&key) else { return };
        let has_start = |entry: &Entry| {
            self.cluster.plans.of(&entry.uid).is_some_and(|plan| plan.start != Start::Unknown)
        };
        let mut entries = line.after(after).take(if line.is_gang { 1 } else { usize::MAX });
        let next = entries.find(|entry| suits(entry) && !has_start(entry));
        if let Some(pod) = next.and_then(|entry| self.queue.pod(&entry.uid)) {
            let task = (self.cluster.position(pod, self.now.wall), Task::Plan(pod.uid.clone()));
            self.queue.agenda.tasks.insert(task);
        }
    }

    /// Gives the workload of this pod the earliest plan that it can have.
    pub(super) fn plan(&mut self, uid: &Name, scope: Scope) {
        let Some(key) = self.queue.waiting.get(uid).and_then(|waiting| waiting.line) else { return };
        let Some(workload) = Workload::of(self.queue, self.cluster, uid, self.now.wall) else { return };
        if self.awaits_evictions(&workload.key) {
            return;
        }
        let limit = workload.pod().limit;
        let age = Some(workload.pod().age());
        let old = self.cluster.plans.get(&workload.key).cloned();
        if old.is_none() && workload.is_lone() {
            let line = &self.queue.lines[&key];
            if self.has_enough_plans(line, &workload) {
                return;
            }
            // What keeps a pod from having a plan also keeps a younger one with the same time limit.
            let previous = line.before(workload.pod().age()).next().map(|(_, entry)| entry);
            if previous
                .is_some_and(|entry| entry.limit == limit && self.cluster.plans.of(&entry.uid).is_none())
            {
                if !line.has_one_limit() {
                    self.plan_next(key, age, |entry| entry.limit != limit);
                }
                return;
            }
        }
        if self.is_out_of_reach(&workload) {
            self.drop_plan(&workload.key);
            return self.set_unplanned(key, Unplanned::OutOfReach);
        }
        let plan = self.find_trusted_plan(&workload, old.as_ref(), scope);
        let is_new = |plan: &&Plan| old.as_ref().is_none_or(|old| !old.is_like(plan));
        if plan.as_ref().filter(is_new).is_some_and(|plan| self.may_waste_evictions(plan)) {
            if old.is_some_and(|old| !self.holds(&workload, &old)) {
                self.drop_plan(&workload.key);
            }
            return self.set_unplanned(key, Unplanned::NoWitness { at: self.now.wall, is_due: true });
        }
        let has_start = plan.as_ref().is_some_and(|plan| plan.start != Start::Unknown);
        let start = |plan: Option<&Plan>| plan.and_then(Plan::later).unwrap_or(NEVER);
        if let Some(put_off) = old.as_ref().filter(|old| start(Some(old)) < start(plan.as_ref())) {
            self.ask_about_plans_in_way_of(put_off);
        }
        match plan {
            Some(plan) => self.keep(plan),
            None => self.drop_plan(&workload.key),
        }
        self.check_preemption(&workload.key, key);
        if !has_start {
            self.ask_about_doubtful_plans_ahead_of(key);
            self.set_unplanned(key, Unplanned::NoWitness { at: self.now.wall, is_due: false });
        }
        if !workload.is_lone() || (has_start && old.is_some_and(|old| old.later().is_some())) {
            return;
        }
        let shortest = self.queue.lines[&key].shortest();
        if has_start {
            self.plan_next(key, age, |_| true);
        } else if shortest < limit
            && self.find_plan(&workload.with_limit(shortest), None, Scope::AllNodes).is_some()
        {
            self.plan_next(key, age, |entry| entry.limit < limit);
        }
    }

    /// Checks that the plan of this pod's workload still holds, and seeks another if not.
    pub(super) fn confirm(&mut self, uid: &Name) {
        let Some(workload) = Workload::of(self.queue, self.cluster, uid, self.now.wall) else { return };
        let Some(plan) = self.cluster.plans.get(&workload.key).cloned() else { return };
        if !self.holds(&workload, &plan) {
            self.plan(uid, Scope::AllNodes);
        }
    }

    fn holds(&mut self, workload: &Workload, plan: &Plan) -> bool {
        match plan.start {
            Start::Unknown => self.find_room_in_pool(workload).is_some(),
            Start::Now | Start::At(_) => self.search(workload).confirm(plan).is_some(),
        }
    }

    fn set_unplanned(&mut self, key: LineKey, unplanned: Unplanned) {
        if let Some(line) = self.queue.lines.get_mut(&key)
            && (line.unplanned == Unplanned::NotSought || unplanned != Unplanned::OutOfReach)
        {
            line.unplanned = unplanned;
        }
    }

    fn search<'s>(&'s mut self, workload: &'s Workload) -> Search<'s> {
        Search { cluster: self.cluster, usage: self.usage, workload, now: self.now.wall }
    }

    fn find_trusted_plan(&mut self, workload: &Workload, old: Option<&Plan>, scope: Scope) -> Option<Plan> {
        let plan = self.find_plan(workload, old, scope)?;
        if self.is_trusted(workload) || workload.is_sure_of(&plan) {
            if workload.is_unasked() {
                self.read_volumes(workload);
                self.queue.agenda.unasked.insert(workload.key.clone());
            }
            return Some(plan);
        }
        if workload.is_unasked() {
            self.ask(workload);
        }
        self.find_plan(&workload.on_sure_nodes(), old, scope)
    }

    fn find_plan(&mut self, workload: &Workload, old: Option<&Plan>, scope: Scope) -> Option<Plan> {
        let now = self.now.wall;
        let kept = old.and_then(|old| self.search(workload).confirm(old));
        if kept.is_none() && !self.lacks_only_room(workload) {
            return None;
        }
        let gang = self.cluster.gangs.of(workload.pod());
        let too_late = match (&kept, gang) {
            (Some(kept), _) => kept.begins(now) + 1,
            (None, Some(gang)) if gang.is_at_work() => gang.too_late_at(),
            (None, _) => NEVER,
        };
        let freed: Option<BTreeSet<_>> = match &kept {
            Some(kept) if scope == Scope::FreedNodes && workload.is_lone() => {
                Some(self.queue.agenda.freed.iter().chain(kept.nodes()).cloned().collect())
            }
            _ => None,
        };
        self.queue.agenda.searches += 1;
        let (found, bottleneck) = self.search(workload).earliest(too_late, freed.as_ref());
        if let Some(waiting) = self.queue.waiting.get_mut(&workload.key) {
            waiting.bottleneck = bottleneck;
        }
        found.or(kept).or_else(|| self.find_room_in_pool(workload))
    }

    /// Whether room on nodes and under `grpTres` is all that the workload lacks. One that its budget cannot fund
    /// gets no plan, as it would idle GPUs until the next reset.
    fn lacks_only_room(&self, workload: &Workload) -> bool {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        workload.shapes().all(|(member, _)| {
            !member.suitable.is_nowhere()
                && PreFilterState::with(cluster, &member.pod, now, Pools::Ignored).is_ok()
        }) && QuotaCheck::deficits(cluster, &workload.pods(), Pools::Counted(self.usage), now).is_some()
    }

    /// A plan without a start, for a workload that is the first in the one pool that blocks it.
    fn find_room_in_pool(&mut self, workload: &Workload) -> Option<Plan> {
        let now = self.now.wall;
        let deficits = QuotaCheck::deficits(self.cluster, &workload.pods(), Pools::Counted(self.usage), now)?;
        let pool = &deficits.first()?.pool;
        let is_ahead = |plan: &Plan| !plan.is_turn() && plan.position < workload.position;
        if deficits.iter().any(|deficit| deficit.pool != *pool)
            || self.cluster.plans.in_pool(pool).any(is_ahead)
        {
            return None;
        }
        let may_get_nodes = workload.shapes().all(|(member, _)| {
            unschedulable::suitable_templates(self.cluster, &member.pod).next().is_some()
                || (!self.cluster.knows_gpus() && gpu_count(&member.pod.amounts) > 0)
        });
        self.queue.agenda.searches += 1;
        if !may_get_nodes && !self.search(workload).has_nodes() {
            return None;
        }
        let mut plan = Plan::new(workload.key.clone(), workload.position, Start::Unknown);
        for member in &workload.members {
            let mut planned = waiting::planned(self.cluster, Pod::clone(&member.pod), now);
            planned.needs.retain(|need| need.pool == *pool);
            plan.add(planned);
        }
        Some(plan)
    }

    /// Stores a plan in place of any that its workload has, and has the plans that it may displace checked.
    pub(super) fn keep(&mut self, plan: Plan) {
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
        let stays_later = plan.later().is_some();
        plans.insert(plan);
        self.queue.agenda.revision += 1;
        match old {
            Some(old) if stays_later => self.queue.agenda.dropped.push(old),
            Some(old) => self.note_dropped(old),
            None => {}
        }
    }

    pub(super) fn drop_plan(&mut self, key: &str) {
        if let Some(plan) = self.cluster.plans.remove(key) {
            self.note_dropped(plan);
        }
    }

    /// Frees a plan's room for others, and its place for a workload that was out of reach.
    fn note_dropped(&mut self, plan: Plan) {
        self.queue.preemptions.remove(&plan.key);
        for key in self.lines_in_reach_without(&plan) {
            self.plan_line(key);
        }
        self.queue.agenda.revision += 1;
        self.queue.agenda.dropped.push(plan);
    }

    /// Puts on the agenda the plans whose start has come or whose budget has run low, and the searches that were
    /// put off.
    pub(super) fn review_plans(&mut self) {
        let now = self.now.wall;
        let mut due = Vec::new();
        for plan in self.cluster.plans.for_later().filter(|plan| plan.begins(now) == now) {
            self.queue.agenda.add_for(plan, Task::Plan);
            due.extend(plan.pods().next().and_then(|pod| self.queue.waiting.get(&pod.uid)?.line));
        }
        for key in due {
            self.retry(key);
        }
        let is_unfunded = |plan: &&Plan| spending::funds_until(self.cluster, self.usage, plan, now) <= now;
        for plan in self.cluster.plans.iter().filter(is_unfunded) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
        if self.next_review().is_some_and(|at| at <= now) {
            self.queue.agenda.reviewed = (now, self.cluster.revision());
            for plan in self.cluster.plans.iter().filter(|plan| plan.start == Start::Unknown) {
                self.queue.agenda.add_for(plan, Task::Confirm);
            }
        }
        let hopeless = self.queue.lines.iter().filter_map(|(key, line)| match line.unplanned {
            Unplanned::NoWitness { is_due, .. } => Some((*key, is_due)),
            Unplanned::NotSought | Unplanned::OutOfReach => None,
        });
        let hopeless: Vec<_> = hopeless.collect();
        self.queue.agenda.hopeless = hopeless.len();
        for (key, _) in hopeless.into_iter().filter(|&(_, is_due)| is_due) {
            self.plan_line(key);
        }
    }

    /// When the plans without a start are next checked, if the cluster has changed since they last were.
    pub(super) fn next_review(&self) -> Option<Time> {
        let (at, revision) = self.queue.agenda.reviewed;
        if revision == self.cluster.revision() {
            return None;
        }
        let count = self.cluster.plans.iter().filter(|plan| plan.start == Start::Unknown).count();
        (count > 0).then(|| at + REVIEW.max((count / RETRIES) as Seconds))
    }

    /// Chooses the workload that fair share no longer moves back.
    pub(super) fn choose_front(&mut self) {
        let plans = &mut self.cluster.plans;
        if plans.front.as_ref().is_some_and(|key| plans.get(key).is_some_and(|plan| plan.later().is_some())) {
            return;
        }
        let first = plans.for_later().min_by_key(|plan| plan.position);
        let has_waited = |plan: &&Plan| plan.position.age.created.saturating_add(FIRM_AFTER) <= self.now.wall;
        plans.front = first.filter(has_waited).map(|plan| plan.key.clone());
    }
}
