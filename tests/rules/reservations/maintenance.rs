//! Maintenance beside other bookings, in either order.

use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::reservation::repair;
use gres_operator::sandbox::build::gpu_node;
use gres_operator::status::reservation::{Assessment, assess};
use serde_json::{Value, json};

use crate::world::{World, at, layout, outsider, refused};

fn maintenance(start: i64) -> Value {
    json!({"nodes": "ALL", "flags": ["Maint"], "startTime": at(start), "duration": "2d", "access": null})
}

fn class() -> Value {
    json!({"tres": {"gpu": 4}, "startTime": at(DAY), "repeat": "Daily"})
}

fn warnings(world: &mut World, name: &str, spec: Value) -> String {
    world.judge(name, spec).unwrap().join("; ")
}

fn assessment_of(world: &World, name: &str) -> Assessment {
    let cluster = world.cache.cluster();
    assess(cluster, cluster.reservation(name).unwrap(), None, world.now)
}

#[test]
fn either_order_books_both_and_each_is_told_of_the_other() {
    let pair = [("works", maintenance(60 * DAY)), ("class", class())];
    for [(first, earlier), (second, later)] in [pair.clone(), [pair[1].clone(), pair[0].clone()]] {
        let mut world = World::with_gpus(&[4, 4]);
        world.book(first, earlier).unwrap();
        let warned = warnings(&mut world, second, later.clone());
        assert!(warned.contains(&format!("{first} from {}", at(60 * DAY))), "{warned}");
        world.book(second, later).unwrap();
        let class = assessment_of(&world, "class");
        assert!(class.ready.is_true && class.maintenance.unwrap().message.contains("works"));
    }
}

#[test]
fn maintenance_refuses_only_a_booking_whose_first_start_it_covers() {
    let mut world = World::with_gpus(&[4, 4]);
    world.book("works", maintenance(DAY - HOUR)).unwrap();
    refused(world.book("class", class()), "works");
}

#[test]
fn a_booking_is_repaired_although_maintenance_will_come() {
    let mut world = World::with_gpus(&[4, 4]);
    assert_eq!(world.book("class", class()).unwrap(), "n1=4");
    world.book("works", maintenance(60 * DAY)).unwrap();
    world.node(gpu_node("n1", 4, "A100").spec(json!({"unschedulable": true})));
    let (cluster, assignment) = (world.cache.cluster(), world.assignment("class"));
    let reservation = &cluster.reservation("class").unwrap().reservation;
    let repaired = repair::replace(cluster, reservation, assignment, &assignment.allocations[0], world.now);
    assert_eq!(layout(&repaired.unwrap()), "n2=4");
}

#[test]
fn it_names_the_pods_that_will_outlast_its_start_and_what_it_covers_is_not_ready() {
    let mut world = World::with_gpus(&[4, 4]);
    world.book("class", class()).unwrap();
    world.run(outsider("endless").gpus(1), "n2").unwrap();
    world.run(outsider("brief").gpus(1).key("gres.dev/time", "1h"), "n2").unwrap();
    world.book("works", maintenance(DAY - HOUR)).unwrap();
    let own = assessment_of(&world, "works").ready;
    assert!(
        !own.is_true && own.message.contains("other/endless") && !own.message.contains("brief"),
        "{own:?}"
    );
    assert_eq!(assessment_of(&world, "class").ready.reason, "Maintenance");
}
