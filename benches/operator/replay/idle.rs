//! Counts the GPUs that stand idle at one instant, by the cause.

use std::collections::BTreeSet;
use std::sync::Arc;

use gres_operator::cache::Cache;
use gres_operator::model::gpu::NVIDIA;
use gres_operator::model::node_info::{NodeInfo, PodInfo, PodState};
use gres_operator::model::pod::Pod;

/// The idle GPUs of nodes that would have room for a waiting pod without their CPU pods.
pub fn stranded(cache: &Cache) -> i64 {
    wanted_gpus(
        cache,
        |node_info| {
            let cleared = node_info.without(|pod| !pod.amounts.has(NVIDIA));
            Some((cleared, i64::MAX))
        },
        |node_info, pod| node_info.lacks(pod).is_some(),
    )
}

/// The idle GPUs that a later booking holds, and that a waiting pod would have room on.
pub fn held_before(cache: &Cache) -> i64 {
    let now = cache.now();
    wanted_gpus(
        cache,
        |node_info| {
            let later = node_info.holds().iter().filter(|hold| !hold.is_open(now));
            let held = later.map(|hold| hold.amounts.get(NVIDIA)).max()?;
            Some((node_info.clone(), held.min(free_gpus(node_info) - unused_in_open_holds(node_info, cache))))
        },
        |_, _| true,
    )
}

pub fn inside_bookings(cache: &Cache) -> i64 {
    cache.cluster().held_nodes().map(|node_info| unused_in_open_holds(node_info, cache)).sum()
}

fn free_gpus(node_info: &NodeInfo) -> i64 {
    node_info.capacity(NVIDIA) - node_info.used().get(NVIDIA)
}

fn unused_in_open_holds(node_info: &NodeInfo, cache: &Cache) -> i64 {
    let open = node_info.holds().iter().filter(|hold| hold.is_open(cache.now()));
    let held: i64 = open.map(|hold| hold.amounts.get(NVIDIA)).sum();
    let owners = node_info.present_pods().filter(|pod| pod.inside.is_some());
    let used: i64 = owners.map(|pod| pod.amounts.get(NVIDIA)).sum();
    (held - used).min(free_gpus(node_info)).max(0)
}

/// Gives each waiting outsider, once, idle GPUs of a node that it `is_kept_off`. `opened` has the node without the
/// cause, and the most GPUs that may be given there.
fn wanted_gpus(
    cache: &Cache,
    opened: impl Fn(&NodeInfo) -> Option<(NodeInfo, i64)>,
    is_kept_off: impl Fn(&NodeInfo, &Pod) -> bool,
) -> i64 {
    let pods = cache.pod_uids().filter_map(|uid| cache.pod(uid));
    let is_waiting = |pod: &&Arc<Pod>| pod.node.is_none() && pod.constraints().reservation.is_none();
    let mut waiting = Vec::from_iter(pods.filter(is_waiting).filter(|pod| pod.amounts.has(NVIDIA)));
    // The simulator's UIDs sort by age.
    waiting.sort_by_key(|pod| &pod.uid);
    let mut counted = BTreeSet::new();
    let mut wanted = 0;
    for node_info in cache.cluster().node_infos().filter(|node_info| free_gpus(node_info) > 0) {
        let Some((mut opened, mut most)) = opened(node_info) else { continue };
        for &pod in &waiting {
            let gpus = pod.amounts.get(NVIDIA);
            if gpus <= most
                && opened.lacks(pod).is_none()
                && is_kept_off(node_info, pod)
                && counted.insert(&pod.uid)
            {
                opened.set_pod(&pod.uid, Some(PodInfo { pod: Arc::clone(pod), state: PodState::Bound }));
                most -= gpus;
                wanted += gpus;
            }
        }
    }
    wanted
}
