//! Owners first, plans, packing, fair share and preemption within a pool.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{annotation, eventually, is_running};
use kube::ResourceExt;
use serde_json::json;

use super::{bound_at, job};
use crate::harness::{Cluster, PATIENCE, mentions, numbered, outsider, owner, workload};
use crate::stories::budgets::budget;

#[tokio::test]
async fn an_owner_goes_first_in_a_flooded_pool_and_so_does_a_pod_for_an_idle_type() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.add(build::gpu_node("t", 4, "T4")).await;
    cluster.book("r", json!({"tres": {"gpu:a100": 1}})).await;
    cluster.add(budget(json!({"grpTres": {"gpu": 4}}))).await;
    cluster.add_all(numbered(203, |name| outsider(name).key(keys::GRES, "gpu:a100").grace(0))).await;
    cluster.runs_exactly("other", 3).await;
    cluster.start_pod(job("idle", 1, 600).key(keys::GRES, "gpu:t4")).await;

    mentions(&cluster.stall_pod(owner("owner", "r")).await, "QOSGrpGRES");
    let first = cluster.running("other").await.pop().unwrap();
    cluster.run(&format!("delete pod -n other {first}")).await;
    cluster.pod_when("lab", "owner", is_running).await;
    assert_eq!(cluster.running("other").await.len(), 3);
}

#[tokio::test]
async fn small_pods_pack_and_a_large_one_has_a_plan_that_every_view_shows() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    cluster.add_all(numbered(6, |name| job(name, 1, 3600))).await;
    cluster.runs_exactly("other", 6).await;
    let whole = cluster.start_pod(job("whole", 8, 7200)).await;
    cluster.stall_pod(job("large", 8, 60)).await;
    mentions(
        &cluster.stall_pod(job("long", 1, 7200)).await,
        "Priority: a pod ahead in the queue is planned to start",
    );
    cluster.start_pod(job("short", 1, 60)).await;

    let other_node = if json!(whole.spec)["nodeName"] == "n1" { " on n2" } else { " on n1" };
    cluster.shows("gres explain large -n other", "Planned start:").await;
    mentions(&cluster.run("gres explain large -n other").await, other_node);
    mentions(&cluster.run("gres timeline").await, "planned");
    mentions(&cluster.run("gres timeline -o html").await, "8 GPUs kept for waiting pods");
    let array = workload("batch/v1", "Job", "array", job("", 1, 7200)).spec(json!({"parallelism": 5}));
    cluster.add(array).await;
    cluster.shows("gres queue -A", "(+4)").await;
    let listed = cluster.run("gres queue -A -o json").await;
    let rows = &serde_json::from_str::<serde_json::Value>(&listed).unwrap()["pods"];
    assert_eq!(
        (&rows[0]["name"], &rows[0]["position"], &rows[6]["position"]),
        (&json!("large"), &json!(1), &json!(7)),
        "{listed}"
    );
    assert!(rows[0]["plannedStart"].is_string());
}

#[tokio::test]
async fn two_labs_that_flood_get_gpu_time_by_their_shares() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let fair = |shares| json!({"pods": {"namespaceSelector": {}, "fairShare": {"shares": shares}}});
    cluster.add(build::policy("fair", fair(json!({"lab": 3})))).await;
    cluster.refuses(build::policy("second", fair(json!({}))), "GresPolicy fair has it already").await;
    cluster.refuses(build::policy("fair", fair(json!({"lab": 0}))), "the least share is 1").await;
    cluster.start_pod(build::pod("default", "blocker").gpus(8).grace(0)).await;
    // With no time limit, each would count for an hour, beside which the seconds of this test weigh nothing.
    let brief = |pod: Object| pod.key(keys::TIME, "4s").grace(0).key("sandbox.gres.dev/run-for", "2s");
    for namespace in ["other", "lab"] {
        cluster.add_all(numbered(150, |name| brief(build::pod(namespace, name).gpus(1)))).await;
    }
    cluster.run("delete pod blocker").await;
    // The labs take turns with all the GPUs, so the ratio swings around the shares by less and less.
    let minutes = "get grespolicy fair -o jsonpath={.status.usage[?(@.namespace!=\"default\")].tresMins.gpu}";
    let is_fair = async || {
        let used: Vec<f64> =
            cluster.run(minutes).await.split(' ').filter_map(|used| used.parse().ok()).collect();
        Ok(matches!(used[..], [lab, other] if other > 0.7 && (2.7..3.3).contains(&(lab / other)))
            .then_some(()))
    };
    eventually("usage is three to one", PATIENCE, is_fair).await.unwrap();
    assert!(cluster.pods("lab").await.unwrap().iter().any(|pod| bound_at(pod).is_none()), "both still flood");
}

#[tokio::test]
async fn a_pod_at_its_limit_preempts_in_its_pool_and_a_rolling_update_at_its_cap_says_why_it_hangs() {
    let cluster = Cluster::with_gpus(&[8]).await;
    cluster.run("create priorityclass high --value=100").await;
    cluster.add(budget(json!({"grpTres": {"gpu": 2}, "per": "Namespace"}))).await;
    cluster.start_pod(outsider("firm")).await;
    cluster.start_pod(outsider("yielding").key(keys::PREEMPTIBLE, "true").grace(1)).await;
    let important = |name| outsider(name).spec(json!({"priorityClassName": "high"}));
    cluster.start_pod(important("first")).await;
    mentions(&cluster.stall_pod(important("second")).await, "QOSGrpGRES");
    assert_eq!(cluster.running("other").await, ["firm", "first"]);

    let service = workload("apps/v1", "Deployment", "web", outsider("")).spec(json!({"replicas": 2}));
    mentions(&cluster.apply(&service.0.to_string()).await.unwrap().stderr, "a rolling update will hang");
    cluster.runs_exactly("lab", 2).await;
    cluster.run("rollout restart deployment -n lab web").await;
    cluster.shows("get pods -n lab", "SchedulingGated").await;
    let pods = cluster.pods("lab").await.unwrap();
    let new = pods.iter().find(|pod| !annotation(pod, keys::QUEUED).is_empty()).unwrap().name_any();
    mentions(&cluster.run(&format!("gres explain {new} -n lab")).await, "maxUnavailable: 1");
}
