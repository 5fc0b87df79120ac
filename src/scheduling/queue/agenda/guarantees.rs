//! Keeps the lines and plans in step with the teams' guarantees. What a team may have or take back depends on pods on
//! any node, so the agenda's usual look at the nodes that have changed is not enough.

use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::Class;
use crate::quota::guarantee;
use crate::scheduling::queue::Dispatcher;
use crate::scheduling::queue::line::{Line, LineKey, Unplanned};
use crate::scheduling::queue::records::Bottleneck;
use crate::scheduling::queue::records::agenda::Task;

/// How many lines are reviewed in a second. Each review may search all nodes.
const REVIEWS_PER_SECOND: usize = 32;

impl Dispatcher<'_> {
    /// Whether the guarantees have refused the line, and the pods that run now might leave it room.
    pub(super) fn may_fit_guarantee(&self, line: &Line) -> bool {
        let has_room = || guarantee::check_workload(self.cluster, line.sample(), self.now.wall).is_ok();
        line.obstacles.guarantee && (!line.has_one_limit() || has_room())
    }

    /// The lines that depend on the guarantees, and have not been reviewed since the cluster last changed.
    pub(in crate::scheduling::queue) fn lines_to_review(&self) -> Vec<LineKey> {
        if self.cluster.teams.is_empty() {
            return Vec::new();
        }
        let counts_on_guarantees = |plan: &Plan| {
            plan.stakes().iter().any(|stake| stake.horizons > 0)
                || self.queue.put_off_preemptions.contains_key(&plan.key)
        };
        let first_plan = |line: &Line| self.cluster.plans.of(line.uids().next()?);
        // A guarantee may also have stopped protecting the pods that a line could preempt.
        let depends_on_guarantees = |line: &Line| {
            line.obstacles.guarantee
                || matches!(line.unplanned, Unplanned::NoWitness { .. })
                || matches!(line.position.class, Class::Completing | Class::Guaranteed | Class::Shared)
                || line.sample().priority > self.queue.agenda.lowest_priority
                || first_plan(line).is_some_and(counts_on_guarantees)
        };
        let revision = self.cluster.revision();
        self.queue.line_keys_where(|line| line.reviewed_revision != revision && depends_on_guarantees(line))
    }

    /// Tries those lines again and checks their plans, beginning with the lines that have waited longest for that.
    pub(in crate::scheduling::queue) fn review_guarantees(&mut self) {
        let mut keys = self.lines_to_review();
        keys.sort_by_key(|key| {
            let line = &self.queue.lines[key];
            (line.reviewed_revision, line.position)
        });
        for key in keys.into_iter().take(REVIEWS_PER_SECOND) {
            let Some(line) = self.queue.lines.get_mut(&key) else { continue };
            line.reviewed_revision = self.cluster.revision();
            let workloads = if line.is_gang { 1 } else { usize::MAX };
            for plan in line.uids().take(workloads).map_while(|uid| self.cluster.plans.of(uid)) {
                let bottleneck = self.queue.waiting.get(&plan.key).map(|waiting| waiting.bottleneck);
                let task = if bottleneck == Some(Bottleneck::Nodes) { Task::Confirm } else { Task::Plan };
                self.queue.agenda.add_for(plan, task);
            }
            self.retry(key);
        }
    }
}
