//! What stands between a waiting pod and each node, and when that should change.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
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

/// A time at which a node may get room. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    at: Time,
    node: Name,
    /// The UID of the pod that ends, or `None` if a reservation opens or closes.
    ending_pod: Option<Name>,
}

/// When the pod could start if no other pod came first. It plays the cluster forward, as pods end and
/// reservations open and close. The limits that a pool shares are not counted.
pub fn expected_start(mut cluster: Cluster, pod: &Arc<Pod>, now: Time) -> Option<Time> {
    let changes = coming_changes(&cluster, pod, now);
    for simultaneous in changes.chunk_by(|a, b| a.at == b.at) {
        let at = simultaneous[0].at;
        for change in simultaneous {
            if let Some(uid) = &change.ending_pod {
                cluster.set_pod(&change.node, uid, None);
            }
        }
        cluster.advance(at);
        let Ok(pre_filter) = PreFilterState::with(&cluster, pod, at, Pools::Ignored) else { continue };
        let mut node_infos = simultaneous.iter().filter_map(|change| cluster.node_info(&change.node));
        if node_infos.any(|node_info| obstacle(&pre_filter, node_info).is_none()) {
            return Some(at);
        }
    }
    None
}

/// The changes on the nodes that the pod could be offered, in order of time.
fn coming_changes(cluster: &Cluster, pod: &Pod, now: Time) -> Vec<Change> {
    let mut changes = Vec::new();
    for node_info in cluster.node_infos().filter(|node_info| is_candidate(pod, node_info)) {
        let mut add = |at: Time, ending_pod: Option<Name>| {
            if (now + 1..NEVER).contains(&at) {
                changes.push(Change { at, node: node_info.node.name.clone(), ending_pod });
            }
        };
        for timed in cluster.timed_pods(node_info, now) {
            add(timed.until, Some(timed.pod.uid.clone()));
        }
        for hold in node_info.holds() {
            for window in hold.assignment.schedule.windows(now).take(OCCURRENCES) {
                add(window.start, None);
                add(window.released, None);
            }
        }
    }
    changes.sort();
    changes
}
