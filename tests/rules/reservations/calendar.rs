//! The few instants that the calendar picks stand for all of time.

use std::sync::Arc;

use gres_operator::model::reservation::calendar::Calendar;
use gres_operator::model::reservation::schedule::Schedule;
use gres_operator::parse::time::{DAY, HOUR, MINUTE, Time};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::world::{START, World, at};

fn schedule(spec: Value) -> Arc<Schedule> {
    let spec = gres_operator::sandbox::build::Object(spec).with(json!({"tres": {"gpu": 1}})).0;
    Arc::new(World::new([]).parse("r", spec).unwrap().timing.schedule(START))
}

fn date(day: i64) -> String {
    at(day * DAY)[..10].into()
}

fn any_spec() -> impl Strategy<Value = Value> {
    let repeat = prop::sample::select(
        &[None, None, Some("Hourly"), Some("Daily"), Some("Weekday"), Some("Weekly")][..],
    );
    let zone = prop::sample::select(&["UTC", "Europe/Prague", "America/New_York"][..]);
    let start = (prop_oneof![0..3i64, 0..120i64], 0..12i64);
    (repeat, zone, start, 1..6i64, prop::collection::vec(1..15i64, 0..4)).prop_map(
        |(repeat, zone, (day, slot), length, skips)| {
            let unit = match repeat {
                Some("Hourly") => 10 * MINUTE,
                _ => HOUR,
            };
            let skip = repeat.map(|_| Vec::from_iter(skips.iter().map(|later| date(day + later))));
            json!({
                "startTime": at(day * DAY + slot * 30 * MINUTE), "duration": format!("{}s", length * unit),
                "repeat": repeat, "timeZone": zone, "skip": skip,
            })
        },
    )
}

/// Which of the schedules hold at an instant.
fn active(schedules: &[Arc<Schedule>], at: Time) -> Vec<usize> {
    let holds = |index: &usize| schedules[*index].windows(at).next().is_some_and(|window| window.start <= at);
    (0..schedules.len()).filter(holds).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 40, failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_meeting_is_found_in_time_and_none_is_made_up(specs in prop::collection::vec(any_spec(), 2..5)) {
        let schedules: Vec<_> = specs.into_iter().map(schedule).collect();
        let moments = Calendar::new(START).moments(&Vec::from_iter(&schedules));
        let found = Vec::from_iter(moments.list.iter().map(|moment| (moment.at, Vec::from_iter(moment.active.iter().map(|hold| hold.index)))));
        for (at, holds) in &found {
            prop_assert_eq!(holds, &active(&schedules, *at));
        }
        for window in schedules.iter().flat_map(|one| one.windows(START).take_while(|window| window.start < START + 150 * DAY)) {
            let meeting = active(&schedules, window.start);
            let is_found = found.iter().any(|(at, holds)| *at <= window.start && meeting.iter().all(|one| holds.contains(one)));
            prop_assert!(is_found, "{meeting:?} at {}", window.start);
        }
    }
}

/// Walking to either date would take minutes.
#[test]
fn a_date_years_ahead_is_met_by_a_hundred_hourly_series() {
    let hourly = |minute: i64| {
        schedule(json!({"startTime": at(minute % 60 * MINUTE), "duration": "30s", "repeat": "Hourly"}))
    };
    let skip = Vec::from_iter((1..500).map(|week| date(7 * week)));
    let others = [
        json!({"startTime": at(9 * 365 * DAY), "duration": "2h"}),
        json!({"startTime": at(0), "duration": "2h", "repeat": "Weekday", "skip": skip}),
    ];
    for other in others {
        let schedules = Vec::from_iter((0..100).map(hourly).chain([schedule(other)]));
        let moments = Calendar::new(START).moments(&Vec::from_iter(&schedules));
        let meetings = moments
            .list
            .iter()
            .filter(|moment| moment.active.len() > 1 && moment.active.last().unwrap().index == 100);
        assert_eq!(meetings.count(), 60);
    }
}
