//! What a new leader, or a cluster that was restored from a backup, makes of stored objects.

use gres_operator::api::GpuReservation;
use gres_operator::api::keys;
use gres_operator::grammar::time::{DAY, HOUR};
use gres_operator::rules::booking;
use gres_operator::rules::record::Record;
use gres_operator::rules::reservation::Reservation;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{from_value, json};

use crate::world::{START, World, at, layout, outsider};

#[test]
fn an_edit_that_the_last_leader_never_saw_is_booked() {
    let mut world = World::with_gpus(&[8]);
    let nodes = json!([{"name": "n1", "tres": {"gpu": "2"}, "resources": {"nvidia.com/gpu": "2"}}]);
    let status = json!({
        "phase": "Active", "bookedGeneration": 1, "bookedAt": at(0), "startTime": at(0), "endTime": at(HOUR), "nodes": nodes,
    });
    let spec = json!({"duration": "1h", "tres": {"gpu": 4}, "access": {"namespaces": ["lab"]}});
    let stored = Object(build::reservation("r", spec))
        .with(json!({"metadata": {"uid": "r", "generation": 2}, "status": status}));
    world.state.apply_reservation(&from_value(stored.0).unwrap(), START);
    assert_eq!(layout(world.booking("r")), "n1=2");
    let reservation = &world.state.cluster.reservation("r").unwrap().reservation;
    let booked = booking::book(&world.state.cluster, reservation, Some(world.booking("r")), START);
    assert_eq!(layout(&booked.unwrap()), "n1=4");
}

#[test]
fn an_exclusive_pod_makes_a_new_leader_wait_only_on_nodes_that_it_may_have_been_given() {
    let mut world = World::with_gpus(&[4, 4, 4]);
    let is_contested = |world: &World, node| world.fit(&outsider("p").gpus(1), node).unwrap().is_contested;
    world.run(outsider("running").key(keys::EXCLUSIVE, "true"), "n1").unwrap();
    world.run(outsider("small").gpus(1), "n2").unwrap();
    assert_eq!(["n2", "n3"].map(|node| is_contested(&world, node)), [false, false]);
    world.create(&outsider("waiting").key(keys::EXCLUSIVE, "true")).unwrap();
    assert_eq!(["n2", "n3"].map(|node| is_contested(&world, node)), [false, true]);
}

/// The file was stored by a release. It must open in every later one, and never be edited.
#[test]
fn a_backup_comes_back_on_its_own_nodes_and_at_its_own_times() {
    let object: GpuReservation = serde_saphyr::from_str(include_str!("../fixtures/backup-v1.yaml")).unwrap();
    let record = Record::of(&object);
    assert!(record.is_some(), "the digest is now {}", gres_operator::rules::record::digest(&object));
    let world = World::with_gpus(&[8, 8, 8]);
    for (now, is_over) in [(START + 600, false), (START + DAY, true)] {
        let reservation = Reservation::parse(&object, now).unwrap();
        let booking =
            booking::book_or_restore(&world.state.cluster, &reservation, None, record.as_ref(), now).unwrap();
        assert_eq!(
            (layout(&booking).as_str(), booking.schedule.start, booking.is_over(now)),
            ("n2=2 n3=2", START, is_over)
        );
    }
    let mut edited = object;
    edited.spec.node_count = Some(3);
    assert_eq!(Record::of(&edited), None);
}
