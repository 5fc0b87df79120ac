//! What a new leader, or a cluster that was restored from a backup, makes of stored objects.

use gres_operator::api::{GpuReservation, keys};
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::assignment::ReservationInfo;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::reservation::backup::BackupRecord;
use gres_operator::reservation::booking;
use gres_operator::sandbox::build::{self, Object, gpu_node};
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
    world.cache.apply_reservation(&from_value(stored.0).unwrap());
    assert_eq!(layout(world.assignment("r")), "n1=2");
    let reservation = &world.cache.cluster().reservation("r").unwrap().reservation;
    let booked = booking::book(world.cache.cluster(), reservation, Some(world.assignment("r")), START);
    assert_eq!(layout(&booked.unwrap().assignment), "n1=4");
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
    let record = BackupRecord::of(&object);
    assert!(record.is_some(), "the digest is now {}", gres_operator::reservation::backup::digest(&object));
    let world = World::with_gpus(&[8, 8, 8]);
    for (now, is_over) in [(START + 600, false), (START + DAY, true)] {
        let reservation = Reservation::parse(&object, now).unwrap();
        let assignment =
            booking::book_or_restore(world.cache.cluster(), &reservation, None, record.as_ref(), now)
                .unwrap()
                .assignment;
        assert_eq!(
            (layout(&assignment).as_str(), assignment.schedule.start, assignment.is_over(now)),
            ("n2=2 n3=2", START, is_over)
        );
    }
    let mut edited = object;
    edited.spec.node_count = Some(3);
    assert_eq!(BackupRecord::of(&edited), None);
}

#[test]
fn a_record_that_would_not_fit_in_an_annotation_keeps_only_its_times() {
    let mut world = World::new((0..500).map(|index| gpu_node(&format!("{index:0>250}"), 1, "T4")));
    for (name, nodes, listed) in [("many", 400, 0), ("few", 100, 100)] {
        world.book(name, json!({"nodeCount": nodes})).unwrap();
        let record = BackupRecord::new(name.into(), START, Some(world.assignment(name)), None);
        assert_eq!((record.allocations().len(), record.booked_at), (listed, Some(START)));
    }
}

#[test]
fn the_fail_closed_policy_names_the_oldest_pods_that_fit_in_its_config_map() {
    let mut world = World::new([build::node("n1").has("example.com/nvme", 100)]);
    world.tiered("scratch", json!({"tiers": [{"name": "nvme", "resource": "example.com/nvme"}]}));
    let cluster = world.cache.cluster();
    let pods = Vec::from_iter((0..1300).rev().map(|index| {
        let pod = outsider(&format!("{index:0>240}")).asks("example.com/nvme", 1);
        let pod = pod.with(json!({"metadata": {"uid": "12345678", "creationTimestamp": at(index)}}));
        cluster.parse_pod(&from_value(pod.0).unwrap())
    }));
    let names = &world.cache.fail_closed().to_data(cluster, pods.iter())["waiting.other"];
    let is_named = |index: i64| names.contains(&format!(";{index:0>240}/12345678;"));
    assert_eq!([0, 1199, 1200].map(is_named), [true, true, false]);
}

#[test]
fn a_booking_that_was_found_on_a_snapshot_stands_unless_its_room_is_taken() {
    for (gpus, flag, still_fits) in [(4, "", true), (5, "", false), (5, "Preempt", false)] {
        let mut world = World::with_gpus(&[8]);
        let reservation = world.parse("r", json!({"tres": {"gpu": 4}, "flags": [flag]})).unwrap();
        let snapshot = world.cache.cluster().clone();
        let found = booking::book(&snapshot, &reservation, None, START).unwrap();
        world.run(outsider("meanwhile").gpus(gpus), "n1").unwrap();
        let entry = ReservationInfo { reservation: reservation.into(), assignment: None };
        assert_eq!(booking::still_fits(world.cache.cluster(), &snapshot, &entry, &found, START), still_fits);
    }
}
