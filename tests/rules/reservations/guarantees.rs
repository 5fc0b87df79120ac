//! A GpuBooking must fit in its team's guarantee, or in what nobody is guaranteed.

use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::sandbox::build;
use serde_json::{Value, from_value, json};

use super::allowances::{book, gpus, series};
use crate::world::{World, at, outsider, refused};

/// Of 16 GPUs, `lab` owns 4, another team owns 10, and nobody owns 2.
fn owned(bookings: Value) -> World {
    let mut world = World::with_gpus(&[8, 8]);
    world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": bookings}}));
    guarantee(&mut world, "lab", 4, "15m");
    guarantee(&mut world, "rivals", 10, "1h");
    world
}

fn guarantee(world: &mut World, team: &str, gpus: i64, reclaim_within: &str) {
    let spec = json!({"namespaces": [team], "guarantee": {"gpu": gpus}, "reclaimWithin": reclaim_within});
    world.cache.apply_quota(&from_value(build::quota(team, spec)).unwrap());
    world.wait(0);
}

#[test]
fn a_booking_fits_in_its_guarantee_and_in_what_nobody_owns() {
    for (name, count, cause) in [
        ("lab/x", 6, None),
        ("lab/x", 7, Some(("needs 7 gpu", "leave 6 of GpuQuota lab and of what nobody owns"))),
        ("other/x", 2, None),
        (
            "other/x",
            3,
            Some(("needs 3 gpu", "leave 2 of what nobody owns, and its namespace is in no GpuQuota")),
        ),
    ] {
        let result = book(&mut owned(json!({})), "alice", name, gpus(count, DAY, HOUR));
        match cause {
            Some((needs, left)) => [needs, left].into_iter().for_each(|part| refused(result.clone(), part)),
            None => assert_eq!(result, Ok(String::new())),
        }
    }
}

#[test]
fn other_bookings_count_while_they_overlap() {
    let mut world = owned(json!({}));
    book(&mut world, "alice", "lab/daily", series(5, HOUR, HOUR, json!({"repeat": "Daily"}))).unwrap();
    book(&mut world, "alice", "lab/once", gpus(5, 3 * DAY + 5 * HOUR, HOUR)).unwrap();
    for (name, spec, clash) in [
        ("lab/before", gpus(6, 0, HOUR), None),
        ("lab/after", gpus(6, 2 * HOUR, HOUR), None),
        ("lab/x", gpus(2, DAY, HOUR + 1), Some(DAY)),
        ("other/x", gpus(2, HOUR, HOUR), Some(HOUR)),
        ("lab/x", gpus(2, 100 * DAY + HOUR, HOUR), Some(100 * DAY + HOUR)),
        ("lab/x", series(2, 5 * HOUR, HOUR, json!({"repeat": "Daily"})), Some(3 * DAY + 5 * HOUR)),
        ("other/last", gpus(1, HOUR, HOUR), None),
    ] {
        let result = book(&mut world, "alice", name, spec);
        match clash {
            Some(start) => refused(
                result,
                &format!("needs 2 gpu from {}, when other bookings and running pods leave 1", at(start)),
            ),
            None => assert_eq!(result, Ok(String::new()), "{name}"),
        }
    }
}

#[test]
fn pods_count_unless_they_are_gone_by_then_or_can_be_taken_back() {
    let pod = || build::pod("lab", "p").gpus(4);
    for (pod, bookings, fits) in [
        (pod(), json!({}), false),
        (pod().key("gres.dev/time", "2d"), json!({}), false),
        (pod().key("gres.dev/time", "2h"), json!({}), true),
        (pod().key("gres.dev/preemptible", "true"), json!({}), true),
        // The booking would get idle GPUs, so the pod would stay.
        (pod(), json!({"flags": ["Preempt"]}), false),
    ] {
        let mut world = owned(bookings);
        world.run(pod, "n1").unwrap();
        let result = book(&mut world, "alice", "lab/x", gpus(3, DAY, HOUR));
        if fits { _ = result.unwrap() } else { refused(result, "leave 2 of GpuQuota lab") }
    }
}

#[test]
fn a_booking_with_preempt_may_count_on_its_victims_but_not_on_another_teams_guarantee() {
    for (victims_are_guaranteed, fits) in [(0, true), (8, false)] {
        let mut world = World::with_gpus(&[8]);
        world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": {"flags": ["Preempt"]}}}));
        guarantee(&mut world, "other", victims_are_guaranteed, "15m");
        (0..8).for_each(|index| _ = world.run(outsider(&format!("p{index}")).gpus(1), "n1").unwrap());
        let result = book(&mut world, "alice", "lab/x", gpus(2, HOUR, HOUR));
        if fits { _ = result.unwrap() } else { refused(result, "leave 0 of what nobody owns") }
    }
}

#[test]
fn an_edit_is_not_counted_against_itself_and_may_always_shrink() {
    for start in [0, DAY] {
        let mut world = owned(json!({}));
        book(&mut world, "alice", "lab/x", gpus(5, start, HOUR)).unwrap();
        book(&mut world, "alice", "lab/x", gpus(6, start, 2 * HOUR)).unwrap();
        refused(book(&mut world, "alice", "lab/x", gpus(7, start, 2 * HOUR)), "leave 6");
        guarantee(&mut world, "lab", 0, "15m");
        guarantee(&mut world, "rivals", 16, "1h");
        book(&mut world, "alice", "lab/x", gpus(5, start, HOUR)).unwrap();
        refused(book(&mut world, "alice", "lab/x", gpus(5, start, 2 * HOUR)), "leave 0");
    }
}

#[test]
fn a_reservation_outranks_guarantees() {
    assert_eq!(owned(json!({})).book("r", json!({"tres": {"gpu": 16}})).unwrap(), "n1=8 n2=8");
}

#[test]
fn a_booking_takes_the_gpus_of_borrowers_or_of_its_own_team_before_those_of_a_younger_covered_pod() {
    let preemptible = |namespace| build::pod(namespace, "older").gpus(8).key("gres.dev/preemptible", "true");
    let short = build::pod("guests", "older").gpus(8).key("gres.dev/time", "10m");
    for (older, is_covered_preemptible) in
        [(preemptible("guests"), true), (preemptible("lab"), true), (short, false)]
    {
        let mut world = World::with_gpus(&[8, 8]);
        world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": {"flags": ["Preempt"]}}}));
        guarantee(&mut world, "lab", 8, "15m");
        guarantee(&mut world, "other", 8, "15m");
        world.cache.set_namespace("guests".into(), Some(Default::default()));
        world.run(older, "n2").unwrap();
        world.wait(60);
        let covered =
            outsider("covered").gpus(8).key("gres.dev/preemptible", &is_covered_preemptible.to_string());
        world.run(covered, "n1").unwrap();
        world.wait(1);
        book(&mut world, "alice", "lab/x", gpus(8, 0, HOUR)).unwrap();
        assert_eq!(world.assignment("lab/x").allocations[0].node, "n2");
    }
}
