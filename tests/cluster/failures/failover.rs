//! The operator dies, and the counts stay the same.

use futures::StreamExt;
use gres_operator::api::reservation::Phase;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running};
use gres_operator::sandbox::samples;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{
    Cluster, PATIENCE, gpu_nodes, layout, mentions, numbered, outsider, owner, sleep_until, soon,
};
use crate::stories::tiers::{scratch, scratch_node, split};

/// Sends pods as a controller would, trying again while the webhook is down, and signals a
/// replica when a part of them has been sent.
async fn burst(cluster: &Cluster, pods: Vec<Object>, replica: usize, signal: Signal) {
    let middle = pods.len() / 2;
    let send = async |(index, pod): (usize, Object)| {
        if index == middle {
            cluster.replicas.signal(replica, signal).unwrap();
        }
        eventually("the pod is created", PATIENCE, async || Ok(cluster.create(pod.clone()).await.ok()))
            .await
            .unwrap();
    };
    futures::stream::iter(pods.into_iter().enumerate()).for_each_concurrent(8, send).await;
}

#[tokio::test]
async fn killed_in_mid_burst_it_comes_back_to_the_same_counts() {
    let cluster = Cluster::start(gpu_nodes(&[4; 13]).into_iter().chain([scratch_node("scratch")])).await;
    cluster.apply(samples::text("tmpx.yaml").unwrap()).await.unwrap();
    for (name, amount) in [("small", 190), ("medium", 900), ("large", 2500)] {
        cluster.add(scratch(name, amount)).await;
    }
    let (booked, pid) = (cluster.book("seven", json!({"tres": {"gpu": 7}})).await, cluster.replicas.pid(0));
    let mut pods = numbered(80, outsider);
    for (index, pod) in numbered(20, |name| scratch(name, 250)).into_iter().enumerate() {
        pods.insert(index * 5, pod);
    }
    burst(&cluster, pods, 0, Signal::KILL).await;
    assert_ne!(cluster.replicas.pid(0), pid);
    cluster.runs_exactly("other", 45).await;
    cluster.add_all((0..9).map(|index| owner(&format!("owner{index}"), "seven"))).await;
    cluster.runs_exactly("lab", 23 + 7).await;
    assert_eq!(cluster.running("other").await.len(), 45);
    assert_eq!(split(&cluster, "p").await, [2, 4, 14]);
    let after = cluster.reservation("seven").await.unwrap();
    assert_eq!((after.nodes, after.start_time), (booked.nodes, booked.start_time));
}

#[tokio::test]
async fn a_leader_that_is_stopped_in_mid_burst_hands_over() {
    let cluster = Cluster::start_with(gpu_nodes(&[8; 5]), |options| options.replicas = 2).await;
    cluster.book("half", json!({"tresPerNode": {"gpu": 4}, "nodeCount": 5})).await;
    let first = cluster.leader().await;
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "gres-system");
    let (params, since) = (
        WatchParams::default().fields("metadata.name=gres-operator"),
        cluster.lease().await.resource_version().unwrap(),
    );
    let mut writes = leases.watch(&params, &since).await.unwrap().boxed();
    burst(&cluster, numbered(30, outsider), first, Signal::TERM).await;

    // After a crash, the next holder's name would follow the first one's directly.
    let mut holders = vec![Some(format!("operator-{first}"))];
    while holders.len() < 3 {
        let write = tokio::time::timeout(PATIENCE, writes.next()).await.unwrap().unwrap().unwrap();
        if let WatchEvent::Modified(lease) = write {
            holders.push(lease.spec.unwrap().holder_identity);
            holders.dedup();
            assert!(holders.get(1).is_none_or(Option::is_none), "the Lease was not handed back: {holders:?}");
        }
    }
    cluster.runs_exactly("other", 20).await;
    cluster.add_all(numbered(25, |name| owner(name, "half"))).await;
    cluster.runs_exactly("lab", 20).await;
}

#[tokio::test]
async fn down_across_a_start_and_an_end_it_catches_up_and_blocks_only_gpu_work() {
    let cluster = Cluster::with_gpus(&[2, 2, 2]).await;
    let (at, time) = soon(12);
    cluster.book("ending", json!({"nodes": "n1", "duration": null, "endTime": time})).await;
    cluster.start_pod(owner("overdue", "ending")).await;
    cluster
        .start_pod(
            outsider("in-the-way")
                .gpus(2)
                .grace(0)
                .spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n2"}})),
        )
        .await;
    cluster.book("starting", json!({"nodes": "n2", "startTime": time, "flags": ["Preempt"]})).await;
    cluster.stall_pod(owner("early", "starting")).await;

    cluster.take_down(Signal::TERM).await;
    cluster
        .start_pod(
            build::pod("other", "ordinary").spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n3"}})),
        )
        .await;
    cluster.run("delete pod -n other ordinary").await;
    cluster.refuses(outsider("gpu-work"), "failed calling webhook").await;
    sleep_until(at + 1).await;
    assert!(cluster.pod("lab", "overdue").await.is_some());
    cluster.bring_up().await;

    cluster.reaches("ending", Phase::Completed).await;
    assert_eq!(layout(&cluster.reaches("starting", Phase::Active).await), "n2=2");
    cluster.is_gone("lab", "overdue").await;
    cluster.is_gone("other", "in-the-way").await;
    cluster.pod_when("lab", "early", is_running).await;
    mentions(&cluster.run("get events -n lab").await, "its time in reservation ending ends");
}
