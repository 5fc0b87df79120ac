//! When a node's GPUs could be free at the soonest. A search for a plan skips the nodes that are busy for too long.

use crate::model::gpu::{gpu_count, is_gpu};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::resource_list::ResourceList;
use crate::parse::time::{NEVER, Time};

#[derive(Clone, Debug, Default)]
pub struct GpuOutlook {
    free: i64,
    /// The soonest that each pod with GPUs is counted as gone, with how many it has. They are in order of time.
    ends: Box<[(Time, i64)]>,
}

impl GpuOutlook {
    pub fn new<'a>(node: &Node, used: &ResourceList, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let gpus = node.allocatable.iter().filter(|(resource, _)| is_gpu(resource));
        let free = gpus.map(|(resource, count)| (count - used.get(resource)).max(0));
        // An owner may have to leave when its reservation ends, and a node does not know that time.
        let end = |pod: &Pod| if pod.inside.is_some() { 0 } else { pod.gone_by(0) };
        let mut ends: Vec<_> = pods.map(|pod| (end(pod), gpu_count(&pod.amounts))).collect();
        ends.retain(|&(end, count)| end != NEVER && count > 0);
        ends.sort_unstable();
        Self { free: free.fold(0, i64::saturating_add), ends: ends.into() }
    }

    /// So many GPUs, of whatever kind, are not free before this time.
    pub fn soonest(&self, count: i64) -> Time {
        let mut free = self.free;
        let mut soonest = 0;
        for &(end, freed) in &self.ends {
            if free >= count {
                break;
            }
            free = free.saturating_add(freed);
            soonest = end;
        }
        if free >= count { soonest } else { NEVER }
    }
}
