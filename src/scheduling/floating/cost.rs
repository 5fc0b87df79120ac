//! What it costs the pods to hold part of a node for later.
//!
//! The cheapest room is that which comes free just before the start, or which neighbouring reservations keep from long
//! pods anyway.

use crate::model::cluster::Cluster;
use crate::model::cluster::room::Room;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::is_gpu;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::schedule::Window;
use crate::model::resource_list::{CPU, ResourceList};
use crate::parse::time::Time;

/// Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The GPU-seconds before the start that long pods could no longer use.
    pub closed: i128,
    /// The GPUs that are free during the occurrence. The tightest fit leaves other nodes whole.
    free: i128,
}

impl Cost {
    /// It goes by the GPUs among the amounts, or else by the CPU, and by the next occurrence of each hold.
    pub fn of(
        cluster: &Cluster,
        node_info: &NodeInfo,
        amounts: &ResourceList,
        window: Window,
        now: Time,
    ) -> Self {
        let gpus = amounts.iter().find(|(resource, _)| is_gpu(resource));
        let resource = gpus.map_or(CPU, |(resource, _)| resource.as_str());
        let mut steps = Vec::new();
        for TimedPod { pod, until, .. } in
            cluster.timed_pods(node_info, now).filter(|timed| timed.owner_of.is_none())
        {
            let amount = i128::from(pod.amounts.get(resource));
            steps.extend([(now, -amount), (until, amount)]);
        }
        for neighbour in node_info.holds() {
            if let Some(next) = neighbour.assignment.schedule.windows(now).next() {
                let amount = i128::from(neighbour.amounts.get(resource));
                steps.extend([(next.start, -amount), (next.released, amount)]);
            }
        }
        let room = Room::new(now, node_info.capacity(resource).into(), steps);
        let stay = window.released - window.start - 1;
        let closed = room.newly_closed(amounts.get(resource).into(), window.start, stay);
        Self { closed, free: room.least(window.start, stay) }
    }
}
