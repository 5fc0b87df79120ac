use gres_operator::model::reservation::assignment::Assignment;
use gres_operator::parse::time::{DAY, HOUR, MINUTE};
use gres_operator::reservation::unmet::Disturbing;
use gres_operator::reservation::{booking, repair, unmet};
use gres_operator::sandbox::build::{self, gpu_node};
use serde_json::json;

use crate::world::{START, World, at, layout, outsider, owner, refused};

#[test]
fn a_total_takes_few_nodes_and_the_tightest() {
    let cases = [
        (json!({"tres": {"gpu": 4}}), "n2=4"),
        (json!({"tres": {"gpu": 1}}), "n3=1"),
        (json!({"tres": {"gpu": 10}}), "n1=8 n3=2"),
        (json!({"tres": {"gpu": 14}}), "n1=8 n2=4 n3=2"),
        (json!({"tres": {"gpu": 7}, "nodeCount": 3}), "n1=3 n2=2 n3=2"),
        (json!({"tres": {"gpu": 11}, "nodeCount": 2}), "n1=7 n2=4"),
        (json!({"tres": {"gpu": 3, "gpu:a100": 2}}), "n2=1 n3=2"),
        (json!({"tres": {"nvidia.com/GPU": 4}, "nodes": "n1"}), "n1=4"),
        (json!({"tresPerNode": {"gpu": 1}, "nodeCount": 3}), "n1=1 n2=1 n3=1"),
        (json!({"tresPerNode": {"gpu": 2}, "nodes": "n[1-2]"}), "n1=2 n2=2"),
        (json!({"tresPerNode": {"gpu": 5}}), "n1=5"),
        (json!({"nodes": "all"}), "n1=8 n2=4 n3=2"),
        (json!({"nodes": "N[2-3]", "features": ["a100"]}), "n2=4 n3=2"),
    ];
    for (spec, expected) in cases {
        assert_eq!(World::with_gpus(&[8, 4, 2]).book("r", spec.clone()).as_deref(), Ok(expected), "{spec}");
    }
}

#[test]
fn an_untyped_booking_keeps_to_one_type_of_whole_gpu() {
    let mut world =
        World::new([gpu_node("a", 4, "A100"), gpu_node("t", 3, "T4"), gpu_node("s", 16, "T4-SHARED")]);
    refused(world.book("r", json!({"tres": {"gpu": 5}})), "only 4 of one type");
    assert_eq!(world.book("r", json!({"tres": {"gpu:a100": 4, "gpu:t4": 1}})).unwrap(), "a=4 t=1");
    assert_eq!(world.book("slices", json!({"tres": {"gpu:shared": 5}})).unwrap(), "s=5");
}

#[test]
fn cpu_and_memory_are_as_given_or_a_share_of_what_daemons_leave() {
    let mut world = World::with_gpus(&[4]);
    let daemon = |name| build::pod("kube-system", name).asks("cpu", 4).asks("memory", "16Gi");
    world.run(daemon("cni"), "n1").unwrap();
    world.book("share", json!({"tres": {"gpu": 2}})).unwrap();
    assert_eq!(
        json!(world.assignment("share").allocations[0].to_status().tres),
        json!({"gpu": "2", "cpu": "30", "memory": "120Gi"})
    );
    // A daemon that comes later shrinks the first share too, or it would block the second.
    world.run(daemon("logs"), "n1").unwrap();
    assert_eq!(world.book("rest", json!({"tres": {"gpu": 2}})).unwrap(), "n1=2");

    let mut world = World::with_gpus(&[2, 1]);
    world.book("given", json!({"tres": {"gpu": 3, "cpu": 10, "mem": "3Gi"}})).unwrap();
    let allocations: Vec<_> =
        world.assignment("given").allocations.iter().map(|allocation| allocation.to_status().tres).collect();
    assert_eq!(
        json!(allocations),
        json!([{"gpu": "2", "cpu": "6667m", "memory": "2Gi"}, {"gpu": "1", "cpu": "3333m", "memory": "1Gi"}])
    );
}

#[test]
fn a_clash_names_what_is_in_the_way_and_the_earliest_start() {
    let mut world = World::with_gpus(&[4]);
    world.book("first", json!({"startTime": at(HOUR), "tres": {"gpu": 3}})).unwrap();
    let clash = world.book("second", json!({"startTime": at(30 * MINUTE), "tres": {"gpu": 2}}));
    refused(clash.clone(), "it needs 2 gpu, but only 1");
    refused(clash, &format!("reservation first; it could start at {}", at(2 * HOUR)));
    assert!(world.book("before", json!({"tres": {"gpu": 4}})).is_ok());
    assert!(
        world.book("after", json!({"startTime": at(2 * HOUR), "tres": {"gpu": 4}, "overrun": "5m"})).is_ok()
    );
    refused(
        world.book("in-the-overrun", json!({"startTime": at(3 * HOUR), "tres": {"gpu": 1}})),
        &at(3 * HOUR + 5 * MINUTE),
    );
}

#[test]
fn the_earliest_start_is_the_first_second_at_which_a_booking_succeeds() {
    for seed in 0..40 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::with_gpus(&[4, 4, 8]));
        for index in 0..30 {
            let (gpus, length) = (random.i64(1..4), format!("{}s", random.i64(5..90)));
            if index < 10 {
                let pod = outsider(&format!("p{index}")).gpus(1).grace(0).key("gres.dev/time", &length);
                let _ = world.run(pod, &format!("n{}", random.u8(1..4)));
            } else {
                let spec =
                    json!({"startTime": at(random.i64(0..300)), "duration": length, "tres": {"gpu": gpus}});
                let _ = world.book(&format!("r{index}"), spec);
            }
        }
        let (gpus, length) = (random.i64(10..17), format!("{}s", random.i64(5..60)));
        let asked = |start| {
            world
                .parse("new", json!({"startTime": at(start), "duration": length, "tres": {"gpu": gpus}}))
                .unwrap()
        };
        let cluster = world.cache.cluster();
        let first = (0..).find(|&start| booking::book(cluster, &asked(start), None, START).is_ok()).unwrap();
        if first > 0 {
            assert_eq!(
                unmet::earliest_start(cluster, &asked(0), Disturbing::Allowed, START),
                Some(START + first),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn running_pods_count_until_their_own_limits() {
    let busy = || {
        let mut world = World::with_gpus(&[4]);
        world.run(outsider("limited").gpus(2).key("gres.dev/time", "30"), "n1").unwrap();
        world.run(outsider("endless").gpus(1), "n1").unwrap();
        world.run(outsider("soft").gpus(1).key("gres.dev/preemptible", "true"), "n1").unwrap();
        world
    };
    let gone = 30 * MINUTE + 30;
    assert!(busy().book("r", json!({"tres": {"gpu": 1}})).is_ok());
    assert!(busy().book("r", json!({"tres": {"gpu": 3}, "startTime": at(gone)})).is_ok());
    refused(
        busy().book("r", json!({"tres": {"gpu": 3}, "startTime": at(gone - 1)})),
        &format!("could start at {}", at(gone)),
    );
    refused(busy().book("r", json!({"tres": {"gpu": 4}})), "no later start can be promised");
    for flag in ["IgnoreJobs", "Preempt", "Maint"] {
        assert!(busy().book("r", json!({"tres": {"gpu": 4}, "flags": [flag]})).is_ok(), "{flag}");
    }
}

#[test]
fn idle_nodes_are_booked_before_anyone_is_evicted() {
    let mut world = World::with_gpus(&[4, 8]);
    world.run(outsider("busy").gpus(1), "n1").unwrap();
    assert_eq!(world.book("r", json!({"tres": {"gpu": 4}, "flags": ["Preempt"]})).unwrap(), "n2=4");
}

#[test]
fn only_maintenance_takes_nodes_that_are_down_or_booked() {
    let mut world = World::with_gpus(&[4]);
    world.node(
        gpu_node("n2", 4, "A100")
            .with(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})),
    );
    world.book("users", json!({"tres": {"gpu": 1}})).unwrap();
    refused(world.book("r", json!({"nodes": "n[2-3]"})), "not in the cluster: n3; not ready: n2");
    assert_eq!(
        world.book("maint", json!({"nodes": "ALL", "flags": ["MAINT"], "access": null})).unwrap(),
        "n1=4 n2=4"
    );
    refused(world.book("r", json!({"tres": {"gpu": 1}})), "reservation maint");
}

#[test]
fn edits_keep_the_nodes_where_owners_run() {
    let mut world = World::with_gpus(&[4, 4, 8]);
    assert_eq!(world.book("r", json!({"tres": {"gpu": 6}, "nodes": "n[1-2]"})).unwrap(), "n1=4 n2=2");
    world.run(owner("job", "r").gpus(2), "n2").unwrap();
    assert_eq!(world.book("r", json!({"tres": {"gpu": 7}})).unwrap(), "n1=4 n2=3");
    assert_eq!(world.book("r", json!({"tres": {"gpu": 1}})).unwrap(), "n2=1");
    assert!(
        world.evictions("n2").iter().all(|eviction| eviction.at >= world.now + HOUR),
        "shrinking evicts nobody"
    );
}

#[test]
fn apply_refuses_bad_edits_and_warns_of_idle_gpus() {
    let mut world = World::with_gpus(&[4]);
    world.book("r", json!({"startTime": at(0), "tres": {"gpu": 2}})).unwrap();
    let mut review = |name, spec| world.judge(name, spec);
    refused(
        review("r", json!({"startTime": at(MINUTE), "tres": {"gpu": 2}})),
        "spec.startTime: cannot change",
    );
    refused(review("r", json!({"startTime": at(0), "tres": {"gpu": 5}})), "the booking stays as it is");
    refused(
        review("r", json!({"duration": null, "endTime": at(-DAY), "tres": {"gpu": 2}})),
        "spec.endTime: is not after the start",
    );
    assert!(
        review("new", json!({"tres": {"gpu": 1}, "nodes": "n1,typo"})).unwrap()[0]
            .contains("not in the cluster: typo")
    );
    assert!(
        review("new", json!({"tres": {"gpu": 1}, "features": ["k80"]})).unwrap()[0]
            .contains("no node matches")
    );
    assert!(review("new", json!({"tres": {"gpu": 3}})).unwrap()[0].contains("stay Pending"));
    let mut later = |more| {
        let spec = build::Object(json!({"startTime": at(2 * DAY), "tres": {"gpu": 1}})).with(more).0;
        review("new", spec).unwrap().join("")
    };
    assert!(later(json!({})).contains("set holdBefore or use the flag Preempt"));
    assert!(later(json!({"startTime": at(HOUR), "repeat": "Daily"})).contains("holdBefore"));
    for quiet in [json!({"holdBefore": "12h"}), json!({"flags": ["Preempt"]}), json!({"startTime": at(DAY)})]
    {
        assert_eq!(later(quiet), "");
    }
}

#[test]
fn a_faulty_node_is_replaced_by_the_same_type_only() {
    let cordoned = gpu_node("n1", 4, "A100").spec(json!({"unschedulable": true}));
    let cases = [
        (json!({}), cordoned.clone(), Some("n2=4")),
        (json!({}), gpu_node("n1", 3, "A100"), Some("n2=4")),
        (json!({}), gpu_node("n1", 4, "T4"), Some("n2=4")),
        (json!({"tres": null, "tresPerNode": {"gpu": 4}}), cordoned.clone(), Some("n2=4")),
        (json!({"tres": null, "nodeCount": 1}), cordoned.clone(), Some("n2=8")),
        (json!({"flags": ["StaticAlloc"]}), cordoned.clone(), None),
        (json!({"nodes": "n1,t"}), cordoned, None),
    ];
    for (spec, changed, expected) in cases {
        let mut world = World::with_gpus(&[4]);
        world.book("r", build::Object(json!({"tres": {"gpu": 4}})).with(spec.clone()).0).unwrap();
        [gpu_node("n2", 8, "A100"), gpu_node("t", 4, "T4"), changed]
            .into_iter()
            .for_each(|node| world.node(node));
        let (cluster, assignment): (_, &Assignment) = (world.cache.cluster(), world.assignment("r"));
        let (reservation, allocation) =
            (&cluster.reservation("r").unwrap().reservation, &assignment.allocations[0]);
        assert!(repair::fault(cluster, reservation, assignment, allocation, world.now).is_some(), "{spec}");
        assert_eq!(
            repair::replace(cluster, reservation, assignment, allocation, world.now)
                .as_ref()
                .map(layout)
                .as_deref(),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn specs_that_make_no_sense_name_the_field() {
    let cases = [
        (json!({"tres": null}), "spec: reserves nothing"),
        (json!({"tres": {"gpu": 0}}), "spec.tres: has no amount above 0"),
        (json!({"tres": {"gpu": 1, "GPU": 1}}), "spec.tres: gpu is given twice"),
        (json!({"nodeCount": 2}), "spec.nodeCount: is 2, but tres has only 1"),
        (json!({"features": ["a|b"]}), "spec.features"),
        (
            json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}),
            "spec.nodeSelector.matchExpressions[0]",
        ),
        (json!({"duration": 0}), "spec.duration: is 0"),
        (json!({"startTime": at(0), "endTime": at(2 * HOUR)}), "spec.endTime: does not agree"),
        (json!({"startTime": "2099-01-01T00:00:00Z"}), "spec.startTime: is more than 10 years"),
        (json!({"flags": ["Overlap"]}), "spec.flags: \"Overlap\" is not one of IgnoreJobs"),
        (json!({"timeZone": "CEST+2"}), "spec.timeZone"),
        (json!({"repeat": "Hourly", "overrun": "1s"}), "spec.repeat: occurrences would overlap"),
        (
            json!({"repeat": "Weekly", "days": ["Sun", "Mon"], "duration": "25h"}),
            "spec.repeat: occurrences would overlap",
        ),
        (json!({"repeat": "Daily", "days": ["Mon"]}), "spec.days: needs repeat: Weekly"),
        (json!({"repeat": "Daily", "startTime": at(0), "repeatUntil": "2026-01-01"}), "spec.repeatUntil"),
        (json!({"skip": ["2027-01-05"]}), "spec.skip: needs repeat"),
        (json!({"access": null}), "spec.access: admits nobody"),
        (json!({"access": {"namespaces": []}}), "spec.access.namespaces: an empty list admits nobody"),
        (json!({"access": {"users": ["a", "-b"]}}), "spec.access.users: one list cannot both"),
        (json!({"access": {"namespaces": ["a,b"]}}), "spec.access.namespaces"),
        (json!({"access": {"users": ["alice,bob"]}}), "is several names"),
        (json!({"access": {"namespaces": null, "podSelector": {}}}), "podSelector only narrows"),
    ];
    for (mut spec, cause) in cases {
        spec.as_object_mut().unwrap().entry("tres").or_insert(json!({"gpu": 1}));
        refused(World::new([]).parse("r", spec), cause);
    }
}

#[test]
fn a_booking_is_not_extended_into_the_next_while_its_owners_run() {
    let mut world = World::with_gpus(&[4, 4]);
    world.book("r", json!({"tres": {"gpu": 4}})).unwrap();
    world.run(owner("job", "r").gpus(4), "n1").unwrap();
    world.book("next", json!({"nodes": "n1", "startTime": at(HOUR)})).unwrap();
    refused(
        world.book("r", json!({"tres": {"gpu": 4}, "duration": "2h"})),
        "its pods on n1 would run on into another booking",
    );
    world.remove("job");
    assert_eq!(world.book("r", json!({"tres": {"gpu": 4}, "duration": "2h"})).unwrap(), "n2=4");
}

#[test]
fn preempt_goes_where_the_victims_matter_least_and_tainted_nodes_come_last() {
    let mut world = World::with_gpus(&[2, 2]);
    for (node, priority) in [("n1", 1000), ("n2", 0)] {
        world.run(outsider(node).gpus(2).spec(json!({"priority": priority})), node).unwrap();
    }
    assert_eq!(world.book("r", json!({"tres": {"gpu": 2}, "flags": ["Preempt"]})).unwrap(), "n2=2");

    let tainted =
        |name, key| gpu_node(name, 4, "A100").spec(json!({"taints": [{"key": key, "effect": "NoSchedule"}]}));
    let mut world = World::new([tainted("a", "example.com/special"), tainted("b", "nvidia.com/gpu")]);
    assert_eq!(world.book("first", json!({"tres": {"gpu": 4, "cpu": 0}})).unwrap(), "b=4");
    assert_eq!(world.assignment("first").allocations[0].amounts.get("cpu"), 0);
    assert_eq!(world.book("second", json!({"tres": {"gpu": 4}})).unwrap(), "a=4");
}
