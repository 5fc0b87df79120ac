//! Moves reservations that have not started to other nodes.
//!
//! Such a reservation needs only *some* nodes at its start, and those that it holds are the proof that it will have
//! them. So it *floats*: an [`allocation`] moves, whole and with the same amounts, to a like node where nothing is in
//! its way. A [`destination`] is the node where that keeps the least room from pods.
//!
//! There is one reason to move: the hold is *short*, which means that its node would be overfull during its time. To make
//! way for a waiting pod or for a new reservation, a [`Rehearsal`] puts that on the node first.

pub(crate) mod allocation;
pub(crate) mod cost;
pub(crate) mod destination;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use self::allocation::{Counting, Floating};
pub use self::destination::{Blocked, Respect};
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::Pod;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::moves::{Move, Purpose};
use crate::parse::Name;
use crate::parse::time::Time;

/// One reservation's hold on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HoldKey {
    pub node: Name,
    pub reservation: Name,
}

impl HoldKey {
    pub fn of(node_info: &NodeInfo, hold: &Hold) -> Self {
        Self { node: node_info.node.name.clone(), reservation: hold.reservation.name.clone() }
    }

    /// The node's holds. The smallest are the likeliest to find room elsewhere.
    pub fn smallest_first(node_info: &NodeInfo) -> Vec<Self> {
        let mut holds: Vec<_> = node_info.holds().iter().collect();
        holds.sort_by_key(|hold| (gpu_count(&hold.amounts), &hold.reservation.name));
        holds.into_iter().map(|hold| Self::of(node_info, hold)).collect()
    }
}

/// Tries moves out. The cluster is copied only once there is a move to make.
pub struct Rehearsal<'a> {
    pub cluster: Cow<'a, Cluster>,
    purpose: Purpose,
    respect: Respect<'a>,
    now: Time,
    calendar: Calendar,
    /// The nodes that are being cleared. Nothing moves to them.
    pub cleared: BTreeSet<Name>,
    pub moves: Vec<Move>,
    /// The holds that were short and could not move.
    pub blocked: Vec<(HoldKey, Blocked)>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(cluster: &'a Cluster, purpose: Purpose, respect: Respect<'a>, now: Time) -> Self {
        Self {
            cluster: Cow::Borrowed(cluster),
            purpose,
            respect,
            now,
            calendar: Calendar::new(now),
            cleared: BTreeSet::new(),
            moves: Vec::new(),
            blocked: Vec::new(),
        }
    }

    /// How many times it has looked at all nodes.
    pub fn searches(&self) -> usize {
        self.moves.len() + self.blocked.len()
    }

    /// Moves the holds that would be short on this node if the `arrivals` ran there too, except for those that must
    /// `stay`.
    pub fn clear(&mut self, node: &Name, arrivals: &[Arc<Pod>], stay: impl Fn(&HoldKey) -> bool) {
        self.cleared.insert(node.clone());
        for key in self.cluster.node_info(node).map(HoldKey::smallest_first).unwrap_or_default() {
            if !stay(&key) && !self.has_just_come(&key) {
                self.move_if_short(key, arrivals);
            }
        }
    }

    /// A hold is not moved on from a node that it has just come to, as a caller may make only some of the moves.
    fn has_just_come(&self, key: &HoldKey) -> bool {
        let mut own = self.moves.iter().filter(|change| change.reservation == key.reservation);
        own.any(|change| change.nodes.values().any(|node| *node == key.node))
    }

    fn move_if_short(&mut self, key: HoldKey, arrivals: &[Arc<Pod>]) {
        let Some(floating) = Floating::of(&self.cluster, &key.reservation, &key.node, self.now) else {
            return;
        };
        if !floating.is_short(Counting::All(arrivals), &mut self.calendar) {
            return;
        }
        match destination::find(&floating, self.respect, &self.cleared, &mut self.calendar) {
            Ok(nodes) => {
                let change = Move { reservation: key.reservation, nodes, purpose: self.purpose };
                self.cluster.to_mut().begin_move(&change, self.now);
                self.moves.push(change);
            }
            Err(blocked) => self.blocked.push((key, blocked)),
        }
    }
}
