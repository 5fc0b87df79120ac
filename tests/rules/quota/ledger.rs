//! The ledger through starts, ends, crashes and resets.

use gres_operator::cache::ledger_store::name_of;
use gres_operator::model::pod::account::Account;
use gres_operator::model::policy::pools::PoolId;
use gres_operator::model::reservation::assignment::Assignment;
use gres_operator::parse::time::{self, DAY, HOUR};
use gres_operator::parse::tres::Tres;
use gres_operator::quota::history::Record;
use gres_operator::quota::ledger::{Archive, SHARDS, Shard, shard_of};
use gres_operator::quota::spending::budget_uses_of;
use gres_operator::quota::standings;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::offline;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};

use crate::lab::Lab;
use crate::world::{START, World, layout, outsider, refused};

#[derive(Clone, Debug)]
enum Step {
    Start(bool, i64),
    End(prop::sample::Index, bool),
    Wait(i64),
    Crash,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (any::<bool>(), 1..5i64).prop_map(|(lab, gpus)| Step::Start(lab, gpus)),
        3 => (any::<prop::sample::Index>(), prop::bool::weighted(0.3)).prop_map(|(which, is_deleted)| Step::End(which, is_deleted)),
        5 => prop_oneof![1..4i64, 1..200i64].prop_map(Step::Wait),
        1 => Just(Step::Crash),
        2 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 200, failure_persistence: None, ..Default::default() })]

    /// It is exact but for pods that were deleted unseen. Each of those may be wrong by the time
    /// from the last write until the restart.
    #[test]
    fn the_ledger_is_the_plain_sum_of_the_runs(steps in prop::collection::vec(step(), 1..50)) {
        let reset = START - 8 * HOUR + DAY;
        let mut lab = Lab::new(reset - 300);
        let (mut runs, mut error) = (Vec::<(String, i64, i64, Option<i64>)>::new(), 0);
        // The GPUs of deleted pods whose end may not be stored yet, and since when.
        let mut unseen = Vec::<(i64, i64)>::new();
        let mut down_since = 0;
        for (index, step) in steps.into_iter().chain([Step::Restart]).enumerate() {
            let now = lab.world.now;
            match step {
                Step::Start(in_lab, gpus) if lab.is_up => {
                    lab.start(&format!("p{index}"), if in_lab { "lab" } else { "other" }, gpus);
                    runs.push((format!("p{index}"), gpus, now, None));
                }
                Step::End(which, is_deleted) if !runs.is_empty() => {
                    let which = which.index(runs.len());
                    if let (name, gpus, _, end @ None) = &mut runs[which] {
                        lab.end(name, is_deleted);
                        *end = Some(now);
                        unseen.extend(is_deleted.then_some((*gpus, now)));
                    }
                }
                Step::Wait(seconds) => {
                    (0..seconds).for_each(|_| lab.wait(1));
                    unseen.retain(|&(_, since)| !lab.is_up || since + 2 > lab.world.now);
                }
                Step::Crash if lab.is_up => (lab.is_up, down_since) = (false, now),
                Step::Restart if !lab.is_up => {
                    lab.restart();
                    error += unseen.iter().map(|(gpus, _)| i128::from(gpus * (now - down_since + 10))).sum::<i128>();
                    unseen.iter_mut().for_each(|(_, since)| *since = now);
                }
                _ => {}
            }
        }
        let now = lab.world.now;
        let ran = |from: i64, to: i64| runs.iter().map(|(_, gpus, start, end)| i128::from(gpus * (end.unwrap_or(now).min(to) - from.max(*start)).max(0))).sum::<i128>();
        for (charged, ran) in lab.charged(reset).into_iter().zip([ran(0, reset), ran(reset, now)]) {
            prop_assert!((charged - ran).abs() <= error, "charged {charged} for {ran}, and the stated error is {error}");
        }
    }
}

#[test]
fn a_pod_that_vanishes_in_an_outage_is_charged_to_its_middle_and_one_that_never_ran_is_free() {
    let mut lab = Lab::new(START);
    lab.start("vanishes", "lab", 1);
    lab.bind("rejected", "lab", 100);
    lab.wait(10);
    lab.world.store(&lab.pods.remove("rejected").unwrap().with(
        json!({"status": {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no room"}}),
    ));
    lab.wait(10);
    lab.is_up = false;
    lab.end("vanishes", true);
    lab.wait(100);
    lab.restart();
    assert_eq!(lab.charged(0), [0, 70]);
}

#[test]
fn a_damaged_or_newer_shard_stops_its_pool_and_is_never_written() {
    let name = name_of(&("b".into(), shard_of("other")));
    let sound = Shard::new(&"b".into(), shard_of("other"), &Default::default(), START).write();
    let cases = [
        (sound.replace("\"version\":2", "\"version\":3"), "has format version 3"),
        (sound[..40].into(), "is damaged"),
        (String::new(), "is damaged"),
        (sound.replace("\"used\":{}", "\"used\":{\"other\":{\"gpu\":-5}}"), "impossible time or amount"),
        (sound.replace("\"b\"", "\"c\""), "belongs elsewhere"),
    ];
    for (text, cause) in cases {
        let mut lab = Lab::new(START);
        lab.start("running", "other", 1);
        lab.world.cache.apply_ledger(&name, Some("7".into()), &text);
        refused(lab.world.run(outsider("p").gpus(1), "n1"), cause);
        lab.wait(60);
        assert!(!lab.ledger.contains_key(&name));
        lab.world.cache.apply_ledger(&name, Some("8".into()), &sound);
        assert_eq!(lab.charged(0), [0, 60]);
        assert!(lab.world.run(outsider("p").gpus(1), "n1").is_ok());
    }
}

#[test]
fn with_5000_busy_namespaces_each_shard_stays_far_below_a_config_maps_limit() {
    let mut shards: Vec<_> =
        (0..SHARDS).map(|index| Shard::new(&"b".into(), index, &Default::default(), START)).collect();
    let rate = ["cpu", "memory", "gpu", "gpu:nvidia-a100-sxm4-80gb", "billing"]
        .map(|name| (Tres::parse(name).unwrap(), 1 << 36))
        .into();
    for (namespace, pod) in (0..5000).flat_map(|index| {
        (0..10).map(move |pod| (format!("research-group-{index}"), format!("{index:06}{pod:06}")))
    }) {
        shards[shard_of(&namespace)].start(
            &Default::default(),
            &Account::new(&namespace, "someone@example.edu"),
            pod.into(),
            &rate,
            Default::default(),
            START - HOUR,
        );
    }
    assert!(shards.iter().all(|shard| shard.write().len() < 300_000));
}

/// These files were stored by a release. They must open in every later one, and never be edited.
#[test]
fn what_format_version_1_stored_still_opens() {
    let stored: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../fixtures/v1.yaml")).unwrap();
    let named = |name: &str| stored.iter().find(|object| object["metadata"]["name"] == name).unwrap().clone();
    let mut world = World::with_gpus(&[8]);
    offline::begin_term(&mut world.cache);
    world.cache.apply_policy(&from_value(named("physics")).unwrap());
    world.cache.apply_tiered(&from_value(named("tmpx")).unwrap());
    world.cache.apply_reservation(&from_value(named("class")).unwrap());
    world.cache.apply_ledger(
        "gres-ledger-physics-4",
        Some("1".into()),
        named("gres-ledger-physics-4")["data"]["ledger.json"].as_str().unwrap(),
    );
    world.store(&Object(named("train")));
    world.wait(0);

    let (cluster, objects) = (world.cache.cluster(), world.cache.objects());
    assert!(objects.policies["physics"].invalid.is_none() && objects.tiered["tmpx"].invalid.is_none());
    let assignment: &Assignment = world.assignment("class");
    assert_eq!(
        (layout(assignment), assignment.schedule.current(world.now).map(|window| time::show(window.start))),
        ("n1=4".into(), Some("2027-01-05T08:00:00Z".into()))
    );
    let pool_usage = &world.cache.usage().by_policy["physics"].by_pool[&PoolId::Namespace("lab".into())];
    assert_eq!(
        [&pool_usage.used, &pool_usage.running]
            .map(|sums| sums.get(cluster, &Tres::new("gpu", Some("a100")))),
        [90_000 + 2 * 600, 2]
    );
    assert_eq!(cluster.node_info("n1").unwrap().used().get("example.com/tmp1"), 190);
    let archive: Archive = serde_json::from_str(
        named("gres-usage-physics-4-1796083200")["data"]["ledger.json"].as_str().unwrap(),
    )
    .unwrap();
    assert_eq!(archive.period.used["lab"].get(cluster, &Tres::new("gpu", None)), 360_000);
}

#[test]
fn what_format_version_2_stored_still_opens() {
    let mut world = World::with_gpus(&[8]);
    offline::begin_term(&mut world.cache);
    let extra = json!([{"namespace": "lab", "tresMins": {"gpu": 100}}]);
    let limits = json!({"per": "User", "grpTresMins": {"gpu": 1000}, "whenSpent": "Evict", "resetPeriod": "Monthly", "extra": extra});
    let rules = json!({"namespaces": ["lab"], "limits": limits, "fairShare": {"halfLife": "10m", "shares": {"lab": 4}}});
    world.cache.apply_policy(&from_value(build::policy("physics", json!({"pods": rules}))).unwrap());
    world.cache.apply_ledger(
        "gres-ledger-physics-4",
        Some("1".into()),
        include_str!("../../fixtures/ledger-v2.json"),
    );
    world.cache.apply_ledger(
        "gres-ledger-physics-16",
        Some("1".into()),
        include_str!("../../fixtures/top-ups-v2.json"),
    );
    world.wait(0);

    let (cluster, usage) = (world.cache.cluster(), world.cache.usage());
    // One half-life has passed, and usage for each share is in thousandths.
    assert!(standings::of_past(cluster, usage)["lab"].per_share.abs_diff(1_000_000) <= 1);
    let limits = cluster.policy("physics").unwrap().limits().unwrap();
    let budget = budget_uses_of(cluster, limits, &usage.by_policy["physics"], Account::new("lab", "ada"))
        .next()
        .unwrap();
    assert_eq!([budget.budget, budget.used], [1070 * 60, 24_000]);
    assert_eq!(
        Record::read(include_str!("../../fixtures/history-v2.json")).unwrap().rows["lab"]["ada"],
        [1200]
    );
}
