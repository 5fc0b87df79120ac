//! How fast a team's large gang or array gets its GPUs back from borrowers that fill the cluster, in process.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::ensure;
use gres_operator::api::keys;
use gres_operator::cache::Cache;
use gres_operator::model::labels::Labels;
use gres_operator::model::pod::Pod;
use gres_operator::parse::time::{self, Seconds};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::evictions::{self, Eviction};
use gres_operator::simulation::{default_settings, offline};
use serde_json::{from_value, json};

use super::leader::{Hold, Leader, NOW, add_running};
use super::member;
use crate::rounds::summary;

const NODES: usize = 1000;
const GPUS_OF_A_NODE: usize = 8;
const BORROWERS: usize = NODES * GPUS_OF_A_NODE;
/// The team that reclaims owns half of the GPUs, and asks for them all.
const OWNED: usize = BORROWERS / 2;
const GRACE: Seconds = 30;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// One gang of pods that each take a node.
    Gang,
    /// Lone pods of one GPU.
    Array,
}

impl Shape {
    fn pods(self) -> Vec<Object> {
        let nodes = OWNED / GPUS_OF_A_NODE;
        let of_gang = |index| member("train", index, nodes).gpus(GPUS_OF_A_NODE as i64).asks("cpu", 32);
        let of_array = |index| build::pod("lab", &format!("task-{index:04}")).gpus(1).asks("cpu", 4);
        match self {
            Self::Gang => (0..nodes).map(of_gang).collect(),
            Self::Array => (0..OWNED).map(of_array).collect(),
        }
    }
}

pub fn run(rounds: usize) -> anyhow::Result<()> {
    for (name, shape) in [("a gang of whole nodes", Shape::Gang), ("an array of lone pods", Shape::Array)] {
        let mut choosing = Vec::new();
        let mut leaving = Vec::new();
        for round in 1..=rounds {
            eprintln!("round {round} of {rounds}");
            let mut leader = Leader { cache: full_cluster()?, holds: Vec::new() };
            let victims = leader.choose_victims(shape)?;
            choosing.push(std::mem::take(&mut leader.holds));
            leader.see_off(&victims, shape)?;
            leaving.push(leader.holds);
        }
        println!("{name} reclaims {OWNED} GPUs from {BORROWERS} borrowers on {NODES} nodes, in ms:");
        report("from its first pod until the evictions begin", &choosing);
        report("from then until it has its turn", &leaving);
    }
    Ok(())
}

fn report(stage: &str, rounds: &[Vec<Hold>]) {
    let show = |clock: fn(&Hold) -> f64| {
        let whole = Vec::from_iter(rounds.iter().map(|holds| holds.iter().map(clock).sum()));
        let longest = Vec::from_iter(rounds.iter().map(|holds| holds.iter().map(clock).fold(0.0, f64::max)));
        format!("{} in all; the longest hold {}", summary(&whole), summary(&longest))
    };
    println!("  {stage}: {}", show(|hold| hold.wall));
    println!("    of CPU: {}", show(|hold| hold.cpu));
}

/// `lab` and a team that is idle each own half of the GPUs. The borrowers' team owns none.
fn full_cluster() -> anyhow::Result<Cache> {
    let mut cache = offline::leader(default_settings(), NOW);
    for index in 0..NODES {
        let node = build::gpu_node(&format!("n{index}"), GPUS_OF_A_NODE as i64, "A100");
        cache.apply_node(&from_value(node.0)?);
    }
    for (team, gpus) in [("lab", OWNED), ("idle", BORROWERS - OWNED), ("other", 0)] {
        cache.set_namespace(team.into(), Some(Labels::default()));
        let spec = json!({"namespaces": [team], "guarantee": {"gpu": gpus}});
        cache.apply_quota(&from_value(build::quota(team, spec))?);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..BORROWERS {
        let pod = build::pod("other", &format!("p{index}")).gpus(1).asks("cpu", 4).grace(GRACE);
        let node = format!("n{}", index / GPUS_OF_A_NODE);
        add_running(&mut cache, pod.key(keys::PREEMPTIBLE, "true"), &node, NOW - random.i64(1..time::DAY))?;
    }
    cache.update_usage();
    cache.order_queue();
    Ok(cache)
}

impl Leader {
    /// The pods arrive one by one. The victims are returned in the order of their nodes.
    fn choose_victims(&mut self, shape: Shape) -> anyhow::Result<Vec<Arc<Pod>>> {
        for pod in shape.pods() {
            self.submit(pod)?;
            self.order_queue()?;
        }
        let evictions = self.hold(begin_evictions)?;
        let mut victims = Vec::from_iter(evictions.into_iter().map(|eviction| eviction.pod));
        victims.sort_by(|a, b| a.node.cmp(&b.node));
        let pods = BTreeSet::from_iter(victims.iter().map(|pod| &pod.uid)).len();
        let nodes = BTreeSet::from_iter(victims.iter().map(|pod| &pod.node)).len();
        ensure!(
            pods == OWNED && (shape == Shape::Array || nodes * GPUS_OF_A_NODE == OWNED),
            "{pods} victims are chosen, on {nodes} nodes"
        );
        Ok(victims)
    }

    /// The victims are evicted, and go when their grace period is over. The queue has a pass after every eight.
    fn see_off(&mut self, victims: &[Arc<Pod>], shape: Shape) -> anyhow::Result<()> {
        for of_node in victims.chunks(GPUS_OF_A_NODE) {
            for pod in of_node {
                self.hold(|cache| cache.note_evicted(&pod.uid, GRACE))?;
                self.cache.end_eviction(&pod.uid);
            }
            self.order_queue()?;
        }
        for second in 1..=GRACE {
            offline::set_time(&mut self.cache, NOW + second);
            self.order_queue()?;
            let more = self.hold(begin_evictions)?.len();
            ensure!(more == 0, "{more} more pods are evicted after {second} s");
        }
        for of_node in victims.chunks(GPUS_OF_A_NODE) {
            for pod in of_node {
                self.hold(|cache| cache.remove_pod(&pod.uid))?;
            }
            self.order_queue()?;
        }
        let turns = self.cache.cluster().plans.iter().filter(|plan| plan.is_turn());
        let starting: usize = turns.map(|plan| plan.pods().len()).sum();
        ensure!(starting == shape.pods().len(), "only {starting} pods have their turn");
        Ok(())
    }
}

/// What the controller of evictions asks of the cache once a second.
fn begin_evictions(cache: &mut Cache) -> Vec<Eviction> {
    cache.update_usage();
    let planned = evictions::plan(cache.cluster(), cache.usage(), cache.now(), cache.pdb_protected());
    let mut due = cache.queue_evictions();
    due.extend(planned.into_values());
    due.retain(|eviction| cache.begin_eviction(eviction));
    due
}
