//! Job arrays, which wait behind our gate.

use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{annotation, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, gpu_nodes, mentions, numbered, outsider, owner, soon};
use crate::stories::budgets::{budget, has_ended};

async fn queued(cluster: &Cluster, namespace: &str) -> Vec<Pod> {
    let pods = cluster.pods(namespace).await.unwrap();
    pods.into_iter().filter(|pod| json!(pod.spec)["schedulingGates"].is_array()).collect()
}

/// Waits until the operator's queue has so many pods.
async fn await_waiting(cluster: &Cluster, count: usize) {
    let has_all = async || {
        let metrics = cluster.replicas.metrics(0).await?;
        let by_reason = metrics.lines().filter(|line| line.starts_with("gres_queue_pods{"));
        let pods: f64 = by_reason.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
        Ok((pods as usize == count).then_some(()))
    };
    eventually("the operator has seen the pods", PATIENCE, has_all).await.unwrap();
}

#[tokio::test]
async fn an_array_under_a_limit_is_let_through_in_order_and_outlives_the_leader() {
    let cluster = Cluster::start_with(gpu_nodes(&[8; 8]), |options| options.replicas = 2).await;
    let limit = |gpus: i64| budget(json!({"grpTres": {"gpu": gpus}})).0.to_string();
    cluster.apply(&limit(4)).await.unwrap();
    cluster.add_all(numbered(40, |name| outsider(&format!("head-{name}")).label("part", "head"))).await;
    cluster.runs_exactly("other", 4).await;
    for pod in numbered(60, outsider) {
        cluster.add(pod).await;
    }
    assert_eq!(
        queued(&cluster, "other").await.iter().filter(|pod| pod.name_any().starts_with('p')).count(),
        60
    );
    let why = "QOSGrpGRES: GresPolicy b allows 4 gpu at once (grpTres); the pod needs 1 and 0 is left";
    assert_eq!(annotation(&cluster.pod("other", "p59").await.unwrap(), keys::QUEUED), why);
    cluster.shows("get events -n other --field-selector=involvedObject.name=p59", why).await;
    mentions(&cluster.run("gres explain p59 -n other").await, why);
    assert_eq!(cluster.run("gres queue -n other").await.matches("QOSGrpGRES").count(), 96);

    cluster.run("delete pods -n other -l part=head").await;
    cluster.runs_exactly("other", 4).await;
    assert_eq!(cluster.running("other").await, ["p0", "p1", "p2", "p3"]);
    assert_eq!(annotation(&cluster.pod("other", "p0").await.unwrap(), keys::QUEUED), "");
    assert_eq!(queued(&cluster, "other").await.len(), 56);

    cluster.restart(cluster.leader().await, Signal::TERM).await;
    cluster.apply(&limit(6)).await.unwrap();
    cluster.runs_exactly("other", 6).await;
    cluster.run("delete grespolicy b").await;
    cluster.runs_exactly("other", 60).await;
}

#[tokio::test]
async fn an_array_in_a_reservation_waits_for_its_window_and_then_for_room() {
    let cluster = Cluster::with_gpus(&[8]).await;
    cluster.run("create priorityclass high --value=100").await;
    let spec = |start: i64| json!({"startTime": soon(start).1, "tres": {"gpu": 8}});
    cluster.book("r", spec(3600)).await;
    cluster
        .add_all(numbered(40, |name| owner(&format!("head-{name}"), "r").grace(0).label("part", "head")))
        .await;
    cluster.runs_exactly("lab", 0).await;
    cluster.add_all(numbered(40, |name| owner(name, "r").key("sandbox.gres.dev/run-for", "1s"))).await;
    mentions(annotation(&cluster.pod("lab", "p9").await.unwrap(), keys::QUEUED), "reservation r starts at");

    cluster.book("r", spec(0)).await;
    cluster.runs_exactly("lab", 8).await;
    let are_told = async || {
        let is_told = |pod: &&Pod| annotation(pod, keys::QUEUED).contains("and 0 is left");
        Ok((queued(&cluster, "lab").await.iter().filter(is_told).count() >= 20).then_some(()))
    };
    eventually("most are still gated, for a new reason", PATIENCE, are_told).await.unwrap();
    cluster.start_pod(owner("boss", "r").spec(json!({"priorityClassName": "high"}))).await;

    cluster.run("delete pods -n lab -l part=head").await;
    let ended =
        async || Ok((cluster.pods("lab").await?.into_iter().filter(has_ended).count() == 40).then_some(()));
    eventually("the whole array has run", PATIENCE, ended).await.unwrap();
}

#[tokio::test]
async fn on_a_full_cluster_an_array_stays_gated_and_holds_up_no_pod_of_another_kind() {
    let cluster = Cluster::with_gpus(&[2]).await;
    cluster.start_pod(build::pod("lab", "resident").gpus(2)).await;
    let limit = json!({"pods": {"namespaces": ["other"], "limits": {"grpTres": {"gpu": 40}}}});
    cluster.add(build::policy("b", limit)).await;

    // Of 40 pods of one kind, 32 are shown. The operator must have seen those before the others come.
    cluster.add_all(numbered(32, |name| outsider(&format!("head-{name}")))).await;
    await_waiting(&cluster, 32).await;
    cluster.add_all(numbered(8, |name| outsider(&format!("tail-{name}")))).await;
    assert_eq!(queued(&cluster, "other").await.len(), 8);

    // Pods of another kind are shown too, until 40 are.
    cluster.add_all(numbered(8, |name| outsider(&format!("cpu-{name}")).asks("cpu", 1))).await;
    await_waiting(&cluster, 48).await;
    assert_eq!(queued(&cluster, "other").await.len(), 8);
    cluster.add_all(numbered(10, outsider)).await;
    cluster.add(outsider("large").gpus(2)).await;

    // Autoscalers see as many pods as the limit would let run.
    cluster.add(outsider("late")).await;
    cluster.shows("get events -n other --field-selector=involvedObject.name=late", "QOSGrpGRES").await;
    assert_eq!(queued(&cluster, "other").await.len(), 8 + 12);

    // A pod of another kind does not wait for them if it has a node.
    cluster
        .add(build::gpu_node("t", 1, "T4").spec(json!({"taints": [{"key": "t4", "effect": "NoSchedule"}]})))
        .await;
    cluster
        .start_pod(outsider("tolerant").spec(json!({"tolerations": [{"key": "t4", "operator": "Exists"}]})))
        .await;

    cluster.add(build::gpu_node("n2", 64, "A100")).await;
    let is_used_up = async || Ok((cluster.running("other").await.len() >= 39).then_some(()));
    eventually("the pool is used up", PATIENCE, is_used_up).await.unwrap();
}
