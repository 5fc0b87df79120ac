//! Whether the budgets of the policies that are charged for a GpuBooking can fund it, in every period.

use crate::model::cluster::Cluster;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::PoolId;
use crate::parse::time::{self, NEVER, Time};
use crate::parse::tres::Tres;
use crate::quota::booked::{AssignedBooking, MAX_OCCURRENCES, is_finite};
use crate::quota::budget::{Balance, Budget, ByPeriod};
use crate::quota::exceeded::minutes;
use crate::quota::rate::count_in;
use crate::quota::usage::{PolicyUsage, Usage};

/// The first words of a warning that only gives the cost.
pub const COSTS: &str = "it costs ";

/// Returns a sentence for each budget, which says what the booking costs. `others` are all other bookings that
/// are not over.
pub(super) fn check_budgets(
    cluster: &Cluster,
    usage: &Usage,
    booking: AssignedBooking,
    others: &[AssignedBooking],
    now: Time,
) -> Result<Vec<String>, String> {
    let mut costs = Vec::new();
    for policy in booking.grant.charged_to.iter().filter_map(|name| cluster.policy(name)) {
        let Some(limits) = policy.limits().filter(|limits| !limits.budgets.is_empty()) else { continue };
        let name = &policy.name;
        let pool = limits.per.pool(&booking.account());
        let Some(usage) = usage.by_policy.get(name) else {
            return Err("the operator's leader has not read the ledger yet; try again".into());
        };
        if let Some(trouble) = usage.trouble_in(&pool) {
            return Err(format!("the usage of GresPolicy {name} is not known: {trouble}"));
        }
        if !is_finite(&booking.assignment.schedule, now) {
            return Err(format!(
                "GresPolicy {name} has a budget, so a booking needs an end, and a series a repeatUntil within {MAX_OCCURRENCES} occurrences"
            ));
        }
        let shares_pool = |other: &&AssignedBooking| {
            other.is_charged_to(name) && pool.has(&other.grant.namespace, &other.grant.user)
        };
        let others = others.iter().filter(shares_pool).copied().collect();
        let funding = Funding { cluster, policy: name, limits, usage, pool, booking, others, now };
        for budget in &limits.budgets {
            costs.extend(funding.check(budget)?);
        }
    }
    Ok(costs)
}

/// One booking, and the pool of one policy that must fund it.
struct Funding<'a> {
    cluster: &'a Cluster,
    policy: &'a str,
    limits: &'a Limits,
    usage: &'a PolicyUsage,
    pool: PoolId,
    booking: AssignedBooking<'a>,
    /// The other bookings of the pool.
    others: Vec<AssignedBooking<'a>>,
    now: Time,
}

impl Funding<'_> {
    /// Checks that each period of one budget funds its part of the booking, and says what the booking costs.
    /// `entry` is the budget's TRES and size.
    fn check(&self, entry: &(Tres, i128)) -> Result<Option<String>, String> {
        let (tres, _) = entry;
        let mut budget =
            Budget::new(self.cluster, self.limits, self.usage, self.booking.account(), entry, self.now);
        self.recount_other_bookings(&mut budget, tres);
        let needs: ByPeriod = self.needs(self.booking, tres).collect();
        if let Some(shortfall) = budget.shortfall(&needs) {
            return Err(self.refusal(tres, &shortfall));
        }
        let least_left = budget.balances(&needs).iter().map(|balance| balance.left - balance.needs).min();
        let Some(least_left) = least_left else { return Ok(None) };
        let cost = minutes(tres, needs.values().sum());
        let left = minutes(tres, least_left);
        Ok(Some(format!("{COSTS}{cost} {tres}-minutes of GresPolicy {}, which leaves {left}", self.policy)))
    }

    /// Gives back what the usage has set aside for bookings, and takes what the other bookings need. The usage
    /// knows only two periods of the bookings, and has this booking as it was before the edit.
    fn recount_other_bookings(&self, budget: &mut Budget, tres: &Tres) {
        if let Some(sums) = self.usage.by_pool.get(&self.pool) {
            budget.take(self.now, -sums.booked.get(self.cluster, tres));
            budget.take(self.usage.horizon.reset, -sums.booked_next.get(self.cluster, tres));
        }
        for &other in &self.others {
            for (start, amount) in self.needs(other, tres) {
                budget.take(start, amount);
            }
        }
    }

    /// The TRES-seconds that a booking will take of each period, by the period's start.
    fn needs(&self, booking: AssignedBooking, tres: &Tres) -> impl Iterator<Item = (Time, i128)> + use<> {
        let each_second = count_in(self.cluster, &booking.full_rate(self.cluster, Some(self.limits)), tres);
        let ahead = booking.seconds_ahead(&self.limits.periods, self.now, NEVER);
        ahead.into_iter().map(move |(start, seconds)| (start, each_second * i128::from(seconds)))
    }

    fn refusal(&self, tres: &Tres, shortfall: &Balance) -> String {
        let policy = self.policy;
        let period = if shortfall.start > self.now {
            format!(" in the period from {}", time::show(shortfall.start))
        } else {
            String::new()
        };
        let size = minutes(tres, shortfall.size);
        let needs = minutes(tres, shortfall.needs);
        let left = minutes(tres, shortfall.left);
        format!(
            "GresPolicy {policy} has a budget of {size} {tres}-minutes (grpTresMins); the booking needs {needs}{period} and {left} is left"
        )
    }
}
