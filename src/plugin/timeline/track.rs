//! Draws one lane in HTML, for the timeline's page and for the calendar.

use std::collections::HashSet;
use std::ops::Range;

use maud::{Markup, html};

use super::axis::Axis;
use super::bar::Kind;
use super::blocks::{self, Block};
use super::lanes::{Lane, Timeline};
use crate::api::booking::split;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

pub const STYLE: &str = include_str!("track.css");
/// Each CSS class, and what it stands for.
const LEGEND: [(&str, &str); 7] = [
    ("reserved", "Booked"),
    ("owners", "In use by the booking"),
    ("clash", "Booked, but not available"),
    ("running", "Running"),
    ("planned", "Planned"),
    ("maintenance", "Maintenance or down"),
    ("vacant", "Free"),
];

/// Who looks at the drawing.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Anyone,
    /// The user of the calendar, with the reservations that are theirs. Each bar is a button that opens its details.
    User(&'a HashSet<Name>),
}

pub fn legend(reader: Reader) -> Markup {
    html! {
        ul.legend {
            @if matches!(reader, Reader::User(_)) { li { i.own {} "Yours" } }
            @for (class, text) in LEGEND { li { i class=(class) {} (text) } }
        }
    }
}

/// A lane's grid and blocks, with a shade over the time that has passed. A line of the grid begins each column.
pub fn track(timeline: &Timeline, lane: &Lane, columns: &[Range<Time>], reader: Reader) -> Markup {
    let axis = &timeline.axis;
    let layout = blocks::lay_out(lane, axis);
    let style = |block: &Block| block.style(axis, lane.gpus);
    html! {
        .track data-type=(lane.gpu_type) data-from=(axis.from) data-until=(axis.until) style={ "--gpus:" (lane.gpus) } {
            @for column in columns { i.grid style=(axis.style(column.clone())) {} }
            @for block in &layout.blocks { (rectangle(axis, lane, block, reader)) }
            @for block in &layout.owners { i.owners style=(style(block)) {} }
            @for block in &layout.clashes { i.clash style=(style(block)) {} }
            @for block in &layout.labels {
                @let (_, name) = split(block.bar.reservation.as_deref().unwrap_or_default());
                i.name style=(style(block)) { span { (name) } }
            }
            @if axis.from < timeline.now { i.past style=(axis.style(axis.from..timeline.now)) {} }
        }
    }
}

fn rectangle(axis: &Axis, lane: &Lane, block: &Block, reader: Reader) -> Markup {
    let bar = block.bar;
    let style = block.style(axis, lane.gpus);
    let is_own = matches!((reader, &bar.reservation), (Reader::User(own), Some(key)) if own.contains(key));
    let (class, what) = match bar.kind {
        Kind::Reserved if is_own => ("own", ""),
        Kind::Reserved => ("reserved", ""),
        Kind::Maintenance => ("maintenance", ""),
        Kind::Down => ("maintenance", "down"),
        Kind::Planned => ("planned", "kept for waiting pods"),
        Kind::Running => ("running", "running"),
    };
    let Some(key) = &bar.reservation else {
        let end = if block.during.end < axis.until {
            format!(" until {}", axis.show(block.during.end))
        } else {
            String::new()
        };
        return html! { i class=(class) style=(style) title={ (gpus(block.rows.end - block.rows.start)) " " (what) (end) } {} };
    };
    let end = if bar.end == NEVER { "with no end".into() } else { format!("until {}", axis.show(bar.end)) };
    let title = format!(
        "{key}: {} from {} {end}",
        gpus(lane.bars.get(bar).copied().unwrap_or(0)),
        axis.show(bar.start)
    );
    match reader {
        Reader::Anyone => html! { i class=(class) style=(style) title=(title) {} },
        // The list of bookings is the way for a keyboard.
        Reader::User(_) => html! {
            button class=(class) type="button" tabindex="-1" style=(style) title=(title) data-open=(key) data-at=(bar.start) {}
        },
    }
}

fn gpus(count: i64) -> String {
    if count == 1 { "1 GPU".into() } else { format!("{count} GPUs") }
}

/// For each column that has not passed, how many GPUs are free for all the rest of its time.
pub fn free_gpus(timeline: &Timeline, lane: &Lane, columns: &[Range<Time>]) -> Markup {
    let axis = &timeline.axis;
    let ahead: Vec<_> = columns.iter().filter(|column| timeline.now < column.end).collect();
    let free_counts =
        lane.free_throughout(ahead.iter().map(|column| column.start.max(timeline.now)..column.end));
    html! {
        .free {
            @for (&column, free) in ahead.iter().zip(free_counts) {
                @let title = format!("{free} free from {} until {}", axis.show(column.start), axis.show(column.end));
                span.none[free == 0] style=(axis.style(column.clone())) title=(title) { (free) }
            }
        }
    }
}
