//! Five teams own all GPUs of 32 nodes, lend what is idle, and get it back.

use gres_operator::api::keys;
use gres_operator::api::reservation::Phase;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running};
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, gpu_nodes, mentions, numbered, outsider, owner};

const NODES: usize = 32;
/// Each team has the namespace of its name. The namespaces `lab` and `other` are in no team.
const TEAMS: [(&str, i64); 5] =
    [("physics", 64), ("biology", 64), ("chemistry", 64), ("geology", 32), ("astronomy", 32)];

async fn owned_cluster(replicas: usize) -> Cluster {
    let cluster = Cluster::start_with(gpu_nodes(&[8; NODES]), |options| options.replicas = replicas).await;
    cluster.add_all(TEAMS.map(|(team, _)| build::namespace(team))).await;
    for (team, gpus) in TEAMS {
        cluster.add(build::quota(team, json!({"namespaces": [team], "guarantee": {"gpu": gpus}}))).await;
    }
    // Once this pod is told to wait, the operator knows that every GPU has an owner.
    eventually("the quotas are in force", PATIENCE, async || {
        cluster.add(outsider("probe").grace(0)).await;
        let is_kept_out = !cluster.settled_pods("other").await?.iter().any(is_running);
        cluster.run("delete pod -n other probe").await;
        Ok(is_kept_out.then_some(()))
    })
    .await
    .unwrap();
    cluster
}

fn pod(team: &str, name: &str, gpus: i64) -> Object {
    build::pod(team, name).gpus(gpus).grace(0)
}

fn preemptible(team: &str, name: &str, gpus: i64) -> Object {
    pod(team, name, gpus).key(keys::PREEMPTIBLE, "true")
}

/// The pod uses all of its grace period.
fn slow_to_stop(pod: Object, grace: i64) -> Object {
    pod.grace(grace).key("sandbox.gres.dev/stop-after", "1d")
}

fn gang(name: &str, size: usize, pod: impl Fn(&str) -> Object) -> Vec<Object> {
    let member = |index| pod(&format!("{name}-{index}")).key(keys::GANG, name);
    (0..size).map(|index| member(index).key(keys::GANG_SIZE, &size.to_string())).collect()
}

async fn terminating(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let pods = cluster.pods(namespace).await.unwrap();
    pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_some()).map(ResourceExt::name_any).collect()
}

/// Waits until at least so many pods of `other` are terminating, and returns their names.
async fn victims(cluster: &Cluster, least: usize) -> Vec<String> {
    let enough = async || Ok(Some(terminating(cluster, "other").await).filter(|names| names.len() >= least));
    eventually("enough pods are evicted", PATIENCE, enough).await.unwrap()
}

async fn assert_left(cluster: &Cluster, namespace: &str, count: usize) {
    assert_eq!(terminating(cluster, namespace).await, [""; 0]);
    assert_eq!(cluster.running(namespace).await.len(), count, "in {namespace}");
}

#[tokio::test]
async fn borrowers_fill_every_gpu_and_owners_evict_only_what_they_need() {
    let cluster = owned_cluster(1).await;
    cluster.add_all(gang("wide", 24, |name| preemptible("lab", name, 8))).await;
    cluster.runs_exactly("lab", 24).await;
    cluster.add_all(numbered(7, |name| slow_to_stop(preemptible("other", name, 8), 2))).await;
    cluster.runs_exactly("other", 7).await;
    cluster.add_all((0..8).map(|index| preemptible("other", &format!("small{index}"), 1))).await;
    cluster.runs_exactly("other", 15).await;

    cluster.run("delete pod -n other small0").await;
    cluster.start_pod(pod("biology", "on-the-idle-gpu", 1)).await;
    assert_left(&cluster, "other", 14).await;

    cluster.start_pod(pod("chemistry", "secret-project", 1)).await;
    assert_left(&cluster, "other", 13).await;
    cluster.shows("get events -n other", "a pod of GpuQuota chemistry needs the room").await;
    let events = cluster.run("get events -n other -o yaml").await;
    assert!(!events.contains("secret-project"), "{events}");

    cluster.add_all(gang("train", 4, |name| pod("physics", name, 8))).await;
    cluster.runs_exactly("physics", 4).await;
    assert_left(&cluster, "other", 9).await;
    assert_left(&cluster, "lab", 24).await;
}

#[tokio::test]
async fn a_team_gets_its_guarantee_back_from_its_own_preemptible_pods_and_from_no_short_pod() {
    let cluster = owned_cluster(1).await;
    let told = cluster.stall_pod(pod("lab", "endless", 8)).await;
    mentions(&told, "QuotaGuarantee");
    mentions(&told, "if it is preemptible, or if its time limit and grace period fit in");

    // Every team but geology fills its guarantee, and a short pod borrows a node of geology's.
    for (team, gpus) in TEAMS {
        let count = if team == "geology" { 3 } else { gpus as usize / 8 };
        cluster.add_all(numbered(count, |name| preemptible(team, name, 8))).await;
        cluster.runs_exactly(team, count).await;
    }
    cluster.start_pod(pod("other", "short", 8).key(keys::TIME, "10m")).await;
    cluster.stall_pod(preemptible("other", "older", 8)).await;
    cluster.add(pod("geology", "patient", 8).key(keys::PREEMPTIBLE, "true")).await;
    cluster.shows("gres timeline", "planned").await;
    eventually("the pod that is within its guarantee is listed first", PATIENCE, async || {
        let queue = cluster.run("gres queue -A").await;
        Ok(queue.lines().nth(1).is_some_and(|first| first.contains("patient")).then_some(()))
    })
    .await
    .unwrap();
    cluster.run("delete pod -n other older").await;

    cluster.start_pod(pod("physics", "firm", 8)).await;
    assert_left(&cluster, "physics", 8).await;
    for (namespace, count) in [("other", 1), ("biology", 8), ("chemistry", 8), ("astronomy", 4)] {
        assert_left(&cluster, namespace, count).await;
    }

    cluster.run("delete pod -n other short").await;
    cluster.runs_exactly("geology", 4).await;
}

#[tokio::test]
async fn a_reservation_is_booked_although_every_gpu_is_owned() {
    let cluster = owned_cluster(1).await;
    cluster.book("deadline", json!({"tres": {"gpu": 32}})).await;
    cluster.reaches("deadline", Phase::Active).await;
    cluster.add_all(numbered(4, |name| owner(name, "deadline").gpus(8))).await;
    cluster.runs_exactly("lab", 4).await;

    // An eighth of the GPUs is reserved, so each guarantee has shrunk by an eighth.
    cluster.add_all(numbered(8, |name| pod("physics", name, 8))).await;
    cluster.runs_exactly("physics", 7).await;
    cluster.run("delete pods -n lab --all --grace-period=1").await;
    cluster.run("delete gpureservation deadline").await;
    cluster.runs_exactly("physics", 8).await;
}

#[tokio::test]
async fn a_leader_that_is_killed_in_mid_reclaim_costs_no_second_set_of_victims() {
    let cluster = owned_cluster(2).await;
    cluster.add_all(numbered(NODES, |name| slow_to_stop(preemptible("other", name, 8), 300))).await;
    cluster.runs_exactly("other", NODES).await;
    let leader = cluster.leader().await;
    cluster.add_all(gang("train", 4, |name| pod("physics", name, 8))).await;
    victims(&cluster, 1).await;
    cluster.restart(leader, Signal::KILL).await;

    // The next leader sees to the older gang before it evicts for this pod.
    cluster.add(pod("biology", "later", 8)).await;
    let evicted = victims(&cluster, 5).await;
    assert_eq!(evicted.len(), 5, "{evicted:?}");
    cluster.run(&format!("delete pod -n other --force {}", evicted.join(" "))).await;
    cluster.runs_exactly("physics", 4).await;
    cluster.runs_exactly("biology", 1).await;
    assert_left(&cluster, "other", NODES - 5).await;
}
