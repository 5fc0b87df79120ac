//! Pods that must leave in time, and pods that may come in although a node is held.

use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{eventually, is_running};
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, gpu_nodes, mentions, numbered, outsider, owner, soon, workload};

const FAR_VOLUME: &str = "
apiVersion: v1
kind: PersistentVolume
metadata: {name: far}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  local: {path: /data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [far]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: far, namespace: lab}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: far}
";

#[tokio::test]
async fn a_pod_with_a_day_of_grace_that_is_deleted_is_gone_by_the_next_start() {
    let cluster =
        Cluster::start_with(gpu_nodes(&[4]), |options| options.values.push("maxGracePeriod=3s".into())).await;
    let slow = |name| {
        outsider(name)
            .gpus(2)
            .grace(86_400)
            .key(keys::PREEMPTIBLE, "true")
            .key("sandbox.gres.dev/stop-after", "1d")
    };
    for name in ["deleted", "drained"] {
        cluster.start_pod(slow(name).label("name", name)).await;
    }
    let (start, time) = soon(30);
    cluster.book("next", json!({"tres": {"gpu": 4}, "startTime": time})).await;
    cluster.run("delete pod -n other deleted --wait=false").await;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}}).to_string();
    let evict = ["create", "--raw", "/api/v1/namespaces/other/pods/drained/eviction", "-f", "-"];
    assert!(cluster.kubectl(&evict, &eviction).await.unwrap().success);
    for name in ["deleted", "drained"] {
        let gone_by =
            cluster.pod("other", name).await.unwrap().metadata.deletion_timestamp.unwrap().0.as_second();
        assert!(
            (start - 15..=start).contains(&gone_by),
            "{name} has until {} s before the start",
            start - gone_by
        );
    }
    cluster.start_pod(owner("punctual", "next").gpus(4)).await;
}

#[tokio::test]
async fn an_owner_whose_volume_is_missing_or_elsewhere_evicts_nobody() {
    let cluster =
        Cluster::start(gpu_nodes(&[8]).into_iter().chain([build::node("c").label("zone", "far")])).await;
    cluster.book("r", json!({"tres": {"gpu": 8}, "maxStartDelay": "5s"})).await;
    cluster.add_all(numbered(8, |name| outsider(name).grace(0).key(keys::PREEMPTIBLE, "true"))).await;
    cluster.runs_exactly("other", 8).await;
    let with_claim = |name, claim| {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
        owner(name, "r").gpus(8).spec(json!({"volumes": [volume]}))
    };
    cluster.add(with_claim("stuck", "missing")).await;
    cluster.shows("gres explain stuck -n lab", "not found").await;
    cluster.apply(FAR_VOLUME).await.unwrap();
    cluster.shows("get pvc -n lab far", "Bound").await;
    cluster.add(with_claim("astray", "far")).await;
    cluster.shows("gres explain astray -n lab", "BadConstraints").await;
    // By the time that a later owner has had its turn, so have these.
    cluster.start_pod(owner("sound", "r")).await;
    assert_eq!(cluster.running("other").await.len(), 7);
}

#[tokio::test]
async fn a_critical_system_pod_displaces_an_owner_and_a_users_pod_of_its_class_does_not() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"nodes": "n1"})).await;
    cluster.add_all(numbered(2, |name| owner(name, "r").asks("cpu", 32).grace(1))).await;
    cluster.runs_exactly("lab", 2).await;
    let critical = |namespace, cpu| {
        build::pod(namespace, "agent")
            .asks("cpu", cpu)
            .spec(json!({"priorityClassName": "system-node-critical"}))
    };
    cluster.stall_pod(critical("other", 8)).await;
    cluster.start_pod(critical("kube-system", 32)).await;
    assert_eq!(cluster.running("lab").await.len(), 1);

    // An administrator's DaemonSet may be in any namespace.
    let daemons = workload("apps/v1", "DaemonSet", "network", critical("", 8));
    cluster.add(daemons.with(json!({"metadata": {"namespace": "default"}}))).await;
    cluster.runs_exactly("default", 1).await;
    assert!(!is_running(&cluster.pod("other", "agent").await.unwrap()));
}

#[tokio::test]
async fn only_an_administrator_can_debug_a_node_that_is_held() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    cluster.add(build::policy("h", json!({"nodes": {"headroom": {"perGpu": {"memory": "8Gi"}}}}))).await;
    cluster.book("works", json!({"nodes": "n1", "flags": ["Maint"], "access": null})).await;
    cluster.run("create clusterrole debug --verb=get,create --resource=pods,nodes").await;
    cluster.run("create clusterrolebinding debug --clusterrole=debug --user=ada").await;
    let may =
        async || Ok(cluster.kubectl(&["get", "node", "n1", "--as=ada"], "").await?.success.then_some(()));
    eventually("RBAC knows", PATIENCE, may).await.unwrap();
    for node in ["node/n1", "node/n2"] {
        let debug = ["debug", node, "-n", "lab", "--image=example.com/shell", "--profile=general"];
        mentions(&cluster.fails(&[&debug[..], &["--as=ada"]].concat(), "").await, "may not run on");
        cluster.run(&debug.join(" ")).await;
    }
    cluster.runs_exactly("lab", 2).await;
}
