//! Makes room in a pool for a pod that a `grpTres` limit blocks.

use std::cmp::Reverse;
use std::slice;
use std::sync::Arc;

use super::{Clearing, Preemptor};
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::quota::check::{Deficit, Pools, QuotaCheck};
use crate::quota::rate;
use crate::scheduling::evictions::Cause;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::victims;

/// Only this many pods of the lowest priorities are considered, since choosing among them takes quadratic time.
const MAX_CANDIDATES: usize = 128;

/// What the preemptor lacks in its pools.
struct Shortage {
    deficits: Vec<Deficit>,
    /// The last start of a plan ahead that leaves the preemptor too little of a pool. Pods that are gone by then anyway
    /// are of no use as victims.
    needed_at: Option<Time>,
}

impl<'a> Preemptor<'a> {
    fn last_planned_shortage(&self) -> Option<Time> {
        let Self { cluster, usage, pod, now, .. } = *self;
        let rooms = QuotaCheck::rooms(cluster, usage, slice::from_ref(pod), now);
        let mut last = None;
        for (room, needs) in &rooms {
            for at in room.changes() {
                let falls_short = room.at(at) < room.at(at - 1).min(*needs);
                if falls_short && at <= now.saturating_add(pod.stay()) {
                    last = last.max(Some(at));
                }
            }
        }
        last
    }

    /// Evicts preemptible pods of lower priority from the pod's pools.
    pub(super) fn make_room_in_pool(&self, may_use: &dyn Fn(&NodeInfo) -> bool) -> Option<Clearing> {
        let Self { cluster, usage, pod, now, .. } = *self;
        let deficits = QuotaCheck::deficits(cluster, slice::from_ref(pod), Pools::Counted(usage), now)?;
        let shortage = Shortage { deficits, needed_at: self.last_planned_shortage() };
        let running = usage.by_policy.get(&shortage.deficits.first()?.pool.policy)?.pods.values();
        let leaving: Vec<_> = running
            .clone()
            .filter(|other| self.is_leaving(other) && self.would_reduce_shortage(&shortage, other))
            .collect();
        let candidates = self.candidates_in_pool(&shortage, running);
        if candidates.is_empty() && leaving.is_empty() {
            return None;
        }

        let pre_filter = PreFilterState::with(cluster, pod, now, Pools::Ignored).ok()?;
        let free_node =
            cluster.node_infos().find(|node_info| may_use(node_info) && pre_filter.could_start_on(node_info));
        // The pod's node once the chosen victims have gone, or `None` if they are too few.
        let node_after = |chosen: &[TimedPod<'a>]| {
            let mut gone = self.with_their_gangs(chosen);
            gone.extend(&leaving);
            if !self.would_end_shortage(&shortage, &gone) {
                return None;
            }
            let freed = gone.iter().filter_map(|other| cluster.node_info(other.node.as_ref()?));
            let has_room = |node_info: &&NodeInfo| {
                may_use(node_info) && pre_filter.could_start_on(&self.cleared(node_info, chosen))
            };
            free_node.or_else(|| freed.filter(has_room).min_by_key(|node_info| &node_info.node.name))
        };
        let enough = |chosen: &[TimedPod<'a>]| node_after(chosen).is_some();
        let chosen = victims::choose(candidates, now, &pod.amounts, self.pdb_protected, enough)?;
        let cause = Cause::InPool { priority: pod.priority };
        let mut clearing = self.clearing(&pre_filter, node_after(&chosen)?, &chosen, cause)?;
        let last_leaver = leaving.iter().map(|other| self.gone_by(other)).max();
        clearing.until = clearing.until.max(last_leaver);
        Some(clearing)
    }

    /// The running pods that may be evicted and whose eviction would help, the lowest priority and the youngest first.
    fn candidates_in_pool(
        &self,
        shortage: &Shortage,
        running: impl Iterator<Item = &'a Arc<Pod>>,
    ) -> Vec<TimedPod<'a>> {
        let is_preemptible = |other: &Arc<Pod>| other.traits.preemptible && !self.cluster.is_protected(other);
        let mut candidates = Vec::new();
        for other in running {
            if self.with_its_gang(other).all(is_preemptible)
                && self.may_preempt(other)
                && self.would_reduce_shortage(shortage, other)
            {
                let timed = self.timed(other);
                if self.may_choose(&timed) {
                    candidates.push(timed);
                }
            }
        }
        candidates
            .sort_unstable_by_key(|timed| (timed.pod.priority, Reverse(timed.pod.started), &timed.pod.uid));
        candidates.truncate(MAX_CANDIDATES);
        candidates
    }

    /// Whether the end of this pod would reduce the shortage.
    fn would_reduce_shortage(&self, shortage: &Shortage, other: &Pod) -> bool {
        shortage.deficits.iter().any(|deficit| self.freed_by(other, deficit, shortage.needed_at) > 0)
    }

    /// Whether the end of these pods would remove the shortage.
    fn would_end_shortage(&self, shortage: &Shortage, gone: &[&Arc<Pod>]) -> bool {
        shortage.deficits.iter().all(|deficit| {
            let freed: i128 =
                gone.iter().map(|other| self.freed_by(other, deficit, shortage.needed_at)).sum();
            freed >= deficit.lacking
        })
    }

    /// How much of what is lacking the end of this pod would give back.
    fn freed_by(&self, other: &Pod, Deficit { pool, tres, .. }: &Deficit, needed_at: Option<Time>) -> i128 {
        let is_gone_anyway = needed_at.is_some_and(|at| other.gone_by(self.now) <= at);
        if is_gone_anyway || !pool.id.has(&other.namespace, &other.user) {
            return 0;
        }
        let run = self.usage.by_policy.get(&pool.policy).and_then(|policy_usage| policy_usage.run_of(other));
        run.map_or(0, |(rate, _)| rate::count_in(self.cluster, rate, tres))
    }
}
