//! How fast a gang of 512 is placed, planned or given victims among 5,000 nodes, and a reservation booked, in process.

use anyhow::{Context, anyhow, ensure};
use gres_operator::api::keys;
use gres_operator::cache::Cache;
use gres_operator::model::labels::Labels;
use gres_operator::model::reservation::Reservation;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::reservation::booking;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::{default_settings, offline};
use serde_json::{Value, from_value, json};

use super::leader::{Leader, NOW, add_running};
use super::member;
use crate::rounds::summary;

const NODES: usize = 5000;
const GANG: usize = 512;
const NODES_OF_A_RACK: usize = 18;
const RACKS_OF_A_BLOCK: usize = 64;

/// What the gang finds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Half of the racks are idle, and the nodes of the others are busy at random.
    HalfIdle,
    /// Every node has a pod with a time limit.
    Full,
    /// Every node has a pod that the gang may evict.
    Preemptible,
}

/// The name of each case, and the gang's key. The first is on nodes without labels.
const CASES: [(&str, Option<(&str, &str)>); 4] = [
    ("no topology", None),
    ("by default", None),
    ("in one block", Some((keys::TOPOLOGY, "block"))),
    ("in segments of 16", Some((keys::SEGMENT, "16"))),
];

pub fn run(rounds: usize) -> anyhow::Result<()> {
    println!("a gang of {GANG} among {NODES} nodes, from its last pod until it has its turn or plan, in ms:");
    for state in [State::HalfIdle, State::Full, State::Preemptible] {
        for (index, (name, key)) in CASES.into_iter().enumerate() {
            let nodes = if index == 0 { plain_node } else { node_in_rack };
            let times = (0..rounds).map(|round| place(cluster(state, nodes, round as u64)?, state, key));
            println!("  {state:?}, {name}: {}", summary(&times.collect::<anyhow::Result<Vec<_>>>()?));
        }
    }
    println!("a reservation of {GANG} of those nodes is booked, in ms:");
    for spec in [json!({}), json!({"topology": "block"}), json!({"segment": 16})] {
        let times =
            (0..rounds).map(|round| book(cluster(State::HalfIdle, node_in_rack, round as u64)?, &spec));
        println!("  {spec}: {}", summary(&times.collect::<anyhow::Result<Vec<_>>>()?));
    }
    Ok(())
}

fn plain_node(index: usize) -> Object {
    build::gpu_node(&format!("n{index}"), 4, "GB200")
}

fn node_in_rack(index: usize) -> Object {
    let rack = index / NODES_OF_A_RACK;
    let in_block = plain_node(index)
        .label("cloud.google.com/gce-topology-block", &(rack / RACKS_OF_A_BLOCK).to_string());
    in_block.label("nvidia.com/gpu.clique", &format!("0b5ba1e4-5a1c-4b6e-9c3d-{rack:012}.32766"))
}

fn cluster(state: State, node: fn(usize) -> Object, seed: u64) -> anyhow::Result<Leader> {
    let mut cache = offline::leader(default_settings(), NOW);
    for namespace in ["lab", "other"] {
        cache.set_namespace(namespace.into(), Some(Labels::default()));
    }
    let mut random = fastrand::Rng::with_seed(seed);
    for index in 0..NODES {
        cache.apply_node(&from_value(node(index).0)?);
        let is_idle =
            state == State::HalfIdle && ((index / NODES_OF_A_RACK).is_multiple_of(2) || random.bool());
        if is_idle {
            continue;
        }
        let mut pod =
            build::pod("other", &format!("p{index}")).gpus(4).spec(json!({"activeDeadlineSeconds": DAY}));
        if state == State::Preemptible {
            pod = pod.key(keys::PREEMPTIBLE, "true").spec(json!({"priority": -1}));
        }
        add_running(&mut cache, pod, &format!("n{index}"), NOW - random.i64(1..DAY - HOUR))?;
    }
    cache.update_usage();
    cache.order_queue();
    Ok(Leader { cache, holds: Vec::new() })
}

fn place(mut leader: Leader, state: State, key: Option<(&str, &str)>) -> anyhow::Result<f64> {
    for index in 0..GANG {
        let pod = member("train", index, GANG).gpus(4).asks("cpu", 32);
        leader.submit(key.into_iter().fold(pod, |pod, (key, value)| pod.key(key, value)))?;
    }
    let admissions = std::mem::take(&mut leader.holds);
    eprintln!(
        "admitting its pods takes {:.0} ms in all",
        admissions.iter().map(|hold| hold.wall).sum::<f64>()
    );
    leader.order_queue()?;
    let plan = leader.cache.cluster().plans.iter().next().context("the gang has no plan")?;
    ensure!(plan.pods().len() == GANG && plan.is_turn() == (state == State::HalfIdle), "the plan is wrong");
    ensure!(
        leader.cache.queue_evictions().is_empty() == (state != State::Preemptible),
        "the evictions are wrong"
    );
    Ok(leader.holds.iter().map(|hold| hold.wall).sum())
}

fn book(mut leader: Leader, spec: &Value) -> anyhow::Result<f64> {
    let common = json!({"nodeCount": GANG, "duration": "1h", "access": {"namespaces": ["lab"]}});
    let object = Object(build::reservation("r", common)).spec(spec.clone());
    let reservation = Reservation::parse(&from_value(object.0)?, NOW)?;
    let found = leader.hold(|cache: &mut Cache| booking::book(cache.cluster(), &reservation, None, NOW))?;
    ensure!(
        found.map_err(|objection| anyhow!("{objection}"))?.assignment.allocations.len() == GANG,
        "too few nodes are booked"
    );
    Ok(leader.holds[0].wall)
}
