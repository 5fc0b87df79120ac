//! What a pod's limits leave it.

use super::books::{Book, Horizon, Tally};
use super::breach::{Breach, Kind};
use super::ledger::Run;
use super::limits::Limits;
use super::queue::Queued;
use super::rate;
use crate::grammar::time::{NEVER, Time};
use crate::grammar::tres::Tres;
use crate::rules::Cluster;
use crate::rules::fit::Pools;
use crate::rules::node::Node;
use crate::rules::pod::Pod;
use crate::rules::policy::Policy;
use crate::rules::refusal::Refusal;

/// One limit: the pod's amount of `tres`, times `seconds`, must be within `left` less `ahead`.
struct Bound<'a> {
    policy: &'a Policy,
    limits: &'a Limits,
    kind: Kind,
    tres: &'a Tres,
    limit: i128,
    /// 1 for a limit on amounts. 0 for a pod with no time limit, which needs only something to be left.
    seconds: i128,
    /// `None` for a limit on the pod alone.
    left: Option<i128>,
    ahead: i128,
}

impl Bound<'_> {
    fn check(&self, cluster: &Cluster, pod: &Pod, node: Option<&Node>) -> Result<(), Refusal> {
        self.check_amount(rate::held(cluster, self.limits, self.tres, pod, node))
    }

    fn is_spent(&self, cluster: &Cluster, pod: &Pod) -> bool {
        self.kind == Kind::Budget && Self { ahead: 0, ..*self }.check(cluster, pod, None).is_err()
    }

    fn check_amount(&self, amount: i64) -> Result<(), Refusal> {
        let (needs, room) = (i128::from(amount) * self.seconds, self.left.unwrap_or(self.limit));
        if amount == 0 || needs.max(1) <= room - self.ahead {
            return Ok(());
        }
        let (policy, tres, is_behind) = (self.policy.name.clone(), self.tres.clone(), needs.max(1) <= room);
        Err(Refusal::Limit(Box::new(Breach::Amount {
            policy,
            kind: self.kind,
            tres,
            limit: self.limit,
            needs,
            left: self.left,
            is_behind,
        })))
    }
}

/// The limits that are left to check once the node is known.
pub struct Allowance<'a> {
    cluster: &'a Cluster,
    by_node: Vec<Bound<'a>>,
    is_pooled: bool,
}

impl<'a> Allowance<'a> {
    /// With [`Pools::Ignored`], only refuses a pod that could never fit.
    pub fn new(
        cluster: &'a Cluster,
        pod: &Pod,
        policies: &[&'a Policy],
        pools: Pools,
        now: Time,
    ) -> Result<Self, Refusal> {
        let mut allowance = Self { cluster, by_node: Vec::new(), is_pooled: false };
        for (policy, limits) in policies.iter().filter_map(|policy| Some((*policy, policy.limits()?))) {
            if pod.limit > limits.max_wall {
                return Err(Refusal::Limit(Box::new(Breach::Wall {
                    policy: policy.name.clone(),
                    limit: limits.max_wall,
                    asked: pod.limit,
                })));
            }
            allowance.is_pooled |= limits.is_pooled();
            let mut bounds = alone(policy, limits, pod, now);
            if pools != Pools::Ignored && limits.is_pooled() {
                let until = (pod.limit != NEVER).then(|| now + pod.limit);
                bounds.extend(
                    Pool::open(cluster, policy, limits, pod, now)?.bounds(Run(until, None), Some(pools)),
                );
            }
            // A budget that is spent outlasts a pool that is full, so it is the one to name.
            bounds.sort_by_key(|bound| (bound.left.is_some(), !bound.is_spent(cluster, pod)));
            for bound in bounds {
                bound.check(cluster, pod, None)?;
                allowance.by_node.extend(rate::depends_on_node(cluster, bound.tres, pod).then_some(bound));
            }
        }
        Ok(allowance)
    }

    pub fn check_on(&self, pod: &Pod, node: &Node) -> Result<(), Refusal> {
        self.by_node.iter().try_for_each(|bound| bound.check(self.cluster, pod, Some(node)))
    }

    pub fn depends_on_node(&self) -> bool {
        !self.by_node.is_empty()
    }

    pub fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    /// A running pod may grow within the limits that it is charged to, for the rest of its run.
    pub fn for_growth(
        cluster: &Cluster,
        old: &Pod,
        new: &Pod,
        node: &Node,
        now: Time,
    ) -> Result<(), Refusal> {
        let stamped =
            new.charge.iter().flat_map(|charge| &charge.policies).filter_map(|name| cluster.policy(name));
        let policies = stamped.chain(cluster.policies_for(new).map(|(policy, _)| policy));
        for (policy, limits) in policies.filter_map(|policy| Some((policy, policy.limits()?))) {
            let mut bounds = alone(policy, limits, new, now);
            bounds.retain(|bound| bound.kind != Kind::Budget);
            if limits.is_pooled() {
                bounds.extend(Pool::open(cluster, policy, limits, new, now)?.bounds(run_of(new, now), None));
            }
            for bound in bounds {
                let [before, after] =
                    [old, new].map(|pod| rate::held(cluster, limits, bound.tres, pod, Some(node)));
                bound.check_amount(if after > before { after } else { 0 })?;
            }
        }
        Ok(())
    }
}

/// When a placed pod's funding ends, and when it is gone. A time limit that was added after it
/// started was never funded.
pub fn run_of(pod: &Pod, now: Time) -> Run {
    let funded_for = pod.charge.as_ref().map_or(pod.limit, |charge| charge.funded_for);
    let funded_until =
        (funded_for != NEVER).then(|| pod.started.unwrap_or(now).saturating_add(funded_for.min(pod.limit)));
    let plausible = |time: &Time| (0..1 << 40).contains(time);
    Run(funded_until.filter(plausible), Some(pod.gone_by(now)).filter(plausible))
}

/// The limits that the pod must keep even in an empty pool with an untouched budget.
fn alone<'a>(policy: &'a Policy, limits: &'a Limits, pod: &Pod, now: Time) -> Vec<Bound<'a>> {
    let bound = |kind, tres, limit, seconds| Bound {
        policy,
        limits,
        kind,
        tres,
        limit,
        seconds,
        left: None,
        ahead: 0,
    };
    let amounts = limits
        .per_pod
        .iter()
        .map(|limit| (Kind::PerPod, limit))
        .chain(limits.at_once.iter().map(|limit| (Kind::AtOnce, limit)));
    let mut bounds: Vec<_> =
        amounts.map(|(kind, (tres, limit))| bound(kind, tres, (*limit).into(), 1)).collect();
    if pod.limit != NEVER {
        let seconds = pod.limit.min(limits.periods.longest()).into();
        bounds.extend(limits.budgets.iter().map(|budget| {
            bound(Kind::Budget, &budget.0, limits.topped_up(budget, &pod.namespace, now), seconds)
        }));
    }
    bounds
}

/// A pool as one pod finds it.
struct Pool<'a, 'p> {
    cluster: &'a Cluster,
    policy: &'a Policy,
    limits: &'a Limits,
    pod: &'p Pod,
    book: &'a Book,
    now: Time,
}

impl<'a, 'p> Pool<'a, 'p> {
    fn open(
        cluster: &'a Cluster,
        policy: &'a Policy,
        limits: &'a Limits,
        pod: &'p Pod,
        now: Time,
    ) -> Result<Self, Refusal> {
        let unknown = |trouble: &str| {
            Refusal::Limit(Box::new(Breach::Ledger { policy: policy.name.clone(), trouble: trouble.into() }))
        };
        let book = cluster.books.by_policy.get(&policy.name).filter(|_| cluster.books.is_open);
        let book = book.ok_or_else(|| unknown("the operator's leader has not read the ledger yet"))?;
        match book.trouble_in(limits.pool(&pod.namespace)) {
            Some(damage) => Err(unknown(damage)),
            None => Ok(Self { cluster, policy, limits, pod, book, now }),
        }
    }

    /// With no `turn`, it waits for nobody.
    fn bounds(&self, Run(until, _): Run, turn: Option<Pools>) -> Vec<Bound<'a>> {
        let Self { cluster, policy, limits, pod, book, now } = *self;
        let (pool, empty) = (limits.pool(&pod.namespace), Tally::default());
        let (tally, mut own) = (book.tallies.get(pool).unwrap_or(&empty), Tally::default());
        book.counted(pod).for_each(|(rate, run)| own.count(rate, [run].into_iter(), 1, book.horizon));
        let horizon = Horizon { now, ..book.horizon };
        let queue = book.queues.get(pool).filter(|_| turn.is_some());
        let like = (turn == Some(Pools::CountedWithItsLike)).then_some(pod);
        // Nobody is in anybody's way if all that wait fit together.
        let ahead = |most: i128, left: i128, need: &dyn Fn(&Queued) -> i128| match queue {
            Some(queue) if most > left || !queue.pods().contains_key(&book.ticket(pod)) => {
                queue.ahead(book.ticket(pod), like, left, need)
            }
            _ => 0,
        };
        let most = |index: usize| queue.map_or((0, 0), |queue| queue.most(index));
        let holds = |queued: &Queued, index: usize| i128::from(queued.holds.get(index).copied().unwrap_or(0));
        let mut bounds = Vec::new();
        for (index, (tres, limit)) in limits.at_once.iter().enumerate() {
            let limit = i128::from(*limit);
            let left = limit - tally.running.get(cluster, tres) + own.running.get(cluster, tres);
            let ahead = ahead(most(index).0, left, &|queued| {
                Some(holds(queued, index)).filter(|&amount| amount <= limit).unwrap_or(0)
            });
            bounds.push(Bound {
                policy,
                limits,
                kind: Kind::AtOnce,
                tres,
                limit,
                seconds: 1,
                left: Some(left),
                ahead,
            });
        }
        let (seconds, seconds_next) = until.map_or((0, 0), |until| horizon.split(until));
        for (index, budget @ (tres, _)) in (limits.at_once.len()..).zip(&limits.budgets) {
            let limit = limits.topped_up(budget, &pod.namespace, now);
            let unused = limit - tally.used.get(cluster, tres);
            let left = unused - tally.promised.get(cluster, tres) + own.promised.get(cluster, tres);
            // Nobody waits for a pod that could not be funded even if all promised time came back.
            let need = |queued: &Queued| {
                let seconds =
                    if queued.pod.limit == NEVER { 0 } else { horizon.split(now + queued.pod.limit).0 };
                Some(holds(queued, index) * seconds).filter(|&need| need <= unused).unwrap_or(0)
            };
            let ahead = ahead(most(index).1 + i128::from(until.is_none()), left, &need);
            let this_period =
                Bound { policy, limits, kind: Kind::Budget, tres, limit, seconds, left: Some(left), ahead };
            let next_period = (seconds_next > 0).then(|| {
                let limit = limits.topped_up(budget, &pod.namespace, horizon.reset);
                let left =
                    limit - tally.promised_next.get(cluster, tres) + own.promised_next.get(cluster, tres);
                Bound { limit, seconds: seconds_next, left: Some(left), ahead: 0, ..this_period }
            });
            bounds.push(this_period);
            bounds.extend(next_period);
        }
        bounds
    }
}
