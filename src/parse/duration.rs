//! Durations, in Go's style (`2h30m`) or Slurm's (`2-00:00:00`).

use super::time::{DAY, HOUR, MINUTE, NEVER, Seconds};
use super::{Parsed, is_digits, quoted};

const LONGEST: Seconds = 100 * 365 * DAY;

/// Reads a duration as whole seconds. `UNLIMITED` gives [`NEVER`].
pub fn parse(text: &str) -> Parsed<Seconds> {
    let clean = text.trim().to_ascii_lowercase();
    if ["unlimited", "infinite", "-1"].contains(&clean.as_str()) {
        return Ok(NEVER);
    }
    let has_units = clean.contains(|c: char| c.is_ascii_alphabetic());
    let seconds = if has_units { with_units(&clean) } else { slurm(&clean) };
    match seconds {
        Some(seconds) if seconds <= LONGEST => Ok(seconds),
        Some(_) => Err(format!("{} is longer than 100 years; for no end, write UNLIMITED", quoted(text))),
        None => Err(format!(
            "{} is not a duration, such as 90s, 2h30m, 7d, 120 (minutes), 2-00:00:00 or UNLIMITED",
            quoted(text)
        )),
    }
}

/// Reads Slurm's forms: `m`, `m:s`, `h:m:s`, `d-`, `d-h`, `d-h:m` or `d-h:m:s`.
fn slurm(text: &str) -> Option<Seconds> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let fields: Vec<_> = if days.is_some() && clock.is_empty() { vec![] } else { clock.split(':').collect() };
    let units: &[Seconds] = match (days, fields.len()) {
        (_, 4..) => return None,
        (None, ..=2) => &[MINUTE, 1],
        _ => &[HOUR, MINUTE, 1],
    };
    let mut sum = match days {
        Some(days) => in_seconds(days, DAY)?,
        None => 0,
    };
    for (digits, &unit) in fields.into_iter().zip(units) {
        sum = sum.saturating_add(in_seconds(digits, unit)?);
    }
    Some(sum)
}

/// Reads numbers that each have a unit, such as `2h30m` or `1.5 hours`.
fn with_units(text: &str) -> Option<Seconds> {
    let mut unread = text;
    let mut sum: Seconds = 0;
    while !unread.is_empty() {
        let number_end = unread.find(|c: char| !c.is_ascii_digit() && c != '.')?;
        let (number, tail) = unread.split_at(number_end);
        let tail = tail.trim_start();
        let unit_end = tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len());
        let (unit, tail) = tail.split_at(unit_end);
        sum = sum.saturating_add(decimal_in_seconds(number, unit_named(unit)?)?);
        unread = tail.trim_start();
    }
    Some(sum)
}

fn unit_named(name: &str) -> Option<Seconds> {
    match name {
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(HOUR),
        "d" | "day" | "days" => Some(DAY),
        "w" | "week" | "weeks" => Some(7 * DAY),
        _ => None,
    }
}

/// `number` times `unit`, rounded up to a whole second. The number may have up to six decimal places.
fn decimal_in_seconds(number: &str, unit: Seconds) -> Option<Seconds> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    if fraction.len() > 6 {
        return None;
    }
    let scale = 10u64.pow(fraction.len() as u32);
    let of_fraction = (in_seconds(fraction, unit)? as u64).div_ceil(scale) as Seconds;
    Some(in_seconds(whole, unit)?.saturating_add(of_fraction))
}

/// `digits` times `unit`, or the largest number of seconds if that overflows.
fn in_seconds(digits: &str, unit: Seconds) -> Option<Seconds> {
    if !is_digits(digits) {
        return None;
    }
    Some(digits.parse().unwrap_or(Seconds::MAX).saturating_mul(unit))
}

/// Rounds a time limit up, as Slurm does.
pub fn in_whole_minutes(seconds: Seconds) -> Seconds {
    if seconds == NEVER { NEVER } else { (seconds + MINUTE - 1) / MINUTE * MINUTE }
}

/// Prints a duration in the form `1d2h30m`, which [`parse`] reads back.
pub fn show(seconds: Seconds) -> String {
    if seconds == NEVER {
        return "UNLIMITED".into();
    }
    if seconds <= 0 {
        return "0s".into();
    }
    let parts = [
        (seconds / DAY, 'd'),
        (seconds % DAY / HOUR, 'h'),
        (seconds % HOUR / MINUTE, 'm'),
        (seconds % MINUTE, 's'),
    ];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_styles_give_seconds() {
        let cases = [
            ("0", 0),
            ("45", 45 * MINUTE),
            ("2:05", 125),
            ("0:0:20", 20),
            ("1:75:00", 135 * MINUTE),
            ("3-", 3 * DAY),
            ("3-4", 76 * HOUR),
            ("3-4:30", 76 * HOUR + 30 * MINUTE),
            ("2-00:00:01", 2 * DAY + 1),
            ("90s", 90),
            ("2h30m", 150 * MINUTE),
            (" 2 Hours 30 min ", 150 * MINUTE),
            ("1.5h", 90 * MINUTE),
            ("7D", 7 * DAY),
            ("Unlimited", NEVER),
            ("-1", NEVER),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse(text), Ok(seconds), "{text}");
            assert_eq!(parse(&show(seconds)), Ok(seconds), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in
            ["", "5:", ":5", "2.5", "1:1:1:1", "3--4", "3-4-5", "3:4-5", "-5", "-2h", "2h30", "h", "5ms"]
        {
            assert!(parse(text).unwrap_err().contains("not a duration"), "{text}");
        }
        assert!(parse("99999999999999999999999d").unwrap_err().contains("100 years"));
    }
}
