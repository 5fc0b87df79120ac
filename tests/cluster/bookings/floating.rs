//! Bookings that move before their start, and that count for all that they keep from others.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{is_running, node_of};
use rustix::process::Signal;
use serde_json::json;

use super::{booking, with_allowance};
use crate::harness::*;

#[tokio::test]
async fn a_booking_moves_for_a_pod_and_has_its_new_node_after_a_crash() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    with_allowance(&cluster, json!({}), 100_000).await;
    let (start, text) = soon(50);
    apply_as(&cluster, "alice", [booking("paper", 4, &text, "1h")]).await;
    let nodes = "get booking paper -n lab -o jsonpath={.status.nodes[*].name}";
    cluster.shows(nodes, "n1").await;
    let brief = outsider("brief").gpus(4).key(keys::TIME, "25s").grace(1);
    cluster.start_pod(brief.spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n2"}}))).await;

    // Only n1 is free now, and n2 will be by the start.
    assert_eq!(node_of(&cluster.start_pod(outsider("long").gpus(4).key(keys::TIME, "1d")).await), "n1");
    assert_eq!(cluster.run(nodes).await, "n2");
    cluster.shows("get events -n lab --field-selector=reason=Moved", "n2").await;
    cluster.add(owner("train", "paper").gpus(4)).await;
    cluster.restart(cluster.leader().await, Signal::KILL).await;
    sleep_until(start).await;
    assert_eq!(node_of(&cluster.pod_when("lab", "train", is_running).await), "n2");
    assert_eq!(cluster.running("other").await, ["long"]);
}

#[tokio::test]
async fn kubectl_says_what_a_booking_strands_and_evicts_and_its_offer_can_be_taken() {
    let cluster = Cluster::start([build::gpu_node("n1", 8, "A100").has("cpu", 64)]).await;
    with_allowance(&cluster, json!({"maxTresPerUser": {"gpu": 4}, "flags": ["Preempt"]}), 100_000).await;
    let book = async |words: &str| {
        let command = format!("gres book -n lab --as=alice {words}");
        cluster.kubectl(&Vec::from_iter(command.split(' ')), "").await.unwrap()
    };
    let refused = book("TRES=cpu=64 Duration=7d").await;
    assert!(!refused.success);
    mentions(&refused.stderr, "the CPU or memory of 8 GPU(s)");

    cluster.start_pod(build::pod("lab", "training").gpus(8).key(keys::TIME, "3h")).await;
    let warned = book("TRES=gpu=1 Duration=1h --dry-run=server").await.stderr;
    mentions(&warned, "it evicts 1 running pod(s)");
    mentions(&warned, "lab/training");

    // The GPUs are free, but not the allowance.
    let (start, text) = soon(DAY);
    assert!(book(&format!("first TRES=gpu=4 Duration=2h StartTime={text}")).await.success);
    let asked = format!("gres when booking -n lab --as=alice TRES=gpu=4 Duration=1h StartTime={text}");
    let offer = cluster.run(&asked).await;
    let expected = gres_operator::parse::time::show(start + 2 * HOUR);
    assert_eq!(offer.trim(), format!("StartTime={}", expected.trim_end_matches('Z')));
    assert!(book(&format!("second TRES=gpu=4 Duration=1h {}", offer.trim())).await.success);
}
