//! Bad days: no replica, a frozen one, or an API server that restarts.

use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, gpu_nodes, numbered, outsider, owner, workload};

/// Sends pods one by one, as a controller that retries would.
async fn stream(cluster: &Cluster, names: std::ops::Range<usize>) {
    for index in names {
        let is_stored = async || {
            Ok(cluster
                .create(outsider(&format!("p{index}")))
                .await
                .map_or_else(|error| error.to_string().contains("already exists"), |_| true)
                .then_some(()))
        };
        eventually("the pod is created", PATIENCE, is_stored).await.unwrap();
    }
}

async fn with_100_of_160_reserved() -> Cluster {
    let cluster = Cluster::start_with(gpu_nodes(&[8; 20]), |options| options.replicas = 2).await;
    cluster.book("r", json!({"nodes": "ALL", "tresPerNode": {"gpu": 5}})).await;
    cluster
}

async fn each_side_gets_exactly_its_own(cluster: &Cluster) {
    cluster.runs_exactly("other", 60).await;
    cluster.add_all(numbered(100, |name| owner(name, "r"))).await;
    cluster.runs_exactly("lab", 100).await;
    assert_eq!(cluster.running("other").await.len(), 60);
}

#[tokio::test]
async fn one_replica_freezes_past_its_lease_and_then_the_other_is_killed() {
    let cluster = with_100_of_160_reserved().await;
    stream(&cluster, 0..25).await;
    let first = cluster.leader().await;
    cluster.replicas.signal(first, Signal::STOP).unwrap();
    let takeover =
        eventually("the other leads", PATIENCE, async || Ok((cluster.leader().await != first).then_some(())));
    tokio::join!(stream(&cluster, 25..30), takeover).1.unwrap();
    cluster.replicas.signal(first, Signal::CONT).unwrap();
    stream(&cluster, 30..60).await;
    cluster.replicas.signal(1 - first, Signal::KILL).unwrap();
    stream(&cluster, 60..90).await;
    each_side_gets_exactly_its_own(&cluster).await;
}

#[tokio::test]
async fn the_api_server_restarts_and_a_watch_that_was_cut_must_list_again() {
    let mut cluster = with_100_of_160_reserved().await;
    stream(&cluster, 0..40).await;
    cluster.runs_exactly("other", 40).await;
    // A frozen replica misses these deletions, and after the restart cannot ask for them.
    let leader = cluster.leader().await;
    cluster.replicas.signal(leader, Signal::STOP).unwrap();
    cluster.run("delete pods -n other p0 p1 p2 p3 p4").await;
    cluster.restart_api_server().await;
    cluster.replicas.signal(leader, Signal::CONT).unwrap();
    stream(&cluster, 40..90).await;
    each_side_gets_exactly_its_own(&cluster).await;
}

#[tokio::test]
async fn with_every_replica_down_only_pods_under_a_rule_wait_and_what_slips_in_is_reported() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let selector = json!({"matchLabels": {"kind": "job"}, "matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]});
    let rules = [
        build::policy(
            "least",
            json!({"pods": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}, "selector": selector, "minimum": {"gpu": 1}}}),
        ),
        build::policy("timed", json!({"pods": {"namespaces": ["lab"], "defaults": {"time": "1h"}}})),
        build::policy(
            "capped",
            json!({"pods": {"namespaceSelector": {}, "limits": {"grpTres": {"gpu": 8}}}}),
        ),
        build::tiered("tmpx", json!({"tiers": [{"name": "a", "resource": "example.com/tmp1"}]})),
    ];
    cluster.add_all(rules).await;
    cluster.book("r", json!({"tres": {"gpu": 3}})).await;
    cluster.add(outsider("foreign").spec(json!({"schedulerName": "another"}))).await;
    for published in ["example.com/tmp1", ";foreign/"] {
        cluster.shows("get configmaps -n gres-system -o yaml", published).await;
    }
    cluster.take_down(Signal::KILL).await;
    let is_in_force = async || {
        let probe = build::pod("other", "probe").asks("example.com/tmp1", 1).0.to_string();
        Ok((!cluster.kubectl(&["create", "--dry-run=server", "-f", "-"], &probe).await?.success)
            .then_some(()))
    };
    eventually("the API server has read what was published", PATIENCE, is_in_force).await.unwrap();

    let plain = |name| build::pod("other", name);
    let stopped =
        [plain("a").label("kind", "job"), build::pod("lab", "b"), plain("c").asks("example.com/tmp1", 1)];
    for pod in stopped {
        cluster.refuses(pod, "gres-operator did not answer").await;
    }
    for pod in [
        outsider("d"),
        outsider("e").spec(json!({"nodeName": "n1"})),
        plain("f").key("gres.dev/admission", "forged"),
        plain("g").label("kind", "job").label(keys::VIA, "scheduler"),
        outsider("h").label(keys::VIA, "scheduler").spec(json!({"nodeName": "n1"})),
    ] {
        cluster.refuses(pod, "failed calling webhook").await;
    }
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"namespace": "other", "name": "foreign"}, "target": {"name": "n1"}});
    cluster.refuses(binding, "the pod asks for a GRES").await;
    cluster.start_pod(plain("ordinary").label("kind", "job").label("free", "yes")).await;
    cluster.run("delete pod -n other ordinary").await;
    cluster.start_pod(plain("greedy").asks("cpu", 30)).await;
    // A cold cluster needs its DaemonSets, even in a namespace under a policy.
    cluster.add(workload("apps/v1", "DaemonSet", "network", build::pod("", ""))).await;
    cluster.runs_exactly("lab", 1).await;

    cluster.bring_up().await;
    cluster
        .shows(
            "describe pod -n other greedy",
            "could not be asked, and would have been refused: ReqNodeNotAvail",
        )
        .await;
    cluster.shows("get resv r -o wide", "still hold 14 cpu on n1").await;
    cluster.start_pod(plain("a").label("kind", "job")).await;
    // The fail-closed policy lags behind a policy that is deleted, and that must refuse nobody.
    cluster.run("delete grespolicy timed").await;
    cluster.add_all(numbered(20, |name| build::pod("lab", name))).await;
}
