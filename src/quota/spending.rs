//! What happens as budgets run out: who is warned, which pods must leave, and what the status shows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budget::Budget;
use super::exceeded::{amount, minutes};
use super::rate::{Sums, is_counted};
use super::usage::{PolicyUsage, PoolUsage, Usage};
use super::{ledger, waiting};
use crate::api::policy::{MAX_USAGE_ROWS, NamespaceUsage};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId, PoolKey};
use crate::parse::time::{self, MINUTE, NEVER, Seconds, Time};
use crate::parse::tres::{BILLING, Tres};
use crate::parse::{Name, listed, quoted};

/// An eviction is announced this long ahead, or when 90% of the budget is used or promised, whichever is
/// first.
const NOTICE: Seconds = 10 * MINUTE;

/// One budget and its use in TRES-seconds, for the pool that an account is in and with that account's top-ups.
pub struct BudgetUse<'a> {
    pub account: Account,
    pub tres: &'a Tres,
    pub budget: i128,
    pub used: i128,
    /// What pods with a time limit may still use.
    pub promised: i128,
    left: i128,
    /// What pods without a time limit use each second.
    burn: i128,
}

impl BudgetUse<'_> {
    pub fn is_nearly_spent(&self) -> bool {
        self.used > 0 && self.used.saturating_mul(10) >= self.budget * 9
    }

    pub fn left(&self) -> i128 {
        self.left
    }

    /// When pods without a time limit will have used all that is not promised. Returns `None` if there are no
    /// such pods, or if it is too early to announce (see [`NOTICE`]).
    fn runs_out(&self, now: Time) -> Option<Time> {
        let taken = self.used + self.promised;
        let seconds = Seconds::try_from(self.left().checked_div(self.burn)?).ok()?;
        (seconds <= NOTICE || taken.saturating_mul(10) >= self.budget * 9)
            .then(|| now.saturating_add(seconds))
    }
}

/// The budgets of each user's pool, or else those of each namespace.
pub fn budget_uses<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    policy_usage: &'a PolicyUsage,
) -> impl Iterator<Item = BudgetUse<'a>> {
    let best = policy_usage.best_accounts(limits);
    let account = move |pool: &PoolId| match (pool, limits.per) {
        (PoolId::User(user), Per::User) => {
            Some(best.get(user).cloned().unwrap_or_else(|| Account::new("", user)))
        }
        (PoolId::Unknown(namespace), Per::User)
        | (PoolId::Namespace(namespace), Per::Policy | Per::Namespace) => Some(Account::new(namespace, "")),
        _ => None,
    };
    let accounts = policy_usage.by_pool.keys().take_while(|_| !limits.budgets.is_empty()).filter_map(account);
    let sound = accounts.filter(|account| policy_usage.damage_in(&limits.per.pool(account)).is_none());
    sound.flat_map(move |account| budget_uses_of(cluster, limits, policy_usage, account))
}

/// Each budget of the pool that one account is in.
pub fn budget_uses_of<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    policy_usage: &'a PolicyUsage,
    account: Account,
) -> impl Iterator<Item = BudgetUse<'a>> {
    let pool_usage = policy_usage.by_pool.get(&limits.per.pool(&account));
    limits.budgets.iter().map(move |entry @ (tres, _)| {
        let now = policy_usage.horizon.now;
        let present = Budget::new(cluster, limits, policy_usage, account.clone(), entry, now).present();
        let sum = |pick: fn(&PoolUsage) -> &Sums| {
            pool_usage.map_or(0, |pool_usage| pick(pool_usage).get(cluster, tres))
        };
        BudgetUse {
            account: account.clone(),
            tres,
            budget: present.size,
            left: present.left,
            used: sum(|pool_usage| &pool_usage.used),
            promised: sum(|pool_usage| &pool_usage.promised),
            burn: sum(|pool_usage| &pool_usage.unfunded),
        }
    })
}

/// Until when a plan's budgets are sure to fund it and the other plans, while pods without a time limit use them up.
pub fn funds_until(cluster: &Cluster, usage: &Usage, plan: &Plan, now: Time) -> Time {
    let Some(pod) = plan.pods().next() else { return NEVER };
    let mut until = NEVER;
    for (policy, _) in cluster.policies_for(pod) {
        let Some((limits, policy_usage)) = policy.limits().zip(usage.by_policy.get(&policy.name)) else {
            continue;
        };
        let uses = budget_uses_of(cluster, limits, policy_usage, pod.account()).enumerate();
        for (index, budget_use) in uses.filter(|(_, budget_use)| budget_use.burn > 0) {
            let pool = PoolKey { policy: policy.name.clone(), id: limits.pool_of(pod) };
            // A plan without a start does not record what it needs of its other pools.
            let mut needs = Vec::from_iter(plan.pods().flat_map(|pod| waiting::needs(cluster, pod, now)));
            let others = cluster.plans.in_pool(&pool).filter(|other| other.key != plan.key);
            needs.extend(others.flat_map(Plan::needs).cloned());
            needs.retain(|need| need.pool == pool && need.limit != NEVER);
            let kept: i128 = needs
                .iter()
                .filter_map(|need| Some(need.budgeted.get(index)? * i128::from(need.limit)))
                .sum();
            let lasts = Seconds::try_from((budget_use.left - kept).max(0) / budget_use.burn).unwrap_or(NEVER);
            until = until.min(now.saturating_add(lasts));
        }
    }
    until
}

/// A pod without a time limit whose budget will run out in this period.
pub struct OutOfBudget<'a> {
    pub pod: &'a Arc<Pod>,
    pub tres: &'a Tres,
    pub at: Time,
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
    let running = policy_usage.shards.values().flat_map(|shard| ledger::groups(&shard.running));
    let unfunded = running.filter(|(_, group)| group.pods.values().any(|run| run.is_unfunded()));
    let accounts: BTreeSet<_> =
        unfunded.map(|(namespace, group)| Account::new(namespace, &group.user)).collect();
    let sound =
        accounts.into_iter().filter(|account| policy_usage.damage_in(&limits.per.pool(account)).is_none());
    let mut ends = BTreeMap::<Account, Vec<(Time, &Tres)>>::new();
    for budget_use in sound.flat_map(|account| budget_uses_of(cluster, limits, policy_usage, account)) {
        if let Some(at) =
            budget_use.runs_out(policy_usage.horizon.now).filter(|&at| at < policy_usage.horizon.reset)
        {
            ends.entry(budget_use.account).or_default().push((at, budget_use.tres));
        }
    }
    if ends.is_empty() {
        return Vec::new();
    }
    let end_of = |pod: &'a Arc<Pod>| {
        let (ends, (rate, run)) = (ends.get(&pod.account())?, policy_usage.run_of(pod)?);
        if !run.is_unfunded() || pod.deletion_timestamp.is_some() {
            return None;
        }
        let uses = |tres: &Tres| rate.keys().any(|recorded| is_counted(cluster, tres, recorded));
        ends.iter().filter(|(_, tres)| uses(tres)).min().map(|&(at, tres)| OutOfBudget { pod, tres, at })
    };
    policy_usage.pods.values().filter_map(end_of).collect()
}

/// The message of the Event that says that a budget is nearly spent.
pub fn nearly_spent_message(limits: &Limits, policy_usage: &PolicyUsage, budget_use: &BudgetUse) -> String {
    // Many people can read the Events of the namespace `default`, where this one goes.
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
    let mut warnings = Vec::new();
    let Some(policy_usage) = usage.by_policy.get(&policy.name) else { return warnings };
    let spent = budget_uses(cluster, limits, policy_usage)
        .find(|budget_use| budget_use.used > 0 && budget_use.used >= budget_use.budget);
    let ending = out_of_budget(cluster, limits, policy_usage).iter().filter(|pod| pod.at <= now).count();
    let over = spent.map(|BudgetUse { account, tres, budget, used, .. }| {
        let whose = pool_name(limits, &account);
        format!(
            "{whose} has already used {} {tres}-minutes, and the budget is {}",
            minutes(tres, used),
            minutes(tres, budget)
        )
    });
    if over.is_some() || ending > 0 {
        let fate = if limits.evicts_when_spent {
            format!("Evict will end {ending} pod(s) now")
        } else {
            "running pods may finish".into()
        };
        warnings.push(format!("{}; {fate}", over.unwrap_or("all of the budget is used or promised".into())));
    }
    warnings
}

/// A few words for the policy's `Ready` condition, if a budget is spent.
pub fn summary(cluster: &Cluster, usage: &Usage, policy: &Policy) -> Option<String> {
    let (limits, policy_usage) = (policy.limits()?, usage.by_policy.get(&policy.name)?);
    let mut spent =
        budget_uses(cluster, limits, policy_usage).filter(|budget_use| budget_use.used >= budget_use.budget);
    let first = spent.next()?;
    // Everybody with the view role can read this, so it names no user.
    let whose = match limits.per {
        Per::Policy => String::new(),
        Per::Namespace => format!(
            " for {}",
            listed(
                [first.account.namespace]
                    .into_iter()
                    .chain(spent.map(|budget_use| budget_use.account.namespace))
            )
        ),
        Per::User => {
            format!(" for {} user(s)", 1 + spent.filter(|budget_use| budget_use.tres == first.tres).count())
        }
    };
    Some(format!("the {} budget is spent{whose}{}", first.tres, until_reset(policy_usage)))
}

/// The rows of a policy's `status.usage`. Each lists every untyped TRES that was used, and each typed one
/// that has a limit.
pub fn usage<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    policy_usage: &'a PolicyUsage,
) -> Vec<NamespaceUsage> {
    let limited: Vec<_> = limits
        .budgets
        .iter()
        .map(|(tres, _)| tres)
        .chain(limits.at_once.iter().map(|(tres, _)| tres))
        .collect();
    let row = |sums: &Sums, show: fn(&Tres, i128) -> String| {
        let recorded = sums
            .0
            .keys()
            .filter(|tres| tres.kind.is_none() && (tres.name != BILLING || limits.has_weights()));
        recorded
            .chain(limited.iter().copied())
            .map(|tres| (tres.to_string(), show(tres, sums.get(cluster, tres))))
            .collect()
    };
    let mut by_namespace: Vec<_> = policy_usage.namespaces().collect();
    if by_namespace.len() > MAX_USAGE_ROWS {
        let main = limited.first().map_or(Tres::new(BILLING, None), |&tres| tres.clone());
        by_namespace
            .sort_by_cached_key(|(_, pool_usage)| std::cmp::Reverse(pool_usage.used.get(cluster, &main)));
        by_namespace.truncate(MAX_USAGE_ROWS);
        by_namespace.sort_by_key(|(namespace, _)| *namespace);
    }
    let by_budget = |namespace: &'a Name, pick: &dyn Fn(&BudgetUse<'a>) -> i128| {
        let budget_uses = budget_uses_of(cluster, limits, policy_usage, Account::new(namespace, ""));
        budget_uses
            .map(|budget_use| (budget_use.tres.to_string(), minutes(budget_use.tres, pick(&budget_use))))
            .collect()
    };
    let usage = |(namespace, pool_usage): (&'a Name, &PoolUsage)| NamespaceUsage {
        namespace: namespace.to_string(),
        tres_mins: row(&pool_usage.used, minutes),
        running: row(&pool_usage.running, amount),
        promised_mins: by_budget(namespace, &|budget_use| pool_usage.promised.get(cluster, budget_use.tres)),
        left_mins: if limits.per == Per::User {
            BTreeMap::new()
        } else {
            by_budget(namespace, &BudgetUse::left)
        },
    };
    by_namespace.into_iter().map(usage).collect()
}
