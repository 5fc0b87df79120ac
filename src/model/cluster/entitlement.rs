//! Whether a waiting workload is within its team's guarantee, or at least within that of a team above it.

use super::Cluster;
use crate::model::pod::Pod;
use crate::model::teams::stake::{Held, Stake};
use crate::model::teams::tree::{ROOT, TeamId};
use crate::parse::time::Time;

/// A workload's right to a part of one stock.
#[derive(Clone, Debug)]
pub struct Entitlement {
    /// What the whole workload would hold.
    pub stake: Stake,
    /// The lowest team whose guarantee has room for that.
    pub level: TeamId,
    /// What the team's other workloads that are not preemptible are about to hold.
    pub starting_firm: i64,
}

impl Entitlement {
    /// Whether the guarantee is that of the workload's own team, and not one that it shares with its siblings.
    pub fn is_own(&self) -> bool {
        self.level == self.stake.team()
    }
}

impl Cluster {
    /// The pod of a waiting pod's workload that has the most GPUs.
    pub fn largest_of_workload<'a>(&'a self, pod: &'a Pod) -> &'a Pod {
        let gang = self.gangs.of(pod).filter(|gang| gang.lead().is_some());
        gang.and_then(|gang| gang.largest_needed()).map_or(pod, |largest| largest)
    }

    /// Whether a waiting pod names a reservation that is not over.
    pub fn waits_for_reservation(&self, pod: &Pod, now: Time) -> bool {
        let named = pod.constraints().reservation.as_ref().and_then(|name| self.reservation(name));
        named.is_some_and(|entry| entry.next_window(now).is_some())
    }

    /// What the workload of a waiting pod would hold of each stock that could be its leading one. A gang is taken to
    /// ask for the same type as its largest pod. A pod that waits for its reservation asks for nothing of its team's.
    pub fn stakes_asked_by(&self, pod: &Pod, now: Time) -> Vec<Stake> {
        if self.teams.is_empty() || !pod.governed || self.waits_for_reservation(pod, now) {
            return Vec::new();
        }
        let gang = self.gangs.of(pod).filter(|gang| gang.lead().is_some());
        let pod = self.largest_of_workload(pod);
        let stocks = &self.teams.stocks;
        let stake = |(stock, amount): (usize, i64)| {
            let amount = match gang {
                Some(gang) if stocks.list[stock].is_gpu() => gang.needed_gpus(),
                Some(gang) => amount.saturating_mul(gang.missing() as i64),
                None => amount,
            };
            self.leading_stake(pod, stock, amount, now)
        };
        stocks.leading_for(pod).map(stake).collect()
    }

    /// The stocks in which the workload of a waiting pod is within a guarantee.
    pub fn entitlements(&self, pod: &Pod, now: Time) -> Vec<Entitlement> {
        let mut entitlements = Vec::new();
        for stake in self.stakes_asked_by(pod, now) {
            let guaranteed = &self.teams.sums.by_stock[stake.stock].guaranteed;
            let has_room = |&team: &TeamId| {
                let running = self.teams.sums.held.get(team, stake.stock);
                let starting = self.starting_beside(pod, team, &stake);
                // A team's own preemptible pods never keep out its others.
                let filled = if stake.is_firm && team == stake.team() {
                    running.firm + starting.firm
                } else {
                    running.all + starting.all
                };
                filled.saturating_add(stake.amount) <= guaranteed[team]
            };
            if let Some(level) = stake.path.iter().copied().take_while(|&team| team != ROOT).find(has_room) {
                let starting_firm = self.starting_beside(pod, stake.team(), &stake).firm;
                entitlements.push(Entitlement { stake, level, starting_firm });
            }
        }
        entitlements
    }

    /// What a team's other workloads are about to hold of the stake's stock.
    fn starting_beside(&self, pod: &Pod, team: TeamId, stake: &Stake) -> Held {
        let mut held = self.plans.starting.get(team, stake.stock);
        let own_plan = self.plans.get(self.workload_key(pod)).filter(|plan| plan.is_starting());
        for own in own_plan.iter().flat_map(|plan| plan.stakes()).filter(|own| own.stock == stake.stock) {
            held.all -= own.amount;
            if own.is_firm {
                held.firm -= own.amount;
            }
        }
        held
    }
}
