//! The timeline for a terminal: sparklines for each lane, and then a table of reservations.

use serde_json::json;

use super::axis::Axis;
use super::bar::Kind;
use super::lanes::{By, Lane, NamedLane, Timeline};
use crate::parse::printable;
use crate::plugin::output::{Format, Table, times};

const COLUMNS: i64 = 48;
const TICKS: i64 = 4;
/// The rows below a lane's row of running pods. Each is shown only if the lane has bars of its kind.
const OPTIONAL_ROWS: [(&str, Kind); 4] = [
    ("reserved", Kind::Reserved),
    ("planned", Kind::Planned),
    ("maintenance", Kind::Maintenance),
    ("down", Kind::Down),
];

pub(super) fn render(timeline: &Timeline, by: By) -> String {
    let axis = &timeline.axis;
    let lanes = timeline.lanes(by);
    let names: Vec<_> = lanes.iter().map(|named| name_of(timeline, by, named)).collect();
    let longest = names.iter().map(String::len).max().unwrap_or(0);
    // One long hostlist should not push all lanes aside, whereas the paths of domains are all of about one length.
    let width = if matches!(by, By::Domain { .. }) { longest } else { longest.min(32) };
    let mut text = format!("{:width$}  GPUS {:12}{}\n", "", "", tick_labels(axis));
    for (NamedLane { lane, .. }, name) in lanes.iter().zip(&names) {
        let running = sparkline(axis, lane, Kind::Running);
        text += &format!("{:width$} {:5} {:12}{running}\n", printable(name), lane.gpus, "running");
        for (title, kind) in OPTIONAL_ROWS {
            if lane.bars.keys().any(|bar| bar.kind == kind) {
                text += &format!("{:width$}       {title:12}{}\n", "", sparkline(axis, lane, kind));
            }
        }
    }
    let reservations = reservations_table(timeline);
    if !reservations.rows.is_empty() {
        text += "\n";
        text += &reservations.text(Format::Wide);
    }
    text
}

/// A domain has a lane for each of its GPU types, so its name has the type too if the cluster has several.
fn name_of(timeline: &Timeline, by: By, NamedLane { name, lane }: &NamedLane) -> String {
    let needs_type = matches!(by, By::Domain { .. }) && timeline.gpu_types().count() > 1;
    if needs_type { format!("{name} {}", lane.gpu_type) } else { name.clone() }
}

fn tick_labels(axis: &Axis) -> String {
    let mut line = String::new();
    for (at, label) in axis.ticks(TICKS) {
        let column = ((at - axis.from) * COLUMNS / axis.span()) as usize;
        line = format!("{line:column$}|{label}");
    }
    line
}

/// Draws the lane's bars of one kind. Each column shows the largest fraction of the lane's GPUs that those bars
/// take during the column's time.
fn sparkline(axis: &Axis, lane: &Lane, kind: Kind) -> String {
    let start_of = |column| axis.from + axis.span() * column / COLUMNS;
    let columns = (0..COLUMNS).map(|column| start_of(column)..start_of(column + 1));
    let peaks = lane.gpus_of_bars(|bar| bar.kind == kind).peaks(columns);
    peaks.into_iter().map(|peak| symbol(kind, peak, lane.gpus)).collect()
}

fn symbol(kind: Kind, taken: i64, gpus: i64) -> char {
    let eighths = (taken.max(0) as u128 * 8).div_ceil(gpus.max(1) as u128).min(8) as usize;
    match (kind, eighths) {
        (Kind::Maintenance | Kind::Down, 1..=7) => '░',
        (Kind::Maintenance | Kind::Down, 8) => '▒',
        _ => ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths],
    }
}

/// One row for each occurrence of a reservation and each type of GPU that it holds.
fn reservations_table(timeline: &Timeline) -> Table {
    let mut rows_by_start = Vec::new();
    for NamedLane { name, lane } in timeline.lanes(By::Type) {
        for (bar, gpus) in &lane.bars {
            if matches!(bar.kind, Kind::Reserved | Kind::Maintenance) {
                let row =
                    json!([bar.reservation, times::local(bar.start), times::local(bar.end), gpus, name]);
                rows_by_start.push((bar.start, row));
            }
        }
    }
    rows_by_start.sort_by_key(|&(start, _)| start);
    Table {
        name: "bookings",
        columns: vec!["reservation", "start", "end", "gpus", "gpuType"],
        rows: rows_by_start.into_iter().map(|(_, row)| row).collect(),
    }
}
