//! Users: whose a pod is, their limits, and their usage.

mod borrowed;
mod history;
mod limits;
mod sums;
mod top_ups;

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use crate::world::World;

fn limited(limits: Value) -> World {
    let mut world = World::with_gpus(&[64]);
    world.policy("b", json!({"pods": {"namespaceSelector": {}, "limits": limits}}));
    world.wait(0);
    world
}

/// Starts a pod on `n1`. If it may not start, it is deleted.
fn run(world: &mut World, user: &str, pod: Object) -> Result<(), String> {
    let pod = world.create_as(user, &pod)?;
    let placement =
        world.fit(&pod, "n1").inspect_err(|_| world.remove(pod.0["metadata"]["name"].as_str().unwrap()))?;
    world.bind(pod, "n1", &placement);
    Ok(())
}

fn timed(namespace: &str, name: &str, gpus: i64, minutes: i64) -> Object {
    build::pod(namespace, name).gpus(gpus).grace(0).key(keys::TIME, &minutes.to_string())
}
