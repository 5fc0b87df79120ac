//! The models around the cache do what their real counterparts do.

use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Handover, Replaces, Step, Volume, Work};

use serde_json::json;

use crate::cases::{pod, with_nodes};
use crate::day::with_volume;

#[test]
fn a_pod_is_planned_for_a_time_limit_and_starts_when_the_room_comes_free() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(pod("first", 8).key("gres.dev/time", "1h")).runs_for(30 * MINUTE));
    simulation.at(2, Work::new(pod("second", 8)));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.planned("second").unwrap().at, HOUR + 1);
    assert_eq!(outcome.started("second"), Some(30 * MINUTE + 1));
    assert!(outcome.seconds_played < 50, "{} seconds were played", outcome.seconds_played);
}

#[test]
fn a_pod_waits_for_its_volume_and_then_goes_to_its_node() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(with_volume(pod("p", 1), "x")));
    assert!(
        simulation.run_until(99).pods["p"].told[0].text.contains("persistentvolumeclaim \"x\" not found")
    );
    simulation.at(
        100,
        Step::AddVolume(Volume { namespace: "lab".into(), claim: "x".into(), node: Some("n1".into()) }),
    );
    assert_eq!(simulation.run_until(102).node("p"), Some("n1"));
}

#[test]
fn a_job_replaces_a_failed_pod_after_a_back_off_that_doubles() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(pod("job", 1)).times(1));
    simulation.at(100, Step::FailPod("job-0".into()));
    simulation.at(200, Step::FailPod("job-0-r1".into()));
    let outcome = simulation.run_until(300);
    assert_eq!(outcome.started("job-0-r1"), Some(110));
    assert_eq!(outcome.started("job-0-r2"), Some(220));
}

#[test]
fn a_pod_on_a_dead_node_is_replaced_only_by_a_job_that_replaces_terminating_pods() {
    for (replaces, start) in [(Replaces::Terminating, Some(410)), (Replaces::Failed, None)] {
        let mut simulation = with_nodes(&[8]);
        simulation.at(1, Work::new(pod("job", 8)).times(1).replaces(replaces));
        simulation.at(50, Step::apply(build::gpu_node("spare", 8, "A100")));
        simulation.at(100, Step::BreakNode("n0".into()));
        assert_eq!(simulation.run_until(HOUR).started("job-0-r1"), start);
    }
}

#[test]
fn a_new_leader_knows_what_was_spent_and_holds_back_if_the_lease_is_flagged() {
    let mut simulation = with_nodes(&[8]);
    let limits = json!({"grpTresMins": {"gpu": 100}, "whenSpent": "LetFinish"});
    simulation.at(
        0,
        Step::apply(build::policy("grant", json!({"pods": {"namespaces": ["lab"], "limits": limits}}))),
    );
    simulation.at(1, Work::new(pod("first", 1)).runs_for(HOUR));
    simulation.at(HOUR + 2, Step::DeletePod("first".into()));
    simulation.at(2 * HOUR, Step::ChangeLeader(Handover::Flagged));
    simulation.at(2 * HOUR + 1, Work::new(pod("short", 1).key("gres.dev/time", "10m")));
    simulation.at(2 * HOUR + 2, Work::new(pod("long", 1).key("gres.dev/time", "1h")));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!(outcome.started("short"), Some(2 * HOUR + 35));
    assert!(outcome.told("long").starts_with("QOSGrpGRESMinutes"), "{}", outcome.told("long"));
}

#[test]
fn gpus_that_dra_serves_go_to_claims_and_to_requests() {
    let mut simulation = with_nodes(&[]);
    for object in [
        build::node("d"),
        build::gpu_slice("d", 0..4, "A100"),
        build::gpu_class(),
        build::claim_template("lab", "two", build::gpu_request(2)),
    ] {
        simulation.at(0, Step::apply(object));
    }
    simulation.at(1, Work::new(build::pod("lab", "claims").claims_like("two")).runs_for(100));
    simulation.at(2, Work::new(pod("requests", 2)));
    simulation.at(3, Work::new(pod("third", 2)));
    assert!(simulation.run_until(50).pods["third"].told[0].text.contains("cannot allocate all claims"));
    let outcome = simulation.run_until(200);
    assert_eq!(
        ["claims", "requests", "third"].map(|pod| outcome.started(pod)),
        [Some(1), Some(2), Some(101)]
    );
}

#[test]
fn a_listing_profile_sends_the_extender_the_nodes_that_are_full() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(pod("first", 8)));
    let volume = Volume { namespace: "lab".into(), claim: "x".into(), node: None };
    simulation.at(0, Step::AddVolume(volume));
    simulation.at(2, Work::new(with_volume(pod("listed", 8), "x")));
    let outcome = simulation.run_until(2);
    assert!(outcome.told("listed").contains("Resources: "), "{}", outcome.told("listed"));
}
