//! How far a search may go in disturbing running pods.

use std::collections::BTreeSet;

use super::nodes::suitable_nodes;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::NodeInfo;
use crate::model::reservation::{Flag, Reservation};
use crate::parse::time::Time;
use crate::reservation::search::Search;

/// How many of the lowest priorities are tried one by one, before all pods are. Each try is a whole search.
const PRIORITY_LEVELS: usize = 8;

/// Which running pods a search may ignore when it counts free capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionLevel {
    None,
    /// Preemptible pods, which are evicted.
    Borrowers,
    /// Pods up to this priority that `Preempt` may evict.
    Victims(i32),
    /// Pods outside any reservation, which run on under `IgnoreJobs`.
    Ordinary,
    /// All governed pods and all holds. This is for maintenance, and for asking whether the nodes would be
    /// enough if they were empty.
    Everything,
}

impl PreemptionLevel {
    /// The most disruptive level that a reservation's flags allow.
    pub fn highest_for(reservation: &Reservation) -> Self {
        if reservation.has(Flag::Maint) {
            Self::Everything
        } else if reservation.has(Flag::IgnoreJobs) {
            Self::Ordinary
        } else if reservation.has(Flag::Preempt) {
            Self::Victims(i32::MAX)
        } else {
            Self::Borrowers
        }
    }

    /// The levels to try, from the gentlest to [`Self::highest_for`]. Pods of low priority are ignored before
    /// pods of high priority.
    pub fn levels(search: &Search) -> Vec<Self> {
        let highest = Self::highest_for(search.reservation);
        let mut levels = vec![Self::None, Self::Borrowers];
        if matches!(highest, Self::Victims(_)) {
            let mut priorities = priorities_of_governed_pods(search);
            // The top priority needs no level of its own, since `highest` ignores the same pods.
            priorities.pop_last();
            levels.extend(priorities.into_iter().take(PRIORITY_LEVELS).map(Self::Victims));
        }
        levels.push(highest);
        levels.dedup();
        levels
    }

    /// Whether the pods that this level ignores are evicted for the reservation.
    pub fn evicts(self) -> bool {
        matches!(self, Self::Borrowers | Self::Victims(_))
    }

    /// The level at which a search at this level counts a node's idle capacity.
    pub(super) fn for_idle(self) -> Self {
        if matches!(self, Self::Victims(_)) { Self::Borrowers } else { Self::None }
    }

    /// Whether a search at this level counts what the pod uses as free.
    pub fn ignores(self, cluster: &Cluster, timed: &TimedPod, now: Time) -> bool {
        match self {
            Self::None => false,
            Self::Borrowers => !cluster.lingers(timed.pod, now) && timed.is_borrower(),
            Self::Victims(priority) => {
                !cluster.lingers(timed.pod, now)
                    && (timed.is_borrower()
                        || (timed.pod.priority <= priority && cluster.may_be_victim(timed)))
            }
            Self::Ordinary => timed.is_ordinary(),
            Self::Everything => timed.pod.governed,
        }
    }
}

fn priorities_of_governed_pods(search: &Search) -> BTreeSet<i32> {
    let pods = suitable_nodes(search).into_iter().flat_map(NodeInfo::pods).map(|pod_info| &pod_info.pod);
    pods.filter(|pod| pod.governed).map(|pod| pod.priority).collect()
}
