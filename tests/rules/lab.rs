//! An operator that keeps a ledger, and can crash and start again.

use std::collections::BTreeMap;

use gres_operator::cache::ledger_store::name_of;
use gres_operator::parse::time;
use gres_operator::parse::tres::Tres;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::offline;
use serde_json::{Value, json};

use crate::world::{START, World};

pub fn spec() -> Value {
    json!({"pods": {"namespaceSelector": {}, "limits": {"resetPeriod": "Daily", "grpTres": {"gpu": 1000}}}})
}

/// An operator, and what the API server has: it outlives the operator.
pub struct Lab {
    pub world: World,
    pub pods: BTreeMap<String, Object>,
    pub ledger: BTreeMap<String, String>,
    pub is_up: bool,
    /// Who submits the next pods.
    pub user: &'static str,
}

impl Lab {
    pub fn new(now: i64) -> Self {
        let mut world = World::with_gpus(&[1000]);
        world.wait(now - START);
        world.policy("b", spec());
        Self { world, pods: BTreeMap::new(), ledger: BTreeMap::new(), is_up: true, user: "alice" }
    }

    pub fn start(&mut self, name: &str, namespace: &str, gpus: i64) {
        self.bind(name, namespace, gpus);
        let status = json!({"status": {"phase": "Running", "startTime": time::show(self.world.now)}});
        self.pods.insert(name.into(), self.pods[name].clone().with(status));
        self.world.store(&self.pods[name]);
    }

    pub fn bind(&mut self, name: &str, namespace: &str, gpus: i64) {
        let mut pod = self.world.create_as(self.user, &build::pod(namespace, name).gpus(gpus)).unwrap();
        for (key, value) in self.world.fit(&pod, "n1").unwrap().annotations(self.world.cache.cluster(), "n1")
        {
            pod = pod.key(&key, &value);
        }
        self.pods.insert(name.into(), pod.spec(json!({"nodeName": "n1"})));
        self.world.store(&self.pods[name]);
    }

    pub fn end(&mut self, name: &str, is_deleted: bool) {
        let state = json!({"terminated": {"finishedAt": time::show(self.world.now)}});
        let pod = self
            .pods
            .remove(name)
            .unwrap()
            .with(json!({"status": {"phase": "Succeeded", "containerStatuses": [{"state": state}]}}));
        match (self.is_up, is_deleted) {
            (true, true) => self.world.remove(name),
            (true, false) => self.world.store(&pod),
            (false, _) => {}
        }
        self.pods.extend((!is_deleted).then(|| (name.into(), pod)));
    }

    pub fn wait(&mut self, seconds: i64) {
        self.world.wait(seconds);
        let writes = self.world.cache.due_writes();
        if !self.is_up {
            return;
        }
        for write in writes {
            self.world.cache.apply_ledger(&name_of(&write.id), Some("1".into()), &write.text);
            self.ledger.insert(name_of(&write.id), write.text);
        }
    }

    pub fn restart(&mut self) {
        offline::begin_term(&mut self.world.cache);
        let running: Vec<_> = self
            .world
            .cache
            .cluster()
            .node_info("n1")
            .unwrap()
            .pods()
            .iter()
            .map(|pod_info| pod_info.pod.uid.clone())
            .collect();
        self.world.cache.remove_ledger(&"gres-ledger-none-0".into());
        running.iter().for_each(|uid| self.world.remove(uid));
        self.pods.values().for_each(|pod| self.world.store(pod));
        self.ledger
            .iter()
            .for_each(|(name, text)| self.world.cache.apply_ledger(name, Some("1".into()), text));
        self.world.cache.update_usage();
        self.is_up = true;
    }

    /// GPU-seconds before and after this time.
    pub fn charged(&self, reset: i64) -> [i128; 2] {
        let shards = self.world.cache.usage().by_policy["b"].shards.values();
        let periods: Vec<_> = shards.flat_map(|shard| shard.closed.iter().chain([&shard.period])).collect();
        let gpu = Tres::new("gpu", None);
        [false, true].map(|is_after| {
            let used = periods
                .iter()
                .filter(|period| (period.start >= reset) == is_after)
                .flat_map(|period| period.used.values());
            used.filter_map(|sums| sums.0.get(&gpu)).sum()
        })
    }
}
