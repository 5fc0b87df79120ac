//! One pass works through the agenda in the order of the queue, and gives out turns.

use std::sync::Arc;

use super::Dispatcher;
use super::line::{Line, LineKey, Obstacles, Retry, Unplanned};
use super::planning::Scope;
use super::records::agenda::Task;
use super::workload::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Position;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::usage::Usage;
use crate::quota::{spending, standings};
use crate::scheduling::filter::best_node;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::refusal::Refusal;

/// A pass stops after this many searches over all nodes, to let others have the lock.
const MAX_SEARCHES: usize = 64;
/// In a longer line than this, the longest time limit that would do is sought by halving.
const LONG_LINE: usize = 64;

impl Dispatcher<'_> {
    pub fn pass(&mut self) {
        self.follow_gangs();
        if std::mem::replace(&mut self.queue.agenda.was_settled, self.is_settled) != self.is_settled {
            self.cluster.requeue_on_all();
        }
        if std::mem::replace(&mut self.queue.agenda.second, self.now.wall) != self.now.wall {
            self.begin_second();
        }
        self.queue.agenda.searches = 0;
        self.take_in_changes();
        while self.queue.agenda.searches < MAX_SEARCHES {
            match self.queue.agenda.tasks.pop_first() {
                Some((position, Task::Start(key))) => self.try_line(key, position),
                Some((_, Task::Plan(uid))) => self.plan(&uid, Scope::AllNodes),
                Some((_, Task::Improve(uid))) => self.plan(&uid, Scope::FreedNodes),
                Some((_, Task::Confirm(uid))) => self.confirm(&uid),
                None => {
                    self.queue.agenda.freed.clear();
                    self.ask_about_plans();
                    return self.show_more();
                }
            }
            self.take_in_changes();
        }
    }

    /// What a replica that does not lead does in place of a pass. It keeps the lines, and nothing else.
    pub fn stand_by(&mut self) {
        self.follow_gangs();
        if !self.cluster.plans.is_empty() {
            self.forget_turns();
        }
        self.end_overdue_showing();
        self.queue.agenda = Default::default();
        self.cluster.changed = Default::default();
        self.cluster.changed.everything = true;
    }

    /// Does what time alone calls for.
    fn begin_second(&mut self) {
        self.end_overdue_turns();
        self.end_rests();
        self.reread_statuses();
        self.end_overdue_preemptions();
        self.end_overdue_showing();
        // The plans that were dropped have positions of the old order.
        self.take_in_changes();
        if !self.queue.lines.is_empty() || !self.cluster.standings.is_empty() {
            self.cluster.standings = Arc::new(standings::expected(self.cluster, self.usage, self.now.wall));
        }
        self.choose_front();
        self.reorder();
        self.review_plans();
        let timed = self.queue.lines.iter().filter(|(_, line)| line.obstacles.other);
        for key in Vec::from_iter(timed.map(|(key, _)| *key)) {
            self.retry(key);
        }
    }

    /// The next second in which [`Self::begin_second`] has something to do, apart from what budgets and
    /// reservations bring.
    pub fn next_event(&self) -> Option<Time> {
        let now = self.now;
        let timers = self.queue.turns.values().filter_map(|turn| turn.until).chain(self.queue.rests.ends());
        let timers = timers.map(|at| now.wall + at.since(now.monotonic).as_secs_f64().ceil() as Seconds);
        let starts = self.cluster.plans.for_later().filter_map(Plan::later);
        let funded = self
            .cluster
            .plans
            .iter()
            .map(|plan| spending::funds_until(self.cluster, self.usage, plan, now.wall));
        let starts = starts.chain(funded.filter(|&until| until != NEVER));
        let retries = self.queue.turns.values().filter_map(|turn| turn.refused_at).map(|_| now.wall);
        let timers = timers.chain(retries);
        let is_due = |line: &Line| matches!(line.unplanned, Unplanned::NoWitness { is_due: true, .. });
        let is_busy = self.queue.is_unfinished()
            || self.queue.lines.values().any(is_due)
            || self.queue.rests.is_rationing()
            || !self.queue.agenda.preemptors.is_empty();
        let reread = self.queue.agenda.to_reread.keys().next().copied();
        let others =
            [is_busy.then_some(now.wall), reread, self.next_review(), self.queue.showing.next_event()];
        let preemptions = self.queue.preemptions.values().filter_map(|preemption| preemption.next_event());
        let next = timers.chain(starts).chain(preemptions).chain(others.into_iter().flatten()).min()?;
        Some(next.max(now.wall + 1))
    }

    /// Tries to start the next workload of a line. The task for that was at `position`.
    fn try_line(&mut self, key: LineKey, position: Position) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        let next = line.next_to_try().cloned();
        let Some(mut retry) = line.retry.take() else { return };
        let Some(workload) = next.and_then(|uid| Workload::of(self.queue, self.cluster, &uid, self.now.wall))
        else {
            return;
        };
        if workload.position != position {
            return self.go_on(key, retry);
        }
        let mut obstacles = Obstacles::default();
        if let Some(turn) = self.find_trusted_turn(&workload, &retry, &mut obstacles) {
            self.give_turn(turn);
            // The turn may have called for a new try of the whole line.
            let newer = self.queue.lines.get_mut(&key).and_then(|line| line.retry.take());
            return self.go_on(key, newer.unwrap_or(retry));
        }
        if obstacles.kept_room && workload.is_lone() && self.line_up_apart_if_shunned(&workload.key) {
            return self.retry(key);
        }
        let is_preempting = self.preempt(&workload, retry.nodes.as_deref(), &mut obstacles);
        if workload.is_lone() && (is_preempting || self.narrow(key, &workload, &mut retry, &mut obstacles)) {
            self.go_on(key, Retry { after: Some(workload.pod().age()), ..retry.clone() });
        }
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.obstacles |= obstacles;
        line.is_held_at_gate = false;
        self.queue.showing.may_show_more = true;
        if retry.nodes.is_none() && (obstacles.room || obstacles.limit) {
            self.plan_line(key);
        }
    }

    /// Notes that only pods with a shorter time limit than this workload's could start, and says whether any can.
    fn narrow(
        &mut self,
        key: LineKey,
        refused: &Workload,
        retry: &mut Retry,
        obstacles: &mut Obstacles,
    ) -> bool {
        let Some(line) = self.queue.lines.get(&key) else { return false };
        // A younger pod that fair share no longer moves back may start where this one cannot.
        let front = self.cluster.plans.front.as_ref().and_then(|front| self.queue.waiting.get(front));
        if front.is_some_and(|front| front.line == Some(key) && refused.pod().age() < front.pod.age()) {
            return true;
        }
        let shortest = line.shortest();
        let is_long = line.len() > LONG_LINE;
        let limit = refused.pod().limit;
        let nodes = retry.nodes.as_deref();
        let mut starts = |limit| {
            let shorter = refused.with_limit(limit);
            self.find_turn(&shorter, nodes, obstacles).is_some() || self.could_preempt(&shorter, nodes)
        };
        if shortest >= limit || !starts(shortest) {
            return false;
        }
        let middle = shortest + (limit - shortest) / 2;
        retry.refused = Some(if is_long && !starts(middle) { middle } else { limit });
        true
    }

    /// The turn that the workload could have now, unless the scheduler must be asked first.
    fn find_trusted_turn(
        &mut self,
        workload: &Workload,
        retry: &Retry,
        obstacles: &mut Obstacles,
    ) -> Option<Plan> {
        let nodes = retry.nodes.as_deref();
        if self.is_trusted(workload) {
            return self.find_turn(workload, nodes, obstacles);
        }
        let turn = self.find_turn(&workload.on_sure_nodes(), nodes, obstacles);
        if turn.is_none() && (!self.may_ask(workload) || self.find_turn(workload, nodes, obstacles).is_some())
        {
            obstacles.other = true;
            self.ask(workload);
        }
        turn
    }

    /// Whether the workload could start now if no room were kept for others.
    pub(super) fn lacks_only_its_turn(&mut self, workload: &Workload) -> bool {
        let plans = std::mem::take(&mut self.cluster.plans);
        let turn = self.find_turn(workload, None, &mut Obstacles::default());
        self.cluster.plans = plans;
        turn.is_some()
    }

    /// Finds each pod the best node that has room now. With `only`, just those nodes are tried.
    fn find_turn(
        &mut self,
        workload: &Workload,
        only: Option<&[Name]>,
        obstacles: &mut Obstacles,
    ) -> Option<Plan> {
        let Self { usage, is_settled, .. } = *self;
        let now = self.now.wall;
        if workload.members.iter().any(|member| member.suitable.is_nowhere()) {
            return None;
        }
        if !workload.is_lone() {
            if let Err(exceeded) =
                QuotaCheck::together(self.cluster, &workload.pods(), Pools::Counted(usage), now)
            {
                *obstacles |= Obstacles::of(&Refusal::Limit(exceeded));
                return None;
            }
            self.queue.agenda.searches += 1;
            if !workload.has_enough_room(self.cluster, |_, _| true) {
                let objection = PreFilterState::with(self.cluster, workload.pod(), now, Pools::Ignored).err();
                *obstacles |= Obstacles {
                    room: objection.is_none(),
                    other: objection.is_some(),
                    ..Obstacles::default()
                };
                return None;
            }
        }
        let mut has_searched = false;
        let turn = workload.place_all(self.cluster, Start::Now, now, |cluster, member| {
            let outcome = find_node(cluster, usage, member, only, is_settled, now);
            has_searched |= only.is_none() && outcome.as_ref().err().is_none_or(|found| found.room);
            outcome.map_err(|found| *obstacles |= found).ok()
        });
        self.queue.agenda.searches += usize::from(has_searched);
        turn
    }
}

impl Obstacles {
    /// For something that refuses a pod on every node.
    fn of(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Limit(exceeded) => {
                let limit = exceeded.is_at_once();
                Self { limit, other: !limit, kept_room: exceeded.is_behind(), ..Self::default() }
            }
            _ => Self { other: true, ..Self::default() },
        }
    }
}

/// The pod as it would be on the best node that has room for it now.
fn find_node(
    cluster: &Cluster,
    usage: &Usage,
    member: &Member,
    only: Option<&[Name]>,
    is_settled: bool,
    now: Time,
) -> Result<Pod, Obstacles> {
    let pre_filter =
        PreFilterState::new(cluster, usage, &member.pod, now).map_err(|refusal| Obstacles::of(&refusal))?;
    let mut obstacles =
        Obstacles { room: true, limit: pre_filter.has_limits_by_node(), ..Obstacles::default() };
    let mut best_of = |node_infos: &mut dyn Iterator<Item = &NodeInfo>| {
        let mut found = best_node(cluster, &pre_filter, node_infos, |one| member.may_use(one), is_settled);
        for refusal in found.refused.keys() {
            obstacles.kept_room |= matches!(refusal, Refusal::Planned { .. } | Refusal::KeptForReplacement);
            if matches!(refusal, Refusal::Limit(_)) {
                obstacles |= Obstacles::of(refusal);
            }
        }
        found.best.pop().map(|best| best.placement.on(cluster, &best.node.into(), now))
    };
    let nominated = member.pod.constraints().nominated.as_ref().and_then(|node| cluster.node_info(node));
    let placed = best_of(&mut nominated.into_iter()).or_else(|| match (only, pre_filter.confined_to()) {
        (Some(nodes), _) => best_of(&mut nodes.iter().filter_map(|node| cluster.node_info(node))),
        (None, Some(mut reserved)) => best_of(&mut reserved),
        (None, None) => best_of(&mut cluster.node_infos()),
    });
    placed.ok_or(obstacles)
}
