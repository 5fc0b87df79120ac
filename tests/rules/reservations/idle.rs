//! `purgeAfterIdle`.

use gres_operator::reservation::idle::{self, History, Idleness};
use serde_json::json;

use crate::world::{START, World, owner};

/// The seconds after the start since which it is idle, or at which it is purged.
fn look(world: &World, history: History) -> String {
    let cache = &world.cache;
    match idle::check(
        cache.cluster(),
        cache.queue(),
        cache.cluster().reservation("r").unwrap(),
        &history,
        world.now,
    ) {
        Idleness::NotIdle => "in use".into(),
        Idleness::IdleSince(since) => format!("idle since {}", since - START),
        Idleness::Purged(assignment) => format!("purged at {}", assignment.schedule.purged.unwrap() - START),
    }
}

#[test]
fn idle_time_counts_from_the_last_use_and_a_waiting_owner_is_a_use() {
    let mut world = World::with_gpus(&[1]);
    world.book("r", json!({"tres": {"gpu": 1}, "purgeAfterIdle": "100s"})).unwrap();
    world.wait(130);
    let history = |idle_since: Option<i64>, was_used, was_open| History {
        idle_since: idle_since.map(|since| START + since),
        was_used,
        was_open,
    };
    let cases = [
        (history(None, false, false), "purged at 100"),
        (history(None, false, true), "idle since 130"),
        (history(Some(31), false, true), "idle since 31"),
        (history(Some(30), false, true), "purged at 130"),
        (history(Some(30), true, true), "idle since 130"),
    ];
    for (history, expected) in cases {
        assert_eq!(look(&world, history), expected);
    }
    world.create(&owner("waits", "r")).unwrap();
    assert_eq!(look(&world, history(Some(0), false, true)), "in use");
}
