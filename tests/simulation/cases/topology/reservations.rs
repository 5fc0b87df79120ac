//! `topology` and `segment` on reservations, and their repair.

use gres_operator::parse::time::{self, DAY, HOUR, MINUTE};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::{Step, Work};
use serde_json::{Value, json};

use super::{CLIQUE, fill, filler, for_time, gang, node, preemptible, racks, with_racks, within};
use crate::START;
use crate::cases::{pod, pod_in};

fn reserve(spec: Value) -> Step {
    let common = json!({"duration": "1d", "access": {"namespaces": ["lab"]}});
    Step::apply(Object(build::reservation("r", common)).spec(spec))
}

/// The reservation's nodes at this second.
fn nodes_at(simulation: &mut Simulation, second: i64) -> String {
    simulation.run_until(second);
    let assignment = &simulation.cache().cluster().reservation("r").unwrap().assignment;
    let allocations = assignment.iter().flat_map(|assignment| &assignment.allocations);
    Vec::from_iter(allocations.map(|allocation| allocation.node.as_str())).join(" ")
}

#[test]
fn a_reservation_takes_the_fewest_and_tightest_racks() {
    let cases = [
        (json!({"nodeCount": 3}), "r2-0 r2-1 r2-2"),
        (json!({"tres": {"gpu": 20}}), "r2-0 r2-1 r2-2"),
        (json!({"tres": {"gpu": 8}}), "r0-0"),
        (json!({"tres": {"gpu": 6}, "nodeCount": 2, "topology": "rack"}), "r3-0 r3-1"),
        (json!({"tresPerNode": {"gpu": 2}, "nodeCount": 4, "topology": "RACK"}), "r1-0 r1-1 r1-2 r1-3"),
        (json!({"nodeCount": 9, "segment": 3}), ""),
        (json!({"nodeCount": 6, "segment": 3}), "r1-0 r1-1 r1-2 r2-0 r2-1 r2-2"),
        (json!({"tres": {"gpu": 33}, "topology": "rack"}), ""),
        (json!({"nodes": "r0-0,r1-0", "topology": "rack"}), ""),
    ];
    for (spec, expected) in cases {
        let mut simulation = with_racks(&[1, 4, 3, 2]);
        simulation.at(10, reserve(spec.clone()));
        assert_eq!(nodes_at(&mut simulation, 20), expected, "{spec}");
    }
}

#[test]
fn a_rack_is_booked_for_later_and_a_gang_runs_in_it() {
    let mut simulation = with_racks(&[2, 2]);
    fill(&mut simulation, "r0-0", for_time("3h"));
    fill(&mut simulation, "r1-0", for_time("1h"));
    let start = time::show(START + 2 * HOUR);
    simulation.at(10, reserve(json!({"nodeCount": 2, "topology": "rack", "startTime": start})));
    simulation.at(20, gang(within("train", "rack").inside("r"), 2));
    let outcome = simulation.run_until(DAY);
    assert_eq!((outcome.started("train-0"), racks(outcome, "train", 2)), (Some(2 * HOUR), vec!["r1"; 2]));
}

#[test]
fn a_reservation_that_preempts_clears_the_rack_that_loses_least() {
    let mut simulation = with_racks(&[2, 2]);
    fill(&mut simulation, "r0-0 r1-0", preemptible);
    simulation.at(30 * MINUTE, Work::new(preemptible(filler("r0-1"))));
    simulation.at(50 * MINUTE, Work::new(preemptible(filler("r1-1"))));
    simulation.at(HOUR, reserve(json!({"nodeCount": 2, "topology": "rack", "flags": ["Preempt"]})));
    assert_eq!(simulation.run_until(2 * HOUR).evicted(), ["on-r1-0", "on-r1-1"]);
}

#[test]
fn a_reservation_waits_for_a_rack_only_if_it_can_book_one_in_time() {
    for (limit, nodes, waits) in [("20m", "r0-0 r0-1", true), ("2h", "r0-1 r1-1", false)] {
        let mut simulation = with_racks(&[2, 2]);
        fill(&mut simulation, "r0-0", for_time(limit));
        fill(&mut simulation, "r1-0", for_time("3h"));
        simulation.at(10, reserve(json!({"nodeCount": 2, "topology": "rack@30m"})));
        simulation.at(15, gang(pod_in("other", "late", 8), 2));
        simulation.at(20, gang(pod("owner", 8).key("gres.dev/reservation", "r"), 2));
        // An edit does not end the wait.
        simulation.at(30, reserve(json!({"nodeCount": 2, "topology": "rack@30m", "duration": "2d"})));
        assert_eq!([nodes_at(&mut simulation, 20), nodes_at(&mut simulation, HOUR)], [nodes; 2]);
        let started = simulation.run_until(HOUR + 1).started("owner-0").unwrap();
        assert!(
            if waits { (20 * MINUTE..21 * MINUTE).contains(&started) } else { started == 20 },
            "{started}"
        );
    }
}

#[test]
fn a_failed_node_is_replaced_within_its_rack_or_not_at_all() {
    for spec in [json!({"nodeCount": 2, "topology": "rack"}), json!({"nodeCount": 2, "segment": 2})] {
        let mut simulation = with_racks(&[3, 1, 4]);
        simulation.at(10, reserve(spec));
        simulation.at(MINUTE, Step::BreakNode("r0-0".into()));
        simulation.at(HOUR, Step::BreakNode("r0-1".into()));
        simulation.at(2 * HOUR, Step::BreakNode("r0-2".into()));
        assert_eq!(nodes_at(&mut simulation, 2 * MINUTE), "r0-1 r0-2");
        assert_eq!(nodes_at(&mut simulation, HOUR + MINUTE), "r0-1 r0-2");
        assert_eq!(nodes_at(&mut simulation, 3 * HOUR), "r2-0 r2-1", "with nothing left, it moves whole");
    }
}

#[test]
fn without_a_constraint_a_failed_node_is_replaced_nearby_if_it_can_be() {
    let mut simulation = with_racks(&[1, 3]);
    simulation.at(10, reserve(json!({"nodeCount": 2})));
    simulation.at(MINUTE, Step::BreakNode("r1-0".into()));
    simulation.at(HOUR, Step::BreakNode("r1-1".into()));
    assert_eq!([2 * MINUTE, 2 * HOUR].map(|at| nodes_at(&mut simulation, at)), ["r1-1 r1-2", "r0-0 r1-2"]);
}

#[test]
fn a_label_that_blinks_moves_nothing_and_one_that_changes_for_good_does() {
    let mut simulation = with_racks(&[4, 5]);
    simulation.at(10, reserve(json!({"nodeCount": 3, "topology": "rack"})));
    for name in ["r0-0", "r0-1", "r0-2", "r0-3"] {
        simulation.at(MINUTE, Step::apply(node(name).with(json!({"metadata": {"labels": {CLIQUE: null}}}))));
        // A clique may have another name after a reboot.
        simulation.at(2 * MINUTE, Step::apply(node(name).label(CLIQUE, "renamed")));
    }
    simulation.at(HOUR, Step::apply(node("r0-1").label(CLIQUE, "r1")));
    simulation.at(HOUR + 3 * MINUTE, Work::new(filler("r1-0")));
    assert_eq!(nodes_at(&mut simulation, HOUR + MINUTE), "r0-0 r0-1 r0-2");
    assert_eq!(nodes_at(&mut simulation, 2 * HOUR), "r0-0 r0-2 r0-3");
}

#[test]
fn an_edit_that_adds_a_node_stays_in_the_rack() {
    let mut simulation = with_racks(&[4, 4]);
    fill(&mut simulation, "r1-0 r1-1", for_time("10m"));
    simulation.at(10, reserve(json!({"nodeCount": 2})));
    simulation.at(HOUR, reserve(json!({"nodeCount": 3})));
    assert_eq!([20, 2 * HOUR].map(|at| nodes_at(&mut simulation, at)), ["r1-2 r1-3", "r1-0 r1-2 r1-3"]);
}

#[test]
fn an_edit_does_not_move_a_reservation_from_under_its_owners() {
    let mut simulation = with_racks(&[2, 3]);
    simulation.at(10, reserve(json!({"nodeCount": 2, "topology": "rack"})));
    simulation.at(20, gang(within("train", "rack").key("gres.dev/reservation", "r"), 2));
    simulation.at(HOUR, reserve(json!({"nodeCount": 3, "topology": "rack"})));
    assert_eq!(nodes_at(&mut simulation, 2 * HOUR), "r0-0 r0-1");
}

#[test]
fn a_reservation_whose_level_is_gone_is_still_repaired_and_extended() {
    let mut simulation = with_racks(&[3]);
    let levels = |name| json!({"nodes": {"topology": [{"name": name, "label": CLIQUE}]}});
    simulation.at(0, Step::apply(build::policy("network", levels("row"))));
    simulation.at(10, reserve(json!({"nodeCount": 2, "topology": "row"})));
    simulation.at(20, Step::apply(build::policy("network", levels("aisle"))));
    simulation.at(HOUR, Step::BreakNode("r0-0".into()));
    simulation.at(2 * HOUR, reserve(json!({"nodeCount": 2, "topology": "row", "duration": "2d"})));
    simulation.at(DAY + HOUR, gang(pod("owner", 8).key("gres.dev/reservation", "r"), 2));
    assert_eq!(nodes_at(&mut simulation, 3 * HOUR), "r0-1 r0-2");
    assert_eq!(simulation.run_until(2 * DAY).started("owner-0"), Some(DAY + HOUR));
}

#[test]
fn an_edit_that_no_longer_needs_the_wait_for_a_rack_ends_it() {
    let edits = [
        json!({"nodeCount": 2}),
        json!({"nodeCount": 2, "topology": "rack@1m"}),
        json!({"nodeCount": 1, "topology": "rack@30m"}),
    ];
    for edit in edits {
        let mut simulation = with_racks(&[2, 2]);
        fill(&mut simulation, "r0-0 r1-0", for_time("20m"));
        simulation.at(10, reserve(json!({"nodeCount": 2, "topology": "rack@30m"})));
        simulation.at(20, Work::new(pod("owner", 8).key("gres.dev/reservation", "r")));
        simulation.at(MINUTE, reserve(edit.clone()));
        assert_eq!(simulation.run_until(HOUR).started("owner"), Some(MINUTE), "{edit}");
    }
}

#[test]
fn a_reservation_with_an_end_time_waits_for_a_rack_that_is_booked_again_from_then() {
    let mut simulation = with_racks(&[2, 1]);
    fill(&mut simulation, "r0-0", for_time("20m"));
    let end = time::show(START + 2 * HOUR);
    let access = json!({"namespaces": ["lab"]});
    let next = json!({"nodes": "r0-[0-1]", "startTime": end, "duration": "1d", "access": access});
    simulation.at(5, Step::apply(build::reservation("next", next)));
    let spec = json!({"nodeCount": 2, "topology": "rack@30m", "endTime": end, "access": access});
    simulation.at(10, Step::apply(build::reservation("r", spec)));
    assert_eq!(nodes_at(&mut simulation, 20), "r0-0 r0-1");
}

#[test]
fn an_edit_does_not_move_a_reservation_from_its_owners_to_a_rack_of_another_type() {
    let mut simulation = with_racks(&[2]);
    let of_nodes = |count: usize| json!({"tresPerNode": {"gpu": 8}, "nodeCount": count, "topology": "rack"});
    simulation.at(10, reserve(of_nodes(2)));
    simulation.at(20, gang(within("train", "rack").key("gres.dev/reservation", "r"), 2));
    for name in ["h-0", "h-1", "h-2"] {
        simulation.at(30, Step::apply(build::gpu_node(name, 8, "H100").label(CLIQUE, "h")));
    }
    simulation.at(HOUR, reserve(of_nodes(3)));
    assert_eq!(nodes_at(&mut simulation, 2 * HOUR), "r0-0 r0-1");
}
