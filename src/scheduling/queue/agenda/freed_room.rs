//! Finds the lines and plans that may gain from room that has come free, and puts them on the agenda.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::{Class, Position};
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::policy::pools::PoolKey;
use crate::parse::Name;
use crate::parse::time::NEVER;
use crate::scheduling::fit;
use crate::scheduling::preemption::rights::Rights;
use crate::scheduling::queue::Dispatcher;
use crate::scheduling::queue::line::{Line, LineKey, Unplanned};
use crate::scheduling::queue::records::Bottleneck;
use crate::scheduling::queue::records::agenda::Task;
use crate::scheduling::queue::witness::candidate::{Candidate, PodNeeds, Query};

/// Room that has come free.
struct Freed<'a> {
    nodes: Vec<&'a NodeInfo>,
    /// Whether room has come free in this pool.
    has_pool: &'a dyn Fn(&PoolKey) -> bool,
    /// The position of the plan that kept the room. Only the workloads behind that plan were kept out. With `None`, all
    /// workloads were.
    behind: Option<Position>,
}

impl Freed<'_> {
    /// A plan that reclaims is ahead only on the nodes that are cleared for it, so elsewhere any plan may have kept
    /// it out.
    fn was_kept_from(&self, plan: &Plan) -> bool {
        plan.position.class == Class::Reclaiming || self.behind.is_none_or(|keeper| keeper < plan.position)
    }

    /// Whether one of the nodes will have room for the pod within the query's times.
    fn has_node_for(&self, cluster: &Cluster, pod: &Pod, query: Query) -> bool {
        let needs = PodNeeds::new(pod, 1);
        self.nodes.iter().any(|node_info| {
            pod.constraints().affinity.allows(&node_info.node)
                && needs.is_possible_on(node_info, query)
                && Candidate::new(cluster, node_info, &needs, query).is_some()
        })
    }
}

/// What freed room may allow a line.
enum Opportunity {
    /// Its pool or its team has more room, so it may start now on any node.
    StartAnywhere,
    /// It may start now on one of these nodes.
    StartOn(Vec<Name>),
    /// It cannot start now, but may get a plan.
    Plan,
}

impl Dispatcher<'_> {
    /// Takes in room that has come free on these nodes and in some pools. [`Freed`] explains the arguments.
    pub(super) fn note_freed<'n>(
        &mut self,
        nodes: impl Iterator<Item = &'n Name>,
        has_pool: &dyn Fn(&PoolKey) -> bool,
        behind: Option<Position>,
    ) {
        let names: Vec<_> = nodes.collect();
        self.unblock_holds(&names);
        let cluster = &*self.cluster;
        let nodes = names.iter().filter_map(|node| cluster.node_info(node)).collect();
        let freed = Freed { nodes, has_pool, behind };

        let may_move = |plan: &&Plan| freed.was_kept_from(plan) && !self.queue.has_evicted_for(&plan.key);
        let kept_out = || cluster.plans.for_later().filter(may_move);
        let mut to_improve: Vec<_> =
            kept_out().filter(|plan| self.may_gain_from_nodes(plan, &freed)).collect();
        let mut to_replan: Vec<_> =
            kept_out().filter(|plan| self.may_gain_from_pools(plan, &freed)).collect();
        let on_nodes = names.iter().flat_map(|node| cluster.plans.on(node)).map(|kept| kept.plan);
        if behind.is_none() {
            // More is free on the plan's node now, so keeping it would leave more GPUs idle. Another node may be
            // better.
            to_replan.extend(on_nodes);
        } else {
            to_improve.extend(on_nodes.filter(|plan| freed.was_kept_from(plan)));
        }
        let opportunities = self.opportunities(&freed);
        for (key, _) in &opportunities {
            let first_plan = self.queue.lines[key].uids().next().and_then(|uid| cluster.plans.of(uid));
            // A plan without a start may now get a start.
            if let Some(plan) = first_plan
                && plan.later().is_none()
            {
                to_replan.push(plan);
            }
        }

        self.queue.agenda.freed.extend(names.into_iter().cloned());
        for plan in to_improve {
            self.queue.agenda.add_for(plan, Task::Improve);
        }
        for plan in to_replan {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
        for (key, opportunity) in opportunities {
            match opportunity {
                Opportunity::StartAnywhere => self.retry(key),
                Opportunity::StartOn(nodes) => self.retry_on(key, nodes),
                Opportunity::Plan => {}
            }
            self.plan_line(key);
        }
    }

    /// The lines that may gain from the freed room.
    fn opportunities(&self, freed: &Freed) -> Vec<(LineKey, Opportunity)> {
        let mut opportunities = Vec::new();
        for (key, line) in &self.queue.lines {
            if let Some(opportunity) = self.opportunity_for(line, freed)
                && !freed.behind.is_some_and(|keeper| self.is_wholly_ahead_of(line, keeper))
            {
                opportunities.push((*key, opportunity));
            }
        }
        opportunities
    }

    /// Whether both the first and the last pod of the line are ahead of this position.
    fn is_wholly_ahead_of(&self, line: &Line, position: Position) -> bool {
        // A line may have had to leave room to a plan behind it, of its own team or one that reclaims.
        if line.position >= position || (line.obstacles.kept_room && !self.cluster.teams.is_empty()) {
            return false;
        }
        let last = line.uids().next_back().and_then(|uid| self.queue.pod(uid));
        last.is_some_and(|last| self.cluster.position(last, self.now.wall) < position)
    }

    fn opportunity_for(&self, line: &Line, freed: &Freed) -> Option<Opportunity> {
        let is_in_freed_pool = line.pools.iter().any(freed.has_pool);
        let waits_for_pool = line.obstacles.limit || line.obstacles.needs_polling;
        if (is_in_freed_pool && waits_for_pool) || self.may_fit_guarantee(line) {
            return Some(Opportunity::StartAnywhere);
        }
        let nodes = self.nodes_worth_a_retry(line, freed);
        if !nodes.is_empty() {
            return Some(Opportunity::StartOn(nodes));
        }
        if !matches!(line.unplanned, Unplanned::NoWitness { .. }) {
            return None;
        }
        let now = self.now.wall;
        let query = Query { key: "", position: line.position, not_before: now + 1, too_late: NEVER, now };
        let may_get_plan =
            is_in_freed_pool || line.samples.iter().any(|pod| freed.has_node_for(self.cluster, pod, query));
        may_get_plan.then_some(Opportunity::Plan)
    }

    /// The freed nodes on which the line's pods might start now, in free room or by preempting.
    fn nodes_worth_a_retry(&self, line: &Line, freed: &Freed) -> Vec<Name> {
        let cluster = &*self.cluster;
        let rights = Rights::of(cluster, line.sample(), self.now.wall);
        let may_evict = rights.may_evict(cluster, self.queue.agenda.lowest_priority);
        let may_fit_on = |node_info: &NodeInfo| {
            let fits = |pod: &Arc<Pod>| fit::lacks(cluster, pod, node_info).is_none();
            line.obstacles.room && line.samples.iter().any(fits)
        };
        let may_preempt_on = |node_info: &NodeInfo| {
            may_evict && (line.obstacles.limit || rights.has_victim_on(cluster, node_info, self.now.wall))
        };
        let nodes = freed.nodes.iter().filter(|node_info| may_fit_on(node_info) || may_preempt_on(node_info));
        nodes.map(|node_info| node_info.node.name.clone()).collect()
    }

    fn bottleneck_of(&self, plan: &Plan) -> Bottleneck {
        self.queue.waiting.get(&plan.key).map_or(Bottleneck::Unknown, |waiting| waiting.bottleneck)
    }

    /// Whether the room that has come free in pools might give the plan an earlier start.
    fn may_gain_from_pools(&self, plan: &Plan, freed: &Freed) -> bool {
        self.bottleneck_of(plan) != Bottleneck::Nodes
            && plan.needs().iter().any(|need| (freed.has_pool)(&need.pool))
    }

    /// Whether one of the freed nodes might give the plan an earlier start, or the same start with fewer GPUs left
    /// idle.
    fn may_gain_from_nodes(&self, plan: &Plan, freed: &Freed) -> bool {
        if self.bottleneck_of(plan) == Bottleneck::Pools {
            return false;
        }
        let Some(waiting) = plan.pods().next().and_then(|pod| self.queue.waiting.get(&pod.uid)) else {
            return true;
        };
        let Some(line) = waiting.line.and_then(|key| self.queue.lines.get(&key)) else { return true };
        let now = self.now.wall;
        let too_late = plan.begins(now) + 1;
        let query = Query { key: &plan.key, position: plan.position, not_before: now + 1, too_late, now };
        let pods = if line.is_gang { &line.samples[..] } else { std::slice::from_ref(&waiting.pod) };
        pods.iter().any(|pod| freed.has_node_for(self.cluster, pod, query))
    }
}
