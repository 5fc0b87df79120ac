//! The usage by which fair share orders the queue.
//!
//! A pod counts from its turn on for all the time that it may still run. So when many GPUs come free at once, they
//! do not all go to whoever had used the least.

use super::decay::Decay;
use super::rate::{self, Rate};
use super::usage::Usage;
use crate::model::cluster::Cluster;
use crate::model::cluster::standings::Standings;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::parse::time::{HOUR, NEVER, Seconds, Time};
use crate::parse::tres;

/// A pod with no time limit is always expected to run for this much longer.
const WITHOUT_LIMIT: Seconds = HOUR;

/// The cluster's one policy with fair share.
fn fair_share_policy(cluster: &Cluster) -> Option<&Policy> {
    cluster.policies().find(|policy| policy.fair_share().is_some())
}

/// The decayed usage so far.
pub fn of_past(cluster: &Cluster, usage: &Usage) -> Standings {
    let mut standings = Standings::default();
    let Some(policy) = fair_share_policy(cluster) else { return standings };
    let Some(policy_usage) = usage.by_policy.get(&policy.name) else { return standings };
    let decayed = policy_usage.shards.values().filter_map(|shard| shard.decayed.as_ref());
    for (namespace, by_user) in decayed.flat_map(|decayed| &decayed.used) {
        for (user, &used) in by_user {
            add(&mut standings, policy, &Account::new(namespace, user), used);
        }
    }
    standings
}

/// The decayed usage so far, plus what the pods that run or have their turn may still use.
pub fn expected(cluster: &Cluster, usage: &Usage, now: Time) -> Standings {
    let mut standings = of_past(cluster, usage);
    let Some(policy) = fair_share_policy(cluster) else { return standings };
    let Some(policy_usage) = usage.by_policy.get(&policy.name) else { return standings };
    for held in policy_usage.held() {
        let times_left = held.runs.iter().map(|run| run.gone_by.map_or(NEVER, |end| end - now));
        add(&mut standings, policy, &held.account, expected_use(policy, held.rate, times_left));
    }
    for pod in cluster.plans.iter().filter(|plan| plan.is_turn()).flat_map(|turn| turn.pods()) {
        add_start(&mut standings, cluster, pod);
    }
    standings
}

/// Counts a pod that has been given a node.
pub fn add_start(standings: &mut Standings, cluster: &Cluster, pod: &Pod) {
    let Some((policy, _)) = cluster.policies_for(pod).find(|(_, rules)| rules.fair_share.is_some()) else {
        return;
    };
    let Some(node_info) = pod.node.as_ref().and_then(|node| cluster.node_info(node)) else { return };
    let rate = rate::of(cluster, pod, &node_info.node, policy.limits());
    add(standings, policy, &pod.account(), expected_use(policy, &rate, [pod.stay()].into_iter()));
}

/// The TRES-seconds that pods with this rate may still use, given the time that each has left. No pod counts for more
/// than a half-life.
fn expected_use(policy: &Policy, rate: &Rate, times_left: impl Iterator<Item = Seconds>) -> f64 {
    let Some(Decay { tres, half_life }) = Decay::of(policy) else { return 0.0 };
    let counted = |time_left: Seconds| {
        let expected = if time_left == NEVER { WITHOUT_LIMIT } else { time_left.max(0) };
        expected.min(half_life.unwrap_or(NEVER)) as f64
    };
    let seconds: f64 = times_left.map(counted).sum();
    let amount = rate.get(&tres).copied().unwrap_or(0);
    seconds * amount as f64 / 10f64.powi(tres::decimals(&tres.name))
}

/// Adds TRES-seconds to the standings of a namespace and its user, which are kept in thousandths.
fn add(standings: &mut Standings, policy: &Policy, account: &Account, used: f64) {
    let shares = policy.fair_share().map_or(1, |fair_share| fair_share.share_of(&account.namespace));
    let standing = standings.entry(account.namespace.clone()).or_default();
    standing.per_share = standing.per_share.saturating_add((used * 1000.0 / shares as f64) as u64);
    let by_user = standing.users.entry(account.user.clone()).or_default();
    *by_user = by_user.saturating_add((used * 1000.0) as u64);
}
