//! Chooses among surveyed nodes.
//!
//! Every demand is treated as a number of *units* to place. For a total such as 16 GPUs, a unit is one GPU.
//! Otherwise it is a node. Anything else that was asked for is divided among the units in proportion.
//!
//! `part` divides the demand. For each part, this file works out how many units each node has room for, and
//! `domains` which of those nodes are close enough together. The `placer` has `shares` decide how many units go to which
//! node, and `allocation` turns those into amounts of resources. If pods must be evicted, `clearing` first
//! narrows the room down to what the cheapest victims leave.

mod allocation;
mod clearing;
mod domains;
mod part;
mod placer;
mod shares;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use self::allocation::Allocator;
use self::part::{Part, Unit};
use self::placer::{Batch, Placer};
use self::shares::{Room, Share};
use super::objection::Shortage;
use super::search::Search;
use super::survey::Candidate;
use crate::api::reservation::MAX_NODES;
use crate::model::catalog::Offer;
use crate::model::gpu::gpu_count;
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::resource_list::ResourceList;
use crate::parse::tres::Tres;
use crate::scheduling::floating::cost::Cost;

/// Chooses nodes for the search's demand, and an allocation on each. The allocations are subtracted from
/// `candidates`.
pub fn pack(search: &Search, candidates: &mut [Candidate]) -> Result<Vec<NodeAllocation>, Shortage> {
    let mut allocations = BTreeMap::<usize, NodeAllocation>::new();
    for part in part::divide(search, candidates.len()) {
        let packer = Packer { search, part: &part, candidates };
        for (index, allocation) in packer.place()? {
            candidates[index].free.subtract(&allocation.amounts);
            candidates[index].idle.subtract(&allocation.amounts);
            if let Some(evictable) = &mut candidates[index].evictable {
                evictable.vacant.subtract(&allocation.amounts);
            }
            allocations.entry(index).and_modify(|earlier| earlier.merge(&allocation)).or_insert(allocation);
        }
    }
    if allocations.len() > MAX_NODES {
        return Err(Shortage { tres: None, wanted: allocations.len() as i64, found: MAX_NODES as i64 });
    }
    Ok(allocations.into_values().collect())
}

/// One way to place a part: so many units on each of some nodes.
struct Plan {
    merit: Merit,
    variety: Option<Offer>,
    shares: Vec<Share>,
}

/// How good a plan is. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    /// The number of nodes counts only for GPUs.
    placement: placer::Merit,
    /// For a tiered resource, the tier's rank.
    tier: usize,
    /// How many GPUs of this type are free in all. Others will miss the most plentiful type least.
    spare: Reverse<i64>,
}

/// Places one part of a demand.
struct Packer<'a> {
    search: &'a Search<'a>,
    part: &'a Part,
    candidates: &'a [Candidate<'a>],
}

impl Packer<'_> {
    /// Plans the part for each variety of the leading TRES, such as each GPU type, and takes the best plan. So a
    /// reservation that names no type still keeps to one type. Each allocation comes with its candidate's index.
    fn place(&self) -> Result<Vec<(usize, NodeAllocation)>, Shortage> {
        let mut found = 0;
        let mut plans = Vec::new();
        for (rank, variety) in self.varieties().into_iter().enumerate() {
            match self.plan(variety, rank) {
                Ok(plan) => plans.push(plan),
                Err(room_for) => found = found.max(room_for),
            }
        }
        let shortage =
            || Shortage { tres: self.part.counted_tres().cloned(), wanted: self.part.units, found };
        let best = plans.into_iter().min_by_key(|plan| plan.merit).ok_or_else(shortage)?;
        self.allocations(&best).ok_or_else(shortage)
    }

    /// The varieties in which the candidates offer the leading TRES, with tiers sorted best first. If a type
    /// is given or every node is wanted, the only entry is `None`, which stands for any match.
    fn varieties(&self) -> Vec<Option<Offer>> {
        let Some(lead) = self.part.leading_tres() else { return vec![None] };
        if lead.kind.is_some() || self.search.demand.takes_every_node() {
            return vec![None];
        }
        let catalog = &self.search.cluster.catalog;
        let offers: BTreeSet<_> = self
            .candidates
            .iter()
            .flat_map(|candidate| catalog.offers(lead, &candidate.node_info.node))
            .collect();
        let mut varieties: Vec<_> = offers.into_iter().collect();
        if let Some(tiered) = catalog.tiered_named(&lead.name) {
            varieties.sort_by_key(|offer| {
                tiered.tiers.iter().position(|tier| Some(&tier.name) == offer.kind.as_ref())
            });
        }
        varieties.into_iter().map(Some).collect()
    }

    /// The plan for one variety, whose place among [`Self::varieties`] is `rank`. The error is how many units
    /// there is room for.
    fn plan(&self, variety: Option<Offer>, rank: usize) -> Result<Plan, i64> {
        let rooms: Vec<_> =
            (0..self.candidates.len()).filter_map(|index| self.room(index, variety.as_ref())).collect();
        let spare = shares::total_room(&rooms);
        let Self { search, part, candidates } = *self;
        let spread_over = if part.unit == Unit::LeadingTres { search.demand.node_count } else { None };
        let placer = Placer { search, part, candidates, variety: variety.as_ref() };
        let placed = placer.place_in_domains(Batch { rooms, units: part.units, spread_over })?;
        let mut merit = Merit { placement: placed.merit(), tier: 0, spare: Reverse(spare) };
        if !part.leading_tres().is_some_and(Tres::is_gpu) {
            merit.placement.nodes = 0;
            merit = Merit { tier: rank, spare: Reverse(0), ..merit };
        }
        Ok(Plan { merit, variety, shares: placed.shares })
    }

    /// The allocation for each of the plan's shares, with its candidate's index.
    fn allocations(&self, plan: &Plan) -> Option<Vec<(usize, NodeAllocation)>> {
        let mut allocations = Vec::new();
        let mut placed = 0;
        for share in &plan.shares {
            let candidate = &self.candidates[share.room.index];
            let allocator = self.allocator(candidate, &candidate.free, plan.variety.as_ref());
            allocations.push((share.room.index, allocator.allocate(placed, share.units)?));
            placed += share.units;
        }
        Some(allocations)
    }

    /// How many units one candidate can take. Returns `None` if it can take none.
    fn room(&self, index: usize, variety: Option<&Offer>) -> Option<Room> {
        let candidate = &self.candidates[index];
        let from_free = self.allocator(candidate, &candidate.free, variety);
        let upper_bound = from_free.upper_bound();
        let mut most = from_free.most_units(upper_bound);
        if most == 0 {
            return None;
        }
        let idle = if candidate.idle == candidate.free {
            most
        } else {
            let from_idle = self.allocator(candidate, &candidate.idle, variety);
            from_idle.most_units(from_idle.upper_bound())
        };
        let closed = self.closed_by(&from_free, most);
        // If the node could take more than is wanted, record its true size, so that the tightest fit can be
        // chosen.
        if most == self.part.units {
            most = most.max(upper_bound);
        }
        let previous = candidate.preferred.map_or(0, |allocation| self.units_in(allocation));
        Some(Room { index, most, idle, previous, used_by_owners: candidate.used_by_owners, closed })
    }

    /// What so many units would keep from long pods until the start.
    fn closed_by(&self, allocator: &Allocator, units: i64) -> i128 {
        let Search { cluster, now, .. } = *self.search;
        let Some(window) = self.search.schedule.windows(now).next().filter(|window| window.start > now)
        else {
            return 0;
        };
        let cost = |allocation: NodeAllocation| {
            Cost::of(cluster, allocator.candidate.node_info, &allocation.amounts, window, now)
        };
        allocator.allocate(0, units).map_or(0, |allocation| cost(allocation).closed)
    }

    /// How many of this part's units an allocation has.
    fn units_in(&self, allocation: &NodeAllocation) -> i64 {
        let Some(counted) = self.part.counted_tres() else { return 1 };
        if counted.is_gpu() {
            return gpu_count(&allocation.amounts);
        }
        let entry = allocation.tres.iter().find(|(tres, _)| tres.name == counted.name);
        entry.map_or(0, |&(_, amount)| amount)
    }

    fn allocator<'a>(
        &'a self,
        candidate: &'a Candidate,
        available: &'a ResourceList,
        variety: Option<&'a Offer>,
    ) -> Allocator<'a> {
        Allocator { search: self.search, part: self.part, candidate, available, variety }
    }
}
