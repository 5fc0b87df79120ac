//! Lays out a lane as rectangles that never overlap, for the HTML page and the calendar.
//!
//! A lane has a row for each GPU. Each bar keeps its rows for all of its time: running pods take them from the bottom,
//! and everything else from the top. If the free rows are not next to each other, the bar is drawn in several strips.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::axis::Axis;
use super::bar::{Bar, Kind};
use super::lanes::Lane;
use super::steps::Steps;
use crate::parse::time::{NEVER, Time};

/// Running pods whose ends are less than this percentage of the width apart are drawn as one block.
const MIN_PERCENT_APART: f64 = 0.1;

type Rows = Range<i64>;

/// A rectangle in a lane. It is placed across by time, and down by GPUs from the top.
#[derive(Clone)]
pub struct Block<'a> {
    pub bar: &'a Bar,
    pub during: Range<Time>,
    pub rows: Rows,
}

#[derive(Default)]
pub struct Layout<'a> {
    /// Together with what is free, these fill the lane exactly.
    pub blocks: Vec<Block<'a>>,
    /// These lie over a reservation's blocks: the GPUs that its pods use, and those that it will not have.
    pub owners: Vec<Block<'a>>,
    pub clashes: Vec<Block<'a>>,
    /// Where each reservation's name may stand: on its tallest block, and on from there until the next block.
    pub labels: Vec<Block<'a>>,
}

impl Block<'_> {
    /// The CSS that puts it in a lane of so many GPUs.
    pub fn style(&self, axis: &Axis, gpus: i64) -> String {
        let percent = |rows: i64| rows as f64 * 100.0 / gpus.max(1) as f64;
        let top = percent(self.rows.start);
        let height = percent(self.rows.end - self.rows.start);
        format!("{};top:{top:.3}%;height:{height:.3}%", axis.style(self.during.clone()))
    }
}

pub fn lay_out<'a>(lane: &'a Lane, axis: &Axis) -> Layout<'a> {
    let layers = lane.shares.drawn.iter().flat_map(|(bar, steps)| layers_of(bar, steps, axis));
    let mut layout =
        Layout { blocks: stack(layers.collect(), std::iter::once(0..lane.gpus)), ..Layout::default() };
    let mut by_bar = BTreeMap::<&Bar, Vec<&Block>>::new();
    for block in layout.blocks.iter().filter(|block| block.bar.reservation.is_some()) {
        by_bar.entry(block.bar).or_default().push(block);
    }
    for (bar, own) in by_bar {
        let rows = || own.iter().map(|block| block.rows.clone());
        if let Some(clash) = lane.shares.clashes.get(bar) {
            layout.clashes.extend(stack(layers_of(bar, clash, axis), rows()));
        }
        if bar.kind == Kind::Reserved {
            layout.owners.extend(stack(layers_of(bar, &used_by_owners(lane, bar), axis), rows()));
        }
        let tallest =
            own.iter().max_by_key(|block| (block.rows.end - block.rows.start, Reverse(block.rows.start)));
        layout.labels.extend(tallest.map(|block| label_on(block, &layout.blocks)));
    }
    layout
}

/// So many GPUs of a bar for a time, which have no rows yet.
struct Layer<'a> {
    bar: &'a Bar,
    during: Range<Time>,
    gpus: i64,
}

fn layers_of<'a>(bar: &'a Bar, steps: &Steps, axis: &Axis) -> Vec<Layer<'a>> {
    let mut layers = Vec::<Layer>::new();
    for (during, gpus) in steps.layers() {
        let during = during.start.max(axis.from)..during.end.min(axis.until);
        let is_like = |last: &&mut Layer| {
            last.during.start == during.start
                && axis.percent(during.end) - axis.percent(last.during.end) < MIN_PERCENT_APART
        };
        if during.is_empty() {
            continue;
        }
        // The layers come in the order of their ends, so a merged one ends early and never overlaps what follows.
        match layers.last_mut().filter(is_like) {
            Some(last) => last.gpus += gpus,
            None => layers.push(Layer { bar, during, gpus }),
        }
    }
    layers
}

fn used_by_owners(lane: &Lane, occurrence: &Bar) -> Steps {
    let mut used = Steps::default();
    let first = Bar { kind: Kind::Running, start: Time::MIN, end: 0, reservation: None };
    let running = lane.bars.range(first..).take_while(|(bar, _)| bar.kind == Kind::Running);
    for (bar, &gpus) in running.filter(|(bar, _)| bar.reservation == occurrence.reservation) {
        used.add(bar.start.max(occurrence.start)..bar.end.min(occurrence.end), gpus);
    }
    used
}

/// Gives each layer some of these rows. Taken in the order of their starts, layers that add up always fit.
fn stack<'a>(mut layers: Vec<Layer<'a>>, rows: impl Iterator<Item = Rows>) -> Vec<Block<'a>> {
    layers.sort_by_key(|layer| (layer.during.start, Reverse(layer.during.end)));
    let mut free = FreeRows::default();
    for rows in rows {
        free.give_back(rows);
    }
    let mut in_use = BTreeMap::<Time, Vec<Rows>>::new();
    let mut blocks = Vec::new();
    for Layer { bar, during, mut gpus } in layers {
        for rows in in_use.extract_if(..=during.start, |_, _| true).flat_map(|(_, rows)| rows) {
            free.give_back(rows);
        }
        while gpus > 0
            && let Some(rows) = free.take(gpus, bar.kind)
        {
            gpus -= rows.end - rows.start;
            in_use.entry(during.end).or_default().push(rows.clone());
            blocks.push(Block { bar, during: during.clone(), rows });
        }
    }
    blocks
}

/// The end of each run of free rows, by its start.
#[derive(Default)]
struct FreeRows(BTreeMap<i64, i64>);

impl FreeRows {
    /// So many rows in one run, or else all of the longest run.
    fn take(&mut self, count: i64, kind: Kind) -> Option<Rows> {
        let runs = || self.0.iter().map(|(&start, &end)| start..end);
        let mut long_enough = runs().filter(|run| run.end - run.start >= count);
        let fitting = if kind == Kind::Running { long_enough.next_back() } else { long_enough.next() };
        let run = fitting.or_else(|| runs().max_by_key(|run| run.end - run.start))?;
        let count = count.min(run.end - run.start);
        let taken =
            if kind == Kind::Running { run.end - count..run.end } else { run.start..run.start + count };
        self.0.remove(&run.start);
        self.give_back(run.start..taken.start);
        self.give_back(taken.end..run.end);
        Some(taken)
    }

    fn give_back(&mut self, rows: Rows) {
        if rows.is_empty() {
            return;
        }
        let end = self.0.remove(&rows.end).unwrap_or(rows.end);
        let above = self.0.range(..rows.start).next_back().filter(|(_, end)| **end == rows.start);
        self.0.insert(above.map_or(rows.start, |(&start, _)| start), end);
    }
}

fn label_on<'a>(block: &Block<'a>, all: &[Block]) -> Block<'a> {
    let is_beside = |other: &&Block| {
        other.during.start >= block.during.end
            && other.rows.start < block.rows.end
            && block.rows.start < other.rows.end
    };
    // The blocks are in the order of their starts.
    let later = &all[all.partition_point(|other| other.during.start < block.during.end)..];
    let until = later.iter().find(is_beside).map_or(NEVER, |next| next.during.start);
    Block { during: block.during.start..until, ..block.clone() }
}

#[cfg(test)]
mod tests;
