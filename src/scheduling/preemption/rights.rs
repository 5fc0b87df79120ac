//! The grounds on which a waiting workload may evict.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::entitlement::Entitlement;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::gpu_count;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::Pod;
use crate::model::teams::stake::Stake;
use crate::model::teams::tree::{ROOT, TeamId};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::fit::role::attracts;

/// Whom a workload may evict because of its priority.
#[derive(Clone, Copy, PartialEq)]
pub enum ByPriority {
    Nobody,
    /// Pods of lower priority, but no other reservation's owners, and no pods that a guarantee or `minRuntime` protects.
    Lower,
    /// The same for a pod that we do not govern, from which neither a guarantee nor `minRuntime` protects.
    ForSystem,
    /// Every pod of lower priority.
    ForCriticalSystem,
}

#[derive(Clone)]
pub struct Rights {
    /// The workload's pod of the lowest priority.
    pub pod: Arc<Pod>,
    pub by_priority: ByPriority,
    pub entitlements: Vec<Entitlement>,
    /// Whether its pods without GPUs may reclaim too. No guarantee counts them, so they must not outnumber the others.
    pub launchers_reclaim: bool,
}

impl Rights {
    /// The rights of the workload whose pod of the lowest priority this is.
    pub fn of(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> Self {
        let constraints = pod.constraints();
        // Other schedulers preempt for their own pods.
        let by_priority =
            if constraints.may_preempt && constraints.ours { ByPriority::Lower } else { ByPriority::Nobody };
        let may_reclaim = constraints.ours && !constraints.is_vacancy;
        let entitlements = if may_reclaim { cluster.entitlements(pod, now) } else { Vec::new() };
        Self { pod: pod.clone(), by_priority, entitlements, launchers_reclaim: false }
    }

    /// A quick test of whether the workload could have victims, if no pod has a priority below `lowest`.
    pub fn may_evict(&self, cluster: &Cluster, lowest: i32) -> bool {
        let constraints = self.pod.constraints();
        let named = constraints.reservation.as_ref().and_then(|name| cluster.reservation(name));
        let magnets = cluster.magnetic().filter(|entry| entry.reservation.draws(&self.pod));
        let mut joinable = named.into_iter().chain(magnets);
        (self.by_priority != ByPriority::Nobody && self.pod.priority > lowest)
            || !self.entitlements.is_empty()
            || (!constraints.is_vacancy && joinable.any(|entry| entry.reservation.max_start_delay.is_some()))
    }

    /// Whether the node has a pod that the workload might evict.
    pub fn has_victim_on(&self, cluster: &Cluster, node_info: &NodeInfo, now: Time) -> bool {
        let takes_back = !self.entitlements.is_empty() || self.lender_on(node_info, now).is_some();
        cluster
            .timed_pods(node_info, now)
            .any(|timed| (takes_back && timed.is_borrower()) || self.outranks(&timed))
    }

    /// The reservation that the workload would run in on this node, if that lends its idle capacity.
    pub fn lender_on<'n>(&self, node_info: &'n NodeInfo, now: Time) -> Option<&'n Name> {
        let constraints = self.pod.constraints();
        let is_own = |hold: &&Hold| match &constraints.reservation {
            Some(name) => hold.reservation.name == *name && hold.is_open(now),
            None => attracts(hold, &self.pod, now),
        };
        let mut lending = node_info.holds().iter().filter(|hold| hold.reservation.max_start_delay.is_some());
        if constraints.is_vacancy { None } else { lending.find(is_own).map(|hold| &hold.reservation.name) }
    }

    /// The entitlement by which one of the workload's pods may reclaim on this node. A launcher that needs no stock may
    /// do so wherever its gang is entitled.
    pub fn entitlement_on(&self, cluster: &Cluster, pod: &Pod, node: &str) -> Option<&Entitlement> {
        let first = self.entitlements.first()?;
        match cluster.teams.stocks.on(node).iter().find(|(_, resource)| pod.amounts.has(resource)) {
            Some((stock, _)) => {
                self.entitlements.iter().find(|entitlement| entitlement.stake.stock == *stock)
            }
            None if self.launchers_reclaim && gpu_count(&pod.amounts) == 0 => Some(first),
            None => None,
        }
    }

    /// Whether the workload has a guarantee to reach, and this pod, which `ends` by itself then, stays too long for that.
    pub fn reclaims_from(&self, cluster: &Cluster, pod: &Pod, ends: Time) -> bool {
        let quota = self
            .entitlements
            .first()
            .and_then(|own| cluster.teams.tree.teams[own.stake.team()].quota.as_ref());
        quota.is_some_and(|quota| {
            pod.stay() > quota.reclaim_within && ends > self.pod.created.saturating_add(quota.reclaim_within)
        })
    }

    /// Whether a parent's guarantee has room for the workload beside this stake, which is one of its children's.
    pub fn shares_room_with(&self, cluster: &Cluster, stake: &Stake) -> bool {
        let sums = &cluster.teams.sums;
        let has_room = |own: &Stake, parent: TeamId| {
            let wanted = sums.held.get(parent, own.stock).all.saturating_add(own.amount);
            stake.path.contains(&parent) && wanted <= sums.by_stock[own.stock].guaranteed[parent]
        };
        let asked = self.entitlements.iter().map(|entitlement| &entitlement.stake);
        asked
            .filter(|own| own.stock == stake.stock)
            .any(|own| own.path[1..].iter().any(|&parent| parent != ROOT && has_room(own, parent)))
    }

    /// Whether priority allows this victim. An owner yields only to another owner of the same reservation.
    pub fn outranks(&self, victim: &TimedPod) -> bool {
        if victim.pod.priority >= self.pod.priority {
            return false;
        }
        let named = self.pod.constraints().reservation.as_deref();
        match self.by_priority {
            ByPriority::Nobody => false,
            ByPriority::Lower | ByPriority::ForSystem => {
                victim.owner_of.is_none() || named.is_some_and(|name| victim.is_in(name))
            }
            ByPriority::ForCriticalSystem => true,
        }
    }

    pub fn is_for_system(&self) -> bool {
        matches!(self.by_priority, ByPriority::ForSystem | ByPriority::ForCriticalSystem)
    }
}
