//! How much of each budget a pool has used in the present period.

use std::collections::BTreeMap;

use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::Name;
use crate::parse::time::{MINUTE, Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::budget::Budget;
use crate::quota::usage::PolicyUsage;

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
    pub(super) unfunded_rate: i128,
}

impl BudgetUse<'_> {
    pub fn is_nearly_spent(&self) -> bool {
        self.used > 0 && self.is_90_percent(self.used)
    }

    fn is_90_percent(&self, amount: i128) -> bool {
        amount.saturating_mul(10) >= self.budget * 9
    }

    /// What is neither used nor promised.
    pub fn left(&self) -> i128 {
        self.left
    }

    /// When pods without a time limit will have used all that is not promised. Returns `None` if there are no
    /// such pods, or if it is too early to announce (see [`NOTICE`]).
    pub(super) fn runs_out_at(&self, now: Time) -> Option<Time> {
        let seconds_left = Seconds::try_from(self.left.checked_div(self.unfunded_rate)?).ok()?;
        let is_near = seconds_left <= NOTICE || self.is_90_percent(self.used + self.promised);
        is_near.then_some(now.saturating_add(seconds_left))
    }
}

/// The budgets of each user's pool with `per: User`, and otherwise the budgets as each namespace sees them. A pool
/// with a damaged shard is left out.
pub fn budget_uses<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    policy_usage: &'a PolicyUsage,
) -> impl Iterator<Item = BudgetUse<'a>> {
    let best_accounts = policy_usage.best_accounts(limits);
    // A policy can have very many pools, and without a budget there is no need to walk them.
    let pools = if limits.budgets.is_empty() { Default::default() } else { policy_usage.by_pool.keys() };
    let accounts = pools.filter_map(move |pool| account_for(pool, limits.per, &best_accounts));
    let undamaged = accounts.filter(|account| policy_usage.damage_in(&limits.per.pool(account)).is_none());
    undamaged.flat_map(move |account| budget_uses_of(cluster, limits, policy_usage, account))
}

/// The account that stands for a pool in [`budget_uses`], or `None` if that lists no pools of this kind.
fn account_for(pool: &PoolId, per: Per, best_accounts: &BTreeMap<&Name, Account>) -> Option<Account> {
    match (pool, per) {
        (PoolId::User(user), Per::User) => {
            Some(best_accounts.get(user).cloned().unwrap_or_else(|| Account::new("", user)))
        }
        (PoolId::Unknown(namespace), Per::User)
        | (PoolId::Namespace(namespace), Per::Policy | Per::Namespace) => Some(Account::new(namespace, "")),
        _ => None,
    }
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
        let present = Budget::new(cluster, limits, policy_usage, &account, entry, now).present();

        BudgetUse {
            account: account.clone(),
            tres,
            budget: present.size,
            left: present.left,
            used: pool_usage.map_or(0, |pool| pool.used.get(cluster, tres)),
            promised: pool_usage.map_or(0, |pool| pool.promised.get(cluster, tres)),
            unfunded_rate: pool_usage.map_or(0, |pool| pool.unfunded.get(cluster, tres)),
        }
    })
}
