//! Our scheduler and the default one want the same room.

use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, phase};
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, gpu_nodes};

async fn none_fails(rules: Vec<serde_json::Value>, pods: Vec<Object>) {
    let cluster = Cluster::start(gpu_nodes(&[4, 4]).into_iter().map(|node| node.has("cpu", 8))).await;
    cluster.add_all(rules).await;
    cluster.add_all(pods.into_iter().map(|pod| pod.key("sandbox.gres.dev/run-for", "1s"))).await;
    let mut schedulers = std::collections::BTreeSet::new();
    for namespace in ["lab", "other"] {
        let have_ended = async || {
            let pods = cluster.pods(namespace).await?;
            Ok(pods.iter().all(|pod| ["Succeeded", "Failed"].contains(&phase(pod))).then_some(pods))
        };
        for pod in eventually("all have ended", 2 * PATIENCE, have_ended).await.unwrap() {
            assert_eq!(phase(&pod), "Succeeded", "{:?}", pod.status);
            schedulers.insert(pod.spec.unwrap().scheduler_name);
        }
    }
    assert_eq!(schedulers.len(), 2);
}

#[tokio::test]
async fn with_no_rule_at_all_every_pod_finishes() {
    let pod = |index: i64| {
        let plain = build::pod("other", &format!("p{index}")).asks("cpu", 4);
        if index % 2 == 0 { plain } else { plain.gpus(1) }
    };
    none_fails(Vec::new(), (0..40).map(pod).collect()).await;
}

#[tokio::test]
async fn a_burst_from_two_namespaces_with_one_under_a_policy_all_finishes() {
    let policy =
        build::policy("b", json!({"pods": {"namespaces": ["lab"], "limits": {"grpTres": {"cpu": 1000}}}}));
    let pod = |index: usize| build::pod(["lab", "other"][index % 2], &format!("p{index}")).asks("cpu", 1);
    none_fails(vec![policy], (0..96).map(pod).collect()).await;
}
