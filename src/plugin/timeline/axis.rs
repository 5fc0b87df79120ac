//! The stretch of time that a timeline shows, with ticks on round times of a zone's clock.

use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::{DateTime, DateTimeSeries, Weekday};
use jiff::tz::TimeZone;

use crate::parse::time::{self, DAY, HOUR, MINUTE, Seconds, Time};
use crate::plugin::output::times::in_zone;

const MONTH: Seconds = 31 * DAY;
/// The possible distances between two ticks.
const STEPS: [Seconds; 19] = [
    MINUTE,
    2 * MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    7 * DAY,
    14 * DAY,
    MONTH,
    2 * MONTH,
    3 * MONTH,
    4 * MONTH,
    6 * MONTH,
];

pub struct Axis {
    pub from: Time,
    pub until: Time,
    pub zone: TimeZone,
}

impl Axis {
    pub fn span(&self) -> Seconds {
        self.until - self.from
    }

    /// Where a time lies, as a percentage of the width.
    pub fn percent(&self, at: Time) -> f64 {
        (at.clamp(self.from, self.until) - self.from) as f64 * 100.0 / self.span() as f64
    }

    /// The CSS that makes an element reach across this time.
    pub fn style(&self, during: Range<Time>) -> String {
        let left = self.percent(during.start);
        let width = self.percent(during.end) - left;
        format!("left:{left:.3}%;width:{width:.3}%")
    }

    /// A time as people read it.
    pub fn show(&self, at: Time) -> String {
        in_zone(at, &self.zone, "%a %-d %b %H:%M")
    }

    /// Round times with their labels, no closer together than `1 / parts` of the width. A label is a date if and only
    /// if it is at the start of a day.
    pub fn ticks(&self, parts: i64) -> Vec<(Time, String)> {
        self.ticks_every(self.step_for(parts))
    }

    /// The shortest round step that divides the width into at most so many parts.
    pub fn step_for(&self, parts: i64) -> Seconds {
        STEPS.into_iter().find(|step| step * parts >= self.span()).unwrap_or(MONTH)
    }

    fn ticks_every(&self, step: Seconds) -> Vec<(Time, String)> {
        let mut ticks = Vec::new();
        let mut earliest = self.from;
        for clock in self.round_times(step) {
            let Ok(timestamp) = self.zone.to_timestamp(clock) else { continue };
            let at = timestamp.as_second();
            if at >= self.until {
                break;
            }
            // If the clock skips from 02:00 to 03:00, both stand for the same instant, which gets only one tick.
            if at >= earliest {
                ticks.push((at, in_zone(at, &self.zone, label_pattern(clock, step))));
                earliest = at + 1;
            }
        }
        ticks
    }

    /// The stretches between round times that are `step` apart, each with the label of its start.
    pub fn columns(&self, step: Seconds) -> Vec<(Range<Time>, String)> {
        let mut columns = Vec::new();
        let mut ticks = self.ticks_every(step).into_iter().peekable();
        while let Some((from, label)) = ticks.next() {
            let until = ticks.peek().map_or(self.until, |&(next, _)| next);
            columns.push((from..until, label));
        }
        columns
    }

    /// Times on the zone's clock that are `step` apart, from the start of the axis's first day, week or month.
    fn round_times(&self, step: Seconds) -> DateTimeSeries {
        let first_day = self.zone.to_datetime(time::timestamp(self.from).unwrap_or_default()).start_of_day();
        if step >= MONTH {
            first_day.first_of_month().series((step / MONTH).months())
        } else if step >= 7 * DAY {
            let monday = first_day.saturating_sub(first_day.weekday().since(Weekday::Monday).days());
            monday.series(step.seconds())
        } else {
            first_day.series(step.seconds())
        }
    }
}

fn label_pattern(clock: DateTime, step: Seconds) -> &'static str {
    if clock != clock.start_of_day() {
        "%H:%M"
    } else if step >= MONTH {
        "%b %Y"
    } else {
        "%a %-d %b"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_fall_on_round_times_of_the_zone() {
        for (zone, from, span, expected) in [
            ("UTC", "2027-01-04T09:17:00Z", 8 * HOUR, "10:00,12:00,14:00,16:00"),
            ("Asia/Kolkata", "2027-01-04T09:17:00Z", DAY, "18:00,Tue 5 Jan,06:00,12:00"),
            ("UTC", "2027-01-04T09:17:00Z", 7 * DAY, "Wed 6 Jan,Fri 8 Jan,Sun 10 Jan"),
            ("UTC", "2027-01-06T09:17:00Z", 20 * DAY, "Mon 11 Jan,Mon 18 Jan,Mon 25 Jan"),
            ("Europe/Berlin", "2027-03-27T23:00:00Z", 4 * HOUR, "Sun 28 Mar,01:00,03:00,04:00"),
            ("UTC", "2027-01-04T09:17:00Z", 366 * DAY, "Apr 2027,Jul 2027,Oct 2027,Jan 2028"),
        ] {
            let from = time::parse(from, None).unwrap();
            let axis = Axis { from, until: from + span, zone: time::parse_zone(zone).unwrap() };
            assert_eq!(Vec::from_iter(axis.ticks(4).into_iter().map(|(_, label)| label)).join(","), expected);
        }
    }
}
