//! Kubernetes' priority preemption beside a reservation.

use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running, node_of};
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, numbered, outsider, owner};

fn ranked(pod: Object, class: &str) -> Object {
    pod.spec(json!({"priorityClassName": class})).grace(1).key("sandbox.gres.dev/stop-after", "1s")
}

#[tokio::test]
async fn outsiders_preempt_each_other_and_never_an_owner() {
    let cluster = Cluster::with_gpus(&[4]).await;
    for (name, value) in [("low", 1), ("middle", 10), ("high", 100)] {
        cluster.run(&format!("create priorityclass {name} --value={value}")).await;
    }
    cluster.book("r", json!({"tres": {"gpu": 2}})).await;
    cluster.start_pod(ranked(outsider("old"), "low")).await;
    cluster.start_pod(ranked(outsider("young"), "low")).await;
    cluster.stall_pod(ranked(outsider("queued"), "low")).await;

    // The node has idle GPUs, but they are reserved.
    cluster.start_pod(ranked(outsider("first"), "middle")).await;
    assert_eq!(cluster.running("other").await, ["first", "old"]);

    // Now the node is full, and the pods of the lowest priority are owners.
    cluster.add_all(numbered(2, |name| owner(name, "r"))).await;
    cluster.runs_exactly("lab", 2).await;
    cluster.start_pod(ranked(outsider("second"), "middle")).await;
    assert_eq!(cluster.running("other").await, ["first", "second"]);

    // Evicting both outsiders would not be enough, so neither goes.
    cluster.add(ranked(outsider("too-large").gpus(3), "high")).await;
    cluster
        .shows("get events -n other --field-selector=involvedObject.name=too-large", "What would help")
        .await;
    assert_eq!(cluster.running("other").await, ["first", "second"]);
    assert_eq!(cluster.running("lab").await, ["p0", "p1"]);

    // An owner may displace a fellow owner.
    cluster.start_pod(ranked(owner("boss", "r"), "high")).await;
    assert_eq!((cluster.running("lab").await.len(), cluster.running("other").await.len()), (2, 2));
    assert_eq!(cluster.running("other").await, ["first", "second"]);
}

#[tokio::test]
async fn a_pod_from_before_the_booking_spares_owners_and_finds_the_free_node() {
    let cluster =
        Cluster::start([build::gpu_node("n1", 4, "A100"), build::node("small").has("cpu", 8)]).await;
    cluster.run("create priorityclass high --value=100").await;
    let gated = |name| {
        build::pod("other", name)
            .asks("cpu", 6)
            .spec(json!({"schedulingGates": [{"name": "example.com/later"}]}))
    };
    let ungate = async |name| {
        cluster
            .run(&format!(
                r#"patch pod -n other {name} --type=merge -p {{"spec":{{"schedulingGates":null}}}}"#
            ))
            .await
    };
    assert_eq!(cluster.add(gated("modest")).await["spec"]["schedulerName"], "default-scheduler");
    cluster
        .add(ranked(gated("pushy"), "high").spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}})))
        .await;
    cluster.book("r", json!({"nodes": "n1"})).await;

    // The default scheduler likes the large, empty, reserved node best.
    ungate("modest").await;
    assert_eq!(node_of(&cluster.pod_when("other", "modest", is_running).await), "small");
    cluster.start_pod(owner("job", "r").asks("cpu", 62)).await;
    ungate("pushy").await;
    cluster
        .pod_when("other", "pushy", |pod| pod.status.as_ref().unwrap().nominated_node_name.is_some())
        .await;
    let log = cluster.logs().join("kube-scheduler.log");
    let is_refused = async || {
        Ok(std::fs::read_to_string(&log)?.contains("can be preempted only by a fellow owner").then_some(()))
    };
    eventually("the scheduler may not touch its victim", PATIENCE, is_refused).await.unwrap();
    assert_eq!(cluster.running("lab").await, ["job"]);
}
