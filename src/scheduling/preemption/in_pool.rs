//! Makes room in a pool for a pod that a `grpTres` limit blocks.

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

impl<'a> Preemptor<'a> {
    /// The last start of a plan ahead that leaves the pod too little of a pool. Pods that are gone by then anyway
    /// are of no use as victims.
    fn last_planned_shortage(&self) -> Option<Time> {
        let Self { cluster, usage, pod, now, .. } = *self;
        let rooms = QuotaCheck::rooms(cluster, usage, slice::from_ref(pod), now);
        let shortages = rooms
            .iter()
            .flat_map(|(room, needs)| room.changes().filter(|&at| room.at(at) < room.at(at - 1).min(*needs)));
        shortages.filter(|&at| at <= now.saturating_add(pod.stay())).max()
    }

    /// Evicts preemptible pods of lower priority from the pod's pools.
    pub(super) fn make_room_in_pool(&self, may_use: &dyn Fn(&NodeInfo) -> bool) -> Option<Clearing> {
        let Self { cluster, usage, pod, now, .. } = *self;
        let deficits = QuotaCheck::deficits(cluster, slice::from_ref(pod), Pools::Counted(usage), now)?;
        let needed_at = self.last_planned_shortage();
        let holds = |other: &Pod, Deficit { pool, tres, .. }: &Deficit| {
            if needed_at.is_some_and(|at| other.gone_by(now) <= at) {
                return 0;
            }
            let run = usage.by_policy.get(&pool.policy).and_then(|policy_usage| policy_usage.run_of(other));
            match run {
                Some((rate, _)) if pool.id.has(&other.namespace, &other.user) => {
                    rate::count_in(cluster, rate, tres)
                }
                _ => 0,
            }
        };
        let helps = |other: &Pod| deficits.iter().any(|deficit| holds(other, deficit) > 0);
        let running = usage.by_policy.get(&deficits.first()?.pool.policy)?.pods.values();
        let leaving: Vec<_> =
            running.clone().filter(|other| self.is_leaving(other) && helps(other)).collect();
        let is_preemptible = |other: &Arc<Pod>| other.traits.preemptible && !cluster.is_protected(other);
        let mut candidates: Vec<_> = running
            .filter(|other| {
                self.with_fellows(other).all(is_preemptible) && self.may_preempt(other) && helps(other)
            })
            .map(|other| self.timed(other))
            .filter(|timed| self.may_choose(timed))
            .collect();
        if candidates.is_empty() && leaving.is_empty() {
            return None;
        }
        candidates.sort_unstable_by_key(|timed| {
            (timed.pod.priority, std::cmp::Reverse(timed.pod.started), &timed.pod.uid)
        });
        candidates.truncate(MAX_CANDIDATES);

        let pre_filter = PreFilterState::with(cluster, pod, now, Pools::Ignored).ok()?;
        let free_node =
            cluster.node_infos().find(|node_info| may_use(node_info) && pre_filter.could_start_on(node_info));
        let node_after = |chosen: &[TimedPod<'a>]| {
            let gone: Vec<&Arc<Pod>> =
                self.whole(chosen).into_iter().chain(leaving.iter().copied()).collect();
            let is_covered = |deficit: &Deficit| {
                gone.iter().map(|other| holds(other, deficit)).sum::<i128>() >= deficit.lacking
            };
            if !deficits.iter().all(is_covered) {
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
        let mut clearing = self.clearing(
            &pre_filter,
            node_after(&chosen)?,
            &chosen,
            Cause::InPool { priority: pod.priority },
        )?;
        let ends = leaving.iter().map(|other| self.gone_by(other));
        clearing.until = clearing.until.max(ends.max());
        Some(clearing)
    }
}
