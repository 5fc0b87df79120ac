//! Checks one pod against the limits of its policies: before it starts, or when it is resized.

use super::applied_limit::{AppliedLimit, Request, applied_limits};
use super::pool::Pools;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::parse::time::{NEVER, Time};
use crate::quota::exceeded::{Exceeded, Kind};
use crate::quota::usage::Usage;
use crate::quota::{planned_run, rate};

/// The result of checking a pod's limits before its node is known.
pub struct QuotaCheck<'a> {
    cluster: &'a Cluster,
    /// The limits of which the pod's use depends on its node. [`Self::check_on`] checks them again.
    node_dependent: Vec<AppliedLimit<'a>>,
    is_pooled: bool,
}

impl<'a> QuotaCheck<'a> {
    /// Checks the pod against the limits of these policies. With [`Pools::Ignored`], it refuses only a pod
    /// that could never fit.
    pub fn new(
        cluster: &'a Cluster,
        pod: &Pod,
        policies: &[&'a Policy],
        pools: Pools<'a>,
        start: Time,
    ) -> Result<Self, Box<Exceeded>> {
        let mut quota_check = Self { cluster, node_dependent: Vec::new(), is_pooled: false };
        let mut refusals = Vec::new();
        for &policy in policies {
            let Some(limits) = policy.limits() else { continue };
            if pod.limit > limits.max_wall {
                let policy = policy.name.clone();
                return Err(Box::new(Exceeded::Wall { policy, limit: limits.max_wall, asked: pod.limit }));
            }
            quota_check.is_pooled |= limits.is_pooled();
            for limit in applied_limits(cluster, policy, limits, pod, pools, start)? {
                if let Err(exceeded) = limit.check_pod(cluster, pod, None) {
                    refusals.push(exceeded);
                }
                if rate::depends_on_node(cluster, limit.tres, pod) {
                    quota_check.node_dependent.push(limit);
                }
            }
        }
        match longest_lasting(refusals) {
            Some(exceeded) => Err(exceeded),
            None => Ok(quota_check),
        }
    }

    pub fn check_on(&self, pod: &Pod, node: &Node) -> Result<(), Box<Exceeded>> {
        for limit in &self.node_dependent {
            limit.check_pod(self.cluster, pod, Some(node))?;
        }
        Ok(())
    }

    pub fn depends_on_node(&self) -> bool {
        !self.node_dependent.is_empty()
    }

    pub fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    /// Checks the resize of a running pod. What grows must stay within the pod's limits for the rest of its
    /// run.
    pub fn for_growth(
        cluster: &Cluster,
        usage: &Usage,
        old: &Pod,
        new: &Pod,
        node: &Node,
        now: Time,
    ) -> Result<(), Box<Exceeded>> {
        let named_at_binding = new.charge.iter().flat_map(|charge| &charge.policies);
        let charged_to = named_at_binding.filter_map(|name| cluster.policy(name));
        let selecting = cluster.policies_for(new).map(|(policy, _)| policy);
        let time_left = planned_run::funded_until(new, now).map_or(NEVER, |until| (until - now).max(0));
        for policy in charged_to.chain(selecting) {
            let Some(limits) = policy.limits() else { continue };
            for limit in applied_limits(cluster, policy, limits, new, Pools::Running(usage), now)? {
                let before = rate::amount_of(cluster, limits, limit.tres, old, Some(node));
                let after = rate::amount_of(cluster, limits, limit.tres, new, Some(node));
                if after > before && !limit.is_whole_budget() {
                    limit.check(&[Request { amount: after.into(), time_limit: time_left }])?;
                }
            }
        }
        Ok(())
    }
}

/// Why a limit refuses a pod, from the cause that lasts longest to the cause that passes soonest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// The end of no other pod would help.
    RegardlessOfOthers,
    BudgetSpent,
    PoolFull,
    BudgetKeptForPodsAhead,
    RoomKeptForPodsAhead,
}

impl Cause {
    fn of(exceeded: &Exceeded) -> Self {
        let Exceeded::Amount { rest: Some(_), kind, .. } = exceeded else { return Self::RegardlessOfOthers };
        match (kind, exceeded.is_behind()) {
            (Kind::Budget, false) => Self::BudgetSpent,
            (Kind::Budget, true) => Self::BudgetKeptForPodsAhead,
            (_, false) => Self::PoolFull,
            (_, true) => Self::RoomKeptForPodsAhead,
        }
    }
}

/// Of several limits that refuse a pod, the limit that would block it longest.
pub(super) fn longest_lasting(refusals: impl IntoIterator<Item = Box<Exceeded>>) -> Option<Box<Exceeded>> {
    refusals.into_iter().min_by_key(|exceeded| Cause::of(exceeded))
}
