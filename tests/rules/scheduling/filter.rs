use std::sync::Arc;

use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::filter::{Approvals, filter_nodes};
use serde_json::{from_value, json};

use crate::world::{World, outsider, owner};

/// The nodes that are offered, and how many are refused, of `n1` to `n300`.
fn offered(world: &World, pod: Object) -> (Vec<String>, usize) {
    let (cluster, names) =
        (world.cache.cluster(), Vec::from_iter((1..=300).map(|index| format!("n{index}"))));
    let pod = Arc::new(cluster.parse_unplaced_pod(&from_value(world.admit(&pod).unwrap().0).unwrap()));
    let choice = filter_nodes(
        cluster,
        world.cache.usage(),
        &pod,
        names.iter().map(String::as_str),
        Approvals::AllKnown,
        world.now,
    );
    (
        choice.best.into_iter().map(|feasible| feasible.node.into()).collect(),
        choice.refused.values().flatten().count(),
    )
}

#[test]
fn a_gpu_pod_is_offered_one_node_and_a_cpu_pod_a_hundred_unless_it_has_preferences() {
    let mut world = World::with_gpus(&[2; 300]);
    world.book("r", json!({"nodes": "n[1-150]"})).unwrap();
    assert_eq!(offered(&world, outsider("p").gpus(2)).0, ["n151"]);
    let (nodes, _) = offered(&world, outsider("p").asks("cpu", 1));
    assert_eq!((nodes.len(), nodes[0].as_str()), (100, "n151"));
    for spec in [
        json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}),
        json!({"affinity": {"podAffinity": {}}}),
        json!({"affinity": {"podAntiAffinity": {}}}),
        json!({"topologySpreadConstraints": [{}]}),
    ] {
        assert_eq!(offered(&world, outsider("p").gpus(2).spec(spec)).0.len(), 150);
    }
    world.book("rest", json!({"nodes": "n[151-300]"})).unwrap();
    assert_eq!(offered(&world, outsider("p").gpus(2)), (Vec::new(), 300));
}

#[test]
fn a_better_node_is_found_behind_any_number_of_good_ones() {
    let mut world = World::with_gpus(&[2; 300]);
    world.book("magnet", json!({"nodes": "n297", "flags": ["Magnetic"]})).unwrap();
    world.book("flex", json!({"nodes": "n298", "flags": ["Flex"]})).unwrap();
    world.node(build::gpu_node("n299", 2, "A100").label("light", "true"));
    world.policy("light", json!({"nodes": {"selector": {"matchLabels": {"light": "true"}}, "weight": 0}}));
    world.node(build::gpu_node("n300", 2, "H100"));
    let tier = |name: &str| json!({"name": name, "resource": "nvidia.com/gpu", "nodeSelector": {"matchLabels": {"nvidia.com/gpu.product": name}}});
    world.tiered("best", json!({"pick": "AtPlacement", "tiers": [tier("H100"), tier("A100")]}));

    assert_eq!(offered(&world, build::pod("lab", "p").gpus(2).key("gres.dev/time", "5")).0, ["n297"]);
    assert_eq!(offered(&world, owner("p", "flex").gpus(2)).0, ["n298"]);
    assert_eq!(offered(&world, outsider("p").gpus(2)).0, ["n299"]);
    assert_eq!(offered(&world, outsider("p").asks("gres.dev/best", 2)).0, ["n300"]);
}
