//! Which workloads are *in reach*, and so may have a plan. Each plan must be kept up to date, so their number is
//! bounded.

use super::Dispatcher;
use super::line::{Line, LineKey, Unplanned};
use super::workload::Workload;
use crate::model::cluster::plans::Plan;
use crate::model::pod::Pod;

/// So many workloads at the front of the queue get a plan.
const FRONT: usize = 32;
/// A workload that has a plan keeps it until so many plans are ahead.
const KEPT_FRONT: usize = 40;
/// So many pods of one line get a plan, while fewer than [`FRONT_FOR_SEVERAL_OF_A_LINE`] plans are ahead. Further back, only one
/// pod of a line does.
const MAX_OF_A_LINE: usize = 4;
const FRONT_FOR_SEVERAL_OF_A_LINE: usize = 12;
/// Behind the front, the first workload of each user gets a plan, unless its namespace has so many plans ahead of it.
const MAX_OF_A_NAMESPACE: usize = 48;
/// Behind the front, no workload gets a new plan once there are so many in all.
const MAX_PLANS: usize = 256;

impl Dispatcher<'_> {
    /// Whether enough older pods of the line have planned starts.
    pub(super) fn has_enough_plans(&self, line: &Line, workload: &Workload) -> bool {
        let planned = self.plans_ahead(workload).filter(|pod| line.has(pod)).take(MAX_OF_A_LINE).count();
        planned == MAX_OF_A_LINE
            || (planned > 0 && self.has_plans_ahead(workload, FRONT_FOR_SEVERAL_OF_A_LINE))
    }

    pub(super) fn is_out_of_reach(&self, workload: &Workload) -> bool {
        let plans = &self.cluster.plans;
        let has_plan = plans.get(&workload.key).is_some();
        let front = if has_plan { KEPT_FRONT } else { FRONT };
        if !self.has_plans_ahead(workload, front) || self.queue.preemptions.contains_key(&workload.key) {
            return false;
        }
        let pod = workload.pod();
        let of_namespace = || self.plans_ahead(workload).filter(|other| other.namespace == pod.namespace);
        (!has_plan && plans.for_later().len() >= MAX_PLANS)
            || of_namespace().any(|other| other.user == pod.user)
            || of_namespace().count() >= MAX_OF_A_NAMESPACE
    }

    /// The lines that were out of reach, and may not be now that this plan is gone.
    pub(super) fn lines_in_reach_without(&self, dropped: &Plan) -> Vec<LineKey> {
        let (Some(pod), Some(_)) = (dropped.pods().next(), dropped.later()) else { return Vec::new() };
        let plans = &self.cluster.plans;
        let was_full = plans.for_later().len() + 1 >= MAX_PLANS;
        let mut positions: Vec<_> = plans.for_later().map(|plan| plan.position).collect();
        positions.sort_unstable();
        let may_be_in_reach = |line: &Line| {
            was_full
                || positions.get(FRONT - 1).is_none_or(|&last| line.position < last)
                || line.sample().namespace == pod.namespace
        };
        self.queue.line_keys_where(|line| line.unplanned == Unplanned::OutOfReach && may_be_in_reach(line))
    }

    /// Whether at least `count` plans are ahead of the workload.
    fn has_plans_ahead(&self, workload: &Workload, count: usize) -> bool {
        self.plans_ahead(workload).nth(count - 1).is_some()
    }

    /// One pod of each plan that has a later start and is ahead of the workload.
    fn plans_ahead<'s>(&'s self, workload: &'s Workload) -> impl Iterator<Item = &'s Pod> {
        let ahead = self.cluster.plans.for_later().filter(|plan| plan.position < workload.position);
        ahead.filter_map(|plan| plan.pods().next()).map(|pod| &**pod)
    }
}
