use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build::Object;
use serde_json::json;

use crate::world::{START, World, at, outsider, owner};

fn plan(world: &World) -> Vec<(String, i64)> {
    world
        .evictions("n1")
        .iter()
        .map(|eviction| (eviction.pod.name.to_string(), eviction.deadline - START))
        .collect()
}

fn names(world: &World) -> String {
    plan(world).into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

#[test]
fn victims_are_preemptible_then_of_lowest_priority_then_those_that_lose_least() {
    let pod =
        |name: &str, gpus: i64, priority: i32| outsider(name).gpus(gpus).spec(json!({"priority": priority}));
    let soft = |pod: Object| pod.key("gres.dev/preemptible", "true");
    let cases = [
        (vec![pod("a", 1, 0), soft(pod("b", 1, 9)), pod("c", 1, 0), pod("d", 1, 0)], 2, "b d"),
        (vec![pod("a", 1, 0), pod("b", 1, 0), pod("c", 1, 5), pod("d", 1, 5)], 1, "b"),
        (vec![pod("a", 2, 0), pod("b", 1, 0), pod("c", 1, 0)], 2, "a"),
        (vec![pod("a", 3, 0), soft(pod("b", 1, 0))], 2, "a"),
        (vec![pod("a", 1, 0), pod("b", 1, 0), outsider("cpu-only")], 2, ""),
        (vec![pod("a", 2, 0), pod("b", 2, 0).key("gres.dev/time", "5m")], 2, ""),
    ];
    for (pods, gpus, expected) in cases {
        let mut world = World::with_gpus(&[4]);
        for pod in pods {
            world.skip(1);
            world.run(pod, "n1").unwrap();
        }
        world.book("r", json!({"startTime": at(HOUR), "tres": {"gpu": gpus}, "flags": ["Preempt"]})).unwrap();
        assert_eq!(names(&world), expected);
    }
}

#[test]
fn a_victim_has_its_grace_period_before_the_start_up_to_the_cap() {
    let mut world = World::with_gpus(&[2]);
    world.book("r", json!({"startTime": at(HOUR), "tres": {"gpu": 2}})).unwrap();
    for (name, grace) in [("a", 100), ("b", 5000)] {
        world.run(outsider(name).gpus(1).key("gres.dev/preemptible", "true").grace(grace), "n1").unwrap();
    }
    assert_eq!(plan(&world), [("a".into(), HOUR - 102), ("b".into(), HOUR - 602)]);
}

#[test]
fn a_pod_that_a_disruption_budget_shields_goes_after_its_equals() {
    let mut world = World::with_gpus(&[2]);
    ["a", "b"].into_iter().for_each(|name| _ = world.run(outsider(name).gpus(1), "n1").unwrap());
    world.book("r", json!({"startTime": at(HOUR), "tres": {"gpu": 1}, "flags": ["Preempt"]})).unwrap();
    assert_eq!(names(&world), "b");
    world.cache.note_disruption_budget(&"b".into());
    assert_eq!(names(&world), "a");
}

#[test]
fn nobody_is_evicted_unless_a_field_says_so() {
    let mut world = World::with_gpus(&[4]);
    ["a", "b", "c", "d"].into_iter().for_each(|name| _ = world.run(outsider(name).gpus(1), "n1").unwrap());
    world.book("patient", json!({"tres": {"gpu": 2}, "flags": ["IgnoreJobs"]})).unwrap();
    assert_eq!(names(&world), "");
    world.book("urgent", json!({"tres": {"gpu": 1}, "flags": ["Preempt"]})).unwrap();
    assert_eq!(names(&world), "d", "only as many as the Preempt booking itself needs");
}

#[test]
fn owners_leave_at_the_end_and_earlier_only_for_the_next_booking() {
    let mut world = World::with_gpus(&[4]);
    world.book("r", json!({"tres": {"gpu": 4}, "overrun": "5m"})).unwrap();
    for name in ["a", "b"] {
        world.run(owner(name, "r").gpus(1), "n1").unwrap();
    }
    world.run(owner("brief", "r").gpus(1).key("gres.dev/time", "10m"), "n1").unwrap();
    let end = HOUR + 5 * MINUTE;
    assert_eq!(plan(&world), [("a".into(), end), ("b".into(), end)]);
    world.book("next", json!({"startTime": at(end), "tres": {"gpu": 3}})).unwrap();
    assert_eq!(plan(&world), [("a".into(), end), ("b".into(), end - 32)]);
    world.cache.remove_reservation(&"r".into());
    assert_eq!(names(&world), "", "deleting a reservation evicts nobody");
}

#[test]
fn flex_pods_outlive_it_and_others_do_not_reach_the_next_occurrence() {
    for (spec, expected) in
        [(json!({"flags": ["Flex"]}), vec![]), (json!({"repeat": "Daily"}), vec![("a".into(), HOUR)])]
    {
        let mut world = World::with_gpus(&[4]);
        world.book("r", Object(json!({"tres": {"gpu": 4}})).with(spec).0).unwrap();
        world.run(owner("a", "r").gpus(1), "n1").unwrap();
        world.skip(24 * HOUR + MINUTE);
        assert_eq!(plan(&world), expected);
    }
}

#[test]
fn a_flex_pod_that_outlives_its_reservation_is_an_ordinary_victim() {
    let mut world = World::with_gpus(&[4]);
    world.book("flex", json!({"tres": {"gpu": 1}, "flags": ["Flex"]})).unwrap();
    world.run(owner("a", "flex").gpus(4), "n1").unwrap();
    assert!(world.book("r", json!({"tres": {"gpu": 3}, "flags": ["Preempt"]})).is_err());
    world.book("r", json!({"startTime": at(2 * HOUR), "tres": {"gpu": 3}, "flags": ["Preempt"]})).unwrap();
    assert_eq!(plan(&world), [("a".into(), 2 * HOUR - 32)]);
}

#[test]
fn skipping_the_present_occurrence_gives_its_pods_no_extra_day() {
    let (mut world, daily) =
        (World::with_gpus(&[4]), Object(json!({"startTime": at(0), "tres": {"gpu": 1}, "repeat": "Daily"})));
    world.book("r", daily.0.clone()).unwrap();
    world.skip(10 * MINUTE);
    world.run(owner("a", "r").gpus(1), "n1").unwrap();
    world.book("r", daily.with(json!({"skip": ["2027-01-04"]})).0).unwrap();
    assert_eq!(plan(&world), [("a".into(), 10 * MINUTE)]);
}

#[test]
fn a_borrower_is_told_of_the_start_that_it_leaves_for() {
    let mut world = World::with_gpus(&[8]);
    world.book("open", json!({"tres": {"gpu": 2}, "flags": ["Preempt"], "duration": "2h"})).unwrap();
    world.run(outsider("borrower").gpus(4).key(keys::PREEMPTIBLE, "true"), "n1").unwrap();
    world.book("next", json!({"tres": {"gpu": 4}, "startTime": at(HOUR)})).unwrap();
    let expected = format!("reservation next needs its resources from {}", at(HOUR));
    assert_eq!(world.evictions("n1")[0].cause.to_string(), expected);
}
