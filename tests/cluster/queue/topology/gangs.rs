//! Turns, plans and evictions within one rack.

use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{annotation, eventually, is_running, node_of};
use kube::ResourceExt;
use serde_json::json;

use super::{CLIQUE, filler, in_one_rack, job, racks, racks_of_running, worker};
use crate::harness::{Cluster, PATIENCE, mentions};

#[tokio::test]
async fn a_gang_that_only_one_of_eight_racks_can_hold_starts_there() {
    let cluster = Cluster::start(racks(8, 4)).await;
    cluster.add_all([0, 1, 2, 3, 4, 6, 7].map(|rack| filler(&format!("r{rack}-0")))).await;
    cluster.runs_exactly("other", 7).await;
    let term = json!({"labelSelector": {"matchLabels": {"app": "train"}}, "topologyKey": CLIQUE});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let by_affinity = worker().label("app", "train").spec(json!({"affinity": affinity}));
    for template in [in_one_rack(), by_affinity, worker()] {
        cluster.add(job("train", 4, template)).await;
        assert_eq!(racks_of_running(&cluster, 4).await, ["r5"; 4]);
        cluster.run("delete job -n lab train --cascade=foreground").await;
    }
    cluster.add(job("train", 6, worker().key(keys::SEGMENT, "3"))).await;
    let racks = racks_of_running(&cluster, 6).await;
    assert!(racks.chunks(3).all(|segment| segment[0] == segment[1] && segment[1] == segment[2]), "{racks:?}");
    assert!(!racks.contains(&"r5".into()), "the whole rack stays whole: {racks:?}");

    cluster.refuses(job("large", 5, in_one_rack()), "the largest that it may use has 4 of the 5 nodes").await;
    cluster.refuses(job("odd", 4, worker().key(keys::SEGMENT, "3")), "does not divide").await;
    cluster.refuses(job("row", 2, worker().key(keys::TOPOLOGY, "row")), "the levels are: rack").await;
}

#[tokio::test]
async fn a_gang_starts_on_its_planned_rack_in_time_while_short_pods_backfill_it() {
    let cluster = Cluster::start(racks(2, 4)).await;
    cluster.add_all(["r0-0", "r0-1", "r0-2", "r0-3"].map(|node| filler(node).key(keys::TIME, "1h"))).await;
    let in_way = cluster.start_pod(filler("r1-0").key(keys::TIME, "40s")).await;
    let planned = in_way.status.unwrap().start_time.unwrap().0.as_second() + 40;
    cluster.add(job("train", 4, in_one_rack())).await;
    let has_plan = async || {
        let pods = cluster.pods("lab").await?;
        Ok(pods.into_iter().find(|pod| annotation(pod, keys::REASON).contains("r1")))
    };
    let member = eventually("the gang has a plan", PATIENCE, has_plan).await.unwrap();
    let explain = format!("gres explain -n lab {}", member.name_any());
    cluster.shows(&explain, "the freest rack has 3 of the 4 nodes, and r1 will have them at").await;

    let outsider =
        |name: &str, limit: &str| build::pod("other", name).gpus(4).grace(0).key(keys::TIME, limit);
    mentions(&cluster.stall_pod(outsider("long", "10m")).await, "Priority");
    assert!(node_of(&cluster.start_pod(outsider("short", "3s")).await).starts_with("r1-"));
    assert_eq!(racks_of_running(&cluster, 4).await, ["r1"; 4]);
    for pod in cluster.pods("lab").await.unwrap() {
        let late = pod.status.unwrap().start_time.unwrap().0.as_second() - planned;
        assert!((0..=2).contains(&late), "it starts {late} s after its plan");
    }
}

#[tokio::test]
async fn a_gang_reclaims_one_rack_and_its_replacement_stays_there() {
    let cluster = Cluster::start(racks(3, 3)).await;
    cluster.add(build::quota("lab", json!({"namespaces": ["lab"], "guarantee": {"gpu": 8}}))).await;
    let borrowers = ["r0-1", "r1-0", "r1-1", "r1-2", "r2-0"];
    cluster.add_all(["r0-0", "r0-2", "r2-1", "r2-2"].map(filler)).await;
    cluster.add_all(borrowers.map(|node| filler(node).key(keys::PREEMPTIBLE, "true"))).await;
    cluster.runs_exactly("other", 9).await;
    cluster.add(job("train", 2, in_one_rack())).await;
    assert_eq!(racks_of_running(&cluster, 2).await, ["r1"; 2]);
    let left = cluster.running("other").await;
    assert!(left.len() == 7 && left.iter().filter(|name| name.contains("r1-")).count() == 1, "{left:?}");

    cluster.run("delete pod -n other on-r0-0").await;
    let lost = cluster.pods("lab").await.unwrap().into_iter().find(is_running).unwrap();
    cluster.run(&format!("cordon {}", node_of(&lost))).await;
    cluster.run(&format!("delete pod -n lab {}", lost.name_any())).await;
    assert_eq!(racks_of_running(&cluster, 2).await, ["r1"; 2]);
}
