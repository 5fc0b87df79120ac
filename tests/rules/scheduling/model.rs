//! Books, edits, deletes and places at random, beside a model that checks every minute of every
//! node and shares no arithmetic with the rules.

use std::collections::BTreeMap;

use gres_operator::parse::time::MINUTE;
use gres_operator::sandbox::build::{self, gpu_node};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::world::{World, at};

const NODES: [(&str, &str); 3] = [("n0", "A100"), ("n1", "A100"), ("n2", "T4")];
/// GPUs and cores of each node.
const CAPACITY: [i64; 2] = [4, 64];
const CORES_PER_GPU: i64 = 16;
/// Pods without a GPU leave so many cores for each GPU of the last node.
const HEADROOM_PER_GPU: i64 = 6;
/// Past every start, and an hour more for the series to meet.
const HORIZON: i64 = 300;

#[derive(Clone, Copy, Debug)]
struct Times {
    start: i64,
    length: i64,
    hourly: bool,
}

impl Times {
    /// The end of the occurrence that covers this minute.
    fn end_of(&self, minute: i64) -> Option<i64> {
        let into = if self.hourly { (minute - self.start).rem_euclid(60) } else { minute - self.start };
        (minute >= self.start && into < self.length).then_some(minute - into + self.length)
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Books, or edits if the name is taken.
    PolicyUsage {
        name: usize,
        times: Times,
        gpus: i64,
        nodes: Option<usize>,
    },
    Delete(usize),
    Place {
        node: usize,
        size: [i64; 2],
        limit: Option<i64>,
        inside: Option<usize>,
        exclusive: bool,
    },
    Finish(usize),
    Wait(i64),
}

fn step() -> impl Strategy<Value = Step> {
    let times = (0..90i64, 1..55i64, prop::bool::weighted(0.3)).prop_map(|(start, length, hourly)| Times {
        start: start / 15 * start / 6,
        length,
        hourly,
    });
    prop_oneof![
        4 => (0..5usize, times, 1..7i64, prop::option::weighted(0.3, 1..3usize))
            .prop_map(|(name, times, gpus, nodes)| Step::PolicyUsage { name, times, gpus, nodes }),
        1 => (0..5usize).prop_map(Step::Delete),
        8 => (0..3usize, 0..3i64, 0..30i64, prop::option::weighted(0.7, 1..60i64), prop::option::of(0..5usize), prop::bool::weighted(0.15))
            .prop_map(|(node, gpus, cores, limit, inside, exclusive)| Step::Place { node, size: [gpus, cores], limit, inside, exclusive }),
        1 => (0..40usize).prop_map(Step::Finish),
        2 => (1..25i64).prop_map(Step::Wait),
    ]
}

#[derive(Clone, Debug)]
struct Held {
    times: Times,
    /// GPUs on each node.
    gpus: [i64; 3],
}

#[derive(Clone, Debug)]
struct Running {
    node: usize,
    size: [i64; 2],
    until: i64,
    inside: Option<usize>,
    exclusive: bool,
}

#[derive(Clone, Default)]
struct Model {
    now: i64,
    holds: BTreeMap<usize, Held>,
    pods: BTreeMap<usize, Running>,
}

impl Model {
    fn taken(&self, node: usize, resource: usize, minute: i64) -> i64 {
        let sum = |inside: Option<usize>| -> i64 {
            let here = self
                .pods
                .values()
                .filter(|pod| pod.node == node && pod.until > minute && pod.inside == inside);
            here.map(|pod| pod.size[resource]).sum()
        };
        let held = |hold: &Held| {
            hold.times.end_of(minute).map_or(0, |_| hold.gpus[node] * [1, CORES_PER_GPU][resource])
        };
        sum(None) + self.holds.iter().map(|(name, hold)| held(hold).max(sum(Some(*name)))).sum::<i64>()
    }

    fn present(&self, node: usize, minute: i64) -> impl Iterator<Item = &Running> {
        self.pods.values().filter(move |pod| pod.node == node && pod.until > minute)
    }

    fn active(&self, node: usize, minute: i64) -> impl Iterator<Item = (usize, i64)> {
        self.holds
            .iter()
            .filter(move |(_, hold)| hold.gpus[node] > 0 && hold.times.end_of(minute).is_some())
            .map(move |(name, hold)| (*name, hold.gpus[node]))
    }

    fn is_sound(&self, node: usize) -> bool {
        (self.now..self.now + HORIZON).all(|minute| {
            let is_alone = |pod: &Running| {
                self.present(node, minute).count() == 1
                    && self.active(node, minute).all(|(name, _)| pod.inside == Some(name))
            };
            (0..2).all(|resource| self.taken(node, resource, minute) <= CAPACITY[resource])
                && self.present(node, minute).filter(|pod| pod.exclusive).all(is_alone)
        })
    }

    /// The cores that pods without a GPU, the holds and the headroom of unreserved GPUs take.
    fn beside_headroom(&self, node: usize, minute: i64) -> i64 {
        let cores = |inside| -> i64 {
            self.present(node, minute)
                .filter(|pod| pod.size[0] == 0 && pod.inside == inside)
                .map(|pod| pod.size[1])
                .sum()
        };
        let holds = self
            .active(node, minute)
            .map(|(name, gpus)| (gpus * CORES_PER_GPU).max(cores(Some(name))) - gpus * HEADROOM_PER_GPU);
        cores(None) + holds.sum::<i64>() + CAPACITY[0] * HEADROOM_PER_GPU
    }

    /// How many more GPUs, with their cores, each node could hold at these times.
    fn room(&self, times: Times) -> [i64; 3] {
        [0, 1, 2].map(|node| {
            let minutes = (self.now..self.now + HORIZON).filter(|&minute| times.end_of(minute).is_some());
            let free = |minute| {
                (CAPACITY[0] - self.taken(node, 0, minute))
                    .min((CAPACITY[1] - self.taken(node, 1, minute)) / CORES_PER_GPU)
            };
            minutes
                .map(
                    |minute| {
                        if self.present(node, minute).any(|pod| pod.exclusive) { 0 } else { free(minute) }
                    },
                )
                .min()
                .unwrap_or(0)
        })
    }
}

fn finish(world: &mut World, model: &mut Model, is_over: impl Fn(usize, &Running) -> bool) {
    for (index, _) in model.pods.extract_if(.., |index, pod| is_over(*index, pod)) {
        world.remove(&format!("p{index}"));
    }
}

fn book(
    world: &mut World,
    model: &mut Model,
    name: usize,
    mut times: Times,
    gpus: i64,
    nodes: Option<usize>,
) -> Result<(), TestCaseError> {
    // What becomes of running owners under an edit is tested by example.
    finish(world, model, |_, pod| pod.inside == Some(name));
    times.start += model.now;
    let mut spec = json!({"startTime": at(times.start * MINUTE), "duration": times.length, "repeat": times.hourly.then_some("Hourly")});
    // The model's holds stay on their nodes.
    spec["flags"] = json!(["StaticAlloc"]);
    let each = gpus.min(CAPACITY[0]);
    match nodes {
        Some(count) => {
            json_patch::merge(&mut spec, &json!({"tresPerNode": {"gpu": each}, "nodeCount": count}))
        }
        None => spec["tres"] = json!({"gpu": gpus}),
    }
    let mut others = model.clone();
    others.holds.remove(&name);
    let room = others.room(times);
    let fits = [&room[..2], &room[2..]].iter().any(|of_type| match nodes {
        Some(count) => of_type.iter().filter(|&&free| free >= each).count() >= count,
        None => of_type.iter().sum::<i64>() >= gpus,
    });
    let result = world.book(&format!("r{name}"), spec);
    prop_assert_eq!(result.is_ok(), fits, "{:?} with room {:?}", result, room);
    if fits {
        let assignment = world.assignment(&format!("r{name}"));
        let held = NODES.map(|(node, _)| {
            assignment.allocation_on(node).map_or(0, |allocation| allocation.amounts.get("nvidia.com/gpu"))
        });
        prop_assert_eq!(held.iter().sum::<i64>(), nodes.map_or(gpus, |count| each * count as i64));
        model.holds.insert(name, Held { times, gpus: held });
    }
    Ok(())
}

fn place(
    world: &mut World,
    model: &mut Model,
    index: usize,
    mut pod: Running,
    limit: Option<i64>,
) -> Result<(), TestCaseError> {
    let mut object =
        build::pod("lab", &format!("p{index}")).gpus(pod.size[0]).asks("cpu", pod.size[1]).grace(0);
    if pod.exclusive {
        (object, pod.size[0]) = (object.key("gres.dev/exclusive", "true"), CAPACITY[0]);
    }
    if let Some(limit) = limit {
        (object, pod.until) = (object.key("gres.dev/time", &limit.to_string()), model.now + limit);
    }
    let mut is_allowed = true;
    if let Some(name) = pod.inside {
        object = object.inside(&format!("r{name}"));
        let hold = model.holds.get(&name).filter(|hold| hold.gpus[pod.node] > 0);
        let end = hold.and_then(|hold| hold.times.end_of(model.now));
        let fellows: i64 = model
            .pods
            .values()
            .filter(|other| other.node == pod.node && other.inside == pod.inside)
            .map(|other| other.size[0])
            .sum();
        is_allowed = end.is_some() && hold.is_some_and(|hold| fellows + pod.size[0] <= hold.gpus[pod.node]);
        pod.until = pod.until.min(end.unwrap_or(0));
    }
    let here = || model.pods.values().filter(|other| other.node == pod.node);
    // Free room on a node with no hold is for the scheduler to judge.
    if (0..2).any(|resource| {
        here().map(|other| other.size[resource]).sum::<i64>() + pod.size[resource] > CAPACITY[resource]
    }) {
        return Ok(());
    }
    let mut with_pod = model.clone();
    with_pod.pods.insert(index, pod.clone());
    let takes_headroom = |minute| {
        let after = with_pod.beside_headroom(pod.node, minute);
        after > CAPACITY[1] && after > model.beside_headroom(pod.node, minute)
    };
    is_allowed &= pod.node != 2 || !(model.now..pod.until.min(model.now + HORIZON)).any(takes_headroom);
    let result = world.run(object, NODES[pod.node].0);
    prop_assert_eq!(result.is_ok(), is_allowed && with_pod.is_sound(pod.node), "{:?}", result);
    if result.is_ok() {
        *model = with_pod;
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 150, failure_persistence: None, ..Default::default() })]

    #[test]
    fn nothing_is_oversubscribed_and_nothing_that_fits_is_refused(steps in prop::collection::vec(step(), 1..40)) {
        let mut world = World::new(NODES.map(|(name, product)| gpu_node(name, CAPACITY[0], product)));
        let headroom = json!({"selector": {"matchLabels": {"nvidia.com/gpu.product": "T4"}}, "headroom": {"perGpu": {"cpu": HEADROOM_PER_GPU}}});
        world.policy("headroom", json!({"nodes": headroom}));
        let mut model = Model::default();
        for (index, step) in steps.into_iter().enumerate() {
            match step {
                Step::PolicyUsage { name, times, gpus, nodes } => book(&mut world, &mut model, name, times, gpus, nodes)?,
                Step::Delete(name) => {
                    finish(&mut world, &mut model, |_, pod| pod.inside == Some(name));
                    model.holds.remove(&name);
                    world.cache.remove_reservation(&format!("r{name}").into());
                }
                Step::Place { node, size, limit, inside, exclusive } => {
                    place(&mut world, &mut model, index, Running { node, size, until: i64::MAX, inside, exclusive }, limit)?;
                }
                Step::Finish(which) => finish(&mut world, &mut model, |index, _| index == which),
                Step::Wait(minutes) => {
                    model.now += minutes;
                    world.skip(minutes * MINUTE);
                    let now = model.now;
                    finish(&mut world, &mut model, |_, pod| pod.until <= now);
                    // The rules must be right whether or not the timer has fired.
                    if minutes % 2 == 0 {
                        world.cache.advance();
                    }
                }
            }
            prop_assert!((0..NODES.len()).all(|node| model.is_sound(node)));
        }
    }
}
