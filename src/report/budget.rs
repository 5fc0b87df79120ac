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
use crate::quota::ledger::{self, Shard, shard_of};
use crate::quota::rate::count_in;
use crate::quota::spending::{self, BudgetUse};
use crate::quota::standings;
use crate::quota::usage::{LimitedPolicy, PolicyUsage, Usage};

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
    /// What the whole pool uses.
    pub used: Option<String>,
    pub used_by_caller: Option<String>,
    pub promised: Option<String>,
    pub left: Option<String>,
    pub next_reset: Option<Time>,
}

/// Where a namespace and its user stand in fair share. Usage is decayed, and in TRES-minutes. Rank 1 goes first.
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
    for LimitedPolicy { policy, limits, policy_usage } in usage.with_limits(cluster) {
        let is_selected =
            policy.pods.as_ref().is_some_and(|rules| rules.selects_namespace(&account.namespace, labels));
        if !is_selected || cluster.settings.exempts(&account.namespace) {
            continue;
        }
        if let Some(damage) = policy_usage.damage_in(&limits.per.pool(account)) {
            return Err(format!("the usage of GresPolicy {} is not known: {damage}", policy.name));
        }
        let view = CallersView {
            cluster,
            policy,
            limits,
            usage: policy_usage,
            pool: limits.per.pool(account),
            own_pool: Per::User.pool(account),
        };
        budget.limits.extend(view.rows(account));
        if budget.fair_share.is_none() {
            budget.fair_share = standing(cluster, usage, policy, account);
        }
    }
    Ok(budget)
}

/// One policy's limits and usage, as they concern the user who asks.
struct CallersView<'a> {
    cluster: &'a Cluster,
    policy: &'a Policy,
    limits: &'a Limits,
    usage: &'a PolicyUsage,
    /// The pool whose limits the caller shares.
    pool: PoolId,
    /// The caller's own pods, in any namespace.
    own_pool: PoolId,
}

impl CallersView<'_> {
    fn rows(&self, account: &Account) -> Vec<LimitRow> {
        let mut rows = Vec::new();
        for (tres, limit) in &self.limits.at_once {
            rows.push(self.at_once_row(tres, *limit));
        }
        for budget_use in spending::budget_uses_of(self.cluster, self.limits, self.usage, account.clone()) {
            rows.push(self.budget_row(&budget_use));
        }
        for (tres, limit) in &self.limits.per_pod {
            rows.push(self.row_without_usage("maxTresPerPod", Some(tres), tres::show(&tres.name, *limit)));
        }
        if self.limits.max_wall != NEVER {
            rows.push(self.row_without_usage("maxWall", None, duration::show(self.limits.max_wall)));
        }
        rows
    }

    fn row_without_usage(&self, field: &str, tres: Option<&Tres>, limit: String) -> LimitRow {
        LimitRow {
            policy: self.policy.name.clone(),
            only_for: only_for(self.policy),
            field: field.into(),
            tres: tres.cloned(),
            limit,
            ..LimitRow::default()
        }
    }

    fn at_once_row(&self, tres: &Tres, limit: i64) -> LimitRow {
        let held = self.usage.by_pool.get(&self.pool).map_or(0, |sums| sums.running.get(self.cluster, tres));
        let mut held_by_caller = 0;
        for (namespace, group) in self.shards().flat_map(|shard| ledger::groups(&shard.running)) {
            if self.is_callers(namespace, &group.user) {
                held_by_caller += count_in(self.cluster, &group.rate, tres) * group.held().count() as i128;
            }
        }
        LimitRow {
            per: Some(self.limits.per),
            used: Some(amount(tres, held)),
            used_by_caller: Some(amount(tres, held_by_caller)),
            left: Some(amount(tres, i128::from(limit) - held)),
            ..self.row_without_usage("grpTres", Some(tres), tres::show(&tres.name, limit))
        }
    }

    fn budget_row(&self, budget_use: &BudgetUse) -> LimitRow {
        let tres = budget_use.tres;
        let accounts = self.shards().flat_map(|shard| shard.period.by_user.iter());
        let callers = accounts.filter(|row| self.is_callers(row.namespace, row.user));
        let used_by_caller = callers.map(|row| row.used.get(self.cluster, tres)).sum();
        let reset = self.usage.horizon.reset;
        LimitRow {
            per: Some(self.limits.per),
            used: Some(minutes(tres, budget_use.used)),
            used_by_caller: Some(minutes(tres, used_by_caller)),
            promised: Some(minutes(tres, budget_use.promised)),
            left: Some(minutes(tres, budget_use.left())),
            next_reset: if reset == NEVER { None } else { Some(reset) },
            ..self.row_without_usage("grpTresMins", Some(tres), minutes(tres, budget_use.budget))
        }
    }

    /// Whether an account is the caller's, and is in the pool.
    fn is_callers(&self, namespace: &str, user: &str) -> bool {
        self.pool.has(namespace, user) && self.own_pool.has(namespace, user)
    }

    /// The shards that can have usage of the pool.
    fn shards(&self) -> impl Iterator<Item = &Shard> {
        let only_shard = self.pool.namespace().map(|namespace| shard_of(namespace));
        self.usage.shards.values().filter(move |shard| only_shard.is_none_or(|only| only == shard.shard))
    }
}

/// The text of [`LimitRow::only_for`].
fn only_for(policy: &Policy) -> Option<String> {
    let rules = policy.pods.as_ref()?;
    let key = if policy.nodes.is_some() { "partition" } else { "qos" };
    if !rules.within.is_empty() {
        Some(rules.within.join(","))
    } else if rules.is_default {
        Some(format!("{key}={} (default)", policy.name))
    } else if rules.opt_in {
        Some(format!("{key}={}", policy.name))
    } else if !rules.selector.is_empty() {
        Some("some labels".into())
    } else {
        None
    }
}

fn standing(cluster: &Cluster, usage: &Usage, policy: &Policy, account: &Account) -> Option<Standing> {
    let shares = policy.fair_share()?.share_of(&account.namespace);
    let tres = Decay::of(policy)?.tres;
    let standings = standings::of_past(cluster, usage);
    let own = standings.get(&account.namespace).cloned().unwrap_or_default();
    let callers = own.users.get(&account.user).copied().unwrap_or(0);
    // Standings are in thousandths, as `billing` is, so they are printed in the same way.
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
