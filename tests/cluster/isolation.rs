//! What one caller does, or fails to do, holds up nobody else.

use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, call_at, mentions, outsider, path_of, reservation};

#[tokio::test]
async fn a_stranger_can_hold_nothing_and_a_path_that_leaks_stops_working() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"tres": {"gpu": 1}})).await;
    let ghost =
        outsider("ghost").gpus(3).with(json!({"metadata": {"uid": "ghost"}, "spec": {"nodeName": "n1"}}));
    let ghost = ghost.label("admission.gres.dev/via", "scheduler");
    let review =
        json!({"request": {"uid": "1", "kind": {"kind": "Pod"}, "namespace": "other", "object": ghost.0}});
    let (leaked, of_another_door) = (path_of(&cluster, "/guard").await, path_of(&cluster, "/pods").await);
    for path in ["/guard", "/guard/1-00", &of_another_door.replace("/pods", "/guard")] {
        assert_eq!(call_at(&cluster, path, &review.to_string()).await.0, 403, "{path}");
    }
    mentions(&cluster.replicas.metrics(0).await.unwrap(), "\ngres_open_claims 0.0\n");

    cluster.run("create clusterrolebinding ada --clusterrole=gres-operator-view --user=ada").await;
    cluster.fails(&["get", "mutatingwebhookconfiguration", "gres-operator", "--as=ada"], "").await;
    cluster.restart(0, Signal::TERM).await;
    let is_refused = async || Ok((call_at(&cluster, &leaked, "{}").await.0 == 403).then_some(()));
    eventually("the old path is refused", PATIENCE, is_refused).await.unwrap();
    cluster.start_pod(outsider("real").gpus(3)).await;
}

#[tokio::test]
async fn no_pod_waits_for_a_write_that_failed() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let objects =
        [reservation("r", json!({"tres": {"gpu": 1}})), build::policy("p", json!({"nodes": {"weight": 1}}))];
    cluster.add_all(objects.clone()).await;
    for index in 0..20 {
        mentions(
            &cluster.create(objects[index % 2].clone()).await.unwrap_err().to_string(),
            "already exists",
        );
        cluster.add(build::pod("other", &format!("p{index}"))).await;
    }
    // A wait for a write that never comes takes 1.5 s, so the operator's own histogram would have each above 1 s.
    let metrics = cluster.replicas.metrics(0).await.unwrap();
    let within = |bound: &str| {
        let is_it =
            |line: &&str| line.contains("_bucket{") && line.contains("\"pods\"") && line.contains(bound);
        metrics.lines().find(is_it).unwrap().rsplit(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(within("+Inf") - within("le=\"1.0") < 3, "{metrics}");
}
