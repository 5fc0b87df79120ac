//! Gangs and reservations keep to few racks, or to one.

mod bad_input;
mod by_default;
mod peers;
mod required;
mod reservations;

use std::collections::BTreeMap;

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::outcome::Outcome;
use gres_operator::simulation::script::{Job, Step, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::json;

use super::{pod, pod_in};
use crate::START;

const CLIQUE: &str = "nvidia.com/gpu.clique";

/// The node `r2-3` is number 3 in the rack `r2`. It has 8 GPUs.
fn node(name: &str) -> Object {
    build::gpu_node(name, 8, "A100").label(CLIQUE, rack_of(name))
}

fn rack_of(node: &str) -> &str {
    node.rsplit_once('-').unwrap().0
}

/// A cluster whose racks `r0`, `r1` and so on have so many nodes.
fn with_racks(sizes: &[usize]) -> Simulation {
    let mut simulation = Simulation::new(default_settings(), START);
    for (rack, &size) in sizes.iter().enumerate() {
        for number in 0..size {
            simulation.at(0, Step::apply(node(&format!("r{rack}-{number}"))));
        }
    }
    simulation
}

/// A pod that takes this whole node. It has the node's name after `on-`.
fn filler(node: &str) -> Object {
    on(pod_in("other", &format!("on-{node}"), 8), node)
}

fn on(pod: Object, node: &str) -> Object {
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

/// Fills these nodes at second 1, with pods that `change` has had its way with.
fn fill(simulation: &mut Simulation, nodes: &str, change: impl Fn(Object) -> Object) {
    for node in nodes.split(' ') {
        simulation.at(1, Work::new(change(filler(node))));
    }
}

fn for_time(limit: &str) -> impl Fn(Object) -> Object {
    move |pod| pod.key(keys::TIME, limit)
}

fn preemptible(pod: Object) -> Object {
    pod.key(keys::PREEMPTIBLE, "true")
}

/// A pod that takes a whole node, with this value of `gres.dev/topology`.
fn within(name: &str, topology: &str) -> Object {
    pod(name, 8).key(keys::TOPOLOGY, topology)
}

fn gang(pod: Object, size: usize) -> Job {
    Work::new(pod.key(keys::GANG_SIZE, &size.to_string())).times(size)
}

/// The rack of each of a gang's pods, by index. A pod that has not started has none.
fn racks<'a>(outcome: &'a Outcome, gang: &str, size: usize) -> Vec<&'a str> {
    (0..size).filter_map(|index| outcome.node(&format!("{gang}-{index}"))).map(rack_of).collect()
}

/// How many of a gang's pods each rack has, the most first.
fn spread(outcome: &Outcome, gang: &str, size: usize) -> Vec<usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    for rack in racks(outcome, gang, size) {
        *counts.entry(rack).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_by(|a, b| b.cmp(a));
    counts
}
