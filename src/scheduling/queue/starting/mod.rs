//! Tries to start the workloads of a line now, by finding each pod a node that has room.

mod making_way;
pub mod node_search;
mod shortlist;

use std::sync::Arc;

use self::making_way::TurnAfterMoves;
use self::node_search::NodeSearch;
use super::Dispatcher;
use super::line::{LineKey, Obstacles, Retry};
use super::workload::layout::Among;
use super::workload::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Position;
use crate::model::pod::{Age, Pod};
use crate::parse::Name;
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::guarantee;
use crate::scheduling::filter::Approvals;
use crate::scheduling::fit::{PreFilterState, lacks};
use crate::scheduling::refusal::Refusal;

/// In a line with more pods than this, the longest time limit that could start is sought by bisection.
const LONG_LINE: usize = 64;

impl Dispatcher<'_> {
    /// Tries to start the next workload of a line. `position` is where this task was on the agenda.
    pub(super) fn try_line(&mut self, key: LineKey, position: Position) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        let next = line.next_to_try().cloned();
        let Some(mut retry) = line.retry.take() else { return };
        let Some(uid) = next else { return };
        let Some(workload) = Workload::of(self.queue, self.cluster, &uid, self.now.wall) else { return };
        if workload.position != position {
            // The task is out of date, so it goes back on the agenda at the right position.
            return self.continue_retry(key, retry);
        }
        let mut obstacles = Obstacles::default();
        if self.start(&workload, &retry, &mut obstacles) {
            // The turn may have called for a new try of the whole line.
            let newer = self.queue.lines.get_mut(&key).and_then(|line| line.retry.take());
            return self.continue_retry(key, newer.unwrap_or(retry));
        }
        if obstacles.kept_room && workload.is_lone() && self.line_up_apart_if_excluded(&workload.key) {
            return self.retry(key);
        }
        let is_preempting = self.preempt(key, &workload, retry.nodes.as_deref(), &mut obstacles);
        if workload.is_lone() {
            let may_others_start =
                is_preempting || self.narrow_retry(key, &workload, &mut retry, &mut obstacles);
            if may_others_start {
                let after = self.last_refused_like(key, &workload);
                self.continue_retry(key, Retry { after: Some(after), ..retry.clone() });
            }
        }
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.obstacles |= obstacles;
        line.is_held_at_gate = false;
        self.queue.visible.may_show_more = true;
        if !is_preempting
            && retry.nodes.is_none()
            && (obstacles.room || obstacles.limit || obstacles.guarantee)
        {
            self.plan_line(key);
        }
    }

    /// Gives the workload its turn, if need be by moving reservations. Says whether it has got one.
    fn start(&mut self, workload: &Workload, retry: &Retry, obstacles: &mut Obstacles) -> bool {
        if let Some(turn) = self.find_allowed_turn(workload, retry, obstacles) {
            self.give_turn(turn);
            return true;
        }
        let found = self.find_turn_after_moves(workload, retry.nodes.as_deref(), obstacles);
        let Some(TurnAfterMoves { turn, moves }) = found else { return false };
        self.begin_moves(&moves);
        self.give_turn_after_moves(turn);
        true
    }

    /// The age of the last pod of the line that is refused together with this lone pod. Those are the next pods for
    /// which victims have yet to leave. There may be thousands, and each would search all nodes again.
    fn last_refused_like(&self, key: LineKey, refused: &Workload) -> Age {
        let cluster = &*self.cluster;
        let waits_for_victims = |pod: &&Arc<Pod>| {
            let node = cluster.plans.get(&pod.uid).and_then(|plan| cluster.node_info(plan.nodes().next()?));
            self.queue.has_evicted_for(&pod.uid)
                && node.is_some_and(|node| lacks(cluster, pod, node).is_some())
        };
        let age = refused.pod().age();
        let Some(line) = self.queue.lines.get(&key) else { return age };
        let following = line.after(Some(age)).map_while(|entry| self.queue.pod(&entry.uid));
        following.take_while(waits_for_victims).last().map_or(age, |pod| pod.age())
    }

    /// Says whether a younger pod of the line might start although this workload was refused. That usually takes a
    /// shorter time limit, and then the retry is narrowed to the pods that have such a limit.
    fn narrow_retry(
        &mut self,
        key: LineKey,
        refused: &Workload,
        retry: &mut Retry,
        obstacles: &mut Obstacles,
    ) -> bool {
        let Some(line) = self.queue.lines.get(&key) else { return false };
        // Fair share does not move the front pod back, so that pod may start where an older pod of its line cannot.
        let front = self.cluster.plans.front.as_ref().and_then(|front| self.queue.waiting.get(front));
        if front.is_some_and(|front| front.line == Some(key) && refused.pod().age() < front.pod.age()) {
            return true;
        }
        let shortest = line.shortest_limit();
        let is_long = line.len() > LONG_LINE;
        let limit = refused.pod().limit;
        let nodes = retry.nodes.as_deref();
        let mut starts_with = |limit| {
            let shorter = refused.with_limit(limit);
            self.find_turn(&shorter, nodes, obstacles).is_some()
                || self.find_turn_after_moves(&shorter, nodes, obstacles).is_some()
                || self.could_preempt(&shorter, nodes)
        };
        if shortest >= limit || !starts_with(shortest) {
            return self.narrow_retry_to_preemptors(key, refused, retry);
        }
        let middle = shortest + (limit - shortest) / 2;
        let refused_limit = if is_long && !starts_with(middle) { middle } else { limit };
        retry.shorter_than = Some(refused_limit);
        true
    }

    /// Says whether room is being made for a younger pod of the line. That room is not open to the refused pod, whatever
    /// its time limit, so its refusal says nothing of the younger one.
    fn narrow_retry_to_preemptors(&self, key: LineKey, refused: &Workload, retry: &mut Retry) -> bool {
        let preemptors = self.queue.preemptions.keys().filter_map(|uid| self.queue.waiting.get(uid));
        let younger =
            preemptors.filter(|waiting| waiting.line == Some(key) && refused.pod().age() < waiting.pod.age());
        let Some(longest) = younger.map(|waiting| waiting.pod.limit).max() else { return false };
        retry.shorter_than = longest.checked_add(1);
        true
    }

    /// The turn that the workload could have now, on nodes where it may keep room. If only other nodes have room, the
    /// scheduler is asked whether they suit.
    fn find_allowed_turn(
        &mut self,
        workload: &Workload,
        retry: &Retry,
        obstacles: &mut Obstacles,
    ) -> Option<Plan> {
        let nodes = retry.nodes.as_deref();
        if self.may_use_unlisted_nodes(workload) {
            return self.find_turn(workload, nodes, obstacles);
        }
        if let Some(turn) = self.find_turn(&workload.on_listed_nodes(), nodes, obstacles) {
            return Some(turn);
        }
        // If the namespace has used up its asks, skip the search. The line is tried again in the next second.
        if !self.may_ask(workload) || self.find_turn(workload, nodes, obstacles).is_some() {
            obstacles.needs_polling = true;
            self.ask(workload);
        }
        None
    }

    /// Whether the workload could start now if no room were kept for others.
    pub(super) fn lacks_only_its_turn(&mut self, workload: &Workload) -> bool {
        let plans = std::mem::take(&mut self.cluster.plans);
        let turn = self.find_turn(workload, None, &mut Obstacles::default());
        self.cluster.plans = plans;
        turn.is_some()
    }

    /// Finds each pod the best node that has room now, or adds to `obstacles` why there is none. With `only`, just
    /// those nodes are tried.
    fn find_turn(
        &mut self,
        workload: &Workload,
        only: Option<&[Name]>,
        obstacles: &mut Obstacles,
    ) -> Option<Plan> {
        let now = self.now.wall;
        if workload.members.iter().any(|member| member.suitable.is_nowhere()) {
            return None;
        }
        if !workload.is_lone()
            && let Err(found) = self.precheck_gang(workload)
        {
            *obstacles |= found;
            return None;
        }
        let plan = self.cluster.plans.get(&workload.key);
        let cleared = if self.queue.has_evicted_for(&workload.key) { plan.cloned() } else { None };
        let mut node_search = NodeSearch::new(workload, self.usage, self.approvals(), now);
        node_search.only = only;
        node_search.cleared = cleared.as_ref();
        let needs_domains = workload.needs_domains(self.cluster);
        let sites = needs_domains.then(|| node_search.sites(self.cluster, workload, obstacles));
        let mut has_searched_nodes = needs_domains;
        let mut place = |cluster: &Cluster, member: &Member, among: &Among| {
            let placed = node_search.place(cluster, member, among);
            has_searched_nodes |= placed.as_ref().err().is_none_or(|found| found.room);
            placed.map_err(|found| *obstacles |= found).ok()
        };
        let turn = match sites {
            Some(sites) => workload.place_in_domains(self.cluster, Start::Now, now, sites, &mut place),
            None => workload.place_all(self.cluster, Start::Now, now, |cluster, member| {
                place(cluster, member, &Among::default())
            }),
        };
        if has_searched_nodes && only.is_none() {
            self.queue.agenda.searches += 1;
        }
        turn
    }

    pub(super) fn approvals(&self) -> Approvals {
        if self.is_settled { Approvals::AllKnown } else { Approvals::SomeUnknown }
    }

    /// Checks a gang's total against its limits, the guarantees and the nodes' free room, which is quicker than placing its pods.
    fn precheck_gang(&mut self, gang: &Workload) -> Result<(), Obstacles> {
        let now = self.now.wall;
        if let Err(exceeded) =
            QuotaCheck::together(self.cluster, &gang.pods(), Pools::Counted(self.usage), now)
        {
            return Err(Obstacles::of(&Refusal::Limit(exceeded)));
        }
        self.queue.agenda.searches += 1;
        if let Err(beyond) = guarantee::check_workload(self.cluster, gang.pod(), now) {
            // A new node would help too, so autoscalers must see the gang.
            return Err(Obstacles { room: true, ..Obstacles::of(&Refusal::Guarantee(beyond)) });
        }
        if gang.has_enough_room(self.cluster, |_, _| true) {
            return Ok(());
        }
        match PreFilterState::with(self.cluster, gang.pod(), now, Pools::Ignored) {
            Ok(_) => Err(Obstacles { room: true, ..Obstacles::default() }),
            Err(_) => Err(Obstacles { needs_polling: true, ..Obstacles::default() }),
        }
    }
}
