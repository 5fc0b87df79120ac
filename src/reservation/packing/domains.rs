//! Narrows the nodes for one part of a demand down to the domains that the chooser picks.
//!
//! Without a constraint, fewer domains are taken only if that costs nothing else: no more nodes, and no more of other
//! pods' work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::part::portion;
use super::placer::{Batch, Placed, Placer};
use super::shares::{self, Room};
use crate::model::node_info::NodeInfo;
use crate::scheduling::topology::chooser::{self, Share, Site};
use crate::scheduling::topology::confinement::Vicinity;
use crate::scheduling::topology::constraint::Constraint;
use crate::scheduling::victims::lost_work;

/// What a reservation prefers in a node, whatever its domain. Lower is better, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    used_by_owners: Reverse<i64>,
    previous: Reverse<i64>,
    /// The units that other pods must give up.
    disturbed: i64,
    /// What the pods that may be evicted there would lose.
    work: i128,
    /// How many domains it shares with the allocations that stay.
    closeness: Reverse<usize>,
    /// A reservation on a single node takes the tightest.
    room: i64,
}

impl Placer<'_> {
    /// The error is how many units there is room for.
    pub(super) fn place_in_domains(&self, mut batch: Batch) -> Result<Placed, i64> {
        let constraint = self.search.constraint;
        let is_admitted = |room: &Room| {
            let node_info = self.node_info(room);
            constraint.admits_now(node_info) || (room.previous > 0 && constraint.admits(&node_info.location))
        };
        batch.rooms.retain(is_admitted);
        match constraint {
            Constraint::None => self.place_closely(batch),
            Constraint::Within { .. } => self.place_in_one_domain(batch),
            Constraint::Segments { .. } => self.place_in_segments(&batch),
        }
    }

    fn node_info(&self, room: &Room) -> &NodeInfo {
        self.candidates[room.index].node_info
    }

    fn site<C>(&self, room: &Room, places: i64, class: C) -> Site<C> {
        let NodeInfo { node, location, .. } = self.node_info(room);
        Site { node: node.name.clone(), location: location.clone(), cell: 0, places: places as usize, class }
    }

    /// A site for each room, as if its node were to get `each` units. `places` says how many places that makes.
    fn sites(&self, batch: &Batch, each: i64, places: impl Fn(&Room) -> i64) -> Vec<Site<Preference>> {
        let search = self.search;
        let fixed = search.fixed.iter().filter_map(|allocation| search.cluster.location_of(&allocation.node));
        let vicinity = Vicinity::of(fixed);
        let site = |room: &Room| {
            let evictable =
                self.candidates[room.index].evictable.iter().flat_map(|evictable| &evictable.pods);
            let preference = Preference {
                used_by_owners: Reverse(room.used_by_owners),
                previous: Reverse(room.previous),
                disturbed: (each.min(room.most) - room.idle).max(0),
                work: evictable.map(|timed| lost_work(search.cluster, timed.pod, search.now)).sum(),
                closeness: Reverse(vicinity.closeness(&self.node_info(room).location)),
                room: if each == batch.units { room.most } else { 0 },
            };
            self.site(room, places(room), preference)
        };
        batch.rooms.iter().map(site).collect()
    }

    /// A site with one place for each node that could take its even share of the batch.
    fn sites_for_nodes(&self, batch: &Batch, nodes: usize) -> Vec<Site<Preference>> {
        let each = shares::even_share(batch.units, nodes);
        self.sites(batch, each, |room| i64::from(room.most >= each))
    }

    fn place_closely(&self, batch: Batch) -> Result<Placed, i64> {
        if !self.search.cluster.has_domains() || self.search.demand.takes_every_node() {
            return self.place(batch);
        }
        let anywhere = self.place(batch.clone())?;
        let nodes = anywhere.shares.len();
        let if_as_good = |rooms: Option<Vec<Room>>| {
            self.place(Batch { rooms: rooms?, ..batch })
                .ok()
                .filter(|placed| placed.merit() <= anywhere.merit())
        };
        let closer = if_as_good(self.closest_nodes(&batch, nodes))
            .or_else(|| if_as_good(self.closest_units(&batch, nodes)));
        Ok(closer.unwrap_or(anywhere))
    }

    /// Exactly so many nodes in the fewest domains, each with room for an even share.
    fn closest_nodes(&self, batch: &Batch, nodes: usize) -> Option<Vec<Room>> {
        let sites = self.sites_for_nodes(batch, nodes);
        let mut rooms = Vec::new();
        for Share { sites: mut in_domain, count } in chooser::choose(&sites, nodes, Constraint::None)? {
            in_domain.sort_by_key(|&index| (sites[index].class, batch.rooms[index].most));
            rooms.extend(in_domain[..count].iter().map(|&index| batch.rooms[index]));
        }
        Some(rooms)
    }

    /// All the nodes of the fewest domains that have room for the units, however unevenly.
    fn closest_units(&self, batch: &Batch, nodes: usize) -> Option<Vec<Room>> {
        let sites = self.sites(batch, shares::even_share(batch.units, nodes), |room| room.most);
        let chosen = chooser::choose(&sites, batch.units as usize, Constraint::None)?;
        Some(chosen.iter().flat_map(|share| &share.sites).map(|&index| batch.rooms[index]).collect())
    }

    /// Places the batch in each domain that has room, and takes the best.
    fn place_in_one_domain(&self, batch: Batch) -> Result<Placed, i64> {
        let constraint = self.search.constraint;
        let mut by_domain = BTreeMap::<_, Vec<_>>::new();
        for room in &batch.rooms {
            by_domain.entry(constraint.domain_of(&self.node_info(room).location)).or_default().push(*room);
        }
        // An edit must not move the reservation from under its running owners.
        let with_owners = self.candidates.iter().filter(|candidate| candidate.used_by_owners > 0);
        let of_owners: BTreeSet<_> =
            with_owners.filter_map(|candidate| constraint.domain_of(&candidate.node_info.location)).collect();
        if !of_owners.is_empty() {
            by_domain.retain(|domain, _| domain.is_some_and(|domain| of_owners.contains(&domain)));
        }
        let mut room_for = 0;
        let mut sites = Vec::new();
        let mut results = Vec::new();
        for rooms in by_domain.into_values() {
            let total_room = shares::total_room(&rooms);
            match self.place_closely(Batch { rooms, ..batch }) {
                Ok(placed) => {
                    sites.push(self.site(&placed.shares[0].room, total_room, placed.merit()));
                    results.push(placed);
                }
                Err(units) => room_for = room_for.max(units),
            }
        }
        let best = chooser::choose(&sites, 1, constraint).ok_or(room_for)?;
        Ok(results.swap_remove(best[0].sites[0]))
    }

    /// A demand with segments has a `nodeCount`.
    fn place_in_segments(&self, batch: &Batch) -> Result<Placed, i64> {
        let constraint = self.search.constraint;
        let nodes = self.search.demand.node_count.unwrap_or(1);
        let units_of =
            |placed: usize, more: usize| portion(batch.units, placed as i64, more as i64, nodes as i64);
        let sites = self.sites_for_nodes(batch, nodes);
        let Some(chosen) = chooser::choose(&sites, nodes, constraint) else {
            return Err(units_of(0, chooser::most_places(&sites, constraint)));
        };
        let mut all = Placed::default();
        for Share { sites, count } in chosen {
            let rooms = sites.iter().map(|&index| batch.rooms[index]).collect();
            let units = units_of(all.shares.len(), count);
            let placed =
                self.place(Batch { rooms, units, spread_over: batch.spread_over.and(Some(count)) })?;
            all.shares.extend(placed.shares);
            all.loss = all.loss.plus(placed.loss);
        }
        Ok(all)
    }
}
