//! Usage is never lost, and never charged twice.

use std::time::Duration;

use gres_operator::quota::ledger::shard_of;
use gres_operator::sandbox::query::is_running;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, mentions, outsider};
use crate::stories::budgets::{brief, budget, charged, has_ended, usage};

async fn with_budget() -> Cluster {
    let cluster = Cluster::with_gpus(&[8]).await;
    cluster.add(budget(json!({"grpTresMins": {"gpu": 100}, "whenSpent": "LetFinish"}))).await;
    cluster
}

#[tokio::test]
async fn usage_survives_a_kill_and_the_deletion_of_its_policy() {
    let cluster = with_budget().await;
    cluster.start_pod(brief("before", 1, 2)).await;
    cluster.start_pod(brief("ends-unseen", 2, 9)).await;
    cluster.start_pod(brief("outlasts", 1, 18)).await;
    usage(&cluster, "b", "other", |row| row.running["gpu"] == "3").await;
    cluster.take_down(Signal::KILL).await;
    cluster.pod_when("other", "ends-unseen", has_ended).await;
    // The outage goes on, so that a charge up to its end would show.
    tokio::time::sleep(Duration::from_secs(3)).await;
    cluster.bring_up().await;

    cluster.run("delete grespolicy b").await;
    cluster.pod_when("other", "outlasts", has_ended).await;
    cluster.add(budget(json!({"grpTresMins": {"gpu": 100}, "whenSpent": "LetFinish"}))).await;
    let seconds = charged(&cluster, 0.0).await;
    assert!((seconds - 38.0).abs() <= 4.1, "{seconds} GPU-seconds for 2 + 2 x 9 + 18");
}

#[tokio::test]
async fn a_damaged_ledger_stops_its_pool_until_a_backup_is_restored() {
    let cluster = with_budget().await;
    cluster.add(brief("first", 4, 2)).await;
    let before = charged(&cluster, 4.0).await;
    let name = format!("gres-ledger-b-{}", shard_of("other"));
    cluster.shows(&format!("get configmap -n gres-system {name} -o yaml"), r#""running":{}"#).await;
    let backup = cluster.run("get configmaps -n gres-system -l gres.dev/ledger -o yaml").await;

    cluster
        .run(&format!(
            r#"patch configmap -n gres-system {name} -p {{"data":{{"ledger.json":"{{\"version\":9}}"}}}}"#
        ))
        .await;
    cluster.shows("get grespolicy b", &format!("ConfigMap {name} has format version 9")).await;
    mentions(
        &cluster.stall_pod(outsider("blocked").key("sandbox.gres.dev/run-for", "4s")).await,
        "AccountingPolicy: the usage of GresPolicy b is not known",
    );
    mentions(&cluster.run(&format!("get configmap -n gres-system {name} -o yaml")).await, r#"{"version":9}"#);

    assert!(cluster.kubectl(&["replace", "--force", "-f", "-"], &backup).await.unwrap().success);
    cluster.pod_when("other", "blocked", is_running).await;
    let after = charged(&cluster, before + 2.0).await;
    assert!((after - before - 4.0).abs() <= 1.1, "{before}, and then {after}");

    // A user who may do anything in their own namespace cannot touch it.
    cluster.run("create rolebinding boss -n other --clusterrole=admin --user=alice").await;
    mentions(
        &cluster.fails(&["delete", "configmap", "-n", "gres-system", &name, "--as=alice"], "").await,
        "forbidden",
    );
    cluster.run(&format!("delete configmap -n gres-system {name}")).await;
    cluster.shows("get grespolicy b -o jsonpath=[{.status.usage}]", "[]").await;
}
