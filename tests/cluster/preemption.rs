//! Kubernetes' priority preemption beside a reservation.

use gres_operator::sandbox::build::Object;
use serde_json::json;

use crate::harness::{Cluster, numbered, outsider, owner};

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

    // The reserved GPUs are idle, so the scheduler sees room and would evict nobody.
    cluster.start_pod(ranked(outsider("first"), "middle")).await;
    assert_eq!(cluster.running("other").await, ["first", "old"]);

    // Now the node is full, and the scheduler's choice is an owner, whose priority is the lowest.
    cluster.add_all(numbered(2, |name| owner(name, "r"))).await;
    cluster.runs_exactly("lab", 2).await;
    cluster.start_pod(ranked(outsider("second"), "middle")).await;
    assert_eq!(cluster.running("other").await, ["first", "second"]);

    // Evicting both outsiders would not be enough, so neither goes.
    cluster.stall_pod(ranked(outsider("too-large").gpus(3), "high")).await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(cluster.running("other").await, ["first", "second"]);
    assert_eq!(cluster.running("lab").await, ["p0", "p1"]);

    // An owner may displace a fellow owner.
    cluster.start_pod(ranked(owner("boss", "r"), "high")).await;
    assert_eq!((cluster.running("lab").await.len(), cluster.running("other").await.len()), (2, 2));
}
