//! Brings the positions of plans, lines and tasks up to date, as fair share and the start of a reservation move them.
//!
//! A line that has overtaken a plan need not leave that plan's room any more, so the line is tried again.

use super::Dispatcher;
use super::line::{Line, LineKey};
use super::records::agenda::Task;
use crate::model::cluster::position::Position;
use crate::model::policy::pools::PoolId;
use crate::parse::Name;

/// A plan's position before and after the reordering.
struct Move {
    key: Name,
    old: Position,
    new: Position,
    may_be_overtaken: bool,
}

impl Dispatcher<'_> {
    pub(super) fn reorder(&mut self) {
        let mut moves = self.reposition_plans();
        moves.retain(|moved| moved.may_be_overtaken);
        let overtakers = self.reposition_lines(moves);
        self.reposition_tasks();
        for key in overtakers {
            let line = &self.queue.lines[&key];
            for plan in line.uids().map_while(|uid| self.cluster.plans.of(uid)) {
                self.queue.agenda.add_for(plan, Task::Plan);
            }
            if line.obstacles.kept_room {
                self.retry(key);
            }
            self.plan_line(key);
        }
    }

    /// Turns keep their positions.
    fn reposition_plans(&mut self) -> Vec<Move> {
        let mut moves = Vec::new();
        for plan in self.cluster.plans.iter().filter(|plan| !plan.is_turn()) {
            let Some(pod) = plan.pods().next().and_then(|pod| self.queue.pod(&pod.uid)) else { continue };
            let new = self.cluster.position(pod, self.now.wall);
            // Fair share lets nobody overtake a plan without a start in a pool of one user, and there may be
            // thousands of such plans.
            let may_be_overtaken = plan.later().is_some()
                || new.class != plan.position.class
                || !plan.needs().iter().all(|need| matches!(need.pool.id, PoolId::User(_)));
            moves.push(Move { key: plan.key.clone(), old: plan.position, new, may_be_overtaken });
        }
        for moved in &moves {
            self.cluster.plans.set_position(&moved.key, moved.new);
        }
        moves
    }

    /// Returns the lines that were behind one of the moved plans, and are now ahead of it.
    fn reposition_lines(&mut self, mut moves: Vec<Move>) -> Vec<LineKey> {
        moves.sort_unstable_by_key(|moved| moved.old);
        // For each plan in the old order, the furthest back that it or a plan before it is now.
        let mut furthest_back: Vec<Position> = Vec::with_capacity(moves.len());
        for moved in &moves {
            let so_far = furthest_back.last().copied().unwrap_or(moved.new);
            furthest_back.push(so_far.max(moved.new));
        }
        let mut overtakers = Vec::new();
        for (key, line) in &mut self.queue.lines {
            let Some(first) = line.uids().next().and_then(|uid| self.queue.waiting.get(uid)) else {
                continue;
            };
            let were_ahead = moves.partition_point(|moved| moved.old < line.position);
            line.position = self.cluster.position(&first.pod, self.now.wall);
            if furthest_back[..were_ahead].last().is_some_and(|&furthest| line.position < furthest) {
                overtakers.push(*key);
            }
        }
        overtakers
    }

    /// A task whose pod is gone is dropped.
    fn reposition_tasks(&mut self) {
        for (_, task) in std::mem::take(&mut self.queue.agenda.tasks) {
            let uid = match &task {
                Task::Start(key) => self.queue.lines.get(key).and_then(Line::next_to_try),
                Task::Plan(uid) | Task::Improve(uid) | Task::Confirm(uid) => Some(uid),
            };
            if let Some(pod) = uid.and_then(|uid| self.queue.pod(uid)) {
                let position = self.cluster.position(pod, self.now.wall);
                self.queue.agenda.tasks.insert((position, task));
            }
        }
    }
}
