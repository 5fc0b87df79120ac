//! What a workload lacks beside nodes: room under a `grpTres` limit, or in its team's guarantee. Victims for that may
//! be on any node.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attempt::{Attempt, Patience, Victims};
use super::candidates::Candidates;
use crate::model::cluster::Cluster;
use crate::model::cluster::room::Room;
use crate::model::pod::Pod;
use crate::model::teams::stake::Stake;
use crate::parse::time::{Seconds, Time};
use crate::quota::check::{Outlook, QuotaCheck};
use crate::quota::guarantee::Prospect;
use crate::quota::rate;
use crate::quota::usage::Usage;
use crate::scheduling::evictions::Cause;
use crate::scheduling::victims::{self, Candidate};

/// A horizon at which the guarantees leave the workload too little.
struct Overdraft {
    stake: Stake,
    horizon: usize,
    room: Room,
}

impl Overdraft {
    fn lacking(&self, now: Time) -> i128 {
        i128::from(self.stake.amount) - self.room.least(now, self.stake.stay)
    }
}

pub struct Shortage<'a> {
    usage: &'a Usage,
    /// The limits that leave the workload too little.
    deficits: Vec<Outlook>,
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
        let is_over_limit = !QuotaCheck::full_pools(cluster, usage, pods, now)?.is_empty();
        let mut deficits =
            if is_over_limit { QuotaCheck::outlooks(cluster, usage, pods, now) } else { Vec::new() };
        deficits.retain(|outlook| outlook.room.least(now, outlook.stay) < outlook.needs);
        let needed_at = last_planned_shortage(&deficits, now);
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
        let mut leavers = Vec::new();
        for leaver in candidates.occupants().filter(|occupant| occupant.is_leaver) {
            let freed = self.freed_by(cluster, &leaver.pod, None);
            if freed.iter().any(|&freed| freed > 0) {
                relief.gone.push(leaver.pod.clone());
                relief.until = relief.until.max(Some(leaver.ends));
                leavers.push((leaver.pod.gone_by(self.now).max(self.now + 1), freed));
            }
        }
        let mut needed = self.lacking_without(&leavers);
        let mut attempt = Attempt::new(cluster, candidates, patience, self.now);
        for (&index, cause) in given {
            for (needed, freed) in needed.iter_mut().zip(self.freed_by_unit(cluster, candidates, index)) {
                *needed = needed.saturating_sub(freed);
            }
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

    /// What would be lacking if the leavers were gone now: one amount for each deficit, and then for each overdraft. Each
    /// leaver comes with its end and with what it frees. From that end on, plans ahead may count on its room already.
    fn lacking_without(&self, leavers: &[(Time, Vec<i64>)]) -> Vec<i64> {
        let lacking = |index: usize, room: &Room, needs: i128, stay: Seconds| {
            let ends = Vec::from_iter(leavers.iter().map(|(end, freed)| (*end, -i128::from(freed[index]))));
            let held = Room::new(self.now, ends.iter().map(|(_, amount)| -amount).sum(), ends);
            (needs - room.plus(&held).least(self.now, stay)).clamp(0, i64::MAX.into()) as i64
        };
        let mut amounts = Vec::new();
        for Outlook { room, needs, stay, .. } in &self.deficits {
            amounts.push(lacking(amounts.len(), room, *needs, *stay));
        }
        for Overdraft { stake, room, .. } in &self.overdrafts {
            amounts.push(lacking(amounts.len(), room, stake.amount.into(), stake.stay));
        }
        amounts
    }

    /// What the eviction of a unit frees of each amount that is lacking. Only preemptible pods go for a limit.
    fn freed_by_unit(&self, cluster: &Cluster, candidates: &Candidates, index: usize) -> Vec<i64> {
        let pods = &candidates.units[index].pods;
        let mut total = vec![0; self.deficits.len() + self.overdrafts.len()];
        for pod in pods {
            let freed = self.freed_by(cluster, pod, self.needed_at);
            total = total.iter().zip(freed).map(|(total, freed)| total + freed).collect();
        }
        if !pods.iter().all(|pod| pod.traits.preemptible && !cluster.is_protected(pod)) {
            total[..self.deficits.len()].fill(0);
        }
        total
    }

    /// What the end of a pod frees of each amount that is lacking. It frees nothing of a limit if it is gone by
    /// `needed_at` anyway.
    fn freed_by(&self, cluster: &Cluster, pod: &Pod, needed_at: Option<Time>) -> Vec<i64> {
        let is_gone_anyway = needed_at.is_some_and(|at| pod.gone_by(self.now) <= at);
        let freed_in = |deficit| if is_gone_anyway { 0 } else { self.freed_in_pool(cluster, pod, deficit) };
        let in_pools = self.deficits.iter().map(freed_in);
        let in_guarantee =
            self.overdrafts.iter().map(|overdraft| self.freed_in_guarantee(cluster, pod, overdraft));
        in_pools.chain(in_guarantee).collect()
    }

    fn freed_in_pool(&self, cluster: &Cluster, pod: &Pod, Outlook { pool, tres, .. }: &Outlook) -> i64 {
        if !pool.id.has(&pod.namespace, &pod.user) {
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

fn last_planned_shortage(deficits: &[Outlook], now: Time) -> Option<Time> {
    let mut last = None;
    for Outlook { room, needs, stay, .. } in deficits {
        for at in room.changes() {
            let falls_short = room.at(at) < room.at(at - 1).min(*needs);
            if falls_short && at <= now.saturating_add(*stay) {
                last = last.max(Some(at));
            }
        }
    }
    last
}

/// What the workload lacks in the stock in which it lacks the least.
fn overdrafts(cluster: &Cluster, pod: &Pod, now: Time) -> Vec<Overdraft> {
    let of_prospect = |Prospect { stake, rooms }: Prospect| {
        let overdraft = |(horizon, (room, _))| Overdraft { stake: stake.clone(), horizon, room };
        let all = rooms.into_iter().enumerate().map(overdraft);
        Vec::from_iter(all.filter(|overdraft| overdraft.lacking(now) > 0))
    };
    let by_stock = Prospect::all(cluster, pod, now).into_iter().map(of_prospect);
    by_stock
        .min_by_key(|overdrafts| overdrafts.iter().map(|overdraft| overdraft.lacking(now)).max())
        .unwrap_or_default()
}
