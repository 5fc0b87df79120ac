//! Teams own GPUs, lend what is idle, and get it back.

mod borrowing;
mod peers;
mod priority;
mod reservations;
mod tree;
mod victims;

use gres_operator::api::keys;
use gres_operator::parse::time::Seconds;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{in_gang, pod_in, with_nodes};

/// The quota of a team that has the namespace of its name.
fn quota(team: &str, gpus: i64) -> Object {
    Object(build::quota(team, json!({"namespaces": [team], "guarantee": {"gpu": gpus}})))
}

/// A cluster with so many nodes of 8 GPUs, and these teams with their guarantees.
fn with_teams(nodes: usize, teams: &[(&str, i64)]) -> Simulation {
    let mut simulation = with_nodes(&vec![8; nodes]);
    for &(team, gpus) in teams {
        simulation.at(0, Step::apply(quota(team, gpus)));
    }
    simulation
}

fn preemptible(namespace: &str, name: &str, gpus: i64) -> Object {
    pod_in(namespace, name, gpus).key(keys::PREEMPTIBLE, "true")
}

/// A preemptible pod of a namespace that is in no team.
fn guest(name: &str, gpus: i64) -> Object {
    preemptible("guests", name, gpus)
}

fn with_priority(pod: Object, priority: i32) -> Object {
    pod.spec(json!({"priority": priority}))
}

fn on_node(pod: Object, node: usize) -> Object {
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": format!("n{node}")}}))
}

/// Submits a Job whose pods are one gang.
fn gang(pod: Object, size: usize) -> Step {
    let name = Work::new(pod.clone()).name();
    Work::new(in_gang(pod, &name, size)).times(size).into()
}

/// Submits pods one after the other, a second apart.
fn in_order(simulation: &mut Simulation, from: Seconds, pods: impl IntoIterator<Item = Object>) {
    for (pod, at) in pods.into_iter().zip(from..) {
        simulation.at(at, Work::new(pod));
    }
}
