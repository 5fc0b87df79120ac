use gres_operator::parse::time::{self, DAY, HOUR};
use gres_operator::sandbox::build::Object;
use serde_json::{Value, json};

use crate::world::{World, at, refused};

fn starts(spec: Value, from: &str, count: usize) -> Vec<String> {
    let world = World::new([]);
    let reservation =
        world.parse("r", Object(json!({"nodeCount": 1, "duration": "30m"})).with(spec).0).unwrap();
    let schedule = reservation.timing.schedule(world.now);
    schedule
        .windows(time::parse(from, None).unwrap())
        .take(count)
        .map(|window| time::show(window.start)[5..16].into())
        .collect()
}

#[test]
fn a_daily_series_keeps_its_local_hour_across_both_clock_changes() {
    let daily = |hour: &str| json!({"startTime": format!("2027-01-05T{hour}"), "repeat": "Daily", "timeZone": "Europe/Prague"});
    assert_eq!(starts(daily("09:00"), "2027-03-27T00:00Z", 2), ["03-27T08:00", "03-28T07:00"]);
    assert_eq!(starts(daily("09:00"), "2027-10-30T00:00Z", 2), ["10-30T07:00", "10-31T08:00"]);
    // 02:30 does not exist on 28 March, so it starts at 03:30. On 31 October it comes twice, and the first counts.
    assert_eq!(starts(daily("02:30"), "2027-03-27T00:00Z", 3), ["03-27T01:30", "03-28T01:30", "03-29T00:30"]);
    assert_eq!(starts(daily("02:30"), "2027-10-30T00:00Z", 3), ["10-30T00:30", "10-31T00:30", "11-01T01:30"]);
}

#[test]
fn each_kind_of_series_falls_on_its_days() {
    let cases = [
        (json!({"repeat": "hourly"}), vec!["01-04T08:00", "01-04T09:00", "01-04T10:00"]),
        (
            json!({"repeat": "Hourly", "skip": ["2027-01-04"]}),
            vec!["01-05T00:00", "01-05T01:00", "01-05T02:00"],
        ),
        (json!({"repeat": "Weekly"}), vec!["01-04T08:00", "01-11T08:00", "01-18T08:00"]),
        (
            json!({"repeat": "Weekly", "days": ["thursday", "Tue"]}),
            vec!["01-05T08:00", "01-07T08:00", "01-12T08:00"],
        ),
        (json!({"repeat": "WEEKEND"}), vec!["01-09T08:00", "01-10T08:00", "01-16T08:00"]),
        (
            json!({"repeat": "Weekday", "startTime": at(3 * DAY)}),
            vec!["01-07T08:00", "01-08T08:00", "01-11T08:00"],
        ),
        (
            json!({"repeat": "Daily", "skip": ["2027-01-05"], "repeatUntil": "2027-01-06"}),
            vec!["01-04T08:00", "01-06T08:00"],
        ),
        (
            json!({"repeat": "Weekend", "timeZone": "Pacific/Honolulu"}),
            vec!["01-04T08:00", "01-10T08:00", "01-11T08:00"],
        ),
    ];
    for (spec, expected) in cases {
        assert_eq!(starts(spec.clone(), &at(0), 3), expected, "{spec}");
    }
}

#[test]
fn clashes_are_judged_over_future_occurrences() {
    let mut world = World::with_gpus(&[1]);
    world
        .book(
            "weekly",
            json!({"nodeCount": 1, "startTime": at(14 * DAY), "repeat": "Weekly", "skip": ["2027-02-08"]}),
        )
        .unwrap();
    let one_off = |days: i64| json!({"nodeCount": 1, "startTime": at(days * DAY)});
    assert!(world.book("before-the-first", one_off(7)).is_ok());
    assert!(world.book("on-the-skipped", one_off(35)).is_ok());
    refused(world.book("r", one_off(28)), "reservation weekly");
    refused(world.book("r", one_off(7 * 400)), "reservation weekly");
}

#[test]
fn two_endless_series_clash_if_a_clock_change_ever_brings_them_together() {
    let daily = |local: &str, zone: &str| json!({"nodeCount": 1, "startTime": format!("2027-01-05T{local}"), "repeat": "Daily", "timeZone": zone});
    let mut world = World::with_gpus(&[1]);
    world.book("prague", daily("14:00", "Europe/Prague")).unwrap();
    // They are an hour apart, but for the weeks in which only America has changed its clocks.
    refused(world.book("r", daily("09:00", "America/New_York")), "reservation prague");
    assert!(world.book("london", daily("14:00", "Europe/London")).is_ok());
    refused(
        world.book(
            "r",
            json!({"nodeCount": 1, "startTime": at(900 * DAY + HOUR / 2), "duration": 1, "repeat": "Hourly"}),
        ),
        "overlaps",
    );
}
