//! What a namespace may book for itself, and what that costs.

use std::sync::Arc;

use gres_operator::api::{GpuBooking, GpuReservation, keys};
use gres_operator::model::pod::submitter::Submitter;
use gres_operator::model::reservation::Reservation;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE, Seconds};
use gres_operator::parse::tres::Tres;
use gres_operator::reservation::allowance;
use gres_operator::sandbox::build;
use gres_operator::validation::reservation::judgement::Judgement;
use gres_operator::validation::reservation::{Approved, Verdict};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use crate::lab::Lab;
use crate::world::{START, World, at, outsider, owner, refused};

pub fn allowing(bookings: Value, limits: Value) -> World {
    let mut world = World::with_gpus(&[8, 8]);
    world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": bookings, "limits": limits}}));
    world.wait(0);
    world
}

pub fn gpus(count: i64, start: Seconds, length: Seconds) -> Value {
    json!({"tres": {"gpu": count}, "startTime": at(start), "duration": format!("{length}s")})
}

pub fn series(count: i64, start: Seconds, length: Seconds, more: Value) -> Value {
    build::Object(gpus(count, start, length)).with(more).0
}

/// Makes or edits `NAMESPACE/NAME` as the webhooks would, and returns what it costs.
pub fn book(world: &mut World, user: &str, name: &str, spec: Value) -> Result<String, String> {
    let (Verdict { judgement, approved }, stored) = judge(world, user, name, spec)?;
    judgement.for_booking().map_err(|invalid| invalid.to_string())?;
    let Judgement::Fits(fit) = judgement else { unreachable!() };
    let Approved { reservation, booked } = approved.unwrap();
    world.assign(reservation, booked);
    world.bookings.insert(name.into(), stored);
    world.wait(0);
    Ok(Vec::from_iter(fit.costs.iter().map(ToString::to_string)).join("; "))
}

/// What the judge says of it, and the booking as it would be stored.
pub fn judge(
    world: &mut World,
    user: &str,
    name: &str,
    spec: Value,
) -> Result<(Verdict, GpuBooking), String> {
    let ((namespace, own), cluster) = (name.split_once('/').unwrap(), world.cache.cluster());
    let old = cluster.reservation(name);
    let creator = Submitter { username: user.into(), ..Submitter::default() };
    let partition = spec["partition"].as_str().map(Into::into);
    let metadata = json!({"uid": name, "generation": old.map_or(1, |old| old.reservation.generation + 1)});
    let mut stored: GpuBooking =
        from_value(build::booking(namespace, own, spec).with(json!({"metadata": metadata})).0).unwrap();
    let grant = match world.bookings.get(name) {
        Some(before) if allowance::keeps_grant(cluster, before, &stored, world.now) => {
            before.annotations()[keys::GRANT].clone()
        }
        _ => {
            let grant = allowance::grant(cluster, namespace, partition.as_ref(), &creator);
            json!(grant.map_err(|invalid| invalid.to_string())?).to_string()
        }
    };
    stored.annotations_mut().insert(keys::GRANT.into(), grant);
    let object = GpuReservation::from(&stored);
    let reservation = Reservation::parse(&object, world.now).map_err(|invalid| invalid.to_string())?;
    Ok((world.cache.case_of(Arc::new(reservation), None).judge(), stored))
}

pub fn gpu_minutes(world: &World) -> f64 {
    let shards = world.cache.usage().by_policy["b"].shards.values();
    let used = shards
        .flat_map(|shard| shard.closed.iter().chain([&shard.period]))
        .flat_map(|period| period.used.values());
    used.filter_map(|sums| sums.0.get(&Tres::new("gpu", None))).sum::<i128>() as f64 / 60.0
}

#[test]
fn each_limit_of_an_allowance_is_named_when_it_is_passed() {
    let bookings =
        json!({"maxTres": {"gpu": 6}, "maxTresPerUser": {"gpu": 4}, "maxDuration": "4h", "maxAhead": "7d"});
    let mut world = allowing(bookings, Value::Null);
    book(
        &mut world,
        "alice",
        "lab/daily",
        series(3, HOUR, HOUR, json!({"repeat": "Daily", "repeatUntil": "2027-01-08"})),
    )
    .unwrap();
    for (user, name, spec, cause) in [
        ("bob", "lab/x", gpus(1, 0, 4 * HOUR + 1), "(maxDuration)"),
        ("bob", "lab/x", gpus(1, 7 * DAY + 1, HOUR), "(maxAhead)"),
        ("bob", "lab/x", series(1, 0, HOUR, json!({"repeat": "Weekly"})), "(maxAhead)"),
        ("bob", "lab/x", gpus(4, 3 * DAY + HOUR, 1), "(maxTres), and with this booking it would be 7"),
        ("alice", "other/x", gpus(2, DAY, 2 * HOUR), "(maxTresPerUser)"),
        ("bob", "other/x", json!({"nodeCount": 1, "duration": "1h"}), "it would be 8"),
        ("bob", "kube-system/x", gpus(1, 0, HOUR), "no GresPolicy has bookings"),
        (
            "bob",
            "lab/x",
            series(1, 0, HOUR, json!({"access": {"namespaces": ["other"]}})),
            "only for its own namespace",
        ),
        (
            "bob",
            "lab/x",
            series(1, 0, HOUR, json!({"partition": "b"})),
            "is not a partition of namespace lab",
        ),
    ] {
        refused(book(&mut world, user, name, spec), cause);
    }
    book(&mut world, "bob", "lab/after", gpus(4, 2 * HOUR, 4 * HOUR)).unwrap();
    book(&mut world, "bob", "lab/beside", gpus(3, HOUR, HOUR)).unwrap();
}

#[test]
fn a_booking_is_allowed_exactly_when_a_plain_count_of_each_hour_says_so() {
    for seed in 0..40 {
        let mut world = allowing(json!({"maxTres": {"gpu": 5}, "maxTresPerUser": {"gpu": 3}}), Value::Null);
        let (mut random, mut held) = (fastrand::Rng::with_seed(seed), Vec::<(&str, &str, i64, i64)>::new());
        for index in 0..12 {
            let (namespace, user) =
                (["lab", "other"][random.usize(..2)], ["alice", "bob", "carol"][random.usize(..3)]);
            let (count, start, length, days) =
                (random.i64(1..4), random.i64(1..12), random.i64(1..4), random.i64(1..4));
            let hours = Vec::from_iter((0..days).flat_map(|day| day * 24 + start..day * 24 + start + length));
            let fits = hours.iter().all(|&hour| {
                let sum = |is_in: &dyn Fn(&str, &str) -> bool| {
                    held.iter()
                        .filter(|one| one.2 == hour && is_in(one.0, one.1))
                        .map(|one| one.3)
                        .sum::<i64>()
                };
                count + sum(&|other, _| other == namespace) <= 5
                    && count + sum(&|_, other| other == user) <= 3
            });
            let repeat = json!({"repeat": "Daily", "repeatUntil": at(start * HOUR + (days - 1) * DAY)[..10]});
            let outcome = book(
                &mut world,
                user,
                &format!("{namespace}/b{index}"),
                series(count, start * HOUR, length * HOUR, repeat),
            );
            assert_eq!(outcome.is_ok(), fits, "seed {seed}: {outcome:?}");
            held.extend(hours.into_iter().filter(|_| fits).map(|hour| (namespace, user, hour, count)));
        }
    }
}

#[test]
fn a_tighter_policy_cancels_nothing_and_lets_a_booking_shrink_but_not_grow() {
    let mut world = allowing(json!({}), Value::Null);
    book(&mut world, "alice", "lab/paper", gpus(8, 0, 2 * HOUR)).unwrap();
    world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": {"maxTres": {"gpu": 1}}}}));
    assert_eq!(world.run(owner("p", "paper").gpus(8), "n1").unwrap().unwrap(), "lab/paper");
    refused(book(&mut world, "alice", "lab/paper", gpus(8, 0, 3 * HOUR)), "(maxTres)");
    // A new grant would name Bob, and would be judged by the tighter policy.
    book(&mut world, "bob", "lab/paper", gpus(8, 0, HOUR)).unwrap();
    let reservation = &world.cache.cluster().reservation("lab/paper").unwrap().reservation;
    assert_eq!(reservation.grant.as_ref().unwrap().creator, "alice");

    world.cache.remove_policy(&"b".into());
    book(&mut world, "alice", "lab/paper", gpus(8, 0, 30 * MINUTE)).unwrap();
    refused(book(&mut world, "alice", "lab/paper", gpus(8, 0, HOUR)), "no GresPolicy has bookings");
}

#[test]
fn booked_time_costs_the_same_used_or_idle_and_owners_need_no_funding() {
    for used in [0, 2, 4] {
        let mut world = allowing(json!({}), json!({"whenSpent": "Evict", "grpTresMins": {"gpu": 40}}));
        assert_eq!(
            book(&mut world, "alice", "lab/paper", gpus(4, MINUTE, 10 * MINUTE)).unwrap(),
            "it costs 40 gpu-minutes of GresPolicy b, which leaves 0"
        );
        refused(world.run(outsider("late").gpus(1).key(keys::TIME, "1"), "n2"), "QOSGrpGRESMinutes");
        refused(
            book(&mut world, "bob", "lab/more", gpus(1, HOUR, MINUTE)),
            "the booking needs 1 and 0 is left",
        );
        world.wait(MINUTE);
        for index in 0..used {
            world.run(owner(&format!("p{index}"), "paper").gpus(1), "n1").unwrap();
        }
        world.wait(10 * MINUTE);
        (0..used).for_each(|index| world.remove(&format!("p{index}")));
        world.wait(HOUR);
        assert_eq!(gpu_minutes(&world), 40.0, "with {used} in use");
    }
}

#[test]
fn cancelling_frees_the_time_ahead() {
    for (after, charged) in [(30, 0.0), (4 * MINUTE, 12.0)] {
        let mut world = allowing(json!({}), json!({"whenSpent": "Evict", "grpTresMins": {"gpu": 40}}));
        book(&mut world, "alice", "lab/paper", gpus(4, MINUTE, 10 * MINUTE)).unwrap();
        world.wait(after);
        world.cache.set_reservation(&"lab/paper".into(), None);
        world.wait(0);
        world.wait(HOUR);
        assert_eq!(gpu_minutes(&world), charged);
        book(&mut world, "alice", "lab/next", gpus(1, DAY, (40 - charged as i64) * MINUTE)).unwrap();
    }
}

#[test]
fn each_period_funds_its_part_of_a_series() {
    let mut world = allowing(
        json!({}),
        json!({"whenSpent": "Evict", "grpTresMins": {"gpu": 100}, "resetPeriod": "Daily"}),
    );
    refused(
        book(&mut world, "alice", "lab/x", series(1, HOUR, HOUR, json!({"repeat": "Daily"}))),
        "repeatUntil",
    );
    book(
        &mut world,
        "alice",
        "lab/daily",
        series(1, HOUR, HOUR, json!({"repeat": "Daily", "repeatUntil": "2027-01-10"})),
    )
    .unwrap();
    refused(
        book(&mut world, "bob", "lab/x", gpus(1, 5 * DAY, 41 * MINUTE)),
        "in the period from 2027-01-09T00:00:00Z and 40 is left",
    );
    book(&mut world, "bob", "lab/x", gpus(1, 7 * DAY, 100 * MINUTE)).unwrap();
}

#[test]
fn a_booking_is_charged_once_whenever_the_leader_is_away() {
    for (from, until) in [(0, 30), (30, 90), (30, 900), (120, 300), (600, 900), (700, 701), (30, 2 * HOUR)] {
        let mut lab = Lab::new(START);
        lab.world.policy("b", json!({"pods": {"namespaceSelector": {}, "bookings": {}, "limits": {"whenSpent": "Evict", "grpTresMins": {"gpu": 100}}}}));
        lab.wait(0);
        book(&mut lab.world, "alice", "lab/paper", gpus(4, MINUTE, 10 * MINUTE)).unwrap();
        (0..from / 10).for_each(|_| lab.wait(10));
        lab.is_up = false;
        lab.wait(until - from);
        lab.restart();
        (0..70).for_each(|_| lab.wait(10));
        assert_eq!(gpu_minutes(&lab.world), 40.0, "away from {from} until {until}");
    }
}

#[test]
fn owners_take_no_more_than_is_booked_of_what_a_budget_counts() {
    for (budget, caps_cpu) in [("gpu", false), ("cpu", true), ("billing", true)] {
        let mut world = allowing(json!({}), json!({"whenSpent": "Evict", "grpTresMins": {budget: 600}}));
        book(&mut world, "alice", "lab/small", json!({"tres": {"cpu": 2}, "duration": "1h"})).unwrap();
        refused(world.admit(&build::pod("lab", "p").inside("small").gpus(1)), "nvidia.com/gpu");
        let cpus = |name: &str| build::pod("lab", name).inside("small").asks("cpu", 2);
        world.run(cpus("first"), "n1").unwrap();
        assert_eq!(world.run(cpus("second"), "n1").is_err(), caps_cpu, "under a budget of {budget}");
    }
}

#[test]
fn no_edit_passes_an_allowance_as_if_it_were_a_shrinking() {
    let mut world = allowing(json!({"maxDuration": "1h", "maxAhead": "60d"}), Value::Null);
    book(
        &mut world,
        "alice",
        "lab/hourly",
        series(1, 0, HOUR, json!({"repeat": "Hourly", "repeatUntil": "2027-02-25"})),
    )
    .unwrap();
    refused(
        book(&mut world, "alice", "lab/hourly", series(1, 0, HOUR, json!({"repeat": "Hourly"}))),
        "(maxAhead)",
    );
    book(&mut world, "alice", "lab/later", gpus(1, 9 * DAY, HOUR)).unwrap();
    world.wait(5 * DAY);
    refused(
        book(&mut world, "alice", "lab/later", json!({"tres": {"gpu": 1}, "duration": "4d"})),
        "(maxDuration)",
    );
    let limits = json!({"whenSpent": "Evict", "grpTresMins": {"gpu": 10}});
    world.policy("paid", json!({"nodes": {}, "pods": {"optIn": true, "limits": limits}}));
    world.wait(0);
    refused(
        book(&mut world, "alice", "lab/later", series(1, 9 * DAY, HOUR, json!({"partition": "paid"}))),
        "GresPolicy paid has a budget",
    );
}

#[test]
fn an_edit_of_the_times_neither_refunds_nor_charges_the_past() {
    let mut world = allowing(json!({}), json!({"whenSpent": "Evict", "grpTresMins": {"gpu": 1000}}));
    book(&mut world, "alice", "lab/cut", gpus(6, 0, HOUR)).unwrap();
    book(&mut world, "alice", "lab/moved", gpus(2, DAY, HOUR)).unwrap();
    world.wait(30);
    book(&mut world, "alice", "lab/cut", gpus(6, 0, 1)).unwrap();
    book(&mut world, "alice", "lab/moved", gpus(2, 0, 90)).unwrap();
    world.wait(HOUR);
    assert_eq!(gpu_minutes(&world), 3.0 + 2.0);
}

#[test]
fn what_is_lent_is_taken_from_one_booking_only() {
    let mut world =
        allowing(json!({"maxStartDelay": "2m"}), json!({"whenSpent": "Evict", "grpTresMins": {"gpu": 1000}}));
    for name in ["lab/a", "lab/b", "lab/c", "lab/d"] {
        book(&mut world, "alice", name, gpus(4, 0, HOUR)).unwrap();
    }
    world.run(outsider("borrower").gpus(4).key(keys::PREEMPTIBLE, "true"), "n1").unwrap();
    world.wait(1);
    let before = gpu_minutes(&world);
    world.wait(MINUTE);
    assert_eq!((gpu_minutes(&world) - before).round(), 12.0 + 4.0);
}

#[test]
fn monthly_keeps_the_weekday_and_the_week() {
    let world = World::with_gpus(&[1]);
    let spec = json!({"tres": {"gpu": 1}, "startTime": "2027-01-12T09:00:00+01:00", "repeat": "monthly", "timeZone": "Europe/Berlin"});
    let schedule = world.parse("r", spec).unwrap().timing.schedule(START);
    let starts = Vec::from_iter(schedule.windows(START).take(4).map(|window| time::show(window.start)));
    assert_eq!(
        starts,
        ["2027-01-12T08:00:00Z", "2027-02-09T08:00:00Z", "2027-03-09T08:00:00Z", "2027-04-13T07:00:00Z"]
    );
}

#[test]
fn a_booking_fills_its_teams_guarantee_and_the_rest_of_it_is_borrowed_time() {
    let mut world = allowing(json!({}), json!({"grpTresMins": {"gpu": 1000}, "whenSpent": "Evict"}));
    let quota = build::quota("lab", json!({"namespaces": ["lab"], "guarantee": {"gpu": 4}}));
    world.cache.apply_quota(&from_value(quota).unwrap());
    world.wait(1);
    book(&mut world, "ada", "lab/talk", gpus(6, MINUTE, 10 * MINUTE)).unwrap();
    world.wait(MINUTE - 1);
    world.wait(HOUR);
    let shard = world.cache.usage().by_policy["b"].shards.values().next().unwrap();
    let used = json!(shard.period.used["lab"]);
    assert_eq!([&used["gpu"], &used["borrowed+gpu"]], [6 * 600, 2 * 600]);
}
