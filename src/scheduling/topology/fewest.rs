//! Finds the fewest domains that together have enough room: the fewest of the widest level, then of the next, and so
//! on. Of equally few, it takes those with the least room, so that the larger stay whole.
//!
//! It works up the tree. For each domain it keeps the *ways* to take room there, leaving out each way that gives no
//! more room than one with fewer domains. So the count of domains is exact, and the tightness is a good guess.

use foldhash::HashMap;

use crate::api::policy::MAX_LEVELS;
use crate::model::topology::location::{DomainId, Location};

/// The nodes that lack a level's label may be anywhere, so they count as more than any number of domains.
const UNKNOWN: u32 = 1 << 16;

/// A domain of the narrowest level that matters.
pub struct Leaf<'a> {
    pub location: &'a Location,
    /// The units that go here in any case. Its domains then cost nothing more.
    pub taken: usize,
    /// How many more units it has room for.
    pub free: usize,
}

/// How good a choice of domains is. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit {
    /// By depth, how many domains are used.
    span: [u32; MAX_LEVELS],
    /// The room in the leaves that are used.
    room_in_leaves: usize,
    /// The room in all the domains that are used, so that the tightest block is taken too.
    room_in_domains: usize,
}

impl Merit {
    fn plus(mut self, other: &Self) -> Self {
        for (own, theirs) in self.span.iter_mut().zip(other.span) {
            *own = own.saturating_add(theirs);
        }
        self.room_in_leaves = self.room_in_leaves.saturating_add(other.room_in_leaves);
        self.room_in_domains = self.room_in_domains.saturating_add(other.room_in_domains);
        self
    }
}

/// Some leaves. The numbers in `Both` are indexes into [`Search::picks`].
#[derive(Clone, Copy)]
enum Pick {
    Leaf(usize),
    Both(usize, usize),
}

#[derive(Clone, Copy)]
struct Way {
    merit: Merit,
    /// It is never more than is wanted.
    units: usize,
    pick: Pick,
}

pub struct Search<'a> {
    /// In the order of their locations.
    leaves: &'a [Leaf<'a>],
    wanted: usize,
    /// How many levels matter.
    depths: usize,
    room_by_domain: &'a HashMap<DomainId, usize>,
    picks: Vec<Pick>,
}

impl<'a> Search<'a> {
    pub fn new(
        leaves: &'a [Leaf<'a>],
        wanted: usize,
        depths: usize,
        room_by_domain: &'a HashMap<DomainId, usize>,
    ) -> Self {
        Self { leaves, wanted, depths, room_by_domain, picks: Vec::new() }
    }

    /// The indexes of the best leaves, in order, or `None` if all together have too little room.
    pub fn run(mut self) -> Option<(Merit, Vec<usize>)> {
        let indexes = Vec::from_iter(0..self.leaves.len());
        let best = self.ways_among(&indexes, 0).pop().filter(|way| way.units == self.wanted)?;
        let mut chosen = Vec::new();
        let mut unread = vec![best.pick];
        while let Some(pick) = unread.pop() {
            match pick {
                Pick::Leaf(index) => chosen.push(index),
                Pick::Both(one, other) => unread.extend([self.picks[one], self.picks[other]]),
            }
        }
        chosen.sort_unstable();
        Some((best.merit, chosen))
    }

    /// The ways to take room among leaves that agree in all levels above `depth`, the smallest first.
    fn ways_among(&mut self, indexes: &[usize], depth: usize) -> Vec<Way> {
        let leaves = self.leaves;
        if depth == self.depths {
            let way = |&index: &usize| Way {
                merit: Merit { room_in_leaves: leaves[index].free, ..Merit::default() },
                units: leaves[index].free.min(self.wanted),
                pick: Pick::Leaf(index),
            };
            return indexes.iter().map(way).filter(|way| way.units > 0).collect();
        }
        let domain_of = |index: &usize| leaves[*index].location.id_at(depth);
        let mut children = Vec::new();
        for child in indexes.chunk_by(|a, b| domain_of(a) == domain_of(b)) {
            let mut ways = self.ways_among(child, depth + 1);
            if child.iter().all(|&index| leaves[index].taken == 0) {
                let charge = self.charge_for(domain_of(&child[0]), depth);
                for way in &mut ways {
                    way.merit = way.merit.plus(&charge);
                }
            }
            children.push(ways);
        }
        self.combine(children)
    }

    fn charge_for(&self, domain: Option<DomainId>, depth: usize) -> Merit {
        let mut merit = Merit::default();
        merit.span[depth] = if domain.is_some() { 1 } else { UNKNOWN };
        merit.room_in_domains = domain.map_or(0, |id| self.room_by_domain[&id]);
        merit
    }

    /// The smallest domains are combined first, so two that are just enough are found before a larger one outdoes them.
    fn combine(&mut self, mut children: Vec<Vec<Way>>) -> Vec<Way> {
        let largest = |ways: &[Way]| ways.last().map(|way| (way.units, way.merit));
        children.retain(|ways| !ways.is_empty());
        children.sort_by_key(|ways| largest(ways));
        let mut combined = Vec::new();
        for alike in children.chunk_by(|a, b| a.len() == 1 && b.len() == 1 && largest(a) == largest(b)) {
            let enough = self.wanted.div_ceil(alike[0][0].units);
            for ways in alike.iter().take(enough) {
                combined = if combined.is_empty() { ways.clone() } else { self.join(&combined, ways) };
            }
        }
        combined
    }

    /// The ways to take room in either of two sets of domains, or in both.
    fn join(&mut self, earlier: &[Way], later: &[Way]) -> Vec<Way> {
        let first_earlier = self.picks.len();
        let first_later = first_earlier + earlier.len();
        self.picks.extend(earlier.iter().chain(later).map(|way| way.pick));
        let mut by_units = HashMap::<usize, Way>::default();
        let mut offer = |way: Way| {
            let best = by_units.entry(way.units).or_insert(way);
            if way.merit < best.merit {
                *best = way;
            }
        };
        for &way in earlier.iter().chain(later) {
            offer(way);
        }
        for (i, one) in earlier.iter().enumerate() {
            for (j, other) in later.iter().enumerate() {
                let units = one.units.saturating_add(other.units).min(self.wanted);
                let pick = Pick::Both(first_earlier + i, first_later + j);
                offer(Way { merit: one.merit.plus(&other.merit), units, pick });
                if units == self.wanted {
                    break;
                }
            }
        }
        without_needless(by_units.into_values().collect())
    }
}

/// Leaves out each way that uses no fewer domains than another way with more room.
fn without_needless(mut ways: Vec<Way>) -> Vec<Way> {
    ways.sort_unstable_by_key(|way| way.units);
    let mut kept = Vec::<Way>::new();
    for way in ways {
        while kept.last().is_some_and(|smaller| smaller.merit.span >= way.merit.span) {
            kept.pop();
        }
        kept.push(way);
    }
    kept
}
