//! Fills the agenda: what a pass has to look at, given what has changed.
//!
//! A line is tried again only if room has come free where it lacked some, and a plan is looked at only if its room
//! has changed or earlier room has come free. So the cost of a pass depends on what has changed, and not on how many
//! pods wait.

mod freed_room;
mod guarantees;
mod short_holds;

use std::collections::BTreeSet;

use super::Dispatcher;
use super::line::{LineKey, Obstacles, Retry};
use super::records::agenda::Task;
use crate::model::cluster::changed::{Changed, Places};
use crate::model::node_info::NodeInfo;
use crate::model::policy::pools::PoolKey;
use crate::parse::Name;
use crate::scheduling::preemption::rights::Rights;

/// If more nodes than this have changed, a line is tried on all.
const FEW_NODES: usize = 64;

impl Dispatcher<'_> {
    /// Puts on the agenda all that the changes since the last call may have made possible or impossible.
    pub(super) fn take_in_changes(&mut self) {
        let Changed { everything, freed, taken } = std::mem::take(&mut self.cluster.changed);
        self.resume_turns_after_moves();
        if everything {
            return self.review_everything();
        }
        self.check_holds_on(taken.nodes.iter().chain(&freed.nodes));
        if !taken.is_empty() {
            self.end_crowded_out_turns(taken.nodes.iter());
            self.confirm_plans_in(&taken);
            self.retry_preemptors_on(&taken);
        }
        if !freed.is_empty() {
            self.note_freed(freed.nodes.iter(), &|pool| affects_pool(&freed, pool), None);
        }
        for plan in std::mem::take(&mut self.queue.agenda.dropped) {
            let has_pool = |pool: &PoolKey| plan.needs().iter().any(|need| need.pool == *pool);
            let nodes: BTreeSet<_> = plan.nodes().collect();
            // A turn keeps its room from everyone, and any other plan only from the workloads behind it.
            let behind = if plan.is_turn() { None } else { Some(plan.position) };
            self.note_freed(nodes.into_iter(), &has_pool, behind);
        }
    }

    fn review_everything(&mut self) {
        self.queue.agenda.lowest_priority = lowest_priority_on(self.cluster.node_infos());
        self.queue.agenda.dropped.clear();
        self.check_all_holds();
        let keys: Vec<_> = self.queue.lines.keys().copied().collect();
        for key in keys {
            self.retry(key);
        }
        for plan in self.cluster.plans.iter() {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
    }

    /// Pods have come to these nodes and pools. They may be in the way of plans, so those are checked.
    fn confirm_plans_in(&mut self, taken: &Places) {
        let plans = &self.cluster.plans;
        let on_nodes = taken.nodes.iter().flat_map(|node| plans.on(node)).map(|kept| kept.plan);
        let in_pools =
            plans.for_later().filter(|plan| plan.needs().iter().any(|need| affects_pool(taken, &need.pool)));
        for plan in on_nodes.chain(in_pools) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
    }

    /// Pods have come to these nodes. The refused lines that may preempt them are tried again there.
    fn retry_preemptors_on(&mut self, taken: &Places) {
        let cluster = &*self.cluster;
        let node_infos: Vec<_> = taken.nodes.iter().filter_map(|node| cluster.node_info(node)).collect();
        let lowest = lowest_priority_on(node_infos.iter().copied());
        self.queue.agenda.lowest_priority = self.queue.agenda.lowest_priority.min(lowest);
        let mut retries = Vec::new();
        for (key, line) in &self.queue.lines {
            let was_refused = line.obstacles != Obstacles::default();
            if !was_refused {
                continue;
            }
            let rights = Rights::of(cluster, line.sample(), self.now.wall);
            if !rights.may_evict(cluster, lowest) {
                continue;
            }
            let with_victims =
                node_infos.iter().filter(|node_info| rights.has_victim_on(cluster, node_info, self.now.wall));
            let nodes: Vec<_> = with_victims.map(|node_info| node_info.node.name.clone()).collect();
            if !nodes.is_empty() {
                retries.push((*key, nodes));
            }
        }
        for (key, nodes) in retries {
            self.retry_on(key, nodes);
        }
    }

    /// Has all of a line's pods tried on all nodes.
    pub(super) fn retry(&mut self, key: LineKey) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.obstacles = Obstacles::default();
        self.continue_retry(key, Retry::default());
    }

    /// Has all of a line's pods tried on these nodes, and on the nodes of any retry that is under way.
    fn retry_on(&mut self, key: LineKey, mut nodes: Vec<Name>) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        match line.retry.take() {
            Some(Retry { nodes: Some(earlier), .. }) => nodes.extend(earlier),
            Some(Retry { nodes: None, .. }) => return self.retry(key),
            None => {}
        }
        nodes.sort_unstable();
        nodes.dedup();
        if line.is_gang || nodes.len() > FEW_NODES {
            self.retry(key);
        } else {
            self.continue_retry(key, Retry { nodes: Some(nodes), ..Retry::default() });
        }
    }

    /// Puts the next step of a line's retry on the agenda, or ends the retry if no pod is left to try.
    pub(super) fn continue_retry(&mut self, key: LineKey, retry: Retry) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.retry = Some(retry);
        let Some(next) = line.next_to_try().and_then(|uid| self.queue.waiting.get(uid)) else {
            line.retry = None;
            return;
        };
        let position = self.cluster.position(&next.pod, self.now.wall);
        self.queue.agenda.tasks.insert((position, Task::Start(key)));
    }
}

/// Whether the pool has one of the accounts in which something has changed.
fn affects_pool(places: &Places, pool: &PoolKey) -> bool {
    places.accounts.iter().any(|account| pool.id.has(&account.namespace, &account.user))
}

fn lowest_priority_on<'a>(node_infos: impl Iterator<Item = &'a NodeInfo>) -> i32 {
    let pods = node_infos.flat_map(|node_info| node_info.pods());
    pods.map(|pod_info| pod_info.pod.priority).min().unwrap_or(i32::MAX)
}
