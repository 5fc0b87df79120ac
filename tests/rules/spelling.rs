//! Names as Slurm spells them, and pods that no node could take.

use std::sync::Arc;

use gres_operator::api::keys;
use gres_operator::sandbox::build::gpu_node;
use gres_operator::scheduling::unschedulable;
use gres_operator::validation::policy::validate_policy;
use serde_json::{from_value, json};

use crate::world::{World, limits, outsider, owner, refused};

#[test]
fn upper_case_and_underscores_work_wherever_a_name_is_given() {
    let mut world = World::new([gpu_node("n1", 8, "Tesla-T4").has("example.com/nvme", 100)]);
    world.tiered("local-ssd", json!({"tiers": [{"name": "fast-nvme", "resource": "example.com/nvme"}]}));
    world.book("test-gpu", json!({"tres": {"GPU:TESLA_T4": 2, "LOCAL_SSD:FAST_NVME": 10}})).unwrap();
    assert_eq!(world.assignment("test-gpu").allocations[0].amounts.get("example.com/nvme"), 10);
    let inside =
        world.run(owner("p", "TEST_GPU").key(keys::GRES, "GPU:TESLA_T4:1,LOCAL_SSD:FAST_NVME:5"), "n1");
    assert_eq!(inside.unwrap().as_deref(), Some("test-gpu"));

    let rules = json!({"namespaces": ["other"], "minimum": {"LOCAL_SSD": 20}, "limits": {"grpTres": {"LOCAL_SSD:FAST_NVME": 30}}});
    world.policy("b", json!({"pods": rules}));
    validate_policy(world.cache.cluster(), world.cache.cluster().policy("b").unwrap()).unwrap();
    assert_eq!(limits(&world.admit(&outsider("first")).unwrap(), 0)["example.com/nvme"], "20");
    world.run(outsider("first"), "n1").unwrap();
    refused(world.run(outsider("second"), "n1"), "QOSGrpGRES");
}

#[test]
fn a_pod_that_no_node_could_ever_take_is_told_so() {
    let mut world = World::new([gpu_node("n1", 8, "H100"), gpu_node("n2", 8, "T4").label("pool", "small")]);
    world.policy("room", json!({"nodes": {"headroom": {"perGpu": {"cpu": 2}}}}));
    world.policy(
        "small",
        json!({"nodes": {"selector": {"matchLabels": {"pool": "small"}}}, "pods": {"namespaces": ["lab"]}}),
    );
    let in_lab = |gres| outsider("p").key(keys::GRES, gres).with(json!({"metadata": {"namespace": "lab"}}));
    let cases = [
        (outsider("p").key(keys::GRES, "gpu:h100:9"), "BadConstraints"),
        (outsider("p").asks("cpu", 60), "BadConstraints"),
        (in_lab("gpu:h100:1"), "PartitionConfig"),
        (in_lab("gpu:t4:8"), ""),
        (outsider("p").asks("cpu", 48), ""),
    ];
    for (pod, reason) in cases {
        let cluster = world.cache.cluster();
        let pod = Arc::new(cluster.parse_pod(&from_value(world.admit(&pod).unwrap().0).unwrap()));
        let refusal =
            unschedulable::never_fits(cluster, &pod).map(|refusal| refusal.to_string()).unwrap_or_default();
        assert_eq!(refusal.split(':').next(), Some(reason), "{refusal}");
    }
}
