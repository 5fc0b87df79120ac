//! Access by user and group, carried through workloads.

use gres_operator::api::keys;
use gres_operator::sandbox::Output;
use gres_operator::sandbox::build::Object;
use serde_json::json;

use crate::harness::{Cluster, mentions, owner, workload};

const DENIED: &str = "does not admit the user";

async fn apply_as(cluster: &Cluster, user: &[&str], object: Object) -> Output {
    cluster.kubectl(&[&["apply", "-f", "-", "--as"], user].concat(), &object.0.to_string()).await.unwrap()
}

#[tokio::test]
async fn users_and_groups_are_carried_through_workloads_and_cannot_be_forged() {
    let cluster = Cluster::with_gpus(&[16]).await;
    cluster.empower("alice").await;
    cluster.empower("mallory").await;
    cluster.book("hers", json!({"tres": {"gpu": 8}, "access": {"users": ["alice"]}})).await;
    cluster
        .book("team", json!({"tres": {"gpu": 2}, "access": {"groups": ["physics"], "users": ["-mallory"]}}))
        .await;

    let forged = |name: &str| owner(name, "hers").key(keys::SUBMITTER, r#"{"username":"alice"}"#);
    mentions(&apply_as(&cluster, &["mallory"], forged("direct")).await.stderr, DENIED);
    mentions(
        &apply_as(&cluster, &["mallory", "--as-group=physics"], owner("denied", "team")).await.stderr,
        DENIED,
    );
    mentions(
        &apply_as(&cluster, &["alice"], owner("groupless", "team")).await.stderr,
        "does not admit the groups",
    );
    assert!(apply_as(&cluster, &["alice", "--as-group=physics"], owner("member", "team")).await.success);

    let kinds = [
        ("batch/v1", "Job"),
        ("batch/v1", "CronJob"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "StatefulSet"),
        ("apps/v1", "ReplicaSet"),
    ];
    for (version, kind) in kinds {
        let of = |user: &str, pod| workload(version, kind, &format!("{user}-{}", kind.to_lowercase()), pod);
        let output = apply_as(&cluster, &["alice"], of("alice", owner("", "hers"))).await;
        assert!(output.success, "{}", output.stderr);
        mentions(&apply_as(&cluster, &["mallory"], of("mallory", forged(""))).await.stderr, DENIED);
    }
    // A suspended Job is only warned, and its pods are refused later.
    let held_back = workload("batch/v1", "Job", "mallory-job", forged("")).spec(json!({"suspend": true}));
    assert!(apply_as(&cluster, &["mallory"], held_back).await.success);
    cluster.run(r#"patch job -n lab mallory-job -p {"spec":{"suspend":false}}"#).await;
    cluster.shows("get events -n lab", "Created job alice-cronjob").await;
    cluster.run(r#"patch cronjob -n lab alice-cronjob --as mallory -p {"spec":{"suspend":true}}"#).await;
    cluster.shows("get events -n lab --field-selector=reason=FailedCreate", "mallory-job").await;
    cluster.runs_exactly("lab", 1 + kinds.len()).await;

    // Scaling is not authorship, but changing what runs is.
    cluster.run(r#"patch deployment -n lab alice-deployment --as mallory -p {"spec":{"replicas":2}}"#).await;
    cluster.runs_exactly("lab", 2 + kinds.len()).await;
    cluster.run("rollout restart -n lab statefulset/alice-statefulset --as mallory").await;
    cluster.run("rollout status -n lab statefulset/alice-statefulset --timeout=60s").await;
    let take_over = "set image -n lab deployment/alice-deployment main=example.com/miner --as mallory";
    mentions(&cluster.fails(&Vec::from_iter(take_over.split(' ')), "").await, DENIED);
    assert!(!cluster.run("get pods -n lab -o json").await.contains("miner"));
}
