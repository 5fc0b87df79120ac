//! No route gives an outsider a reserved GPU, or the CPU and memory held with it.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{annotation, eventually, is_running};
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, mentions, outsider, owner};

const HELD: &str = "reservation r holds";

/// One node whose free half is taken but for 2 cores.
async fn nearly_full() -> Cluster {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"tres": {"gpu": 2}})).await;
    cluster.start_pod(outsider("legal").gpus(2).asks("cpu", 30).asks("memory", "100Gi")).await;
    cluster
}

fn binding(name: &str) -> Object {
    Object(
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "n1"}}),
    )
}

async fn post(cluster: &Cluster, path: &str, body: Value) -> gres_operator::sandbox::Output {
    cluster
        .kubectl(&["create", "--raw", &format!("/api/v1/namespaces/{path}"), "-f", "-"], &body.to_string())
        .await
        .unwrap()
}

#[tokio::test]
async fn no_kind_of_pod_and_no_scheduler_gets_past_a_hold() {
    let cluster = nearly_full().await;
    cluster.run("create priorityclass top --value=1000000000 --preemption-policy=Never").await;
    let gpu = json!({"limits": {"nvidia.com/gpu": "1"}});
    let plain = |name| build::pod("other", name);
    let daemon =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
    let waiting = [
        plain("init").spec(json!({"initContainers": [{"name": "i", "image": "i", "resources": gpu}]})),
        plain("sidecar").spec(json!({"initContainers": [{"name": "i", "image": "i", "restartPolicy": "Always", "resources": gpu}]})),
        outsider("tolerant").spec(json!({"tolerations": [{"operator": "Exists"}]})),
        outsider("important").spec(json!({"priorityClassName": "top"})),
        outsider("forged").key(keys::IN_RESERVATION, "r").label(keys::IN_RESERVATION, "r"),
        plain("cpu").asks("cpu", 3),
        plain("memory").asks("memory", "29Gi"),
        plain("pod-level").spec(json!({"resources": {"requests": {"cpu": "3"}}})),
    ];
    for pod in waiting {
        mentions(&cluster.stall_pod(pod).await, HELD);
    }
    let on_node = json!({"nodeName": "n1"});
    cluster.refuses(outsider("direct").spec(on_node.clone()), HELD).await;
    cluster
        .refuses(
            plain("daemon")
                .asks("cpu", 3)
                .spec(on_node.clone())
                .with(json!({"metadata": {"ownerReferences": daemon}})),
            HELD,
        )
        .await;

    cluster.add(outsider("manual").spec(json!({"schedulerName": "by-hand"}))).await;
    for path in ["other/pods/manual/binding", "other/bindings"] {
        mentions(&post(&cluster, path, binding("manual").0).await.stderr, HELD);
        mentions(
            &post(&cluster, path, binding("manual").key(keys::IN_RESERVATION, "r").0).await.stderr,
            HELD,
        );
        mentions(
            &post(&cluster, path, binding("manual").key(keys::RESERVATION, "r").0).await.stderr,
            "a binding cannot set",
        );
    }
    assert_eq!(
        cluster.run("get pods -n other --field-selector=spec.nodeName=n1 -o name").await,
        "pod/legal\n"
    );

    // The same routes are open to owners, who are counted like any other.
    cluster.add(owner("manual", "r").spec(json!({"schedulerName": "by-hand"}))).await;
    assert!(post(&cluster, "lab/bindings", binding("manual").0).await.success);
    assert_eq!(annotation(&cluster.pod_when("lab", "manual", is_running).await, keys::IN_RESERVATION), "r");
    assert_eq!(
        annotation(
            &cluster.start_pod(owner("direct", "r").spec(on_node.clone())).await,
            keys::IN_RESERVATION
        ),
        "r"
    );
    cluster.refuses(owner("third", "r").spec(on_node), "reservation r has 2 nvidia.com/gpu").await;
}

#[tokio::test]
async fn a_running_pod_can_neither_grow_into_a_hold_nor_change_its_keys() {
    let cluster = nearly_full().await;
    let size = |cpu: i64| {
        json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}}]}}).to_string()
    };
    let resize = ["patch", "pod", "-n", "other", "legal", "--subresource=resize", "-p"];
    mentions(&cluster.fails(&[&resize[..], &[&size(33)]].concat(), "").await, HELD);
    cluster.run(&format!("{} {}", resize.join(" "), size(32))).await;
    mentions(&cluster.stall_pod(build::pod("other", "crumb").asks("cpu", 1)).await, HELD);

    let daemon =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
    let edits = [
        (json!({"annotations": {keys::IN_RESERVATION: "r"}}), "cannot be added, changed or removed"),
        (json!({"annotations": {keys::ALLOC_TRES: "cpu=0"}}), "cannot be added, changed or removed"),
        (json!({"annotations": {keys::ALLOC_TRES: null}}), "cannot be added, changed or removed"),
        (json!({"annotations": {"GRES.dev/preemptible": "true"}}), "cannot be added, changed or removed"),
        (json!({"labels": {keys::RESERVATION: "r"}}), "cannot be added, changed or removed"),
    ];
    for (metadata, cause) in edits {
        let patch = json!({"metadata": metadata}).to_string();
        for subresource in ["--subresource=", "--subresource=status"] {
            mentions(
                &cluster
                    .fails(
                        &["patch", "pod", "-n", "other", "legal", subresource, "--type=merge", "-p", &patch],
                        "",
                    )
                    .await,
                cause,
            );
        }
    }
    let adopt = json!({"metadata": {"ownerReferences": daemon}}).to_string();
    mentions(
        &cluster.fails(&["patch", "pod", "-n", "other", "crumb", "--type=merge", "-p", &adopt], "").await,
        "only the DaemonSet controller",
    );
    cluster.run("annotate pod -n other legal note=fine").await;
}

#[tokio::test]
async fn racing_requests_never_get_the_same_gpu() {
    let cluster = Cluster::start_with(crate::harness::gpu_nodes(&[8]), |options| options.replicas = 2).await;
    cluster.book("r", json!({"tres": {"gpu": 5}})).await;
    let racers = crate::harness::numbered(24, |name| outsider(name).spec(json!({"nodeName": "n1"})));
    let results = futures::future::join_all(racers.into_iter().map(|pod| cluster.create(pod))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 3);
    cluster.runs_exactly("other", 3).await;
}

#[tokio::test]
async fn an_assumed_pod_that_is_never_written_is_forgotten() {
    let cluster = Cluster::with_gpus(&[2]).await;
    cluster.book("r", json!({"tres": {"gpu": 1}})).await;
    cluster.add(build::pod("other", "twin").spec(json!({"schedulerName": "none"}))).await;
    // Admission passes, and only then is the name found to be taken.
    cluster.refuses(outsider("twin").spec(json!({"nodeName": "n1"})), "already exists").await;
    mentions(&cluster.stall_pod(outsider("next")).await, HELD);
    cluster.pod_when("other", "next", is_running).await;
}

#[tokio::test]
async fn a_pod_that_the_pod_webhook_missed_is_refused_if_it_needed_it() {
    let cluster = nearly_full().await;
    let astray =
        json!({"webhooks": [{"name": "pods.gres.dev", "clientConfig": {"service": {"name": "nowhere"}}}]});
    cluster.run(&format!("patch mutatingwebhookconfiguration gres-operator -p {astray}")).await;
    let is_missed = async || {
        let dry_run =
            cluster.kubectl(&["create", "--dry-run=server", "-f", "-"], &outsider("p").0.to_string()).await?;
        Ok((!dry_run.success).then_some(()))
    };
    eventually("the API server has noticed", PATIENCE, is_missed).await.unwrap();
    let plain = || build::pod("other", "p");
    for pod in [
        outsider("p"),
        outsider("p").key("kubernetes.io/config.mirror", "1").spec(json!({"nodeName": "n1"})),
        plain().key(keys::SUBMITTER, "{}"),
        plain().inside("r"),
    ] {
        cluster.refuses(pod, "pod webhook did not answer in time").await;
    }
    // The label is worked out afresh, so a copy of it gets nothing past the binding webhook.
    cluster.refuses(outsider("p").label(keys::VIA, "scheduler").spec(json!({"nodeName": "n1"})), HELD).await;
    cluster.start_pod(plain()).await;

    // As if a later webhook had named the node, and our second call had failed.
    let forget = json!({"webhooks": [{"name": "marked-pods.gres.dev", "$patch": "delete"}]});
    cluster.run(&format!("patch mutatingwebhookconfiguration gres-operator -p {forget}")).await;
    let is_forgotten = async || {
        Ok(cluster
            .create(
                plain()
                    .label(keys::VIA, "kept")
                    .with(json!({"metadata": {"name": null, "generateName": "p"}})),
            )
            .await?["metadata"]["labels"]
            .get(keys::VIA)
            .map(drop))
    };
    eventually("the API server has noticed", PATIENCE, is_forgotten).await.unwrap();
    cluster.refuses(outsider("q").label(keys::VIA, "either").spec(json!({"nodeName": "n1"})), HELD).await;
}
