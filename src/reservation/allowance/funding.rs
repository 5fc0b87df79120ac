//! Whether the budgets of the policies that are charged for a GpuBooking can fund it, in every period.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::reservation::grant::Grant;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::parse::tres::Tres;
use crate::quota::booked::{AssignedBooking, is_finite};
use crate::quota::budget::{Balance, Budget, ByPeriod};
use crate::quota::exceeded::minutes;
use crate::quota::rate::count_in;
use crate::quota::usage::Usage;
use crate::reservation::objection::{Objection, Unfunded};

/// The first words of a warning that only gives the cost.
pub const COSTS: &str = "it costs ";

/// What a booking takes from one budget from now on, in TRES-seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub policy: Name,
    pub tres: Tres,
    pub amount: f64,
    /// What it would have taken without the edit.
    pub before: f64,
    /// The least that it leaves of any period in which it runs.
    pub left: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { policy, tres, .. } = self;
        let [amount, left] = [self.amount, self.left].map(|seconds| minutes(tres, seconds as i128));
        write!(f, "{COSTS}{amount} {tres}-minutes of GresPolicy {policy}, which leaves {left}")
    }
}

/// The budgets that must fund one booking, without what any booking is promised. It is a copy, so a booking can be
/// judged without the cache's lock.
pub struct Funds(Result<Vec<Fund>, Objection>);

struct Fund {
    policy: Name,
    tres: Tres,
    budget: Budget,
}

impl Funds {
    /// A GpuReservation has no grant, and needs no funds.
    pub fn of(cluster: &Cluster, usage: &Usage, grant: Option<&Grant>, now: Time) -> Self {
        Self(grant.map_or(Ok(Vec::new()), |grant| funds_of(cluster, usage, grant, now)))
    }

    /// Checks that each period of each budget funds its part of the booking. `others` are all other bookings that are
    /// not over.
    pub(super) fn check(
        &self,
        cluster: &Cluster,
        booking: AssignedBooking,
        others: &[AssignedBooking],
        now: Time,
    ) -> Result<(), Objection> {
        for fund in self.0.as_ref().map_err(Objection::clone)? {
            if !is_finite(&booking.assignment.schedule, now) {
                return Err(Objection::Endless { policy: fund.policy.clone() });
            }
            let Some(funding) = Funding::new(cluster, fund, now) else { continue };
            if let Some(short) = funding.budget_for(booking, others).shortfall(&funding.needs(booking)) {
                return Err(funding.refusal(&short));
            }
        }
        Ok(())
    }

    pub(super) fn costs(
        &self,
        cluster: &Cluster,
        booking: AssignedBooking,
        others: &[AssignedBooking],
        now: Time,
    ) -> Vec<Cost> {
        let fundings = self.0.iter().flatten().filter_map(|fund| Funding::new(cluster, fund, now));
        fundings.filter_map(|funding| funding.cost(booking, others)).collect()
    }
}

fn funds_of(cluster: &Cluster, usage: &Usage, grant: &Grant, now: Time) -> Result<Vec<Fund>, Objection> {
    let account = Account::new(&grant.namespace, &grant.user);
    let mut funds = Vec::new();
    for policy in grant.charged_to.iter().filter_map(|name| cluster.policy(name)) {
        let Some(limits) = policy.limits().filter(|limits| !limits.budgets.is_empty()) else { continue };
        let unknown = |trouble| Objection::UsageUnknown { policy: policy.name.clone(), trouble };
        let pool = limits.per.pool(&account);
        let usage = usage.by_policy.get(&policy.name).ok_or_else(|| unknown(None))?;
        if let Some(trouble) = usage.trouble_in(&pool) {
            return Err(unknown(Some(trouble.to_string())));
        }
        for entry @ (tres, _) in &limits.budgets {
            let mut budget = Budget::new(cluster, limits, usage, &account, entry, now);
            // The usage knows only two periods of the bookings, and has this booking as it was before an edit.
            if let Some(sums) = usage.by_pool.get(&pool) {
                budget.take(now, -sums.booked.get(cluster, tres));
                budget.take(usage.horizon.reset, -sums.booked_next.get(cluster, tres));
            }
            funds.push(Fund { policy: policy.name.clone(), tres: tres.clone(), budget });
        }
    }
    Ok(funds)
}

/// One budget, with the rules by which it is charged.
struct Funding<'a> {
    cluster: &'a Cluster,
    limits: &'a Limits,
    fund: &'a Fund,
    now: Time,
}

impl<'a> Funding<'a> {
    fn new(cluster: &'a Cluster, fund: &'a Fund, now: Time) -> Option<Self> {
        let limits = cluster.policy(&fund.policy).and_then(Policy::limits)?;
        Some(Self { cluster, limits, fund, now })
    }

    /// The budget that is open to the booking, once the other bookings of its pool are paid for.
    fn budget_for(&self, booking: AssignedBooking, others: &[AssignedBooking]) -> Budget {
        let mut budget = self.fund.budget.clone();
        let pool = self.limits.per.pool(&booking.account());
        let shares_pool = |other: &&AssignedBooking| {
            other.is_charged_to(&self.fund.policy) && pool.has(&other.grant.namespace, &other.grant.user)
        };
        for (start, amount) in others.iter().filter(shares_pool).flat_map(|other| self.needs(*other)) {
            budget.take(start, amount);
        }
        for (start, ahead) in booking.time_ahead(&self.limits.periods, self.now, NEVER) {
            budget.need_until(start, ahead.end - 1);
        }
        budget
    }

    /// The TRES-seconds that a booking will take of each period.
    fn needs(&self, booking: AssignedBooking) -> ByPeriod {
        let rate = booking.full_rate(self.cluster, Some(self.limits));
        let each_second = count_in(self.cluster, &rate, &self.fund.tres);
        let ahead = booking.time_ahead(&self.limits.periods, self.now, NEVER);
        ahead.into_iter().map(|(start, ahead)| (start, each_second * i128::from(ahead.seconds))).collect()
    }

    fn cost(&self, booking: AssignedBooking, others: &[AssignedBooking]) -> Option<Cost> {
        let total = |booking| self.needs(booking).values().sum::<i128>() as f64;
        let balances = self.budget_for(booking, others).balances(&self.needs(booking));
        let left = balances.iter().map(|balance| (balance.left - balance.needs).max(0)).min()?;
        Some(Cost {
            policy: self.fund.policy.clone(),
            tres: self.fund.tres.clone(),
            amount: total(booking),
            before: AssignedBooking::of(booking.entry).map_or(0.0, total),
            left: left as f64,
        })
    }

    fn refusal(&self, short: &Balance) -> Objection {
        Objection::Unfunded(Box::new(Unfunded {
            policy: self.fund.policy.clone(),
            tres: self.fund.tres.clone(),
            size: short.size as f64,
            needs: short.needs as f64,
            left: short.left as f64,
            period_start: (short.start > self.now).then_some(short.start),
            period_end: self.limits.periods.around(short.start).end,
            has_expired_top_ups: short.has_expired_top_ups,
        }))
    }
}
