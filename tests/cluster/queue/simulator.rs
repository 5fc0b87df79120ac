//! The simulator is true to the control plane: a script gives the same starts on both.

use gres_operator::api::keys;
use gres_operator::parse::time::{MINUTE, Seconds};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::{Step, Volume, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::json;

use super::on_node;
use super::player::{Script, Starts, play};
use crate::harness::{gpu_nodes, with_volume};

/// How far a real start may be from the simulated one. Real writes take time, and other tests share the machine.
const TOLERANCE: Seconds = 4;

fn simulate(script: &Script) -> Starts {
    let mut simulation = Simulation::new(default_settings(), now());
    for (second, step) in script {
        simulation.at(*second, step.clone());
    }
    let outcome = simulation.run_until(MINUTE);
    assert!(outcome.refused.is_empty(), "{:?}", outcome.refused);
    outcome.pods.keys().filter_map(|name| Some((name.to_string(), outcome.started(name)?))).collect()
}

/// Plays the steps on nodes with so many GPUs.
async fn both_give(gpus: &[i64], steps: Script, expected: &[(&str, Seconds)]) {
    let nodes = gpu_nodes(gpus).into_iter().map(|node| (0, Step::apply(node)));
    let script = nodes.chain(steps).collect();
    let simulated = simulate(&script);
    assert_eq!(simulated, expected.iter().map(|&(name, start)| (name.to_owned(), start)).collect());

    let real = play(&script, simulated.len(), MINUTE).await;
    let both = format!("simulated: {simulated:?}\n     real: {real:?}");
    println!("{both}");
    assert!(real.keys().eq(simulated.keys()), "other pods started\n{both}");
    for (name, start) in &simulated {
        assert!((real[name] - start).abs() <= TOLERANCE, "{name} started at another time\n{both}");
        for (later, _) in simulated.iter().filter(|(_, other)| start < *other) {
            assert!(real[name] <= real[later], "{later} started before {name}\n{both}");
        }
    }
}

fn pod(name: &str, gpus: i64) -> Object {
    build::pod("lab", name).gpus(gpus).grace(0)
}

/// It runs until its time limit.
fn limited(name: &str, gpus: i64, limit: &str) -> Work {
    Work::new(pod(name, gpus).key(keys::TIME, limit))
}

#[tokio::test]
async fn a_short_pod_backfills_under_a_plan_and_a_long_one_waits() {
    let steps = vec![
        (1, limited("first", 4, "22s").into()),
        (4, limited("large", 8, "6s").into()),
        (7, limited("long", 1, "1h").into()),
        (9, limited("short", 4, "5s").into()),
    ];
    both_give(&[8], steps, &[("first", 1), ("short", 9), ("large", 23), ("long", 29)]).await;
}

#[tokio::test]
async fn a_gangs_failed_pod_is_replaced_in_its_room_after_the_jobs_back_off() {
    let member = pod("train", 8).key(keys::GANG_SIZE, "2");
    let steps = vec![
        (1, Work::new(member).runs_for(26).times(2).into()),
        (6, Work::new(pod("stranger", 1)).by("bob").into()),
        (8, Step::FailPod("train-1".into())),
    ];
    both_give(&[8, 8], steps, &[("train-0", 1), ("train-1", 1), ("train-1-r1", 18), ("stranger", 27)]).await;
}

#[tokio::test]
async fn a_user_at_the_cap_waits_for_their_own_pod_and_leaves_the_idle_node_to_another() {
    let limits = json!({"per": "User", "grpTres": {"gpu": 4}});
    let steps = vec![
        (0, Step::apply(build::policy("cap", json!({"pods": {"namespaces": ["lab"], "limits": limits}})))),
        (1, limited("alice-1", 4, "14s").into()),
        (4, limited("alice-2", 4, "1h").into()),
        (7, limited("bob-1", 4, "15s").by("bob").into()),
        (10, limited("bob-2", 4, "1h").by("bob").into()),
    ];
    both_give(&[4, 4], steps, &[("alice-1", 1), ("bob-1", 7), ("alice-2", 15), ("bob-2", 22)]).await;
}

#[tokio::test]
async fn an_urgent_pod_starts_when_its_victim_has_stopped_and_before_an_older_pod() {
    let urgent = pod("urgent", 8).spec(json!({"priorityClassName": "high", "priority": 100}));
    let steps = vec![
        (1, Work::new(pod("victim", 8).grace(30)).stops_in(6).into()),
        (4, Work::new(pod("older", 8)).into()),
        (7, Work::new(urgent).runs_for(6).into()),
    ];
    both_give(&[8], steps, &[("victim", 1), ("urgent", 13), ("older", 19)]).await;
}

#[tokio::test]
async fn pods_wait_for_a_local_or_a_missing_volume_and_a_later_pod_passes_them() {
    let volume = |claim: &str, node: &str| {
        Step::AddVolume(Volume { namespace: "lab".into(), claim: claim.into(), node: Some(node.into()) })
    };
    let steps = vec![
        (0, volume("near", "n1")),
        (1, Work::new(on_node(pod("blocker", 8), "n1")).runs_for(14).into()),
        (4, Work::new(with_volume(pod("local", 8), "near")).into()),
        (5, Work::new(with_volume(pod("missing", 8), "late")).into()),
        (8, Work::new(pod("plain", 8)).runs_for(9).into()),
        (23, volume("late", "n2")),
    ];
    both_give(&[8, 8], steps, &[("blocker", 1), ("plain", 8), ("local", 15), ("missing", 23)]).await;
}
