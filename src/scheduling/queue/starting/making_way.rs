//! Gives a workload its turn on nodes that reservations hold for later, by moving those reservations.
//!
//! The turn keeps the room at once, but its pods are told to go only when the moves are stored.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::gpu::gpu_count;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::Pod;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::moves::{Move, Purpose};
use crate::parse::Name;
use crate::scheduling::fit::{PreFilterState, lacks};
use crate::scheduling::floating::allocation::Floating;
use crate::scheduling::floating::{Blocked, HoldKey, Rehearsal, Respect};
use crate::scheduling::places::free_places;
use crate::scheduling::queue::Dispatcher;
use crate::scheduling::queue::line::Obstacles;
use crate::scheduling::queue::workload::{Member, Workload};

/// One try looks for a new node for so many holds for each pod, and for at most [`MAX_SEARCHES`] in all.
const SEARCHES_PER_POD: usize = 32;
const MAX_SEARCHES: usize = 512;

pub(super) struct TurnAfterMoves {
    pub turn: Plan,
    pub moves: Vec<Move>,
}

impl Dispatcher<'_> {
    /// The turn that the workload could have if reservations moved. With `only`, just those nodes are cleared.
    pub(super) fn find_turn_after_moves(
        &mut self,
        workload: &Workload,
        only: Option<&[Name]>,
        obstacles: &mut Obstacles,
    ) -> Option<TurnAfterMoves> {
        let may_be_held_off = obstacles.later_hold || (obstacles.room && !workload.is_lone());
        if !may_be_held_off || !self.is_settled || self.has_failed_often(workload) {
            return None;
        }
        let listed;
        let mut workload = workload;
        if !self.may_use_unlisted_nodes(workload) {
            listed = workload.on_listed_nodes();
            workload = &listed;
        }
        let nodes = self.held_nodes_with_room(workload, only);
        obstacles.later_hold |= !nodes.is_empty();
        let mut attempt = Attempt {
            workload,
            searches_left: (SEARCHES_PER_POD * workload.members.len()).min(MAX_SEARCHES),
            has_learned: false,
        };
        let found = if workload.is_lone() {
            nodes.chunks(1).find_map(|node| self.try_clearing(node, &mut attempt))
        } else {
            self.try_clearing_ever_more(&nodes, &mut attempt)
        };
        // The next try gets further, as it skips the holds that are now known to have no other room.
        obstacles.needs_polling |= found.is_none() && attempt.searches_left == 0 && attempt.has_learned;
        found
    }

    /// The nodes with holds that may leave, on which one of the pods has room now. Those with the fewest GPUs to move
    /// come first, and those of one domain are next to each other.
    fn held_nodes_with_room(&self, workload: &Workload, only: Option<&[Name]>) -> Vec<Name> {
        let cluster = &*self.cluster;
        let has_room = |node_info: &&NodeInfo| {
            only.is_none_or(|only| only.contains(&node_info.node.name))
                && node_info.holds().iter().any(|hold| hold.is_vacated || !hold.reservation.is_pinned())
                && workload.shapes().any(|(member, _)| has_room_for(cluster, member, node_info))
        };
        let mut node_infos: Vec<_> = cluster.held_nodes().filter(has_room).collect();
        if workload.is_lone() {
            let held =
                |node_info: &NodeInfo| node_info.holds().iter().map(|hold| gpu_count(&hold.amounts)).max();
            node_infos.sort_by_cached_key(|node_info| (node_info.effective.weight, held(node_info)));
        } else {
            node_infos.sort_by_key(|node_info| &node_info.location);
        }
        node_infos.into_iter().map(|node_info| node_info.node.name.clone()).collect()
    }

    /// A gang may need many nodes cleared, so it tries the first node, then two, then four, and so on.
    fn try_clearing_ever_more(&mut self, nodes: &[Name], attempt: &mut Attempt) -> Option<TurnAfterMoves> {
        let searches = attempt.searches_left;
        let mut count = 1;
        loop {
            // Each round repeats the searches of the one before.
            attempt.searches_left = searches;
            let found = self.try_clearing(&nodes[..count.min(nodes.len())], attempt);
            if found.is_some() || count >= nodes.len() || attempt.searches_left == 0 {
                return found;
            }
            count *= 2;
        }
    }

    /// The turn that the workload has once these nodes are cleared, with the moves that it needs for that.
    fn try_clearing(&mut self, nodes: &[Name], attempt: &mut Attempt) -> Option<TurnAfterMoves> {
        let workload = attempt.workload;
        let now = self.now.wall;
        let respect = Respect::AheadOf(workload.pod(), workload.position);
        let mut rehearsal = Rehearsal::new(self.cluster, Purpose::StartWorkload, respect, now);
        rehearsal.cleared.extend(nodes.iter().cloned());
        let mut is_being_vacated = false;
        for node_info in nodes.iter().filter_map(|node| self.cluster.node_info(node)) {
            if rehearsal.searches() >= attempt.searches_left {
                break;
            }
            let arrivals = self.arrivals(workload, node_info);
            if !arrivals.is_empty() {
                is_being_vacated |= node_info.has_vacated_hold();
                rehearsal.clear(&node_info.node.name, &arrivals, |key| self.queue.floating.has_no_room(key));
            }
        }
        let searches = rehearsal.searches();
        let Rehearsal { cluster, mut moves, blocked, .. } = rehearsal;
        let cleared =
            (is_being_vacated || !moves.is_empty()).then(|| Cow::into_owned(cluster).with_moves_stored(now));
        attempt.searches_left = attempt.searches_left.saturating_sub(searches);
        attempt.has_learned |= blocked.iter().any(|(_, why)| *why == Blocked::NoRoom);
        self.queue.agenda.searches += searches;
        self.queue.floating.blocked.extend(blocked);

        // The search for a turn reads the dispatcher's cluster, so the rehearsed one stands in for it meanwhile.
        let actual = std::mem::replace(self.cluster, cleared?);
        let turn = self.find_turn(workload, workload.is_lone().then_some(nodes), &mut Obstacles::default());
        *self.cluster = actual;
        let turn = turn?;
        let taken: BTreeSet<_> = turn.nodes().collect();
        moves.retain(|change| change.nodes.keys().any(|node| taken.contains(node)));
        Some(TurnAfterMoves { turn, moves })
    }

    /// The pods that could start on this node if every hold that may move were gone, as they would be there.
    fn arrivals(&self, workload: &Workload, node_info: &NodeInfo) -> Vec<Arc<Pod>> {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let node = &node_info.node.name;
        let may_leave = |hold: &Hold| {
            let key = HoldKey::of(node_info, hold);
            hold.is_vacated
                || (!self.queue.floating.has_no_room(&key)
                    && Floating::new(cluster, node_info, hold, now).is_some())
        };
        if !node_info.holds().iter().any(may_leave) {
            return Vec::new();
        }
        let cleared = node_info.without_holds(may_leave, &mut Calendar::new(now));
        let as_placed = |(member, count): (&Member, usize)| {
            let pre_filter = PreFilterState::new(cluster, self.usage, &member.pod, now).ok()?;
            let placed = Arc::new(pre_filter.fit(&cleared).ok()?.on(cluster, node, now));
            Some(vec![placed; free_places(&member.pod, node_info).clamp(1, count)])
        };
        let mut shapes = workload.shapes().filter(|(member, _)| has_room_for(cluster, member, node_info));
        shapes.find_map(as_placed).unwrap_or_default()
    }
}

/// One try for one workload.
struct Attempt<'a> {
    workload: &'a Workload,
    searches_left: usize,
    /// It has found a hold that no other node has room for.
    has_learned: bool,
}

fn has_room_for(cluster: &Cluster, member: &Member, node_info: &NodeInfo) -> bool {
    lacks(cluster, &member.pod, node_info).is_none() && member.may_use(node_info)
}
