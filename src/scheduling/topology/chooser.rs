//! Chooses the domains for a number of like pods or nodes, given how many *places* each node has.
//!
//! What the caller prefers comes first: a worse class of node is used only if the better classes cannot meet the
//! constraint. Then come the [`fewest`](super::fewest) and tightest domains. The places are spread evenly over
//! those, since a job is as slow as its smallest part.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::Hash;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::constraint::{Area, Constraint, Tie};
use super::fewest::{self, Leaf, Merit};
use crate::api::policy::MAX_LEVELS;
use crate::model::node_info::NodeInfo;
use crate::model::topology::location::{DomainId, Location};
use crate::parse::Name;

/// A node that may be chosen.
#[derive(Clone, Debug)]
pub struct Site<C> {
    pub node: Name,
    pub location: Location,
    /// All the chosen sites have the same [`Area::cell`].
    pub cell: u64,
    pub places: usize,
    /// Lower is better.
    pub class: C,
}

impl<C> Site<C> {
    /// `None` if the tie rules the node out.
    pub fn new(node_info: &NodeInfo, tie: &Tie, places: usize, class: C) -> Option<Self> {
        let cell = tie.area_of(node_info)?.cell;
        Some(Self {
            node: node_info.node.name.clone(),
            location: node_info.location.clone(),
            cell,
            places,
            class,
        })
    }

    pub fn area(&self, constraint: Constraint) -> Area {
        Area { cell: self.cell, domain: constraint.domain_of(&self.location).map(|domain| domain.id) }
    }
}

/// The places to take in one domain of the narrowest level.
#[derive(Clone, Debug)]
pub struct Share {
    /// The indexes of the sites that may be used there, in order.
    pub sites: Vec<usize>,
    pub count: usize,
}

/// The shares that make up `count` places, with neighbouring domains next to each other. With segments, `count` must
/// be a multiple of their size, and no segment of consecutive places then leaves its domain.
pub fn choose<C: Copy + Ord>(sites: &[Site<C>], count: usize, constraint: Constraint) -> Option<Vec<Share>> {
    let mut room_by_domain = HashMap::<DomainId, usize>::default();
    for site in sites {
        for domain in site.location.domains() {
            let room = room_by_domain.entry(domain.id).or_default();
            *room = room.saturating_add(site.places);
        }
    }
    let chooser = Chooser { sites, constraint, room_by_domain: &room_by_domain };
    let choices = chooser.realms().into_iter().filter_map(|realm| chooser.choose_in(&realm, count));
    let best =
        choices.min_by_key(|choice| (choice.worst_class, Reverse(choice.of_better_classes), choice.merit))?;
    if constraint.segment().is_none() {
        return Some(best.shares);
    }
    // A segment's domain may have narrower domains in it.
    let within_domain = Chooser { constraint: Constraint::None, ..chooser };
    let mut shares = Vec::new();
    for share in best.shares {
        shares.extend(within_domain.choose_in(&share.sites, share.count)?.shares);
    }
    Some(shares)
}

/// The most places that could be taken under the constraint, whatever their class.
pub fn most_places<C: Copy + Ord>(sites: &[Site<C>], constraint: Constraint) -> usize {
    let chooser = Chooser { sites, constraint, room_by_domain: &HashMap::default() };
    let size = chooser.unit();
    let in_realm = |realm: &Vec<usize>| {
        let leaves = chooser.leaves(realm);
        leaves.iter().map(|leaf| chooser.places_of(leaf.iter()) / size * size).fold(0, usize::saturating_add)
    };
    chooser.realms().iter().map(in_realm).max().unwrap_or(0)
}

struct Choice<C> {
    worst_class: C,
    /// How many units are of a better class than that.
    of_better_classes: usize,
    merit: Merit,
    shares: Vec<Share>,
}

/// It knows the sites by their indexes. A *unit* is a segment, or else one place.
#[derive(Clone, Copy)]
struct Chooser<'a, C> {
    sites: &'a [Site<C>],
    constraint: Constraint,
    room_by_domain: &'a HashMap<DomainId, usize>,
}

impl<C: Copy + Ord> Chooser<'_, C> {
    fn unit(&self) -> usize {
        self.constraint.segment().unwrap_or(1)
    }

    /// The sets of sites of which a choice uses only one, such as the racks of a gang that must keep to one.
    fn realms(&self) -> Vec<Vec<usize>> {
        let is_usable = |site: &Site<C>| site.places > 0 && self.constraint.admits(&site.location);
        let usable = (0..self.sites.len()).filter(|&index| is_usable(&self.sites[index]));
        match self.constraint {
            Constraint::Within { .. } => grouped(usable, |index| self.sites[index].area(self.constraint)),
            Constraint::None | Constraint::Segments { .. } => grouped(usable, |index| self.sites[index].cell),
        }
    }

    /// The site's domain at the narrowest level that matters.
    fn leaf_of(&self, index: usize) -> Option<DomainId> {
        let location = &self.sites[index].location;
        match self.constraint {
            Constraint::Segments { depth, .. } => location.id_at(depth),
            Constraint::None | Constraint::Within { .. } => location.id(),
        }
    }

    fn leaves(&self, indexes: &[usize]) -> Vec<Vec<usize>> {
        grouped(indexes.iter().copied(), |index| self.leaf_of(index))
    }

    fn places_of<'i>(&self, indexes: impl Iterator<Item = &'i usize>) -> usize {
        indexes.map(|&index| self.sites[index].places).fold(0, usize::saturating_add)
    }

    /// The best class that, together with all better ones, has room for so many units.
    fn worst_class_needed(&self, realm: &[usize], units: usize) -> Option<C> {
        let mut by_class = realm.to_vec();
        by_class.sort_by_key(|&index| self.sites[index].class);
        let mut left_over = HashMap::<_, usize>::default();
        let mut lacking = units;
        for index in by_class {
            let places = left_over.entry(self.leaf_of(index)).or_default();
            *places = places.saturating_add(self.sites[index].places);
            lacking = lacking.saturating_sub(*places / self.unit());
            *places %= self.unit();
            if lacking == 0 {
                return Some(self.sites[index].class);
            }
        }
        None
    }

    fn choose_in(&self, realm: &[usize], count: usize) -> Option<Choice<C>> {
        let unit = self.unit();
        let worst_class = self.worst_class_needed(realm, count / unit)?;
        let class_of = |index: &usize| self.sites[*index].class;
        let needed = Vec::from_iter(realm.iter().copied().filter(|index| class_of(index) <= worst_class));
        let mut sites_by_leaf = self.leaves(&needed);
        sites_by_leaf.sort_by_key(|sites| &self.sites[sites[0]].location);
        let leaf = |sites: &Vec<usize>| {
            let taken = self.places_of(sites.iter().filter(|index| class_of(index) < worst_class)) / unit;
            let free = self.places_of(sites.iter()) / unit - taken;
            Leaf { location: &self.sites[sites[0]].location, taken, free }
        };
        let leaves: Vec<_> = sites_by_leaf.iter().map(leaf).collect();
        let of_better_classes = leaves.iter().map(|leaf| leaf.taken).sum();
        let wanted = count / unit - of_better_classes;
        let depths = match self.constraint {
            Constraint::Segments { depth, .. } => depth + 1,
            Constraint::None | Constraint::Within { .. } => MAX_LEVELS,
        };
        let (merit, chosen) = fewest::Search::new(&leaves, wanted, depths, self.room_by_domain).run()?;
        // Spreading goes by whole nodes, so that it leaves no more of them partly used than it must.
        let on_chosen = chosen.iter().flat_map(|&leaf| &sites_by_leaf[leaf]);
        let step = on_chosen.map(|&index| self.sites[index].places).max()?.div_ceil(unit);
        let units = spread(&leaves, &chosen, wanted, step);
        let shares = sites_by_leaf.into_iter().zip(units).filter(|(_, units)| *units > 0);
        let shares = shares.map(|(sites, units)| Share { sites, count: units * unit }).collect();
        Some(Choice { worst_class, of_better_classes, merit, shares })
    }
}

/// How many units each leaf gets. The `wanted` units go `step` by `step` to the `chosen` leaf that has the fewest.
fn spread(leaves: &[Leaf], chosen: &[usize], mut wanted: usize, step: usize) -> Vec<usize> {
    let mut units: Vec<_> = leaves.iter().map(|leaf| leaf.taken).collect();
    // Of equals the tightest goes first, so that it is filled.
    let key = |units: usize, index: usize| Reverse((units, leaves[index].free, index));
    let mut with_room: BinaryHeap<_> = chosen.iter().map(|&index| key(units[index], index)).collect();
    while wanted > 0
        && let Some(Reverse((_, free, index))) = with_room.pop()
    {
        let room = free - (units[index] - leaves[index].taken);
        let given = step.min(room).min(wanted);
        units[index] += given;
        wanted -= given;
        if given < room {
            with_room.push(key(units[index], index));
        }
    }
    units
}

/// The indexes that have each key, in the order in which the keys first come.
fn grouped<K: Eq + Hash>(indexes: impl Iterator<Item = usize>, key: impl Fn(usize) -> K) -> Vec<Vec<usize>> {
    let mut groups = IndexMap::<K, Vec<usize>, foldhash::fast::RandomState>::default();
    for index in indexes {
        groups.entry(key(index)).or_default().push(index);
    }
    groups.into_values().collect()
}
