//! Gangs and reservations keep to one rack, with the real scheduler.

mod compute_domains;
mod gangs;
mod reservations;

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{is_running, node_of};
use serde_json::json;

use crate::harness::{Cluster, workload};

const CLIQUE: &str = "nvidia.com/gpu.clique";

/// So many racks of so many nodes. The node `r2-3` is number 3 in the rack `r2`, and has 4 GPUs.
fn racks(count: usize, size: usize) -> Vec<Object> {
    let node = |rack: usize, number: usize| {
        build::gpu_node(&format!("r{rack}-{number}"), 4, "GB200").label(CLIQUE, &format!("r{rack}"))
    };
    (0..count).flat_map(|rack| (0..size).map(move |number| node(rack, number))).collect()
}

/// A pod of `other` that takes this whole node.
fn filler(node: &str) -> Object {
    let pod = build::pod("other", &format!("on-{node}")).gpus(4).grace(0);
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

/// A pod of `lab` that takes a whole node.
fn worker() -> Object {
    build::pod("lab", "worker").gpus(4).grace(0)
}

fn in_one_rack() -> Object {
    worker().key(keys::TOPOLOGY, "rack")
}

/// An indexed Job whose pods are one gang.
fn job(name: &str, size: usize, pod: Object) -> Object {
    let pod = pod.key(keys::GANG_SIZE, &size.to_string()).spec(json!({"restartPolicy": "Never"}));
    workload("batch/v1", "Job", name, pod)
        .spec(json!({"parallelism": size, "completions": size, "completionMode": "Indexed"}))
}

/// Waits until so many pods of `lab` run, and returns their racks in the order of their names.
async fn racks_of_running(cluster: &Cluster, count: usize) -> Vec<String> {
    cluster.runs_exactly("lab", count).await;
    let pods = cluster.pods("lab").await.unwrap();
    let nodes = pods.iter().filter(|pod| is_running(pod)).map(node_of);
    nodes.map(|node| node.split_once('-').unwrap().0.to_owned()).collect()
}
