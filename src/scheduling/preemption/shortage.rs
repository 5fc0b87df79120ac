//! What a workload lacks beside nodes: room under a `grpTres` limit, or in its team's guarantee. Victims for that may
//! be on any node.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attempt::{Attempt, Patience, Victims};
use super::candidates::Candidates;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::teams::stake::Stake;
use crate::parse::time::Time;
use crate::quota::check::{Deficit, Pools, QuotaCheck};
use crate::quota::guarantee::Prospect;
use crate::quota::rate;
use crate::quota::usage::Usage;
use crate::scheduling::evictions::Cause;
use crate::scheduling::victims::{self, Candidate};

/// By how much the guarantees leave the workload too little at one horizon.
struct Overdraft {
    stake: Stake,
    horizon: usize,
    lacking: i64,
}

pub struct Shortage<'a> {
    usage: &'a Usage,
    deficits: Vec<Deficit>,
    /// The last start of a plan ahead that leaves the workload too little of a pool. Pods that are gone by then anyway
    /// are of no use as victims.
    needed_at: Option<Time>,
    overdrafts: Vec<Overdraft>,
    now: Time,
}

/// How a shortage is ended.
#[derive(Default)]
pub struct Relief {
    pub victims: Victims,
    /// The victims' pods, and the leavers that the relief counts on.
    pub gone: Vec<Arc<Pod>>,
    /// When those leavers will have gone.
    pub until: Option<Time>,
}

impl<'a> Shortage<'a> {
    /// `None` if a limit refuses these pods that no eviction would satisfy, such as a budget.
    pub fn of(cluster: &Cluster, usage: &'a Usage, pods: &[Arc<Pod>], now: Time) -> Option<Self> {
        let deficits = QuotaCheck::deficits(cluster, pods, Pools::Counted(usage), now)?;
        let needed_at =
            if deficits.is_empty() { None } else { last_planned_shortage(cluster, usage, pods, now) };
        Some(Self { usage, deficits, needed_at, overdrafts: overdrafts(cluster, pods.first()?, now), now })
    }

    pub fn is_none(&self) -> bool {
        self.deficits.is_empty() && self.overdrafts.is_empty()
    }

    pub fn is_in_pools(&self) -> bool {
        !self.deficits.is_empty()
    }

    /// The units whose eviction would reduce the shortage.
    pub fn relievers(&self, cluster: &Cluster, candidates: &Candidates) -> BTreeSet<usize> {
        let relieves =
            |index: &usize| self.freed_by_unit(cluster, candidates, *index).iter().any(|&freed| freed > 0);
        (0..candidates.units.len()).filter(relieves).collect()
    }

    /// Chooses the cheapest victims that end the shortage, beside some that are `given`.
    pub fn relieve(
        &self,
        cluster: &Cluster,
        candidates: &Candidates,
        patience: Patience,
        given: &Victims,
    ) -> Option<Relief> {
        let mut relief = Relief { victims: given.clone(), ..Relief::default() };
        let mut needed = self.lacking();
        let mut take_off = |freed: Vec<i64>| {
            needed = needed.iter().zip(&freed).map(|(needed, freed)| needed.saturating_sub(*freed)).collect();
            freed.iter().any(|&freed| freed > 0)
        };
        for leaver in candidates.occupants().filter(|occupant| occupant.is_leaver) {
            if take_off(self.freed_by(cluster, &leaver.pod)) {
                relief.gone.push(leaver.pod.clone());
                relief.until = relief.until.max(Some(leaver.ends));
            }
        }
        let mut attempt = Attempt::new(cluster, candidates, patience, self.now);
        for (&index, cause) in given {
            take_off(self.freed_by_unit(cluster, candidates, index));
            attempt.evict(index, cause.clone());
        }
        let options = self.options(cluster, candidates, patience, &mut attempt);
        for index in victims::choose(options, &needed, |_| true)? {
            relief.victims.insert(index, self.as_cause(attempt.victims.remove(&index)?));
        }
        relief.gone.extend(relief.victims.keys().flat_map(|&index| &candidates.units[index].pods).cloned());
        Some(relief)
    }

    /// The relievers that may all be evicted together, the cheapest first. Each is added to the attempt's victims.
    fn options(
        &self,
        cluster: &Cluster,
        candidates: &Candidates,
        patience: Patience,
        attempt: &mut Attempt,
    ) -> Vec<Candidate<usize>> {
        let units = &candidates.units;
        let mut relievers = Vec::from_iter(self.relievers(cluster, candidates));
        relievers.retain(|index| {
            patience.can_evict(&units[*index], self.now) && !attempt.victims.contains_key(index)
        });
        relievers.sort_by_key(|&index| {
            (units[index].class, units[index].work, victims::youngest_first(&units[index].pods[0]))
        });
        let mut options = Vec::new();
        for index in relievers {
            if let Some(cause) = attempt.cause_for(cluster, candidates.rights.entitlements.first(), index) {
                attempt.evict(index, cause);
                let frees = self.freed_by_unit(cluster, candidates, index);
                options.push(Candidate {
                    victim: index,
                    class: units[index].class,
                    work: units[index].work,
                    frees,
                });
            }
        }
        options
    }

    fn as_cause(&self, cause: Cause) -> Cause {
        match cause {
            Cause::Priority { priority, namespace } => Cause::InPool { priority, namespace },
            other => other,
        }
    }

    /// One amount for each deficit, and then for each overdraft.
    fn lacking(&self) -> Vec<i64> {
        let in_pools = self.deficits.iter().map(|deficit| deficit.lacking.min(i64::MAX.into()) as i64);
        in_pools.chain(self.overdrafts.iter().map(|overdraft| overdraft.lacking)).collect()
    }

    /// What the eviction of a unit frees of each amount that is lacking. Only preemptible pods go for a limit.
    fn freed_by_unit(&self, cluster: &Cluster, candidates: &Candidates, index: usize) -> Vec<i64> {
        let pods = &candidates.units[index].pods;
        let mut total = vec![0; self.deficits.len() + self.overdrafts.len()];
        for pod in pods {
            total =
                total.iter().zip(self.freed_by(cluster, pod)).map(|(total, freed)| total + freed).collect();
        }
        if !pods.iter().all(|pod| pod.traits.preemptible && !cluster.is_protected(pod)) {
            total[..self.deficits.len()].fill(0);
        }
        total
    }

    /// What the end of a pod frees of each amount that is lacking.
    fn freed_by(&self, cluster: &Cluster, pod: &Pod) -> Vec<i64> {
        let in_pools = self.deficits.iter().map(|deficit| self.freed_in_pool(cluster, pod, deficit));
        let in_guarantee =
            self.overdrafts.iter().map(|overdraft| self.freed_in_guarantee(cluster, pod, overdraft));
        in_pools.chain(in_guarantee).collect()
    }

    fn freed_in_pool(&self, cluster: &Cluster, pod: &Pod, Deficit { pool, tres, .. }: &Deficit) -> i64 {
        let is_gone_anyway = self.needed_at.is_some_and(|at| pod.gone_by(self.now) <= at);
        if is_gone_anyway || !pool.id.has(&pod.namespace, &pod.user) {
            return 0;
        }
        let run = self.usage.by_policy.get(&pool.policy).and_then(|policy_usage| policy_usage.run_of(pod));
        run.map_or(0, |(rate, _)| rate::count_in(cluster, rate, tres).min(i64::MAX.into()) as i64)
    }

    /// The workload's own team gets back what a pod of its own holds, or what a borrower is too slow to give up.
    fn freed_in_guarantee(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        Overdraft { stake, horizon, .. }: &Overdraft,
    ) -> i64 {
        if cluster.reservation_of(pod).is_some() {
            return 0;
        }
        let stakes = cluster.stakes_on(pod, pod.node.as_deref().unwrap_or_default(), self.now);
        let counted = stakes.filter(|other| other.counts_like(stake, *horizon));
        counted.filter(|other| other.team() == stake.team() || !other.is_firm).map(|other| other.amount).sum()
    }
}

fn last_planned_shortage(cluster: &Cluster, usage: &Usage, pods: &[Arc<Pod>], now: Time) -> Option<Time> {
    let end = now.saturating_add(pods.iter().map(|pod| pod.stay()).max()?);
    let mut last = None;
    for (room, needs) in &QuotaCheck::rooms(cluster, usage, pods, now) {
        for at in room.changes() {
            let falls_short = room.at(at) < room.at(at - 1).min(*needs);
            if falls_short && at <= end {
                last = last.max(Some(at));
            }
        }
    }
    last
}

/// What the workload lacks in the stock in which it lacks the least.
fn overdrafts(cluster: &Cluster, pod: &Pod, now: Time) -> Vec<Overdraft> {
    let of_prospect = |Prospect { stake, rooms }: Prospect| {
        let lacking =
            rooms.iter().map(|(room, needs)| (needs - room.least(now, stake.stay)) as i64).enumerate();
        let short = lacking.filter(|&(_, lacking)| lacking > 0);
        Vec::from_iter(short.map(|(horizon, lacking)| Overdraft { stake: stake.clone(), horizon, lacking }))
    };
    let by_stock = Prospect::all(cluster, pod, now).into_iter().map(of_prospect);
    by_stock
        .min_by_key(|overdrafts| overdrafts.iter().map(|overdraft| overdraft.lacking).max())
        .unwrap_or_default()
}
