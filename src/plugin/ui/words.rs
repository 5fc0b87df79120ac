//! Times and amounts as people say them.

use jiff::tz::TimeZone;
use maud::{Markup, html};

use crate::api::keys;
use crate::model::reservation::assignment::Assignment;
use crate::parse::time::{self, DAY, HOUR, MINUTE, NEVER, Seconds, Time};
use crate::parse::tres::{self, Tres};
use crate::plugin::output::times::in_zone;
use crate::quota::booked::MAX_OCCURRENCES;
use crate::runtime::clock::now;

/// The browser's clock.
pub struct Clock {
    pub zone: TimeZone,
    pub now: Time,
}

impl Clock {
    /// If we do not know the browser's zone, it is this machine's.
    pub fn of(zone: &str) -> Self {
        Self { zone: time::parse_zone(zone).unwrap_or_else(|_| TimeZone::system()), now: now() }
    }

    pub fn format(&self, at: Time, pattern: &str) -> String {
        in_zone(at, &self.zone, pattern)
    }

    /// As in `Tue 5 Jan`, with the year if that is not this one.
    pub fn day(&self, at: Time) -> String {
        let is_this_year = self.format(at, "%Y") == self.format(self.now, "%Y");
        self.format(at, if is_this_year { "%a %-d %b" } else { "%a %-d %b %Y" })
    }

    pub fn time(&self, at: Time) -> String {
        format!("{} {}", self.day(at), self.format(at, "%H:%M"))
    }

    /// As in `Tue 5 Jan 09:00 to 11:30 (2 h 30 min)`.
    pub fn stretch(&self, start: Time, end: Time) -> String {
        if end == NEVER {
            return format!("from {}, with no end", self.time(start));
        }
        let until = if self.day(start) == self.day(end) { self.format(end, "%H:%M") } else { self.time(end) };
        format!("{} to {until} ({})", self.time(start), length(end - start))
    }

    /// One of the operator's messages, whose times are in UTC, as a sentence with local times.
    pub fn localize(&self, message: &str) -> String {
        let word = |word: &str| {
            let bare = word.trim_end_matches([',', ';', '.', ':', ')']);
            match bare.parse::<jiff::Timestamp>() {
                Ok(at) => self.time(at.as_second()) + &word[bare.len()..],
                Err(_) => word.into(),
            }
        };
        sentence(&Vec::from_iter(message.split(' ').map(word)).join(" "))
    }
}

/// Ends a message with a full stop, and begins it with a capital unless it begins with a name such as `gpu-7`.
pub fn sentence(message: &str) -> String {
    let is_name = message
        .split(' ')
        .next()
        .is_some_and(|word| word.contains(|it: char| it.is_ascii_digit() || "-/".contains(it)));
    let mut letters = message.trim_end_matches('.').chars();
    let first = letters.next().map(|first| if is_name { first } else { first.to_ascii_uppercase() });
    first.into_iter().chain(letters).chain(['.']).collect()
}

/// As in `1 pod` and `2 pods`.
pub fn count(count: impl TryInto<i64>, noun: &str) -> String {
    match count.try_into().unwrap_or(i64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", number(count as f64)),
    }
}

/// Of a series. The count stops at [`MAX_OCCURRENCES`].
pub fn occurrences(ahead: usize) -> String {
    if ahead < MAX_OCCURRENCES { count(ahead, "occurrence") } else { "countless occurrences".into() }
}

/// As in `2 days 3 h 30 min`.
pub fn length(seconds: Seconds) -> String {
    if seconds < MINUTE {
        return format!("{seconds} s");
    }
    let days = (seconds >= DAY).then(|| count(seconds / DAY, "day"));
    let hours = (seconds % DAY >= HOUR).then(|| format!("{} h", seconds % DAY / HOUR));
    let minutes = (seconds % HOUR >= MINUTE).then(|| format!("{} min", seconds % HOUR / MINUTE));
    Vec::from_iter([days, hours, minutes].into_iter().flatten()).join(" ")
}

/// As in `12,500` and `0.17`. Only a small number has decimals.
fn number(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 2,
        ..1000.0 => 1,
        _ => 0,
    };
    let text = format!("{value:.decimals$}");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let groups = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    let whole = Vec::from_iter(groups).join(",");
    match fraction.trim_end_matches('0') {
        "" => whole,
        fraction => format!("{whole}.{fraction}"),
    }
}

/// What a TRES is counted in, as in `A100 GPU`, and how many of its own units that is.
fn unit(tres: &Tres) -> (String, f64) {
    let kind = tres.kind.as_ref().map(|kind| format!("{} ", kind.to_uppercase())).unwrap_or_default();
    match tres.name.as_str() {
        "gpu" => (format!("{kind}GPU"), 1.0),
        "cpu" => ("CPU".into(), 1000.0),
        name if tres::is_in_bytes(name) => (format!("{kind}{name} GiB"), f64::from(1 << 30)),
        name => (format!("{kind}{name} unit"), 10f64.powi(tres::decimals(name))),
    }
}

/// As in `4 A100 GPUs`.
pub fn amount(tres: &Tres, amount: i64) -> String {
    let (unit, size) = unit(tres);
    let shown = number(amount as f64 / size);
    if tres::is_in_bytes(&tres.name) {
        return format!("{shown} GiB of {}", tres.name);
    }
    format!("{shown} {unit}{}", if shown == "1" { "" } else { "s" })
}

/// TRES-seconds, as in `12.5 GPU-hours`.
pub fn hours(tres: &Tres, seconds: f64) -> String {
    let (unit, size) = unit(tres);
    let shown = number(seconds / size / HOUR as f64);
    format!("{shown} {unit}-hour{}", if shown == "1" { "" } else { "s" })
}

pub fn gpu_hours(seconds: f64) -> String {
    hours(&Tres::new("gpu", None), seconds)
}

/// A figure of a budget's report, which is in TRES-minutes or in `Gi` of them, as [`hours`].
pub fn minutes_as_hours(tres: &Tres, minutes: &str) -> String {
    let (_, size) = unit(tres);
    let minutes: f64 = minutes.trim_end_matches("Gi").parse().unwrap_or_default();
    hours(tres, minutes * size * MINUTE as f64)
}

/// As in `8 A100 GPUs on 2 nodes`.
pub fn holding(assignment: &Assignment) -> String {
    let allocations = &assignment.allocations;
    let mut types: Vec<_> =
        allocations.iter().filter_map(|allocation| allocation.gpu_type.as_deref()).collect();
    types.sort_unstable();
    types.dedup();
    let gpus = count(assignment.gpus(), format!("{} GPU", types.join(" and ")).trim());
    format!("{gpus} on {}", count(allocations.len(), "node"))
}

/// The annotation that puts a pod into a reservation, with a button to copy it.
pub fn annotation(name: &str) -> Markup {
    // Quoted, since YAML would read a name such as 42 as a number.
    let text = format!("{}: \"{name}\"", keys::RESERVATION);
    html! { code { (text) } " " button #copy type="button" value=(text) { "Copy" } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_people_say_them() {
        let tres = |text| Tres::parse(text).unwrap();
        assert_eq!(minutes_as_hours(&tres("gpu"), "5448.083"), "90.8 GPU-hours");
        assert_eq!(minutes_as_hours(&tres("cpu"), "60"), "1 CPU-hour");
        assert_eq!(minutes_as_hours(&tres("memory"), "120Gi"), "2 memory GiB-hours");
        assert_eq!(gpu_hours(1_234_567.0 * 3600.0), "1,234,567 GPU-hours");
        assert_eq!(gpu_hours(600.0), "0.17 GPU-hours");
        assert_eq!(amount(&tres("gpu:a100"), 12), "12 A100 GPUs");
        assert_eq!(length(DAY + 90 * MINUTE), "1 day 1 h 30 min");
    }

    #[test]
    fn a_time_has_its_year_only_if_that_is_another() {
        let at = |text| time::parse(text, None).unwrap();
        let clock = Clock { zone: TimeZone::UTC, now: at("2027-12-30T00:00:00Z") };
        let stretch = clock.stretch(at("2027-12-31T22:00:00Z"), at("2028-01-01T01:00:00Z"));
        assert_eq!(stretch, "Fri 31 Dec 22:00 to Sat 1 Jan 2028 01:00 (3 h)");
    }
}
