//! Checks whether a pod is within the limits of its policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::{Budget, ByPeriod};
use super::exceeded::{Exceeded, Kind, Rest};
use super::ledger::{Counts, Run};
pub use super::pool::Pools;
use super::pool::{Left, Pool, seconds_by_period};
use super::usage::{Horizon, Usage};
use super::{booked, rate, waiting};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Need;
use crate::model::cluster::room::Room;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolKey;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::Tres;

/// By how much a limit of `grpTres` is too low for a pod or a gang now.
pub struct Deficit {
    pub pool: PoolKey,
    pub tres: Tres,
    pub lacking: i128,
}

/// An amount of one TRES, for a time limit.
#[derive(Clone, Copy)]
struct Ask {
    amount: i128,
    limit: Seconds,
}

/// One limit as it applies to one pod or gang.
struct Bound<'a> {
    policy: &'a Policy,
    limits: &'a Limits,
    tres: &'a Tres,
    ceiling: Ceiling<'a>,
}

enum Ceiling<'a> {
    /// It must be met even in an empty pool with an unused budget.
    Alone {
        kind: Kind,
        limit: i128,
    },
    AtOnce {
        limit: i128,
        left: Left<i128>,
    },
    Budget {
        left: Box<Left<Budget<'a>>>,
        horizon: Horizon,
        start: Time,
    },
}

impl Bound<'_> {
    fn kind(&self) -> Kind {
        match self.ceiling {
            Ceiling::Alone { kind, .. } => kind,
            Ceiling::AtOnce { .. } => Kind::AtOnce,
            Ceiling::Budget { .. } => Kind::Budget,
        }
    }

    fn check_pod(&self, cluster: &Cluster, pod: &Pod, node: Option<&Node>) -> Result<(), Box<Exceeded>> {
        let amount = rate::amount_of(cluster, self.limits, self.tres, pod, node);
        self.check(&[Ask { amount: amount.into(), limit: pod.limit }])
    }

    fn check(&self, asks: &[Ask]) -> Result<(), Box<Exceeded>> {
        let exceeded = |limit, needs, rest| {
            let policy = self.policy.name.clone();
            let tres = self.tres.clone();
            let per = self.limits.per;
            Err(Box::new(Exceeded::Amount {
                policy,
                kind: self.kind(),
                per,
                tres,
                limit,
                needs,
                rest,
                pods: asks.len(),
            }))
        };
        let total: i128 = asks.iter().map(|ask| ask.amount).sum();
        match &self.ceiling {
            _ if total == 0 => Ok(()),
            &Ceiling::Alone { kind: Kind::Budget, limit } => {
                let timed = asks.iter().filter(|ask| ask.limit != NEVER);
                let longest = self.limits.periods.longest();
                let needs = timed.map(|ask| ask.amount * i128::from(ask.limit.min(longest))).sum();
                if needs <= limit { Ok(()) } else { exceeded(limit, needs, None) }
            }
            &Ceiling::Alone { limit, .. } if total > limit => exceeded(limit, total, None),
            &Ceiling::AtOnce { limit, left } if total > left.free => {
                exceeded(limit, total, Some(Rest { unused: left.unused, free: left.free }))
            }
            Ceiling::Alone { .. } | Ceiling::AtOnce { .. } => Ok(()),
            Ceiling::Budget { left, horizon, start } => {
                let mut needs = ByPeriod::new();
                for ask in asks {
                    for (period, seconds) in seconds_by_period(*horizon, *start, ask.limit) {
                        *needs.entry(period).or_default() += ask.amount * seconds;
                    }
                }
                // A pod with no time limit needs only that something is left.
                let is_unfunded = needs.is_empty();
                if is_unfunded {
                    needs.insert(horizon.now, 1);
                }
                let Some(short) = left.free.shortfall(&needs) else { return Ok(()) };
                let unused =
                    left.unused.balances(&needs).into_iter().find(|period| period.start == short.start);
                let rest = Rest { unused: unused.map_or(0, |period| period.left), free: short.left };
                exceeded(short.size, if is_unfunded { 0 } else { short.needs }, Some(rest))
            }
        }
    }
}

/// Of several limits that refuse a pod, the one that would block it longest.
fn worst(refusals: impl IntoIterator<Item = Box<Exceeded>>) -> Result<(), Box<Exceeded>> {
    let order = |exceeded: &Exceeded| match exceeded {
        Exceeded::Amount { rest: Some(_), kind, .. } => (true, exceeded.is_behind(), *kind != Kind::Budget),
        _ => (false, false, false),
    };
    refusals.into_iter().min_by_key(|exceeded| order(exceeded)).map_or(Ok(()), Err)
}

/// The result of checking a pod's limits before its node is known. It keeps the limits that depend on the
/// node, for [`Self::check_on`].
pub struct QuotaCheck<'a> {
    cluster: &'a Cluster,
    by_node: Vec<Bound<'a>>,
    is_pooled: bool,
}

impl<'a> QuotaCheck<'a> {
    /// Checks the pod against the limits of these policies. With [`Pools::Ignored`], it refuses only a pod
    /// that could never fit.
    pub fn new(
        cluster: &'a Cluster,
        pod: &Pod,
        policies: &[&'a Policy],
        pools: Pools<'a>,
        start: Time,
    ) -> Result<Self, Box<Exceeded>> {
        let mut quota_check = Self { cluster, by_node: Vec::new(), is_pooled: false };
        let mut refusals = Vec::new();
        for (policy, limits) in policies.iter().filter_map(|policy| Some((*policy, policy.limits()?))) {
            if pod.limit > limits.max_wall {
                let policy = policy.name.clone();
                return Err(Box::new(Exceeded::Wall { policy, limit: limits.max_wall, asked: pod.limit }));
            }
            quota_check.is_pooled |= limits.is_pooled();
            for bound in bounds(cluster, policy, limits, pod, pools, start)? {
                refusals.extend(bound.check_pod(cluster, pod, None).err());
                if rate::depends_on_node(cluster, bound.tres, pod) {
                    quota_check.by_node.push(bound);
                }
            }
        }
        worst(refusals).map(|()| quota_check)
    }

    /// Checks the pods of a gang as one. Each must also be checked by itself.
    pub fn together(
        cluster: &Cluster,
        pods: &[Arc<Pod>],
        pools: Pools,
        now: Time,
    ) -> Result<(), Box<Exceeded>> {
        worst(refusals(cluster, pods, pools, now)?.into_iter().map(|(_, exceeded)| exceeded))
    }

    /// What these pods together lack of each limit of `grpTres`, or `None` if some other limit refuses them too.
    pub fn deficits(cluster: &Cluster, pods: &[Arc<Pod>], pools: Pools, now: Time) -> Option<Vec<Deficit>> {
        let deficit = |(pool, exceeded): (PoolKey, Box<Exceeded>)| match *exceeded {
            Exceeded::Amount { kind: Kind::AtOnce, tres, needs, rest: Some(rest), .. } => {
                Some(Deficit { pool, tres, lacking: needs - rest.free })
            }
            _ => None,
        };
        refusals(cluster, pods, pools, now).ok()?.into_iter().map(deficit).collect()
    }

    /// Each limit of `grpTres` over time, with the least that these pods together need of it.
    pub fn rooms(cluster: &Cluster, usage: &Usage, pods: &[Arc<Pod>], now: Time) -> Vec<(Room, i128)> {
        let mut rooms = Vec::new();
        for (key, Sharers { pod, needs }) in by_pool(cluster, pods, now) {
            let Some(policy) = cluster.policy(&key.policy) else { continue };
            let Some(limits) = policy.limits() else { continue };
            let Ok(Some(pool)) = pool_of(cluster, policy, limits, pod, Pools::Counted(usage), now) else {
                continue;
            };
            for index in 0..limits.at_once.len() {
                let needs: i128 = needs.iter().map(|need| need.at_once[index]).sum();
                if needs > 0 {
                    rooms.push((pool.room(index), needs));
                }
            }
        }
        rooms
    }

    pub fn check_on(&self, pod: &Pod, node: &Node) -> Result<(), Box<Exceeded>> {
        self.by_node.iter().try_for_each(|bound| bound.check_pod(self.cluster, pod, Some(node)))
    }

    pub fn depends_on_node(&self) -> bool {
        !self.by_node.is_empty()
    }

    pub fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    /// Checks the resize of a running pod. What grows must stay within the pod's limits for the rest of its
    /// run.
    pub fn for_growth(
        cluster: &Cluster,
        usage: &Usage,
        old: &Pod,
        new: &Pod,
        node: &Node,
        now: Time,
    ) -> Result<(), Box<Exceeded>> {
        let stamped =
            new.charge.iter().flat_map(|charge| &charge.policies).filter_map(|name| cluster.policy(name));
        let policies = stamped.chain(cluster.policies_for(new).map(|(policy, _)| policy));
        let limit = planned_run(new, now).funded_until.map_or(NEVER, |until| (until - now).max(0));
        for (policy, limits) in policies.filter_map(|policy| Some((policy, policy.limits()?))) {
            for bound in bounds(cluster, policy, limits, new, Pools::Running(usage), now)? {
                let [before, after] =
                    [old, new].map(|pod| rate::amount_of(cluster, limits, bound.tres, pod, Some(node)));
                if after > before && !matches!(bound.ceiling, Ceiling::Alone { kind: Kind::Budget, .. }) {
                    bound.check(&[Ask { amount: after.into(), limit }])?;
                }
            }
        }
        Ok(())
    }
}

/// When a placed pod's funding ends, and when it is gone. A time limit that was added after the pod started
/// does not count as funded, since no budget was checked for it.
fn planned_run(pod: &Pod, now: Time) -> Run {
    let funded_for = pod.charge.as_ref().map_or(pod.limit, |charge| charge.funded_for);
    let funded_until =
        (funded_for != NEVER).then(|| pod.started.unwrap_or(now).saturating_add(funded_for.min(pod.limit)));
    let plausible = |time: &Time| (0..1 << 40).contains(time);
    Run {
        funded_until: funded_until.filter(plausible),
        gone_by: Some(pod.gone_by(now)).filter(plausible),
        counts: Counts::Both,
    }
}

/// The run of a placed pod under one policy.
pub fn run_under(cluster: &Cluster, policy: &str, pod: &Pod, now: Time) -> Run {
    let counts = if booked::pays_for(cluster, pod, policy, now) { Counts::Held } else { Counts::Both };
    Run { counts, ..planned_run(pod, now) }
}

/// The pod's pool under one policy, or `None` if other pods do not count. It is an error if the usage is not known.
fn pool_of<'a: 'p, 'p>(
    cluster: &'a Cluster,
    policy: &Policy,
    limits: &'a Limits,
    pod: &'p Pod,
    pools: Pools<'a>,
    start: Time,
) -> Result<Option<Pool<'a, 'p>>, Box<Exceeded>> {
    let (Some(usage), true) = (pools.usage(), limits.is_pooled()) else { return Ok(None) };
    let unknown =
        |trouble: &str| Box::new(Exceeded::Ledger { policy: policy.name.clone(), trouble: trouble.into() });
    let policy_usage = if usage.is_loaded { usage.by_policy.get(&policy.name) } else { None };
    let policy_usage =
        policy_usage.ok_or_else(|| unknown("the operator's leader has not read the ledger yet"))?;
    let key = PoolKey { policy: policy.name.clone(), id: limits.pool_of(pod) };
    match policy_usage.trouble_in(&key.id) {
        Some(trouble) => Err(unknown(trouble)),
        None => Ok(Some(Pool::new(cluster, key, limits, policy_usage, pod, pools, start))),
    }
}

/// Each limit of one policy as it applies to the pod.
fn bounds<'a>(
    cluster: &'a Cluster,
    policy: &'a Policy,
    limits: &'a Limits,
    pod: &Pod,
    pools: Pools<'a>,
    start: Time,
) -> Result<Vec<Bound<'a>>, Box<Exceeded>> {
    let pool = pool_of(cluster, policy, limits, pod, pools, start)?;
    let mut bounds = Vec::new();
    let mut add = |tres, ceiling| bounds.push(Bound { policy, limits, tres, ceiling });
    for (tres, limit) in &limits.per_pod {
        add(tres, Ceiling::Alone { kind: Kind::PerPod, limit: (*limit).into() });
    }
    for (index, (tres, limit)) in limits.at_once.iter().enumerate() {
        let limit = i128::from(*limit);
        add(tres, Ceiling::Alone { kind: Kind::AtOnce, limit });
        if let Some(pool) = &pool {
            add(tres, Ceiling::AtOnce { limit, left: pool.at_once(index, pod.stay()) });
        }
    }
    if booked::pays_for(cluster, pod, &policy.name, start) {
        return Ok(bounds);
    }
    for (index, (tres, base)) in limits.budgets.iter().enumerate() {
        let account = pod.account();
        let top_ups = limits.top_ups.open_to(&account, tres).filter(|top_up| start < top_up.until);
        let limit = base + top_ups.map(|top_up| top_up.amount).sum::<i128>();
        add(tres, Ceiling::Alone { kind: Kind::Budget, limit });
        if let Some(pool) = &pool {
            add(tres, Ceiling::Budget { left: Box::new(pool.budget(index)), horizon: pool.horizon(), start });
        }
    }
    Ok(bounds)
}

/// The pods of one workload that are in one pool.
struct Sharers<'p> {
    /// The one that is gone first, and so is in the way of the fewest plans.
    pod: &'p Pod,
    needs: Vec<Need>,
}

fn by_pool<'p>(cluster: &Cluster, pods: &'p [Arc<Pod>], now: Time) -> BTreeMap<PoolKey, Sharers<'p>> {
    let mut by_pool = BTreeMap::new();
    for pod in pods {
        for need in waiting::needs(cluster, pod, now) {
            let sharers = by_pool.entry(need.pool.clone()).or_insert(Sharers { pod, needs: Vec::new() });
            if pod.stay() < sharers.pod.stay() {
                sharers.pod = pod;
            }
            sharers.needs.push(need);
        }
    }
    by_pool
}

/// Every limit that these pods share and together exceed.
fn refusals(
    cluster: &Cluster,
    pods: &[Arc<Pod>],
    pools: Pools,
    now: Time,
) -> Result<Vec<(PoolKey, Box<Exceeded>)>, Box<Exceeded>> {
    let mut refusals = Vec::new();
    for (key, Sharers { pod, needs }) in by_pool(cluster, pods, now) {
        let Some(policy) = cluster.policy(&key.policy) else { continue };
        let Some(limits) = policy.limits() else { continue };
        for bound in bounds(cluster, policy, limits, pod, pools, now)? {
            let amount = |need: &Need| match bound.kind() {
                Kind::PerPod => None,
                Kind::AtOnce => {
                    Some(need.at_once[limits.at_once.iter().position(|(tres, _)| tres == bound.tres)?])
                }
                Kind::Budget => {
                    Some(need.budgeted[limits.budgets.iter().position(|(tres, _)| tres == bound.tres)?])
                }
            };
            let asks = Vec::from_iter(
                needs.iter().filter_map(|need| Some(Ask { amount: amount(need)?, limit: need.limit })),
            );
            refusals.extend(bound.check(&asks).err().map(|exceeded| (key.clone(), exceeded)));
        }
    }
    Ok(refusals)
}
