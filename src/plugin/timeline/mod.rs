//! `timeline`: the pods and bookings that take up each node's or each type's GPUs, from now on.

mod axis;
pub mod page;
mod text;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::json;

pub use self::axis::Axis;
use super::connection::{Snapshot, Target, snapshot};
use super::output::{self, Format};
use crate::model::node::Health;
use crate::model::reservation::Flag;
use crate::model::resource_list::ResourceList;
use crate::parse::time::{self, DAY, MINUTE, NEVER, Seconds, Time};
use crate::parse::{Name, hostlist};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    Node,
    Type,
}

/// Pods that end together, or one occurrence of a reservation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Bar {
    kind: Kind,
    start: Time,
    end: Time,
    reservation: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Reserved,
    Maintenance,
    /// Its nodes are not ready, or cordoned.
    Down,
    /// Room that the queue keeps for waiting pods.
    Planned,
    Running,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Lane {
    gpu_type: Name,
    gpus: i64,
    /// Each bar, with the number of GPUs that it takes.
    bars: BTreeMap<Bar, i64>,
    /// The GPUs that are not free. Each counts once, although bars may overlap.
    taken: Steps,
}

impl Lane {
    fn add(&mut self, bar: Bar, gpus: i64) {
        if gpus > 0 {
            let sum = self.bars.entry(bar).or_default();
            *sum = sum.saturating_add(gpus);
        }
    }

    /// Works out `taken` for the lane of one node. Owners are within their reservation's bar.
    fn count_taken(&mut self) {
        let bars = self.bars.iter().filter(|(bar, _)| bar.kind != Kind::Running || bar.reservation.is_none());
        let mut level = 0i64;
        for (at, change) in steps_of(bars) {
            let before = level.min(self.gpus);
            level = level.saturating_add(change);
            self.taken.insert(at, level.min(self.gpus).saturating_sub(before));
        }
    }
}

pub struct Timeline {
    now: Time,
    axis: Axis,
    types: Vec<(String, Lane)>,
    /// Nodes that look the same share a lane.
    nodes: Vec<(String, Lane)>,
    node_count: usize,
}

impl Timeline {
    pub fn of(&Snapshot { ref cluster, ref plans, now, .. }: &Snapshot, axis: Axis) -> Self {
        let (mut alike, mut types) = (BTreeMap::<Lane, Vec<&str>>::new(), BTreeMap::<&str, Lane>::new());
        for (node_info, gpu) in cluster
            .node_infos()
            .flat_map(|node_info| node_info.node.gpus.iter().map(move |gpu| (node_info, gpu)))
        {
            let mut lane = Lane {
                gpu_type: gpu.label().into(),
                gpus: node_info.node.installed.get(&gpu.resource),
                ..Lane::default()
            };
            for timed in cluster.timed_pods(node_info, now) {
                let reservation = timed.owner_of.map(|entry| entry.reservation.name.clone());
                lane.add(
                    Bar { kind: Kind::Running, start: now, end: timed.until, reservation },
                    timed.pod.amounts.get(&gpu.resource),
                );
            }
            for hold in node_info.holds() {
                let kind = if hold.reservation.has(Flag::Maint) { Kind::Maintenance } else { Kind::Reserved };
                for window in hold
                    .assignment
                    .schedule
                    .windows(now.max(axis.from))
                    .take_while(|window| window.start < axis.until)
                {
                    let reservation = Some(hold.reservation.name.clone());
                    lane.add(
                        Bar { kind, start: window.start, end: window.released, reservation },
                        hold.amounts.get(&gpu.resource),
                    );
                }
            }
            for plan in
                plans.iter().filter(|plan| plan.node == node_info.node.name && plan.start < axis.until)
            {
                let bar = Bar { kind: Kind::Planned, start: plan.start, end: plan.end, reservation: None };
                lane.add(bar, ResourceList::parse(&plan.amounts).get(&gpu.resource));
            }
            if node_info.node.health != Health::Up {
                lane.add(Bar { kind: Kind::Down, start: now, end: NEVER, reservation: None }, lane.gpus);
            }
            lane.count_taken();
            let total = types.entry(gpu.label()).or_default();
            (total.gpu_type, total.gpus) = (lane.gpu_type.clone(), total.gpus.saturating_add(lane.gpus));
            for (bar, gpus) in &lane.bars {
                total.add(bar.clone(), *gpus);
            }
            add_steps(&mut total.taken, lane.taken.clone());
            alike.entry(lane).or_default().push(&node_info.node.name);
        }
        let node_count = cluster.node_infos().filter(|node_info| !node_info.node.gpus.is_empty()).count();
        let mut alike: Vec<_> = alike.into_iter().collect();
        alike.sort_by_key(|(_, names)| {
            (names[0].trim_end_matches(|c: char| c.is_ascii_digit()), names[0].len(), names[0])
        });
        let nodes = alike.into_iter().map(|(lane, names)| (hostlist::compress(names), lane)).collect();
        Self {
            now,
            axis,
            nodes,
            node_count,
            types: types.into_iter().map(|(name, lane)| (name.into(), lane)).collect(),
        }
    }

    pub fn gpu_types(&self) -> impl Iterator<Item = &str> {
        self.types.iter().map(|(name, _)| name.as_str())
    }

    /// The fewest GPUs of a lane that are free at any time in each of these stretches, which come in order.
    fn free(lane: &Lane, stretches: impl Iterator<Item = (Time, Time)>) -> impl Iterator<Item = i64> {
        peaks(lane.taken.clone(), stretches).map(|taken| lane.gpus.saturating_sub(taken).max(0))
    }
}

/// By how much a number of GPUs changes at each time.
type Steps = BTreeMap<Time, i64>;

fn steps_of<'a>(bars: impl Iterator<Item = (&'a Bar, &'a i64)>) -> Steps {
    let mut steps = Steps::new();
    for (bar, &gpus) in bars.filter(|(bar, _)| bar.start < bar.end) {
        add_steps(&mut steps, [(bar.start, gpus), (bar.end, -gpus)]);
    }
    steps
}

fn add_steps(steps: &mut Steps, more: impl IntoIterator<Item = (Time, i64)>) {
    for (at, change) in more {
        let sum = steps.entry(at).or_default();
        *sum = sum.saturating_add(change);
    }
}

/// The highest level that the steps reach in each of these stretches, which come in order.
fn peaks(steps: Steps, stretches: impl Iterator<Item = (Time, Time)>) -> impl Iterator<Item = i64> {
    let (mut steps, mut level) = (steps.into_iter().peekable(), 0i64);
    stretches.map(move |(from, until)| {
        while let Some((_, change)) = steps.next_if(|&(at, _)| at <= from) {
            level = level.saturating_add(change);
        }
        let mut most = level;
        while let Some((_, change)) = steps.next_if(|&(at, _)| at < until) {
            level = level.saturating_add(change);
            most = most.max(level);
        }
        most
    })
}

pub async fn run(target: &Target, by: Option<By>, span: Seconds, format: Format) -> anyhow::Result<String> {
    anyhow::ensure!((MINUTE..=366 * DAY).contains(&span), "--for must be from a minute to a year");
    let snapshot = snapshot(&target.connect().await?).await?;
    let timeline = Timeline::of(
        &snapshot,
        Axis { from: snapshot.now, until: snapshot.now + span, zone: TimeZone::system() },
    );
    let is_by_node = by.map_or(timeline.node_count <= 20, |by| by == By::Node);
    let lanes = if is_by_node { &timeline.nodes } else { &timeline.types };
    match format {
        Format::Html => return Ok(page::render(&timeline, by).into()),
        Format::Text | Format::Wide => return Ok(timeline.text(lanes)),
        _ => {}
    }
    let lane = |(name, lane): &(String, Lane)| {
        let bars = lane.bars.iter().map(|(bar, gpus)| {
            let [start, end] = [bar.start, bar.end].map(time::timestamp);
            json!({"kind": bar.kind, "reservation": bar.reservation, "start": start, "end": end, "gpus": gpus})
        });
        json!({"name": name, "gpuType": lane.gpu_type, "gpus": lane.gpus, "bars": Vec::from_iter(bars)})
    };
    output::document(&json!({"lanes": Vec::from_iter(lanes.iter().map(lane))}), format, String::new)
}
