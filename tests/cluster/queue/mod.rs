//! Who goes next.

mod arrays;
mod gangs;
mod kept_room;
mod one_job;
mod order;
mod player;
mod reasons;
mod requeue;
mod simulator;
mod topology;

use gres_operator::api::keys;
use gres_operator::api::objects::second;
use gres_operator::parse::time::Time;
use gres_operator::sandbox::build::{self, Object};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::harness::{Cluster, outsider, workload};

/// A pod that runs until its time limit, and is gone at once.
fn job(name: &str, gpus: i64, seconds: i64) -> Object {
    outsider(name).gpus(gpus).grace(0).key(keys::TIME, &format!("{seconds}s"))
}

fn on_node(pod: Object, node: &str) -> Object {
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

/// A Job of `lab` whose pods are one gang.
fn gang(name: &str, size: usize, pod: Object) -> Object {
    workload("batch/v1", "Job", name, pod.key(keys::GANG_SIZE, &size.to_string()))
        .spec(json!({"parallelism": size, "completions": size}))
}

fn member(gang: &str, index: usize, size: usize) -> Object {
    build::pod("lab", &format!("{gang}{index}"))
        .gpus(8)
        .grace(0)
        .key(keys::GANG, gang)
        .key(keys::GANG_SIZE, &size.to_string())
}

async fn bound(cluster: &Cluster) -> Vec<String> {
    cluster
        .pods("lab")
        .await
        .unwrap()
        .iter()
        .filter(|pod| bound_at(pod).is_some())
        .map(ResourceExt::name_any)
        .collect()
}

fn bound_at(pod: &Pod) -> Option<Time> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    second(
        &conditions.find(|said| said.type_ == "PodScheduled" && said.status == "True")?.last_transition_time,
    )
}
