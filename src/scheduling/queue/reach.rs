//! Which workloads may have a plan. Each plan must be kept up to date, so their number is bounded.

use super::Dispatcher;
use super::line::{Line, LineKey, Unplanned};
use super::workload::Workload;
use crate::model::cluster::plans::Plan;
use crate::model::pod::Pod;

/// So many workloads at the front of the queue get a plan.
const FRONT: usize = 32;
/// Such a plan is kept until so many are ahead of it.
const KEPT_FRONT: usize = 40;
/// Of the pods of one line, so many get one, while fewer than [`FRONT_FOR_REPEATS`] plans are ahead.
const REPEATS: usize = 4;
const FRONT_FOR_REPEATS: usize = 12;
/// Further back, the first workload of each user gets one. These bound those, for a namespace and for all.
const OF_A_NAMESPACE: usize = 48;
const MAX_PLANS: usize = 256;

impl Dispatcher<'_> {
    /// Whether enough older pods of the line have planned starts.
    pub(super) fn has_enough_plans(&self, line: &Line, workload: &Workload) -> bool {
        let is_of_line = |pod: &&Pod| line.has(pod);
        let planned = self.plans_ahead(workload).filter(is_of_line).take(REPEATS).count();
        planned == REPEATS || (planned > 0 && self.plans_ahead(workload).nth(FRONT_FOR_REPEATS - 1).is_some())
    }

    pub(super) fn is_out_of_reach(&self, workload: &Workload) -> bool {
        let plans = &self.cluster.plans;
        let has_plan = plans.get(&workload.key).is_some();
        let front = if has_plan { KEPT_FRONT } else { FRONT };
        if self.plans_ahead(workload).nth(front - 1).is_none()
            || self.queue.preemptions.contains_key(&workload.key)
        {
            return false;
        }
        let pod = workload.pod();
        let of_namespace = || self.plans_ahead(workload).filter(|other| other.namespace == pod.namespace);
        (!has_plan && plans.for_later().len() >= MAX_PLANS)
            || of_namespace().any(|other| other.user == pod.user)
            || of_namespace().count() >= OF_A_NAMESPACE
    }

    /// The lines that were out of reach, and may not be now that this plan is gone.
    pub(super) fn lines_in_reach_without(&self, dropped: &Plan) -> Vec<LineKey> {
        let (Some(pod), Some(_)) = (dropped.pods().next(), dropped.later()) else { return Vec::new() };
        let plans = &self.cluster.plans;
        let was_full = plans.for_later().len() + 1 >= MAX_PLANS;
        let mut positions: Vec<_> = plans.for_later().map(|plan| plan.position).collect();
        positions.sort_unstable();
        let is_hopeful = |line: &Line| {
            was_full
                || positions.get(FRONT - 1).is_none_or(|&last| line.position < last)
                || line.samples[0].namespace == pod.namespace
        };
        let lines = self.queue.lines.iter().filter(|(_, line)| line.unplanned == Unplanned::OutOfReach);
        lines.filter(|(_, line)| is_hopeful(line)).map(|(key, _)| *key).collect()
    }

    fn plans_ahead<'s>(&'s self, workload: &'s Workload) -> impl Iterator<Item = &'s Pod> {
        let ahead = self.cluster.plans.for_later().filter(|plan| plan.position < workload.position);
        ahead.filter_map(|plan| plan.pods().next()).map(|pod| &**pod)
    }
}
