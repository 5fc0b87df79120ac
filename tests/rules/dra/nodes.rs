//! A node's GPUs, from its ResourceSlices.

use gres_operator::sandbox::build::{self, Object, device};
use serde_json::{Value, json};

use super::{NVIDIA, partitionable};
use crate::world::{World, layout};

/// Each kind of GPU on `d1`, with its healthy and its installed count.
fn gpus(world: &World) -> String {
    let node = world.cache.cluster().node_info("d1").unwrap().reported();
    let show = |gpu: &gres_operator::model::gpu::Gpu| {
        let (healthy, installed) = (node.allocatable.get(&gpu.resource), node.installed.get(&gpu.resource));
        format!("{} {} {healthy}/{installed}", gpu.resource, gpu.kind.as_deref().unwrap_or("-"))
    };
    Vec::from_iter(node.gpus.iter().map(show)).join(", ")
}

#[test]
fn each_driver_s_devices_count_under_its_device_plugin_s_names() {
    let a100 = |name: &str| device(name, &[("type", "gpu"), ("productName", "NVIDIA A100-PCIE-40GB")]);
    let mig = |name: &str, profile: &str| {
        device(name, &[("type", "mig"), ("profile", profile), ("parentUUID", "GPU-1")])
    };
    let at = |address: &str, type_: &str| {
        let attributes =
            [("type", type_), ("productName", type_), ("resource.kubernetes.io/pciBusID", address)];
        device(&format!("{type_}-{address}"), &attributes)
    };
    let tainted =
        |effect: &str| Object(a100(effect)).with(json!({"taints": [{"key": "xid", "effect": effect}]})).0;
    let amd = |name: &str, type_: &str, profile: &str| {
        device(
            name,
            &[("type", type_), ("partitionProfile", profile), ("productName", "AMD_Instinct_MI300X_OAM")],
        )
    };
    let max = [("family", "Data Center Max"), ("model", "Max 1550"), ("driver", "i915")];
    let cases: [(&str, Vec<Value>, &str, i64); 13] = [
        (NVIDIA, vec![a100("a"), a100("b")], "nvidia.com/gpu NVIDIA-A100-PCIE-40GB 2/2", 2),
        (NVIDIA, vec![device("a", &[("gpu.nvidia.com/type", "gpu")])], "nvidia.com/gpu - 1/1", 1),
        (NVIDIA, vec![a100("a"), at("1", "gpu")], "nvidia.com/gpu - 2/2", 2),
        (
            NVIDIA,
            vec![mig("a", "1g.5gb"), mig("b", "1g.5gb"), mig("c", "1g.5gb+me")],
            "nvidia.com/mig-1g.5gb 1g.5gb 2/2, nvidia.com/mig-1g.5gb.me 1g.5gb.me 1/1",
            1,
        ),
        (NVIDIA, [partitionable(0), partitionable(1)].concat(), "nvidia.com/gpu NVIDIA-A100 2/2", 2),
        // The second card is being passed through, so the driver has withdrawn its other device.
        (NVIDIA, vec![at("1", "vfio"), at("1", "gpu"), at("2", "vfio")], "nvidia.com/gpu gpu 2/2", 2),
        (
            NVIDIA,
            vec![a100("a"), device("v", &[("type", "vfio")])],
            "nvidia.com/gpu NVIDIA-A100-PCIE-40GB 1/1",
            1,
        ),
        (
            NVIDIA,
            ["None", "NoSchedule", "NoExecute"].map(tainted).into(),
            "nvidia.com/gpu NVIDIA-A100-PCIE-40GB 1/3",
            3,
        ),
        ("compute-domain.nvidia.com", vec![device("a", &[("type", "gpu")])], "", 0),
        (
            "gpu.amd.com",
            vec![amd("a", "amdgpu", "spx_nps1"), amd("b", "amdgpu-partition", "cpx_nps4")],
            "amd.com/cpx_nps4 cpx_nps4 1/1, amd.com/gpu AMD_Instinct_MI300X_OAM 1/1",
            1,
        ),
        ("gpu.intel.com", vec![device("a", &max)], "gpu.intel.com/i915 Data-Center-Max-1550 1/1", 1),
        (
            "gpu.intel.com",
            vec![
                device("a", &[("type", "gpu"), ("model", "Unknown"), ("driver", "xe")]),
                device("b", &[("type", "vf")]),
            ],
            "gpu.intel.com/vf vf 1/1, gpu.intel.com/xe - 1/1",
            1,
        ),
        (
            NVIDIA,
            vec![device("a", &[("type", "new")]), device("b", &[("type", "mig")]), device("c", &[])],
            "",
            0,
        ),
    ];
    for (driver, devices, expected, cards) in cases {
        let mut world = World::new([build::node("d1")]);
        world.put(build::slice("d1", driver, devices));
        assert_eq!(gpus(&world), expected);
        assert_eq!(world.cache.cluster().node_info("d1").unwrap().node.cards(), cards, "{expected}");
    }
}

#[test]
fn beside_a_device_plugin_the_larger_count_is_taken_and_a_label_can_give_the_type() {
    let mut world = World::with_dra(&[4]);
    for (node, expected) in [
        (build::gpu_node("d1", 2, "A100-SXM4"), "nvidia.com/gpu A100-SXM4 4/4"),
        (build::gpu_node("d1", 8, "A100-SXM4"), "nvidia.com/gpu A100-SXM4 8/8"),
        (build::node("d1").label("gres.dev/gpu-type", "big"), "nvidia.com/gpu big 4/4"),
    ] {
        world.node(node);
        assert_eq!(gpus(&world), expected);
    }
}

fn part(index: i64, generation: i64, gpus: i64) -> Object {
    let pool = json!({"pool": {"generation": generation, "resourceSliceCount": 2}});
    let slice = build::gpu_slice("d1", index * 10..index * 10 + gpus, "A100").spec(pool);
    slice.with(json!({"metadata": {"name": format!("part-{index}")}}))
}

#[test]
fn a_pool_keeps_its_count_until_all_slices_of_its_newest_generation_have_come() {
    let mut world = World::new([build::node("d1")]);
    let steps = [
        (Some(part(0, 5, 2)), "", "2/2"),
        (Some(part(1, 5, 2)), "", "4/4"),
        (Some(part(0, 6, 3)), "", "4/4"),
        (Some(part(1, 6, 3)), "", "6/6"),
        (None, "part-0", "6/6"),
        (None, "part-1", ""),
        (Some(part(0, 1, 1)), "", "6/6"),
        (Some(part(1, 1, 1)), "", "2/2"),
    ];
    for (step, (put, removed, expected)) in steps.into_iter().enumerate() {
        match put {
            Some(slice) => world.put(slice),
            None => world.cache.remove_slice(&removed.into()),
        }
        world.wait(600);
        assert_eq!(gpus(&world).trim_start_matches("nvidia.com/gpu A100 "), expected, "step {step}");
    }
}

#[test]
fn a_booking_keeps_its_gpus_while_their_slices_are_briefly_gone() {
    let mut world = World::with_dra(&[4, 4]);
    world.book("r", json!({"tres": {"gpu:a100": 3}})).unwrap();
    world.cache.remove_slice(&"d1-gpu.nvidia.com".into());
    world.wait(60);
    world.book("r", json!({"tres": {"gpu:a100": 3}, "duration": "2h"})).unwrap();
    assert_eq!(layout(world.assignment("r")), "d1=3");

    // Nothing of a deleted node is kept.
    world.cache.remove_node(&"d1".into());
    assert!(!world.cache.cluster().dra.pools.has_node("d1"));
}
