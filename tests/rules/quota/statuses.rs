//! What the status of a GpuQuota says, and when it is written.

use std::collections::BTreeMap;

use gres_operator::api::quota::QuotaStatus;
use gres_operator::api::{GpuQuota, keys};
use gres_operator::cache::accounting::quota_statuses::QuotaStatuses;
use gres_operator::model::labels::Labels;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, from_value, json};

use crate::world::World;

/// A cluster, and its quotas as the API server has them.
struct Site {
    world: World,
    statuses: QuotaStatuses,
    quotas: BTreeMap<String, GpuQuota>,
}

impl Site {
    fn new(world: World) -> Self {
        Self { world, statuses: QuotaStatuses::default(), quotas: BTreeMap::new() }
    }

    fn apply(&mut self, name: &str, spec: Value) {
        let mut quota: GpuQuota = from_value(build::quota(name, spec)).unwrap();
        let old = self.quotas.remove(name);
        quota.metadata.generation =
            Some(old.as_ref().and_then(|old| old.metadata.generation).unwrap_or(0) + 1);
        quota.status = old.and_then(|old| old.status);
        self.world.cache.apply_quota(&quota);
        self.quotas.insert(name.into(), quota);
    }

    /// A quota for the namespace of the same name.
    fn team(&mut self, name: &str, parent: Option<&str>, guarantee: Value) {
        self.world.cache.set_namespace(name.into(), Some(Labels::default()));
        self.apply(name, json!({"namespaces": [name], "parent": parent, "guarantee": guarantee}));
    }

    /// Stores the statuses that are due after this time, and returns their quotas' names.
    fn pass(&mut self, seconds: i64) -> Vec<String> {
        self.world.wait(seconds);
        let mut written = Vec::new();
        for update in self.statuses.due(&mut self.world.cache) {
            let quota = self.quotas.get_mut(update.name.as_str()).unwrap();
            quota.status = Some(update.status);
            self.world.cache.apply_quota(quota);
            written.push(update.name.to_string());
        }
        written
    }

    fn status(&mut self, name: &str) -> QuotaStatus {
        self.pass(2);
        self.quotas[name].status.clone().unwrap()
    }

    /// For each type: guaranteed, used, borrowed, lent and waiting.
    fn figures(&mut self, name: &str) -> Vec<String> {
        let QuotaStatus { guaranteed, used, borrowed, lent, waiting, .. } = self.status(name);
        let line = |tres| {
            let figures =
                [&guaranteed, &used, &borrowed, &lent, &waiting].map(|amounts| amounts[tres].as_str());
            format!("{tres} {}", figures.join(" "))
        };
        guaranteed.keys().map(line).collect()
    }

    fn condition(&mut self, name: &str, type_: &str) -> String {
        let found = self.status(name).conditions.into_iter().find(|found| found.type_ == type_).unwrap();
        format!("{} {}: {}", found.status, found.reason, found.message)
    }
}

fn borrower(namespace: &str, name: &str, gpus: i64) -> Object {
    build::pod(namespace, name).gpus(gpus).key(keys::PREEMPTIBLE, "true")
}

#[test]
fn a_parent_has_its_childrens_figures_and_a_type_without_a_guarantee_is_borrowed() {
    let nodes = [("a", 16, "A100"), ("h", 4, "H100"), ("t", 2, "T4")];
    let mut site = Site::new(World::new(nodes.map(|(name, gpus, kind)| build::gpu_node(name, gpus, kind))));
    site.apply("science", json!({"guarantee": {"gpu:a100": 10}}));
    site.team("physics", Some("science"), json!({"gpu:a100": 4}));
    site.team("biology", Some("science"), json!({"gpu:a100": 6}));
    site.team("arts", None, json!({"gpu:a100": 4, "gpu:h100": 4}));
    site.world.run(borrower("physics", "a", 13), "a").unwrap();
    site.world.run(borrower("physics", "h", 1), "h").unwrap();
    site.world.run(borrower("physics", "t", 2), "t").unwrap();
    site.world.run(borrower("other", "stranger", 1), "a").unwrap();
    // A pod that any type suits waits under one type only.
    site.world.create(&build::pod("biology", "any").gpus(3)).unwrap();
    site.world.create(&build::pod("arts", "typed").key(keys::GRES, "gpu:t4:1")).unwrap();

    let others = ["gpu:h100 0 1 1 0 0", "gpu:t4 0 2 2 0 0"];
    assert_eq!(site.figures("physics"), ["gpu:a100 4 13 9 0 0", others[0], others[1]]);
    assert_eq!(site.figures("biology"), ["gpu:a100 6 0 0 6 3"]);
    assert_eq!(site.figures("science"), ["gpu:a100 10 13 3 0 3", others[0], others[1]]);
    assert_eq!(site.figures("arts"), ["gpu:a100 4 0 0 2 0", "gpu:h100 4 0 0 1 0", "gpu:t4 0 0 0 0 1"]);
    let columns = json!({
        "guarantee": "gpu:a100=4, gpu:h100=4", "used": "0", "borrowed": "0", "lent": "gpu:a100=2, gpu:h100=1", "waiting": "gpu:t4=1"
    });
    assert_eq!(json!(site.status("arts").columns), columns);
}

#[test]
fn a_guarantee_that_has_shrunk_says_why() {
    let mut site = Site::new(World::with_gpus(&[8, 8]));
    site.team("a", None, json!({"gpu": 8}));
    site.team("b", None, json!({"gpu": 8}));
    let covered = "True Covered: the cluster covers the whole guarantee";
    assert_eq!(site.condition("a", "FullyGuaranteed"), covered);

    site.world.book("r", json!({"tres": {"gpu": 4}})).unwrap();
    assert_eq!(
        site.condition("a", "FullyGuaranteed"),
        "False TooFewAvailable: gpu has shrunk from 8 to 6, because all guarantees add up to 16, and only 12 of the \
         cluster's 16 are left to the teams; the rest are reserved, down, cordoned or held by exempt pods"
    );
    assert_eq!(site.figures("a"), ["gpu 6 0 0 0 0"]);
    site.world.wait(2 * 3600);
    assert_eq!(site.condition("a", "FullyGuaranteed"), covered);

    site.team("b", None, json!({"gpu": 24}));
    assert_eq!(
        site.condition("a", "FullyGuaranteed"),
        "False GuaranteesExceedCluster: gpu has shrunk from 8 to 4, because all guarantees add up to 32, and the \
         cluster has only 16"
    );
    site.team("b", None, json!({"gpu:h100": 2}));
    assert_eq!(
        site.condition("b", "FullyGuaranteed"),
        "False GresOnNoNode: gpu:h100 has shrunk from 2 to 0, because no node has it"
    );
    assert_eq!(site.condition("b", "Ready"), "True InForce: in force");
}

#[test]
fn ready_names_the_fault_and_what_holds_meanwhile() {
    let mut site = Site::new(World::with_gpus(&[8]));
    site.apply("never", json!({"guarantee": {"cpu": 4}}));
    assert!(site.condition("never", "Ready").starts_with("False Invalid: spec.guarantee"));
    assert!(site.condition("never", "FullyGuaranteed").starts_with("False Invalid"));

    site.team("child", Some("gone"), json!({"gpu": 4}));
    assert_eq!(
        site.condition("child", "Ready"),
        "False MissingParent: its parent, GpuQuota gone, does not exist; meanwhile, the quota counts as having no parent"
    );
    site.apply("gone", json!({"guarantee": {"gpu": 4}}));
    assert_eq!(site.condition("child", "Ready"), "True InForce: in force");

    site.apply("gone", json!({"reclaimWithin": "soon"}));
    assert!(site.condition("gone", "Ready").ends_with("the last valid spec stays in force"));
    assert_eq!(site.figures("gone"), ["gpu 4 0 0 0 0"]);
}

#[test]
fn of_a_thousand_statuses_only_those_that_change_are_written_and_at_a_pace() {
    let mut site = Site::new(World::with_gpus(&[1000, 1000]));
    for index in 0..1000 {
        site.team(&format!("t{index}"), None, json!({"gpu": 2}));
    }
    assert_eq!(site.pass(1).len(), 1000);
    assert_eq!([site.pass(2), site.pass(60)].concat(), [""; 0]);
    site.world.run(build::pod("t7", "p").gpus(1), "n1").unwrap();
    assert_eq!(site.pass(2), ["t7"]);

    // Every guarantee shrinks. An edit does not wait behind the statuses that say so.
    site.world.book("r", json!({"tres": {"gpu": 500}})).unwrap();
    let mut written = site.pass(2);
    assert_eq!(written.len(), 80);
    site.apply("t7", json!({"namespaces": ["t7"], "guarantee": {"gpu": 2}, "reclaimWithin": "1h"}));
    assert_eq!(site.pass(0), ["t7"]);
    for _ in 0..60 {
        let next = site.pass(2);
        assert!(next.len() <= 16);
        written.extend(next);
    }
    assert_eq!(written.len(), 999);
}
