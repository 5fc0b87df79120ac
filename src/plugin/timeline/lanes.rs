//! Works out what a timeline shows. A *lane* stands for the GPUs of one type, on one node, in one domain or in the
//! whole cluster. Its *bars* are what takes up those GPUs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::axis::Axis;
use super::bar::{Bar, Kind};
use super::shares::{Claim, Shares};
use super::steps::Steps;
use crate::model::gpu::Gpu;
use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::Flag;
use crate::model::resource_list::ResourceList;
use crate::parse::time::{NEVER, Time};
use crate::parse::{Name, hostlist};
use crate::plugin::connection::snapshot::Snapshot;
use crate::plugin::domains::{GpusOfDomain, in_reading_order};
use crate::scheduling::evictions;
use crate::scheduling::victims::PdbProtected;
use crate::status::summary::PlannedStart;

#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Node,
    Type,
    /// The domains of the level at this depth.
    Domain {
        depth: usize,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub gpu_type: Name,
    pub gpus: i64,
    /// Each bar, with the number of GPUs that it takes. Bars may overlap.
    pub(super) bars: BTreeMap<Bar, i64>,
    pub(super) shares: Shares,
}

impl Lane {
    fn of_node(snapshot: &Snapshot, node_info: &NodeInfo, gpu: &Gpu, axis: &Axis) -> Self {
        let now = snapshot.now;
        let node = &node_info.node;
        let gpus = node.installed.get(&gpu.resource);
        let mut lane = Self { gpu_type: gpu.label().into(), gpus, ..Self::default() };
        let mut claims = lane.add_pods(snapshot, node_info, gpu);
        let mut claim = |bar: Bar, gpus: i64| {
            lane.add_bar(bar.clone(), gpus);
            claims.push(Claim { bar, gpus, yields: false });
        };
        for hold in node_info.holds() {
            let kind = if hold.reservation.has(Flag::Maint) { Kind::Maintenance } else { Kind::Reserved };
            let windows = hold.assignment.schedule.windows(now.max(axis.from));
            for window in windows.take_while(|window| window.start < axis.until) {
                let reservation = Some(hold.reservation.name.clone());
                claim(
                    Bar { kind, start: window.start, end: window.released, reservation },
                    hold.amounts.get(&gpu.resource),
                );
            }
        }
        let is_shown =
            |plan: &&PlannedStart| plan.node == node.name && plan.start < axis.until && !plan.is_owner;
        for plan in snapshot.plans.iter().filter(is_shown) {
            let bar = Bar { kind: Kind::Planned, start: plan.start, end: plan.end, reservation: None };
            claim(bar, ResourceList::parse(&plan.amounts).get(&gpu.resource));
        }
        let usable = if node.health == Health::Up { node.allocatable.get(&gpu.resource) } else { 0 };
        claim(Bar { kind: Kind::Down, start: now, end: NEVER, reservation: None }, gpus - usable);
        claims.retain(|claim| claim.gpus > 0);
        lane.shares = Shares::of(gpus, claims, now);
        lane
    }

    /// Adds a bar for each pod, until it ends or is evicted. Returns what the pods take outside reservations.
    fn add_pods(
        &mut self,
        Snapshot { cluster, now, .. }: &Snapshot,
        node_info: &NodeInfo,
        gpu: &Gpu,
    ) -> Vec<Claim> {
        let evictions = evictions::foresee(cluster, node_info, *now, &PdbProtected::new());
        let mut unused: BTreeMap<_, _> = node_info
            .holds()
            .iter()
            .map(|hold| (&hold.reservation.name, hold.amounts.get(&gpu.resource)))
            .collect();
        let mut claims = Vec::new();
        for timed in cluster.timed_pods(node_info, *now) {
            let evicted = evictions.iter().find(|eviction| eviction.pod.uid == timed.pod.uid);
            let gone_at =
                evicted.map_or(NEVER, |eviction| eviction.at.max(*now).saturating_add(eviction.grace));
            let reservation = timed.owner_of.map(|entry| entry.reservation.name.clone());
            let bar = Bar { kind: Kind::Running, start: *now, end: timed.until.min(gone_at), reservation };
            let mut gpus = timed.pod.amounts.get(&gpu.resource);
            self.add_bar(bar.clone(), gpus);
            let open =
                timed.owner_of.filter(|entry| entry.next_window(*now).is_some_and(|next| next.is_open(*now)));
            if let Some(entry) = open
                && let Some(unused) = unused.get_mut(&entry.reservation.name)
            {
                // With `Flex`, an owner may run on after the occurrence, and may use more than is booked.
                let inside = gpus.min(*unused);
                let released = entry.next_window(*now).map_or(*now, |window| window.released).min(bar.end);
                claims.push(Claim {
                    bar: Bar { start: released, ..bar.clone() },
                    gpus: inside,
                    yields: false,
                });
                *unused -= inside;
                gpus -= inside;
            }
            claims.push(Claim { bar, gpus, yields: timed.is_borrower() });
        }
        claims
    }

    fn add_bar(&mut self, bar: Bar, gpus: i64) {
        if gpus > 0 {
            let sum = self.bars.entry(bar).or_default();
            *sum = sum.saturating_add(gpus);
        }
    }

    /// Adds a node's lane to the lane of its GPU type or its domain.
    fn add_lane(&mut self, of_node: &Self) {
        self.gpu_type = of_node.gpu_type.clone();
        self.gpus = self.gpus.saturating_add(of_node.gpus);
        for (bar, &gpus) in &of_node.bars {
            self.add_bar(bar.clone(), gpus);
        }
        self.shares.add_all(&of_node.shares);
    }

    /// How many GPUs are taken at each time by the bars for which `counts` is true.
    pub(super) fn gpus_of_bars(&self, counts: impl Fn(&Bar) -> bool) -> Steps {
        let mut steps = Steps::default();
        for (bar, &gpus) in &self.bars {
            if counts(bar) {
                steps.add(bar.start..bar.end, gpus);
            }
        }
        steps
    }

    /// The fewest GPUs that are free at any time in each of these intervals, which must come in order.
    pub fn free_throughout(&self, intervals: impl Iterator<Item = Range<Time>>) -> Vec<i64> {
        let most_taken = self.shares.taken().peaks(intervals);
        most_taken.into_iter().map(|taken| self.gpus.saturating_sub(taken).max(0)).collect()
    }
}

pub struct NamedLane {
    /// A GPU type, a domain's path, or a hostlist.
    pub name: String,
    pub lane: Lane,
}

pub struct Timeline {
    pub now: Time,
    pub axis: Axis,
    /// How many nodes have GPUs.
    pub(super) node_count: usize,
    by_type: Vec<NamedLane>,
    /// Nodes that look the same share a lane.
    by_node: Vec<NamedLane>,
    /// The name of the level whose domains have lanes. It is empty if none have.
    pub(super) level: Name,
    by_domain: Vec<NamedLane>,
}

impl Timeline {
    pub fn of(snapshot: &Snapshot, axis: Axis) -> Self {
        Self::with_domains(snapshot, axis, None)
    }

    /// With a `depth`, the domains of that level get lanes too.
    pub(super) fn with_domains(snapshot: &Snapshot, axis: Axis, depth: Option<usize>) -> Self {
        let cluster = &snapshot.cluster;
        let mut lanes_by_domain = BTreeMap::<GpusOfDomain, Lane>::new();
        let mut nodes_by_lane = BTreeMap::<Lane, Vec<&str>>::new();
        let mut lanes_by_type = BTreeMap::<&str, Lane>::new();
        for node_info in cluster.node_infos() {
            for gpu in &node_info.node.gpus {
                let lane = Lane::of_node(snapshot, node_info, gpu, &axis);
                lanes_by_type.entry(gpu.label()).or_default().add_lane(&lane);
                if let Some(depth) = depth {
                    lanes_by_domain
                        .entry(GpusOfDomain::new(node_info, depth, gpu))
                        .or_default()
                        .add_lane(&lane);
                }
                nodes_by_lane.entry(lane).or_default().push(&node_info.node.name);
            }
        }
        let by_type = lanes_by_type.into_iter().map(|(name, lane)| NamedLane { name: name.into(), lane });
        let level = depth.map(|depth| cluster.levels().all()[depth].name.clone()).unwrap_or_default();
        Self {
            now: snapshot.now,
            axis,
            node_count: cluster.node_infos().filter(|node_info| !node_info.node.gpus.is_empty()).count(),
            by_type: by_type.collect(),
            by_node: named_by_hostlist(nodes_by_lane),
            by_domain: named_by_path(lanes_by_domain, &level),
            level,
        }
    }

    pub fn lanes(&self, by: By) -> &[NamedLane] {
        match by {
            By::Node => &self.by_node,
            By::Type => &self.by_type,
            By::Domain { .. } => &self.by_domain,
        }
    }

    pub fn gpu_types(&self) -> impl Iterator<Item = &str> {
        self.by_type.iter().map(|named| named.name.as_str())
    }
}

fn named_by_path(lanes_by_domain: BTreeMap<GpusOfDomain, Lane>, level: &str) -> Vec<NamedLane> {
    let mut lanes = Vec::new();
    for (gpus, lane) in in_reading_order(lanes_by_domain) {
        let name = gpus.path().map_or_else(|| format!("(no {level})"), String::from);
        lanes.push(NamedLane { name, lane });
    }
    lanes
}

/// The lanes in the order of their first nodes, in which `gpu9` comes before `gpu10`.
fn named_by_hostlist(nodes_by_lane: BTreeMap<Lane, Vec<&str>>) -> Vec<NamedLane> {
    let mut lanes: Vec<_> = nodes_by_lane.into_iter().collect();
    lanes.sort_by_key(|(_, nodes)| {
        let first = nodes[0];
        let prefix = first.trim_end_matches(|c: char| c.is_ascii_digit());
        (prefix, first.len(), first)
    });
    lanes.into_iter().map(|(lane, nodes)| NamedLane { name: hostlist::compress(nodes), lane }).collect()
}
