//! Chooses among surveyed nodes.
//!
//! Every demand is a number of units to place: GPUs of a total, or nodes. What else was asked for
//! rides along with the units in proportion.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Search;
use super::survey::Candidate;
use crate::api::reservation::MAX_NODES;
use crate::grammar::Name;
use crate::grammar::tres::Tres;
use crate::rules::Amounts;
use crate::rules::amounts::PODS;
use crate::rules::catalog::Offer;
use crate::rules::demand::{Amount, Hosts, TresList};
use crate::rules::node::gpu_count;
use crate::rules::reservation::{Share, add_tres};
use crate::rules::site::{gpu_share, within_share};

/// A failure: how many units of which part could be placed.
pub struct Short {
    /// What is counted; nodes if `None`.
    pub tres: Option<Tres>,
    pub wanted: i64,
    pub found: i64,
}

struct Part {
    /// The amounts that go with `per` units. The first leads: the nodes are grouped by its type.
    items: TresList,
    per: i64,
    units: i64,
    is_total: bool,
}

pub fn pack(search: &Search, candidates: &mut [Candidate]) -> Result<Vec<Share>, Short> {
    let mut shares = BTreeMap::<usize, Share>::new();
    for part in parts(search, candidates) {
        for (index, share) in (Packer { search, part: &part, candidates }).place()? {
            candidates[index].free.subtract(&share.amounts);
            candidates[index].idle.subtract(&share.amounts);
            shares.entry(index).and_modify(|earlier| earlier.merge(&share)).or_insert(share);
        }
    }
    if shares.len() > MAX_NODES {
        return Err(Short { tres: None, wanted: shares.len() as i64, found: MAX_NODES as i64 });
    }
    Ok(shares.into_values().collect())
}

fn parts(search: &Search, candidates: &[Candidate]) -> Vec<Part> {
    let demand = search.demand;
    let Amount::Total(list) = &demand.amount else {
        let all = match &demand.hosts {
            Hosts::Any => 1,
            Hosts::Named(names) if !demand.narrows() => names.len(),
            Hosts::Named(names) => {
                // A named node that is missing or down is waited for, unless it is known not to match.
                let left_out = |name: &&Name| {
                    search.cluster.site(name).is_some_and(|site| !demand.selects(search.cluster, &site.node))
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

/// The part of `amount` that falls to `units` of `all`, after `done`. The parts add up exactly,
/// and none is larger than the first would be.
fn portion(amount: i64, done: i64, units: i64, all: i64) -> i64 {
    let up_to = |units: i64| (amount as u128 * units as u128).div_ceil(all as u128);
    (up_to(done + units) - up_to(done)) as i64
}

/// How many units one candidate can take.
#[derive(Clone, Copy)]
struct Room {
    index: usize,
    most: i64,
    /// Without disturbing a pod.
    idle: i64,
    /// What it had before an edit.
    had: i64,
    own_use: i64,
}

struct Packer<'a> {
    search: &'a Search<'a>,
    part: &'a Part,
    candidates: &'a [Candidate<'a>],
}

impl Packer<'_> {
    /// Tries each variety of the leading TRES, since an untyped booking keeps to one type.
    fn place(&self) -> Result<Vec<(usize, Share)>, Short> {
        let mut found = 0;
        let mut plans = Vec::new();
        for (rank, variety) in self.varieties().into_iter().enumerate() {
            let rooms: Vec<_> =
                (0..self.candidates.len()).filter_map(|index| self.room(index, variety.as_ref())).collect();
            let spare = rooms.iter().fold(0i64, |sum, room| sum.saturating_add(room.most));
            let counts = match self.search.demand.node_count.filter(|_| self.part.is_total) {
                Some(nodes) => spread(rooms, self.part.units, nodes),
                None => fewest(rooms, self.part.units),
            };
            match counts {
                Ok(counts) => {
                    let kept: i64 = counts
                        .iter()
                        .map(|(room, units)| room.had.min(*units).saturating_add(room.own_use))
                        .sum();
                    let disturbed: i64 = counts.iter().map(|(room, units)| (units - room.idle).max(0)).sum();
                    // Tiers come best first. Of GPU types, the most plentiful is the least missed.
                    let is_gpu = self.part.items.first().is_some_and(|(tres, _)| tres.is_gpu());
                    let order = if is_gpu { (counts.len(), Reverse(spare)) } else { (rank, Reverse(0)) };
                    plans.push(((Reverse(kept), disturbed, order), variety, counts));
                }
                Err(placed) => found = found.max(placed),
            }
        }
        let tres = self.part.items.first().filter(|_| self.part.is_total).map(|(tres, _)| tres.clone());
        let short = || Short { tres: tres.clone(), wanted: self.part.units, found };
        let (_, variety, counts) = plans.into_iter().min_by_key(|(merit, ..)| *merit).ok_or_else(short)?;
        let mut done = 0;
        let share = |(room, units): (Room, i64)| {
            let candidate = &self.candidates[room.index];
            let share =
                self.share(candidate, &candidate.free, variety.as_ref(), done, units).ok_or_else(short)?;
            done += units;
            Ok((room.index, share))
        };
        counts.into_iter().map(share).collect()
    }

    /// The ways in which the leading TRES is offered, in the order that nodes offer them. With a
    /// type given or with every node wanted, any match will do.
    fn varieties(&self) -> Vec<Option<Offer>> {
        let Some((lead, _)) = self.part.items.first() else { return vec![None] };
        if lead.kind.is_some() || self.search.demand.takes_every_node() {
            return vec![None];
        }
        let offers = self
            .candidates
            .iter()
            .flat_map(|candidate| self.search.cluster.catalog.offers(lead, &candidate.site.node));
        let mut varieties: Vec<_> = offers.collect::<BTreeSet<_>>().into_iter().collect();
        if let Some(tiered) = self.search.cluster.catalog.tiered_named(&lead.name) {
            varieties.sort_by_key(|offer| {
                tiered.tiers.iter().position(|tier| Some(&tier.name) == offer.kind.as_ref())
            });
        }
        varieties.into_iter().map(Some).collect()
    }

    fn room(&self, index: usize, variety: Option<&Offer>) -> Option<Room> {
        let candidate = &self.candidates[index];
        let most_within = |free: &Amounts| {
            let lead = self.part.items.first().filter(|_| self.part.is_total);
            let offers = lead.map(|(lead, _)| self.search.cluster.catalog.offers(lead, &candidate.site.node));
            let bound = offers
                .map_or(1, |offers| offers.iter().map(|offer| free.get(&offer.resource)).max().unwrap_or(0));
            let (mut low, mut high) = (0, bound.min(self.part.units));
            let mut probe = high;
            while low < high {
                if self.share(candidate, free, variety, 0, probe).is_some() {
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
        let had = candidate.preferred.map_or(0, |share| {
            match self.part.items.first().filter(|_| self.part.is_total) {
                Some((lead, _)) if lead.is_gpu() => gpu_count(&share.amounts),
                Some((lead, _)) => share
                    .tres
                    .iter()
                    .find(|(tres, _)| tres.name == lead.name)
                    .map_or(0, |&(_, amount)| amount),
                None => 1,
            }
        });
        // A node that could take more than is wanted keeps its true size, for the tightest fit.
        let most = if most == self.part.units { most.max(bound) } else { most };
        Some(Room { index, most, idle, had, own_use: candidate.own_use })
    }

    /// So many units on this node, if `free` has room for them.
    fn share(
        &self,
        candidate: &Candidate,
        free: &Amounts,
        variety: Option<&Offer>,
        done: i64,
        units: i64,
    ) -> Option<Share> {
        let (node, catalog) = (&candidate.site.node, &self.search.cluster.catalog);
        let mut share = Share { node: node.name.clone(), ..Share::default() };
        if self.part.items.is_empty() {
            share.amounts = candidate.usable.clone();
            let named = catalog.name_amounts(&share.amounts, node).into_iter();
            add_tres(&mut share.tres, &named.filter(|(tres, _)| tres.kind.is_none()).collect::<Vec<_>>());
        }
        for (position, (tres, amount)) in self.part.items.iter().enumerate() {
            let amount = portion(*amount, done, units, self.part.per);
            let suits = |offer: &Offer| {
                (position > 0 || variety.is_none_or(|variety| variety == offer))
                    && free.get(&offer.resource) - share.amounts.get(&offer.resource) >= amount
            };
            let offer = catalog.offers(tres, node).into_iter().find(suits)?;
            share.amounts.add_one(&offer.resource, amount);
            share.tres.extend((amount > 0).then(|| (tres.clone(), amount)));
        }
        if !self.part.items.is_empty() {
            let gpus = gpu_count(&share.amounts);
            let partition = self
                .search
                .demand
                .partition
                .as_ref()
                .and_then(|name| self.search.cluster.policy(name)?.pods.as_ref());
            for (resource, of_node) in gpu_share(node, &candidate.usable, gpus)
                .iter()
                .filter(|(resource, _)| !self.search.demand.gives(resource))
            {
                let default = partition
                    .map(|rules| rules.per_gpu.get(resource).saturating_mul(gpus))
                    .filter(|&amount| amount > 0);
                let amount = default
                    .map_or(of_node, |amount| within_share(node, &candidate.usable, gpus, resource, amount));
                share.amounts.set(resource, amount);
                share.tres.push((Tres::new(resource, None), amount));
            }
            // A pod slot for each GPU, so that pods with no requests cannot crowd owners out.
            share.amounts.set(PODS, gpus.max(1).min(candidate.usable.get(PODS)));
        }
        share.gpu_type = node.gpu_type(&share.amounts);
        (!share.amounts.is_empty() && free.covers(&share.amounts)).then_some(share)
    }
}

/// As few nodes as possible, after those that the reservation has or runs on already. The error
/// is how many units there is room for.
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
    // Running owners keep their GPUs first, then each node keeps what it had, then these grow.
    let mut counts: Vec<_> = rooms.drain(..familiar).map(|room| (room, 0)).collect();
    for goal in [|room: &Room| room.own_use, |room: &Room| room.had, |room: &Room| room.most] {
        counts.iter_mut().for_each(|(room, count)| *count += take(goal(room).min(room.most) - *count));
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

/// Exactly so many nodes, filled as evenly as they allow.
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
