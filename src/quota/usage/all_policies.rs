//! The usage of every policy.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::policy_index::PolicyIndex;
use super::policy_usage::PolicyUsage;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolId;
use crate::parse::Name;
use crate::quota::borrowing::Borrowing;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Whether the usage is known. That is true only on the leader, once it has read the ledger.
    pub is_loaded: bool,
    /// The usage of each policy, by name. It is kept after the policy is deleted.
    pub by_policy: BTreeMap<Name, PolicyUsage>,
    pub index: PolicyIndex,
    /// What the rates count as borrowed.
    pub borrowing: Arc<Borrowing>,
}

pub struct LimitedPolicy<'a> {
    pub policy: &'a Policy,
    pub limits: &'a Limits,
    pub policy_usage: &'a PolicyUsage,
}

impl Usage {
    /// Why a policy's ledger cannot be relied on, if it cannot.
    pub fn trouble(&self, policy: &str) -> Option<String> {
        let policy_usage = self.by_policy.get(policy)?;
        policy_usage.trouble_in(&PoolId::All).cloned()
    }

    /// Whether we know when a policy's usage is reset.
    ///
    /// We do not if the policy was deleted before this replica became leader. Its ledger then stays as it
    /// is. If the policy is made again, the ledger catches up as it does after an outage.
    pub fn knows_periods_of(&self, cluster: &Cluster, policy: &str) -> bool {
        self.by_policy.contains_key(policy)
            || cluster.policy(policy).is_some_and(|policy| policy.limits().is_some())
    }

    /// Each policy that has limits, and an entry in `by_policy`. Its shards may still be damaged.
    pub fn with_limits<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = LimitedPolicy<'a>> {
        cluster.policies().filter_map(|policy| {
            let limits = policy.limits()?;
            Some(LimitedPolicy { policy, limits, policy_usage: self.by_policy.get(&policy.name)? })
        })
    }
}
