//! What kubectl says about a Job, a Deployment or the like whose pods will not run as its author expects.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use serde_json::json;

use crate::harness::{Cluster, mentions, outsider, workload};

async fn warnings_of_apply(cluster: &Cluster, object: Object) -> String {
    cluster.apply(&object.0.to_string()).await.unwrap().stderr
}

async fn warnings_of(cluster: &Cluster, command: &str) -> String {
    let output = cluster.kubectl(&command.split(' ').collect::<Vec<_>>(), "").await.unwrap();
    assert!(output.success, "kubectl {command}: {}", output.stderr);
    output.stderr
}

#[tokio::test]
async fn a_workload_that_never_makes_its_whole_gang_is_told_so() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    let member = || outsider("").key(keys::GANG_SIZE, "4");
    let four = |kind, name| workload("apps/v1", kind, name, member()).spec(json!({"replicas": 4}));
    mentions(
        &warnings_of_apply(&cluster, four("StatefulSet", "ordered")).await,
        "podManagementPolicy: Parallel",
    );
    mentions(
        &warnings_of_apply(&cluster, four("Deployment", "rolling")).await,
        "spec.strategy.type to Recreate",
    );

    let job = |pods: i64| workload("batch/v1", "Job", "train", member()).spec(json!({"parallelism": pods}));
    assert_eq!(warnings_of_apply(&cluster, job(4)).await, "");
    // This edit leaves the template as it is.
    mentions(&warnings_of_apply(&cluster, job(3)).await, "spec.parallelism is 3; raise that to 4");
}

#[tokio::test]
async fn each_key_that_is_put_on_a_workload_later_gets_a_warning() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let kinds = [
        ("batch/v1", "Job"),
        ("batch/v1", "CronJob"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "StatefulSet"),
        ("apps/v1", "DaemonSet"),
    ];
    for (api_version, kind) in kinds {
        cluster.add(workload(api_version, kind, "w", outsider("").key(keys::TIME, "1h"))).await;
        for (verb, key, value) in [
            ("annotate", keys::QOS, "high"),
            ("annotate", keys::QOS, "low"),
            ("label", keys::PREEMPTIBLE, "true"),
            // The template has another value, and that one counts.
            ("annotate", keys::TIME, "2h"),
        ] {
            let said =
                warnings_of(&cluster, &format!("{verb} {kind} w -n lab --overwrite {key}={value}")).await;
            mentions(&said, key);
            mentions(&said, "has no effect where it is");
        }
        assert_eq!(warnings_of(&cluster, &format!("annotate {kind} w -n lab note=other")).await, "");
    }
}

#[tokio::test]
async fn explain_shows_the_refusal_of_one_pod_beside_another_that_runs() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let pod = || outsider("").key(keys::TIME, "2h");
    cluster.add(workload("apps/v1", "Deployment", "serve", pod())).await;
    cluster.add(workload("batch/v1", "Job", "train", pod()).spec(json!({"completions": 2}))).await;
    cluster.runs_exactly("lab", 2).await;
    let limits = json!({"pods": {"namespaces": ["lab"], "limits": {"maxWall": "1h"}}});
    cluster.add(build::policy("short", limits)).await;
    cluster.shows("get grespolicy short", "in force").await;

    cluster.run("scale deploy serve -n lab --replicas=2").await;
    cluster.run(r#"patch job train -n lab -p {"spec":{"parallelism":2}}"#).await;
    let refusal = "QOSMaxWallDurationPerJobLimit";
    for name in ["deploy/serve", "job/train"] {
        let explain = format!("gres explain {name} -n lab");
        cluster.shows(&explain, refusal).await;
        mentions(&cluster.run(&explain).await, "1 Running");
    }

    // The Job's Event is still there, but the Job no longer lacks a pod.
    cluster.run(r#"patch job train -n lab -p {"spec":{"parallelism":1}}"#).await;
    assert!(!cluster.run("gres explain job/train -n lab").await.contains(refusal));
}
