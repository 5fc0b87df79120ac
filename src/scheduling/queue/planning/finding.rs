//! Finds the best plan for one workload: its earliest witness, or else a plan that keeps room only in a pool or
//! in a guarantee.

use std::collections::BTreeSet;

use crate::model::cluster::plans::{Plan, PlannedPod, Start};
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::model::teams::tree::ROOT;
use crate::parse::time::NEVER;
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::guarantee::Prospect;
use crate::quota::waiting;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::queue::Dispatcher;
use crate::scheduling::queue::records::agenda::NODES_PER_SEARCH;
use crate::scheduling::queue::witness::Search;
use crate::scheduling::queue::workload::{Member, Workload};
use crate::scheduling::unschedulable;

/// Where a better plan is sought for a lone pod whose plan is still valid.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    AllNodes,
    FreedNodes,
}

impl Dispatcher<'_> {
    /// The best plan on nodes where the workload may keep room. If other nodes would be better, the scheduler may be
    /// asked whether they suit.
    pub(super) fn find_allowed_plan(
        &mut self,
        workload: &Workload,
        old: Option<&Plan>,
        scope: Scope,
    ) -> Option<Plan> {
        let plan = self.find_plan(workload, old, scope)?;
        if self.may_use_unlisted_nodes(workload) || workload.has_listed_nodes_in(&plan) {
            if workload.is_untried() {
                self.read_volumes(workload);
                self.queue.agenda.untried_plans.insert(workload.key.clone());
            }
            return Some(plan);
        }
        if workload.is_untried() {
            self.ask(workload);
        }
        self.find_plan(&workload.on_listed_nodes(), old, scope)
    }

    /// The earliest witness, which starts no later than the `old` plan if that is still valid. If there is no
    /// witness, the result may be a plan without a start.
    pub(super) fn find_plan(
        &mut self,
        workload: &Workload,
        old: Option<&Plan>,
        scope: Scope,
    ) -> Option<Plan> {
        let now = self.now.wall;
        let kept = old.and_then(|old| self.search(workload).confirm(old));
        if kept.is_none() && !self.lacks_only_room(workload) {
            return None;
        }
        let too_late = match (&kept, self.cluster.gangs.of(workload.pod())) {
            (Some(kept), _) => kept.begins(now) + 1,
            (None, Some(gang)) if gang.is_at_work() => gang.replacement_deadline(),
            (None, _) => NEVER,
        };
        let mut freed: Option<BTreeSet<_>> = None;
        if scope == Scope::FreedNodes
            && workload.is_lone()
            && let Some(kept) = &kept
        {
            freed = Some(self.queue.agenda.freed.iter().chain(kept.nodes()).cloned().collect());
        }
        let nodes = freed.as_ref().map_or_else(|| self.cluster.node_infos().count(), BTreeSet::len);
        self.queue.agenda.searches += nodes.div_ceil(NODES_PER_SEARCH);
        let (found, bottleneck) = self.search(workload).earliest(too_late, freed.as_ref());
        if let Some(waiting) = self.queue.waiting.get_mut(&workload.key) {
            waiting.bottleneck = bottleneck;
        }
        found.or(kept).or_else(|| self.find_plan_without_start(workload))
    }

    /// Whether room on nodes and under `grpTres` is all that the workload lacks. A workload that its budget cannot
    /// fund gets no plan, as the plan would leave GPUs idle until the budget's next reset.
    fn lacks_only_room(&self, workload: &Workload) -> bool {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let passes_rules = |member: &Member| {
            !member.suitable.is_nowhere()
                && PreFilterState::with(cluster, &member.pod, now, Pools::Ignored).is_ok()
        };
        workload.shapes().all(|(member, _)| passes_rules(member))
            && QuotaCheck::full_pools(cluster, self.usage, &workload.pods(), now).is_some()
    }

    fn find_plan_without_start(&mut self, workload: &Workload) -> Option<Plan> {
        self.find_plan_in_pool(workload).or_else(|| self.find_plan_in_guarantee(workload))
    }

    /// A plan without a start, for the first workload of a team that waits only for time limits to free the team's
    /// guarantee. Once they have, it reclaims its nodes.
    fn find_plan_in_guarantee(&mut self, workload: &Workload) -> Option<Plan> {
        let now = self.now.wall;
        let cluster = &*self.cluster;
        let fits_guarantee = |Prospect { stake, .. }: &Prospect| {
            stake.team() != ROOT
                && stake.amount <= cluster.teams.sums.by_stock[stake.stock].guaranteed[stake.team()]
        };
        let prospects = Prospect::all(cluster, workload.pod(), now).into_iter().filter(fits_guarantee);
        let starts = prospects.filter_map(|prospect| Some((prospect.first_start(now)?, prospect.stake)));
        let (from, stake) = starts.min_by_key(|(from, _)| *from).filter(|(from, _)| *from > now)?;
        let is_ahead = |plan: &Plan| {
            plan.start == Start::Unknown
                && plan.position < workload.position
                && plan.stakes().iter().any(|other| other.team() == stake.team())
        };
        let full_pools = QuotaCheck::full_pools(cluster, self.usage, &workload.pods(), now)?;
        if !full_pools.is_empty() || cluster.plans.iter().any(is_ahead) {
            return None;
        }
        self.queue.agenda.searches += 1;
        if !self.search(workload).has_nodes(|other| other.traits.preemptible) {
            return None;
        }
        let mut plan = Plan::new(workload.key.clone(), workload.position, Start::Unknown);
        plan.in_guarantee_from = from;
        let mut stakes = vec![stake];
        for member in &workload.members {
            plan.add(PlannedPod {
                pod: member.pod.clone(),
                needs: Vec::new(),
                stakes: std::mem::take(&mut stakes),
            });
        }
        Some(plan)
    }

    /// A plan without a start, for a workload that is the first in the one pool that blocks it.
    fn find_plan_in_pool(&mut self, workload: &Workload) -> Option<Plan> {
        let now = self.now.wall;
        let full_pools = QuotaCheck::full_pools(self.cluster, self.usage, &workload.pods(), now)?;
        let pool = full_pools.first()?;
        let is_ahead = |plan: &Plan| !plan.is_turn() && plan.position < workload.position;
        if full_pools.iter().any(|other| other != pool) || self.cluster.plans.in_pool(pool).any(is_ahead) {
            return None;
        }
        let may_get_nodes = workload.shapes().all(|(member, _)| {
            unschedulable::suitable_templates(self.cluster, &member.pod).next().is_some()
                || (!self.cluster.knows_gpus() && gpu_count(&member.pod.amounts) > 0)
        });
        self.queue.agenda.searches += 1;
        if !may_get_nodes && !self.search(workload).has_nodes(|_| false) {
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

    pub(super) fn is_still_valid(&mut self, workload: &Workload, plan: &Plan) -> bool {
        match plan.start {
            Start::Unknown => self
                .find_plan_without_start(workload)
                .is_some_and(|new| new.in_guarantee_from == plan.in_guarantee_from),
            Start::Now | Start::At(_) => self.search(workload).confirm(plan).is_some(),
        }
    }

    fn search<'s>(&'s mut self, workload: &'s Workload) -> Search<'s> {
        Search { cluster: self.cluster, usage: self.usage, workload, now: self.now.wall }
    }
}
