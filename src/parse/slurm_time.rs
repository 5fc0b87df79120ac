//! Times as scontrol takes them: `now+2hours`, `tomorrowT09:00`, `teatime`, `01/02/27-3:00PM`.

use jiff::civil::{Date, Time as Clock};
use jiff::tz::TimeZone;

use super::time::{self, NEVER, Time};
use super::{Parsed, duration, is_digits, quoted};

const NAMED: [(&str, i8); 5] =
    [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

/// Reads a time. A time with no date, or a date with no year, means the next time that it comes round.
pub fn parse(text: &str, zone: &TimeZone, now: Time) -> Parsed<Time> {
    let clean = text.trim().to_ascii_lowercase();
    let found = if let Some(offset) = clean.strip_prefix("now") {
        from_now(&offset.replace(' ', ""), now)
    } else if let Some(unix_seconds) = clean.strip_prefix("uts") {
        unix_seconds.parse().ok()
    } else if let Ok(timestamp) = clean.parse::<jiff::Timestamp>() {
        Some(timestamp.as_second())
    } else {
        local(&clean, zone, now)
    };
    found.filter(|&at| time::timestamp(at).is_some()).ok_or_else(|| {
        format!(
            "{} is not a time, such as now+2hours, 15:00, tomorrowT09:00 or 2027-01-04T09:00",
            quoted(text)
        )
    })
}

fn from_now(offset: &str, now: Time) -> Option<Time> {
    if offset.is_empty() {
        return Some(now);
    }
    let (sign, length) = offset.split_at_checked(1)?;
    // A bare number means seconds here, although in a duration it means minutes.
    let seconds = if is_digits(length) { length.parse().ok()? } else { duration::parse(length).ok()? };
    if seconds == NEVER {
        return None;
    }
    match sign {
        "+" => now.checked_add(seconds),
        "-" => now.checked_sub(seconds),
        _ => None,
    }
}

/// Reads a date, a time of day, or both, as local time in `zone`.
fn local(text: &str, zone: &TimeZone, now: Time) -> Option<Time> {
    let (date, clock) = split_date_and_clock(text)?;
    let today = zone.to_datetime(time::timestamp(now)?).date();
    let on = |date: Date, clock: Clock| {
        zone.to_timestamp(date.to_datetime(clock)).ok().map(jiff::Timestamp::as_second)
    };
    let date = date.trim_end_matches([' ', '-', 't']);
    if date.is_empty() {
        let clock = clock?;
        let later_today = on(today, clock).filter(|&at| at > now);
        return later_today.or_else(|| on(today.tomorrow().ok()?, clock));
    }
    on(parse_date(date, today)?, clock.unwrap_or(Clock::midnight()))
}

/// The text of the date, which may be empty, and the time of day if there is one after it.
fn split_date_and_clock(text: &str) -> Option<(&str, Option<Clock>)> {
    for (name, hour) in NAMED {
        if let Some(date) = text.strip_suffix(name) {
            return Some((date, Some(Clock::new(hour, 0, 0, 0).ok()?)));
        }
    }
    let Some((up_to_hour, _)) = text.split_once(':') else { return Some((text, None)) };
    let date = up_to_hour.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((date, Some(clock(&text[date.len()..])?)))
}

fn parse_date(text: &str, today: Date) -> Option<Date> {
    match text {
        "today" => Some(today),
        "tomorrow" => today.tomorrow().ok(),
        text if !text.contains('-') => american(text, today),
        text if text.len() == "YYYY-MM-DD".len() => text.parse().ok(),
        _ => None,
    }
}

/// `9:30`, `9:30:15` or `3:00pm`.
fn clock(text: &str) -> Option<Clock> {
    let digits = text.trim_end_matches(['a', 'p', 'm', ' ']);
    let fields = numbers(digits.split(':'))?;
    let hour = match (text[digits.len()..].trim(), *fields.first()?) {
        ("", hour) => hour,
        ("am", hour @ 1..=12) => hour % 12,
        ("pm", hour @ 1..=12) => hour % 12 + 12,
        _ => return None,
    };
    match fields[1..] {
        [minute] => Clock::new(hour, minute, 0, 0).ok(),
        [minute, second] => Clock::new(hour, minute, second, 0).ok(),
        _ => None,
    }
}

/// `MMDD[YY]`, `MM/DD[/YY]` or `MM.DD[.YY]`.
fn american(text: &str, today: Date) -> Option<Date> {
    let fields = if is_digits(text) && text.len().is_multiple_of(2) {
        numbers((0..text.len()).step_by(2).map(|at| &text[at..at + 2]))?
    } else {
        numbers(text.split(['/', '.']))?
    };
    match fields[..] {
        [month, day, year] => Date::new(2000 + i16::from(year), month, day).ok(),
        // The next February 29 may be eight years ahead.
        [month, day] => (0..=8)
            .filter_map(|ahead| Date::new(today.year() + ahead, month, day).ok())
            .find(|&date| date >= today),
        _ => None,
    }
}

fn numbers<'a>(fields: impl Iterator<Item = &'a str>) -> Option<Vec<i8>> {
    fields.map(|field| if is_digits(field) && field.len() <= 2 { field.parse().ok() } else { None }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_times_are_local_and_lie_ahead() {
        let zone = time::parse_zone("Europe/Prague").unwrap();
        let now = time::parse("2026-12-30T13:00:00+01:00", None).unwrap();
        for (text, expected) in [
            (" NOW", "2026-12-30T13:00"),
            ("now+90", "2026-12-30T13:01:30"),
            ("now + 2hours", "2026-12-30T15:00"),
            ("now-1day", "2026-12-29T13:00"),
            ("Teatime", "2026-12-30T16:00"),
            ("noon", "2026-12-31T12:00"),
            ("midnight", "2026-12-31T00:00"),
            ("tomorrow noon", "2026-12-31T12:00"),
            ("9:30", "2026-12-31T09:30"),
            ("3:00PM", "2026-12-30T15:00"),
            ("12:00AM", "2026-12-31T00:00"),
            ("TomorrowT09:00", "2026-12-31T09:00"),
            ("010227", "2027-01-02T00:00"),
            ("01.02.27", "2027-01-02T00:00"),
            ("01/02-15:00", "2027-01-02T15:00"),
            ("2027-01-02", "2027-01-02T00:00"),
            ("2027-07-02 15:04:05", "2027-07-02T15:04:05"),
            ("2027-01-02T15:04Z", "2027-01-02T16:04"),
            ("uts1800000000", "2027-01-15T09:00"),
        ] {
            assert_eq!(parse(text, &zone, now), time::parse(expected, Some(&zone)), "{text}");
        }
        for text in [
            "",
            "t",
            "24:00",
            "13:00pm",
            "2027-02-31",
            "now+",
            "now+unlimited",
            "nowé",
            "1/2/3/4",
            "uts99999999999999",
        ] {
            assert!(parse(text, &zone, now).is_err(), "{text}");
        }
    }
}
