//! Chooses among surveyed nodes.
//!
//! Every demand is treated as a number of *units* to place. For a total such as 16 GPUs, a unit is one GPU.
//! Otherwise it is a node. Anything else that was asked for is divided among the units in proportion.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::search::Search;
use super::survey::Candidate;
use crate::api::reservation::MAX_NODES;
use crate::model::catalog::Offer;
use crate::model::gpu::gpu_count;
use crate::model::node_info::{capped_pro_rata, pro_rata};
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::demand::{Amount, Hosts};
use crate::model::resource_list::{PODS, ResourceList};
use crate::model::tres_list::{TresList, add_tres};
use crate::parse::Name;
use crate::parse::tres::Tres;

/// Why packing failed: how many units were wanted, and how many could be placed.
pub struct Short {
    /// What is counted; nodes if `None`.
    pub tres: Option<Tres>,
    pub wanted: i64,
    pub found: i64,
}

/// A piece of a demand that is placed by itself. A total has one part for each GPU entry in its list.
struct Part {
    /// The amounts that go with `per` units. The first is the *leading* TRES: nodes are grouped by which type
    /// of it they have.
    items: TresList,
    per: i64,
    units: i64,
    is_total: bool,
}

impl Part {
    /// The TRES whose units are placed, or `None` if the units are nodes.
    fn counted(&self) -> Option<&(Tres, i64)> {
        if self.is_total { self.items.first() } else { None }
    }
}

/// Chooses nodes for the search's demand, and an allocation on each. What it takes is subtracted from
/// `candidates`.
pub fn pack(search: &Search, candidates: &mut [Candidate]) -> Result<Vec<NodeAllocation>, Short> {
    let mut allocations = BTreeMap::<usize, NodeAllocation>::new();
    for part in parts(search, candidates) {
        for (index, allocation) in (Packer { search, part: &part, candidates }).place()? {
            candidates[index].free.subtract(&allocation.amounts);
            candidates[index].idle.subtract(&allocation.amounts);
            allocations.entry(index).and_modify(|earlier| earlier.merge(&allocation)).or_insert(allocation);
        }
    }
    if allocations.len() > MAX_NODES {
        return Err(Short { tres: None, wanted: allocations.len() as i64, found: MAX_NODES as i64 });
    }
    Ok(allocations.into_values().collect())
}

fn parts(search: &Search, candidates: &[Candidate]) -> Vec<Part> {
    let demand = search.demand;
    let Amount::Total(list) = &demand.amount else {
        let all = match &demand.hosts {
            Hosts::Any => 1,
            Hosts::Named(names) if !demand.narrows() => names.len(),
            Hosts::Named(names) => {
                // A named node that is missing or down is still required, unless it is known not to match.
                let left_out = |name: &&Name| {
                    search
                        .cluster
                        .node_info(name)
                        .is_some_and(|node_info| !search.cluster.may_book(demand, &node_info.node))
                };
                names.len() - names.iter().filter(left_out).count()
            }
            Hosts::All => candidates.len(),
        };
        let units = demand.node_count.unwrap_or(all).max(1) as i64;
        return vec![Part { items: demand.tres().to_vec(), per: 1, units, is_total: false }];
    };
    let (leads, riders) = list.split_at(list.iter().filter(|(tres, _)| tres.is_gpu()).count().max(1));
    let all: i64 = leads.iter().map(|(_, count)| count).sum();
    let mut done = 0;
    let part = |(lead, units): &(Tres, i64)| {
        let riders = riders.iter().map(|(tres, amount)| (tres.clone(), portion(*amount, done, *units, all)));
        let items = std::iter::once((lead.clone(), *units)).chain(riders).collect();
        done += units;
        Part { items, per: *units, units: *units, is_total: true }
    };
    leads.iter().map(part).collect()
}

/// The part of `amount` that goes with the next `units` out of `all`, when `done` units are placed already.
/// The parts add up exactly, and none is larger than it would be if it came first. For example, 10 over three
/// single units gives 4, 3 and 3.
fn portion(amount: i64, done: i64, units: i64, all: i64) -> i64 {
    let up_to = |units: i64| (amount as u128 * units as u128).div_ceil(all as u128);
    (up_to(done + units) - up_to(done)) as i64
}

/// How many units one candidate can take.
#[derive(Clone, Copy)]
struct Room {
    index: usize,
    most: i64,
    /// How many it can take without disturbing a pod.
    idle: i64,
    /// How many the booking had here before an edit.
    had: i64,
    own_use: i64,
}

/// One way to place a part: so many units on each of some nodes.
struct Plan {
    merit: Merit,
    variety: Option<Offer>,
    counts: Vec<(Room, i64)>,
}

/// How good a plan is. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    /// The units that stay where the reservation has them or its pods run.
    kept: Reverse<i64>,
    /// The units that other pods must give up.
    disturbed: i64,
    /// For GPUs, the number of nodes. For a tiered resource, the tier's rank.
    order: usize,
    /// How many GPUs of this type are free in all.
    spare: Reverse<i64>,
}

struct Packer<'a> {
    search: &'a Search<'a>,
    part: &'a Part,
    candidates: &'a [Candidate<'a>],
}

impl Packer<'_> {
    /// Plans the part for each variety of the leading TRES, such as each GPU type, and takes the best plan. A
    /// booking that names no type still keeps to one.
    fn place(&self) -> Result<Vec<(usize, NodeAllocation)>, Short> {
        let mut found = 0;
        let mut plans = Vec::new();
        for (rank, variety) in self.varieties().into_iter().enumerate() {
            let rooms: Vec<_> =
                (0..self.candidates.len()).filter_map(|index| self.room(index, variety.as_ref())).collect();
            let spare = rooms.iter().fold(0i64, |sum, room| sum.saturating_add(room.most));
            let counts = match self.search.demand.node_count {
                Some(nodes) if self.part.is_total => spread(rooms, self.part.units, nodes),
                _ => fewest(rooms, self.part.units),
            };
            match counts {
                Ok(counts) => {
                    let kept: i64 = counts
                        .iter()
                        .map(|(room, units)| room.had.min(*units).saturating_add(room.own_use))
                        .sum();
                    let disturbed: i64 = counts.iter().map(|(room, units)| (units - room.idle).max(0)).sum();
                    // Prefer the best tier. Among GPU types, prefer the fewest nodes, and then the most
                    // plentiful type, which others will miss least.
                    let is_gpu = self.part.items.first().is_some_and(|(tres, _)| tres.is_gpu());
                    let (order, spare) = if is_gpu { (counts.len(), spare) } else { (rank, 0) };
                    plans.push(Plan {
                        merit: Merit { kept: Reverse(kept), disturbed, order, spare: Reverse(spare) },
                        variety,
                        counts,
                    });
                }
                Err(placed) => found = found.max(placed),
            }
        }
        let tres = self.part.counted().map(|(tres, _)| tres.clone());
        let short = || Short { tres: tres.clone(), wanted: self.part.units, found };
        let Plan { variety, counts, .. } =
            plans.into_iter().min_by_key(|plan| plan.merit).ok_or_else(short)?;
        let mut done = 0;
        let allocation = |(room, units): (Room, i64)| {
            let candidate = &self.candidates[room.index];
            let allocation = self
                .allocation(candidate, &candidate.free, variety.as_ref(), done, units)
                .ok_or_else(short)?;
            done += units;
            Ok((room.index, allocation))
        };
        counts.into_iter().map(allocation).collect()
    }

    /// The varieties in which the candidates offer the leading TRES, with tiers sorted best first. If a type
    /// is given or every node is wanted, the only entry is `None`, which stands for any match.
    fn varieties(&self) -> Vec<Option<Offer>> {
        let Some((lead, _)) = self.part.items.first() else { return vec![None] };
        if lead.kind.is_some() || self.search.demand.takes_every_node() {
            return vec![None];
        }
        let offers = self
            .candidates
            .iter()
            .flat_map(|candidate| self.search.cluster.catalog.offers(lead, &candidate.node_info.node));
        let mut varieties: Vec<_> = offers.collect::<BTreeSet<_>>().into_iter().collect();
        if let Some(tiered) = self.search.cluster.catalog.tiered_named(&lead.name) {
            varieties.sort_by_key(|offer| {
                tiered.tiers.iter().position(|tier| Some(&tier.name) == offer.kind.as_ref())
            });
        }
        varieties.into_iter().map(Some).collect()
    }

    /// How many units one candidate can take, found by binary search. Returns `None` if it can take none.
    fn room(&self, index: usize, variety: Option<&Offer>) -> Option<Room> {
        let candidate = &self.candidates[index];
        let most_within = |free: &ResourceList| {
            let lead = self.part.counted();
            let offers =
                lead.map(|(lead, _)| self.search.cluster.catalog.offers(lead, &candidate.node_info.node));
            let bound = offers
                .map_or(1, |offers| offers.iter().map(|offer| free.get(&offer.resource)).max().unwrap_or(0));
            let (mut low, mut high) = (0, bound.min(self.part.units));
            let mut probe = high;
            while low < high {
                if self.allocation(candidate, free, variety, 0, probe).is_some() {
                    low = probe
                } else {
                    high = probe - 1
                }
                probe = low + (high - low + 1) / 2;
            }
            (low, bound)
        };
        let (most, bound) = most_within(&candidate.free);
        if most == 0 {
            return None;
        }
        let idle = if candidate.idle == candidate.free { most } else { most_within(&candidate.idle).0 };
        let had = candidate.preferred.map_or(0, |allocation| match self.part.counted() {
            Some((lead, _)) if lead.is_gpu() => gpu_count(&allocation.amounts),
            Some((lead, _)) => allocation
                .tres
                .iter()
                .find(|(tres, _)| tres.name == lead.name)
                .map_or(0, |&(_, amount)| amount),
            None => 1,
        });
        // If the node could take more than is wanted, record its true size, so that the tightest fit can be
        // chosen.
        let most = if most == self.part.units { most.max(bound) } else { most };
        Some(Room { index, most, idle, had, own_use: candidate.own_use })
    }

    /// The allocation for this many units on this node, if `free` has room for it. It includes the CPU and
    /// memory that go with its GPUs, unless the demand gives those itself.
    fn allocation(
        &self,
        candidate: &Candidate,
        free: &ResourceList,
        variety: Option<&Offer>,
        done: i64,
        units: i64,
    ) -> Option<NodeAllocation> {
        let (node, catalog) = (&candidate.node_info.node, &self.search.cluster.catalog);
        let mut allocation = NodeAllocation { node: node.name.clone(), ..NodeAllocation::default() };
        if self.part.items.is_empty() {
            allocation.amounts = candidate.usable.clone();
            let named = catalog.name_amounts(&allocation.amounts, node).into_iter();
            add_tres(
                &mut allocation.tres,
                &named.filter(|(tres, _)| tres.kind.is_none()).collect::<Vec<_>>(),
            );
        }
        for (position, (tres, amount)) in self.part.items.iter().enumerate() {
            let amount = portion(*amount, done, units, self.part.per);
            let suits = |offer: &Offer| {
                (position > 0 || variety.is_none_or(|variety| variety == offer))
                    && free.get(&offer.resource) - allocation.amounts.get(&offer.resource) >= amount
            };
            let offer = catalog.offers(tres, node).into_iter().find(suits)?;
            allocation.amounts.add_one(&offer.resource, amount);
            if amount > 0 {
                allocation.tres.push((tres.clone(), amount));
            }
        }
        if !self.part.items.is_empty() {
            let gpus = gpu_count(&allocation.amounts);
            let partition = self
                .search
                .demand
                .partition
                .as_ref()
                .and_then(|name| self.search.cluster.policy(name)?.pods.as_ref());
            for (resource, of_node) in pro_rata(node, &candidate.usable, gpus)
                .iter()
                .filter(|(resource, _)| !self.search.demand.gives(resource))
            {
                let default = partition
                    .map(|rules| rules.per_gpu.get(resource).saturating_mul(gpus))
                    .filter(|&amount| amount > 0);
                let amount = default.map_or(of_node, |amount| {
                    capped_pro_rata(node, &candidate.usable, gpus, resource, amount)
                });
                allocation.amounts.set(resource, amount);
                allocation.tres.push((Tres::new(resource, None), amount));
            }
            // A pod slot for each GPU, so that pods with no requests cannot crowd owners out.
            allocation.amounts.set(PODS, gpus.max(1).min(candidate.usable.get(PODS)));
        }
        allocation.gpu_type = node.gpu_type(&allocation.amounts);
        (!allocation.amounts.is_empty() && free.covers(&allocation.amounts)).then_some(allocation)
    }
}

/// Places the units on as few nodes as possible, but first on those where the reservation already has an
/// allocation or pods. The error is how many units there is room for.
fn fewest(mut rooms: Vec<Room>, units: i64) -> Result<Vec<(Room, i64)>, i64> {
    rooms.sort_by_key(|room| {
        (Reverse(room.own_use), Reverse(room.had), Reverse(room.most), Reverse(room.idle))
    });
    let familiar = rooms.iter().take_while(|room| room.own_use > 0 || room.had > 0).count();
    let mut rest = units;
    let mut take = |most: i64| {
        let taken = most.clamp(0, rest);
        rest -= taken;
        taken
    };
    // First cover the GPUs of running owners, then give each node what it had, and then fill those nodes up.
    let mut counts: Vec<_> = rooms.drain(..familiar).map(|room| (room, 0)).collect();
    for goal in [|room: &Room| room.own_use, |room: &Room| room.had, |room: &Room| room.most] {
        for (room, count) in &mut counts {
            *count += take(goal(room).min(room.most) - *count);
        }
    }
    let mut next = 0;
    while rest > 0 {
        let Some(largest) = rooms.get(next) else { return Err(units - rest) };
        let sufficient = rooms[next..].iter().take_while(|room| room.most >= rest);
        let room = *sufficient.min_by_key(|room| ((rest - room.idle).max(0), room.most)).unwrap_or(largest);
        counts.push((room, room.most.min(rest)));
        rest -= room.most.min(rest);
        next += 1;
    }
    counts.retain(|&(_, count)| count > 0);
    Ok(counts)
}

/// Places the units on exactly `nodes` nodes, as evenly as their room allows. The error is how many units
/// there is room for.
fn spread(mut rooms: Vec<Room>, units: i64, nodes: usize) -> Result<Vec<(Room, i64)>, i64> {
    let even = (units as u64).div_ceil(nodes as u64) as i64;
    rooms.sort_by_key(|room| {
        (
            Reverse(room.most.min(even)),
            Reverse(room.own_use),
            Reverse(room.had),
            Reverse(room.idle.min(even)),
            room.most,
        )
    });
    let room_in =
        |rooms: &[Room]| rooms.iter().take(nodes).fold(0i64, |sum, room| sum.saturating_add(room.most));
    if room_in(&rooms) < units {
        rooms.sort_by_key(|room| Reverse(room.most));
    }
    if room_in(&rooms) < units || rooms.len() < nodes {
        return Err(room_in(&rooms).min(units / nodes as i64 * rooms.len().min(nodes) as i64));
    }
    rooms.truncate(nodes);
    rooms.sort_by_key(|room| room.most);
    let mut rest = units;
    let fill = |(position, room): (usize, Room)| {
        let count = room.most.min(rest / (nodes - position) as i64);
        rest -= count;
        (room, count)
    };
    Ok(rooms.into_iter().enumerate().map(fill).collect())
}
