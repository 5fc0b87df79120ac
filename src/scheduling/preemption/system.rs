//! Makes room for a pod that we do not govern. Its scheduler preempts by itself, but is refused if it chooses an
//! owner.

use std::sync::Arc;

use super::attempt::{Attempt, Patience, Request};
use super::candidates::Gathering;
use super::rights::{ByPriority, Rights};
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::{CRITICAL, Pod};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::check::Pools;
use crate::scheduling::evictions::Eviction;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::victims::PdbProtected;

/// A node on which pods were evicted for this pod before.
#[derive(Clone, Debug, PartialEq)]
pub struct Cleared {
    pub node: Name,
    /// The pod's [`Diagnosis::unseen`](crate::model::pod::diagnosis::Diagnosis::unseen) at that time.
    pub unseen: Option<u64>,
}

/// Who made a system pod's DaemonSet.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Administrator,
    Unknown,
}

/// Room for a system pod.
pub struct Clearing {
    /// The pod as it will be on its node.
    pub placed: Pod,
    /// Empty if enough pods are leaving already.
    pub evictions: Vec<Eviction>,
    /// When the pods in the way will be gone.
    pub until: Time,
}

/// A system pod that needs room.
pub struct SystemPod<'a> {
    pub cluster: &'a Cluster,
    pub pod: &'a Arc<Pod>,
    pub pdb_protected: &'a PdbProtected,
    pub now: Time,
}

impl SystemPod<'_> {
    /// Owners are evicted only for a system-critical pod, and only if evicting other pods would not be enough on any
    /// node.
    pub fn make_room(&self, author: Author, cleared: &[Cleared]) -> Option<Clearing> {
        let Self { cluster, pod, .. } = *self;
        let constraints = pod.constraints();
        let diagnosis = constraints.diagnosis;
        let nominated = constraints.nominated.as_ref().and_then(|node| cluster.node_info(node));
        // If the scheduler reports obstacles that we cannot see, only the node that it nominated is sure to suit.
        let mut node_infos: Vec<_> = if diagnosis.unseen.is_some()
            && let Some(node_info) = nominated
        {
            vec![node_info]
        } else {
            cluster.node_infos().filter(|node_info| constraints.affinity.allows(&node_info.node)).collect()
        };
        let needs_our_help = constraints.ours || node_infos.iter().any(|node_info| node_info.has_owners());
        let has_free_node =
            || diagnosis.unseen.is_none() && node_infos.iter().any(|node_info| !node_info.is_full_for(pod));
        if !diagnosis.lacks_room || diagnosis.is_beyond_preemption || !needs_our_help || has_free_node() {
            return None;
        }
        // If we cleared a node before and the pod did not start there, something that we cannot see keeps it off.
        let was_no_use = |node_info: &NodeInfo| {
            diagnosis.unseen.is_some()
                && cleared.contains(&Cleared { node: node_info.node.name.clone(), unseen: diagnosis.unseen })
        };
        node_infos.retain(|node_info| node_info.is_full_for(pod) && !was_no_use(node_info));
        if let Some(clearing) = self.clear_one_of(&node_infos, ByPriority::ForSystem) {
            return Some(clearing);
        }
        let is_trusted = author == Author::Administrator || cluster.settings.exempts(&pod.namespace);
        if !is_trusted || pod.priority < CRITICAL {
            return None;
        }
        self.clear_one_of(&node_infos, ByPriority::ForCriticalSystem)
    }

    fn clear_one_of(&self, node_infos: &[&NodeInfo], by_priority: ByPriority) -> Option<Clearing> {
        let Self { cluster, pod, pdb_protected, now } = *self;
        let rights =
            Rights { pod: pod.clone(), by_priority, entitlements: Vec::new(), launchers_reclaim: false };
        let gathering = Gathering { cluster, pdb_protected, doomed: Vec::new(), now };
        let candidates = gathering.on(node_infos.iter().copied(), rights);
        let pre_filter = &PreFilterState::with(cluster, pod, now, Pools::Ignored).ok()?.ignoring_plans();
        let may_use = &|node_info: &NodeInfo| pod.constraints().affinity.allows(&node_info.node);
        let mut attempt = Attempt::new(cluster, &candidates, Patience::AtOnce, now);
        let placed =
            attempt.place(&Request { cluster, pre_filter, key: 0, nodes: None, count: 1, may_use })?;
        let mut evictions = Vec::new();
        for (&unit, cause) in &attempt.victims {
            let pods = candidates.units[unit].pods.iter();
            evictions.extend(pods.map(|victim| Eviction::new(cluster, victim, cause.clone(), now, now)));
        }
        Some(Clearing { placed, evictions, until: attempt.until? })
    }
}
