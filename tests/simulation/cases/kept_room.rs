//! Room is kept only for what can use it, and only where that idles the least.

use gres_operator::api::keys;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::outcome::Place;
use gres_operator::simulation::script::{Step, Volume, Work};
use serde_json::json;

use super::{assert_has, in_gang, limits, pod, pod_in, policy, timed, with_nodes};
use crate::START;
use crate::day::with_volume;

#[test]
fn gangs_with_a_mistyped_volume_keep_nobody_off_empty_nodes() {
    for at in [1, 2, 15, 40, 1000] {
        let mut simulation = with_nodes(&[8, 8]);
        for index in 0..12 {
            let name = format!("typo{index}");
            simulation.at(1, Work::new(in_gang(with_volume(pod(&name, 8), "dta"), &name, 2)).times(2));
        }
        simulation.at(at, Work::new(pod_in("other", "small", 1)));
        assert_eq!(simulation.run_until(at + 2).started("small"), Some(at));
    }
}

#[test]
fn pods_whose_volume_is_on_a_full_node_keep_nobody_off_another() {
    let mut simulation = with_nodes(&[8, 8]);
    let volume = Volume { namespace: "lab".into(), claim: "data".into(), node: Some("n0".into()) };
    simulation.at(0, Step::AddVolume(volume));
    for index in 0..32 {
        simulation.at(1, Work::new(with_volume(timed(&format!("local{index}"), 4, "1h"), "data")));
    }
    simulation.at(2, Work::new(pod_in("other", "small", 1)));
    let outcome = simulation.run_until(10);
    assert_eq!(outcome.started("small"), Some(2));
    assert_eq!(outcome.planned("local2"), Some(&Place { at: HOUR + 1, node: "n0".into() }));
}

#[test]
fn a_gang_that_needs_more_nodes_than_there_are_keeps_no_room_in_its_pool() {
    let mut simulation = with_nodes(&[8; 4]);
    simulation.at(0, limits("site", json!({"grpTres": {"gpu": 30}})));
    simulation.at(1, Work::new(pod("notebook", 1)));
    simulation.at(2, Work::new(in_gang(pod("huge", 6), "huge", 5)).times(5));
    simulation.at(10, Work::new(pod("next", 8)));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(outcome.started("next"), Some(10));
    assert_has(outcome.told("huge-0"), "can never fit, as the nodes have room for 4 of its 5 pods");
}

#[test]
fn a_pod_that_its_own_users_limit_blocks_keeps_no_room_in_the_labs_pool() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("lab", json!({"grpTres": {"gpu": 8}})));
    simulation.at(0, limits("users", json!({"per": "User", "grpTres": {"gpu": 4}})));
    simulation.at(1, Work::new(pod("runs", 4)));
    simulation.at(1, Work::new(pod("bobs-first", 1)).by("bob"));
    simulation.at(2, Work::new(pod("queued", 4)));
    simulation.at(10, Work::new(pod("bobs-second", 1)).by("bob"));
    assert_eq!(simulation.run_until(MINUTE).started("bobs-second"), Some(10));
}

#[test]
fn a_pod_that_its_budget_cannot_fund_keeps_no_room() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(
        0,
        limits("lab", json!({"grpTres": {"gpu": 4}, "grpTresMins": {"gpu": 1000}, "whenSpent": "LetFinish"})),
    );
    simulation.at(1, Work::new(timed("spender", 4, "125m")));
    simulation.at(3 * HOUR, Work::new(timed("costly", 4, "200m")));
    simulation.at(3 * HOUR + 5, Work::new(timed("cheap", 1, "10m")));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!(outcome.started("cheap"), Some(3 * HOUR + 5));
    assert_has(outcome.told("costly"), "the pod needs 800 and 490 is left");
}

#[test]
fn pods_with_a_mistyped_selector_use_up_no_plans() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(timed("runs", 1, "1h")));
    for index in 0..300 {
        let lost = pod(&format!("lost{index}"), 1).asks("memory", format!("{}Mi", 1000 + index));
        simulation.at(2, Work::new(lost.spec(json!({"nodeSelector": {"rack": "mistyped"}}))));
    }
    simulation.at(3, Work::new(timed("large", 8, "1h")));
    simulation.at(4, Work::new(pod("endless", 1)));
    assert_eq!(simulation.run_until(2 * HOUR).started("large"), Some(HOUR + 1));
}

#[test]
fn one_user_cannot_take_all_the_plans() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("site", json!({"maxWall": "8h"})));
    simulation.at(1, Work::new(timed("runs", 8, "1h")));
    for index in 0..100 {
        let one = timed(&format!("mine{index}"), 8, "1h").asks("memory", format!("{}Mi", 1000 + index));
        simulation.at(2, Work::new(one));
    }
    simulation.at(3, Work::new(timed("bobs", 8, "1h")).by("bob"));
    assert!(simulation.run_until(10).planned("bobs").is_some());
}

#[test]
fn a_pod_behind_its_users_limit_is_planned_on_the_node_that_the_user_frees() {
    let mut simulation = with_nodes(&[4; 8]);
    simulation.at(0, limits("users", json!({"per": "User", "grpTres": {"gpu": 4}})));
    let users = ["ann", "bob", "cat", "dan"];
    for user in users {
        simulation.at(1, Work::new(timed(&format!("{user}-runs"), 4, "8h")).by(user));
        simulation.at(2, Work::new(timed(&format!("{user}-next"), 4, "8h")).by(user));
        simulation.at(10, Work::new(pod(&format!("{user}s-friend"), 4)).by(&format!("not-{user}")));
    }
    let outcome = simulation.run_until(DAY);
    for user in users {
        assert_eq!(outcome.started(&format!("{user}s-friend")), Some(10));
        assert_eq!(outcome.started(&format!("{user}-next")), Some(8 * HOUR + 1));
    }
}

#[test]
fn equal_labs_share_the_gpus_that_come_free_at_once() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, policy("shares", json!({"fairShare": {}})));
    simulation.at(1, Work::new(pod_in("third", "runs", 8).key(keys::TIME, "1h")));
    for (at, lab) in [(2, "early"), (3, "late")] {
        for index in 0..8 {
            simulation.at(at, Work::new(pod_in(lab, &format!("{lab}{index}"), 1).key(keys::TIME, "48h")));
        }
    }
    let outcome = simulation.run_until(2 * HOUR);
    let started = |lab| (0..8).filter_map(|index| outcome.started(&format!("{lab}{index}"))).count();
    assert_eq!(["early", "late"].map(started), [4, 4]);
}

#[test]
fn a_gang_that_just_fits_its_cap_is_told_that_it_waits_for_nodes() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("labs", json!({"per": "Namespace", "grpTres": {"gpu": 16}})));
    simulation.at(1, Work::new(pod_in("other", "runs", 8).key(keys::TIME, "1h")));
    simulation.at(2, Work::new(in_gang(timed("gang", 8, "1h"), "gang", 2)).times(2));
    let outcome = simulation.run_until(MINUTE);
    for member in ["gang-0", "gang-1"] {
        assert_has(outcome.told(member), "Resources: ");
    }
}

#[test]
fn a_pod_that_waits_for_the_end_of_a_lender_keeps_no_borrower_out() {
    let mut simulation = with_nodes(&[8]);
    let spec = json!({
        "startTime": time::show(START),
        "duration": "2h",
        "tres": {"gpu": 8},
        "maxStartDelay": "1m",
        "access": {"namespaces": ["owners"]},
    });
    simulation.at(0, Step::apply(build::reservation("lender", spec)));
    simulation.at(5, Work::new(timed("outsider", 8, "1h")));
    simulation.at(10, Work::new(timed("borrower", 1, "3h").key(keys::PREEMPTIBLE, "true")));
    assert_eq!(simulation.run_until(9).planned("outsider").map(|plan| plan.at), Some(2 * HOUR));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!([outcome.started("borrower"), outcome.started("outsider")], [Some(10), Some(3 * HOUR + 10)]);
}

#[test]
fn nobody_is_evicted_for_a_pod_that_their_grace_period_would_push_into_a_reservation() {
    for (grace, evicted) in [(0, 1), (10 * MINUTE, 0)] {
        let mut simulation = with_nodes(&[8]);
        let spec = json!({
            "startTime": time::show(START + HOUR),
            "duration": "1h",
            "tres": {"gpu": 8},
            "access": {"namespaces": ["owners"]},
        });
        simulation.at(0, Step::apply(build::reservation("soon", spec)));
        simulation.at(1, Work::new(timed("runs", 8, "45m").grace(grace)).stops_in(grace));
        simulation.at(10, Work::new(timed("urgent", 8, "55m").spec(json!({"priority": 10}))));
        assert_eq!(simulation.run_until(30 * MINUTE).evicted().len(), evicted);
    }
}
