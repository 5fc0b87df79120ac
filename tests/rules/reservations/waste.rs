//! A GpuBooking cannot keep much more from others than it pays for.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR, MINUTE};
use gres_operator::sandbox::build;
use serde_json::{Value, json};

use super::allowances::{allowing, book, gpu_minutes, gpus};
use crate::world::{World, layout, outsider, refused};

/// Four nodes of 8 GPUs, 64 cores and 512Gi.
fn on_four_nodes(rules: Value) -> World {
    let node = |index| build::gpu_node(&format!("n{index}"), 8, "A100").has("cpu", 64).has("memory", "512Gi");
    let mut world = World::new((1..=4).map(node));
    world.policy("b", json!({"pods": build::Object(rules).with(json!({"namespaceSelector": {}})).0}));
    world.wait(0);
    world
}

#[test]
fn a_booking_counts_for_the_gpus_that_it_makes_unusable() {
    let cases = [
        (json!({"cpu": 256}), 32),
        (json!({"memory": "512Gi"}), 8),
        (json!({"gpu": 1, "cpu": 64}), 8),
        (json!({"gpu": 1, "memory": "256Gi"}), 4),
        (json!({"gpu": 2, "cpu": 23}), 2),
        (json!({"gpu": 2, "cpu": 1}), 2),
        (json!({"cpu": 1}), 1),
    ];
    for (tres, counted) in cases {
        let spec = json!({"tres": tres, "duration": "1h"});
        let allowed =
            |most: i64| on_four_nodes(json!({"bookings": {"maxTresPerUser": {"gpu": most}}, "limits": {}}));
        refused(
            book(&mut allowed(counted - 1), "alice", "lab/b", spec.clone()),
            &format!("it would be {counted} at"),
        );
        let mut world = allowed(counted);
        book(&mut world, "alice", "lab/b", spec).unwrap();
        world.wait(10 * MINUTE);
        assert_eq!(gpu_minutes(&world), 10.0 * counted as f64, "{tres}");
    }
}

#[test]
fn stranded_gpus_need_funds_and_are_named_as_the_cause() {
    let mut world = on_four_nodes(
        json!({"bookings": {}, "limits": {"grpTresMins": {"gpu": 1000}, "whenSpent": "Evict"}}),
    );
    let outcome = book(&mut world, "alice", "lab/b", json!({"tres": {"cpu": 256}, "duration": "1h"}));
    refused(outcome, "needs 1920 and 1000 is left; it takes the CPU or memory of 32 GPU(s)");
}

#[test]
fn a_booking_without_gpus_takes_a_node_without_gpus_first() {
    let mut world = on_four_nodes(json!({"bookings": {"maxTres": {"gpu": 1}}}));
    world.node(build::node("plain").has("cpu", 128));
    book(&mut world, "alice", "lab/b", json!({"tres": {"cpu": 64}, "duration": "1h"})).unwrap();
    assert_eq!(layout(world.assignment("lab/b")), "plain=0");
}

#[test]
fn by_default_a_booking_holds_before_its_start_only_for_as_long_as_it_lasts() {
    let cases = [
        (json!({}), 30 * DAY, 4 * HOUR, true),
        (json!({"flags": ["IgnoreJobs"]}), 30 * DAY, 4 * HOUR, true),
        (json!({}), 4 * HOUR + 1, 4 * HOUR, true),
        (json!({}), 4 * HOUR, 4 * HOUR, false),
        (json!({}), HOUR, MINUTE, false),
        (json!({"holdBefore": "UNLIMITED"}), 30 * DAY, 4 * HOUR, false),
    ];
    for (terms, start, length, is_open) in cases {
        let mut world = allowing(terms.clone(), Value::Null);
        book(&mut world, "alice", "lab/b", gpus(16, start, length)).unwrap();
        assert_eq!(world.run(outsider("endless").gpus(1), "n1").is_ok(), is_open, "{terms} {start}");
        // A time limit that reaches into the booking is never let in.
        let too_long = outsider("timed").gpus(1).key(keys::TIME, &format!("{}s", start + 1));
        refused(world.run(too_long, "n2"), "lab/b");
    }
}

#[test]
fn a_booking_that_is_shortened_holds_for_less() {
    let mut world = allowing(json!({}), Value::Null);
    book(&mut world, "alice", "lab/b", gpus(16, 5 * DAY, 7 * DAY)).unwrap();
    refused(world.run(outsider("p").gpus(1), "n1"), "lab/b");
    book(&mut world, "alice", "lab/b", gpus(16, 5 * DAY, MINUTE)).unwrap();
    world.run(outsider("p").gpus(1), "n1").unwrap();
}

#[test]
fn a_top_up_funds_only_a_booking_that_ends_before_it_expires() {
    let extra = json!([{"namespace": "lab", "tresMins": {"gpu": 1000}, "expires": "2027-01-10"}]);
    for period in [json!("Monthly"), Value::Null] {
        let limits = json!({"per": "Namespace", "grpTresMins": {"gpu": 100}, "whenSpent": "Evict", "resetPeriod": period, "extra": extra});
        let mut world = allowing(json!({}), limits);
        for (start, length) in [(21 * DAY, 2 * HOUR), (6 * DAY + 15 * HOUR, 2 * HOUR)] {
            let outcome = book(&mut world, "alice", "lab/late", gpus(4, start, length));
            refused(outcome, "without the top-ups that expire before the booking ends");
        }
        book(&mut world, "alice", "lab/small", gpus(1, 21 * DAY, HOUR)).unwrap();
        book(&mut world, "alice", "lab/early", gpus(4, 3 * DAY, 2 * HOUR)).unwrap();
    }
}

#[test]
fn a_booking_that_a_tighter_policy_would_refuse_cannot_gain_gpus() {
    for (tighter, field) in
        [(json!({"maxDuration": "1h"}), "(maxDuration)"), (json!({"maxAhead": "1h"}), "(maxAhead)")]
    {
        let mut world = allowing(json!({}), Value::Null);
        book(&mut world, "alice", "lab/b", gpus(2, DAY, 8 * HOUR)).unwrap();
        world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": tighter}}));
        refused(book(&mut world, "alice", "lab/b", gpus(3, DAY, 8 * HOUR)), field);
        refused(book(&mut world, "alice", "lab/b", gpus(3, DAY, 7 * HOUR)), field);
        book(&mut world, "alice", "lab/b", gpus(1, DAY, 7 * HOUR)).unwrap();
    }
}

#[test]
fn a_pod_that_the_default_lets_in_is_evicted_for_the_start_and_no_earlier_pod_is() {
    let cases = [(json!({}), 1), (json!({"holdBefore": "1h"}), 0), (json!({"flags": ["IgnoreJobs"]}), 0)];
    for (terms, evicted) in cases {
        let mut world = on_four_nodes(json!({"bookings": terms}));
        let earlier = outsider("earlier").gpus(4).spec(json!({"priority": -10}));
        world.run(earlier, "n1").unwrap();
        world.wait(MINUTE);
        book(&mut world, "alice", "lab/b", gpus(28, DAY, HOUR)).unwrap();
        world.run(outsider("latecomer").gpus(4), "n1").unwrap();
        let victims = Vec::from_iter(world.evictions("n1").into_iter().map(|it| it.pod.name.to_string()));
        assert_eq!(victims, ["latecomer"][..evicted], "{terms}");
    }
}

#[test]
fn the_default_lets_in_no_pod_that_it_could_not_evict() {
    let mut world = on_four_nodes(json!({"bookings": {}, "protected": true}));
    book(&mut world, "alice", "lab/b", gpus(32, DAY, HOUR)).unwrap();
    refused(world.run(outsider("p").gpus(1), "n1"), "lab/b");
}
