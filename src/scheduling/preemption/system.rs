//! Makes room for a pod that we do not govern. Its scheduler preempts by itself, but is refused if it chooses an
//! owner.

use super::{Clearing, Preemptor};
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::NodeInfo;
use crate::model::pod::CRITICAL;
use crate::parse::Name;
use crate::scheduling::evictions::Cause;
use crate::scheduling::fit::PreFilterState;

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

impl<'a> Preemptor<'a> {
    /// Owners are evicted only for a system-critical pod, and only if evicting other pods would not be enough on any
    /// node.
    pub fn for_system_pod(&self, author: Author, cleared: &[Cleared]) -> Option<Clearing> {
        let Self { cluster, pod, now, .. } = *self;
        let constraints = pod.constraints();
        let diagnosis = constraints.diagnosis;
        let nominated = constraints.nominated.as_ref().and_then(|node| cluster.node_info(node));
        // If the scheduler reports obstacles that we cannot see, only the node that it nominated is sure to suit.
        let node_infos: Vec<_> = if diagnosis.unseen.is_some()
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
        let pre_filter = PreFilterState::new(cluster, self.usage, pod, now).ok()?;
        let attempt = |eligible: &dyn Fn(&TimedPod<'a>) -> bool| {
            let full = node_infos
                .iter()
                .copied()
                .filter(|node_info| node_info.is_full_for(pod) && !was_no_use(node_info));
            self.cheapest(&pre_filter, full, eligible, Cause::System { priority: pod.priority })
        };
        if let Some(clearing) = attempt(&|timed| self.may_preempt(timed.pod)) {
            return Some(clearing);
        }
        let is_trusted = author == Author::Administrator || cluster.settings.exempts(&pod.namespace);
        if !is_trusted || pod.priority < CRITICAL {
            return None;
        }
        attempt(&|timed| timed.pod.priority < pod.priority)
    }
}
