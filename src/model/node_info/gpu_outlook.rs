//! When a node's GPUs could be free at the soonest. A search for a plan skips the nodes that are busy for too long.

use crate::model::gpu::{gpu_count, is_gpu};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::resource_list::ResourceList;
use crate::parse::time::{NEVER, Time};

#[derive(Clone, Debug, Default)]
pub struct GpuOutlook {
    free: i64,
    /// One entry for each pod with GPUs and a known end, in order of time.
    ends: Box<[End]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    /// The soonest that the pod is counted as gone.
    at: Time,
    gpus: i64,
}

impl GpuOutlook {
    pub fn new<'a>(node: &Node, used: &ResourceList, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let gpus = node.allocatable.iter().filter(|(resource, _)| is_gpu(resource));
        let free = gpus.map(|(resource, count)| (count - used.get(resource)).max(0));
        // An owner may have to leave when its reservation ends, and a node does not know that time.
        let soonest_end = |pod: &Pod| if pod.inside.is_some() { 0 } else { pod.gone_by(0) };
        let mut ends: Vec<_> =
            pods.map(|pod| End { at: soonest_end(pod), gpus: gpu_count(&pod.amounts) }).collect();
        ends.retain(|end| end.at != NEVER && end.gpus > 0);
        ends.sort_unstable();
        Self { free: free.fold(0, i64::saturating_add), ends: ends.into() }
    }

    pub fn free(&self) -> i64 {
        self.free
    }

    /// The soonest that `count` GPUs, of whatever kind, could be free.
    pub fn soonest(&self, count: i64) -> Time {
        let mut free = self.free;
        let mut soonest = 0;
        for end in &self.ends {
            if free >= count {
                break;
            }
            free = free.saturating_add(end.gpus);
            soonest = end.at;
        }
        if free >= count { soonest } else { NEVER }
    }
}
