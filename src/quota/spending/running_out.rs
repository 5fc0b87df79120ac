//! When pods without a time limit will have used up a budget, and what that means for them and for the queue's plans.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budget_use::budget_uses_of;
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolKey;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::rate::is_counted;
use crate::quota::usage::{Horizon, PolicyUsage, Usage};
use crate::quota::{ledger, waiting};

/// Until when a plan's budgets are sure to fund it and the other plans, while pods without a time limit use them up.
pub fn funds_until(cluster: &Cluster, usage: &Usage, plan: &Plan, now: Time) -> Time {
    let Some(pod) = plan.pods().next() else { return NEVER };
    let mut until = NEVER;
    for (policy, _) in cluster.policies_for(pod) {
        let Some(limits) = policy.limits() else { continue };
        let Some(policy_usage) = usage.by_policy.get(&policy.name) else { continue };
        for (index, budget_use) in budget_uses_of(cluster, limits, policy_usage, pod.account()).enumerate() {
            if budget_use.unfunded_rate <= 0 {
                continue;
            }
            let pool = PoolKey { policy: policy.name.clone(), id: limits.pool_of(pod) };
            let spare = (budget_use.left() - needed_by_plans(cluster, plan, &pool, index, now)).max(0);
            let lasts = Seconds::try_from(spare / budget_use.unfunded_rate).unwrap_or(NEVER);
            until = until.min(now.saturating_add(lasts));
        }
    }
    until
}

/// The TRES-seconds that this plan and the pool's other plans need of the pool's `index`th budget.
fn needed_by_plans(cluster: &Cluster, plan: &Plan, pool: &PoolKey, index: usize, now: Time) -> i128 {
    // A plan without a start does not record what it needs of its other pools.
    let mut needs: Vec<_> = plan.pods().flat_map(|pod| waiting::needs(cluster, pod, now)).collect();
    let others = cluster.plans.in_pool(pool).filter(|other| other.key != plan.key);
    needs.extend(others.flat_map(Plan::needs).cloned());
    needs.retain(|need| need.pool == *pool && need.limit != NEVER);
    needs.iter().filter_map(|need| Some(need.budgeted.get(index)? * i128::from(need.limit))).sum()
}

/// A pod without a time limit whose budget will run out in this period.
pub struct OutOfBudget<'a> {
    pub pod: &'a Arc<Pod>,
    pub tres: &'a Tres,
    pub at: Time,
}

/// When the budget of one TRES runs out. The soonest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BudgetEnd<'a> {
    at: Time,
    tres: &'a Tres,
}

/// The pods that `whenSpent: Evict` will end.
pub fn out_of_budget<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    policy_usage: &'a PolicyUsage,
) -> Vec<OutOfBudget<'a>> {
    if !limits.evicts_when_spent {
        return Vec::new();
    }

    let ends_by_account = budget_ends(cluster, limits, policy_usage);
    if ends_by_account.is_empty() {
        return Vec::new();
    }
    let mut ending = Vec::new();
    for pod in policy_usage.pods.values() {
        let Some(ends) = ends_by_account.get(&pod.account()) else { continue };
        let Some((rate, run)) = policy_usage.run_of(pod) else { continue };
        if !run.is_unfunded() || pod.deletion_timestamp.is_some() {
            continue;
        }
        let pod_uses = |tres: &Tres| rate.keys().any(|recorded| is_counted(cluster, tres, recorded));
        if let Some(&BudgetEnd { at, tres }) = ends.iter().filter(|end| pod_uses(end.tres)).min() {
            ending.push(OutOfBudget { pod, tres, at });
        }
    }
    ending
}

/// For each account that runs a pod without a time limit, the budgets that run out before the next reset, and soon
/// enough to announce.
fn budget_ends<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    policy_usage: &'a PolicyUsage,
) -> BTreeMap<Account, Vec<BudgetEnd<'a>>> {
    let Horizon { now, reset, .. } = policy_usage.horizon;
    let running = policy_usage.shards.values().flat_map(|shard| ledger::groups(&shard.running));
    let unfunded = running.filter(|(_, group)| group.pods.values().any(|run| run.is_unfunded()));
    let accounts: BTreeSet<_> =
        unfunded.map(|(namespace, group)| Account::new(namespace, &group.user)).collect();
    let mut ends = BTreeMap::<Account, Vec<BudgetEnd>>::new();
    for account in accounts {
        if policy_usage.damage_in(&limits.per.pool(&account)).is_some() {
            continue;
        }
        for budget_use in budget_uses_of(cluster, limits, policy_usage, account) {
            if let Some(at) = budget_use.runs_out_at(now)
                && at < reset
            {
                ends.entry(budget_use.account).or_default().push(BudgetEnd { at, tres: budget_use.tres });
            }
        }
    }
    ends
}
