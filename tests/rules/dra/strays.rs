//! Which claims are freed, and when.

use gres_operator::cache::approval::Run;
use serde_json::json;

use super::allocated;
use crate::world::{World, outsider, refused};

fn freed_after(world: &mut World, seconds: i64) -> Vec<String> {
    for _ in 0..seconds {
        world.skip(1);
        world.cache.sweep();
    }
    let mut keys =
        Vec::from_iter(world.cache.claims_to_free(None).into_iter().map(|claim| claim.key.to_string()));
    keys.sort();
    keys
}

#[test]
fn a_claim_with_no_pod_takes_room_and_is_freed_after_ten_seconds() {
    let mut world = World::with_dra(&[4]);
    world.put(allocated("orphan", "d1", &["gpu-0"], &[]));
    world.put(allocated("of-a-pod-that-we-have-not-seen", "d1", &["gpu-1"], &["new"]));
    // A pod that named its node is not in `reservedFor` until the claim controller has seen it.
    world.put(allocated("of-a-placed-pod", "d1", &["gpu-2"], &[]));
    world.run(outsider("placed").claims("of-a-placed-pod"), "d1").unwrap();
    assert_eq!((freed_after(&mut world, 1), world.used("d1")), (vec![], 1));
    assert_eq!((freed_after(&mut world, 9), world.used("d1")), (vec![], 3));
    assert_eq!(freed_after(&mut world, 1), ["other/orphan"]);
    world.cache.remove_claim(&"other/orphan".into());
    assert_eq!((freed_after(&mut world, 60), world.used("d1")), (vec![], 2));
}

#[test]
fn a_refused_pod_s_claim_is_freed_at_once_unless_another_pod_has_it() {
    let mut world = World::with_dra(&[4]);
    world.book("r", json!({"tres": {"gpu": 3}})).unwrap();
    refused(world.schedule(outsider("large"), "d1", &["gpu-0", "gpu-1"]), "Reserved");
    world.put(allocated("large", "d1", &["gpu-0", "gpu-1"], &["large", "being-bound"]));
    assert_eq!(freed_after(&mut world, 0), [""; 0]);
    world.put(allocated("large", "d1", &["gpu-0", "gpu-1"], &["large"]));
    assert_eq!(freed_after(&mut world, 0), ["other/large"]);

    // The write is on its way, so the pod must not be bound with those devices, even if it may have them now.
    world.cache.remove_reservation(&"r".into());
    let record = world.cache.pod("large").unwrap().clone();
    let denial = world.cache.approve_binding(record, &"d1".into(), Run::Real).unwrap_err();
    assert!(format!("{denial:?}").contains("no ResourceClaim with the pod's GPUs is allocated"));
}

#[test]
fn the_extender_expects_for_a_minute_what_a_refused_pod_was_allocated() {
    let mut world = World::with_dra(&[4, 4]);
    world.book("r", json!({"tresPerNode": {"gpu": 3}, "nodeCount": 2})).unwrap();
    refused(world.schedule(outsider("p"), "d1", &["gpu-0", "gpu-1"]), "Reserved");
    world.put(allocated("p", "d1", &[], &[]).with(json!({"status": null})));
    let pod = outsider("p").claims("p").with(json!({"metadata": {"uid": "p"}}));
    refused(world.fit(&pod, "d1"), "the pod needs 2 and 1 is left");
    world.fit(&pod, "d2").unwrap();
    freed_after(&mut world, 61);
    world.fit(&pod, "d1").unwrap();
    assert!(world.cache.cluster().refused_allocations.is_empty());
}

#[test]
fn nobody_is_evicted_for_the_gpus_of_an_owner_that_is_slow_to_be_bound() {
    let mut world = World::with_dra(&[4]);
    world.book("r", json!({"tres": {"gpu": 3}, "flags": ["Preempt"]})).unwrap();
    world.schedule(outsider("beside"), "d1", &["gpu-0"]).unwrap();
    world.put(allocated("of-an-owner", "d1", &["gpu-1"], &["owner"]));
    freed_after(&mut world, 5);
    assert_eq!((world.used("d1"), world.evictions("d1").len()), (2, 0));
}
