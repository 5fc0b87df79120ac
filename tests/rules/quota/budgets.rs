use gres_operator::api::keys;
use gres_operator::cache::ledger_store::WriteOutcome;
use gres_operator::model::policy::Policy;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE};
use gres_operator::quota::spending;
use gres_operator::sandbox::build::{self, Object, gpu_node};
use gres_operator::scheduling::evictions;
use serde_json::{Value, json};

use crate::world::{START, World, outsider, refused};

fn spec(limits: Value) -> Value {
    json!({"pods": {"namespaceSelector": {}, "limits": Object(json!({"whenSpent": "Evict"})).with(limits).0}})
}

fn limited(limits: Value) -> World {
    let mut world = World::new([gpu_node("n1", 16, "NVIDIA-A100"), gpu_node("n2", 16, "Tesla-T4")]);
    world.policy("b", spec(limits));
    world
}

fn timed(name: &str, gpus: i64, limit: &str) -> Object {
    outsider(name).gpus(gpus).key(keys::TIME, limit)
}

fn used(world: &World, tres: &str) -> String {
    let cluster = world.cache.cluster();
    spending::usage_rows(
        cluster,
        cluster.policy("b").unwrap().limits().unwrap(),
        &world.cache.usage().by_policy["b"],
    )[0]
    .tres_mins[tres]
        .clone()
}

#[test]
fn each_limit_has_slurms_reason_and_the_numbers() {
    let pod = || timed("p", 2, "10m").asks("cpu", 4).asks("memory", "8Gi");
    let cases = [
        (
            json!({"grpTres": {"gpu": 3}}),
            "QOSGrpGRES: GresPolicy b allows 3 gpu at once (grpTres); the pod needs 2 and 1 is left",
        ),
        (json!({"grpTres": {"gpu:a100": 3}}), "QOSGrpGRES"),
        (json!({"grpTres": {"nvidia.com/gpu": 3}}), "QOSGrpGRES"),
        (json!({"grpTres": {"cpu": 7.5}}), "QOSGrpCpuLimit"),
        (json!({"grpTres": {"mem": "15Gi"}}), "QOSGrpMemLimit"),
        (json!({"grpTres": {"billing": 7}}), "QOSGrpBilling"),
        (
            json!({"grpTresMins": {"gpu": 39.5}}),
            "QOSGrpGRESMinutes: GresPolicy b has a budget of 39.5 gpu-minutes (grpTresMins); the pod needs 20 and 19.5 is left",
        ),
        (json!({"grpTresMins": {"cpu": 79}}), "QOSGrpCPUMinutesLimit"),
        (json!({"grpTresMins": {"memory": "100Gi"}}), "a budget of 100Gi memory-minutes"),
    ];
    for (limits, cause) in cases {
        let mut world = limited(limits);
        world.run(pod().with(json!({"metadata": {"name": "first"}})), "n1").unwrap();
        refused(world.run(pod(), "n1"), cause);
        assert!(world.run(outsider("needs-none-of-it"), "n1").is_ok());
    }
}

#[test]
fn a_pod_that_could_never_fit_is_refused_at_creation() {
    let cases = [
        (
            json!({"maxTresPerPod": {"gpu": 4}}),
            outsider("p").gpus(5),
            "QOSMaxGRESPerJob: GresPolicy b allows a pod 4 gpu (maxTresPerPod), and the pod alone needs 5",
        ),
        (json!({"grpTres": {"gpu:a100": 0}}), outsider("p").key(keys::GRES, "gpu:a100"), "QOSGrpGRES"),
        (json!({"grpTresMins": {"gpu": 10}}), timed("p", 4, "3m"), "and the pod alone needs 12"),
        (
            json!({"maxWall": "1h"}),
            timed("p", 1, "61"),
            "allows a time limit of 1h (maxWall), and the pod has 1h1m",
        ),
        (json!({"maxWall": "1h"}), timed("p", 1, "UNLIMITED"), "and the pod has none"),
        (
            json!({"maxTresPerPod": {"cpu": 63}}),
            outsider("p").key(keys::EXCLUSIVE, "true"),
            "a whole node is more than the pod may have",
        ),
    ];
    for (limits, pod, cause) in cases {
        refused(limited(limits).admit(&pod), cause);
    }
    assert_eq!(
        limited(json!({"maxWall": "1h"})).admit(&outsider("p")).unwrap().0["spec"]["activeDeadlineSeconds"],
        3600
    );
    let mut world = limited(json!({"grpTres": {"gpu:a100": 0}}));
    assert!(
        world.run(outsider("untyped").gpus(1), "n1").is_err()
            && world.run(outsider("untyped").gpus(1), "n2").is_ok()
    );
}

#[test]
fn billing_is_the_weighted_sum_and_an_exclusive_pod_pays_for_every_cpu() {
    let mut world = World::with_gpus(&[4, 4]);
    world.policy("b", json!({"pods": {"namespaceSelector": {}, "billingWeights": {"CPU": 1, "Mem": "0.25G", "GRES/gpu": 2, "gpu:a100": 0.5}}}));
    world.run(outsider("p").gpus(1).asks("cpu", 1).asks("memory", "8Gi"), "n1").unwrap();
    world.wait(MINUTE);
    assert_eq!(used(&world, "billing"), "5.5");
    world.remove("p");
    world
        .run(outsider("whole").asks("cpu", 1).asks("memory", "4Gi").key(keys::EXCLUSIVE, "true"), "n2")
        .unwrap();
    world.wait(MINUTE);
    assert_eq!(
        [used(&world, "billing"), used(&world, "cpu"), used(&world, "memory")],
        ["80.5", "65", "12Gi"]
    );
}

#[test]
fn small_pods_do_not_starve_a_large_one_nor_wait_for_a_hopeless_one() {
    let mut world = limited(json!({"per": "Namespace", "grpTres": {"gpu": 4}}));
    world.run(outsider("running").gpus(2), "n1").unwrap();
    let large = world.create(&outsider("large").gpus(4)).unwrap();
    refused(world.run(outsider("small").gpus(1), "n1"), "but pods ahead of it in the queue need that");
    assert!(world.run(outsider("urgent").gpus(1).spec(json!({"priority": 1})), "n1").is_ok());
    assert!(world.run(build::pod("lab", "other-pool").gpus(4), "n1").is_ok());
    ["running", "urgent"].into_iter().for_each(|name| world.remove(name));
    assert!(world.fit(&large, "n1").is_ok());

    let mut world = limited(json!({"grpTresMins": {"gpu": 10}}));
    world.run(timed("spender", 1, "5m"), "n1").unwrap();
    world.create(&timed("hopeless", 1, "9m")).unwrap();
    assert!(world.run(timed("small", 1, "1m"), "n1").is_ok());
}

#[test]
fn pods_without_a_limit_share_what_is_not_promised() {
    for (when_spent, expected) in [("Evict", vec![("endless", 3 * MINUTE)]), ("LetFinish", vec![])] {
        let mut world = limited(json!({"grpTresMins": {"gpu": 10}, "whenSpent": when_spent}));
        world.run(timed("funded", 1, "4m"), "n1").unwrap();
        world.run(outsider("endless").gpus(2), "n1").unwrap();
        world.run(outsider("cpu-only").asks("cpu", 1), "n1").unwrap();
        let plan = evictions::for_budgets(world.cache.cluster(), world.cache.usage());
        assert_eq!(
            plan.iter().map(|eviction| (eviction.pod.name.as_str(), eviction.at - START)).collect::<Vec<_>>(),
            expected
        );
        world.wait(3 * MINUTE);
        refused(world.run(outsider("late").gpus(1), "n1"), "0 is left that is neither used nor promised");
    }
}

#[test]
fn lowering_a_budget_says_how_many_pods_will_end() {
    let mut world = limited(json!({"grpTresMins": {"gpu": 1000}}));
    for pod in [outsider("a").gpus(1), outsider("b").gpus(1), timed("funded", 1, "1h")] {
        world.run(pod, "n1").unwrap();
    }
    world.wait(10 * MINUTE);
    let warn = |limits| {
        let policy =
            Policy::parse(&serde_json::from_value(build::policy("b", spec(limits))).unwrap(), world.now)
                .unwrap();
        spending::warnings(world.cache.cluster(), world.cache.usage(), &policy, world.now).join("")
    };
    assert_eq!(
        warn(json!({"grpTresMins": {"gpu": 20}})),
        "the pool has already used 30 gpu-minutes, and the budget is 20; Evict will end 2 pod(s) now"
    );
    assert_eq!(warn(json!({"grpTresMins": {"gpu": 500}})), "");
}

#[test]
fn a_run_across_a_reset_is_funded_and_charged_by_its_parts() {
    let mut world =
        limited(json!({"grpTresMins": {"gpu": 100}, "resetPeriod": "Daily", "timeZone": "Asia/Tokyo"}));
    // It is 17:00 in Tokyo.
    world.wait(6 * HOUR);
    world.run(timed("across", 1, "100m"), "n1").unwrap();
    refused(world.run(timed("too-much-today", 1, "41m"), "n1"), "QOSGrpGRESMinutes");
    world.wait(50 * MINUTE);
    refused(world.run(timed("too-much-tomorrow", 1, "71m"), "n1"), "QOSGrpGRESMinutes");
    world.wait(30 * MINUTE);
    assert_eq!(used(&world, "gpu"), "20");
    let archives: Vec<_> =
        world.cache.usage().by_policy["b"].shards.values().flat_map(|shard| shard.archives()).collect();
    assert_eq!(
        (json!(archives[0].period.used)["other"]["gpu"].as_i64(), archives[0].period.end),
        (Some(3600), Some(START + 7 * HOUR))
    );
}

#[test]
fn a_policy_that_is_deleted_and_made_again_has_missed_no_reset() {
    let limits = json!({"grpTresMins": {"gpu": 100}, "resetPeriod": "Daily", "whenSpent": "Evict"});
    let mut world = limited(limits.clone());
    world.run(timed("a", 1, "100m"), "n1").unwrap();
    world.wait(HOUR);
    world.remove("a");
    world.cache.remove_policy(&"b".into());
    world.wait(24 * HOUR);
    world.policy("b", json!({"pods": {"namespaceSelector": {}, "limits": limits}}));
    world.run(timed("whole-budget", 1, "100m"), "n1").unwrap();
}

#[test]
fn a_pool_whose_usage_cannot_be_stored_starts_no_pod() {
    let mut world = limited(json!({"grpTresMins": {"gpu": 100}}));
    world.run(timed("a", 1, "10m"), "n1").unwrap();
    for write in world.cache.all_writes() {
        world.cache.note_write(&write, WriteOutcome::Rejected("exceeded quota".into()));
    }
    refused(world.run(timed("b", 1, "10m"), "n1"), "cannot be written: exceeded quota");
    for write in world.cache.all_writes() {
        world.cache.note_write(&write, WriteOutcome::Stored { version: Some("1".into()) });
    }
    world.run(timed("b", 1, "10m"), "n1").unwrap();
}

#[test]
fn periods_follow_the_calendar_or_their_anchor() {
    let cases = [
        (json!({"resetPeriod": "Weekly"}), "2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"),
        (
            json!({"resetPeriod": "Monthly", "timeZone": "Europe/Prague"}),
            "2026-12-31T23:00:00Z",
            "2027-01-31T23:00:00Z",
        ),
        (
            json!({"resetPeriod": "Monthly", "periodStart": "2026-08-31"}),
            "2026-12-31T00:00:00Z",
            "2027-01-31T00:00:00Z",
        ),
        (
            json!({"resetPeriod": "Quarterly", "periodStart": "2030-09-15"}),
            "2026-12-15T00:00:00Z",
            "2027-03-15T00:00:00Z",
        ),
        (
            json!({"resetPeriod": "yearly", "periodStart": "2026-09-01"}),
            "2026-09-01T00:00:00Z",
            "2027-09-01T00:00:00Z",
        ),
    ];
    for (limits, start, end) in cases {
        let std::ops::Range { start: from, end: to } =
            limited(limits).cache.cluster().policy("b").unwrap().limits().unwrap().periods.around(START);
        assert_eq!([time::show(from), time::show(to)], [start, end]);
    }
}

#[test]
fn a_top_up_is_for_its_namespace_until_it_expires() {
    let extra = json!([{"namespace": "other", "tresMins": {"gpu": 50}, "expires": "2027-01-04"}]);
    let mut world = limited(json!({"per": "Namespace", "grpTresMins": {"gpu": 10}, "extra": extra}));
    assert!(world.admit(&timed("p", 1, "60m")).is_ok());
    assert!(world.admit(&build::pod("lab", "p").gpus(1).key(keys::TIME, "11m")).is_err());
    world.wait(DAY - 8 * HOUR);
    assert!(world.admit(&timed("p", 1, "11m")).is_err());
}

#[test]
fn a_running_pod_cannot_slip_out_of_its_budget() {
    let mut world = World::with_gpus(&[4]);
    world.policy(
        "b",
        Object(spec(json!({"grpTresMins": {"gpu": 10}})))
            .with(json!({"pods": {"selector": {"matchLabels": {"pays": "yes"}}}}))
            .0,
    );
    let mut pod = world.create(&outsider("p").gpus(1).label("pays", "yes")).unwrap();
    for (key, value) in world.fit(&pod, "n1").unwrap().annotations(world.cache.cluster(), "n1") {
        pod = pod.key(&key, &value);
    }
    let running = pod.with(json!({"status": {"phase": "Running"}}));
    world.store(
        &running.label("pays", "no").spec(json!({"nodeName": "n1", "activeDeadlineSeconds": 999_999})),
    );
    world.wait(10 * MINUTE);
    assert_eq!(
        (
            used(&world, "gpu").as_str(),
            evictions::for_budgets(world.cache.cluster(), world.cache.usage()).len()
        ),
        ("10", 1)
    );
}
