//! Plans follow what changes around them: budgets, the order, nodes and evictions.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{assert_has, in_gang, limits, pod, pod_in, policy, reserve_later, timed, with_nodes};

fn urgent(pod: Object) -> Work {
    Work::new(pod.spec(json!({"priority": 10})))
}

#[test]
fn a_plan_is_dropped_when_pods_without_a_time_limit_have_used_its_budget() {
    let mut simulation = with_nodes(&[8]);
    let budget =
        json!({"namespaces": ["lab"], "limits": {"grpTresMins": {"gpu": 500}, "whenSpent": "LetFinish"}});
    simulation.at(0, Step::apply(build::policy("grant", json!({"pods": budget}))));
    simulation.at(1, Work::new(pod("endless", 1)));
    simulation.at(1, Work::new(pod_in("other", "long", 3).key(keys::TIME, "10h")));
    simulation.at(2, Work::new(timed("large", 7, "1h")));
    simulation.at(3, Work::new(pod_in("other", "small", 1)));
    // The large pod needs 420 of the 500 minutes.
    let started = simulation.run_until(2 * HOUR).started("small").unwrap();
    assert!((80 * MINUTE..=80 * MINUTE + 3).contains(&started), "{started}");
}

#[test]
fn a_pod_without_gpus_is_planned_although_its_limit_of_gpus_is_overdrawn() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("lab", json!({"grpTres": {"gpu": 4}})));
    simulation.at(1, Work::new(pod("endless", 4)));
    simulation.at(2, Work::new(pod("next", 2)));
    let wide = |name| Work::new(build::pod("lab", name).asks("cpu", 40).key(keys::TIME, "1h").grace(0));
    simulation.at(3, wide("first"));
    simulation.at(4, wide("second"));
    assert!(simulation.run_until(MINUTE).planned("second").is_some());
}

#[test]
fn a_gang_whose_pods_have_different_time_limits_keeps_room_in_its_pool_and_the_pass_ends() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("lab", json!({"grpTres": {"gpu": 8}})));
    simulation.at(1, Work::new(pod("endless", 4)));
    simulation.at(2, Work::new(in_gang(timed("a", 1, "1h"), "mixed", 2)));
    simulation.at(2, Work::new(in_gang(timed("b", 4, "2h"), "mixed", 2)));
    simulation.at(3, Work::new(pod("behind", 1)));
    simulation.at(4, Work::new(build::pod("lab", "brief").asks("cpu", 1)).runs_for(5));
    assert_eq!(simulation.run_until(MINUTE).started("behind"), None);
}

#[test]
fn the_room_of_a_deleted_pod_is_used_although_fair_share_has_moved_since() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, policy("shares", json!({"fairShare": {"halfLife": "1h"}})));
    simulation.at(1, Work::new(timed("long", 4, "10h")));
    simulation.at(2, Work::new(timed("large", 8, "1h")));
    simulation.at(3, Work::new(pod("small", 1)));
    simulation.at(5 * MINUTE, Step::DeletePod("large".into()));
    assert_eq!(simulation.run_until(HOUR).started("small"), Some(5 * MINUTE));
}

#[test]
fn a_pod_that_its_budget_refused_is_still_tried_after_a_shorter_one_has_passed_it() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("grant", json!({"grpTresMins": {"gpu": 200}, "whenSpent": "LetFinish"})));
    simulation.at(1, Work::new(timed("early", 1, "2h")).runs_for(10 * MINUTE));
    simulation.at(2, Work::new(timed("long", 1, "100m")));
    simulation.at(2, Work::new(timed("short", 1, "20m")));
    assert_eq!(simulation.run_until(HOUR).started("long"), Some(10 * MINUTE + 1));
}

#[test]
fn a_pod_ahead_does_not_plan_away_the_room_for_which_another_has_evicted() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, urgent(timed("equal", 7, "1h")));
    simulation.at(1, Work::new(pod("victim", 1).grace(30)));
    simulation.at(2, urgent(timed("large", 8, "1h").spec(json!({"preemptionPolicy": "Never"}))));
    simulation.at(10, urgent(timed("small", 1, "5h")));
    let outcome = simulation.run_until(10 * MINUTE);
    assert_eq!(outcome.evicted(), ["victim"]);
    assert!(outcome.started("small").is_some());
}

#[test]
fn nobody_is_evicted_from_a_pool_that_a_plan_ahead_needs_after_the_victims_end() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("lab", json!({"grpTres": {"gpu": 8}})));
    simulation.at(1, urgent(timed("equal", 4, "2h")));
    simulation.at(1, Work::new(timed("victim", 2, "1h").key(keys::PREEMPTIBLE, "true")));
    simulation.at(2, urgent(timed("large", 8, "1h")));
    simulation.at(3, urgent(timed("long", 1, "5h")));
    assert_eq!(simulation.run_until(10 * MINUTE).evicted(), [""; 0]);
}

#[test]
fn an_urgent_pod_does_not_wait_for_a_slow_leaver_whose_room_it_does_not_need() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(timed("victim", 8, "5m")));
    simulation.at(1, Work::new(pod("slow", 0).grace(600)).stops_in(600));
    simulation.at(5, Step::DeletePod("slow".into()));
    simulation.at(6, urgent(pod("urgent", 8)));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(outcome.evicted(), ["victim"]);
    assert!(outcome.started("urgent").is_some());
}

#[test]
fn nobody_is_evicted_from_a_pool_whose_room_a_lower_pods_turn_is_taking() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 8}})));
    simulation.at(1, Work::new(pod("spot", 1).key(keys::PREEMPTIBLE, "true")));
    simulation.at(10, Work::new(timed("small", 1, "1h")));
    simulation.at(10, urgent(timed("large", 8, "1h")));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!((outcome.started("small"), outcome.evicted()), (Some(10), vec![]));
    assert_eq!(simulation.run_until(2 * HOUR).evicted(), ["spot"]);
}

#[test]
fn a_pod_starts_once_those_beside_it_can_be_evicted_for_a_reservation() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(pod_in("other", "first", 8)).runs_for(10 * MINUTE));
    simulation.at(2, reserve_later(4, "Preempt"));
    simulation.at(3, Work::new(pod_in("other", "small", 3)));
    simulation.at(4, Work::new(pod_in("other", "next", 4)));
    let outcome = simulation.run_until(20 * MINUTE);
    assert_eq!(["small", "next"].map(|pod| outcome.started(pod)), [Some(10 * MINUTE + 1); 2]);
}

#[test]
fn a_pod_is_planned_for_the_start_of_a_magnetic_reservation_that_will_draw_it() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, reserve_later(8, "Magnetic"));
    simulation.at(2, Work::new(timed("long", 4, "2h")));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(outcome.planned("long").map(|plan| plan.at), Some(HOUR));
    assert_has(outcome.told("long"), "the start of reservation later");
    assert_eq!(simulation.run_until(2 * HOUR).started("long"), Some(HOUR));
}

#[test]
fn an_urgent_pod_that_waits_for_a_leaving_pod_is_planned_on_that_pods_node() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("cap", json!({"grpTres": {"pods": 2}})));
    simulation.at(1, Work::new(pod("staying", 4)));
    simulation.at(2, Work::new(pod("leaving", 8).grace(30)).stops_in(30));
    simulation.at(10, Step::DeletePod("leaving".into()));
    simulation.at(11, urgent(pod("urgent", 4)));
    assert_eq!(simulation.run_until(20).planned("urgent").map(|plan| plan.node.as_str()), Some("n1"));
}
