//! The limits that one user has in one namespace, and how much of them is left.

use serde::{Deserialize, Serialize};

use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::time::{NEVER, Time};
use crate::parse::tres::{self, Tres};
use crate::parse::{Name, duration};
use crate::quota::decay::Decay;
use crate::quota::exceeded::{amount, minutes};
use crate::quota::ledger::{self, shard_of};
use crate::quota::rate::count_in;
use crate::quota::spending;
use crate::quota::standings;
use crate::quota::usage::{PolicyUsage, Usage};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    pub limits: Vec<LimitRow>,
    pub fair_share: Option<Standing>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LimitRow {
    pub policy: Name,
    /// How a pod comes under the policy, unless every pod of the namespace does.
    pub only_for: Option<String>,
    pub per: Option<Per>,
    /// The name of the limit's field.
    pub field: Name,
    pub tres: Option<Tres>,
    pub limit: String,
    /// By the whole pool.
    pub used: Option<String>,
    pub used_by_caller: Option<String>,
    pub promised: Option<String>,
    pub left: Option<String>,
    pub next_reset: Option<Time>,
}

/// Usage is decayed, and in TRES-minutes. Rank 1 goes first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    pub policy: Name,
    pub tres: Tres,
    pub shares: i64,
    pub usage: String,
    pub rank: usize,
    pub callers_usage: String,
    pub callers_rank: usize,
}

pub fn of(cluster: &Cluster, usage: &Usage, account: &Account) -> Result<Budget, String> {
    let labels = cluster.namespaces.get(&account.namespace).ok_or("there is no such namespace")?;
    let mut budget = Budget::default();
    for (policy, limits, policy_usage) in usage.with_limits(cluster) {
        let is_selected =
            policy.pods.as_ref().is_some_and(|rules| rules.selects_namespace(&account.namespace, labels));
        if !is_selected || cluster.settings.exempts(&account.namespace) {
            continue;
        }
        if let Some(damage) = policy_usage.damage_in(&limits.per.pool(account)) {
            return Err(format!("the usage of GresPolicy {} is not known: {damage}", policy.name));
        }
        budget.limits.extend(rows(cluster, policy, limits, policy_usage, account));
        budget.fair_share = budget.fair_share.or_else(|| standing(cluster, usage, policy, account));
    }
    Ok(budget)
}

fn rows(
    cluster: &Cluster,
    policy: &Policy,
    limits: &Limits,
    usage: &PolicyUsage,
    account: &Account,
) -> Vec<LimitRow> {
    let key = if policy.nodes.is_some() { "partition" } else { "qos" };
    let only_for = policy.pods.as_ref().and_then(|rules| match (rules.is_default, rules.opt_in) {
        _ if !rules.within.is_empty() => Some(rules.within.join(",")),
        (true, _) => Some(format!("{key}={} (default)", policy.name)),
        (false, true) => Some(format!("{key}={}", policy.name)),
        (false, false) => (!rules.selector.is_empty()).then(|| "some labels".into()),
    });
    let row = |field: &str, tres: Option<&Tres>, limit| LimitRow {
        policy: policy.name.clone(),
        only_for: only_for.clone(),
        field: field.into(),
        tres: tres.cloned(),
        limit,
        ..LimitRow::default()
    };
    let (pool, own) = (limits.per.pool(account), Per::User.pool(account));
    let is_own = |namespace: &Name, user: &Name| pool.has(namespace, user) && own.has(namespace, user);
    let shards = || usage.shards.values().filter(|shard| is_in(&pool, shard.shard));
    let mut rows = Vec::new();
    for (tres, limit) in &limits.at_once {
        let held = usage.by_pool.get(&pool).map_or(0, |sums| sums.running.get(cluster, tres));
        let groups = shards()
            .flat_map(|shard| ledger::groups(&shard.running))
            .filter(|(namespace, group)| is_own(namespace, &group.user));
        let own = groups
            .map(|(_, group)| count_in(cluster, &group.rate, tres) * group.held().count() as i128)
            .sum();
        rows.push(LimitRow {
            per: Some(limits.per),
            used: Some(amount(tres, held)),
            used_by_caller: Some(amount(tres, own)),
            left: Some(amount(tres, i128::from(*limit) - held)),
            ..row("grpTres", Some(tres), tres::show(&tres.name, *limit))
        });
    }
    for budget in spending::budget_uses_of(cluster, limits, usage, account.clone()) {
        let (tres, accounts) = (budget.tres, shards().flat_map(|shard| shard.period.by_user.iter()));
        let own = accounts
            .filter(|(namespace, user, _)| is_own(namespace, user))
            .map(|(_, _, sums)| sums.get(cluster, tres))
            .sum();
        rows.push(LimitRow {
            per: Some(limits.per),
            used: Some(minutes(tres, budget.used)),
            used_by_caller: Some(minutes(tres, own)),
            promised: Some(minutes(tres, budget.promised)),
            left: Some(minutes(tres, budget.left())),
            next_reset: Some(usage.horizon.reset).filter(|&reset| reset != NEVER),
            ..row("grpTresMins", Some(tres), minutes(tres, budget.budget))
        });
    }
    rows.extend(
        limits
            .per_pod
            .iter()
            .map(|(tres, most)| row("maxTresPerPod", Some(tres), tres::show(&tres.name, *most))),
    );
    rows.extend((limits.max_wall != NEVER).then(|| row("maxWall", None, duration::show(limits.max_wall))));
    rows
}

fn is_in(pool: &PoolId, shard: usize) -> bool {
    pool.namespace().is_none_or(|namespace| shard_of(namespace) == shard)
}

fn standing(cluster: &Cluster, usage: &Usage, policy: &Policy, account: &Account) -> Option<Standing> {
    let (shares, tres) = (policy.fair_share()?.share_of(&account.namespace), Decay::of(policy)?.tres);
    let standings = standings::of_past(cluster, usage);
    let own = standings.get(&account.namespace).cloned().unwrap_or_default();
    let callers = own.users.get(&account.user).copied().unwrap_or(0);
    let show = |thousandths: u64| minutes(&Tres::new(tres::BILLING, None), thousandths.into());
    Some(Standing {
        policy: policy.name.clone(),
        tres,
        shares,
        usage: show(own.users.values().fold(0, |sum, &used| sum.saturating_add(used))),
        rank: 1 + standings.values().filter(|other| other.per_share < own.per_share).count(),
        callers_usage: show(callers),
        callers_rank: 1 + own.users.values().filter(|&&other| other < callers).count(),
    })
}
