//! Draws the timeline in HTML: as a page with no script and nothing to fetch, and for the calendar.

use std::collections::HashSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::axis::Axis;
use super::blocks::{self, Block, Layout};
use super::lanes::{By, Lane, NamedLane, Timeline};
use crate::parse::time::Time;
use crate::parse::{Name, duration};
use crate::plugin::output::times::in_zone;

pub const STYLE: &str = include_str!("page.css");
const TICKS: i64 = 16;
/// Each CSS class, and what it stands for.
const LEGEND: [(&str, &str); 6] = [
    ("reserved", "Booked"),
    ("owners", "Running in a booking"),
    ("running", "Running"),
    ("planned", "Planned"),
    ("maintenance", "Maintenance or down"),
    ("vacant", "Free"),
];

/// The whole page. If `by` is `None`, it has a section by type and one by node.
pub(super) fn render(timeline: &Timeline, by: Option<By>) -> Markup {
    let axis = &timeline.axis;
    let own = HashSet::new();
    let sections = by.map_or(vec![By::Type, By::Node], |by| vec![by]);
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { "GPU timeline" }
            style { (PreEscaped(STYLE)) }
            h1 { "GPU timeline" }
            p.muted {
                (timeline.node_count) " GPU nodes, for " (duration::show(axis.span())) " from "
                (in_zone(axis.from, &axis.zone, "%a %d %b %Y, %H:%M %Z"))
            }
            (legend(&LEGEND))
            @for section in sections { (lanes(timeline, section, &title_of(timeline, section), &own)) }
        }
    }
}

fn title_of(timeline: &Timeline, section: By) -> String {
    match section {
        By::Type => "By GPU type".into(),
        By::Node => "By node".into(),
        By::Domain { .. } => format!("By {}", timeline.level),
    }
}

/// The calendar knows its user, so its legend also has the colour of the user's own reservations.
pub fn calendar_legend() -> Markup {
    legend(&[&[("own", "Yours")], &LEGEND[..]].concat())
}

fn legend(entries: &[(&str, &str)]) -> Markup {
    html! {
        ul.legend {
            @for (class, text) in entries { li { i class=(class) {} (text) } }
        }
    }
}

/// The time from one tick until the next.
struct Column {
    from: Time,
    until: Time,
    label: String,
}

fn columns(axis: &Axis) -> Vec<Column> {
    let mut columns = Vec::new();
    let mut ticks = axis.ticks(TICKS).into_iter().peekable();
    while let Some((from, label)) = ticks.next() {
        let until = ticks.peek().map_or(axis.until, |&(next, _)| next);
        columns.push(Column { from, until, label });
    }
    columns
}

/// The CSS that makes an element reach from one time until another.
fn horizontal_style(axis: &Axis, from: Time, until: Time) -> String {
    let left = axis.percent(from);
    let width = axis.percent(until) - left;
    format!("left:{left:.2}%;width:{width:.2}%")
}

/// The ticks, and a lane for each type, each domain or each group of nodes. The reservations in `own` stand out.
pub fn lanes(timeline: &Timeline, by: By, title: &str, own: &HashSet<Name>) -> Markup {
    let columns = columns(&timeline.axis);
    let class = match by {
        By::Type => "types",
        By::Node => "nodes",
        By::Domain { .. } => "domains",
    };
    html! {
        section class=(class) {
            header {
                h2 { (title) }
                .ticks {
                    @for column in &columns {
                        span style=(horizontal_style(&timeline.axis, column.from, column.until)) { (column.label) }
                    }
                }
            }
            @for NamedLane { name, lane } in timeline.lanes(by) {
                .lane {
                    p title=(name) {
                        b { (name) }
                        small { (lane.gpus) @if by == By::Type { " GPUs" } @else { " × " (lane.gpu_type) } }
                    }
                    (track(timeline, lane, &columns, own))
                    @if by != By::Node { (free_gpus(timeline, lane, &columns)) }
                }
            }
        }
    }
}

/// A lane's grid and blocks, with a shade over the time that has passed.
fn track(timeline: &Timeline, lane: &Lane, columns: &[Column], own: &HashSet<Name>) -> Markup {
    let axis = &timeline.axis;
    let Layout { blocks, height } = blocks::lay_out(timeline, lane, own);
    html! {
        .track data-type=(lane.gpu_type) data-from=(axis.from) data-until=(axis.until) {
            @for column in columns { i.grid style=(horizontal_style(axis, column.from, column.until)) {} }
            @for block in &blocks { (rectangle(axis, block, height)) }
            @if axis.from < timeline.now { i.past style=(horizontal_style(axis, axis.from, timeline.now)) {} }
        }
    }
}

fn rectangle(axis: &Axis, block: &Block, lane_height: i64) -> Markup {
    let percent = |gpus: i64| gpus as f64 * 100.0 / lane_height as f64;
    let horizontal = horizontal_style(axis, block.start, block.end);
    let style = format!("{horizontal};top:{:.2}%;height:{:.2}%", percent(block.top), percent(block.gpus));
    html! {
        i class=(block.class) title=(block.title) style=(style) {
            @if !block.label.is_empty() { span { (block.label) } }
        }
    }
}

/// For each column that has not passed, how many GPUs are free for all the rest of its time.
fn free_gpus(timeline: &Timeline, lane: &Lane, columns: &[Column]) -> Markup {
    let axis = &timeline.axis;
    let ahead: Vec<_> = columns.iter().filter(|column| timeline.now < column.until).collect();
    let free_counts =
        lane.free_throughout(ahead.iter().map(|column| column.from.max(timeline.now)..column.until));
    html! {
        small.caption { "free throughout" }
        .free {
            @for (column, free) in ahead.iter().zip(free_counts) {
                @let style = horizontal_style(axis, column.from, column.until);
                @let title = format!("{free} free from {} until {}", axis.show(column.from), axis.show(column.until));
                span.none[free == 0] style=(style) title=(title) { (free) }
            }
        }
    }
}
