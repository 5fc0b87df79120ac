//! How a reservation repeats: on which dates and at which local time its occurrences start.

use std::collections::BTreeSet;

use jiff::civil::{Date, DateTime, Weekday};
use jiff::tz::TimeZone;

use crate::api::reservation::GpuReservationSpec;
use crate::parse::time::{self, DAY, HOUR, Seconds, Time};
use crate::parse::{At, Invalid, Parsed, keyword, quoted};

/// How far ahead a date may be. A date that is more than ten years away is taken for a typing error.
pub(super) const FURTHEST: Seconds = 10 * 366 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Hourly,
    /// One bit for each day of the week, with Monday as the lowest. If no bit is set, the series repeats on
    /// the weekday of its start.
    OnDays(u8),
    /// On the weekday and in the week of its start, such as the second Tuesday. A fifth week stands for the last.
    Monthly,
}

const EVERY_DAY: u8 = 0b111_1111;
const WEEKLY: Repeat = Repeat::OnDays(0);

pub const REPEATS: [(&str, Repeat); 6] = [
    ("Hourly", Repeat::Hourly),
    ("Daily", Repeat::OnDays(EVERY_DAY)),
    ("Weekday", Repeat::OnDays(0b001_1111)),
    ("Weekend", Repeat::OnDays(0b110_0000)),
    ("Weekly", WEEKLY),
    ("Monthly", Repeat::Monthly),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Series {
    repeat: Repeat,
    zone: TimeZone,
    until: Option<Date>,
    skip: BTreeSet<Date>,
}

impl Series {
    /// Returns `None` for a reservation that does not repeat.
    pub fn parse(spec: &GpuReservationSpec, zone: TimeZone, now: Time) -> Result<Option<Self>, Invalid> {
        let Some(repeat) = parse_repeat(spec)? else {
            if spec.repeat_until.is_some() {
                return Err(Invalid::new("spec.repeatUntil", "needs repeat"));
            }
            if !spec.skip.is_empty() {
                return Err(Invalid::new("spec.skip", "needs repeat"));
            }
            return Ok(None);
        };
        let until = spec.repeat_until.as_deref().map(time::parse_date).transpose().at("spec.repeatUntil")?;
        let mut skip = BTreeSet::new();
        for text in spec.skip.iter().filter(|text| !text.trim().is_empty()) {
            skip.insert(time::parse_date(text).at("spec.skip")?);
        }
        let series = Self { repeat, zone, until, skip };
        if series.skip.last().is_some_and(|&last| last > series.local(now + FURTHEST).date()) {
            return Err(Invalid::new("spec.skip", "has a date more than 10 years ahead"));
        }
        Ok(Some(series))
    }

    pub fn without_skips(&self) -> Self {
        Self { skip: BTreeSet::new(), ..self.clone() }
    }

    pub fn is_monthly(&self) -> bool {
        self.repeat == Repeat::Monthly
    }

    /// The time after which the series has repeated itself, with a margin for a clock change.
    pub fn period(&self) -> Seconds {
        match self.repeat {
            Repeat::Hourly => HOUR,
            Repeat::OnDays(EVERY_DAY) => DAY + 2 * HOUR,
            Repeat::OnDays(_) => 7 * DAY + 2 * HOUR,
            Repeat::Monthly => 42 * DAY,
        }
    }

    /// The shortest time from the start of one occurrence to the start of the next.
    pub fn shortest_gap(&self) -> Seconds {
        let days = match self.repeat {
            Repeat::Hourly => return HOUR,
            Repeat::Monthly => return 28 * DAY,
            Repeat::OnDays(days) => days,
        };
        // Two weeks side by side, so that a gap across the end of a week is found too.
        let fortnight = u16::from(days) | u16::from(days) << 7;
        let has_days_apart = |gap: &Seconds| fortnight & (fortnight >> gap) != 0;
        (1..7).find(has_days_apart).unwrap_or(7) * DAY
    }

    /// The end of the day that `repeatUntil` gives.
    pub fn end(&self) -> Option<Time> {
        self.end_of_day(self.until?)
    }

    /// The end of the last skipped day that has begun by the time `by`.
    pub fn end_of_last_skipped_day(&self, by: Time) -> Option<Time> {
        if self.skip.is_empty() {
            return None;
        }
        let last = self.skip.range(..=self.local(by).date()).next_back()?;
        self.end_of_day(*last)
    }

    /// The clock changes that shift the series, in order. No clock change shifts an hourly series.
    pub fn clock_changes_from(&self, from: Time) -> impl Iterator<Item = Time> {
        let after = if self.repeat == Repeat::Hourly { None } else { time::timestamp(from - 1) };
        let changes = after.into_iter().flat_map(|after| self.zone.following(after));
        changes.map(|change| change.timestamp().as_second())
    }

    /// The starts of the occurrences in order, beginning shortly before `from`. `first` is the start of the whole
    /// series.
    pub fn starts(&self, first: Time, from: Time) -> Box<dyn Iterator<Item = Time> + '_> {
        let from = from.max(first);
        if self.repeat == Repeat::Hourly {
            self.hourly_starts(first, from)
        } else {
            Box::new(self.starts_by_date(first, from))
        }
    }

    fn hourly_starts(&self, first: Time, from: Time) -> Box<dyn Iterator<Item = Time> + '_> {
        let last_before_from = from - (from - first) % HOUR;
        let hours = std::iter::successors(Some(last_before_from), |at| at.checked_add(HOUR));
        if self.until.is_none() && self.skip.is_empty() {
            return Box::new(hours.take_while(|&at| time::timestamp(at).is_some()));
        }
        let dated = hours.map(|at| (at, self.local(at).date()));
        let until_end = dated.take_while(|&(_, date)| self.lasts_until(date));
        Box::new(until_end.filter(|(_, date)| !self.skip.contains(date)).map(|(at, _)| at))
    }

    /// Each start has the same local time as `first`. A local time that a clock change skips is moved later by the
    /// size of the change. For a local time that happens twice, the earlier instant is taken.
    fn starts_by_date(&self, first: Time, from: Time) -> impl Iterator<Item = Time> {
        let anchor = self.local(first);
        let weekdays = match self.repeat {
            Repeat::OnDays(days @ 1..) => days,
            _ => day_bit(anchor.weekday()),
        };
        let occurs_on = move |date: &Date| {
            weekdays & day_bit(date.weekday()) != 0
                && (!self.is_monthly() || is_in_same_week_of_month(*date, anchor.date()))
                && !self.skip.contains(date)
        };
        let start_on = move |date: Date| {
            if date == anchor.date() {
                return Some(first);
            }
            let start = self.zone.to_timestamp(date.to_datetime(anchor.time())).ok()?;
            Some(start.as_second())
        };
        let earliest_date = self.local(from - DAY).date().max(anchor.date());
        let dates = std::iter::successors(Some(earliest_date), |date| date.tomorrow().ok());
        dates.take_while(|&date| self.lasts_until(date)).filter(occurs_on).map_while(start_on)
    }

    fn lasts_until(&self, date: Date) -> bool {
        self.until.is_none_or(|until| date <= until)
    }

    fn local(&self, at: Time) -> DateTime {
        time::timestamp(at).map_or(DateTime::MAX, |at| self.zone.to_datetime(at))
    }

    fn end_of_day(&self, date: Date) -> Option<Time> {
        let midnight = date.tomorrow().ok()?.to_zoned(self.zone.clone()).ok()?;
        Some(midnight.timestamp().as_second())
    }
}

/// Reads `repeat` together with `days`.
fn parse_repeat(spec: &GpuReservationSpec) -> Result<Option<Repeat>, Invalid> {
    let repeat = spec.repeat.as_deref().map(|text| keyword(text, &REPEATS)).transpose().at("spec.repeat")?;
    if spec.days.is_empty() {
        return Ok(repeat);
    }
    if repeat != Some(WEEKLY) {
        return Err(Invalid::new("spec.days", "needs repeat: Weekly"));
    }
    let mut days = 0;
    for day in &spec.days {
        days |= 1 << day_of_week(day).at("spec.days")?;
    }
    Ok(Some(Repeat::OnDays(days)))
}

/// Reads the name of a day, or at least its first two letters. Monday is 0.
fn day_of_week(text: &str) -> Parsed<usize> {
    let days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let word = text.trim().to_ascii_lowercase();
    let index = days.iter().position(|day| word.len() >= 2 && day.starts_with(&word));
    index.ok_or_else(|| format!("{} is not one of Mon, Tue, Wed, Thu, Fri, Sat, Sun", quoted(text)))
}

/// The day's bit in [`Repeat::OnDays`].
fn day_bit(day: Weekday) -> u8 {
    1 << day.to_monday_zero_offset()
}

/// Whether `date` is in the same week of its month as `anchor`, such as days 8 to 14. An anchor in the fifth week
/// stands for the last seven days of any month.
fn is_in_same_week_of_month(date: Date, anchor: Date) -> bool {
    let week_of = |date: Date| (date.day() - 1) / 7 + 1;
    match week_of(anchor) {
        5 => date.day() + 7 > date.days_in_month(),
        week => week_of(date) == week,
    }
}
