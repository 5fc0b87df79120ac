//! `gres.dev/topology`, `gres.dev/segment` and a gang's affinity to itself.

use gres_operator::api::keys;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::{Handover, Step, Work};
use serde_json::json;

use super::{
    CLIQUE, fill, filler, for_time, gang, node, on, preemptible, rack_of, racks, spread, with_racks, within,
};
use crate::START;
use crate::cases::{assert_has, in_gang, pod, timed};
use crate::day::with_affinity_to_its_like;

#[test]
fn a_gang_waits_for_the_first_rack_to_come_free_while_short_pods_backfill_it() {
    let mut simulation = with_racks(&[4, 4]);
    fill(&mut simulation, "r0-0 r0-1", for_time("3h"));
    fill(&mut simulation, "r1-0", for_time("1h"));
    simulation.at(10, gang(within("train", "rack"), 4));
    simulation.at(20, Work::new(timed("long", 8, "2h")).times(3));
    simulation.at(30, Work::new(timed("short", 8, "30m")));
    let told = simulation.run_until(MINUTE).told("train-0");
    assert_has(told, "the freest rack has 2 of the 4 nodes, and r1 will have them at 2027-01-04T09:00:01Z");
    let outcome = simulation.run_until(DAY);
    assert_eq!((outcome.started("train-0"), racks(outcome, "train", 4)), (Some(HOUR + 1), vec!["r1"; 4]));
    assert_eq!((outcome.started("short"), outcome.node("short").map(rack_of)), (Some(30), Some("r1")));
}

#[test]
fn a_gang_waits_for_a_rack_only_while_that_may_be_worth_it() {
    // The limit of the pods in the way, when the gang starts, and how it is spread.
    let cases: [(&str, i64, &[usize]); 3] =
        [("20m", 20 * MINUTE + 1, &[4]), ("2h", 10, &[2, 2]), ("0", 30 * MINUTE + 10, &[2, 2])];
    for (limit, start, expected) in cases {
        let mut simulation = with_racks(&[4, 4]);
        fill(&mut simulation, "r0-0 r1-0", for_time(limit));
        simulation.at(10, gang(within("train", " Rack @ 30m"), 4));
        let outcome = simulation.run_until(DAY);
        assert_eq!(
            (outcome.started("train-0"), &spread(outcome, "train", 4)[..]),
            (Some(start), expected),
            "{limit}"
        );
    }
}

#[test]
fn a_gang_does_not_wait_for_a_rack_that_could_never_hold_it() {
    let mut simulation = with_racks(&[4, 4]);
    simulation.at(10, gang(within("train", "rack@30m"), 6));
    assert_eq!(simulation.run_until(HOUR).started("train-0"), Some(10));
}

#[test]
fn each_segment_has_one_rack() {
    let mut simulation = with_racks(&[3, 5, 3, 1]);
    simulation.at(10, gang(pod("train", 8).key(keys::SEGMENT, "2"), 8));
    simulation.at(20, gang(pod("next", 8).key(keys::SEGMENT, "2"), 2));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(racks(outcome, "train", 8), ["r0", "r0", "r1", "r1", "r1", "r1", "r2", "r2"]);
    assert_has(
        outcome.told("next-0"),
        "each segment needs one rack, and there is room for 0 of the 1 segments",
    );
}

#[test]
fn a_gang_in_segments_evicts_where_each_segment_costs_least() {
    let mut simulation = with_racks(&[2, 2, 2]);
    fill(&mut simulation, "r0-0 r0-1 r1-0 r2-1", preemptible);
    simulation.at(HOUR, gang(pod("urgent", 8).key(keys::SEGMENT, "2").spec(json!({"priority": 10})), 4));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.evicted(), ["on-r1-0", "on-r2-1"]);
    assert_eq!(racks(outcome, "urgent", 4), ["r1", "r1", "r2", "r2"]);
}

#[test]
fn a_gang_with_affinity_to_itself_finds_the_one_free_row() {
    let mut simulation = with_racks(&[]);
    for name in ["a-0", "b-0", "c-0", "c-1"] {
        simulation
            .at(0, Step::apply(build::gpu_node(name, 8, "A100").label("example.com/row", rack_of(name))));
    }
    simulation.at(10, gang(with_affinity_to_its_like(pod("train", 8), "train", "example.com/row"), 2));
    assert_eq!(racks(simulation.run_until(20), "train", 2), ["c", "c"]);
}

#[test]
fn a_replacement_waits_for_its_own_rack_and_is_told_so() {
    for keys in [(keys::TOPOLOGY, "rack"), (keys::SEGMENT, "2")] {
        let mut simulation = with_racks(&[3, 2]);
        fill(&mut simulation, "r0-2", for_time("12m"));
        fill(&mut simulation, "r1-0", for_time("1m"));
        simulation.at(10, gang(pod("train", 8).key(keys.0, keys.1), 2));
        simulation.at(MINUTE, Step::BreakNode("r0-0".into()));
        simulation.at(7 * MINUTE, Step::ChangeLeader(Handover::Clean));
        assert_has(simulation.run_until(10 * MINUTE).told("train-0-r1"), "it needs room in rack r0");
        assert_eq!(simulation.run_until(HOUR).node("train-0-r1"), Some("r0-2"));
    }
}

#[test]
fn a_replacement_joins_its_own_segment_and_not_another() {
    let mut simulation = with_racks(&[3, 3]);
    simulation.at(10, gang(pod("train", 8).key(keys::SEGMENT, "2"), 4));
    for node in ["r0-0", "r1-1"] {
        simulation.at(MINUTE, Step::BreakNode(node.into()));
    }
    let outcome = simulation.run_until(HOUR);
    assert_eq!([outcome.node("train-0-r1"), outcome.node("train-3-r1")], [Some("r0-2"), Some("r1-2")]);
}

#[test]
fn a_segment_whose_rack_has_died_moves_to_a_rack_with_room_for_all_of_it() {
    let mut simulation = with_racks(&[2, 2, 1, 3]);
    simulation.at(10, gang(pod("train", 8).key(keys::SEGMENT, "2"), 4));
    for node in ["r0-0", "r0-1"] {
        simulation.at(MINUTE, Step::BreakNode(node.into()));
    }
    let outcome = simulation.run_until(HOUR);
    assert_eq!(["train-0-r1", "train-1-r1"].map(|name| outcome.node(name).map(rack_of)), [Some("r3"); 2]);
    assert!(outcome.evicted().is_empty());
}

#[test]
fn a_launcher_without_the_key_may_be_outside_the_rack_and_unlike_workers_may_not() {
    let mut simulation = with_racks(&[2, 3]);
    simulation.at(0, Step::apply(build::node("cpu-0")));
    let pods = [
        build::pod("lab", "launcher").asks("cpu", 1),
        pod("small", 4).key(keys::TOPOLOGY, "rack"),
        within("w1", "rack"),
        within("w2", "rack"),
    ];
    for pod in pods {
        simulation.at(10, Work::new(in_gang(pod, "g", 4).key(keys::GANG, "g")));
    }
    let outcome = simulation.run_until(20);
    let racks = ["launcher", "small", "w1", "w2"].map(|name| outcome.node(name).map(rack_of));
    assert_eq!(racks, [Some("cpu"), Some("r1"), Some("r1"), Some("r1")]);
}

#[test]
fn a_label_that_blinks_moves_no_plan_and_starts_no_gang() {
    let mut simulation = with_racks(&[2, 2]);
    fill(&mut simulation, "r0-0", for_time("1h"));
    fill(&mut simulation, "r1-0", for_time("2h"));
    simulation.at(10, gang(within("train", "rack"), 2));
    for at in [10 * MINUTE, HOUR - 30] {
        simulation.at(at, Step::apply(node("r0-1").with(json!({"metadata": {"labels": {CLIQUE: null}}}))));
        simulation.at(at + MINUTE, Step::apply(node("r0-1")));
    }
    assert_eq!(simulation.run_until(30 * MINUTE).pods["train-0"].plans.len(), 1);
    let outcome = simulation.run_until(DAY);
    assert_eq!((outcome.started("train-0"), racks(outcome, "train", 2)), (Some(HOUR + 30), vec!["r0"; 2]));
}

#[test]
fn a_plan_leaves_a_rack_that_a_node_has_left() {
    let mut simulation = with_racks(&[2, 2]);
    fill(&mut simulation, "r0-0", for_time("1h"));
    fill(&mut simulation, "r1-0", for_time("2h"));
    simulation.at(10, gang(within("train", "rack"), 2));
    simulation.at(MINUTE, Step::apply(node("r0-1").label(CLIQUE, "elsewhere")));
    assert_eq!(
        simulation.run_until(2 * MINUTE).planned("train-0").map(|plan| rack_of(&plan.node)),
        Some("r1")
    );
}

#[test]
fn a_rack_label_on_one_new_node_does_not_change_what_a_segment_means() {
    let mut simulation = with_racks(&[]);
    let in_zone = |name| build::gpu_node(name, 8, "A100").label("topology.kubernetes.io/zone", "a");
    for name in ["a-0", "a-1"] {
        simulation.at(0, Step::apply(in_zone(name)));
    }
    simulation.at(10, gang(pod("train", 8).key(keys::SEGMENT, "2"), 2));
    assert_has(&simulation.run_until(20).refused["train-0"], "no level \"rack\"; the levels are: zone");
}

#[test]
fn nobody_is_evicted_for_a_rack_that_would_be_free_too_late() {
    let mut simulation = with_racks(&[2, 2]);
    for node in ["r0-0", "r1-0"] {
        simulation.at(1, Work::new(preemptible(filler(node)).grace(10 * MINUTE)).stops_in(10 * MINUTE));
    }
    simulation.at(HOUR, gang(within("train", "rack@5m").spec(json!({"priority": 10})), 2));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("train-0"), outcome.evicted().len()), (Some(HOUR), 0));
}

#[test]
fn lost_segments_move_only_where_each_fits_whole() {
    // Both segments start in r0. Of the other racks, r1 is mostly reserved, and r2 and r3 have room for one each.
    let mut simulation = with_racks(&[4, 3, 3, 3, 1]);
    let spec = json!({"duration": "1d", "nodes": "r1-[0-1]", "access": {"namespaces": ["other"]}});
    simulation.at(1, Step::apply(build::reservation("theirs", spec)));
    simulation.at(10, gang(pod("train", 8).key(keys::SEGMENT, "2"), 6));
    let before = racks(simulation.run_until(20), "train", 6).join(" ");
    assert!(before.starts_with("r0 r0 r0 r0") || before.ends_with("r0 r0 r0 r0"), "{before}");
    for number in 0..3 {
        simulation.at(30, Step::apply(node(&format!("r5-{number}"))));
    }
    for number in 0..4 {
        simulation.at(MINUTE, Step::BreakNode(format!("r0-{number}").into()));
    }
    let outcome = simulation.run_until(HOUR);
    let moved =
        Vec::from_iter((0..6).filter_map(|index| outcome.node(&format!("train-{index}-r1"))).map(rack_of));
    assert!(moved.len() == 4 && moved[0] == moved[1] && moved[2] == moved[3], "{moved:?}");
    assert!(outcome.evicted().is_empty());
}

#[test]
fn segments_divide_the_workers_whenever_the_launcher_is_made() {
    for launcher_at in [9, 11] {
        let mut simulation = with_racks(&[2, 3]);
        let member = |pod: Object| {
            Work::new(pod.key(keys::GANG_SIZE, "5").label("training.kubeflow.org/job-name", "mpi"))
        };
        simulation.at(launcher_at, member(build::pod("lab", "launcher").asks("cpu", 1)));
        for index in 0..4 {
            simulation.at(10, member(pod(&format!("worker-{index}"), 8).key(keys::SEGMENT, "2")));
        }
        let racks = racks(simulation.run_until(20), "worker", 4);
        assert!(racks.len() == 4 && racks[0] == racks[1] && racks[2] == racks[3], "{racks:?}");
    }
}

#[test]
fn a_gang_whose_affinity_others_meet_on_several_nodes_may_spread_over_those() {
    let mut simulation = with_racks(&[3]);
    for node in ["r0-0", "r0-1"] {
        let cache = build::pod("lab", &format!("cache-{node}")).asks("cpu", 1).label("job", "train");
        simulation.at(1, Work::new(on(cache, node)));
    }
    simulation.at(10, gang(with_affinity_to_its_like(pod("train", 8), "train", "kubernetes.io/hostname"), 2));
    let outcome = simulation.run_until(MINUTE);
    let mut nodes = ["train-0", "train-1"].map(|name| outcome.node(name));
    nodes.sort_unstable();
    assert_eq!(nodes, [Some("r0-0"), Some("r0-1")]);
}

#[test]
fn a_replacement_starts_although_its_level_is_gone() {
    let mut simulation = with_racks(&[3]);
    let levels = |name| json!({"nodes": {"topology": [{"name": name, "label": CLIQUE}]}});
    simulation.at(0, Step::apply(build::policy("network", levels("row"))));
    simulation.at(10, gang(within("train", "row"), 2));
    simulation.at(20, Step::apply(build::policy("network", levels("aisle"))));
    simulation.at(MINUTE, Step::BreakNode("r0-0".into()));
    assert_eq!(simulation.run_until(10 * MINUTE).node("train-0-r1"), Some("r0-2"));
}

#[test]
fn a_gang_gets_the_best_tier_that_has_room_in_one_rack() {
    for (size, is_busy, rack) in [(3, false, "r0"), (3, true, "r1"), (4, false, "r1")] {
        let mut simulation = with_racks(&[]);
        for name in ["r0-0", "r0-1", "r0-2", "r1-0", "r1-1", "r1-2", "r1-3"] {
            simulation.at(0, Step::apply(node(name).label("tier", rack_of(name))));
        }
        let tier = |rack| json!({"name": rack, "resource": "nvidia.com/gpu", "nodeSelector": {"matchLabels": {"tier": rack}}});
        simulation.at(0, Step::apply(build::tiered("accel", json!({"tiers": [tier("r0"), tier("r1")]}))));
        if is_busy {
            fill(&mut simulation, "r0-0", |pod| pod);
        }
        let template = build::pod("lab", "train").key(keys::GRES, "accel:8").key(keys::TOPOLOGY, "rack");
        simulation.at(10, gang(template, size));
        assert_eq!(racks(simulation.run_until(20), "train", size), vec![rack; size]);
    }
}

#[test]
fn a_gang_is_told_when_it_stops_waiting_or_that_no_node_has_its_label() {
    let mut simulation = with_racks(&[2, 2]);
    fill(&mut simulation, "r0-0 r1-0", |pod| pod);
    simulation.at(10, gang(within("train", "rack@30m"), 2));
    simulation.at(10, gang(with_affinity_to_its_like(pod("typo", 8), "typo", "rakc"), 2));
    let outcome = simulation.run_until(MINUTE);
    assert_has(outcome.told("train-0"), "the freest rack has 1 of the 2 nodes; it takes any nodes from ");
    assert_has(outcome.told("typo-0"), "the gang needs one rakc, and no node has the label for that");
}

#[test]
fn exclusive_pods_are_all_sized_for_the_nodes_of_one_rack() {
    let mut simulation = with_racks(&[3]);
    for name in ["small-0", "small-1"] {
        simulation.at(0, Step::apply(build::gpu_node(name, 4, "A100").label(CLIQUE, "small")));
    }
    let template = pod("train", 1).key(keys::EXCLUSIVE, "true").key(keys::TOPOLOGY, "rack");
    simulation.at(10, gang(template, 3));
    assert_eq!(racks(simulation.run_until(20), "train", 3), ["r0"; 3]);
}

#[test]
fn a_replacement_joins_most_of_its_gang_when_one_node_has_been_relabelled() {
    for relabelled in ["a", "z"] {
        let mut simulation = with_racks(&[5]);
        simulation.at(0, Step::apply(node(&format!("{relabelled}-0"))));
        fill(&mut simulation, "r0-4", for_time("12m"));
        simulation.at(10, gang(within("train", "rack"), 4));
        simulation.at(20, Step::apply(node("r0-1").label(CLIQUE, relabelled)));
        simulation.at(MINUTE, Step::BreakNode("r0-0".into()));
        assert_eq!(simulation.run_until(HOUR).node("train-0-r1"), Some("r0-4"));
    }
}

#[test]
fn a_gang_passes_over_any_number_of_racks_that_have_no_node_for_its_launcher() {
    // The rack r0 is the loosest fit, and there are more racks than the search would try one by one.
    let mut simulation = with_racks(&[&[3][..], &[2; 400]].concat());
    simulation.at(0, Step::apply(build::node("r0-cpu").label(CLIQUE, "r0").label("pool", "cpu")));
    let launcher =
        build::pod("lab", "launcher").asks("cpu", 1).spec(json!({"nodeSelector": {"pool": "cpu"}}));
    for pod in [launcher.key(keys::TOPOLOGY, "rack"), within("w-0", "rack"), within("w-1", "rack")] {
        simulation.at(10, Work::new(in_gang(pod, "g", 3)));
    }
    assert_eq!(racks(simulation.run_until(20), "w", 2), ["r0"; 2]);
}

#[test]
fn a_lost_segment_avoids_a_reserved_rack_although_maintenance_is_booked_on_all_nodes() {
    for (reserved, free) in [("r1", "r2"), ("r2", "r1")] {
        let mut simulation = with_racks(&[2]);
        simulation.at(10, gang(timed("train", 8, "1d").key(keys::SEGMENT, "2"), 4));
        for name in ["a-0", "a-1"] {
            simulation.at(0, Step::apply(node(name)));
        }
        for name in ["r1-0", "r1-1", "r2-0", "r2-1"] {
            simulation.at(20, Step::apply(node(name)));
        }
        let theirs = json!({"duration": "1d", "nodes": format!("{reserved}-[0-1]"), "access": {"namespaces": ["other"]}});
        let start = time::show(START + 30 * DAY);
        let works = json!({"startTime": start, "duration": "1h", "nodes": "ALL", "flags": ["Maint"]});
        simulation.at(30, Step::apply(build::reservation("theirs", theirs)));
        simulation.at(30, Step::apply(build::reservation("works", works)));
        for node in ["r0-0", "r0-1"] {
            simulation.at(MINUTE, Step::BreakNode(node.into()));
        }
        let outcome = simulation.run_until(HOUR);
        let moved = (0..4).filter_map(|index| outcome.node(&format!("train-{index}-r1"))).map(rack_of);
        assert_eq!((Vec::from_iter(moved), outcome.evicted().len()), (vec![free; 2], 0));
    }
}

#[test]
fn a_lost_segment_moves_although_its_indexes_do_not_start_at_0() {
    let mut simulation = with_racks(&[2]);
    let member = |name: &str, index: usize| {
        let pod =
            pod(name, 8).key(keys::SEGMENT, "2").label("apps.kubernetes.io/pod-index", &index.to_string());
        Work::new(in_gang(pod, "g", 4))
    };
    for name in ["r1-0", "r1-1"] {
        simulation.at(0, Step::apply(node(name)));
    }
    for index in 100..104 {
        simulation.at(10, member(&format!("old-{index}"), index));
    }
    for name in ["r2-0", "r2-1"] {
        simulation.at(20, Step::apply(node(name)));
    }
    for index in [100, 101] {
        let name = format!("old-{index}");
        let node = simulation.run_until(30).node(&name).unwrap().into();
        simulation.at(MINUTE, Step::BreakNode(node));
        simulation.at(7 * MINUTE, member(&format!("new-{index}"), index));
    }
    let outcome = simulation.run_until(10 * MINUTE);
    assert_eq!(["new-100", "new-101"].map(|name| outcome.node(name).map(rack_of)), [Some("r2"); 2]);
}

#[test]
fn an_affinity_that_others_meet_in_several_domains_does_not_cancel_the_gangs_other_affinity() {
    let mut simulation = with_racks(&[]);
    for name in ["a-0", "b-0", "c-0", "c-1"] {
        let node = build::gpu_node(name, 8, "A100").label("example.com/row", rack_of(name));
        let cache = build::pod("lab", &format!("cache-{name}")).asks("cpu", 1).label("team", "x");
        simulation.at(0, Step::apply(node));
        simulation.at(1, Work::new(on(cache, name)));
    }
    let terms = json!([
        {"labelSelector": {"matchLabels": {"team": "x"}}, "topologyKey": "example.com/row"},
        {"labelSelector": {"matchLabels": {"job": "train"}}, "topologyKey": "example.com/row"},
    ]);
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let template = pod("train", 8).label("team", "x").label("job", "train");
    simulation.at(10, gang(template.spec(json!({"affinity": affinity})), 2));
    assert_eq!(racks(simulation.run_until(20), "train", 2), ["c", "c"]);
}
