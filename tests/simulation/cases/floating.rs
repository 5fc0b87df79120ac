//! Reservations that move to other nodes before their start.

use gres_operator::api::keys;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE, Seconds};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::{Step, Work};
use serde_json::{Value, json};

use super::{pod, policy, timed, with_dra_nodes, with_nodes};
use crate::START;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Eight GPUs for `lab` from the fifth hour to the seventh, unless `more` says otherwise.
fn reserve(name: &str, more: Value) -> Step {
    let spec = json!({"tres": {"gpu": 8}, "startTime": hour(5), "duration": "2h", "access": {"namespaces": ["lab"]}});
    Step::apply(Object(build::reservation(name, spec)).spec(more))
}

fn hour(hours: i64) -> String {
    time::show(START + hours * HOUR)
}

fn on(pod: Object, node: &str) -> Work {
    Work::new(pod.spec(json!({"nodeSelector": {HOSTNAME: node}})))
}

fn nodes_of(simulation: &mut Simulation, name: &str, second: Seconds) -> String {
    simulation.run_until(second);
    let assignment = &simulation.cache().cluster().reservation(name).unwrap().assignment;
    let allocations = assignment.iter().flat_map(|assignment| &assignment.allocations);
    Vec::from_iter(allocations.map(|allocation| allocation.node.as_str())).join(" ")
}

/// `r` is booked on `n0`, and then `n1` is busy for two hours.
fn booked_on_the_idle_node(mut simulation: Simulation, more: Value) -> Simulation {
    simulation.at(1, reserve("r", more));
    assert_eq!(nodes_of(&mut simulation, "r", 2), "n0");
    simulation.at(5, on(timed("short", 8, "2h"), "n1"));
    simulation
}

#[test]
fn a_reservation_makes_way_for_a_pod_and_starts_on_time() {
    let kinds = [json!({}), json!({"repeat": "Daily"}), json!({"tres": null, "nodeCount": 1})];
    for more in kinds {
        let mut simulation = booked_on_the_idle_node(with_nodes(&[8, 8]), more.clone());
        simulation.at(10, Work::new(pod("long", 1)));
        simulation.at(20, Work::new(timed("owner", 8, "1h").inside("r")));
        assert_eq!(nodes_of(&mut simulation, "r", 30), "n1", "{more}");
        let outcome = simulation.run_until(6 * HOUR);
        assert_eq!([outcome.started("long"), outcome.started("owner")], [Some(10), Some(5 * HOUR)]);
        assert_eq!(outcome.moves, 1);
    }
}

#[test]
fn a_reservation_of_gpus_that_dra_serves_moves_too() {
    let mut simulation = booked_on_the_idle_node(with_dra_nodes(&[8, 8]), json!({}));
    simulation.at(10, Work::new(pod("long", 0).claims_like("gpus-2")));
    assert_eq!(simulation.run_until(30).started("long"), Some(10));
}

#[test]
fn a_reservation_stays_if_it_is_pinned_or_has_started() {
    let pinned = [
        json!({"flags": ["StaticAlloc"]}),
        json!({"nodes": "n[0-1]"}),
        json!({"flags": ["Maint"], "holdBefore": "1d"}),
        json!({"startTime": hour(0), "duration": "1d"}),
    ];
    for more in pinned {
        let mut simulation = booked_on_the_idle_node(with_nodes(&[8, 8]), more.clone());
        simulation.at(10, on(pod("long", 1), "n0"));
        let outcome = simulation.run_until(4 * HOUR);
        assert_eq!((outcome.started("long"), outcome.moves), (None, 0), "{more}");
    }
}

#[test]
fn a_reservation_moves_only_to_a_node_that_serves_it_as_well() {
    let like = || build::gpu_node("n1", 8, "A100");
    let tainted = like().spec(json!({"taints": [{"key": "team", "effect": "NoSchedule"}]}));
    let cases = [
        ("a like node", like(), true),
        ("another type", build::gpu_node("n1", 8, "H100"), false),
        ("less memory", like().has("memory", "8Gi"), false),
        ("a taint", tainted, false),
        ("a cordon", like().spec(json!({"unschedulable": true})), false),
    ];
    for (what, other, moves) in cases {
        let mut simulation = with_nodes(&[8]);
        simulation.at(1, reserve("r", json!({}))).at(5, Step::apply(other));
        simulation.at(10, on(pod("long", 1), "n0"));
        assert_eq!(simulation.run_until(HOUR).started("long").is_some(), moves, "{what}");
    }
}

#[test]
fn a_reservation_is_not_split_and_evicts_nobody_for_a_move() {
    for busy in [pod("busy", 1), pod("busy", 1).key(keys::PREEMPTIBLE, "true"), timed("busy", 1, "301m")] {
        let mut simulation = with_nodes(&[8]);
        simulation.at(1, reserve("r", json!({"flags": ["IgnoreJobs"]})));
        simulation.at(2, Step::apply(build::gpu_node("n1", 8, "A100"))).at(3, on(busy, "n1"));
        simulation.at(10, on(pod("long", 1), "n0"));
        assert_eq!(nodes_of(&mut simulation, "r", HOUR), "n0");
    }
}

#[test]
fn a_reservation_stays_where_a_waiting_owner_and_its_partition_need_it() {
    let partition =
        json!({"nodes": {"selector": {"matchLabels": {HOSTNAME: "n0"}}}, "pods": {"namespaces": ["lab"]}});
    let owner = on(timed("owner", 8, "1h").inside("r"), "n0");
    for step in [Step::from(owner), Step::apply(build::policy("p", partition))] {
        let mut simulation = with_nodes(&[8, 8]);
        simulation.at(1, reserve("r", json!({}))).at(5, step).at(10, on(pod("long", 1), "n0"));
        assert_eq!(nodes_of(&mut simulation, "r", HOUR), "n0");
    }
}

#[test]
fn a_reservation_moves_once_room_comes_free_elsewhere() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, reserve("r", json!({}))).at(5, on(pod("busy", 8), "n1").runs_for(HOUR));
    simulation.at(10, on(pod("long", 1), "n0"));
    assert_eq!(simulation.run_until(2 * HOUR).started("long"), Some(HOUR + 5));
}

#[test]
fn a_move_does_not_take_the_room_of_a_pod_ahead() {
    let mut simulation = booked_on_the_idle_node(with_nodes(&[8, 8]), json!({}));
    simulation.at(8, on(timed("ahead", 8, "1d"), "n1")).at(10, on(pod("long", 1), "n0"));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!([outcome.started("ahead"), outcome.started("long")], [Some(2 * HOUR + 5), None]);
}

#[test]
fn a_younger_pod_with_a_shorter_limit_gets_the_move_that_suits_only_it() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, reserve("r", json!({})));
    simulation.at(2, reserve("pinned", json!({"nodes": "n0", "startTime": hour(10)})));
    simulation.at(3, on(timed("busy", 8, "2d"), "n1").runs_for(HOUR));
    simulation.at(10, on(timed("older", 8, "20h"), "n0")).at(11, on(timed("younger", 8, "8h"), "n0"));
    assert_eq!(simulation.run_until(2 * HOUR).started("younger"), Some(HOUR + 3));
}

#[test]
fn several_reservations_make_way_for_a_gang() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, reserve("a", json!({}))).at(1, reserve("b", json!({})));
    simulation.at(1, reserve("c", json!({"startTime": hour(9)})));
    for node in ["n2", "n3"] {
        simulation.at(2, Step::apply(build::gpu_node(node, 8, "A100"))).at(3, on(timed(node, 8, "2h"), node));
    }
    simulation.at(10, Work::new(pod("train", 8).key(keys::GANG_SIZE, "2")).times(2));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(
        (outcome.started("train-0"), outcome.started("train-1"), outcome.moves),
        (Some(10), Some(10), 3)
    );
}

#[test]
fn nothing_moves_for_a_workload_that_could_not_start_anyway() {
    let mut simulation = booked_on_the_idle_node(with_nodes(&[8, 8]), json!({}));
    simulation.at(10, Work::new(pod("train", 8).key(keys::GANG_SIZE, "2")).times(2));
    simulation.at(10, policy("cap", json!({"limits": {"grpTres": {"gpu": 8}}})));
    simulation.at(11, Work::new(pod("capped", 1)));
    assert_eq!(simulation.run_until(HOUR).moves, 0);
}

#[test]
fn nodes_that_share_a_rack_still_do_after_a_move() {
    let racked =
        |name: &str| Step::apply(build::gpu_node(name, 8, "A100").label("nvidia.com/gpu.clique", &name[..1]));
    for (others, expected) in [("b0 c0", "a0 a1"), ("a2 b0", "a1 a2"), ("b0 c0 c1", "c0 c1")] {
        let mut simulation = with_nodes(&[]);
        simulation.at(0, racked("a0")).at(0, racked("a1"));
        simulation.at(1, reserve("r", json!({"tres": {"gpu": 16}, "topology": "rack"})));
        for node in others.split(' ') {
            simulation.at(5, racked(node));
        }
        simulation.at(10, on(pod("long", 1), "a0"));
        assert_eq!(nodes_of(&mut simulation, "r", HOUR), expected);
    }
}

#[test]
fn a_reservation_moves_to_let_another_in() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation
        .at(1, reserve("r", json!({})))
        .at(10, reserve("named", json!({"nodes": "n0", "startTime": hour(6)})));
    assert_eq!([nodes_of(&mut simulation, "r", 20), nodes_of(&mut simulation, "named", 20)], ["n1", "n0"]);
}

#[test]
fn a_running_reservation_is_extended_by_moving_the_next() {
    let mut simulation = with_nodes(&[8]);
    let now = |duration: &str| reserve("now", json!({"startTime": hour(0), "duration": duration}));
    simulation
        .at(1, now("4h"))
        .at(2, reserve("r", json!({})))
        .at(3, Work::new(pod("owner", 8).inside("now")));
    simulation.at(5, Step::apply(build::gpu_node("n1", 8, "A100"))).at(HOUR, now("8h"));
    assert_eq!(nodes_of(&mut simulation, "r", 2 * HOUR), "n1");
    assert_eq!(simulation.run_until(DAY).pods["owner"].ended, Some(8 * HOUR));
}

#[test]
fn a_move_spares_an_eviction_or_a_late_start() {
    let cases = [
        (pod("in-the-way", 4), json!({"flags": ["Preempt"]})),
        (pod("in-the-way", 4), json!({"flags": ["IgnoreJobs"]})),
        (pod("in-the-way", 4).key(keys::PREEMPTIBLE, "true"), json!({})),
    ];
    for (in_the_way, more) in cases {
        let mut simulation = with_nodes(&[8, 8]);
        simulation.at(1, on(in_the_way, "n0")).at(1, on(pod("ends", 8), "n1").runs_for(HOUR));
        simulation.at(5, reserve("r", more.clone()));
        assert_eq!(nodes_of(&mut simulation, "r", 10), "n0");
        let outcome = simulation.at(20, Work::new(timed("owner", 8, "1h").inside("r"))).run_until(6 * HOUR);
        assert_eq!(
            (outcome.started("owner"), &outcome.pods["in-the-way"].evicted),
            (Some(5 * HOUR), &None),
            "{more}"
        );
    }
}

#[test]
fn a_pod_takes_a_node_where_no_reservation_would_evict_it() {
    for (in_the_way, flags) in
        [(pod("p", 1).key(keys::PREEMPTIBLE, "true"), json!([])), (pod("p", 1), json!(["Preempt"]))]
    {
        let mut simulation = with_nodes(&[8, 8]);
        simulation.at(1, reserve("r", json!({"flags": flags}))).at(10, Work::new(in_the_way));
        let outcome = simulation.run_until(6 * HOUR);
        assert_eq!((outcome.node("p"), outcome.moves), (Some("n1"), 0));
    }
}

#[test]
fn pods_that_come_and_go_do_not_chase_a_reservation_to_and_fro() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, reserve("r", json!({"flags": ["Preempt"], "startTime": hour(24)})));
    for index in 0..1400 {
        let work = on(pod(&format!("p{index}"), 8), ["n0", "n1"][index % 2]).runs_for(30);
        simulation.at(10 + index as i64 * MINUTE, work);
    }
    let moves = simulation.run_until(DAY).moves;
    assert!((1..10).contains(&moves), "{moves}");
}

#[test]
fn a_crash_during_a_move_leaves_the_reservation_its_room() {
    let steps = [Step::from(Work::new(pod("long", 1))), reserve("named", json!({"nodes": "n0"}))];
    for step in steps {
        let mut simulation = booked_on_the_idle_node(with_nodes(&[8, 8]), json!({}));
        simulation.at(9, Step::CrashDuringNextMove).at(10, step);
        assert_eq!(nodes_of(&mut simulation, "r", 11), "n0");
        assert_eq!(simulation.cache().cluster().node_info("n0").unwrap().holds().len(), 1);
        assert!(simulation.cache().cluster().node_info("n0").unwrap().pods().is_empty());
        assert_eq!(nodes_of(&mut simulation, "r", 2 * MINUTE), "n1");
    }
}

#[test]
fn a_new_reservation_takes_the_gpus_that_its_neighbour_holds_anyway() {
    let mut simulation = with_nodes(&[8, 8, 8]);
    simulation
        .at(1, reserve("named", json!({"nodes": "n1"})))
        .at(2, reserve("r", json!({"startTime": hour(9)})));
    assert_eq!(nodes_of(&mut simulation, "r", 10), "n1");
}

#[test]
fn nothing_moves_onto_the_room_that_an_edit_has_yet_to_give_up() {
    let mut simulation = with_nodes(&[8, 4]);
    let four = || json!({"tres": {"gpu": 4}});
    simulation.at(1, reserve("edited", four())).at(2, reserve("r", four()));
    assert_eq!([nodes_of(&mut simulation, "edited", 5), nodes_of(&mut simulation, "r", 5)], ["n1", "n0"]);
    simulation.at(10, reserve("edited", json!({"nodeCount": 1})));
    assert_eq!([nodes_of(&mut simulation, "edited", 20), nodes_of(&mut simulation, "r", 20)], ["n1", "n0"]);
}

#[test]
fn a_reservation_moves_away_from_maintenance() {
    let mut simulation = booked_on_the_idle_node(with_nodes(&[8, 8]), json!({}));
    simulation.at(10, reserve("firmware", json!({"nodes": "n0", "tres": null, "flags": ["Maint"]})));
    assert_eq!(nodes_of(&mut simulation, "r", MINUTE), "n1");
}

#[test]
fn a_booking_gets_its_gpus_from_a_pod_that_the_default_let_in() {
    let mut simulation = with_nodes(&[8]);
    let spec = json!({"tres": {"gpu": 8}, "startTime": hour(5), "duration": "2h"});
    simulation.at(0, policy("labs", json!({"bookings": {}})));
    simulation.at(1, Step::apply(build::booking("lab", "b", spec))).at(10, Work::new(pod("endless", 8)));
    let outcome = simulation.at(20, Work::new(timed("owner", 8, "1h").inside("b"))).run_until(6 * HOUR);
    assert_eq!((outcome.started("endless"), outcome.started("owner")), (Some(10), Some(5 * HOUR)));
}

#[test]
fn a_booking_of_cpus_is_not_repaired_onto_gpus_that_it_was_never_allowed() {
    let mut simulation = with_nodes(&[8]);
    let plain = || build::node("plain").has("cpu", 64);
    simulation.at(0, Step::apply(plain()));
    simulation.at(0, policy("labs", json!({"bookings": {"maxTres": {"gpu": 1}}})));
    simulation.at(1, Step::apply(build::booking("lab", "b", json!({"tres": {"cpu": 32}, "duration": "5h"}))));
    simulation.at(10, Step::apply(plain().spec(json!({"unschedulable": true}))));
    assert_eq!(nodes_of(&mut simulation, "lab/b", HOUR), "plain");
}

#[test]
fn a_reservation_makes_way_for_a_gang_by_moving_next_to_a_pinned_one() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, reserve("pinned", json!({"nodes": "n0", "startTime": hour(2)})));
    for node in ["n1", "n2"] {
        simulation.at(2, Step::apply(build::gpu_node(node, 8, "A100")));
    }
    simulation.at(3, reserve("blocker", json!({"nodes": "n0"}))).at(4, reserve("r", json!({})));
    simulation.at(5, reserve("blocker", json!({"nodes": "n0", "startTime": hour(20)})));
    assert_eq!(nodes_of(&mut simulation, "r", 2 * MINUTE), "n1");
    simulation.at(HOUR, Work::new(pod("train", 8).key(keys::GANG_SIZE, "2")).times(2));
    assert_eq!(simulation.run_until(2 * HOUR).started("train-1"), Some(HOUR));
}
