//! What stands between a waiting pod and each node, and when that should change.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::time::{NEVER, Time};
use crate::quota::check::Pools;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::refusal::Refusal;

/// How many occurrences of a series are looked at.
const OCCURRENCES: usize = 16;

/// Whether the scheduler would offer the node to the pod at all.
pub fn is_candidate(pod: &Pod, node_info: &NodeInfo) -> bool {
    node_info.node.health == Health::Up && pod.constraints().affinity.allows(&node_info.node)
}

/// Why the pod cannot start on this node now: one of our rules, or else a lack of free room.
pub fn obstacle(pre_filter: &PreFilterState, node_info: &NodeInfo) -> Option<Refusal> {
    pre_filter.fit(node_info).err().or_else(|| pre_filter.lacks(node_info))
}

/// When the pod could start if no other pod came first. It plays the cluster forward, as pods end and
/// bookings open and close. The limits that a pool shares are not counted.
pub fn expected_start(mut cluster: Cluster, pod: &Arc<Pod>, now: Time) -> Option<Time> {
    let mut events = Vec::new();
    for node_info in cluster.node_infos().filter(|node_info| is_candidate(pod, node_info)) {
        let ends = cluster.timed_pods(node_info, now).map(|timed| (timed.until, Some(timed.pod.uid.clone())));
        let windows =
            node_info.holds().iter().flat_map(|hold| hold.assignment.schedule.windows(now).take(OCCURRENCES));
        let turns = windows.flat_map(|window| [(window.start, None), (window.released, None)]);
        let ahead = ends.chain(turns).filter(|(at, _)| (now + 1..NEVER).contains(at));
        events.extend(ahead.map(|(at, leaver)| (at, node_info.node.name.clone(), leaver)));
    }
    events.sort();
    events.chunk_by(|a, b| a.0 == b.0).find_map(|events| {
        let at = events[0].0;
        for (_, node, leaver) in events {
            if let Some(uid) = leaver {
                cluster.set_pod(node, uid, None);
            }
        }
        cluster.advance(at);
        let pre_filter = PreFilterState::with(&cluster, pod, at, Pools::Ignored).ok()?;
        let mut node_infos = events.iter().filter_map(|(_, node, _)| cluster.node_info(node));
        node_infos.any(|node_info| obstacle(&pre_filter, node_info).is_none()).then_some(at)
    })
}
