//! Moves a reservation that would evict pods or wait for them, once another node has room for it. Also has the
//! workloads tried again that waited for a reservation which can move now.

use std::collections::BTreeSet;

use super::FEW_NODES;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::moves::{Move, Purpose};
use crate::parse::Name;
use crate::parse::time::{HOUR, MINUTE, Seconds};
use crate::scheduling::floating::allocation::{Counting, Floating};
use crate::scheduling::floating::{Blocked, HoldKey, Respect, destination};
use crate::scheduling::queue::Dispatcher;

/// One pass looks for a new node for about so many holds.
const MAX_SEARCHES: usize = 16;
/// A hold spares preemptible pods only this close to its start. They may end before that, and an earlier move would
/// close another node to long pods.
const SPARES_BORROWERS: Seconds = HOUR;

impl Dispatcher<'_> {
    pub(super) fn check_all_holds(&mut self) {
        self.queue.floating.blocked.clear();
        self.queue.floating.to_check = self.cluster.held_nodes().map(|held| held.node.name.clone()).collect();
    }

    pub(super) fn check_holds_on<'n>(&mut self, nodes: impl Iterator<Item = &'n Name>) {
        let has_holds =
            |node: &&Name| self.cluster.node_info(node).is_some_and(|info| !info.holds().is_empty());
        self.queue.floating.to_check.extend(nodes.filter(has_holds).cloned());
    }

    /// Room has come free on these nodes, so the blocked holds that it would take are tried again.
    pub(super) fn unblock_holds(&mut self, freed: &[&Name]) {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let node_infos: Vec<_> = freed.iter().filter_map(|node| cluster.node_info(node)).collect();
        let mut calendar = Calendar::new(now);
        let mut may_move = |key: &HoldKey| {
            let Some(floating) = Floating::of(cluster, &key.reservation, &key.node, now) else { return true };
            let mut takes_it = |other: &NodeInfo| {
                floating.may_have_room_on(other)
                    && floating.is_suited_by(other)
                    && floating.has_room_on(other, &[], &mut calendar)
            };
            node_infos.len() > FEW_NODES || node_infos.iter().any(|other| takes_it(other))
        };
        let unblocked = self.queue.floating.blocked.extract_if(.., |key, _| may_move(key));
        let nodes: Vec<_> = unblocked.map(|(key, _)| key.node).collect();
        if nodes.is_empty() {
            return;
        }
        self.check_holds_on(nodes.iter());
        for key in self.queue.line_keys_where(|line| line.obstacles.later_hold) {
            self.retry_on(key, nodes.clone());
        }
    }

    pub(in crate::scheduling::queue) fn end_rests(&mut self) {
        let now = self.now.wall;
        let floating = &mut self.queue.floating;
        floating.resting.retain(|_, until| *until > now);
        let due = floating.to_check_later.extract_if(.., |(at, _)| *at <= now);
        floating.to_check.extend(due.map(|(_, node)| node));
    }

    /// This comes before the waiting workloads, which might take the room that has come free.
    pub(in crate::scheduling::queue) fn move_short_holds(&mut self) {
        if !self.is_settled {
            return self.queue.floating.to_check.clear();
        }
        let mut searches = 0;
        while searches < MAX_SEARCHES
            && let Some(node) = self.queue.floating.to_check.pop_first()
        {
            searches += self.move_short_holds_on(&node);
        }
    }

    /// Returns how many searches that took.
    fn move_short_holds_on(&mut self, node: &Name) -> usize {
        let crowded = self.cluster.node_info(node).filter(|node_info| !node_info.has_room_for_all());
        let keys = crowded.map(HoldKey::smallest_first).unwrap_or_default();
        let mut searches = 0;
        for key in keys {
            let Some(found) = self.search_if_short(&key) else { continue };
            searches += 1;
            match found {
                Ok(change) => self.begin_moves(&[change]),
                Err(blocked) => _ = self.queue.floating.blocked.insert(key, blocked),
            }
        }
        searches
    }

    /// `None` unless the hold is short, and it is time to move it.
    fn search_if_short(&mut self, key: &HoldKey) -> Option<Result<Move, Blocked>> {
        let now = self.now.wall;
        let floating = Floating::of(self.cluster, &key.reservation, &key.node, now)?;
        let mut calendar = Calendar::new(now);
        if self.queue.floating.has_no_room(key) || !floating.is_short(Counting::All(&[]), &mut calendar) {
            return None;
        }
        let mut due = self.queue.floating.resting.get(key).copied().unwrap_or(now);
        let mut respect = Respect::Turns;
        if !floating.is_short(Counting::NoBorrowers, &mut calendar) {
            due = due.max(floating.window.start - self.last_chance().max(SPARES_BORROWERS));
            respect = Respect::All;
        }
        if now < due {
            self.queue.floating.to_check_later.insert((due, key.node.clone()));
            return None;
        }
        let found = destination::find(&floating, respect, &BTreeSet::new(), &mut calendar);
        Some(found.map(|nodes| Move {
            reservation: key.reservation.clone(),
            nodes,
            purpose: Purpose::ClearStart,
        }))
    }

    /// Each hold that moves then rests for half of the time until its start, so that pods cannot chase it to and fro.
    pub(in crate::scheduling::queue) fn begin_moves(&mut self, moves: &[Move]) {
        let now = self.now.wall;
        for change in moves {
            self.cluster.begin_move(change, now);
            let next = self.cluster.reservation(&change.reservation).and_then(|entry| entry.next_window(now));
            let start = next.map_or(now, |window| window.start);
            let rests_until = now.midpoint(start).min(start - self.last_chance());
            for node in change.nodes.values() {
                let key = HoldKey { node: node.clone(), reservation: change.reservation.clone() };
                self.queue.floating.resting.insert(key, rests_until);
            }
        }
    }

    /// No hold rests this close to its start, so that it can still spare a pod with the longest grace period.
    fn last_chance(&self) -> Seconds {
        self.cluster.settings.max_grace.saturating_add(5 * MINUTE)
    }
}
