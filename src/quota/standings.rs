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
fn policy(cluster: &Cluster) -> Option<&Policy> {
    cluster.policies().find(|policy| policy.fair_share().is_some())
}

/// The decayed usage so far.
pub fn of_past(cluster: &Cluster, usage: &Usage) -> Standings {
    let mut standings = Standings::default();
    let Some(policy) = policy(cluster) else { return standings };
    let shards = usage.by_policy.get(&policy.name).into_iter().flat_map(|usage| usage.shards.values());
    for (namespace, by_user) in shards.flat_map(|shard| &shard.decayed).flat_map(|decayed| &decayed.used) {
        for (user, &used) in by_user {
            add(&mut standings, policy, &Account::new(namespace, user), used);
        }
    }
    standings
}

/// The same, with what the pods that run or have their turn may still use.
pub fn expected(cluster: &Cluster, usage: &Usage, now: Time) -> Standings {
    let mut standings = of_past(cluster, usage);
    let Some(policy) = policy(cluster) else { return standings };
    let Some(policy_usage) = usage.by_policy.get(&policy.name) else { return standings };
    for held in policy_usage.held() {
        let rest = held.runs.iter().map(|run| run.gone_by.map_or(NEVER, |end| end - now));
        add(&mut standings, policy, &held.account, to_come(policy, held.rate, rest));
    }
    for pod in cluster.plans.iter().filter(|plan| plan.is_turn()).flat_map(|turn| turn.pods()) {
        add_start(&mut standings, cluster, pod);
    }
    standings
}

/// Counts a pod that has been given a node.
pub fn add_start(standings: &mut Standings, cluster: &Cluster, pod: &Pod) {
    let policy = cluster.policies_for(pod).find(|(_, rules)| rules.fair_share.is_some());
    let node_info = pod.node.as_ref().and_then(|node| cluster.node_info(node));
    if let Some(((policy, _), node_info)) = policy.zip(node_info) {
        let rate = rate::of(cluster, pod, &node_info.node, policy.limits());
        add(standings, policy, &pod.account(), to_come(policy, &rate, [pod.stay()].into_iter()));
    }
}

/// The TRES-seconds of pods that have this rate, and may each run for so long. None counts for more than a half-life.
fn to_come(policy: &Policy, rate: &Rate, rests: impl Iterator<Item = Seconds>) -> f64 {
    let Some(Decay { tres, half_life }) = Decay::of(policy) else { return 0.0 };
    let counted = |rest: Seconds| if rest == NEVER { WITHOUT_LIMIT } else { rest.max(0) };
    let seconds: f64 = rests.map(|rest| counted(rest).min(half_life.unwrap_or(NEVER)) as f64).sum();
    seconds * rate.get(&tres).copied().unwrap_or(0) as f64 / 10f64.powi(tres::decimals(&tres.name))
}

fn add(standings: &mut Standings, policy: &Policy, account: &Account, used: f64) {
    let shares = policy.fair_share().map_or(1, |fair_share| fair_share.share_of(&account.namespace));
    let standing = standings.entry(account.namespace.clone()).or_default();
    standing.per_share = standing.per_share.saturating_add((used * 1000.0 / shares as f64) as u64);
    let by_user = standing.users.entry(account.user.clone()).or_default();
    *by_user = by_user.saturating_add((used * 1000.0) as u64);
}
