use gres_operator::parse::time::{DAY, HOUR, MINUTE};
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use crate::world::{World, at, outsider, owner, refused};

fn booked(spec: Value) -> World {
    let mut world = World::with_gpus(&[4, 4]);
    world.book("r", Object(json!({"nodes": "n1", "tres": {"gpu": 2}})).with(spec).0).unwrap();
    world
}

fn timed(name: &str, limit: &str) -> Object {
    outsider(name).gpus(4).key("gres.dev/time", limit)
}

fn soft(name: &str) -> Object {
    outsider(name).key("gres.dev/preemptible", "true")
}

#[test]
fn outsiders_get_the_rest_of_the_node_and_no_more() {
    let mut world = booked(json!({}));
    refused(
        world.run(outsider("a").gpus(3), "n1"),
        "reservation r holds 2 nvidia.com/gpu on the node; the pod needs 3 and 2 is left",
    );
    refused(world.run(outsider("a").asks("cpu", 33), "n1"), "holds 32 cpu");
    refused(world.run(outsider("a").asks("memory", "129Gi"), "n1"), "holds 128Gi memory");
    assert_eq!(world.run(outsider("a").gpus(2).asks("cpu", 32).asks("memory", "128Gi"), "n1"), Ok(None));
    assert_eq!(world.run(owner("b", "r").gpus(2).asks("cpu", 32), "n1"), Ok(Some("r".into())));
}

#[test]
fn gpus_are_a_cap_for_owners_and_cpu_is_a_floor() {
    let mut world = booked(json!({}));
    refused(
        world.run(owner("a", "r").gpus(3), "n1"),
        "the pod needs 3 nvidia.com/gpu, and reservation r has at most 2 on a node",
    );
    refused(world.run(owner("a", "r").gpus(1), "n2"), "the node is not in reservation r");
    assert!(world.run(owner("a", "r").gpus(1).asks("cpu", 40), "n1").is_ok());
    refused(world.run(owner("b", "r").gpus(2), "n1"), "Reservation: reservation r has 2 nvidia.com/gpu");
    world.book("other", json!({"nodes": "n1", "tres": {"gpu": 1, "cpu": 20}})).unwrap();
    refused(world.run(owner("b", "r").gpus(1).asks("cpu", 5), "n1"), "reservation other holds 20 cpu");
    assert!(world.run(owner("b", "r").gpus(1).asks("cpu", 4), "n1").is_ok());
}

#[test]
fn pods_with_no_requests_cannot_take_a_whole_node_or_an_owners_slot() {
    let mut world = booked(json!({"tres": null}));
    refused(world.run(outsider("a"), "n1"), "reservation r holds all or part of the node");
    assert!(world.run(build::pod("kube-system", "cni").asks("cpu", 1), "n1").is_ok());
    assert!(world.run(owner("b", "r").gpus(4).asks("cpu", 63), "n1").is_ok());

    let mut world = booked(json!({}));
    assert_eq!((0..110).filter(|index| world.run(outsider(&format!("p{index}")), "n1").is_ok()).count(), 108);
}

#[test]
fn before_the_start_only_pods_that_will_be_gone_get_in() {
    let later = |spec: Value| booked(Object(json!({"startTime": at(HOUR)})).with(spec).0);
    let cases = [
        (json!({}), timed("a", "59:30"), true),
        (json!({}), timed("a", "59:31"), false),
        (json!({}), timed("a", "55m").grace(400), false),
        (json!({}), outsider("a").gpus(4), false),
        (json!({}), outsider("a").gpus(2), true),
        (json!({}), soft("a").gpus(4), true),
        (json!({"startTime": at(20)}), soft("a").gpus(4), false),
        (json!({"holdBefore": "59m"}), outsider("a").gpus(4), true),
        (json!({"holdBefore": "60m"}), outsider("a").gpus(4), false),
        (json!({"holdBefore": "10m"}), timed("a", "2h"), false),
        (json!({"flags": ["Preempt"]}), outsider("a").gpus(4), true),
        (json!({"flags": ["Preempt"], "startTime": at(20)}), outsider("a").gpus(4), false),
        (json!({"flags": ["Maint"], "startTime": at(2 * DAY)}), outsider("a").gpus(4), true),
        (json!({"flags": ["Maint"]}), outsider("a").gpus(4), false),
        (json!({}), owner("a", "r").gpus(1), false),
        (json!({"flags": ["Flex"]}), owner("a", "r").gpus(4), true),
    ];
    for (spec, pod, fits) in cases {
        assert_eq!(later(spec.clone()).run(pod.clone(), "n1").is_ok(), fits, "{spec} {pod:?}");
    }
}

#[test]
fn a_series_is_looked_at_afresh_after_each_occurrence() {
    let mut world = booked(json!({"repeat": "Daily"}));
    world.skip(2 * HOUR);
    refused(world.run(timed("a", "22h"), "n1"), &format!("from {}", at(DAY)));
    refused(world.run(owner("a", "r").gpus(1), "n1"), &format!("starts at {}", at(DAY)));
    assert!(world.run(timed("a", "21h"), "n1").is_ok());
}

#[test]
fn an_active_reservation_lends_only_to_borrowers_that_leave_fast_enough() {
    assert!(booked(json!({})).run(soft("a").gpus(3), "n1").is_err());
    let mut world = booked(json!({"maxStartDelay": "1m"}));
    assert!(world.run(soft("slow").gpus(3).grace(61), "n1").is_err());
    assert!(world.run(soft("fast").gpus(2).grace(60), "n1").is_ok());
    assert!(
        world.run(outsider("ordinary").gpus(2), "n1").is_ok(),
        "a borrower does not use up the unreserved share"
    );
}

#[test]
fn a_magnet_takes_permitted_pods_that_end_in_time() {
    let mut world = booked(json!({"flags": ["Magnetic"]}));
    let member = |name: &str, limit: &str| build::pod("lab", name).gpus(1).key("gres.dev/time", limit);
    assert_eq!(world.run(member("too-long", "2h"), "n1"), Ok(None));
    assert_eq!(world.run(member("a", "30m"), "n1"), Ok(Some("r".into())));
    assert_eq!(world.run(outsider("stranger").gpus(1).key("gres.dev/time", "30m"), "n1"), Ok(None));
    assert_eq!(world.run(member("b", "30m"), "n1"), Ok(Some("r".into())));
    assert_eq!(world.run(member("elsewhere", "30m"), "n2"), Ok(None));
}

#[test]
fn maintenance_stops_the_owners_of_what_it_overlaps() {
    let mut world = booked(json!({}));
    world.book("maint", json!({"nodes": "n1", "flags": ["Maint"], "startTime": at(30 * MINUTE)})).unwrap();
    refused(world.run(owner("long", "r").gpus(1), "n1"), "Reserved for maintenance");
    assert!(world.run(owner("short", "r").gpus(1).key("gres.dev/time", "10m"), "n1").is_ok());
    world.skip(30 * MINUTE);
    assert!(world.run(owner("test", "maint").gpus(3), "n1").is_ok());
}

#[test]
fn waiting_pods_are_held_afterwards_unless_a_flag_lets_them_go() {
    for (flags, is_released) in
        [(json!([]), false), (json!(["NoHoldJobsAfter"]), true), (json!(["Flex"]), true)]
    {
        let mut world = booked(json!({"flags": flags}));
        let pod = world.create(&owner("a", "r").gpus(1)).unwrap();
        world.skip(HOUR);
        assert_eq!(
            world.fit(&pod, "n2").err(),
            (!is_released).then(|| "Reservation: reservation r has ended".into())
        );
        world.cache.remove_reservation(&"r".into());
        assert_eq!(
            world.fit(&pod, "n2").err(),
            (!is_released).then(|| "ReservationDeleted: reservation r no longer exists".into())
        );
    }
}

#[test]
fn every_part_of_an_access_list_must_pass() {
    let cases = [
        (json!({"namespaces": ["LAB "]}), true),
        (json!({"namespaces": ["-lab"]}), false),
        (json!({"namespaces": ["-other"]}), true),
        (json!({"users": ["alice"]}), true),
        (json!({"users": ["Alice"]}), false),
        (json!({"users": ["-alice"]}), false),
        (json!({"users": ["alice"], "namespaces": ["other"]}), false),
        (json!({"groups": ["friends-of-alice"], "users": ["-bob"]}), true),
        (json!({"groups": ["-friends-of-alice"]}), false),
        (json!({"podSelector": {"matchLabels": {"app": "train"}}}), true),
        (json!({"podSelector": {"matchLabels": {"app": "serve"}}}), false),
    ];
    for (access, admits) in cases {
        let result =
            booked(json!({"access": access})).run(owner("a", "r").gpus(1).label("app", "train"), "n1");
        assert_eq!(result.is_ok(), admits, "{access}: {result:?}");
    }
}

#[test]
fn an_owner_that_would_be_evicted_at_once_for_the_next_booking_waits() {
    let mut world = booked(json!({"tres": {"gpu": 4}}));
    world.book("next", json!({"nodes": "n1", "startTime": at(HOUR), "tres": {"gpu": 3}})).unwrap();
    world.skip(HOUR - 20);
    assert!(world.run(owner("beside-the-next", "r").gpus(1), "n1").is_ok());
    refused(world.run(owner("in-its-way", "r").gpus(1), "n1"), "reservation next holds 3");
    assert!(world.run(owner("quick-to-stop", "r").gpus(1).grace(5), "n1").is_ok());
}

#[test]
fn a_reservation_lends_only_what_it_really_has() {
    let mut world = booked(json!({}));
    world.run(outsider("earlier").gpus(1), "n1").unwrap();
    world
        .book(
            "lender",
            json!({"nodes": "n1", "tres": {"gpu": 2}, "flags": ["IgnoreJobs"], "maxStartDelay": "1m"}),
        )
        .unwrap();
    let borrower = |name| outsider(name).gpus(1).key("gres.dev/preemptible", "true");
    world.run(borrower("first"), "n1").unwrap();
    refused(world.run(borrower("second"), "n1"), "May be reserved for other job");
    assert_eq!(world.run(owner("owner", "r").gpus(2), "n1"), Ok(Some("r".into())));
}

#[test]
fn a_reservation_that_was_booked_on_busy_gpus_is_the_one_that_waits_for_them() {
    let mut world = booked(json!({}));
    world.run(outsider("earlier").gpus(1), "n1").unwrap();
    world.book("patient", json!({"nodes": "n1", "tres": {"gpu": 2}, "flags": ["IgnoreJobs"]})).unwrap();
    world.run(owner("first", "patient").gpus(1), "n1").unwrap();
    refused(world.run(owner("second", "patient").gpus(1), "n1"), "reservation r holds 2");
    world.run(owner("owner", "r").gpus(2), "n1").unwrap();
    world.remove("earlier");
    world.run(owner("second", "patient").gpus(1), "n1").unwrap();
}
