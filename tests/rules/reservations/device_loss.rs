//! A node loses its GPUs or their labels for a moment, or for good.

use gres_operator::api::keys;
use gres_operator::model::gpu::NVIDIA;
use gres_operator::parse::time::HOUR;
use gres_operator::reservation::repair::{self, Faults};
use gres_operator::sandbox::build::{self, Object, gpu_node};
use serde_json::json;

use crate::world::{World, at, layout, limits, outsider, owner, refused};

fn with_healthy(gpus: i64) -> Object {
    gpu_node("n1", 8, "A100").has(NVIDIA, gpus).with(json!({"status": {"capacity": {NVIDIA: "8"}}}))
}

/// What a restart of its device plugin, its kubelet and its labeller make of `n1`.
fn blinks() -> [Object; 3] {
    [with_healthy(0), gpu_node("n1", 0, "A100"), build::node("n1").has(NVIDIA, 8)]
}

fn due(world: &World, faults: &mut Faults) -> usize {
    let (cluster, assignment) = (world.cache.cluster(), world.assignment("r"));
    faults.due(cluster, &cluster.reservation("r").unwrap().reservation, assignment, world.now).len()
}

#[test]
fn a_booking_moves_only_after_the_repair_delay_and_an_edit_does_not_hurry_it() {
    for blink in blinks() {
        let (mut world, mut faults) = (World::with_gpus(&[8, 8]), Faults::default());
        assert_eq!(world.book("r", json!({"tres": {"gpu:a100": 8}})).unwrap(), "n1=8");
        world.node(blink.clone());
        assert_eq!(due(&world, &mut faults), 0);
        assert_eq!(world.book("r", json!({"tres": {"gpu:a100": 8}, "duration": "2h"})).unwrap(), "n1=8");
        world.wait(119);
        assert_eq!(due(&world, &mut faults), 0);
        world.node(with_healthy(8));
        world.wait(HOUR);
        assert_eq!(due(&world, &mut faults), 0);

        world.node(blink);
        assert_eq!(due(&world, &mut faults), 0);
        world.wait(120);
        assert_eq!(due(&world, &mut faults), 1);
    }
}

#[test]
fn a_replacement_keeps_the_shape_and_owners_on_both_nodes_keep_to_the_total() {
    let mut world = World::with_gpus(&[8, 4, 4]);
    world.book("r", json!({"tres": {"gpu": 8}})).unwrap();
    world.run(owner("old", "r").gpus(6), "n1").unwrap();
    world.node(gpu_node("n1", 8, "A100").spec(json!({"unschedulable": true})));
    let (cluster, assignment) = (world.cache.cluster(), world.assignment("r"));
    let reservation = &cluster.reservation("r").unwrap().reservation;
    assert!(
        repair::replace(cluster, reservation, assignment, &assignment.allocations[0], world.now).is_none()
    );

    world.node(gpu_node("n4", 8, "A100"));
    move_booking(&mut world);
    assert_eq!(layout(world.assignment("r")), "n4=8");
    refused(world.run(owner("new", "r").gpus(3), "n4"), "2 is left");
    world.run(owner("new", "r").gpus(2), "n4").unwrap();
    world.remove("old");
    world.run(owner("last", "r").gpus(6), "n4").unwrap();
}

/// Moves the booking `r` off its only node.
fn move_booking(world: &mut World) {
    let (mut entry, assignment) =
        (world.cache.cluster().reservation("r").unwrap().clone(), world.assignment("r"));
    let moved = repair::replace(
        world.cache.cluster(),
        &entry.reservation,
        assignment,
        &assignment.allocations[0],
        world.now,
    );
    entry.assignment = Some(moved.unwrap().into());
    world.cache.set_reservation(&"r".into(), Some(entry));
}

fn evicted_now(world: &World, node: &str) -> Vec<String> {
    let due = world.evictions(node).into_iter().filter(|eviction| eviction.at <= world.now);
    due.map(|eviction| eviction.pod.name.to_string()).collect()
}

#[test]
fn a_replacement_is_cleared_only_as_far_as_owners_could_use_it() {
    let mut world = World::with_gpus(&[8, 8]);
    world.book("r", json!({"tres": {"gpu": 8}, "flags": ["Preempt"]})).unwrap();
    for name in ["a", "b"] {
        world.run(owner(&format!("old-{name}"), "r").gpus(4), "n1").unwrap();
        world.run(outsider(name).gpus(4).asks("cpu", 32), "n2").unwrap();
    }
    world.node(gpu_node("n1", 8, "A100").spec(json!({"unschedulable": true})));
    move_booking(&mut world);
    assert_eq!(evicted_now(&world, "n2"), [""; 0]);
    world.remove("old-a");
    assert_eq!(evicted_now(&world, "n2"), ["b"]);
}

#[test]
fn when_a_node_comes_back_the_owners_that_took_the_place_of_its_own_leave() {
    let mut world = World::with_gpus(&[8, 8]);
    world.book("r", json!({"tres": {"gpu": 8}})).unwrap();
    world.run(owner("old", "r").gpus(4), "n1").unwrap();
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    world.node(gpu_node("n1", 8, "A100").with(down));
    move_booking(&mut world);
    for (name, gpus) in [("first", 3), ("second", 4), ("third", 1)] {
        world.wait(1);
        world.run(owner(name, "r").gpus(gpus), "n2").unwrap();
    }
    assert_eq!(evicted_now(&world, "n2"), [""; 0]);
    world.node(gpu_node("n1", 8, "A100"));
    assert_eq!([evicted_now(&world, "n1"), evicted_now(&world, "n2")], [vec![], vec!["second"]]);
    world.remove("second");
    assert_eq!(evicted_now(&world, "n2"), [""; 0]);

    world.wait(600);
    assert_eq!(world.book("r", json!({"tres": {"gpu": 6}})).map(drop), Ok(()));
    assert_eq!([evicted_now(&world, "n1"), evicted_now(&world, "n2")], [[""; 0]; 2]);
}

#[test]
fn headroom_follows_the_installed_gpus() {
    for blink in blinks() {
        let mut world = World::with_gpus(&[8]);
        let selector = json!({"matchLabels": {"nvidia.com/gpu.product": "A100"}});
        world.policy(
            "h",
            json!({"nodes": {"selector": selector, "headroom": {"perGpu": {"memory": "24Gi"}}}}),
        );
        world.node(blink);
        refused(world.run(outsider("large").asks("memory", "200Gi"), "n1"), "GresPolicy h");
    }
}

#[test]
fn a_running_pod_keeps_its_type_however_long_its_node_is_without() {
    let caps = [(json!({"gpu:a100": 4}), "QOSGrpGRES"), (json!({"billing": 40}), "QOSGrpBilling")];
    for (blink, (cap, reason)) in
        blinks().into_iter().flat_map(|blink| caps.clone().map(|cap| (blink.clone(), cap)))
    {
        let mut world = World::with_gpus(&[8, 8]);
        let rules =
            json!({"namespaceSelector": {}, "billingWeights": {"gpu:a100": 10}, "limits": {"grpTres": cap}});
        world.policy("b", json!({"pods": rules}));
        let pod = world.create(&outsider("running").gpus(4)).unwrap();
        let pod = world.bind(pod.clone(), "n1", &world.fit(&pod, "n1").unwrap());
        world.node(blink);
        for later in [1, HOUR] {
            world.wait(later);
            world.store(&pod.clone().label("updated", &later.to_string()));
            refused(world.run(outsider("more").gpus(4), "n2"), reason);
        }
    }
}

#[test]
fn a_new_pod_is_judged_by_what_is_installed() {
    let exclusive = outsider("whole").key(keys::EXCLUSIVE, "true");
    for blink in blinks() {
        let mut world = World::with_gpus(&[8]);
        world.node(blink);
        assert_eq!(
            limits(&world.admit(&outsider("typed").key(keys::GRES, "gpu:a100:1")).unwrap(), 0)[NVIDIA],
            "1"
        );
        assert_eq!(limits(&world.admit(&exclusive).unwrap(), 0)[NVIDIA], "8");
    }
    // One GPU that stays broken does not keep exclusive pods off the other seven.
    for (healthy, given) in [(7, "7"), (0, "8")] {
        let mut world = World::new([with_healthy(healthy)]);
        world.wait(HOUR);
        assert_eq!(limits(&world.admit(&exclusive).unwrap(), 0)[NVIDIA], given);
    }
}

#[test]
fn nobody_is_evicted_for_gpus_that_are_away() {
    let mut world = World::with_gpus(&[8]);
    world.run(outsider("bystander").gpus(4), "n1").unwrap();
    world.book("r", json!({"tres": {"gpu": 4}, "flags": ["Preempt"], "startTime": at(60)})).unwrap();
    for healthy in [0, 5] {
        world.node(with_healthy(healthy));
        assert!(world.evictions("n1").is_empty());
    }
}

#[test]
fn an_owner_on_a_node_with_a_slow_clock_has_its_whole_window() {
    let mut world = World::with_gpus(&[8]);
    world.book("r", json!({"tres": {"gpu": 4}, "startTime": at(HOUR)})).unwrap();
    let pod = world.create(&owner("early", "r").gpus(1)).unwrap();
    world.wait(HOUR);
    let pod = world.bind(pod.clone(), "n1", &world.fit(&pod, "n1").unwrap());
    world.store(&pod.with(json!({"status": {"startTime": at(HOUR - 300)}})));
    assert_eq!(world.evictions("n1")[0].at, world.now + HOUR);
}
