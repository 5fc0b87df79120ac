//! A booked node fails.

use gres_operator::sandbox::build::gpu_node;
use gres_operator::sandbox::query::{is_running, node_of};
use serde_json::json;

use crate::harness::{Cluster, condition, gpu_nodes, layout, mentions, outsider, owner};
use crate::stories::budgets::{budget, charged, usage};

#[tokio::test]
async fn each_kind_of_fault_moves_the_booking_to_the_same_type_until_none_is_left() {
    let nodes = gpu_nodes(&[2; 6]).into_iter().chain([gpu_node("t1", 8, "Tesla-T4")]);
    let cluster = Cluster::start_with(nodes, |options| options.values.push("repairDelay=2s".into())).await;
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

#[tokio::test]
async fn a_device_plugin_that_restarts_moves_nothing_and_evicts_nobody() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    cluster.book("r", json!({"tres": {"gpu": 8}, "flags": ["Preempt"]})).await;
    cluster.start_pod(owner("owner", "r").gpus(8)).await;
    cluster.start_pod(outsider("bystander").gpus(8).grace(0)).await;
    cluster.run("label node n1 sandbox.gres.dev/device-plugin-down=true").await;
    cluster.shows("get resv r -o yaml", "once that has lasted 2m (repairDelay)").await;
    cluster.stall_pod(owner("second", "r").gpus(8)).await;
    cluster.run("label node n1 sandbox.gres.dev/device-plugin-down-").await;
    let mended = cluster.status_when("r", |status| condition(status, "Ready").starts_with("True")).await;
    assert_eq!(layout(&mended), "n1=8");
    assert_eq!([cluster.running("lab").await, cluster.running("other").await], [["owner"], ["bystander"]]);
}

#[tokio::test]
async fn a_reboot_gives_nothing_back_and_a_dead_node_holds_no_cap_for_ever() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.add(budget(json!({"grpTres": {"gpu": 4}}))).await;
    cluster.start_pod(outsider("rebooted").gpus(4)).await;
    usage(&cluster, "b", "other", |row| row.tres_mins["gpu"].parse::<f64>().unwrap() >= 0.2).await;
    cluster.run("label node n1 sandbox.gres.dev/boot=2").await;
    charged(&cluster, 12.0).await;

    cluster.start_pod(outsider("stranded").gpus(4).grace(2)).await;
    cluster.run("label node n1 sandbox.gres.dev/down=true").await;
    cluster.shows("get node n1", "NotReady").await;
    cluster.add(gpu_node("n2", 4, "A100")).await;
    mentions(&cluster.stall_pod(outsider("retry").gpus(4)).await, "QOSGrpGRES");
    cluster.run("delete pod -n other stranded --wait=false").await;
    cluster.pod_when("other", "retry", is_running).await;
    cluster.shows("get pod -n other stranded", "Terminating").await;
}
