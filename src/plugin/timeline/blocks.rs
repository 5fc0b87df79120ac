//! Lays out a lane's bars as rectangles, for the HTML page.
//!
//! A lane's height stands for all of its GPUs. Reservations, plans and nodes that are down are stacked down from the
//! top, and pods outside reservations are stacked up from the bottom.

use std::collections::HashSet;

use super::axis::Axis;
use super::lanes::{Bar, Kind, Lane, Timeline};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

/// Pods whose ends are less than this percentage of the width apart are drawn as one block.
const MIN_PERCENT_APART: f64 = 0.25;

/// A rectangle in a lane. It is placed across by time, and down by GPUs from the top.
#[derive(Clone, Default)]
pub(super) struct Block<'a> {
    /// The CSS class.
    pub class: &'static str,
    pub start: Time,
    pub end: Time,
    pub top: i64,
    pub gpus: i64,
    /// The tooltip.
    pub title: String,
    pub label: &'a str,
}

pub(super) struct Layout<'a> {
    /// In the order in which they are drawn.
    pub blocks: Vec<Block<'a>>,
    /// In GPUs. It is more than the lane has if the stack from the top needs more.
    pub height: i64,
}

/// The reservations in `own` stand out.
pub(super) fn lay_out<'a>(timeline: &Timeline, lane: &'a Lane, own: &HashSet<Name>) -> Layout<'a> {
    let mut from_top = Vec::new();
    for stacked in stack_from_top(&timeline.axis, lane) {
        from_top.extend(blocks_of_bar(timeline, lane, stacked, own));
    }
    let bottoms = from_top.iter().map(|block| block.top.saturating_add(block.gpus));
    let height = bottoms.fold(lane.gpus.max(1), i64::max);

    let mut blocks = Vec::new();
    let mut top = height;
    for PodGroup { end, gpus } in running_pods(&timeline.axis, lane, None) {
        top = top.saturating_sub(gpus);
        let title = format!("{gpus} GPUs {}", until(&timeline.axis, end));
        blocks.push(Block { class: "running", start: timeline.now, end, top, gpus, title, label: "" });
    }
    blocks.extend(from_top);
    Layout { blocks, height }
}

#[derive(Clone, Copy)]
struct StackedBar<'a> {
    bar: &'a Bar,
    top: i64,
    gpus: i64,
}

/// Puts each bar, except for running pods, into the first gap among the bars that overlap it in time.
fn stack_from_top<'a>(axis: &Axis, lane: &'a Lane) -> Vec<StackedBar<'a>> {
    let mut bars: Vec<_> =
        lane.bars.iter().filter(|(bar, _)| bar.kind != Kind::Running && axis.from < bar.end).collect();
    bars.sort_by_key(|(bar, _)| bar.start);
    let mut stack = Vec::new();
    let mut overlapping = Vec::<StackedBar>::new();
    for (bar, &gpus) in bars {
        overlapping.retain(|other| other.bar.end > bar.start);
        overlapping.sort_by_key(|other| other.top);
        let mut top = 0i64;
        for other in overlapping.iter().filter(|other| is_overlay(other.bar) == is_overlay(bar)) {
            let fits_above = top.saturating_add(gpus) <= other.top;
            if !fits_above {
                top = top.max(other.top.saturating_add(other.gpus));
            }
        }
        let stacked = StackedBar { bar, top, gpus };
        overlapping.push(stacked);
        stack.push(stacked);
    }
    stack
}

/// Maintenance and nodes that are down have a stack of their own, so they are drawn over the other bars.
fn is_overlay(bar: &Bar) -> bool {
    matches!(bar.kind, Kind::Maintenance | Kind::Down)
}

/// In the order in which they are drawn: the bar, then the pods that run in its reservation, then its name.
fn blocks_of_bar<'a>(
    timeline: &Timeline,
    lane: &Lane,
    stacked: StackedBar<'a>,
    own: &HashSet<Name>,
) -> Vec<Block<'a>> {
    let StackedBar { bar, top, gpus } = stacked;
    let axis = &timeline.axis;
    let name = bar.reservation.as_deref().unwrap_or(if bar.kind == Kind::Down { "down" } else { "planned" });
    let class = match bar.kind {
        Kind::Maintenance | Kind::Down => "maintenance",
        Kind::Planned => "planned",
        Kind::Reserved | Kind::Running => {
            if own.contains(name) {
                "own"
            } else {
                "reserved"
            }
        }
    };
    let title = format!("{name}: {gpus} GPUs from {} {}", axis.show(bar.start), until(axis, bar.end));
    let whole = Block { class, start: bar.start, end: bar.end, top, gpus, title, label: "" };
    let mut blocks = vec![whole.clone()];
    if bar.start <= timeline.now && bar.reservation.is_some() {
        let mut top = top;
        for PodGroup { end, gpus } in running_pods(axis, lane, bar.reservation.as_ref()) {
            blocks.push(Block { class: "owners", start: timeline.now, end, top, gpus, ..Block::default() });
            top = top.saturating_add(gpus);
        }
    }
    blocks.push(Block { class: "name", label: name, ..whole });
    blocks
}

/// Running pods that end at about the same time.
struct PodGroup {
    end: Time,
    gpus: i64,
}

/// The pods that run in this reservation, or with `None` in no reservation. The group that ends last comes first.
fn running_pods(axis: &Axis, lane: &Lane, reservation: Option<&Name>) -> Vec<PodGroup> {
    let mut groups = Vec::<PodGroup>::new();
    // Bars are sorted by kind first, and `Running` is the last kind.
    let running = lane.bars.iter().rev().take_while(|(bar, _)| bar.kind == Kind::Running);
    for (bar, &gpus) in running {
        if bar.reservation.as_ref() != reservation || bar.end <= axis.from {
            continue;
        }
        match groups.last_mut() {
            Some(group) if axis.percent(group.end) - axis.percent(bar.end) < MIN_PERCENT_APART => {
                group.gpus = group.gpus.saturating_add(gpus);
            }
            _ => groups.push(PodGroup { end: bar.end, gpus }),
        }
    }
    groups
}

fn until(axis: &Axis, end: Time) -> String {
    if end == NEVER { "with no known end".into() } else { format!("until {}", axis.show(end)) }
}
