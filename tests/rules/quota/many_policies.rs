//! What the leader writes when every namespace has a policy of its own.

use std::collections::BTreeMap;

use gres_operator::api::GresPolicy;
use gres_operator::cache::accounting::policy_statuses::Statuses;
use gres_operator::cache::ledger_store::name_of;
use gres_operator::model::labels::Labels;
use gres_operator::parse::time::{MINUTE, Seconds, Time};
use gres_operator::sandbox::build;
use serde_json::{Value, from_value, json};

use crate::world::World;

/// A leader, and the policies as the API server has them.
struct Site {
    world: World,
    statuses: Statuses,
    policies: BTreeMap<String, GresPolicy>,
    /// When the ledger of each policy was last written.
    stored_at: BTreeMap<String, Time>,
    /// When the status of each policy was last written.
    shown_at: BTreeMap<String, Time>,
}

#[derive(Debug, Default, PartialEq)]
struct Writes {
    shards: usize,
    statuses: usize,
}

fn budget() -> Value {
    json!({"grpTresMins": {"gpu": 100_000}, "resetPeriod": "Monthly", "whenSpent": "Evict"})
}

impl Site {
    /// Namespaces `lab-0`, `lab-1`..., each with a policy of the same name.
    fn new(labs: usize, limits: &Value) -> Self {
        let mut world = World::new([build::gpu_node("n1", 1000, "A100").has("pods", 1000)]);
        let mut policies = BTreeMap::new();
        for name in (0..labs).map(|index| format!("lab-{index}")) {
            world.cache.set_namespace(name.as_str().into(), Some(Labels::default()));
            let spec = json!({"pods": {"namespaces": [name], "limits": limits}});
            let policy = from_value(build::policy(&name, spec)).unwrap();
            world.cache.apply_policy(&policy);
            policies.insert(name, policy);
        }
        let statuses = Statuses::default();
        Self { world, statuses, policies, stored_at: BTreeMap::new(), shown_at: BTreeMap::new() }
    }

    /// Starts a pod in every namespace, and waits until the writes are steady.
    fn fill(&mut self) {
        for name in self.policies.keys() {
            self.world.run(build::pod(name, name).gpus(1), "n1").unwrap();
        }
        self.run_for(MINUTE);
    }

    fn run_for(&mut self, seconds: Seconds) -> Writes {
        let mut writes = Writes::default();
        for _ in 0..seconds {
            self.world.wait(1);
            let updates = self.statuses.due(&mut self.world.cache);
            for write in self.world.cache.due_writes() {
                self.world.cache.apply_ledger(&name_of(&write.id), Some("1".into()), &write.text);
                self.stored_at.insert(write.id.0.to_string(), self.world.now);
                writes.shards += 1;
            }
            for update in updates {
                let policy = self.policies.get_mut(update.name.as_str()).unwrap();
                policy.status = Some(update.status);
                self.world.cache.apply_policy(policy);
                self.shown_at.insert(update.name.to_string(), self.world.now);
                writes.statuses += 1;
            }
        }
        writes
    }

    fn running_gpus(&self, policy: &str) -> Value {
        json!(self.policies[policy].status)["usage"][0]["running"]["gpu"].clone()
    }
}

#[test]
fn policies_at_rest_are_written_once() {
    let mut site = Site::new(300, &budget());
    assert_eq!(site.run_for(1), Writes { shards: 0, statuses: 300 });
    assert_eq!(site.run_for(MINUTE), Writes::default());
}

#[test]
fn a_few_busy_policies_are_each_written_every_five_seconds() {
    let mut site = Site::new(30, &budget());
    site.fill();
    assert_eq!(site.run_for(MINUTE), Writes { shards: 30 * 12, statuses: 30 * 12 });
}

#[test]
fn writes_do_not_grow_with_the_policies_and_each_has_its_turn() {
    let top_up =
        json!({"grpTresMins": {"gpu": 1}, "whenSpent": "Evict", "extra": [{"tresMins": {"gpu": 1000}}]});
    for (labs, limits) in [(150, budget()), (400, budget()), (300, top_up)] {
        let mut site = Site::new(labs, &limits);
        site.fill();
        site.run_for(10);
        let began = site.world.now;
        let Writes { shards, statuses } = site.run_for(MINUTE);
        assert!(shards + statuses < 30 * 60, "{labs} policies: {shards} shards and {statuses} statuses");
        site.run_for(30);
        for written_at in [&site.stored_at, &site.shown_at] {
            assert_eq!(written_at.values().filter(|&&at| at > began).count(), labs);
        }
    }
}

#[test]
fn among_many_policies_a_start_and_an_end_are_stored_and_shown_at_once() {
    let mut site = Site::new(400, &budget());
    site.fill();
    let started = site.world.now;
    site.world.run(build::pod("lab-7", "more").gpus(2), "n1").unwrap();
    site.run_for(2);
    assert!(site.stored_at["lab-7"] > started);
    assert_eq!(site.running_gpus("lab-7"), "3");

    let ended = site.world.now;
    site.world.remove("lab-7");
    site.run_for(2);
    assert!(site.stored_at["lab-7"] > ended);
    assert_eq!(site.running_gpus("lab-7"), "2");
}

#[test]
fn among_many_policies_one_that_loses_its_namespace_says_so() {
    let mut site = Site::new(300, &budget());
    site.run_for(5);
    site.world.cache.set_namespace("lab-7".into(), None);
    assert_eq!(site.run_for(3), Writes { shards: 0, statuses: 1 });
    assert_eq!(json!(site.policies["lab-7"].status)["conditions"][0]["reason"], "NoNamespace");
}
