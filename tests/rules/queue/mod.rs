//! Who goes next. A [`Stream`] stands in for the scheduler, and binds each pod whose turn it is.

mod failed_tries;
mod fair_share;
mod gangs;
mod model;
mod order;
mod packing;

use std::collections::BTreeMap;

use gres_operator::api::keys;
use gres_operator::cache::approval::Run;
use gres_operator::parse::time::Time;
use gres_operator::sandbox::build::Object;
use serde_json::json;

use crate::world::{START, World, outsider};

/// A pod with a time limit in seconds, or with 0 none, and no grace period.
fn job(name: &str, gpus: i64, limit: i64) -> Object {
    outsider(name).gpus(gpus).grace(0).key(keys::TIME, &format!("{limit}s"))
}

pub struct Stream {
    pub world: World,
    pub waiting: BTreeMap<String, Object>,
    /// The node of each pod that has started, and the second of that.
    pub started: BTreeMap<String, (String, Time)>,
    /// How long a pod runs, if that is less than its time limit.
    pub lengths: BTreeMap<String, i64>,
}

impl Stream {
    pub fn new(world: World) -> Self {
        Self { world, waiting: BTreeMap::new(), started: BTreeMap::new(), lengths: BTreeMap::new() }
    }

    pub fn submit(&mut self, pod: Object) {
        let pod = self.world.create(&pod).unwrap();
        self.waiting.insert(pod.0["metadata"]["name"].as_str().unwrap().into(), pod);
        self.settle();
    }

    /// Binds pods for as long as any has its turn.
    pub fn settle(&mut self) {
        loop {
            self.world.woken();
            let plans = &self.world.cache.cluster().plans;
            let turn = |name: &String| Some((name.clone(), plans.turn_of(name)?.node_of(name)?.clone()));
            let turns: Vec<_> = self.waiting.keys().filter_map(turn).collect();
            if turns.is_empty() {
                return;
            }
            for (name, node) in &turns {
                let record = self.world.cache.pod(name).unwrap().clone();
                self.world.cache.reach_barrier(&record, node);
            }
            for (name, node) in turns {
                let record = self.world.cache.pod(&name).unwrap().clone();
                let placement = self.world.cache.approve_binding(record, &node, Run::Real).unwrap();
                let pod = self.waiting.remove(&name).unwrap().spec(json!({"schedulingGates": null}));
                self.world.bind(pod, &node, &placement);
                self.started.insert(name, (node.into(), self.world.now - START));
            }
        }
    }

    pub fn run_for(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.world.wait(1);
            let has_ended = |(name, (_, start)): (&String, &(String, Time))| {
                let length = self.lengths.get(name).copied().unwrap_or(self.world.cache.pod(name)?.limit);
                (self.world.now - START - start >= length).then(|| name.clone())
            };
            for name in self.started.iter().filter_map(has_ended).collect::<Vec<_>>() {
                self.world.remove(&name);
            }
            self.settle();
        }
    }

    pub fn start_of(&self, name: &str) -> Option<Time> {
        Some(self.started.get(name)?.1)
    }

    pub fn plan_of(&self, name: &str) -> Option<Time> {
        Some(self.world.cache.cluster().plans.of(name)?.later()? - START)
    }

    pub fn count_started(&self, prefix: &str) -> usize {
        self.started.keys().filter(|name| name.starts_with(prefix)).count()
    }
}
