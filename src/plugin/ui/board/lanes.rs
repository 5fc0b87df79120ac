//! The calendar itself: which days it shows, and a lane for each GPU type.

use std::collections::HashSet;
use std::ops::Range;

use jiff::civil::Date;
use jiff::{Span, ToSpan};
use maud::{Markup, html};
use serde::Deserialize;

use crate::parse::time::{self, DAY, HOUR, Time};
use crate::plugin::connection::snapshot::Snapshot;
use crate::plugin::timeline::track::{self, Reader};
use crate::plugin::timeline::{Axis, By, NamedLane, Timeline};
use crate::plugin::ui::app::App;
use crate::plugin::ui::words::{Clock, count};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum View {
    Day,
    #[default]
    Week,
    Month,
}

/// The days that are shown. They never begin before today, as what is over holds nothing.
pub struct Period {
    view: View,
    today: Date,
    first: Date,
}

impl Period {
    pub fn new(view: View, first: Option<Date>, clock: &Clock) -> anyhow::Result<Self> {
        let today = clock.zone.to_datetime(time::timestamp(clock.now).unwrap_or_default()).date();
        let furthest = today.checked_add(11.years())?;
        Ok(Self { view, today, first: first.unwrap_or(today).clamp(today, furthest) })
    }

    fn length(&self) -> Span {
        match self.view {
            View::Day => 1.day(),
            View::Week => 1.week(),
            View::Month => 1.month(),
        }
    }

    pub fn axis(&self, clock: &Clock) -> anyhow::Result<Axis> {
        let start_of =
            |day: Date| day.to_zoned(clock.zone.clone()).map(|start| start.timestamp().as_second());
        let until = start_of(self.first.checked_add(self.length())?)?;
        Ok(Axis { from: start_of(self.first)?, until, zone: clock.zone.clone() })
    }

    pub fn links(&self, clock: &Clock) -> anyhow::Result<Markup> {
        let Self { view, today, first } = *self;
        let after = first.checked_add(self.length())?;
        let address = |view: View, date: Date| {
            if date > today { format!("#view={view:?}&date={date}") } else { format!("#view={view:?}") }
        };
        let steps = [("Earlier", first.checked_sub(self.length())?), ("Today", today), ("Later", after)];
        Ok(html! {
            span.group {
                @for other in [View::Day, View::Week, View::Month] {
                    @let name = format!("{other:?}");
                    a id=(name) href=(address(other, first)) aria-current=[(other == view).then_some("true")] { (name) }
                }
            }
            span.group { @for (name, date) in steps { a id=(name) href=(address(view, date)) { (name) } } }
            span {
                b { (first.strftime("%-d %b %Y")) @if view != View::Day { " to " (after.yesterday()?.strftime("%-d %b %Y")) } }
                span.muted { " " (clock.zone.iana_name().unwrap_or("local time")) }
            }
        })
    }
}

pub fn draw(app: &App, snapshot: &Snapshot, timeline: &Timeline, view: View, clock: &Clock) -> Markup {
    let axis = &timeline.axis;
    let reservations = snapshot.cluster.reservations().map(|entry| &entry.reservation);
    let own: HashSet<_> = reservations.filter(|it| app.is_own(it)).map(|it| it.name.clone()).collect();
    let every =
        |step| -> Vec<Range<Time>> { axis.columns(step).into_iter().map(|(column, _)| column).collect() };
    // A row of days lies above a row of finer columns. Each of those has its count of free GPUs.
    let (step, day_pattern, fine_pattern) = match view {
        View::Day => (HOUR, "%A %-d %B", "%H:%M"),
        View::Week => (6 * HOUR, "%a %-d %b", "%H"),
        View::Month => (DAY, "%-d", "%a"),
    };
    let days = every(DAY);
    let columns = every(step);
    let grid = if view == View::Day { &columns } else { &days };
    html! {
        .scale {
            .ticks.days {
                @for day in &days {
                    a href={ "#view=Day&date=" (clock.format(day.start, "%F")) } tabindex="-1" title=(clock.day(day.start)) {
                        span style=(axis.style(day.clone())) { (clock.format(day.start, day_pattern)) }
                    }
                }
            }
            .ticks.hours {
                @for column in &columns { span style=(axis.style(column.clone())) { (clock.format(column.start, fine_pattern)) } }
            }
        }
        @for NamedLane { name, lane } in timeline.lanes(By::Type) {
            .lane {
                h2 { (name) small { " " (count(lane.gpus, "GPU")) } }
                (track::track(timeline, lane, grid, Reader::User(&own)))
                (track::free_gpus(timeline, lane, &columns))
            }
        }
        @if timeline.gpu_types().next().is_none() { p.muted { "The cluster has no GPU nodes." } }
    }
}
