//! A reservation that must evict chooses the nodes where the least work is lost.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::fit::placement::Placement;
use serde_json::{Value, json};

use crate::world::{World, at, outsider, refused};

/// Puts a pod on a node at once, although its gang is not whole yet.
fn place(world: &mut World, pod: Object, node: &str) {
    let pod = world.create(&pod).unwrap();
    let record = world.cache.pod(pod.0["metadata"]["uid"].as_str().unwrap()).unwrap().clone();
    world.bind(pod, node, &Placement { pod: record, inside: None, tier_rank: 0, is_contested: false });
}

fn lone_pods(world: &mut World, node: &str, count: usize, adjust: impl Fn(Object) -> Object) {
    for index in 0..count {
        place(world, adjust(outsider(&format!("{node}-{index}")).gpus(1)), node);
    }
}

/// A gang with 8 GPUs on each of `n1`, `n2` and `n3`.
fn gang(world: &mut World, adjust: impl Fn(Object) -> Object) {
    for node in ["n1", "n2", "n3"] {
        let member = outsider(&format!("gang-{node}")).gpus(8).key(keys::GANG, "g").key(keys::GANG_SIZE, "3");
        place(world, adjust(member), node);
    }
}

/// Books with `Preempt`, from ten minutes on. Returns the GPUs on each node, and how many pods must leave those nodes.
fn preempt(world: &mut World, spec: Value) -> (String, usize) {
    let start = gres_operator::parse::time::show(world.now + 600);
    let layout =
        world.book("r", Object(json!({"startTime": start, "flags": ["Preempt"]})).with(spec).0).unwrap();
    let victims =
        world.assignment("r").allocations.iter().map(|held| world.evictions(&held.node).len()).sum();
    (layout, victims)
}

fn total(gpus: i64) -> Value {
    json!({"tres": {"gpu": gpus}})
}

fn preemptible(pod: Object) -> Object {
    pod.key(keys::PREEMPTIBLE, "true")
}

#[test]
fn lone_pods_go_rather_than_a_gang_that_loses_more() {
    for adjust in [|pod| pod, preemptible] {
        for (spec, layout, victims) in [
            (total(1), "n4=1", 1),
            (total(8), "n4=8", 8),
            (json!({"nodeCount": 1}), "n4=8", 8),
            (json!({"nodeCount": 1, "tres": {"gpu": 2}}), "n4=2", 2),
            (json!({"tresPerNode": {"gpu": 3}}), "n4=3", 3),
            // The gang must go in any case, and then leaves enough.
            (total(9), "n1=8 n2=1", 2),
            (total(24), "n1=8 n2=8 n3=8", 3),
            (json!({"nodeCount": 2}), "n1=8 n2=8", 2),
            (total(25), "n1=8 n2=8 n3=8 n4=1", 4),
        ] {
            let mut world = World::with_gpus(&[8; 4]);
            gang(&mut world, adjust);
            lone_pods(&mut world, "n4", 8, adjust);
            assert_eq!(preempt(&mut world, spec.clone()), (layout.into(), victims), "{spec}");
        }
    }
}

#[test]
fn a_gang_counts_once_for_all_of_its_nodes() {
    // Each node of lone pods loses more than a third of what the gang does, and less than the whole.
    for (spec, layout) in [
        (total(8), "n4=8"),
        (total(24), "n1=8 n2=8 n3=8"),
        (json!({"nodeCount": 3, "tres": {"gpu": 24}}), "n1=8 n2=8 n3=8"),
    ] {
        let mut world = World::with_gpus(&[8; 6]);
        ["n4", "n5", "n6"].into_iter().for_each(|node| lone_pods(&mut world, node, 8, |pod| pod));
        world.skip(HOUR);
        gang(&mut world, |pod| pod);
        world.skip(HOUR);
        assert_eq!(preempt(&mut world, spec).0, layout);
    }
}

#[test]
fn the_class_counts_first_and_then_the_work() {
    type Adjust = fn(Object) -> Object;
    let cases: [(Adjust, &str, usize); 4] = [
        (|pod| pod, "n2=2", 2),
        (preemptible, "n1=2", 2),
        (|pod| pod.spec(json!({"priority": -1})), "n1=2", 2),
        (|pod| pod.key(keys::TIME, "24h"), "n1=2", 0),
    ];
    for (old_pods, layout, victims) in cases {
        let mut world = World::with_gpus(&[2, 2]);
        lone_pods(&mut world, "n1", 2, old_pods);
        world.skip(DAY);
        lone_pods(&mut world, "n2", 2, |pod| pod);
        assert_eq!(preempt(&mut world, total(2)), (layout.into(), victims));
    }
}

#[test]
fn what_is_idle_or_ends_in_time_costs_nothing() {
    let mut world = World::with_gpus(&[4, 4, 4]);
    place(&mut world, outsider("old").gpus(4), "n1");
    place(&mut world, outsider("ends").gpus(3).key(keys::TIME, "24h"), "n2");
    lone_pods(&mut world, "n2", 1, |pod| pod);
    world.skip(DAY);
    place(&mut world, outsider("young").gpus(4), "n3");
    assert_eq!(preempt(&mut world, total(7)), ("n2=3 n3=4".into(), 1));
}

#[test]
fn the_type_of_gpu_is_chosen_by_the_work_too() {
    let mut world = World::new([build::gpu_node("n1", 8, "A100"), build::gpu_node("n2", 2, "H100")]);
    place(&mut world, outsider("large").gpus(8), "n1");
    lone_pods(&mut world, "n2", 2, |pod| pod);
    assert_eq!(preempt(&mut world, total(1)), ("n2=1".into(), 1));
}

#[test]
fn an_edit_keeps_its_nodes_although_others_have_become_cheaper() {
    let mut world = World::with_gpus(&[2, 2]);
    lone_pods(&mut world, "n1", 2, |pod| pod);
    assert_eq!(preempt(&mut world, json!({"tres": {"gpu": 2}, "nodes": "n1"})).0, "n1=2");
    world.skip(300);
    lone_pods(&mut world, "n2", 2, |pod| pod);
    assert_eq!(preempt(&mut world, total(3)), ("n1=2 n2=1".into(), 3));
}

#[test]
fn many_nodes_are_cleared_with_no_needless_victim() {
    let mut world = World::with_gpus(&[8; 200]);
    for index in 1..=200 {
        lone_pods(&mut world, &format!("n{index}"), 8, |pod| pod);
        world.skip(1);
    }
    let (layout, victims) = preempt(&mut world, total(801));
    assert_eq!((layout.split(' ').count(), victims), (101, 801));
    assert!(layout.starts_with("n100=1 n101=8"), "{layout}");
}

fn with_min_runtime() -> World {
    let mut world = World::with_gpus(&[1]);
    world.policy("p", json!({"pods": {"namespaces": ["other"], "minRuntime": "30m"}}));
    world
}

#[test]
fn a_pod_borrows_reserved_gpus_only_if_its_minimum_runtime_fits() {
    for (spec, is_preemptible, fits) in [
        (json!({"startTime": at(HOUR)}), true, true),
        (json!({"startTime": at(1800)}), true, false),
        (json!({"startTime": at(HOUR), "flags": ["Preempt"]}), false, true),
        (json!({"startTime": at(1800), "flags": ["Preempt"]}), false, false),
        (json!({"maxStartDelay": "31m"}), true, true),
        (json!({"maxStartDelay": "30m"}), true, false),
    ] {
        let mut world = with_min_runtime();
        world.book("r", Object(total(1)).with(spec.clone()).0).unwrap();
        let pod = outsider("p").gpus(1).grace(30);
        let result = world.run(if is_preemptible { preemptible(pod) } else { pod }, "n1");
        assert_eq!(result.is_ok(), fits, "{spec}: {result:?}");
        if !fits {
            refused(result, "reserv");
        }
    }
}

#[test]
fn a_minimum_runtime_does_not_delay_a_reservation_that_is_made_later() {
    let mut world = with_min_runtime();
    world.run(outsider("p").gpus(1), "n1").unwrap();
    assert_eq!(preempt(&mut world, total(1)), ("n1=1".into(), 1));
}
