//! Whom a guarantee protects from a waiting workload.
//!
//! A team loses workloads only while it keeps its whole guarantee without them, or if its guarantee does not cover
//! them. Either way a victim is not within the guarantee when it waits again, so it cannot evict in return.
//!
//! The guarantees count in full even while they have shrunk, so that nobody is evicted for a shortage.

use std::collections::HashSet;
use std::sync::Arc;

use super::candidates::{Candidates, Unit, UnitStakes};
use super::covering::{Covering, Holding, Seniority};
use crate::model::cluster::Cluster;
use crate::model::cluster::entitlement::Entitlement;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::PodState;
use crate::model::pod::Pod;
use crate::model::teams::stake::{Holdings, Stake};
use crate::model::teams::stocks::StockId;
use crate::model::teams::tree::{ROOT, TeamId};
use crate::parse::Name;
use crate::scheduling::victims;

pub struct Cover<'c> {
    candidates: &'c Candidates,
    /// The indexes of the units that have been chosen.
    taken: Vec<usize>,
    /// What those hold, and the pods that are evicted for other workloads.
    lost: Holdings,
}

impl<'c> Cover<'c> {
    pub fn new(cluster: &Cluster, candidates: &'c Candidates) -> Self {
        let mut lost = Holdings::default();
        for pod in candidates.doomed.iter().filter(|pod| cluster.reservation_of(pod).is_none()) {
            for stake in cluster.stakes_on(pod, pod.node.as_deref().unwrap_or_default(), candidates.now) {
                lost.add(&stake, 1);
            }
        }
        Self { candidates, taken: Vec::new(), lost }
    }

    pub fn take(&mut self, unit: usize) {
        self.taken.push(unit);
        for stake in &self.candidates.units[unit].stakes {
            self.lost.add(stake, 1);
        }
    }

    /// Undoes the last [`Self::take`].
    pub fn give_back(&mut self) {
        let Some(unit) = self.taken.pop() else { return };
        for stake in &self.candidates.units[unit].stakes {
            self.lost.add(stake, -1);
        }
    }

    /// Whether a workload may evict the unit to reach a guarantee. One that is only within a guarantee that it shares
    /// with its siblings evicts no sibling, and a team's own pods go only for one that is not preemptible.
    pub fn may_reclaim(&self, cluster: &Cluster, entitlement: &Entitlement, unit: &Unit) -> bool {
        let own = &entitlement.stake;
        let yields = |stake: &Stake| {
            if stake.team() == own.team() {
                return entitlement.is_own()
                    && own.is_firm
                    && self.can_spare(cluster, own.team(), unit, stake);
            }
            !stake.path.contains(&entitlement.level)
                && self.can_strangers_spare(cluster, &own.path, unit, stake)
        };
        unit.is_preemptible && unit.stakes.iter().all(yields)
    }

    /// Whether a workload may evict the unit for its higher priority. Within a team, the guarantee protects only a
    /// pod that is not preemptible from one that is.
    pub fn may_preempt(&self, cluster: &Cluster, unit: &Unit) -> bool {
        let rights = &self.candidates.rights;
        let yields = |stake: &Stake| {
            let own = cluster.teams.tree.team_of(&rights.pod.namespace);
            if stake.team() != own.id() {
                return self.can_strangers_spare(cluster, &own.path, unit, stake);
            }
            let is_protected = stake.is_firm && rights.pod.traits.preemptible && own.id() != ROOT;
            !is_protected || self.can_spare(cluster, own.id(), unit, stake)
        };
        unit.is_outranked && (rights.is_for_system() || unit.stakes.iter().all(yields))
    }

    /// Whether each team that has the stake, and is not on this path, can do without it.
    fn can_strangers_spare(&self, cluster: &Cluster, path: &[TeamId], unit: &Unit, stake: &Stake) -> bool {
        let mut strangers = stake.path.iter().take_while(|team| !path.contains(team));
        strangers.all(|&team| self.can_spare(cluster, team, unit, stake))
    }

    fn can_spare(&self, cluster: &Cluster, team: TeamId, unit: &Unit, stake: &Stake) -> bool {
        let guarantee = cluster.teams.tree.teams[team].guarantee[stake.stock];
        let held = cluster.teams.sums.held.get(team, stake.stock);
        let lost = self.lost.get(team, stake.stock);
        if guarantee == 0 {
            return true;
        }
        if stake.is_firm {
            return held.firm - lost.firm - stake.amount >= guarantee || stake.amount > guarantee;
        }
        let keeps = held.all + self.arriving(team, stake.stock) - lost.all;
        if keeps <= guarantee {
            return false;
        }
        // A unit may go in the place of borrowers that are like it, as long as those stay to fill the guarantee.
        let covering = self.covering(cluster);
        let seniority = unit.pods.iter().map(|pod| Seniority::of(pod, self.candidates.now)).min();
        if seniority.is_some_and(|seniority| covering.is_like_a_borrower(seniority, team, stake.stock))
            && keeps - self.spared(cluster).get(team, stake.stock).all - stake.amount >= guarantee
        {
            return true;
        }
        // Otherwise only a unit that borrows may go. Once a covered unit has gone, the borrowers fill the guarantee.
        let is_covered = |unit: &Unit| covering.covers(cluster, key_of(&unit.pods[0]), team, stake.stock);
        let mut taken = self.taken.iter().map(|&index| &self.candidates.units[index]);
        !is_covered(unit) && !taken.any(is_covered)
    }

    /// What the preemptible pods hold that the workload may not evict yet, or must let end by themselves. No covered
    /// unit goes in their place, since a short wait would save its work.
    fn spared(&self, cluster: &Cluster) -> &Holdings {
        let Candidates { rights, now, known, .. } = self.candidates;
        known.spared.get_or_init(|| {
            let ends_in_time = |pod: &Pod| {
                !rights.entitlements.is_empty() && !rights.reclaims_from(cluster, pod, pod.gone_by(*now))
            };
            let mut spared = Holdings::default();
            for pod in self.preemptible_pods(cluster) {
                if pod.evictable_from(*now) > *now || ends_in_time(pod) {
                    let node = pod.node.as_deref().unwrap_or_default();
                    if let Some(stake) = cluster.stakes_on(pod, node, *now).next() {
                        spared.add(&stake, 1);
                    }
                }
            }
            spared
        })
    }

    /// What the waiting workload will fill of its own team's guarantee ahead of the preemptible pods, together with the
    /// others like it that are starting.
    fn arriving(&self, team: TeamId, stock: StockId) -> i64 {
        let fills = |own: &&Entitlement| {
            own.is_own() && own.stake.is_firm && own.level == team && own.stake.stock == stock
        };
        let own = self.candidates.rights.entitlements.iter().find(fills);
        own.map_or(0, |own| own.stake.amount + own.starting_firm)
    }

    fn covering(&self, cluster: &Cluster) -> &Covering {
        self.candidates.known.covering.get_or_init(|| {
            Covering::of(cluster, self.holdings(cluster), |team, stock| self.arriving(team, stock))
        })
    }

    /// The preemptible pods that stay, and are in no reservation.
    fn preemptible_pods<'a>(&self, cluster: &'a Cluster) -> Vec<&'a Arc<Pod>> {
        let now = self.candidates.now;
        let doomed: HashSet<_> = self.candidates.doomed.iter().map(|pod| &pod.uid).collect();
        let timed_pods = cluster.node_infos().flat_map(|node_info| cluster.timed_pods(node_info, now));
        let stays =
            |timed: &TimedPod| timed.pod.deletion_timestamp.is_none() && !doomed.contains(&timed.pod.uid);
        timed_pods.filter(TimedPod::is_borrower).filter(stays).map(|timed| timed.pod).collect()
    }

    /// What the preemptible workloads that stay hold, in order of seniority.
    fn holdings<'a>(&self, cluster: &'a Cluster) -> Vec<Holding<'a>> {
        let now = self.candidates.now;
        let mut pods = self.preemptible_pods(cluster);
        pods.sort_by_key(|pod| (Seniority::of(pod, now), pod.created, &pod.name));
        let mut seen = HashSet::new();
        let mut holdings = Vec::new();
        for pod in pods.into_iter().filter(|pod| seen.insert(key_of(pod))) {
            let timed =
                |pod| TimedPod::new(pod, PodState::Bound, cluster.reservation_of(pod), now).as_of(now);
            let of_unit = UnitStakes::of(cluster, victims::with_its_gang(cluster, pod).map(timed), now);
            let holding = |stake| Holding { key: key_of(pod), seniority: Seniority::of(pod, now), stake };
            holdings.extend(of_unit.stakes.into_iter().map(holding));
        }
        holdings
    }
}

fn key_of(pod: &Pod) -> &Name {
    pod.gang.as_ref().map_or(&pod.uid, |gang| &gang.key)
}
