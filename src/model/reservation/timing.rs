//! Reads and checks the times in a reservation's spec.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::schedule::Schedule;
use super::series::{FURTHEST, Series};
use crate::api::reservation::GpuReservationSpec;
use crate::api::scalar::Scalar;
use crate::parse::time::{self, Seconds, Time};
use crate::parse::{At, Invalid, duration};

/// The times in a reservation's spec. If the spec gives no start, the reservation starts when it is booked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    pub start: Option<Time>,
    duration: Option<Seconds>,
    end: Option<Time>,
    overrun: Seconds,
    series: Option<Arc<Series>>,
}

impl Timing {
    pub fn parse(spec: &GpuReservationSpec, now: Time) -> Result<Self, Invalid> {
        let zone = spec.time_zone.as_deref().map(time::parse_zone).transpose().at("spec.timeZone")?;
        let instant = |text: Option<&str>| text.map(|text| time::parse(text, zone.as_ref())).transpose();
        let length =
            |text: &Option<Scalar>| text.as_ref().map(|text| duration::parse(&text.text())).transpose();
        let start = spec.start_time.as_deref().filter(|text| !text.trim().eq_ignore_ascii_case("now"));
        let timing = Self {
            start: instant(start).at("spec.startTime")?,
            duration: length(&spec.duration).at("spec.duration")?,
            end: instant(spec.end_time.as_deref()).at("spec.endTime")?,
            overrun: length(&spec.overrun).at("spec.overrun")?.unwrap_or(0),
            series: Series::parse(spec, zone.unwrap_or(TimeZone::UTC), now)?.map(Arc::new),
        };
        timing.check_start_and_end(now)?;
        timing.check_series(now)?;
        Ok(timing)
    }

    fn check_start_and_end(&self, now: Time) -> Result<(), Invalid> {
        if self.duration.is_none() && self.end.is_none() {
            return Err(Invalid::new("spec.duration", "give duration or endTime"));
        }
        if self.duration == Some(0) {
            return Err(Invalid::new("spec.duration", "is 0; for no end, write UNLIMITED"));
        }
        if self.start.is_some_and(|start| start > now + FURTHEST) {
            return Err(Invalid::new("spec.startTime", "is more than 10 years ahead"));
        }
        let Some(end) = self.end else { return Ok(()) };
        if let Some(start) = self.start
            && end <= start
        {
            let cause = format!("{} is not after the start, {}", time::show(end), time::show(start));
            return Err(Invalid::new("spec.endTime", cause));
        }
        let Some(length) = self.duration else { return Ok(()) };
        let end_by_duration = self.start.map(|start| start.saturating_add(length));
        if end_by_duration != Some(end) {
            let cause = "does not agree with startTime and duration; give only one of the two";
            return Err(Invalid::new("spec.endTime", cause));
        }
        Ok(())
    }

    fn check_series(&self, now: Time) -> Result<(), Invalid> {
        let Some(series) = &self.series else { return Ok(()) };
        let schedule = self.schedule(now);
        if schedule.held_for() > series.shortest_gap() {
            let held = duration::show(schedule.held_for());
            let gap = duration::show(series.shortest_gap());
            let cause = format!("occurrences would overlap: each holds for {held}, and they are {gap} apart");
            return Err(Invalid::new("spec.repeat", cause));
        }
        if self.start.is_some() && schedule.windows(schedule.start).next().is_none() {
            return Err(Invalid::new("spec.repeatUntil", "leaves the series no occurrence"));
        }
        Ok(())
    }

    /// Whether an occurrence begins at `start`, if the reservation is booked at `booked_at`.
    pub fn recurs_at(&self, booked_at: Time, start: Time) -> bool {
        let schedule = self.schedule(booked_at);
        schedule.windows(start).take_while(|window| window.start <= start).any(|window| window.start == start)
    }

    /// The same times with another start, and the length that they have if they are booked `now`.
    pub fn starting_at(&self, start: Time, now: Time) -> Self {
        Self { start: Some(start), duration: Some(self.schedule(now).length), end: None, ..self.clone() }
    }

    /// The schedule that the reservation gets if it is booked at this time.
    pub fn schedule(&self, booked_at: Time) -> Schedule {
        let start = self.start.unwrap_or(booked_at);
        let until_end = self.end.map(|end| (end - start).max(0));
        let length = self.duration.or(until_end).unwrap_or(0);
        Schedule { start, length, overrun: self.overrun, series: self.series.clone(), purged: None }
    }
}
