//! Pods that have a node to themselves.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object, gpu_node};
use gres_operator::sandbox::query::{annotation, is_running, node_of};
use serde_json::json;

use crate::harness::{Cluster, mentions, numbered, workload};
use crate::stories::budgets::usage;

fn exclusive(name: &str) -> Object {
    build::pod("other", name).key(keys::EXCLUSIVE, "true")
}

#[tokio::test]
async fn an_exclusive_pod_holds_and_pays_for_the_node_but_for_widgets_only_as_asked() {
    let sized = |name, widgets, kind| {
        gpu_node(name, 4, "A100").has("example.com/widget", widgets).label("example.com/type", kind)
    };
    let cluster = Cluster::start([
        sized("n1", 10, "red"),
        sized("n2", 10, "blue"),
        sized("n3", 20, "blue"),
        sized("n4", 10, "red"),
    ])
    .await;
    let widget = json!({"name": "widget", "resource": "example.com/widget", "typeLabel": "example.com/type", "flags": ["Explicit"]});
    let pods = json!({"namespaces": ["other"], "exclusive": true, "limits": {"grpTres": {"widget": 20}}});
    cluster.add(build::policy("whole", json!({"nodes": {"gres": [widget]}, "pods": pods}))).await;

    let large = cluster.start_pod(build::pod("other", "large").key(keys::GRES, "widget:15")).await;
    assert_eq!(node_of(&large), "n3");
    let four = cluster
        .start_pod(
            build::pod("other", "four").key(keys::GRES, "widget:blue:4").asks("cpu", 1).asks("memory", "1Gi"),
        )
        .await;
    assert_eq!(
        annotation(&four, keys::ALLOC_TRES),
        "cpu=64,mem=1Gi,gres/gpu=4,gres/gpu:a100=4,gres/widget=4,gres/widget:blue=4"
    );
    let none = cluster.start_pod(build::pod("other", "none")).await;
    assert_eq!(annotation(&none, keys::ALLOC_TRES), "cpu=64,gres/gpu=4,gres/gpu:a100=4");
    mentions(annotation(&none, keys::CHANGES), "made the pod exclusive (GresPolicy whole)");

    mentions(
        &cluster.stall_pod(build::pod("other", "over").key(keys::GRES, "widget:2")).await,
        "QOSGrpGRES: GresPolicy whole allows 20 widget at once (grpTres); the pod needs 2 and 1 is left",
    );
    let row = usage(&cluster, "whole", "other", |row| row.running["gpu"] == "12").await;
    assert_eq!((row.running["cpu"].as_str(), row.running["widget"].as_str()), ("192", "19"));
}

#[tokio::test]
async fn nothing_but_a_daemon_joins_an_exclusive_pod() {
    let cluster =
        Cluster::start_with(["n1", "n2", "n3"].map(build::node), |options| options.replicas = 2).await;
    cluster.start_pod(build::pod("lab", "resident").spec(json!({"nodeName": "n3"}))).await;
    cluster.add_all(numbered(6, exclusive)).await;
    cluster.runs_exactly("other", 2).await;
    let pods = cluster.pods("other").await.unwrap();
    let mut nodes: Vec<_> = pods.iter().filter(|pod| is_running(pod)).map(node_of).collect();
    nodes.sort();
    assert_eq!(nodes, ["n1", "n2"]);

    let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}});
    mentions(
        &cluster.stall_pod(build::pod("lab", "tiny").spec(pinned)).await,
        "an exclusive pod has the node",
    );
    cluster
        .refuses(build::pod("lab", "direct").spec(json!({"nodeName": "n2"})), "an exclusive pod has the node")
        .await;
    cluster.add(workload("apps/v1", "DaemonSet", "agent", build::pod("", ""))).await;
    cluster.runs_exactly("lab", 4).await;
    cluster.run("delete pod -n lab resident").await;
    cluster.runs_exactly("other", 3).await;
}
