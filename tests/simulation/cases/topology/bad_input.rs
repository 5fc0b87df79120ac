//! Keys that could never be honoured are refused when they are applied.

use gres_operator::api::keys;
use gres_operator::parse::time::MINUTE;
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{CLIQUE, gang, racks, with_racks, within};
use crate::cases::{assert_has, in_gang, pod, with_nodes};

#[test]
fn a_gang_that_could_never_start_is_refused_with_the_cause() {
    let in_segments = |size: &str| pod("train", 8).key(keys::SEGMENT, size);
    let cases = [
        (within("train", "row"), 2, "gres.dev/topology: there is no level \"row\"; the levels are: rack"),
        (within("train", "rack@soon"), 2, "gres.dev/topology: \"soon\""),
        (within("train", "@5m"), 2, "is not the name of a level"),
        (
            within("train", "rack"),
            5,
            "the gang needs one rack, and even when empty the largest that it may use has 4 of the 5 nodes",
        ),
        (in_segments("3"), 4, "gres.dev/segment: is 3, which does not divide the gang's size of 4"),
        (in_segments("0"), 4, "is not a number of pods"),
        (in_segments("4"), 8, "even when empty they have room for 1 of the 2 segments of 4 pods"),
    ];
    for (template, size, cause) in cases {
        let mut simulation = with_racks(&[4, 3, 3]);
        simulation.at(10, gang(template, size));
        assert_has(&simulation.run_until(20).refused["train-0"], cause);
    }
}

#[test]
fn the_keys_need_a_gang_that_agrees_and_a_cluster_with_levels() {
    let mut simulation = with_racks(&[4]);
    simulation.at(10, Work::new(within("lone", "rack")));
    simulation.at(10, Work::new(in_gang(within("first", "rack"), "g", 2)));
    simulation.at(11, Work::new(in_gang(pod("second", 8), "g", 2)));
    simulation.at(10, Work::new(in_gang(within("bare", "rack"), "large", 5)));
    let refused = &simulation.run_until(20).refused;
    assert_has(&refused["lone"], "gres.dev/gang-size: is needed with gres.dev/topology");
    assert_has(&refused["second"], "differs from pod first of the same gang");
    assert_has(&refused["bare"], "4 of the 5 nodes");

    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(10, gang(within("train", "rack"), 2));
    assert_has(&simulation.run_until(20).refused["train-0"], "the cluster has no levels");
}

#[test]
fn a_gang_waits_for_a_rack_that_a_template_could_add() {
    let mut simulation = with_racks(&[1]);
    let template = json!({"labels": {CLIQUE: "any"}, "allocatable": {"nvidia.com/gpu": 8}});
    simulation.at(0, Step::apply(build::policy("pool", json!({"nodes": {"templates": [template]}}))));
    simulation.at(10, gang(within("train", "rack"), 2));
    for name in ["r1-0", "r1-1"] {
        simulation.at(MINUTE, Step::apply(super::node(name)));
    }
    assert_eq!(racks(simulation.run_until(2 * MINUTE), "train", 2), ["r1"; 2]);
}

#[test]
fn nodes_that_lack_the_label_take_no_gang_that_requires_it() {
    let mut simulation = with_nodes(&[8, 8]);
    for name in ["r0-0", "r0-1"] {
        simulation.at(0, Step::apply(super::node(name)));
    }
    super::fill(&mut simulation, "r0-0", |pod| pod);
    simulation.at(10, gang(within("train", "rack"), 2));
    simulation.at(20, gang(pod("any", 8), 2));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!((outcome.started("train-0"), outcome.started("any-0")), (None, Some(20)));
}

#[test]
fn a_policy_s_levels_are_checked() {
    let level = |name: &str, label: &str| json!({"name": name, "label": label});
    let cases = [
        (json!([level("rack", "a"), level("Rack", "b")]), "topology[1].name: there is a level rack already"),
        (json!([level("block", "a"), level("rack", "a")]), "topology[1].label: level block has it already"),
        (json!([level("rack", "a b")]), "cannot be part of a label"),
        (json!(vec![level("rack", "a"); 9]), "has more than 8 levels"),
    ];
    for (levels, cause) in cases {
        let mut simulation = with_racks(&[]);
        simulation.at(0, Step::apply(build::policy("network", json!({"nodes": {"topology": levels}}))));
        assert_has(&simulation.run_until(1).refused["network"], cause);
    }
}

#[test]
fn a_running_gang_gets_its_replacement_although_a_late_launcher_has_left_a_segment_short() {
    let mut simulation = with_racks(&[4]);
    let worker = |name: &str| Work::new(in_gang(pod(name, 8).key(keys::SEGMENT, "2"), "g", 4));
    for name in ["a", "b", "c"] {
        simulation.at(10, worker(name));
    }
    simulation.at(11, Work::new(in_gang(build::pod("lab", "launcher").asks("cpu", 1), "g", 4)));
    simulation.at(MINUTE, Step::FailPod("a".into()));
    simulation.at(2 * MINUTE, worker("again"));
    assert_eq!(simulation.run_until(3 * MINUTE).started("again"), Some(2 * MINUTE));
}

#[test]
fn a_gang_that_lacks_a_node_of_its_rack_is_told_that_one_is_down() {
    let mut simulation = with_racks(&[4, 2]);
    simulation.at(1, Step::BreakNode("r0-0".into()));
    simulation.at(MINUTE, gang(within("train", "rack"), 4));
    let told = simulation.run_until(2 * MINUTE).told("train-0");
    assert_has(told, "the freest rack has 3 of the 4 nodes; 1 node is down, cordoned or tainted");
}
