//! What waiting pods would take of their pools, and which of them autoscalers see. A pod is *shown* to autoscalers
//! when it is not behind our scheduling gate.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{booked, rate};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Need, PlannedPod};
use crate::model::pod::Pod;
use crate::model::policy::pools::PoolKey;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Seconds, Time};

/// A pod is stored within milliseconds of its admission, or else a later step has most likely refused it.
pub const STORED_WITHIN: Seconds = 5;
/// Cluster Autoscaler gives up on a node that has not come after this long.
pub const PROVISIONING: Seconds = 15 * MINUTE;

/// What the pod would take of each of its pools. If it has no node, that is the least that it would take on any.
pub fn needs(cluster: &Cluster, pod: &Pod, now: Time) -> Vec<Need> {
    let node = pod.node.as_ref().and_then(|node| cluster.node_info(node)).map(|node_info| &*node_info.node);
    let mut needs = Vec::new();
    for (policy, _) in cluster.policies_for(pod) {
        let Some(limits) = policy.limits().filter(|limits| limits.is_pooled()) else { continue };
        let amount = |tres| i128::from(rate::amount_of(cluster, limits, tres, pod, node));
        let is_paid_for = booked::pays_for(cluster, pod, &policy.name, now);
        let budgeted = |tres| if is_paid_for { 0 } else { amount(tres) };
        needs.push(Need {
            pool: PoolKey { policy: policy.name.clone(), id: limits.pool_of(pod) },
            at_once: limits.at_once.iter().map(|(tres, _)| amount(tres)).collect(),
            budgeted: limits.budgets.iter().map(|(tres, _)| budgeted(tres)).collect(),
            limit: pod.limit,
            stay: pod.stay(),
        });
    }
    needs
}

/// The record of the room for a pod that has been given a node, and would start at `start`.
pub fn planned(cluster: &Cluster, mut placed: Pod, start: Time) -> PlannedPod {
    let needs = needs(cluster, &placed, start);
    // Its time limit has not begun to run, so it counts from whenever its plan begins.
    placed.bound = None;
    placed.started = None;
    let stakes = match &placed.node {
        Some(node) if placed.inside.is_none() && placed.governed => {
            cluster.stakes_on(&placed, node, start).collect()
        }
        _ => Vec::new(),
    };
    PlannedPod { pod: Arc::new(placed), needs, stakes }
}

/// A waiting pod that is not behind our gate.
#[derive(Clone, Debug)]
pub struct Shown {
    pub pod: Arc<Pod>,
    pub need: Need,
    /// Until this time, an autoscaler may be adding a node for the pod.
    pub awaits_node_until: Time,
}

/// The shown pods of each pool. Each is keyed by its UID, or by the nonce of its admission until it is stored.
#[derive(Clone, Debug, Default)]
pub struct ShownPods {
    by_pool: HashMap<PoolKey, BTreeMap<Name, Shown>>,
    /// The pools of each pod, by its key.
    pools: HashMap<Name, Vec<PoolKey>>,
}

impl ShownPods {
    pub fn in_pool(&self, pool: &PoolKey) -> Option<&BTreeMap<Name, Shown>> {
        self.by_pool.get(pool)
    }

    /// When the autoscalers' time to add a node for this pod is up.
    pub fn awaits_node_until(&self, key: &str) -> Option<Time> {
        let any_pool = self.pools.get(key)?.first()?;
        let shown = self.in_pool(any_pool)?.get(key)?;
        Some(shown.awaits_node_until)
    }

    pub fn insert(&mut self, key: &Name, pod: &Arc<Pod>, needs: Vec<Need>, awaits_node_until: Time) {
        self.remove(key);
        for need in needs {
            self.pools.entry(key.clone()).or_default().push(need.pool.clone());
            let of_pool = self.by_pool.entry(need.pool.clone()).or_default();
            of_pool.insert(key.clone(), Shown { pod: pod.clone(), need, awaits_node_until });
        }
    }

    /// Returns the pools that the pod was shown in.
    pub fn remove(&mut self, key: &str) -> Vec<PoolKey> {
        let pools = self.pools.remove(key).unwrap_or_default();
        for pool in &pools {
            let Some(of_pool) = self.by_pool.get_mut(pool) else { continue };
            let removed = of_pool.remove(key);
            if removed.is_some() && of_pool.is_empty() {
                self.by_pool.remove(pool);
            }
        }
        pools
    }
}
