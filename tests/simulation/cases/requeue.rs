//! Our evictions fail no Job, and it waits again at once with its age.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE, Seconds};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::{Handover, Job, Replaces, Step, Work};
use serde_json::json;

use super::{in_gang, pod, timed, with_nodes};

/// A Job that fails with its first counted failure.
fn fragile(pod: Object) -> Job {
    Work::new(pod).times(1).backoff_limit(0)
}

fn urgent(name: &str, runs_for: Seconds) -> Work {
    Work::new(pod(name, 8).spec(json!({"priority": 10}))).runs_for(runs_for)
}

#[test]
fn a_job_keeps_its_age_through_several_evictions_and_leaders() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, fragile(pod("job", 8)));
    simulation.at(2, Work::new(pod("younger", 8)));
    for round in 1..=3 {
        simulation.at(round * HOUR, urgent(&format!("urgent{round}"), MINUTE));
        simulation.at(round * HOUR + 30, Step::ChangeLeader(Handover::Clean));
    }
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!(outcome.evicted(), ["job-0", "job-0-r1", "job-0-r2"]);
    for round in 1..=3 {
        let replacement = format!("job-0-r{round}");
        assert_eq!(outcome.pods[replacement.as_str()].created, round * HOUR);
        assert_eq!(outcome.started(&replacement), Some(round * HOUR + MINUTE));
    }
    assert_eq!(outcome.started("younger"), None);
}

#[test]
fn a_replacement_that_is_made_after_the_grace_period_gets_its_age_from_a_new_leader() {
    let mut simulation = with_nodes(&[8]);
    let slow = Work::new(pod("job", 8).grace(5 * MINUTE)).stops_in(5 * MINUTE);
    simulation.at(1, slow.times(1).backoff_limit(0).replaces(Replaces::Failed));
    simulation.at(2, Work::new(pod("younger", 8)));
    simulation.at(HOUR, urgent("urgent", MINUTE));
    simulation.at(HOUR + MINUTE, Step::ChangeLeader(Handover::Clean));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.pods["job-0-r1"].created, HOUR + 5 * MINUTE);
    assert_eq!(outcome.started("job-0-r1"), Some(HOUR + 6 * MINUTE));
    assert_eq!(outcome.started("younger"), None);
}

#[test]
fn the_age_is_not_kept_for_a_failure_long_after_the_eviction() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(pod("job", 8)).times(1));
    simulation.at(10, urgent("urgent", MINUTE));
    simulation.at(HOUR, Step::FailPod("job-0-r1".into()));
    simulation.at(HOUR + 1, Work::new(pod("brief", 8)).runs_for(MINUTE));
    simulation.at(HOUR + 2, Work::new(pod("younger", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.started("younger"), Some(HOUR + 1 + MINUTE));
    assert_eq!(outcome.started("job-0-r2"), None);
}

#[test]
fn a_gang_starts_again_whole_behind_an_older_pod_and_ahead_of_a_younger_one() {
    let on_n2 = json!({"nodeSelector": {"kubernetes.io/hostname": "n2"}});
    let mut simulation = with_nodes(&[8, 8]);
    // The older pod's node comes only as the gang is evicted.
    simulation.at(1, Work::new(timed("older", 8, "20m").spec(on_n2)).runs_for(10 * MINUTE));
    let member = Work::new(in_gang(pod("train", 8).grace(3), "train", 2)).stops_in(3);
    simulation.at(2, member.times(2).backoff_limit(0));
    simulation.at(3, Work::new(pod("younger", 8)));
    // The time limits give the gang a plan, which keeps the idle node from the younger pod.
    simulation.at(HOUR, Work::new(timed("urgent", 8, "1h").spec(json!({"priority": 10}))));
    simulation.at(HOUR + 5, Step::apply(build::gpu_node("n2", 8, "A100")));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!(outcome.evicted(), ["train-0", "train-1"]);
    assert_eq!(outcome.started("older"), Some(HOUR + 5));
    for replacement in ["train-0-r1", "train-1-r1"] {
        assert!(outcome.pods[replacement].created <= HOUR + 1);
        assert_eq!(outcome.started(replacement), Some(HOUR + 5 + 10 * MINUTE));
    }
    assert_eq!(outcome.started("younger"), Some(2 * HOUR + 3));
}

#[test]
fn a_new_run_starts_while_the_old_one_terminates_and_a_new_leader_lets_it_be() {
    let mut simulation = with_nodes(&[8, 8]);
    let slow = Work::new(in_gang(pod("train", 8).grace(5 * MINUTE), "train", 2)).stops_in(5 * MINUTE);
    simulation.at(1, slow.times(2).backoff_limit(0));
    simulation.at(HOUR, urgent("urgent", HOUR));
    for name in ["n2", "n3", "n4"] {
        simulation.at(HOUR + 5, Step::apply(build::gpu_node(name, 8, "A100")));
    }
    simulation.at(HOUR + MINUTE, Step::ChangeLeader(Handover::Clean));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!(outcome.evicted(), ["train-0", "train-1"]);
    assert_eq!(["train-0-r1", "train-1-r1"].map(|pod| outcome.started(pod)), [Some(HOUR + 5); 2]);
}

#[test]
fn a_job_that_opts_out_fails() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, fragile(pod("job", 8).key(keys::REQUEUE, "false")));
    simulation.at(10, urgent("urgent", MINUTE));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.evicted(), ["job-0"]);
    assert!(!outcome.pods.contains_key("job-0-r1"));
}
