//! Small scenarios in which two features meet, each with the right outcome spelled out.

mod answers;
mod changes;
mod floating;
mod gangs;
mod host_ports;
mod kept_room;
mod many;
mod requeue;
mod teams;
mod topology;
mod unseen;

use gres_operator::api::keys;
use gres_operator::parse::time::{self, HOUR};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::Step;
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::{Value, json};

use crate::START;

/// A cluster whose nodes `n0`, `n1` and so on have these GPUs.
pub fn with_nodes(gpus: &[i64]) -> Simulation {
    let mut simulation = Simulation::new(default_settings(), START);
    for (index, &gpus) in gpus.iter().enumerate() {
        simulation.at(0, Step::apply(build::gpu_node(&format!("n{index}"), gpus, "A100")));
    }
    simulation
}

/// The same with GPUs that DRA serves. A pod of `lab` claims two of them with the template `gpus-2`.
fn with_dra_nodes(gpus: &[i64]) -> Simulation {
    let mut simulation = Simulation::new(default_settings(), START);
    simulation.at(0, Step::apply(build::gpu_class()));
    simulation.at(0, Step::apply(build::claim_template("lab", "gpus-2", build::gpu_request(2))));
    for (index, &gpus) in gpus.iter().enumerate() {
        let name = format!("n{index}");
        simulation.at(0, Step::apply(build::node(&name)));
        simulation.at(0, Step::apply(build::gpu_slice(&name, 0..gpus, "A100")));
    }
    simulation
}

/// A reservation for `lab` that starts after an hour.
fn reserve_later(gpus: i64, flag: &str) -> Step {
    let start = time::show(START + HOUR);
    let spec = json!({"tres": {"gpu": gpus}, "startTime": start, "duration": "5h", "flags": [flag]});
    Step::apply(Object(build::reservation("later", spec)).spec(json!({"access": {"namespaces": ["lab"]}})))
}

/// A pod of the namespace `lab`, with no grace period.
pub fn pod(name: &str, gpus: i64) -> Object {
    pod_in("lab", name, gpus)
}

fn pod_in(namespace: &str, name: &str, gpus: i64) -> Object {
    build::pod(namespace, name).gpus(gpus).grace(0)
}

fn timed(name: &str, gpus: i64, limit: &str) -> Object {
    pod(name, gpus).key(keys::TIME, limit)
}

fn in_gang(pod: Object, gang: &str, size: usize) -> Object {
    pod.key(keys::GANG, gang).key(keys::GANG_SIZE, &size.to_string())
}

/// A policy with these rules for all pods.
fn policy(name: &str, rules: Value) -> Step {
    let for_all = Object(build::policy(name, json!({"pods": {"namespaceSelector": {}}})));
    Step::apply(for_all.spec(json!({"pods": rules})))
}

fn limits(name: &str, limits: Value) -> Step {
    policy(name, json!({"limits": limits}))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
