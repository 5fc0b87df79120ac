use gres_operator::api::keys;
use gres_operator::model::pod::constraints::{FOR_EVER, SCALE_UP_DELAY};
use gres_operator::parse::time::HOUR;
use gres_operator::sandbox::build::{self, Object};
use serde_json::json;

use crate::world::{World, annotation, at, outsider, owner};

/// The reservation `full` and the pool of the policy `cap` are used up.
fn busy() -> World {
    let mut world = World::with_gpus(&[2, 2, 2]);
    world.book("full", json!({"nodes": "n1"})).unwrap();
    world.book("later", json!({"nodes": "n2", "startTime": at(HOUR)})).unwrap();
    world.book("open", json!({"nodes": "n3"})).unwrap();
    world.policy(
        "cap",
        json!({"pods": {"selector": {"matchLabels": {"pool": "a"}}, "limits": {"grpTres": {"gpu": 2}}}}),
    );
    world.run(owner("running", "full").gpus(2).label("pool", "a"), "n1").unwrap();
    world
}

fn gates(pod: &Object) -> Vec<&str> {
    let gates = pod.0["spec"]["schedulingGates"].as_array().into_iter().flatten();
    gates.map(|gate| gate["name"].as_str().unwrap()).collect()
}

#[test]
fn a_pod_is_gated_only_if_the_scheduler_could_do_nothing_for_it() {
    let capped = || outsider("p").gpus(1).label("pool", "a");
    let cases = [
        (capped(), "QOSGrpGRES: GresPolicy cap allows 2 gpu at once"),
        (owner("p", "later").gpus(1), "Reservation: reservation later starts at"),
        (owner("p", "full").gpus(1), "Reservation: reservation full has 2"),
        (owner("p", "open").gpus(1), ""),
        (owner("p", "full").gpus(1).spec(json!({"priority": 1})), "Reservation: reservation full has 2"),
        // An autoscaler could help it, or only the scheduler can say what is wrong.
        (outsider("p").gpus(2), ""),
        (owner("p", "full").gpus(1).spec(json!({"nodeSelector": {"no": "where"}})), ""),
        (capped().spec(json!({"schedulerName": "volcano"})), ""),
    ];
    let world = busy();
    for (pod, reason) in cases {
        let admitted = world.admit(&pod).unwrap();
        let said = annotation(&admitted, keys::QUEUED);
        assert!(said.starts_with(reason) && said.is_empty() == reason.is_empty(), "{said:?} for {pod:?}");
        assert_eq!(gates(&admitted), Vec::from_iter((!reason.is_empty()).then_some(keys::QUEUED)));
    }
}

#[test]
fn a_copy_is_gated_afresh_and_other_gates_stay() {
    let pod = owner("p", "full").gpus(1).spec(json!({"schedulingGates": [{"name": "example.com/first"}]}));
    let mut world = busy();
    let copy = world.admit(&world.admit(&pod).unwrap()).unwrap();
    assert_eq!(gates(&copy), ["example.com/first", keys::QUEUED]);
    world.remove("running");
    let restored = world.admit(&copy).unwrap();
    assert_eq!((gates(&restored), annotation(&restored, keys::QUEUED)), (vec!["example.com/first"], ""));
}

#[test]
fn a_pod_behind_our_gate_keeps_its_place_in_its_pools_queue() {
    let mut world = busy();
    let pod = |name, gpus| build::pod("other", name).gpus(gpus).label("pool", "a").key(keys::TIME, "5");
    assert_eq!(gates(&world.create(&pod("large", 2)).unwrap()), [keys::QUEUED]);
    world.remove("running");
    world.woken();
    let said = world.admit(&pod("small", 1)).unwrap();
    assert!(annotation(&said, keys::QUEUED).ends_with("pods ahead of it in the queue need that"));
}

/// No GPU node, a template for one, and a cap of one GPU.
fn scaled_to_zero() -> World {
    let mut world = World::new([]);
    let template = json!({"labels": {keys::GPU_TYPE: "l4"}, "allocatable": {"nvidia.com/gpu": 4}});
    let pods = json!({"namespaceSelector": {}, "limits": {"grpTres": {"gpu": 1}}});
    world.policy("cap", json!({"nodes": {"templates": [template]}, "pods": pods}));
    world
}

/// Lets the seconds pass, and returns the pods that were woken meanwhile.
fn woken_within(world: &mut World, seconds: i64) -> Vec<String> {
    let second = |_| {
        world.wait(1);
        world.woken()
    };
    (0..seconds).flat_map(second).collect()
}

#[test]
fn a_pod_that_is_admitted_but_not_yet_stored_keeps_the_next_one_gated_for_a_moment() {
    let mut world = scaled_to_zero();
    let first = world.admit(&outsider("first").gpus(1)).unwrap();
    assert_eq!(gates(&first), [""; 0]);
    let record = world.cache.cluster().parse_pod(&serde_json::from_value(first.0).unwrap());
    world.cache.expect_pod("first", record);
    assert_eq!(gates(&world.create(&outsider("second").gpus(1)).unwrap()), [keys::QUEUED]);
    assert_eq!(woken_within(&mut world, 4), [""; 0]);
    assert_eq!(woken_within(&mut world, 1), ["second"], "the first was never stored");
}

#[test]
fn a_pod_stays_gated_behind_one_that_was_admitted_earlier_and_stored_later() {
    let mut world = scaled_to_zero();
    let first = world.admit(&outsider("first").gpus(1)).unwrap();
    let record = world.cache.cluster().parse_pod(&serde_json::from_value(first.0.clone()).unwrap());
    world.cache.expect_pod("first", record);
    world.create(&outsider("second").gpus(1)).unwrap();
    world.store(&first.with(json!({"metadata": {"uid": "uid-of-first", "creationTimestamp": at(1)}})));
    assert_eq!(woken_within(&mut world, 30), [""; 0]);
}

#[test]
fn a_pod_of_another_shape_is_shown_to_autoscalers_only_once_they_have_given_up_on_the_first() {
    let mut world = scaled_to_zero();
    world.create(&outsider("first").gpus(1)).unwrap();
    world.create(&outsider("similar").gpus(1)).unwrap();
    world.create(&outsider("larger").gpus(1).asks("cpu", 2)).unwrap();
    assert_eq!(woken_within(&mut world, 15 * 60 - 1), [""; 0]);
    assert_eq!(woken_within(&mut world, 1), ["larger"]);
}

#[test]
fn when_the_node_comes_the_pod_that_was_shown_has_a_few_seconds_to_take_it() {
    let mut world = scaled_to_zero();
    let first = world.create(&outsider("first").gpus(1)).unwrap();
    let said = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    world.store(&first.with(json!({"status": {"conditions": [said]}})));
    world.create(&outsider("second").gpus(1)).unwrap();
    assert_eq!(woken_within(&mut world, 60), [""; 0]);
    world.node(build::gpu_node("n1", 4, "L4"));
    assert_eq!(woken_within(&mut world, 5), ["first"]);
    assert_eq!(
        woken_within(&mut world, 1),
        ["second"],
        "the first cannot start, for a reason that we do not see"
    );
}

#[test]
fn a_typed_cap_gates_pods_although_no_gpu_is_known() {
    let mut world = World::new([]);
    world.policy("cap", json!({"pods": {"namespaceSelector": {}, "limits": {"grpTres": {"gpu:l4": 1}}}}));
    let mut create = |name, kind| gates(&world.create(&outsider(name).key(keys::GRES, kind)).unwrap()).len();
    assert_eq!([create("a", "gpu:l4"), create("b", "gpu:l4"), create("c", "gpu:t4")], [0, 1, 0]);
}

#[test]
fn a_pod_that_is_blocked_after_its_creation_is_hidden_from_cluster_autoscaler_for_that_long() {
    let mut world = World::with_gpus(&[1]);
    world.run(outsider("running").gpus(1), "n1").unwrap();
    let pod = world.create(&outsider("p").gpus(1)).unwrap();
    world.create(&outsider("own").gpus(1).key(SCALE_UP_DELAY, "10s")).unwrap();
    let due = |world: &mut World| {
        world.wait(1);
        let changes = world.cache.scale_up_delays_to_write();
        changes.iter().map(|change| format!("{} {}", change.pod.name, change.needs_delay)).collect::<Vec<_>>()
    };
    assert_eq!(due(&mut world), [""; 0]);
    world.policy("cap", json!({"pods": {"namespaceSelector": {}, "limits": {"grpTres": {"gpu": 1}}}}));
    assert_eq!(due(&mut world), ["p true"]);
    world.store(&pod.key(SCALE_UP_DELAY, FOR_EVER));
    assert_eq!(due(&mut world), [""; 0]);
    world.policy("cap", json!({"pods": {"namespaceSelector": {}, "limits": {"grpTres": {"gpu": 3}}}}));
    assert_eq!(due(&mut world), ["p false"]);
}

#[test]
fn unlike_pods_stay_gated_on_a_pool_that_may_grow_from_the_nodes_that_it_has() {
    let mut world = World::with_gpus(&[1]);
    world.run(build::pod("lab", "resident").gpus(1), "n1").unwrap();
    world.policy("cap", json!({"pods": {"namespaces": ["other"], "limits": {"grpTres": {"gpu": 1}}}}));
    for cpu in 1..4 {
        world.create(&outsider(&format!("p{cpu}")).gpus(1).asks("cpu", cpu)).unwrap();
    }
    assert_eq!(woken_within(&mut world, 60), [""; 0]);
}

#[test]
fn a_pod_that_lacks_a_volume_keeps_nobody_gated() {
    let mut world = scaled_to_zero();
    let broken = world.create(&outsider("broken").gpus(1)).unwrap();
    world.create(&outsider("sound").gpus(1)).unwrap();
    let message = "0/1 nodes are available: persistentvolumeclaim \"data\" not found.";
    let said =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    world.store(&broken.with(json!({"status": {"conditions": [said]}})));
    assert_eq!(woken_within(&mut world, 7), ["sound"]);
}
