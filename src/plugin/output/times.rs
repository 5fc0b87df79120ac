//! Formats times and durations as Slurm does.

use jiff::tz::TimeZone;

use super::Format;
use crate::parse::time::{self, DAY, HOUR, MINUTE, NEVER, Seconds, Time};

/// A time in the user's time zone, such as `2027-01-31T09:00:00`.
pub fn local(at: Time) -> String {
    in_zone(at, &TimeZone::system(), "%Y-%m-%dT%H:%M:%S")
}

/// A local time for a table. A CSV file may be read in another zone, so there the time has its offset.
pub fn for_table(format: Format, at: Time) -> String {
    if format == Format::Csv { in_zone(at, &TimeZone::system(), "%Y-%m-%dT%H:%M:%S%:z") } else { local(at) }
}

/// `pattern` is as for `strftime`.
pub fn in_zone(at: Time, zone: &TimeZone, pattern: &str) -> String {
    match time::timestamp(at) {
        Some(at) => at.to_zoned(zone.clone()).strftime(pattern).to_string(),
        None => "UNLIMITED".into(),
    }
}

/// A duration as `[d-]HH:MM:SS`.
pub fn duration(seconds: Seconds) -> String {
    if seconds == NEVER {
        return "UNLIMITED".into();
    }
    let seconds = seconds.max(0);
    let days = if seconds >= DAY { format!("{}-", seconds / DAY) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE)
}
