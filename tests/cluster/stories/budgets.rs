//! Limits and budgets.

use gres_operator::api::policy::NamespaceUsage;
use gres_operator::api::{GresPolicy, keys};
use gres_operator::sandbox::build::{self, Object, gpu_node};
use gres_operator::sandbox::query::{eventually, is_running, phase};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, mentions, numbered, outsider};

pub fn budget(limits: Value) -> Object {
    Object(build::policy("b", json!({"pods": {"namespaceSelector": {}, "limits": limits}})))
}

/// A namespace's row in a policy's status, once it is as wanted.
pub async fn usage(
    cluster: &Cluster,
    policy: &str,
    namespace: &str,
    is_so: impl Fn(&NamespaceUsage) -> bool,
) -> NamespaceUsage {
    let api = Api::<GresPolicy>::all(cluster.client.clone());
    let row =
        async || {
            Ok(api.get(policy).await?.status.and_then(|status| {
                status.usage.into_iter().find(|row| row.namespace == namespace && is_so(row))
            }))
        };
    match eventually("usage is shown", PATIENCE, row).await {
        Ok(row) => row,
        Err(_) => panic!("{:#?}", api.get(policy).await.unwrap().status),
    }
}

/// The GPU-seconds charged to `other`, once none of its GPU pods runs.
pub async fn charged(cluster: &Cluster, at_least: f64) -> f64 {
    let seconds = |row: &NamespaceUsage| row.tres_mins["gpu"].parse::<f64>().unwrap() * 60.0;
    seconds(&usage(cluster, "b", "other", |row| row.running["gpu"] == "0" && seconds(row) >= at_least).await)
}

pub fn brief(name: &str, gpus: i64, seconds: i64) -> Object {
    outsider(name).gpus(gpus).key("sandbox.gres.dev/run-for", &format!("{seconds}s"))
}

pub fn has_ended(pod: &Pod) -> bool {
    phase(pod) == "Succeeded"
}

#[tokio::test]
async fn a_pod_starts_only_if_its_whole_run_is_funded_and_pays_for_what_it_ran() {
    let cluster = Cluster::with_gpus(&[8]).await;
    cluster.add(budget(json!({"grpTresMins": {"gpu": 10}, "whenSpent": "Evict"}))).await;
    cluster.refuses(outsider("never").key(keys::TIME, "11m"), "QOSGrpGRESMinutes: GresPolicy b has a budget of 10 gpu-minutes (grpTresMins), and the pod alone needs 11").await;

    // None of these ever runs, and so none costs anything.
    let dry = outsider("dry").key(keys::TIME, "10m").spec(json!({"nodeName": "n1"})).0.to_string();
    assert!(cluster.kubectl(&["create", "--dry-run=server", "-f", "-"], &dry).await.unwrap().success);
    cluster.refuses(outsider("too-large").gpus(9).spec(json!({"nodeName": "n1"})), "Resources").await;
    cluster
        .stall_pod(outsider("homeless").key(keys::TIME, "10m").spec(json!({"nodeSelector": {"no": "where"}})))
        .await;

    cluster.start_pod(brief("first", 4, 6).key(keys::TIME, "2m")).await;
    let why = cluster.stall_pod(brief("second", 1, 3).key(keys::TIME, "5m")).await;
    mentions(
        &why,
        "QOSGrpGRESMinutes: GresPolicy b has a budget of 10 gpu-minutes (grpTresMins); the pod needs 5 and 2 is left",
    );
    cluster
        .refuses(
            outsider("direct").key(keys::TIME, "5m").spec(json!({"nodeName": "n1"})),
            "QOSGrpGRESMinutes",
        )
        .await;
    cluster.pod_when("other", "second", has_ended).await;
    let seconds = charged(&cluster, 25.0).await;
    assert!((seconds - 27.0).abs() <= 5.1, "{seconds} GPU-seconds for 4 x 6 + 3");
}

#[tokio::test]
async fn a_spent_budget_warns_evicts_and_stops_only_pods_that_need_it() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let policy = |minutes: f64| {
        budget(json!({"per": "Namespace", "grpTresMins": {"gpu": minutes}, "whenSpent": "Evict"}))
    };
    cluster.apply(&policy(0.2).0.to_string()).await.unwrap();
    cluster
        .add(build::policy(
            "least",
            json!({"pods": {"selector": {"matchLabels": {"kind": "job"}}, "minimum": {"gpu": 1}}}),
        ))
        .await;
    let job = |name| build::pod("other", name).label("kind", "job").asks("cpu", 1);
    cluster.start_pod(job("cpu-only")).await;
    cluster.shows("describe pod -n other cpu-only", "the gpu budget of GresPolicy b runs out").await;
    cluster.is_gone("other", "cpu-only").await;
    assert!(charged(&cluster, 12.0).await < 16.0);
    cluster.shows("describe grespolicy b", "namespace other has used 90% of its 0.2 gpu-minutes").await;

    mentions(&cluster.stall_pod(job("late")).await, "QOSGrpGRESMinutes");
    cluster.start_pod(build::pod("other", "service").asks("cpu", 1)).await;
    let topped_up = policy(0.2)
        .spec(json!({"pods": {"limits": {"extra": [{"namespace": "other", "tresMins": {"gpu": 100}}]}}}));
    cluster.apply(&topped_up.0.to_string()).await.unwrap();
    cluster.pod_when("other", "late", is_running).await;
    mentions(
        &cluster.apply(&policy(0.1).0.to_string()).await.unwrap().stderr,
        "and the budget is 0.1; Evict will end 1 pod(s) now",
    );
    cluster.is_gone("other", "late").await;
    assert_eq!(cluster.running("other").await, ["service"]);
}

#[tokio::test]
async fn a_typed_cap_holds_for_untyped_pods_in_each_namespace_of_a_burst() {
    let nodes = (0..10).map(|index| gpu_node(&format!("n{index}"), 8, "NVIDIA-A100-SXM4-80GB"));
    let cluster = Cluster::start_with(nodes, |options| options.replicas = 2).await;
    cluster.add(budget(json!({"per": "Namespace", "grpTres": {"gpu:a100": 5}}))).await;
    cluster
        .add_all((0..80).map(|index| build::pod(["lab", "other"][index % 2], &format!("p{index}")).gpus(1)))
        .await;
    cluster.runs_exactly("lab", 5).await;
    cluster.runs_exactly("other", 5).await;
    cluster.add(gpu_node("t4", 3, "Tesla-T4")).await;
    let all = async || {
        Ok((cluster.running("lab").await.len() + cluster.running("other").await.len() == 13).then_some(()))
    };
    eventually("other GPUs are not capped", PATIENCE, all).await.unwrap();
}

#[tokio::test]
async fn a_large_pod_is_not_starved_and_a_resize_is_limited_too() {
    let cluster = Cluster::with_gpus(&[16]).await;
    cluster.add(budget(json!({"per": "Namespace", "grpTres": {"gpu": 4, "cpu": 8}}))).await;
    for (name, seconds) in [("a", 5), ("b", 7), ("c", 9)] {
        cluster.start_pod(brief(name, 1, seconds)).await;
    }
    cluster.stall_pod(brief("large", 4, 2)).await;
    mentions(&cluster.stall_pod(outsider("small")).await, "pods ahead of it in the queue");
    cluster.add_all(numbered(5, outsider)).await;
    cluster.start_pod(build::pod("lab", "other-pool").gpus(4).asks("cpu", 4)).await;
    cluster.pod_when("other", "large", has_ended).await;
    cluster.runs_exactly("other", 4).await;
    assert!(cluster.running("other").await.contains(&"small".into()));

    let size = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 9}, "limits": {"cpu": 9}}}]}}).to_string();
    mentions(
        &cluster
            .fails(&["patch", "pod", "-n", "lab", "other-pool", "--subresource=resize", "-p", &size], "")
            .await,
        "QOSGrpCpuLimit",
    );
}
