//! Which preemptible workloads fill the guarantees, and which borrow.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::teams::stake::{Holdings, Stake};
use crate::model::teams::stocks::StockId;
use crate::model::teams::tree::{MAX_DEPTH, TeamId};
use crate::parse::Name;
use crate::parse::time::{HOUR, Seconds, Time};

/// A covered workload that started at most so long before a borrower of its team is about as young as that.
const ABOUT_AS_YOUNG: Seconds = HOUR;

/// The order in which preemptible pods are kept. The smallest is kept first, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    priority: Reverse<i32>,
    started: Time,
}

impl Seniority {
    pub fn of(pod: &Pod, now: Time) -> Self {
        Self { priority: Reverse(pod.priority), started: pod.started.unwrap_or(now) }
    }
}

/// What one preemptible workload holds of one stock.
pub struct Holding<'a> {
    pub key: &'a Name,
    /// That of its most senior pod.
    pub seniority: Seniority,
    pub stake: Stake,
}

#[derive(Default)]
pub struct Covering {
    /// The team whose guarantee covers each stake, by the key of the stake's workload and by its stock.
    covered_by: HashMap<(Name, StockId), TeamId>,
    /// The most senior workload for which each team's guarantee has no room.
    first_borrowers: HashMap<(TeamId, StockId), Seniority>,
}

impl Covering {
    /// Fills what the pods that are not preemptible leave of each guarantee, from the leaves up. The `holdings` are in
    /// order of seniority, and one that does not fit whole is passed over.
    pub fn of(
        cluster: &Cluster,
        mut holdings: Vec<Holding>,
        arriving: impl Fn(TeamId, StockId) -> i64,
    ) -> Self {
        let teams = &cluster.teams;
        let mut filled = Holdings::default();
        let mut covering = Self::default();
        // A team with this many teams on its path is at this depth, and the root is alone on its own.
        for depth in (2..=MAX_DEPTH + 2).rev() {
            holdings.retain(|Holding { key, seniority, stake }| {
                let Some(team) = stake.path.len().checked_sub(depth).map(|at| stake.path[at]) else {
                    return true;
                };
                let firm = teams.sums.held.get(team, stake.stock).firm + arriving(team, stake.stock);
                let left =
                    teams.tree.teams[team].guarantee[stake.stock] - firm - filled.get(team, stake.stock).all;
                if stake.amount > left {
                    covering.first_borrowers.entry((team, stake.stock)).or_insert(*seniority);
                    return true;
                }
                filled.add(stake, 1);
                covering.covered_by.insert(((*key).clone(), stake.stock), team);
                false
            });
        }
        covering
    }

    /// Whether the guarantee of this team, or of one below it, covers the workload.
    pub fn covers(&self, cluster: &Cluster, key: &Name, team: TeamId, stock: StockId) -> bool {
        let by = self.covered_by.get(&(key.clone(), stock));
        by.is_some_and(|&by| cluster.teams.tree.teams[by].path.contains(&team))
    }

    /// Whether a workload has hardly more right to stay than one of this team's borrowers.
    pub fn is_like_a_borrower(&self, seniority: Seniority, team: TeamId, stock: StockId) -> bool {
        let younger = Seniority { started: seniority.started + ABOUT_AS_YOUNG, ..seniority };
        self.first_borrowers.get(&(team, stock)).is_some_and(|first| *first <= younger)
    }
}
