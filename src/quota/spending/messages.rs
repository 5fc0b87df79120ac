//! What people are told about a budget that is spent or nearly spent.

use super::budget_use::{BudgetUse, budget_uses};
use super::running_out::out_of_budget;
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::time::{self, NEVER, Time};
use crate::parse::{listed, quoted};
use crate::quota::exceeded::minutes;
use crate::quota::usage::{PolicyUsage, Usage};

/// The message of the Event that says that a budget is nearly spent.
pub fn nearly_spent_message(limits: &Limits, policy_usage: &PolicyUsage, budget_use: &BudgetUse) -> String {
    // This Event goes to the namespace `default`, whose Events many people can read. So it names no user.
    let is_one_user = matches!(limits.per.pool(&budget_use.account), PoolId::User(_));
    let whose = if is_one_user { "a user's pool".into() } else { pool_name(limits, &budget_use.account) };
    let budget = minutes(budget_use.tres, budget_use.budget);
    format!("{whose} has used 90% of its {budget} {}-minutes{}", budget_use.tres, until_reset(policy_usage))
}

fn pool_name(limits: &Limits, account: &Account) -> String {
    match limits.per.pool(account) {
        PoolId::All => "the pool".into(),
        PoolId::Namespace(namespace) => format!("namespace {namespace}"),
        PoolId::User(user) => format!("user {}", quoted(&user)),
        PoolId::Unknown(namespace) => format!("the pool of unknown users in namespace {namespace}"),
    }
}

fn until_reset(policy_usage: &PolicyUsage) -> String {
    if policy_usage.horizon.reset == NEVER {
        String::new()
    } else {
        format!(" until {}", time::show(policy_usage.horizon.reset))
    }
}

/// What `kubectl apply` is told about these limits, given the usage so far.
pub fn warnings(cluster: &Cluster, usage: &Usage, policy: &Policy, now: Time) -> Vec<String> {
    let Some(limits) = policy.limits() else { return Vec::new() };

    let Some(policy_usage) = usage.by_policy.get(&policy.name) else { return Vec::new() };
    let spent = budget_uses(cluster, limits, policy_usage)
        .find(|budget_use| budget_use.used > 0 && budget_use.used >= budget_use.budget);
    let ending = out_of_budget(cluster, limits, policy_usage).iter().filter(|pod| pod.at <= now).count();
    let cause = match spent {
        Some(BudgetUse { account, tres, budget, used, .. }) => {
            let whose = pool_name(limits, &account);
            let used = minutes(tres, used);
            let budget = minutes(tres, budget);
            format!("{whose} has already used {used} {tres}-minutes, and the budget is {budget}")
        }
        None => {
            if ending == 0 {
                return Vec::new();
            }
            "all of the budget is used or promised".into()
        }
    };
    let effect = if limits.evicts_when_spent {
        format!("Evict will end {ending} pod(s) now")
    } else {
        "running pods may finish".into()
    };
    vec![format!("{cause}; {effect}")]
}

/// A few words for the policy's `Ready` condition, if a budget is spent.
pub fn summary(cluster: &Cluster, usage: &Usage, policy: &Policy) -> Option<String> {
    let limits = policy.limits()?;
    let policy_usage = usage.by_policy.get(&policy.name)?;
    let mut spent =
        budget_uses(cluster, limits, policy_usage).filter(|budget_use| budget_use.used >= budget_use.budget);
    let first = spent.next()?;
    // Everybody with the view role can read this, so it names no user.
    let whose = match limits.per {
        Per::Policy => String::new(),

        Per::Namespace => {
            let others = spent.map(|budget_use| budget_use.account.namespace);
            format!(" for {}", listed([first.account.namespace].into_iter().chain(others)))
        }
        Per::User => {
            let others = spent.filter(|budget_use| budget_use.tres == first.tres).count();
            format!(" for {} user(s)", 1 + others)
        }
    };
    Some(format!("the {} budget is spent{whose}{}", first.tres, until_reset(policy_usage)))
}
