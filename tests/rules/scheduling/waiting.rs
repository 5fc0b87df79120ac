//! Pods that wait: what is assumed for them, and who makes room.

use gres_operator::sandbox::build::{self, Object};
use serde_json::json;

use crate::world::{World, annotation, outsider, owner, refused};

fn with_priority(pod: Object, priority: i32) -> Object {
    pod.gpus(1).spec(json!({"priority": priority}))
}

/// Creates a pod for which the extender finds no room on `n1`.
fn stall(world: &mut World, pod: Object) {
    let pod = world.create_record(pod);
    assert!(world.cache.filter(&pod, ["n1"].into_iter()).best.is_empty(), "{} fits", pod.name);
    world.wait(1);
}

#[test]
fn an_approved_pod_keeps_its_room_until_its_write_can_no_longer_happen() {
    let mut world = World::with_gpus(&[1]);
    world.approve(outsider("first").gpus(1), "n1").unwrap();
    world.wait(34);
    assert!(world.cache.sweep().is_empty());
    refused(world.approve(outsider("second").gpus(1), "n1"), "NoRoom");
    world.wait(1);
    for overdue in world.cache.sweep() {
        world.cache.expire(&overdue);
    }
    world.approve(outsider("third").gpus(1).spec(json!({"priority": 1})), "n1").unwrap();
}

#[test]
fn the_tier_that_is_assumed_for_a_pod_that_is_never_stored_is_given_back() {
    let mut world =
        World::new([build::node("n1").has("example.com/tmp1", 700).has("example.com/tmp2", 2000)]);
    let tiers = ["tmp1", "tmp2"].map(|name| json!({"name": name, "resource": format!("example.com/{name}")}));
    world.tiered("tmpx", json!({"tiers": tiers}));
    let admit = |world: &World, name| world.admit(&outsider(name).asks("gres.dev/tmpx", 500)).unwrap();
    let lost = world.cache.cluster().parse_pod(&serde_json::from_value(admit(&world, "lost").0).unwrap());
    world.cache.assume_capacity(&lost);
    for (seconds, tier) in [(34, "tmp2"), (1, "tmp1")] {
        world.wait(seconds);
        world.cache.sweep();
        assert_eq!(annotation(&admit(&world, "next"), "gres.dev/tier.tmpx"), tier);
    }
}

#[test]
fn no_victims_are_chosen_if_they_are_owners_or_would_not_be_enough() {
    let cases = [
        (with_priority(outsider("p"), 9), vec!["b"]),
        (with_priority(outsider("p"), 9).gpus(3), vec![]),
        (with_priority(owner("p", "r"), 9), vec!["d"]),
    ];
    for (pod, expected) in cases {
        let mut world = World::with_gpus(&[4]);
        world.book("r", json!({"tres": {"gpu": 2}})).unwrap();
        for pod in [with_priority(outsider("a"), 2), with_priority(outsider("b"), 2)] {
            world.run(pod, "n1").unwrap();
        }
        for pod in [owner("c", "r"), owner("d", "r")] {
            world.run(with_priority(pod, 1), "n1").unwrap();
        }
        world.create(&pod).unwrap();
        assert_eq!(world.victims(), expected);
    }
}

#[test]
fn where_only_a_hold_is_in_the_way_we_preempt_unless_that_would_not_be_enough() {
    for (gpus, expected) in [(1, vec!["young"]), (3, vec![])] {
        let mut world = World::with_gpus(&[4]);
        world.book("r", json!({"tres": {"gpu": 2}})).unwrap();
        for name in ["old", "young"] {
            world.run(with_priority(outsider(name), 1), "n1").unwrap();
            world.wait(1);
        }
        stall(&mut world, with_priority(outsider("high"), 9).gpus(gpus));
        assert_eq!(world.victims(), expected);
    }
}
