//! Pods that start together or not at all.

use std::time::Duration;

use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use rustix::process::Signal;
use serde_json::json;

use super::{bound, bound_at, gang, job, member};
use crate::harness::{Cluster, PATIENCE, gpu_nodes, numbered, outsider, with_volume};
use crate::stories::budgets::budget;

#[tokio::test]
async fn a_gang_starts_whole_at_its_plan_while_small_pods_backfill() {
    let cluster = Cluster::with_gpus(&[8; 4]).await;
    let blocker = cluster.start_pod(job("blocker", 1, 30)).await;
    let planned = bound_at(&blocker).unwrap() + 30;
    cluster.add(gang("train", 4, job("", 8, 600))).await;
    cluster.shows("gres timeline", "planned").await;
    cluster.add_all(numbered(40, |name| job(name, 1, 3))).await;
    cluster.add(job("long", 1, 600)).await;
    cluster.runs_exactly("lab", 4).await;

    let starts: Vec<_> = cluster.pods("lab").await.unwrap().iter().filter_map(bound_at).collect();
    assert!(starts.iter().all(|&start| start >= planned), "{starts:?} before {planned}");
    let others = cluster.pods("other").await.unwrap();
    assert!(others.iter().filter(|pod| bound_at(pod).is_some_and(|at| at < planned)).count() > 10);
    assert_eq!(bound_at(&cluster.pod("other", "long").await.unwrap()), None);
}

#[tokio::test]
async fn a_gang_is_limited_and_funded_as_one_and_says_what_it_lacks() {
    let cluster = Cluster::with_gpus(&[8; 4]).await;
    cluster.add(budget(json!({"grpTres": {"gpu": 16}}))).await;
    cluster.refuses(gang("train", 4, job("", 8, 60)), "the gang could never start: QOSGrpGRES").await;
    cluster.refuses(member("g", 0, 0), "gres.dev/gang-size: \"0\" is not a number of pods").await;
    cluster.add(member("g", 0, 2)).await;
    cluster.shows("gres explain g0 -n lab", "the gang lacks 1 of its 2 pods").await;
    cluster.refuses(member("g", 1, 3), "pod g0 of the same gang has 2").await;
    cluster.run("delete pod -n lab g0").await;

    cluster
        .apply(
            &budget(json!({"grpTres": {"gpu": 40}, "grpTresMins": {"gpu": 130}, "whenSpent": "LetFinish"}))
                .0
                .to_string(),
        )
        .await
        .unwrap();
    cluster.start_pod(build::pod("other", "spender").gpus(1).grace(0).key(keys::TIME, "30")).await;
    cluster.add(build::gpu_node("n5", 8, "A100")).await;
    cluster.add(gang("four", 4, job("", 8, 240))).await;
    cluster.shows("get events -n lab", "the gang needs 128").await;
    assert_eq!(bound(&cluster).await, [""; 0]);
    cluster.run("delete job -n lab four --cascade=foreground").await;
    cluster.add(gang("three", 4, job("", 8, 180))).await;
    cluster.runs_exactly("lab", 4).await;
}

#[tokio::test]
async fn of_two_interleaved_gangs_one_binds_whole_and_the_other_not_at_all() {
    let cluster = Cluster::start_with(gpu_nodes(&[8; 4]), |options| options.replicas = 2).await;
    for round in 0..3 {
        let names = [format!("a{round}-"), format!("b{round}-")];
        cluster.add_all((0..3).flat_map(|index| names.each_ref().map(|name| member(name, index, 3)))).await;
        cluster.runs_exactly("lab", 3).await;
        let bound = bound(&cluster).await;
        assert!(bound.len() == 3 && bound.iter().all(|name| name[..1] == bound[0][..1]), "{bound:?}");
        cluster.run("delete pods -n lab --all").await;
    }
}

#[tokio::test]
async fn none_binds_if_one_member_is_kept_off_by_anti_affinity_or_by_what_only_the_scheduler_sees() {
    let cluster = Cluster::with_gpus(&[8; 3]).await;
    let term =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.add(gang("apart", 4, outsider("").spec(json!({"affinity": affinity})))).await;
    cluster.add_all([member("g", 0, 2), with_volume(member("g", 1, 2), "missing")]).await;
    cluster.shows("describe pod -n lab g1", "not found").await;
    // The gang's turn lapses, and its room goes to others.
    cluster.add_all(numbered(3, |name| outsider(name).gpus(7))).await;
    cluster.runs_exactly("other", 3).await;
    assert_eq!(bound(&cluster).await, [""; 0]);

    cluster.add(build::gpu_node("n4", 1, "A100")).await;
    cluster.runs_exactly("lab", 4).await;
}

#[tokio::test]
async fn a_large_gang_is_whole_in_the_end_although_its_leader_is_killed_as_it_starts() {
    const SIZE: usize = 100;
    let cluster = Cluster::start_with(gpu_nodes(&[10; 10]), |options| options.replicas = 2).await;
    let leader = cluster.leader().await;
    cluster.add_all((0..SIZE).map(|index| member("g", index, SIZE).gpus(1))).await;
    let has_bound = async |least: usize, patience| {
        let is_so = async || Ok((bound(&cluster).await.len() >= least).then_some(()));
        eventually("enough members are bound", patience, is_so).await.unwrap();
    };
    has_bound(1, PATIENCE).await;
    cluster.replicas.signal(leader, Signal::KILL).unwrap();
    has_bound(SIZE, Duration::from_secs(120)).await;
}
