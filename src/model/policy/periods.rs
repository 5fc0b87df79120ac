//! When usage is reset.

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
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Periods(Option<Resets>);

#[derive(Clone, Debug, PartialEq)]
struct Resets {
    step: Step,
    /// The first day of any one period. All the others are counted from it.
    anchor: Date,
    zone: TimeZone,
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
        let step = spec
            .reset_period
            .as_deref()
            .map_or(Ok(None), |text| keyword(text, &steps))
            .at("spec.pods.limits.resetPeriod")?;
        let anchor = spec
            .period_start
            .as_deref()
            .map(time::parse_date)
            .transpose()
            .at("spec.pods.limits.periodStart")?;
        if step.is_none() && anchor.is_some() {
            return Err(Invalid::new("spec.pods.limits.periodStart", "needs resetPeriod"));
        }
        // 1 January 2023 was a Sunday, so by default weeks begin on Sunday, as Slurm's do.
        Ok(Self(step.map(|step| Resets {
            step,
            anchor: anchor.unwrap_or(date(2023, 1, 1)),
            zone: zone.clone(),
        })))
    }

    /// The start and the end of the period that this time is in. Each period is counted from the anchor. So
    /// with an anchor on the 31st, a period starts on the last day of a shorter month.
    pub fn around(&self, at: Time) -> (Time, Time) {
        let find = || {
            let Resets { step, anchor, zone } = self.0.as_ref()?;
            let today = zone.to_datetime(time::timestamp(at)?).date();
            let start = |index: i64| {
                let span = match *step {
                    Step::Days(days) => Span::new().try_days(index * days),
                    Step::Months(months) => Span::new().try_months(index * months),
                };
                Some(
                    anchor.checked_add(span.ok()?).ok()?.to_zoned(zone.clone()).ok()?.timestamp().as_second(),
                )
            };
            let month = |date: Date| i64::from(date.year()) * 12 + i64::from(date.month());
            let guess = match *step {
                Step::Days(days) => i64::from(today.since(*anchor).ok()?.get_days()).div_euclid(days),
                Step::Months(months) => (month(today) - month(*anchor)).div_euclid(months),
            };
            let index = if start(guess)? > at { guess - 1 } else { guess };
            Some((start(index)?, start(index + 1)?)).filter(|&(_, end)| end > at)
        };
        find().unwrap_or((0, NEVER))
    }

    /// The length of the longest period, taking each month as 31 days.
    pub fn longest(&self) -> Seconds {
        match self.0.as_ref().map(|resets| resets.step) {
            Some(Step::Days(days)) => days * DAY,
            Some(Step::Months(months)) => months * 31 * DAY,
            None => NEVER,
        }
    }
}
