//! A waiting pod is told the truth, and only advice that helps.

use gres_operator::api::keys;
use gres_operator::parse::time::{self, HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::{Handover, Step, Work};
use serde_json::json;

use super::{assert_has, in_gang, limits, pod, pod_in, timed, with_nodes};
use crate::START;

/// One node, all of which is reserved for `lab` with no end, and lent to pods that can leave in a minute.
fn with_lender() -> Simulation {
    let mut simulation = with_nodes(&[8]);
    let spec = json!({
        "startTime": time::show(START),
        "duration": "infinite",
        "tres": {"gpu": 8},
        "maxStartDelay": "1m",
        "access": {"namespaces": ["lab"]},
    });
    simulation.at(0, Step::apply(build::reservation("own", spec)));
    simulation
}

#[test]
fn what_is_left_of_a_budget_is_what_is_left_after_promises() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("grant", json!({"grpTresMins": {"gpu": 10}, "whenSpent": "LetFinish"})));
    simulation.at(1, Work::new(timed("first", 1, "8m")));
    simulation.at(1, Work::new(timed("second", 1, "5m")));
    let outcome = simulation.run_until(MINUTE);
    for said in &outcome.pods["second"].told {
        assert_has(&said.text, "the pod needs 5 and 2 is left");
    }
    assert_has(outcome.told("second"), "a time limit of 2m or less, which the budget can fund");
}

#[test]
fn a_preemptible_pod_is_told_that_its_grace_period_is_too_long_to_borrow() {
    let mut simulation = with_lender();
    let borrower =
        |name, grace| Work::new(pod_in("other", name, 1).key(keys::PREEMPTIBLE, "true").grace(grace));
    simulation.at(5, borrower("slow", 300));
    simulation.at(5, borrower("as-advised", 60));
    let outcome = simulation.run_until(MINUTE);
    assert_has(outcome.told("slow"), "its grace period is too long to borrow");
    assert_has(outcome.told("slow"), "terminationGracePeriodSeconds: 60 or less");
    assert!(!outcome.told("slow").contains("the end of"), "{}", outcome.told("slow"));
    assert_eq!(outcome.started("as-advised"), Some(5));
}

#[test]
fn a_pod_is_advised_to_borrow_or_to_join_only_if_it_could_then_start() {
    let borrow = "with gres.dev/preemptible";
    let join = "with gres.dev/reservation: own";
    let mut simulation = with_lender();
    simulation.at(5, Work::new(pod_in("other", "outsider", 1)));
    simulation.at(5, Work::new(pod("insider", 1)));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!([borrow, join].map(|advice| outcome.told("outsider").contains(advice)), [true, false]);
    assert_eq!([borrow, join].map(|advice| outcome.told("insider").contains(advice)), [true, true]);

    simulation.at(MINUTE + 1, Work::new(pod("owner", 8).inside("own")));
    let told = simulation.run_until(2 * MINUTE).told("insider");
    assert_eq!([borrow, join].map(|advice| told.contains(advice)), [false, false], "{told}");
}

#[test]
fn a_replacement_is_not_planned_for_when_its_fellows_end() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(in_gang(timed("train", 8, "10m"), "train", 2)).times(2));
    simulation.at(10, Step::BreakNode("n1".into()));
    let outcome = simulation.run_until(8 * MINUTE);
    let replacement = outcome.pods.iter().find(|(name, _)| name.ends_with("-r1")).unwrap().1;
    assert_eq!(replacement.plans, []);
}

#[test]
fn the_planned_start_that_a_pod_is_told_is_the_start_that_it_gets() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(timed("runs", 4, "1h")));
    simulation.at(2, Work::new(timed("large", 8, "1h")));
    simulation.at(3, Work::new(timed("long", 1, "2h")));
    let outcome = simulation.run_until(3 * HOUR);
    assert_has(outcome.told("large"), &format!("Planned start: {}", time::show(START + HOUR + 1)));
    assert_eq!(outcome.started("large"), Some(HOUR + 1));
    assert_has(&outcome.pods["long"].told[1].text, "a time limit of 58m or less, to be gone in time");
}

#[test]
fn a_gated_pod_that_waits_only_for_a_new_leader_is_told_so() {
    let mut simulation = with_nodes(&[8, 16]);
    let on_n0 = || json!({"nodeSelector": {"kubernetes.io/hostname": "n0"}});
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 16}})));
    simulation.at(1, Work::new(timed("running", 8, "1h").spec(on_n0())));
    simulation.at(MINUTE, Work::new(timed("next", 12, "1h")));
    simulation.at(2 * MINUTE, Work::new(timed("behind", 8, "10m").spec(on_n0())));
    simulation.at(HOUR - 10, Step::ChangeLeader(Handover::Flagged));
    assert_has(simulation.run_until(HOUR + 10).told("next"), "after the operator's leader has failed");
}
