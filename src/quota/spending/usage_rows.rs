//! The rows of a policy's `status.usage`, one for each namespace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::budget_use::budget_uses_of;
use crate::api::policy::{MAX_USAGE_ROWS, NamespaceUsage};
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::parse::tres::{BILLING, Tres};
use crate::quota::borrowing::is_borrowed_part;
use crate::quota::exceeded::{amount, minutes};
use crate::quota::rate::Sums;
use crate::quota::usage::{PolicyUsage, PoolUsage};

/// The rows in the order of their namespaces. If there are too many, the namespaces that have used the most are kept.
pub fn usage_rows(cluster: &Cluster, limits: &Limits, policy_usage: &PolicyUsage) -> Vec<NamespaceUsage> {
    let mut by_namespace: Vec<_> = policy_usage.namespaces().collect();
    if by_namespace.len() > MAX_USAGE_ROWS {
        let main = pooled_tres(limits).next().cloned().unwrap_or(Tres::new(BILLING, None));
        by_namespace.sort_by_cached_key(|(_, pool_usage)| Reverse(pool_usage.used.get(cluster, &main)));
        by_namespace.truncate(MAX_USAGE_ROWS);
        by_namespace.sort_by_key(|(namespace, _)| *namespace);
    }
    by_namespace
        .into_iter()
        .map(|(namespace, pool_usage)| row(cluster, limits, policy_usage, namespace, pool_usage))
        .collect()
}

/// Each TRES that has a budget, and then each that has a limit of `grpTres`.
fn pooled_tres(limits: &Limits) -> impl Iterator<Item = &Tres> {
    let budgeted = limits.budgets.iter().map(|(tres, _)| tres);
    budgeted.chain(limits.at_once.iter().map(|(tres, _)| tres))
}

fn row(
    cluster: &Cluster,
    limits: &Limits,
    policy_usage: &PolicyUsage,
    namespace: &Name,
    pool_usage: &PoolUsage,
) -> NamespaceUsage {
    let mut promised_mins = BTreeMap::new();
    let mut left_mins = BTreeMap::new();
    for budget_use in budget_uses_of(cluster, limits, policy_usage, Account::new(namespace, "")) {
        let tres = budget_use.tres;
        promised_mins.insert(tres.to_string(), minutes(tres, pool_usage.promised.get(cluster, tres)));
        // With a budget for each user, there is no single amount that a namespace has left.
        if limits.per != Per::User {
            left_mins.insert(tres.to_string(), minutes(tres, budget_use.left()));
        }
    }
    NamespaceUsage {
        namespace: namespace.to_string(),
        tres_mins: show_sums(cluster, limits, &pool_usage.used, minutes),
        running: show_sums(cluster, limits, &pool_usage.running, amount),
        promised_mins,
        left_mins,
    }
}

/// Shows every untyped TRES that is in the sums, and every TRES that is in `grpTres` or `grpTresMins`.
fn show_sums(
    cluster: &Cluster,
    limits: &Limits,
    sums: &Sums,
    show: fn(&Tres, i128) -> String,
) -> BTreeMap<String, String> {
    let untyped =
        sums.0.keys().filter(|tres| tres.kind.is_none() && (tres.name != BILLING || limits.has_weights()));
    let shown = untyped.filter(|tres| !is_borrowed_part(tres)).chain(pooled_tres(limits));
    shown.map(|tres| (tres.to_string(), show(tres, sums.get(cluster, tres)))).collect()
}
