//! What a cluster with topology labels does for pods that ask for nothing.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::json;

use super::{fill, gang, preemptible, rack_of, racks, spread, with_racks};
use crate::START;
use crate::cases::{assert_has, pod, pod_in};

#[test]
fn a_gang_takes_the_fewest_racks_and_of_those_the_tightest() {
    let cases: [(&[usize], usize, &[&str]); 4] = [
        (&[6, 3, 4], 3, &["r1"; 3]),
        (&[2, 2, 5], 4, &["r2"; 4]),
        (&[5, 3, 3], 6, &["r1", "r1", "r1", "r2", "r2", "r2"]),
        (&[1, 1, 1], 2, &["r0", "r1"]),
    ];
    for (sizes, size, expected) in cases {
        let mut simulation = with_racks(sizes);
        simulation.at(10, gang(pod("train", 8), size));
        assert_eq!(racks(simulation.run_until(20), "train", size), expected, "{sizes:?}");
    }
}

#[test]
fn neighbouring_indexes_share_a_node() {
    let mut simulation = with_racks(&[3, 3]);
    simulation.at(10, gang(pod("train", 4), 12));
    let outcome = simulation.run_until(20);
    let nodes = Vec::from_iter((0..12).map(|index| outcome.node(&format!("train-{index}")).unwrap()));
    assert!(nodes.chunks(2).all(|pair| pair[0] == pair[1]) && nodes.is_sorted(), "{nodes:?}");
}

#[test]
fn a_gang_keeps_to_one_block_and_tells_racks_of_the_same_name_apart() {
    let mut simulation = Simulation::new(default_settings(), START);
    let levels = ["block", "rack"].map(|name| json!({"name": name, "label": name}));
    simulation.at(0, Step::apply(build::policy("network", json!({"nodes": {"topology": levels}}))));
    for (block, rack, size) in [("a", "r1", 3), ("b", "r1", 2), ("b", "r2", 1), ("b", "r3", 1)] {
        for number in 0..size {
            let node = build::gpu_node(&format!("{block}{rack}-{number}"), 8, "A100");
            simulation.at(0, Step::apply(node.label("block", block).label("rack", rack)));
        }
    }
    simulation.at(10, gang(pod("train", 8), 4));
    simulation.at(10, gang(pod("large", 8).key(keys::TOPOLOGY, "rack"), 4));
    let outcome = simulation.run_until(20);
    assert_eq!(racks(outcome, "train", 4), ["br1", "br1", "br2", "br3"]);
    assert_has(&outcome.refused["large-0"], "the largest that it may use has 3 of the 4 nodes");
}

#[test]
fn each_cloud_s_labels_give_a_rack_and_a_block() {
    let labels = [
        ("cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"),
        ("topology.k8s.aws/network-node-layer-2", "topology.k8s.aws/network-node-layer-3"),
        ("oci.oraclecloud.com/rdma.network_block_id", "oci.oraclecloud.com/rdma.local_block_id"),
        ("fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0"),
        ("fabric.topograph.run/tier-1", "accelerator.topograph.run/domain"),
        ("network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"),
        ("cloud.google.com/gce-topology-block", "ds.coreweave.com/nvlink.domain"),
    ];
    for (block_label, rack_label) in labels {
        let mut simulation = Simulation::new(default_settings(), START);
        for name in ["ax-0", "ay-0", "bx-0", "cz-0", "cz-1"] {
            let node = build::gpu_node(name, 8, "A100")
                .label(block_label, &name[..1])
                .label(rack_label, &name[1..2]);
            simulation.at(0, Step::apply(node));
        }
        simulation.at(10, gang(pod("first", 8).key(keys::TOPOLOGY, "rack"), 2));
        simulation.at(11, gang(pod("second", 8).key(keys::TOPOLOGY, "block"), 2));
        let outcome = simulation.run_until(20);
        assert_eq!([racks(outcome, "first", 2), racks(outcome, "second", 2)], [["cz", "cz"], ["ax", "ay"]]);
    }
}

#[test]
fn a_lower_weight_comes_before_fewer_racks() {
    let mut simulation = with_racks(&[1, 1, 4]);
    let light = json!({"nodes": {"names": "r0-0,r1-0", "weight": 0}});
    simulation.at(0, Step::apply(build::policy("light", light)));
    simulation.at(10, gang(pod("train", 8), 3));
    assert_eq!(racks(simulation.run_until(20), "train", 3), ["r0", "r1", "r2"]);
}

#[test]
fn lone_pods_go_to_a_rack_that_is_broken_already() {
    let mut simulation = with_racks(&[4, 4, 4]);
    fill(&mut simulation, "r1-2", |pod| pod);
    let pods = [pod("whole", 8), pod("small", 1), build::pod("lab", "web").asks("cpu", 2)];
    for pod in pods {
        simulation.at(10, Work::new(pod));
    }
    let outcome = simulation.run_until(20);
    assert_eq!(["whole", "small", "web"].map(|name| outcome.node(name).map(rack_of)), [Some("r1"); 3]);
}

#[test]
fn a_replacement_prefers_the_rack_of_its_gang() {
    let mut simulation = with_racks(&[4, 1]);
    simulation.at(10, gang(pod("train", 8), 2));
    simulation.at(MINUTE, Step::BreakNode("r0-0".into()));
    assert_eq!(simulation.run_until(HOUR).node("train-0-r1").map(rack_of), Some("r0"));
}

#[test]
fn a_gang_that_preempts_takes_one_rack_if_that_costs_about_the_same() {
    let mut simulation = with_racks(&[2, 2]);
    for (at, node) in [(1, "r0-0"), (2, "r1-0"), (3, "r0-1"), (4, "r1-1")] {
        simulation.at(at, Work::new(preemptible(super::filler(node))));
    }
    simulation.at(HOUR, gang(pod_in("lab", "urgent", 8).spec(json!({"priority": 10})), 2));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((spread(outcome, "urgent", 2), outcome.evicted()), (vec![2], vec!["on-r1-0", "on-r1-1"]));
}

#[test]
fn a_gang_evicts_no_more_pods_to_get_one_rack() {
    let mut simulation = with_racks(&[2, 1]);
    fill(&mut simulation, "r0-0 r0-1", preemptible);
    simulation.at(HOUR, gang(pod("urgent", 8).spec(json!({"priority": 10})), 2));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((spread(outcome, "urgent", 2), outcome.evicted().len()), (vec![1, 1], 1));
}
