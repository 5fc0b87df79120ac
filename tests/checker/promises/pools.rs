//! What a workload's limits and budgets surely allow, and what they surely forbid.

use super::snapshot::{Planned, Snapshot};
use super::workload::{Role, Workload};
use crate::checker::history::{GPU, Pod};
use crate::checker::policies::Policy;

/// The GPU-seconds by which the checker's sums may differ from the ledger's.
const ROUNDING: f64 = 60.0;

/// The checker's bounds on something that the operator knows exactly.
pub struct Bounds<T> {
    pub least: T,
    pub most: T,
}

/// One limit of `grpTres`, in the pool of one pod.
pub struct Cap<'a> {
    pub policy: &'a Policy,
    pub resource: &'a str,
    pub amount: i64,
    pub member: &'a Pod,
}

impl Cap<'_> {
    /// What those of the pods that are in the pool count for.
    pub fn sum<'p>(&self, pods: impl Iterator<Item = &'p Pod>) -> i64 {
        let in_pool = pods.filter(|pod| self.policy.share_a_pool(self.member, pod));
        in_pool.map(|pod| pod.counts_for(self.resource)).sum()
    }
}

impl<'a> Snapshot<'_, 'a> {
    pub fn caps_of(&self, pod: &'a Pod) -> Vec<Cap<'a>> {
        let mut caps = Vec::new();
        for policy in self.view.policies_of(pod) {
            for (resource, &amount) in policy.caps.iter().filter(|(resource, _)| pod.counts_for(resource) > 0)
            {
                caps.push(Cap { policy, resource, amount, member: pod });
            }
        }
        caps
    }

    /// What the pool's pods hold now.
    pub fn held(&self, cap: &Cap) -> Bounds<i64> {
        let counted = self.bound.iter().copied().filter(|pod| !self.view.may_be_written_off(pod));
        Bounds { least: cap.sum(counted), most: cap.sum(self.bound.iter().copied()) }
    }

    /// What may be kept in the pool for lost members, apart from those that this pod may replace.
    pub fn kept_for_lost(&self, cap: &Cap) -> i64 {
        cap.sum(self.lost.iter().copied().filter(|lost| !cap.member.may_replace(lost)))
    }

    /// The GPU-seconds of a budget that are neither used nor promised, in the pool of this pod.
    pub fn left_of_budget(&self, policy: &Policy, member: &Pod) -> Bounds<f64> {
        let Some(budget) = policy.budget else { return Bounds { least: f64::INFINITY, most: f64::INFINITY } };
        if policy.budget_varies || self.view.bookers.iter().any(|namespace| policy.selects(namespace)) {
            return Bounds { least: f64::NEG_INFINITY, most: f64::INFINITY };
        }
        let mut left = Bounds { least: budget - ROUNDING, most: budget + ROUNDING };
        for ended in self.view.ended.iter().filter(|ended| policy.share_a_pool(member, ended.pod)) {
            let pod = ended.pod;
            left.least -= pod.load.gpu as f64 * (ended.at - pod.bound_at);
            left.most -= pod.load.gpu as f64 * (ended.at.min(pod.due()) - pod.bound_at);
        }
        for pod in self.bound.iter().filter(|pod| policy.share_a_pool(member, pod)) {
            let funded_until = pod.bound_at + pod.limit.unwrap_or(0.0);
            left.least -= pod.load.gpu as f64 * (self.at.max(funded_until) - pod.bound_at);
            left.most -= pod.load.gpu as f64 * (self.at.max(funded_until).min(pod.due()) - pod.bound_at);
        }
        left
    }

    fn budgets_of(&self, workload: &Workload<'a>) -> impl Iterator<Item = &'a Policy> {
        let has_gpus = workload.asks(GPU) > 0;
        self.view.policies_of(workload.first()).filter(move |policy| has_gpus && policy.budget.is_some())
    }

    /// Whether each budget can pay for the workload after these plans, and after the replacements of lost members.
    pub fn is_funded(&self, workload: &Workload<'a>, plans: &[Planned<'a>]) -> bool {
        self.budgets_of(workload).all(|policy| {
            let before = plans.iter().map(|plan| plan.pod).chain(self.lost.iter().copied());
            let in_pool = before.filter(|pod| policy.share_a_pool(workload.first(), pod));
            let kept: f64 = in_pool.map(|pod| pod.load.gpu as f64 * pod.limit.unwrap_or(0.0)).sum();
            kept + workload.cost() < self.left_of_budget(policy, workload.first()).least
        })
    }

    /// Whether the workload surely cannot run as things are, however long it waits.
    pub fn is_hopeless(&self, workload: &Workload<'a>) -> bool {
        if workload.role == Role::Unclear {
            return false;
        }
        let first = workload.first();
        !self.could_ever_fit(workload)
            || self.caps_of(first).iter().any(|cap| workload.asks(cap.resource) > cap.amount)
            || self
                .budgets_of(workload)
                .any(|policy| workload.cost() > self.left_of_budget(policy, first).most)
    }

    /// Whether the workload's limits allow it now, and it would delay none of these plans in its pools.
    pub fn is_allowed_now(&self, workload: &Workload<'a>, plans: &[Planned<'a>]) -> bool {
        let until = self.at + workload.stay() + 1.0;
        let has_room = |cap: &Cap<'a>| {
            let room = cap.amount - workload.asks(cap.resource) - self.kept_for_lost(cap);
            let leaves_room = |plan: &Planned| {
                let staying = self.bound.iter().copied().filter(|pod| self.sure_end(pod) > plan.start);
                let planned = plans.iter().filter(|other| other.covers(plan.start)).map(|other| other.pod);
                cap.sum(staying.chain(planned)) <= room
            };
            self.held(cap).most <= room
                && plans.iter().filter(|plan| plan.start <= until).all(leaves_room)
                && !self.may_be_kept_unplanned(workload, cap)
        };
        self.caps_of(workload.first()).iter().all(has_room)
            && self.is_funded(workload, plans)
            && self.is_allowed_by_guarantees(workload, plans)
            && !self.may_wait_for_own_team(workload)
    }

    /// Whether its limits allow it once every time limit has run out, those of these plans too.
    pub fn is_allowed_in_time(&self, workload: &Workload<'a>, plans: &[Planned<'a>]) -> bool {
        let has_room = |cap: &Cap<'a>| {
            let staying = self.bound.iter().copied().filter(|pod| self.sure_end(pod).is_infinite());
            let endless = plans.iter().map(|plan| plan.pod).filter(|pod| pod.limit.is_none());
            cap.sum(staying.chain(endless)) + self.kept_for_lost(cap) + workload.asks(cap.resource)
                <= cap.amount
                && !self.may_be_kept_unplanned(workload, cap)
        };
        self.caps_of(workload.first()).iter().all(has_room)
            && self.is_funded(workload, plans)
            && self.is_allowed_by_guarantees(workload, plans)
            && !self.may_wait_for_own_team(workload)
    }

    /// Whether a workload that may be ahead has no plan, is blocked by this pool alone, and could be placed.
    fn may_be_kept_unplanned(&self, workload: &Workload<'a>, cap: &Cap<'a>) -> bool {
        self.workloads.iter().any(|other| {
            let is_rival = self.may_be_ahead(other, workload)
                && cap.policy.share_a_pool(cap.member, other.first())
                && self.plan_of(other).is_none();
            if !is_rival {
                return false;
            }
            let planned = cap.sum(self.plans.iter().map(|plan| plan.pod));
            let taken = self.held(cap).most + planned + self.kept_for_lost(cap);
            // Another pool blocks it only if no time limit will change that.
            let blocks_too = |another: &Cap| {
                let endless = self.bound.iter().copied().filter(|pod| pod.gone_by().is_infinite());
                other.role != Role::Unclear
                    && another.policy.name != cap.policy.name
                    && another.sum(endless) + other.asks(another.resource) > another.amount
            };
            taken + other.asks(cap.resource) > cap.amount
                && !self.caps_of(other.first()).iter().any(blocks_too)
                && !self.is_hopeless(other)
        })
    }
}
