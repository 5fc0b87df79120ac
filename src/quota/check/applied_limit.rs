//! One limit as it applies to one pod or gang, and whether what they ask for is within it.

use super::pool::{Left, Pool, Pools, seconds_by_period};
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolKey;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::budget::{Budget, ByPeriod};
use crate::quota::exceeded::{Exceeded, Kind, Rest};
use crate::quota::usage::Horizon;
use crate::quota::{booked, rate};

/// What one pod asks for: an amount of one TRES, for as long as its time limit.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub amount: i128,
    pub time_limit: Seconds,
}

pub(super) struct AppliedLimit<'a> {
    policy: &'a Policy,
    limits: &'a Limits,
    pub tres: &'a Tres,
    ceiling: Ceiling,
}

enum Ceiling {
    /// The whole limit, which the pod must be within even in an empty pool with an unused budget.
    Alone { kind: Kind, limit: i128 },
    /// What other pods leave of a limit of `grpTres`.
    AtOnce { limit: i128, left: Left<i128> },
    /// What other pods leave of a budget, for a run that begins at `start`.
    Budget { left: Box<Left<Budget>>, horizon: Horizon, start: Time },
}

/// The figures of an [`Exceeded::Amount`].
struct Excess {
    limit: i128,
    needs: i128,
    rest: Option<Rest>,
}

impl AppliedLimit<'_> {
    pub fn kind(&self) -> Kind {
        match self.ceiling {
            Ceiling::Alone { kind, .. } => kind,
            Ceiling::AtOnce { .. } => Kind::AtOnce,
            Ceiling::Budget { .. } => Kind::Budget,
        }
    }

    /// Whether this is the full size of a budget, and not what is left of it.
    pub fn is_whole_budget(&self) -> bool {
        matches!(self.ceiling, Ceiling::Alone { kind: Kind::Budget, .. })
    }

    pub fn check_pod(&self, cluster: &Cluster, pod: &Pod, node: Option<&Node>) -> Result<(), Box<Exceeded>> {
        let amount = rate::amount_of(cluster, self.limits, self.tres, pod, node);
        self.check(&[Request { amount: amount.into(), time_limit: pod.limit }])
    }

    /// Checks the requests of one or more pods together.
    pub fn check(&self, requests: &[Request]) -> Result<(), Box<Exceeded>> {
        let Some(Excess { limit, needs, rest }) = self.excess(requests) else { return Ok(()) };
        Err(Box::new(Exceeded::Amount {
            policy: self.policy.name.clone(),
            kind: self.kind(),
            per: self.limits.per,
            tres: self.tres.clone(),
            limit,
            needs,
            rest,
            pods: requests.len(),
        }))
    }

    fn excess(&self, requests: &[Request]) -> Option<Excess> {
        let total: i128 = requests.iter().map(|request| request.amount).sum();
        if total == 0 {
            return None;
        }
        match self.ceiling {
            Ceiling::Alone { kind, limit } => {
                let needs = if kind == Kind::Budget { self.most_in_one_period(requests) } else { total };
                (needs > limit).then_some(Excess { limit, needs, rest: None })
            }
            Ceiling::AtOnce { limit, left } => {
                let rest = Rest { unused: left.unused, free: left.free };
                (total > left.free).then_some(Excess { limit, needs: total, rest: Some(rest) })
            }
            Ceiling::Budget { ref left, horizon, start } => {
                excess_over_budget(requests, left, horizon, start)
            }
        }
    }

    /// The most TRES-seconds that the pods with a time limit can use in one period.
    fn most_in_one_period(&self, requests: &[Request]) -> i128 {
        let longest = self.limits.periods.longest();
        let timed = requests.iter().filter(|request| request.time_limit != NEVER);
        timed.map(|request| request.amount * i128::from(request.time_limit.min(longest))).sum()
    }
}

/// The figures of the first period in which the budget cannot fund the requests.
fn excess_over_budget(
    requests: &[Request],
    left: &Left<Budget>,
    horizon: Horizon,
    start: Time,
) -> Option<Excess> {
    let mut needs = ByPeriod::new();
    for request in requests {
        for (period, seconds) in seconds_by_period(horizon, start, request.time_limit) {
            *needs.entry(period).or_default() += request.amount * seconds;
        }
    }
    // A pod with no time limit needs only that something is left.
    let is_unfunded = needs.is_empty();
    if is_unfunded {
        needs.insert(horizon.now, 1);
    }
    let short = left.free.shortfall(&needs)?;
    let unused = left.unused.balances(&needs).into_iter().find(|period| period.start == short.start);
    Some(Excess {
        limit: short.size,
        needs: if is_unfunded { 0 } else { short.needs },
        rest: Some(Rest { unused: unused.map_or(0, |period| period.left), free: short.left }),
    })
}

/// The pod's pool under one policy, or `None` if other pods do not count. It is an error if the usage is not known.
pub(super) fn pool_of<'a: 'p, 'p>(
    cluster: &'a Cluster,
    policy: &Policy,
    limits: &'a Limits,
    pod: &'p Pod,
    pools: Pools<'a>,
    start: Time,
) -> Result<Option<Pool<'a, 'p>>, Box<Exceeded>> {
    let Some(usage) = pools.usage() else { return Ok(None) };
    if !limits.is_pooled() {
        return Ok(None);
    }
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

/// Each limit of one policy as it applies to the pod. No budget applies to a pod that a GpuBooking pays for.
pub(super) fn applied_limits<'a>(
    cluster: &'a Cluster,
    policy: &'a Policy,
    limits: &'a Limits,
    pod: &Pod,
    pools: Pools<'a>,
    start: Time,
) -> Result<Vec<AppliedLimit<'a>>, Box<Exceeded>> {
    let pool = pool_of(cluster, policy, limits, pod, pools, start)?;
    let mut applied = Vec::new();
    let mut add = |tres, ceiling| applied.push(AppliedLimit { policy, limits, tres, ceiling });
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
        return Ok(applied);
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
    Ok(applied)
}
