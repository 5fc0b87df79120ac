//! Checks the pods of a workload together against the limits that they share. A workload is a gang, or a single pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::applied_limit::{AppliedLimit, Request, applied_limits, pool_of};
use super::pool::Pools;
use super::quota_check::{QuotaCheck, longest_lasting};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Need;
use crate::model::cluster::room::Room;
use crate::model::pod::Pod;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolKey;
use crate::parse::time::{Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::exceeded::{Exceeded, Kind};
use crate::quota::usage::Usage;
use crate::quota::waiting;

/// One limit of `grpTres` over time, and what a pod or a gang needs of it for how long.
pub struct Outlook {
    pub pool: PoolKey,
    pub tres: Tres,
    pub room: Room,
    pub needs: i128,
    pub stay: Seconds,
}

impl QuotaCheck<'_> {
    /// Checks the pods of a gang as one. Each must also be checked by itself.
    pub fn together(
        cluster: &Cluster,
        pods: &[Arc<Pod>],
        pools: Pools,
        now: Time,
    ) -> Result<(), Box<Exceeded>> {
        let refusals = refusals(cluster, pods, pools, now)?;
        match longest_lasting(refusals.into_iter().map(|refusal| refusal.exceeded)) {
            Some(exceeded) => Err(exceeded),
            None => Ok(()),
        }
    }

    /// The pool of each limit of `grpTres` that leaves these pods too little, or `None` if some other limit refuses them
    /// too.
    pub fn full_pools(
        cluster: &Cluster,
        usage: &Usage,
        pods: &[Arc<Pod>],
        now: Time,
    ) -> Option<Vec<PoolKey>> {
        let full_pool = |Refusal { pool, exceeded }| {
            matches!(*exceeded, Exceeded::Amount { kind: Kind::AtOnce, rest: Some(_), .. }).then_some(pool)
        };
        refusals(cluster, pods, Pools::Counted(usage), now).ok()?.into_iter().map(full_pool).collect()
    }

    /// Each limit of `grpTres` over time, with the least that these pods together need of it.
    pub fn rooms(cluster: &Cluster, usage: &Usage, pods: &[Arc<Pod>], now: Time) -> Vec<(Room, i128)> {
        Self::outlooks(cluster, usage, pods, now)
            .into_iter()
            .map(|outlook| (outlook.room, outlook.needs))
            .collect()
    }

    /// As [`Self::rooms`], with the limit that each is of.
    pub fn outlooks(cluster: &Cluster, usage: &Usage, pods: &[Arc<Pod>], now: Time) -> Vec<Outlook> {
        let mut outlooks = Vec::new();
        for (key, PodsInPool { shortest, needs }) in by_pool(cluster, pods, now) {
            let Some(policy) = cluster.policy(&key.policy) else { continue };
            let Some(limits) = policy.limits() else { continue };
            let Ok(Some(pool)) = pool_of(cluster, policy, limits, shortest, Pools::Counted(usage), now)
            else {
                continue;
            };
            for (index, (tres, _)) in limits.at_once.iter().enumerate() {
                let needs: i128 = needs.iter().map(|need| need.at_once[index]).sum();
                if needs > 0 {
                    let room = pool.room(index);
                    outlooks.push(Outlook {
                        pool: key.clone(),
                        tres: tres.clone(),
                        room,
                        needs,
                        stay: shortest.stay(),
                    });
                }
            }
        }
        outlooks
    }
}

/// The pods of one workload that are in one pool.
struct PodsInPool<'p> {
    /// The pod that is gone first, and so is in the way of the fewest plans. The pool is seen from this pod.
    shortest: &'p Pod,
    /// What each of the pods needs of the pool.
    needs: Vec<Need>,
}

fn by_pool<'p>(cluster: &Cluster, pods: &'p [Arc<Pod>], now: Time) -> BTreeMap<PoolKey, PodsInPool<'p>> {
    let mut by_pool = BTreeMap::new();
    for pod in pods {
        for need in waiting::needs(cluster, pod, now) {
            let in_pool =
                by_pool.entry(need.pool.clone()).or_insert(PodsInPool { shortest: pod, needs: Vec::new() });
            if pod.stay() < in_pool.shortest.stay() {
                in_pool.shortest = pod;
            }
            in_pool.needs.push(need);
        }
    }
    by_pool
}

struct Refusal {
    pool: PoolKey,
    exceeded: Box<Exceeded>,
}

/// Every limit that these pods share and together exceed. It is an error if a pool's usage is not known.
fn refusals(
    cluster: &Cluster,
    pods: &[Arc<Pod>],
    pools: Pools,
    now: Time,
) -> Result<Vec<Refusal>, Box<Exceeded>> {
    let mut refusals = Vec::new();
    for (key, PodsInPool { shortest, needs }) in by_pool(cluster, pods, now) {
        let Some(policy) = cluster.policy(&key.policy) else { continue };
        let Some(limits) = policy.limits() else { continue };
        for limit in applied_limits(cluster, policy, limits, shortest, pools, now)? {
            let requests: Vec<_> = needs.iter().filter_map(|need| request_of(need, limits, &limit)).collect();
            if let Err(exceeded) = limit.check(&requests) {
                refusals.push(Refusal { pool: key.clone(), exceeded });
            }
        }
    }
    Ok(refusals)
}

/// What one pod asks of a limit, or `None` if pods do not share that limit.
fn request_of(need: &Need, limits: &Limits, limit: &AppliedLimit) -> Option<Request> {
    let amount = match limit.kind() {
        Kind::PerPod => return None,
        Kind::AtOnce => {
            let index = limits.at_once.iter().position(|(tres, _)| tres == limit.tres)?;
            need.at_once[index]
        }
        Kind::Budget => {
            let index = limits.budgets.iter().position(|(tres, _)| tres == limit.tres)?;
            need.budgeted[index]
        }
    };
    Some(Request { amount, time_limit: need.limit })
}
