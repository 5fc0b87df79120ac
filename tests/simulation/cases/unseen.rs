//! Pods with constraints that only the scheduler sees: volumes and anti-affinity.

use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build::Object;
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::{Step, Volume, Work};
use serde_json::json;

use super::{assert_has, in_gang, limits, pod, pod_in, timed, with_dra_nodes, with_nodes};
use crate::day::{with_anti_affinity, with_unseen_anti_affinity, with_volume};

fn on(node: &str, pod: Object) -> Object {
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

/// Two nodes, of which only `n1` reaches the volume `data`.
fn with_local_volume() -> Simulation {
    let mut simulation = with_nodes(&[8, 8]);
    let volume = Volume { namespace: "lab".into(), claim: "data".into(), node: Some("n1".into()) };
    simulation.at(0, Step::AddVolume(volume));
    simulation
}

#[test]
fn a_pod_is_never_planned_away_from_its_volume() {
    let mut simulation = with_local_volume();
    simulation.at(1, Work::new(on("n0", timed("short", 4, "1h"))));
    simulation.at(1, Work::new(on("n1", timed("long", 4, "2h"))));
    simulation.at(2, Work::new(with_volume(timed("local", 8, "1h"), "data")));
    simulation.at(3, Work::new(pod_in("other", "endless", 4)));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!(outcome.started("endless"), Some(3));
    assert_eq!(outcome.started("local"), Some(2 * HOUR + 1));
}

#[test]
fn a_pod_whose_volume_is_on_a_dead_node_is_told_that_no_node_is_up() {
    let mut simulation = with_local_volume();
    simulation.at(1, Step::BreakNode("n1".into()));
    simulation.at(2 * MINUTE, Work::new(with_volume(pod("local", 1), "data")));
    assert_has(simulation.run_until(3 * MINUTE).told("local"), "ReqNodeNotAvail");
}

#[test]
fn an_urgent_pod_evicts_only_where_its_volume_is() {
    let mut simulation = with_local_volume();
    simulation.at(1, Work::new(on("n0", pod("away", 8))));
    simulation.at(1, Work::new(on("n1", pod("there", 8).spec(json!({"priority": 5})))));
    simulation.at(10, Work::new(with_volume(pod("urgent", 8), "data").spec(json!({"priority": 10}))));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(outcome.evicted(), ["there"]);
    assert_eq!(outcome.node("urgent"), Some("n1"));
}

#[test]
fn a_pod_that_shuns_its_neighbour_keeps_no_room_and_evicts_nobody() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(with_anti_affinity(timed("server", 1, "1h"))));
    simulation.at(2, Work::new(with_anti_affinity(pod("second", 4)).spec(json!({"priority": 10}))));
    simulation.at(5, Work::new(pod_in("other", "small", 2)));
    let outcome = simulation.run_until(MINUTE);
    assert_has(outcome.told("second"), "anti-affinity");
    assert_eq!(outcome.started("small"), Some(5));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.evicted(), [""; 0]);
    assert!(outcome.started("second").is_some_and(|at| at <= HOUR + 3));
}

#[test]
fn a_node_that_comes_back_is_not_kept_for_a_pod_whose_volume_is_elsewhere() {
    let mut simulation = with_local_volume();
    simulation.at(1, Step::BreakNode("n0".into()));
    simulation.at(2 * MINUTE, Work::new(timed("first", 8, "5h")));
    simulation.at(3 * MINUTE, Work::new(with_volume(timed("local", 8, "1h"), "data")));
    simulation.at(4 * MINUTE, Work::new(pod_in("other", "large", 8)));
    simulation.at(HOUR, Step::MendNode("n0".into()));
    assert_eq!(simulation.run_until(2 * HOUR).started("large"), Some(HOUR));
}

#[test]
fn a_turn_beside_a_shunned_neighbour_ends_at_the_second_try() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(on("n0", with_anti_affinity(pod("server", 4)))));
    simulation.at(1, Work::new(on("n0", timed("short", 4, "1h"))));
    simulation.at(1, Work::new(on("n1", pod("full", 8))));
    simulation.at(2, Work::new(with_unseen_anti_affinity(pod("second", 4))));
    simulation.at(3, Work::new(pod_in("other", "plain", 4)));
    let outcome = simulation.run_until(2 * HOUR);
    assert!(outcome.started("plain").is_some_and(|at| at <= HOUR + 3), "{:?}", outcome.started("plain"));
}

#[test]
fn a_gang_that_is_too_large_for_the_node_of_its_volume_is_told_so() {
    let mut simulation = with_local_volume();
    simulation.at(1, Work::new(in_gang(with_volume(timed("train", 8, "1h"), "data"), "train", 2)).times(2));
    assert_has(simulation.run_until(MINUTE).told("train-0"), "the gang can never fit");
}

#[test]
fn a_pod_with_a_mistyped_claim_is_not_told_to_wait_for_its_limit() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 8}})));
    simulation.at(1, Work::new(timed("busy", 1, "2h")));
    simulation.at(2, Work::new(with_volume(timed("typo", 8, "1h"), "typo")));
    simulation.at(3, Work::new(timed("small", 2, "10h")));
    assert_has(simulation.run_until(MINUTE).told("typo"), "BadConstraints");
}

#[test]
fn a_plan_is_not_given_up_for_a_node_that_the_scheduler_has_not_listed() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(on("n0", with_anti_affinity(pod("server", 0)))));
    simulation.at(1, Work::new(on("n0", pod("early", 8))).runs_for(30 * MINUTE));
    simulation.at(1, Work::new(on("n1", timed("half", 4, "1h"))));
    simulation.at(2, Work::new(with_unseen_anti_affinity(timed("shy", 8, "1h"))));
    simulation.at(10, Work::new(on("n1", timed("long", 4, "10h"))));
    assert_eq!(simulation.run_until(2 * HOUR).started("shy"), Some(HOUR + 1));
}

#[test]
fn a_full_node_is_not_kept_for_a_pod_whose_shunned_neighbour_stays_there() {
    let mut simulation = with_nodes(&[4]);
    simulation.at(1, Work::new(with_anti_affinity(pod_in("other", "foe", 0))));
    simulation.at(1, Work::new(timed("busy", 1, "1h")));
    simulation.at(2, Work::new(with_anti_affinity(timed("large", 4, "1h"))));
    simulation.at(10, Work::new(timed("other", 3, "3h")));
    assert_eq!(simulation.run_until(MINUTE).started("other"), Some(10));
}

#[test]
fn a_pod_that_shuns_its_neighbours_is_not_starved_by_a_stream_of_them() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(with_anti_affinity(timed("first", 1, "1h"))));
    simulation.at(1, Work::new(timed("busy", 6, "2h")));
    simulation.at(2, Work::new(with_anti_affinity(timed("large", 8, "1h"))));
    simulation.at(3, Work::new(with_anti_affinity(timed("long", 0, "3h"))));
    simulation.at(4, Work::new(with_anti_affinity(timed("short", 1, "30m"))));
    let outcome = simulation.run_until(4 * HOUR);
    let starts = ["short", "large", "long"].map(|pod| outcome.started(pod));
    assert_eq!(starts, [HOUR + 1, 2 * HOUR + 1, 3 * HOUR + 1].map(Some));
}

#[test]
fn a_mistyped_claim_takes_no_plan_from_a_pod_behind_it() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 4}})));
    simulation.at(1, Work::new(timed("busy", 4, "1h").spec(json!({"priority": 10}))));
    simulation.at(2, Work::new(timed("next", 4, "1h")));
    simulation.at(10, Work::new(with_volume(timed("typo", 4, "1h"), "typo").spec(json!({"priority": 10}))));
    assert_eq!(simulation.run_until(MINUTE).planned("next").map(|plan| plan.at), Some(HOUR + 1));
}

#[test]
fn a_pod_with_a_claim_keeps_its_plan_when_another_of_its_namespace_fails_a_turn() {
    let mut simulation = with_dra_nodes(&[8]);
    simulation.at(0, limits("cap", json!({"per": "User", "grpTres": {"gpu": 2}})));
    simulation.at(1, Work::new(timed("busy", 1, "1h")));
    simulation.at(2, Work::new(timed("claims", 0, "1h").claims_like("gpus-2")));
    simulation.at(10, Work::new(with_volume(pod("typo", 1), "typo")).by("bob"));
    simulation.at(10, Work::new(timed("long", 1, "10h")));
    assert_eq!(simulation.run_until(2 * HOUR).started("claims"), Some(HOUR + 1));
}

#[test]
fn the_pods_of_one_job_gain_no_more_plans_as_the_scheduler_answers() {
    let mut simulation = with_local_volume();
    simulation.at(1, Work::new(on("n1", timed("busy", 8, "1h"))));
    simulation.at(2, Work::new(with_volume(timed("sweep", 8, "1h"), "data")).times(12));
    let outcome = simulation.run_until(MINUTE);
    let planned = (0..12).filter(|index| outcome.planned(&format!("sweep-{index}")).is_some());
    // Four have been tried, and four have not.
    assert_eq!(planned.count(), 8);
}

#[test]
fn a_mistyped_claim_that_is_first_under_a_limit_keeps_nobody_from_a_plan() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 8}})));
    simulation.at(1, Work::new(pod("endless", 4)));
    simulation.at(1, Work::new(timed("busy", 2, "1h")));
    simulation.at(2, Work::new(with_volume(timed("typo", 8, "1h"), "typo")));
    simulation.at(10, Work::new(timed("next", 4, "1h")));
    assert_eq!(simulation.run_until(MINUTE).planned("next").map(|plan| plan.at), Some(HOUR + 1));
}
