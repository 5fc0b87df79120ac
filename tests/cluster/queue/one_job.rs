//! A gang is one job: when it loses a pod, when its name is used again, for a minimum and as a victim.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{annotation, is_running, node_of, phase};
use serde_json::json;

use super::{bound_at, gang, job, member};
use crate::harness::{Cluster, admit, apply_as, mentions, outsider};

fn of_class(pod: Object, class: &str) -> Object {
    pod.spec(json!({"priorityClassName": class}))
}

async fn complete(cluster: &Cluster, name: &str) {
    cluster.run(&format!("annotate pod -n lab {name} sandbox.gres.dev/run-for=1s")).await;
    cluster.pod_when("lab", name, |pod| phase(pod) == "Succeeded").await;
}

async fn fail(cluster: &Cluster, name: &str) {
    cluster.run(&format!("annotate pod -n lab {name} sandbox.gres.dev/end=Error")).await;
    cluster.pod_when("lab", name, |pod| phase(pod) == "Failed").await;
}

#[tokio::test]
async fn the_room_of_a_failed_member_is_kept_while_its_job_backs_off() {
    let cluster = Cluster::with_gpus(&[8; 4]).await;
    cluster.add(gang("train", 4, job("", 8, 600))).await;
    cluster.runs_exactly("lab", 4).await;
    cluster.stall_pod(outsider("stranger")).await;
    let before = cluster.running("lab").await;
    fail(&cluster, &before[0]).await;

    cluster.runs_exactly("lab", 4).await;
    let after = cluster.running("lab").await;
    assert!(before[1..].iter().all(|fellow| after.contains(fellow)), "{before:?} became {after:?}");
    assert_eq!(bound_at(&cluster.pod("other", "stranger").await.unwrap()), None);

    // No room is kept for a gang that is over.
    cluster.run("delete job -n lab train").await;
    cluster.pod_when("other", "stranger", is_running).await;
}

#[tokio::test]
async fn a_new_job_with_the_gang_name_of_an_earlier_run_starts_whole_or_not_at_all() {
    let cluster = Cluster::with_gpus(&[8; 4]).await;
    let run = |name| gang(name, 4, job("", 8, 600).key(keys::GANG, "train")).spec(json!({"backoffLimit": 0}));
    cluster.add(run("first")).await;
    cluster.runs_exactly("lab", 4).await;
    let names = cluster.running("lab").await;
    for name in &names[..3] {
        complete(&cluster, name).await;
    }
    fail(&cluster, &names[3]).await;
    cluster.start_pod(job("blocker", 8, 600)).await;

    cluster.add(run("second")).await;
    cluster.shows("gres explain job/second -n lab", "room for 4 pods at once").await;
    cluster.shows("gres explain job/second -n lab", "Planned start:").await;
    assert_eq!(cluster.running("lab").await, [""; 0]);
    cluster.run("delete pod -n other blocker").await;
    cluster.runs_exactly("lab", 4).await;
}

#[tokio::test]
async fn a_gang_meets_a_minimum_by_its_total_so_its_launcher_needs_no_gpu() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    let rules = json!({"namespaces": ["lab"], "minimum": {"gpu": 1}, "limits": {"grpTres": {"gpu": 16}}});
    cluster.add(build::policy("gpus", json!({"pods": rules}))).await;
    cluster.shows("get grespolicy gpus -o jsonpath={.status.conditions[*].status}", "True").await;
    let without_gpus = |gang: &str, name: &str, size: &str| {
        build::pod("lab", name).asks("cpu", 1).grace(0).key(keys::GANG, gang).key(keys::GANG_SIZE, size)
    };
    for pod in [without_gpus("mpi", "launcher", "3"), member("mpi", 0, 3), member("mpi", 1, 3)] {
        cluster.add(pod).await;
    }
    cluster.runs_exactly("lab", 3).await;
    assert_eq!(annotation(&cluster.pod("lab", "launcher").await.unwrap(), keys::CHANGES), "");
    cluster.run("delete pods -n lab --all").await;

    // No pod escapes by naming a gang.
    cluster.add(without_gpus("sly", "sly0", "2")).await;
    let last = cluster.start_pod(without_gpus("sly", "sly1", "2")).await;
    mentions(annotation(&last, keys::ALLOC_TRES), "gpu=1");
    cluster.add(without_gpus("slyer", "sly-launcher", "2")).await;
    cluster
        .shows("get events -n lab --field-selector=involvedObject.name=sly-launcher", "GangIncomplete")
        .await;
    let last = cluster.start_pod(without_gpus("slyer", "sly2", "2")).await;
    mentions(annotation(&last, keys::ALLOC_TRES), "gpu=2");
}

#[tokio::test]
async fn an_urgent_pod_evicts_a_lone_pod_before_a_gang_and_a_gang_only_whole() {
    let cluster = Cluster::with_gpus(&[8; 3]).await;
    cluster.run("create priorityclass high --value=100").await;
    let lone = cluster.start_pod(job("lone", 8, 600)).await;
    cluster.add_all([member("g", 0, 2), member("g", 1, 2)]).await;
    cluster.runs_exactly("lab", 2).await;

    let first = cluster.start_pod(of_class(job("first", 8, 600), "high")).await;
    assert_eq!(node_of(&first), node_of(&lone));
    assert_eq!(cluster.running("lab").await, ["g0", "g1"]);

    cluster.start_pod(of_class(job("second", 8, 600), "high")).await;
    cluster.is_gone("lab", "g0").await;
    cluster.is_gone("lab", "g1").await;
}

#[tokio::test]
async fn a_users_pod_of_a_system_class_breaks_no_gang_and_passes_nobody() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    admit(&cluster, &["alice"], &["lab", "other"]).await;
    cluster.add_all([member("g", 0, 2), member("g", 1, 2)]).await;
    cluster.runs_exactly("lab", 2).await;
    cluster.stall_pod(job("earlier", 8, 600)).await;
    let classes = ["system-cluster-critical", "system-node-critical"];
    apply_as(&cluster, "alice", classes.map(|class| of_class(job(class, 8, 600), class))).await;
    for name in classes {
        cluster
            .shows(&format!("get events -n other --field-selector=involvedObject.name={name}"), "Normal")
            .await;
    }
    assert_eq!(cluster.running("lab").await, ["g0", "g1"]);

    cluster.add(build::gpu_node("n3", 8, "A100")).await;
    cluster.runs_exactly("other", 1).await;
    assert_eq!(cluster.running("other").await, ["earlier"]);
    assert_eq!(cluster.running("lab").await, ["g0", "g1"]);
}
