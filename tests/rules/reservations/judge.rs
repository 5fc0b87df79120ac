//! What the judge offers can be taken, and it names the pods that a booking or an edit would evict.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR, MINUTE, Seconds};
use gres_operator::reservation::objection::Objection;
use gres_operator::sandbox::build;
use gres_operator::validation::reservation::judgement::{Fit, Judgement, Later};
use serde_json::{Value, json};

use super::allowances::{allowing, book, gpus, judge, series};
use crate::world::{START, World, at, outsider, owner, refused};

fn ask(world: &mut World, user: &str, name: &str, spec: Value) -> Judgement {
    judge(world, user, name, spec).unwrap().0.judgement
}

fn fit(world: &mut World, user: &str, name: &str, spec: Value) -> Fit {
    match ask(world, user, name, spec) {
        Judgement::Fits(fit) => fit,
        refusal => panic!("{refusal:?}"),
    }
}

fn later(world: &mut World, spec: Value) -> Later {
    match ask(world, "alice", "lab/new", spec) {
        Judgement::Refused(refusal) => refusal.later,
        fits => panic!("{fits:?}"),
    }
}

fn after(seconds: Seconds) -> Later {
    Later::Fits(START + seconds)
}

#[test]
fn an_offer_waits_for_the_allowance_as_well_as_for_the_gpus() {
    let mut world = allowing(json!({"maxTresPerUser": {"gpu": 12}}), Value::Null);
    book(&mut world, "bob", "other/all", gpus(12, 0, 2 * HOUR)).unwrap();
    book(&mut world, "alice", "lab/own", gpus(8, 2 * HOUR, 3 * HOUR)).unwrap();
    assert_eq!(later(&mut world, gpus(8, 0, HOUR)), after(5 * HOUR));
    refused(book(&mut world, "alice", "lab/new", gpus(8, 0, HOUR)), "it could start at 2027-01-04T13:00:00Z");
    assert_eq!(later(&mut world, gpus(13, 6 * HOUR, HOUR)), Later::NoHelp);
}

#[test]
fn an_offer_waits_for_the_next_budget() {
    let mut world = allowing(
        json!({}),
        json!({"grpTresMins": {"gpu": 600}, "whenSpent": "Evict", "resetPeriod": "Daily"}),
    );
    book(&mut world, "bob", "lab/first", gpus(8, 0, HOUR)).unwrap();
    assert_eq!(later(&mut world, gpus(4, 0, HOUR)), after(16 * HOUR));
    assert_eq!(later(&mut world, gpus(11, 2 * HOUR, HOUR)), Later::NoHelp);
}

#[test]
fn no_start_is_offered_that_is_too_far_ahead() {
    let mut world = allowing(json!({"maxAhead": "1d"}), Value::Null);
    book(&mut world, "bob", "other/all", gpus(16, 0, 2 * DAY)).unwrap();
    let Later::Refused(objection) = later(&mut world, gpus(1, 0, HOUR)) else { panic!() };
    assert!(matches!(*objection, Objection::TooFarAhead { .. }));
    refused(book(&mut world, "alice", "lab/new", gpus(1, 0, HOUR)), "a later start would not help");
}

#[test]
fn every_offer_can_be_taken_and_no_earlier_hour_could() {
    let mut offers = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let terms = json!({"maxTres": {"gpu": 12}, "maxTresPerUser": {"gpu": 8}, "maxAhead": "30h"});
        let mut world = allowing(
            terms,
            json!({"per": "Namespace", "grpTresMins": {"gpu": 4000}, "whenSpent": "Evict", "resetPeriod": "Daily"}),
        );
        for index in 0..12 {
            let user = ["alice", "bob", "carol"][random.usize(..3)];
            let name = format!("{}/b{index}", ["lab", "other"][random.usize(..2)]);
            let count = random.i64(2..=8);
            let asked = random.i64(0..8);
            let length = random.i64(1..5) * HOUR;
            let from = |hour: i64| gpus(count, hour * HOUR, length);
            let start = match ask(&mut world, user, &name, from(asked)) {
                Judgement::Fits(_) => asked,
                Judgement::Refused(refusal) => {
                    let Later::Fits(offered) = refusal.later else { continue };
                    offers += 1;
                    let hour = (offered - START) / HOUR;
                    // A start that lets the next period pay for a part is not sought.
                    for earlier in
                        (asked..hour).filter(|earlier| earlier * HOUR + length <= 16 * HOUR || *earlier >= 16)
                    {
                        let judgement = ask(&mut world, user, &name, from(earlier));
                        assert!(
                            matches!(judgement, Judgement::Refused(_)),
                            "seed {seed}: {earlier} before {hour}"
                        );
                    }
                    hour
                }
            };
            book(&mut world, user, &name, from(start)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
    }
    assert!(offers > 100, "{offers}");
}

#[test]
fn an_offer_for_a_series_keeps_clear_of_another_series() {
    let mut world = allowing(json!({"maxTres": {"gpu": 4}}), Value::Null);
    let daily = |start| series(4, start, 2 * HOUR, json!({"repeat": "Daily", "repeatUntil": "2027-01-20"}));
    book(&mut world, "bob", "lab/first", daily(3 * DAY + HOUR)).unwrap();
    assert_eq!(later(&mut world, daily(2 * HOUR)), after(3 * HOUR));
}

#[test]
fn a_booking_that_preempts_names_its_victims_and_a_start_that_has_none() {
    let mut world = allowing(json!({"flags": ["Preempt"]}), Value::Null);
    world.run(outsider("training").gpus(8).grace(0).key(keys::TIME, "5h"), "n1").unwrap();
    world.run(outsider("brief").gpus(4).grace(0).key(keys::TIME, "30m"), "n2").unwrap();
    assert_eq!(fit(&mut world, "alice", "lab/b", gpus(8, HOUR, HOUR)).victims, []);
    let all = fit(&mut world, "alice", "lab/b", gpus(16, HOUR, HOUR));
    assert_eq!(all.harmless_start, Some(START + 5 * HOUR));
    assert_eq!(
        all.evictions().unwrap(),
        "it evicts 1 running pod(s), the first at 2027-01-04T08:59:56Z, unless they end before: other/training; \
         a start at 2027-01-04T13:00:00Z would evict nobody"
    );
    book(&mut world, "alice", "lab/b", gpus(16, HOUR, HOUR)).unwrap();
    assert_eq!(fit(&mut world, "bob", "lab/after", gpus(16, 3 * HOUR, HOUR)).victims, []);
}

#[test]
fn a_shorter_booking_names_its_own_pods_that_must_go_sooner() {
    let mut world = allowing(json!({}), json!({"grpTresMins": {"gpu": 10_000}, "whenSpent": "Evict"}));
    book(&mut world, "alice", "lab/b", gpus(4, 0, 4 * HOUR)).unwrap();
    world.run(owner("long", "b").gpus(2).key(keys::TIME, "3h"), "n1").unwrap();
    world.run(owner("brief", "b").gpus(2).key(keys::TIME, "10m"), "n1").unwrap();
    world.wait(MINUTE);
    let shorter = fit(&mut world, "alice", "lab/b", gpus(4, 0, HOUR));
    assert_eq!(Vec::from_iter(shorter.victims.iter().map(|victim| victim.name.as_deref())), [Some("long")]);
    assert_eq!(
        (shorter.costs[0].before - shorter.costs[0].amount, shorter.harmless_start),
        (4.0 * 3.0 * 3600.0, None)
    );
    let longer = fit(&mut world, "bob", "lab/b", gpus(4, 0, 5 * HOUR));
    assert_eq!((longer.victims.len(), longer.takes_over_from.as_deref()), (0, Some("alice")));
}

#[test]
fn a_move_is_preferred_to_an_eviction() {
    let mut world = World::with_gpus(&[8, 8]);
    let later = json!({"tres": {"gpu": 4}, "startTime": crate::world::at(DAY)});
    assert_eq!(world.book("floats", later.clone()).unwrap(), "n1=4");
    world.run(outsider("training").gpus(4), "n2").unwrap();
    let preempting =
        json!({"tresPerNode": {"gpu": 8}, "startTime": later["startTime"], "flags": ["Preempt"]});
    assert_eq!(world.judge("new", preempting.clone()).unwrap(), Vec::<String>::new());
    assert_eq!(world.book("new", preempting).unwrap(), "n1=8");
    assert!(world.evictions("n2").is_empty());
}

#[test]
fn no_start_is_offered_after_the_last_day_of_a_series() {
    let limits = json!({"grpTresMins": {"gpu": 600}, "whenSpent": "Evict", "resetPeriod": "Monthly"});
    let mut world = allowing(json!({}), limits);
    book(&mut world, "bob", "lab/first", gpus(6, 0, HOUR)).unwrap();
    let daily = |count| json!({"tres": {"gpu": count}, "startTime": at(DAY), "duration": "1h", "repeat": "Daily", "repeatUntil": "2027-01-06"});
    book(&mut world, "alice", "lab/new", daily(1)).unwrap();
    assert_eq!(later(&mut world, daily(4)), Later::NoHelp);
}

#[test]
fn an_edit_names_the_pods_that_go_once_its_owners_have_left_the_old_node() {
    let mut world = allowing(json!({"flags": ["Preempt"]}), Value::Null);
    world.node(build::gpu_node("v", 4, "V100"));
    world.run(outsider("colleague").gpus(4), "v").unwrap();
    let of_type = |kind: &str| json!({"tres": {kind: 4}, "startTime": at(0), "duration": "4h"});
    book(&mut world, "alice", "lab/b", of_type("gpu:a100")).unwrap();
    world.run(owner("mine", "b").gpus(4), "n1").unwrap();
    world.wait(MINUTE);
    let moved = fit(&mut world, "alice", "lab/b", of_type("gpu:v100"));
    assert_eq!(
        Vec::from_iter(moved.victims.iter().map(|victim| victim.name.as_deref())),
        [Some("colleague")]
    );

    let smaller = fit(
        &mut world,
        "alice",
        "lab/b",
        json!({"tres": {"gpu:a100": 2}, "startTime": at(0), "duration": "4h"}),
    );
    assert_eq!(
        smaller.warnings,
        ["its running pods have 4 GPUs, more than it holds, and keep them until they end"]
    );
}
