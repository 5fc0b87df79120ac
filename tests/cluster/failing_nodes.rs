//! A booked node fails.

use gres_operator::sandbox::build::gpu_node;
use gres_operator::sandbox::query::{is_running, node_of};
use serde_json::json;

use crate::harness::{Cluster, condition, gpu_nodes, layout, mentions, owner};

#[tokio::test]
async fn each_kind_of_fault_moves_the_booking_to_the_same_type_until_none_is_left() {
    let cluster = Cluster::start(gpu_nodes(&[2; 6]).into_iter().chain([gpu_node("t1", 8, "Tesla-T4")])).await;
    assert_eq!(layout(&cluster.book("r", json!({"tres": {"gpu": 2}, "nodes": "n[1-6]"})).await), "n1=2");
    assert_eq!(layout(&cluster.book("r", json!({"tres": {"gpu": 2}})).await), "n1=2");
    cluster.start_pod(owner("stays", "r")).await;
    let faults = [
        ("cordon n1", "n2=2"),
        ("label node n2 sandbox.gres.dev/down=true", "n3=2"),
        ("delete node n3", "n4=2"),
        ("label node n4 gres.dev/gpu-type=retired", "n5=2"),
        (
            r#"patch node n5 --subresource=status -p {"status":{"allocatable":{"nvidia.com/gpu":"1"}}}"#,
            "n6=2",
        ),
    ];
    for (command, expected) in faults {
        cluster.run(command).await;
        mentions(
            &condition(&cluster.status_when("r", |status| layout(status) == expected).await, "Ready"),
            "True",
        );
    }
    assert_eq!(node_of(&cluster.start_pod(owner("new", "r")).await), "n6");
    assert!(is_running(&cluster.pod("lab", "stays").await.unwrap()));
    cluster.shows("describe resv r", "n1 is cordoned, so its share is now on n2").await;

    cluster.run("cordon n6").await;
    let stuck = cluster.status_when("r", |status| condition(status, "Ready").starts_with("False")).await;
    mentions(&condition(&stuck, "Ready"), "NodesMissing: n6 is cordoned; no node can replace it");
    cluster.run("uncordon n1").await;
    cluster.status_when("r", |status| layout(status) == "n1=2").await;

    assert_eq!(
        layout(&cluster.book("fixed", json!({"tres": {"gpu:t4": 1}, "flags": ["StaticAlloc"]})).await),
        "t1=1"
    );
    cluster.add(gpu_node("t2", 8, "Tesla-T4")).await;
    cluster.run("label node t1 sandbox.gres.dev/down=true").await;
    assert_eq!(
        layout(
            &cluster
                .status_when("fixed", |status| condition(status, "Ready").contains("t1 is not ready"))
                .await
        ),
        "t1=1"
    );
    let maintenance = cluster.book("maint", json!({"nodes": "t1", "flags": ["Maint"], "access": null})).await;
    assert_eq!(layout(&maintenance), "t1=8");
}
