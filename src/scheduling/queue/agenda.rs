//! What a pass has to look at, given what has changed.
//!
//! A line is tried again only if room has come free where it lacked some, and a plan is looked at only if its room
//! has changed or earlier room has come free. So a pass costs what has changed, however many pods wait.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Dispatcher;
use super::candidate::{Ask, Candidate, Wish};
use super::line::{Line, LineKey, Obstacles, Retry, Unplanned};
use super::records::Bottleneck;
use super::records::agenda::Task;
use crate::model::cluster::Cluster;
use crate::model::cluster::changed::{Changed, Places};
use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::Position;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::policy::pools::{PoolId, PoolKey};
use crate::parse::Name;
use crate::parse::time::NEVER;
use crate::scheduling::{fit, preemption};

/// If more nodes than this have changed, a line is tried on all.
const FEW_NODES: usize = 64;

/// Room that has come free.
struct Freed<'a> {
    nodes: Vec<&'a NodeInfo>,
    has_pool: &'a dyn Fn(&PoolKey) -> bool,
    /// Only workloads behind this position were kept out of it.
    behind: Option<Position>,
}

/// What freed room is worth to a line.
enum Hope {
    Anywhere,
    On(Vec<Name>),
    Later,
}

impl Dispatcher<'_> {
    /// Puts on the agenda all that the changes since the last call may have made possible or impossible.
    pub(super) fn take_in_changes(&mut self) {
        let Changed { everything, freed, taken } = std::mem::take(&mut self.cluster.changed);
        if everything {
            return self.review_everything();
        }
        if !taken.is_empty() {
            self.end_crowded_out_turns(taken.nodes.iter());
            self.note_arrivals(&taken);
        }
        if !freed.is_empty() {
            self.note_freed(freed.nodes.iter(), &|pool| is_in(&freed, pool), None);
        }
        for plan in std::mem::take(&mut self.queue.agenda.dropped) {
            let has_pool = |pool: &PoolKey| plan.needs().iter().any(|need| need.pool == *pool);
            let nodes: BTreeSet<_> = plan.nodes().collect();
            self.note_freed(nodes.into_iter(), &has_pool, (!plan.is_turn()).then_some(plan.position));
        }
    }

    fn review_everything(&mut self) {
        let pods = self.cluster.node_infos().flat_map(|node_info| node_info.pods());
        self.queue.agenda.lowest_priority =
            pods.map(|pod_info| pod_info.pod.priority).fold(i32::MAX, i32::min);
        self.queue.agenda.dropped.clear();
        for key in Vec::from_iter(self.queue.lines.keys().copied()) {
            self.retry(key);
        }
        for plan in self.cluster.plans.iter() {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
    }

    /// Pods have come to these nodes. They may be in the way of plans, and others may be able to preempt them.
    fn note_arrivals(&mut self, taken: &Places) {
        let cluster = &*self.cluster;
        let agenda = &mut self.queue.agenda;
        let node_infos: Vec<_> = taken.nodes.iter().filter_map(|node| cluster.node_info(node)).collect();
        let pods = node_infos.iter().flat_map(|node_info| node_info.pods());
        let lowest = pods.map(|pod_info| pod_info.pod.priority).fold(i32::MAX, i32::min);
        agenda.lowest_priority = agenda.lowest_priority.min(lowest);
        let on_nodes = taken.nodes.iter().flat_map(|node| cluster.plans.on(node)).map(|kept| kept.plan);
        let in_pools =
            cluster.plans.for_later().filter(|plan| plan.needs().iter().any(|need| is_in(taken, &need.pool)));
        for plan in on_nodes.chain(in_pools) {
            agenda.add_for(plan, Task::Confirm);
        }
        let mut hopeful = Vec::new();
        for (key, line) in self.queue.lines.iter().filter(|(_, line)| line.obstacles != Obstacles::default())
        {
            let pod = &line.samples[0];
            if preemption::may_evict(cluster, pod, lowest) {
                let with_victims =
                    node_infos.iter().filter(|one| preemption::has_victim(cluster, pod, one, self.now.wall));
                hopeful.push((*key, Vec::from_iter(with_victims.map(|one| one.node.name.clone()))));
            }
        }
        for (key, nodes) in hopeful.into_iter().filter(|(_, nodes)| !nodes.is_empty()) {
            self.retry_on(key, nodes);
        }
    }

    fn note_freed<'n>(
        &mut self,
        nodes: impl Iterator<Item = &'n Name>,
        has_pool: &dyn Fn(&PoolKey) -> bool,
        behind: Option<Position>,
    ) {
        let cluster = &*self.cluster;
        let names: Vec<_> = nodes.collect();
        let freed = Freed {
            nodes: names.iter().filter_map(|node| cluster.node_info(node)).collect(),
            has_pool,
            behind,
        };
        let is_behind = |plan: &&Plan| behind.is_none_or(|freed| freed < plan.position);
        let on_nodes = names.iter().flat_map(|node| cluster.plans.on(node)).map(|kept| kept.plan);
        let earlier =
            cluster.plans.for_later().filter(is_behind).filter(|plan| self.could_be_earlier(plan, &freed));
        let mut to_improve: Vec<_> = earlier.collect();
        let in_pools = cluster.plans.for_later().filter(is_behind).filter(|plan| {
            self.bottleneck_of(plan) != Bottleneck::Nodes
                && plan.needs().iter().any(|need| has_pool(&need.pool))
        });
        let mut plans: Vec<_> = in_pools.collect();
        // A plan on a node that has free room now may idle less on any other.
        if behind.is_none() {
            plans.extend(on_nodes)
        } else {
            to_improve.extend(on_nodes.filter(is_behind))
        }
        let mut hopes = Vec::new();
        for (key, line) in &self.queue.lines {
            let last = || line.uids().next_back().and_then(|uid| self.queue.pod(uid));
            let is_ahead = |freed| {
                line.position < freed
                    && last().is_some_and(|last| cluster.position(last, self.now.wall) < freed)
            };
            if let Some(hope) = self.hope_of(line, &freed)
                && !freed.behind.is_some_and(is_ahead)
            {
                hopes.push((*key, hope));
                // A plan without a start may now get one.
                plans.extend(
                    line.uids()
                        .next()
                        .and_then(|uid| cluster.plans.of(uid))
                        .filter(|plan| plan.later().is_none()),
                );
            }
        }
        self.queue.agenda.freed.extend(names.into_iter().cloned());
        for plan in to_improve {
            self.queue.agenda.add_for(plan, Task::Improve);
        }
        for plan in plans {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
        for (key, hope) in hopes {
            match hope {
                Hope::Anywhere => self.retry(key),
                Hope::On(nodes) => self.retry_on(key, nodes),
                Hope::Later => {}
            }
            self.plan_line(key);
        }
    }

    fn hope_of(&self, line: &Line, freed: &Freed) -> Option<Hope> {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let in_pool = line.pools.iter().any(freed.has_pool);
        if in_pool && (line.obstacles.limit || line.obstacles.other) {
            return Some(Hope::Anywhere);
        }
        let may_evict = preemption::may_evict(cluster, &line.samples[0], self.queue.agenda.lowest_priority);
        let may_start_on = |node_info: &&&NodeInfo| {
            let has_room_now = |pod: &Arc<Pod>| fit::lacks(cluster, pod, node_info).is_none();
            (line.obstacles.room && line.samples.iter().any(has_room_now))
                || (may_evict
                    && (line.obstacles.limit
                        || preemption::has_victim(cluster, &line.samples[0], node_info, now)))
        };
        let nodes: Vec<_> =
            freed.nodes.iter().filter(may_start_on).map(|one| one.node.name.clone()).collect();
        if !nodes.is_empty() {
            return Some(Hope::On(nodes));
        }
        let wish = Wish { key: "", position: line.position, not_before: now + 1, too_late: NEVER, now };
        let is_hopeful = match line.unplanned {
            Unplanned::NoWitness { .. } => {
                in_pool || line.samples.iter().any(|pod| has_room(cluster, pod, wish, freed))
            }
            Unplanned::OutOfReach | Unplanned::NotSought => false,
        };
        is_hopeful.then_some(Hope::Later)
    }

    fn bottleneck_of(&self, plan: &Plan) -> Bottleneck {
        self.queue.waiting.get(&plan.key).map_or(Bottleneck::Unknown, |waiting| waiting.bottleneck)
    }

    /// Whether one of the freed nodes might give the plan an earlier start, or idle less.
    fn could_be_earlier(&self, plan: &Plan, freed: &Freed) -> bool {
        if self.bottleneck_of(plan) == Bottleneck::Pools {
            return false;
        }
        let Some(waiting) = plan.pods().next().and_then(|pod| self.queue.waiting.get(&pod.uid)) else {
            return true;
        };
        let Some(line) = waiting.line.and_then(|key| self.queue.lines.get(&key)) else { return true };
        let now = self.now.wall;
        let too_late = plan.begins(now) + 1;
        let wish = Wish { key: &plan.key, position: plan.position, not_before: now + 1, too_late, now };
        let pods = if line.is_gang { &line.samples[..] } else { std::slice::from_ref(&waiting.pod) };
        pods.iter().any(|pod| has_room(self.cluster, pod, wish, freed))
    }

    /// Has all of a line's pods tried on all nodes.
    pub(super) fn retry(&mut self, key: LineKey) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.obstacles = Obstacles::default();
        self.go_on(key, Retry::default());
    }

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
            self.go_on(key, Retry { nodes: Some(nodes), ..Retry::default() });
        }
    }

    /// Puts the next step of a line's retry on the agenda, if there is one.
    pub(super) fn go_on(&mut self, key: LineKey, retry: Retry) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.retry = Some(retry);
        match line.next_to_try().and_then(|uid| self.queue.waiting.get(uid)) {
            Some(next) => {
                _ = self
                    .queue
                    .agenda
                    .tasks
                    .insert((self.cluster.position(&next.pod, self.now.wall), Task::Start(key)))
            }
            None => line.retry = None,
        }
    }

    /// Brings all positions up to date, as fair share and the start of a reservation move them. A line that has
    /// passed a plan is tried again.
    pub(super) fn reorder(&mut self) {
        let now = self.now.wall;
        let mut moves = Vec::new();
        for plan in self.cluster.plans.iter().filter(|plan| !plan.is_turn()) {
            let Some(pod) = plan.pods().next().and_then(|pod| self.queue.pod(&pod.uid)) else { continue };
            let position = self.cluster.position(pod, now);
            // Fair share lets nobody pass a plan without a start in a pool of one user, and there may be thousands.
            let may_be_passed = plan.later().is_some()
                || position.class != plan.position.class
                || !plan.needs().iter().all(|need| matches!(need.pool.id, PoolId::User(_)));
            moves.push((plan.key.clone(), plan.position, position, may_be_passed));
        }
        for (key, _, new, _) in &moves {
            self.cluster.plans.set_position(key, *new);
        }
        moves.retain(|&(.., may_be_passed)| may_be_passed);
        moves.sort_unstable_by_key(|&(_, was, ..)| was);
        // For each plan in the old order, the furthest back that it or one before it now is.
        let furthest = moves.iter().scan(None, |furthest, &(_, _, is, _)| {
            *furthest = Some(is).max(*furthest);
            *furthest
        });
        let furthest: Vec<_> = furthest.collect();
        let mut passers = Vec::new();
        for (key, line) in &mut self.queue.lines {
            let Some(first) = line.uids().next().and_then(|uid| self.queue.waiting.get(uid)) else {
                continue;
            };
            let old = std::mem::replace(&mut line.position, self.cluster.position(&first.pod, now));
            let were_ahead = moves.partition_point(|&(_, was, ..)| was < old);
            if furthest[..were_ahead].last().is_some_and(|&is| line.position < is) {
                passers.push(*key);
            }
        }
        for (_, task) in std::mem::take(&mut self.queue.agenda.tasks) {
            let uid = match &task {
                Task::Start(key) => self.queue.lines.get(key).and_then(Line::next_to_try),
                Task::Plan(uid) | Task::Improve(uid) | Task::Confirm(uid) => Some(uid),
            };
            let position = uid.and_then(|uid| self.queue.pod(uid)).map(|pod| self.cluster.position(pod, now));
            self.queue.agenda.tasks.extend(position.map(|position| (position, task)));
        }
        for key in passers {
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
}

fn is_in(places: &Places, pool: &PoolKey) -> bool {
    places.accounts.iter().any(|account| pool.id.has(&account.namespace, &account.user))
}

fn has_room(cluster: &Cluster, pod: &Pod, wish: Wish, freed: &Freed) -> bool {
    let ask = Ask::new(pod, 1);
    let mut allowed = freed.nodes.iter().filter(|one| pod.constraints().affinity.allows(&one.node));
    allowed.any(|node_info| {
        ask.is_possible_on(node_info, wish) && Candidate::new(cluster, node_info, &ask, wish).is_some()
    })
}
