//! Points in time. The rules count in whole seconds since the Unix epoch.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::{Parsed, quoted};

pub type Time = i64;
pub type Seconds = i64;

/// The end time of something that never ends. A saturating addition to it still gives `NEVER`.
pub const NEVER: Time = Time::MAX;
pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;
pub const DAY: Seconds = 24 * HOUR;

/// Reads an RFC 3339 time. A time without an offset is taken as local time in `zone`, and is refused if no
/// zone is given.
pub fn parse(text: &str, zone: Option<&TimeZone>) -> Parsed<Time> {
    if let Ok(time) = text.trim().parse::<Timestamp>() {
        return Ok(time.as_second());
    }
    let malformed = |_| format!("{} is not a time, such as 2027-01-04T09:00:00Z", quoted(text));
    let local: civil::DateTime = text.trim().parse().map_err(malformed)?;
    let zone = zone.ok_or_else(|| {
        format!("{} has no time zone; add Z or an offset such as +01:00, or set timeZone", quoted(text))
    })?;
    Ok(zone.to_timestamp(local).map_err(malformed)?.as_second())
}

pub fn parse_date(text: &str) -> Parsed<civil::Date> {
    // YAML readers turn a bare date into midnight UTC.
    let date = text.trim().trim_end_matches("T00:00:00Z");
    date.parse().map_err(|_| format!("{} is not a date, such as 2027-05-31", quoted(text)))
}

pub fn parse_zone(text: &str) -> Parsed<TimeZone> {
    let zone = TimeZone::get(text.trim()).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| format!("{} is not an IANA time zone, such as Europe/Prague", quoted(text)))
}

/// Converts a time to a [`Timestamp`]. It gives `None` for [`NEVER`], or any other time that is out of range.
pub fn timestamp(time: Time) -> Option<Timestamp> {
    Timestamp::from_second(time).ok()
}

pub fn show(time: Time) -> String {
    timestamp(time).map_or_else(|| "further notice".into(), |time| time.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_time_needs_a_zone() {
        let prague = parse_zone(" europe/prague").unwrap();
        for text in
            ["2027-01-04T09:00:00Z", "2027-01-04 10:00+01:00", "2027-01-04t09:00:00z", "2027-01-04T10:00"]
        {
            assert_eq!(parse(text, Some(&prague)).map(show).unwrap(), "2027-01-04T09:00:00Z", "{text}");
        }
        assert!(parse("2027-01-04T10:00", None).unwrap_err().contains("no time zone"));
        assert!(parse("2027-02-31T10:00:00Z", None).unwrap_err().contains("not a time"));
        assert!(parse_zone("Mars/Olympus").unwrap_err().contains("not an IANA time zone"));
    }
}
