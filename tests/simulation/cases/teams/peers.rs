//! What has gone wrong with guarantees in Kueue, KAI and Volcano. Each test cites their trackers.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{gang, guest, in_order, on_node, preemptible, with_priority, with_teams};
use crate::cases::{pod_in, policy};

/// kueue#14543, kueue#3779 and volcano#4947.
#[test]
fn a_victim_does_not_start_again_before_the_pod_that_it_left_for() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    // The victims are older and of higher priority, and they free their GPUs one by one.
    for index in 1..=8 {
        let victim = with_priority(guest(&format!("guest{index}"), 1), 100).grace(2 * MINUTE);
        simulation.at(1, Work::new(victim).stops_in(10 * index).times(1));
    }
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 8)).runs_for(HOUR));
    let outcome = simulation.run_until(DAY);
    assert_eq!((outcome.started("owner"), outcome.evicted().len()), (Some(HOUR + 80), 8));
    for index in 1..=8 {
        assert_eq!(outcome.started(&format!("guest{index}-0-r1")), Some(2 * HOUR + 80));
    }
}

/// The same loop, between two teams that both want more than they own.
#[test]
fn two_teams_do_not_evict_each_other_in_turn() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    simulation.at(1, Work::new(preemptible("physics", "early", 4)).times(4));
    simulation.at(HOUR, Work::new(preemptible("biology", "late", 4)).times(4));
    let outcome = simulation.run_until(DAY);
    let evicted = outcome.evicted();
    assert!(evicted.len() == 2 && evicted.iter().all(|name| name.starts_with("early")), "{evicted:?}");
    let starts = Vec::from_iter((0..4).filter_map(|index| outcome.started(&format!("late-{index}"))));
    assert!(starts.len() == 2 && starts.iter().all(|&at| at <= HOUR + 3), "{starts:?}");
}

/// kueue#5243 and kueue#1309.
#[test]
fn the_gpus_for_one_pod_are_freed_on_one_node() {
    let mut simulation = with_teams(4, &[("physics", 32)]);
    // The eight youngest pods are spread over all nodes.
    in_order(&mut simulation, 1, (0..32).map(|index| on_node(guest(&format!("guest{index}"), 1), index % 4)));
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.started("owner"), Some(HOUR));
    let nodes = Vec::from_iter(outcome.evicted().into_iter().map(|victim| outcome.node(victim)));
    assert_eq!(nodes, [outcome.node("owner"); 8]);
}

/// kueue#10131.
#[test]
fn no_more_are_evicted_than_needed_and_the_lowest_priority_goes_first() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    let guests = [("low-large", 4, 1), ("low-small", 1, 1), ("middle", 2, 5), ("high", 1, 9)];
    in_order(&mut simulation, 1, guests.map(|(name, gpus, rank)| with_priority(guest(name, gpus), rank)));
    simulation.at(HOUR, Work::new(pod_in("physics", "first", 4)));
    assert_eq!(simulation.run_until(2 * HOUR).evicted(), ["low-large"]);
    // The small pod's GPU would not be enough, and beside the next one's it is not needed.
    simulation.at(3 * HOUR, Work::new(pod_in("physics", "second", 2)));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!(outcome.evicted(), ["low-large", "middle"]);
    assert_eq!(["first", "second"].map(|pod| outcome.started(pod)), [Some(HOUR), Some(3 * HOUR)]);
}

/// kueue#7393.
#[test]
fn a_team_that_uses_other_resources_beyond_its_quota_still_reclaims_its_gpus() {
    let mut simulation = with_teams(1, &[]);
    simulation.at(0, Step::apply(build::gpu_node("other-type", 8, "H100")));
    for (team, kind) in [("physics", "gpu:a100"), ("biology", "gpu:h100")] {
        simulation
            .at(0, Step::apply(build::quota(team, json!({"namespaces": [team], "guarantee": {kind: 8}}))));
    }
    let typed = |name, gres| build::pod("physics", name).key(keys::GRES, gres).grace(0);
    simulation.at(1, Work::new(typed("borrows", "gpu:h100:8").key(keys::PREEMPTIBLE, "true")));
    simulation.at(2, Work::new(guest("guest", 8)));
    simulation.at(3, Work::new(build::pod("physics", "cores").asks("cpu", 48)).times(2));
    simulation.at(HOUR, Work::new(typed("owner", "gpu:a100:8")));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["borrows", "cores-0", "cores-1"].map(|pod| outcome.started(pod)), [1, 3, 3].map(Some));
    assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(HOUR), vec!["guest"]));
}

/// KAI#1750.
#[test]
fn teams_that_are_protected_do_not_make_reclaim_give_up() {
    let mut simulation = with_teams(4, &[("physics", 16), ("biology", 8), ("geology", 8)]);
    simulation.at(0, policy("young", json!({"minRuntime": "10m"})));
    simulation.at(1, Work::new(guest("old", 8)));
    let cheaper = [pod_in("biology", "firm", 8), preemptible("geology", "covered", 8), guest("young", 8)];
    in_order(&mut simulation, HOUR - MINUTE, cheaper);
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(HOUR), vec!["old"]));
}

/// volcano#4679, volcano#4817 and volcano#569.
#[test]
fn a_full_cluster_with_a_long_queue_does_not_keep_a_gang_from_reclaiming() {
    let mut simulation = with_teams(2, &[("physics", 16)]);
    simulation.at(1, Work::new(with_priority(guest("running", 8), 100)).times(2));
    for index in 1..=300 {
        let waiting = guest(&format!("waiting{index}"), 1).asks("memory", format!("{index}Mi"));
        simulation.at(2, Work::new(with_priority(waiting, 100)));
    }
    simulation.at(HOUR, gang(pod_in("physics", "train", 8), 2));
    let outcome = simulation.run_until(HOUR + MINUTE);
    assert_eq!(["train-0", "train-1"].map(|pod| outcome.started(pod)), [Some(HOUR); 2]);
    assert_eq!(outcome.evicted(), ["running-0", "running-1"]);
}

/// volcano#4535.
#[test]
fn a_borrowing_gang_is_reclaimed_whole() {
    // Half of the gang would fit its team's guarantee, but a workload is covered whole or not at all.
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    simulation.at(1, gang(preemptible("biology", "train", 8), 2));
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 1)).runs_for(HOUR));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(HOUR), vec!["train-0", "train-1"]));
    assert_eq!(["train-0-r1", "train-1-r1"].map(|pod| outcome.started(pod)), [Some(2 * HOUR); 2]);
}

/// kueue#9876, kueue#9596, kueue#8522 and KAI#136.
#[test]
fn a_pod_has_its_minimum_runtime_before_a_reclaim_or_a_priority_evicts_it() {
    for newcomer in [pod_in("physics", "new", 8), with_priority(guest("new", 8), 10)] {
        let mut simulation = with_teams(1, &[("physics", 8)]);
        simulation.at(0, policy("young", json!({"minRuntime": "10m"})));
        simulation.at(1, Work::new(guest("young", 8)));
        simulation.at(MINUTE, Work::new(newcomer));
        let outcome = simulation.run_until(HOUR);
        assert_eq!(outcome.pods["young"].evicted.as_ref().map(|eviction| eviction.at), Some(1 + 10 * MINUTE));
        assert_eq!(outcome.started("new"), Some(1 + 10 * MINUTE));
    }
}
