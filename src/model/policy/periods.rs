//! The periods of a policy's budgets: when usage is reset, and which local date a time falls on.

use std::ops::Range;

use jiff::Span;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;

use crate::api::policy as api;
use crate::parse::time::{self, DAY, NEVER, Seconds, Time};
use crate::parse::{At, Invalid, keyword};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Days(i64),
    Months(i64),
}

/// The periods into which usage is divided. The default is a single period that never ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Periods {
    resets: Option<Resets>,
    zone: TimeZone,
}

impl Default for Periods {
    fn default() -> Self {
        Self { resets: None, zone: TimeZone::UTC }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Resets {
    step: Step,
    /// The first day of any one period. All the others are counted from it.
    anchor: Date,
}

impl Resets {
    /// The first day of the period that is `index` steps after the anchor.
    fn first_day_of(&self, index: i64) -> Option<Date> {
        let span = match self.step {
            Step::Days(days) => Span::new().try_days(index * days),
            Step::Months(months) => Span::new().try_months(index * months),
        };
        self.anchor.checked_add(span.ok()?).ok()
    }

    /// The index of the period that has this date. It is one too high if a period begins later in the same month.
    fn guess_index(&self, date: Date) -> Option<i64> {
        match self.step {
            Step::Days(days) => {
                let days_since_anchor = date.since(self.anchor).ok()?.get_days();
                Some(i64::from(days_since_anchor).div_euclid(days))
            }
            Step::Months(months) => {
                let month_number = |date: Date| i64::from(date.year()) * 12 + i64::from(date.month());
                Some((month_number(date) - month_number(self.anchor)).div_euclid(months))
            }
        }
    }
}

impl Periods {
    pub fn parse(spec: &api::Limits, zone: &TimeZone) -> Result<Self, Invalid> {
        let steps = [
            ("Daily", Some(Step::Days(1))),
            ("Weekly", Some(Step::Days(7))),
            ("Monthly", Some(Step::Months(1))),
            ("Quarterly", Some(Step::Months(3))),
            ("Yearly", Some(Step::Months(12))),
            ("Never", None),
        ];
        let step = match &spec.reset_period {
            Some(text) => keyword(text, &steps).at("spec.pods.limits.resetPeriod")?,
            None => None,
        };
        let anchor = match &spec.period_start {
            Some(text) => Some(time::parse_date(text).at("spec.pods.limits.periodStart")?),
            None => None,
        };
        if step.is_none() && anchor.is_some() {
            return Err(Invalid::new("spec.pods.limits.periodStart", "needs resetPeriod"));
        }
        // 1 January 2023 was a Sunday, so by default weeks begin on Sunday, as Slurm's do.
        let resets = step.map(|step| Resets { step, anchor: anchor.unwrap_or(date(2023, 1, 1)) });
        Ok(Self { resets, zone: zone.clone() })
    }

    /// The date at this time, in the policy's time zone.
    pub fn date_at(&self, at: Time) -> Date {
        time::timestamp(at).map_or(Date::MAX, |at| self.zone.to_datetime(at).date())
    }

    pub fn start_of(&self, date: Date) -> Option<Time> {
        Some(date.to_zoned(self.zone.clone()).ok()?.timestamp().as_second())
    }

    pub fn end_of(&self, date: Date) -> Option<Time> {
        self.start_of(date.tomorrow().ok()?)
    }

    /// The dates between two times, each with how many of the seconds fall on it.
    pub fn days(&self, mut from: Time, to: Time) -> impl Iterator<Item = (Date, Seconds)> {
        std::iter::from_fn(move || {
            if from >= to {
                return None;
            }
            let start = from;
            let date = self.date_at(start);
            from = match self.end_of(date) {
                Some(end) if end > start => end.min(to),
                _ => to,
            };
            Some((date, from - start))
        })
    }

    /// The period that this time is in. Each period is counted from the anchor. So
    /// with an anchor on the 31st, a period starts on the last day of a shorter month.
    pub fn around(&self, at: Time) -> Range<Time> {
        let period = self.resets.as_ref().and_then(|resets| self.period_around(resets, at));
        period.unwrap_or(0..NEVER)
    }

    /// Returns `None` if a date is out of range.
    fn period_around(&self, resets: &Resets, at: Time) -> Option<Range<Time>> {
        let start_of_period = |index: i64| self.start_of(resets.first_day_of(index)?);
        let today = self.zone.to_datetime(time::timestamp(at)?).date();
        let mut index = resets.guess_index(today)?;
        if start_of_period(index)? > at {
            index -= 1;
        }
        let start = start_of_period(index)?;
        let end = start_of_period(index + 1)?;
        if end > at { Some(start..end) } else { None }
    }

    /// The length of the longest period, taking each month as 31 days.
    pub fn longest(&self) -> Seconds {
        match self.resets.as_ref().map(|resets| resets.step) {
            Some(Step::Days(days)) => days * DAY,
            Some(Step::Months(months)) => months * 31 * DAY,
            None => NEVER,
        }
    }
}
