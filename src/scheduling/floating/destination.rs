//! Finds the node that an allocation moves to.
//!
//! A reservation's nodes that share a rack, or any other domain, still do after a move. So an allocation moves within
//! its rack, or else all the reservation's allocations in that rack move to one other rack.

use std::collections::{BTreeMap, BTreeSet};

use super::allocation::Floating;
use super::cost::Cost;
use crate::model::cluster::plans::Kept;
use crate::model::cluster::position::Position;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::reservation::calendar::Calendar;
use crate::model::topology::location::{Domain, DomainId};
use crate::parse::Name;

/// The best node is chosen among at most so many that may have room.
const COMPARED: usize = 128;

/// Which of the room that is kept for waiting pods a move must leave to them.
#[derive(Clone, Copy)]
pub enum Respect<'a> {
    /// Only that of the pods that are starting now.
    Turns,
    /// That which this pod must leave too.
    AheadOf(&'a Pod, Position),
    All,
}

/// Why an allocation cannot move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    /// No node would take it, whoever asked.
    NoRoom,
    /// Some node has room, but that is kept for waiting pods, or is being cleared.
    KeptRoom,
}

/// The new node for each old one.
type Nodes = BTreeMap<Name, Name>;

/// Nothing moves to the `closed` nodes.
pub fn find(
    floating: &Floating,
    respect: Respect,
    closed: &BTreeSet<Name>,
    calendar: &mut Calendar,
) -> Result<Nodes, Blocked> {
    let mut finder = Finder { respect, closed, calendar, blocked: Blocked::NoRoom };
    let cluster = floating.cluster;
    let domains = shared_domains(floating, &[floating.node_info]);
    let nearby = cluster.node_infos().filter(|node_info| is_in_all(node_info, &domains));
    if let Some((_, node)) = finder.best(floating, nearby) {
        return Ok([(floating.node_info.node.name.clone(), node)].into());
    }
    finder.with_neighbours(floating).ok_or(finder.blocked)
}

struct Finder<'a> {
    respect: Respect<'a>,
    closed: &'a BTreeSet<Name>,
    calendar: &'a mut Calendar,
    blocked: Blocked,
}

impl Finder<'_> {
    fn best<'n>(
        &mut self,
        floating: &Floating,
        node_infos: impl Iterator<Item = &'n NodeInfo>,
    ) -> Option<(Cost, Name)> {
        let mut possible =
            node_infos.filter(|other| floating.may_have_room_on(other) && floating.is_suited_by(other));
        loop {
            let mut ranked: Vec<_> =
                possible.by_ref().take(COMPARED).map(|other| (cost_on(floating, other), other)).collect();
            if ranked.is_empty() {
                return None;
            }
            ranked.sort_by_key(|(cost, _)| *cost);
            if let Some((cost, other)) = ranked.into_iter().find(|(_, other)| self.has_room(floating, other))
            {
                return Some((cost, other.node.name.clone()));
            }
        }
    }

    fn has_room(&mut self, floating: &Floating, other: &NodeInfo) -> bool {
        let node = &other.node.name;
        if !floating.has_room_on(other, &[], self.calendar) {
            return false;
        }
        let cluster = floating.cluster;
        let must_be_left = |kept: &Kept| match self.respect {
            Respect::Turns => kept.plan.is_turn(),
            Respect::AheadOf(pod, position) => {
                kept.plan.is_turn()
                    || (kept.plan.key != *cluster.workload_key(pod)
                        && cluster.contender_on(node, pod, position).is_behind(kept.plan))
            }
            Respect::All => true,
        };
        let kept: Vec<_> = cluster.plans.on(node).filter(must_be_left).collect();
        if self.closed.contains(node)
            || (!kept.is_empty() && !floating.has_room_on(other, &kept, self.calendar))
        {
            self.blocked = Blocked::KeptRoom;
            return false;
        }
        true
    }

    /// Moves all the reservation's allocations in this one's narrowest domain to the best other such domain.
    fn with_neighbours(&mut self, floating: &Floating) -> Option<Nodes> {
        let Floating { cluster, hold, now, .. } = *floating;
        let home = floating.node_info.location.id()?;
        let at_home =
            cluster.nodes_of(&hold.assignment).filter(|node_info| node_info.location.id() == Some(home));
        let old_nodes: Vec<_> = at_home.collect();
        if old_nodes.len() < 2 {
            return None;
        }
        let movers =
            old_nodes.iter().map(|old| Floating::of(cluster, &hold.reservation.name, &old.node.name, now));
        let movers: Vec<_> = movers.collect::<Option<_>>()?;
        let domains = shared_domains(floating, &old_nodes);
        let depth = floating.node_info.location.domains().count();
        let mut by_domain = BTreeMap::<DomainId, Vec<_>>::new();
        for other in cluster.node_infos().filter(|other| is_in_all(other, &domains)) {
            if let Some(id) = other.location.id()
                && id != home
                && other.location.domains().count() >= depth
                && movers.iter().any(|mover| mover.may_have_room_on(other))
            {
                by_domain.entry(id).or_default().push(other);
            }
        }
        let large_enough = by_domain.into_values().filter(|nodes| nodes.len() >= movers.len());
        let placed = large_enough.filter_map(|nodes| self.place_all(&movers, nodes));
        let (_, nodes) = placed.take(COMPARED.div_ceil(movers.len())).min_by_key(|(closed, _)| *closed)?;
        Some(nodes)
    }

    /// One of these nodes for each allocation, with the GPU-seconds that this closes.
    fn place_all(&mut self, movers: &[Floating], mut node_infos: Vec<&NodeInfo>) -> Option<(i128, Nodes)> {
        let mut nodes = Nodes::new();
        let mut closed = 0;
        for mover in movers {
            let (cost, node) = self.best(mover, node_infos.iter().copied())?;
            node_infos.retain(|other| other.node.name != node);
            closed += cost.closed;
            nodes.insert(mover.node_info.node.name.clone(), node);
        }
        Some((closed, nodes))
    }
}

/// The domains that the `leaving` nodes share with those of the reservation's nodes that stay.
fn shared_domains<'a>(floating: &Floating<'a>, leaving: &[&NodeInfo]) -> Vec<&'a Domain> {
    let stays = |node_info: &&NodeInfo| !leaving.iter().any(|other| other.node.name == node_info.node.name);
    let is_shared = |domain: &&Domain| {
        let mut staying = floating.cluster.nodes_of(&floating.hold.assignment).filter(stays);
        staying.any(|node_info| is_in_all(node_info, &[domain]))
    };
    floating.node_info.location.domains().filter(is_shared).collect()
}

fn is_in_all(node_info: &NodeInfo, domains: &[&Domain]) -> bool {
    domains.iter().all(|domain| node_info.location.domains().any(|own| own.id == domain.id))
}

fn cost_on(floating: &Floating, other: &NodeInfo) -> Cost {
    Cost::of(floating.cluster, other, &floating.hold.amounts, floating.window, floating.now)
}
