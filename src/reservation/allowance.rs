//! Whether a namespace may have a GpuBooking: by its policies' `bookings`, and by its budgets.

use std::sync::Arc;

use super::search::Search;
use crate::api::{GpuBooking, GpuReservation};
use crate::model::cluster::Cluster;
use crate::model::pod::submitter::Submitter;
use crate::model::pod::{OptIns, Pod};
use crate::model::policy::Policy;
use crate::model::policy::bookings::Allowance;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId};
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::grant::{Grant, OTHER_GRES, Terms};
use crate::model::reservation::schedule::{Schedule, Window};
use crate::model::resource_list::CPU;
use crate::parse::time::{self, NEVER, Time};
use crate::parse::tres::{self, BILLING, PODS, Tres};
use crate::parse::{Invalid, Name, duration, listed, quoted};
use crate::quota::booked::{AssignedBooking, MAX_OCCURRENCES, is_finite};
use crate::quota::budget::{Budget, ByPeriod};
use crate::quota::exceeded::{amount, minutes};
use crate::quota::rate::count_in;
use crate::quota::usage::{PolicyUsage, Usage};

/// The most GpuBookings in one namespace, with those that are over.
pub const MAX_BOOKINGS: usize = 500;

/// What begins a warning that only gives the cost.
pub const COSTS: &str = "it costs ";

/// The policies whose `bookings` select a namespace, the highest rank first.
pub fn allowances<'a>(
    cluster: &'a Cluster,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Policy, &'a Allowance)> {
    let labels = cluster.namespaces.get(namespace).filter(|_| !cluster.settings.exempts(namespace));
    cluster.policies().filter_map(move |policy| {
        let rules = policy
            .pods
            .as_ref()
            .filter(|rules| labels.is_some_and(|labels| rules.selects_namespace(namespace, labels)))?;
        Some((policy, rules.bookings.as_ref()?))
    })
}

/// What the policies give a new booking, which comes under the same ones as a pod with no labels.
pub fn grant(
    cluster: &Cluster,
    namespace: &str,
    partition: Option<&Name>,
    creator: &Submitter,
) -> Result<Grant, Invalid> {
    let terms = || allowances(cluster, namespace).map(|(_, allowance)| &allowance.terms);
    if terms().next().is_none() {
        return Err(Invalid::new(
            "metadata.namespace",
            format!("no GresPolicy has bookings for namespace {namespace}; ask an administrator"),
        ));
    }
    let opt_ins = partition.map(|name| Arc::new(OptIns { partition: Some(name.clone()), qos: None }));
    let pod = Pod { namespace: namespace.into(), governed: true, opt_ins, ..Pod::default() };
    let with = |has: fn(&Policy) -> bool| {
        Vec::from_iter(
            cluster
                .policies_for(&pod)
                .filter(|(policy, _)| has(policy))
                .map(|(policy, _)| policy.name.clone()),
        )
    };
    let partitions = with(|policy| policy.nodes.is_some());
    if let Some(name) = partition.filter(|name| !partitions.contains(name)) {
        let open = cluster.policies_open_to(&pod).filter(|(policy, _)| policy.nodes.is_some());
        let cause = format!(
            "{} is not a partition of namespace {namespace}; its partitions: {}",
            quoted(name),
            listed(open.map(|(policy, _)| &policy.name))
        );
        return Err(Invalid::new("spec.partition", cause));
    }
    Ok(Grant {
        namespace: namespace.into(),
        creator: creator.username.clone(),
        user: creator.person().cloned().unwrap_or_default(),
        charged_to: with(|policy| policy.limits().is_some()),
        partitions,
        budgeted: cluster
            .policies_for(&pod)
            .filter_map(|(policy, _)| policy.limits())
            .flat_map(budgeted)
            .collect(),
        terms: Terms {
            flags: terms()
                .map(|terms| &terms.flags)
                .find(|flags| !flags.is_empty())
                .cloned()
                .unwrap_or_default(),
            hold_before: terms().find_map(|terms| terms.hold_before),
            max_start_delay: terms().find_map(|terms| terms.max_start_delay),
            purge_after_idle: terms().find_map(|terms| terms.purge_after_idle),
        },
    })
}

/// What a policy's budgets count, as in [`Grant::budgeted`].
fn budgeted(limits: &Limits) -> Vec<Name> {
    let has_billing = limits.budgets.iter().any(|(tres, _)| tres.name == BILLING);
    let counted =
        limits.budgets.iter().map(|(tres, _)| tres).chain(limits.weighted().filter(|_| has_billing));
    let name = |tres: &Tres| match &*tres.name {
        "gpu" | PODS => None,
        BILLING => (!limits.has_weights()).then(|| CPU.into()),
        name if name == CPU || tres::is_in_bytes(name) => Some(name.into()),
        _ => Some(OTHER_GRES.into()),
    };
    counted.filter_map(name).collect()
}

/// Whether an edited booking keeps the grant that it has. Otherwise today's policies give it a new one.
pub fn keeps_grant(cluster: &Cluster, old: &GpuBooking, new: &GpuBooking, now: Time) -> bool {
    // Only the spec is taken from the edit, since a user could have written any grant on it.
    let edited = GpuBooking { spec: new.spec.clone(), ..old.clone() };
    old.spec == new.spec || only_shrinks(cluster, &old.into(), &(&edited).into(), now)
}

/// Whether an edit asks for no time and no amount that the booking does not have.
fn only_shrinks(cluster: &Cluster, old: &GpuReservation, new: &GpuReservation, now: Time) -> bool {
    let (Ok(before), Ok(after)) = (Reservation::parse(old, now), Reservation::parse(new, now)) else {
        return false;
    };
    let rest = |object: &GpuReservation| (object.spec.partition.clone(), object.spec.features.clone());
    let (had, has) = (before.demand.tres(), after.demand.tres());
    let is_no_more = before.demand == after.demand
        || (before.demand.field() == after.demand.field()
            && after.demand.node_count <= before.demand.node_count
            && had.len() == has.len()
            && had.iter().zip(has).all(|(had, has)| had.0 == has.0 && has.1 <= had.1));
    rest(old) == rest(new) && is_no_more && takes_no_more_time(cluster, &after, now)
}

/// The schedule that a search would give it, and the booking that it has now.
fn schedule_of<'a>(
    cluster: &'a Cluster,
    reservation: &Reservation,
    now: Time,
) -> (Arc<Schedule>, Option<&'a Assignment>) {
    let old = cluster.reservation(&reservation.name).filter(|old| old.reservation.uid == reservation.uid);
    let previous = old.and_then(|old| old.assignment.as_deref());
    (Search::new(cluster, reservation, previous, now).schedule, previous)
}

fn takes_no_more_time(cluster: &Cluster, reservation: &Reservation, now: Time) -> bool {
    let (schedule, previous) = schedule_of(cluster, reservation, now);
    previous.is_some_and(|previous| is_no_longer(&schedule, previous, now))
}

/// Whether a booking holds nothing, from now on, that the `previous` one did not. Such an edit is always allowed.
fn is_no_larger(cluster: &Cluster, booked: AssignedBooking, previous: &Assignment, now: Time) -> bool {
    let before = AssignedBooking { assignment: previous, ..booked }.full_rate(cluster, None);
    booked
        .full_rate(cluster, None)
        .iter()
        .all(|(tres, amount)| before.get(tres).is_some_and(|before| amount <= before))
        && is_no_longer(&booked.assignment.schedule, previous, now)
}

fn is_no_longer(schedule: &Schedule, previous: &Assignment, now: Time) -> bool {
    let is_covered = |own: Window| {
        let theirs = previous.schedule.windows(own.start.max(now)).next();
        theirs.is_some_and(|theirs| theirs.start <= own.start.max(now) && own.end <= theirs.end)
    };
    // A series that is too long to compare counts as longer.
    *schedule == *previous.schedule
        || (schedule.windows(now).nth(MAX_OCCURRENCES).is_none() && schedule.windows(now).all(is_covered))
}

/// Checks a booking that a search has found for `entry`, and returns what it costs of each budget.
pub fn check(
    cluster: &Cluster,
    usage: &Usage,
    entry: &ReservationInfo,
    assignment: &Assignment,
    now: Time,
) -> Result<Vec<String>, String> {
    let Some(grant) = entry.reservation.grant.as_deref() else { return Ok(Vec::new()) };
    let booked = AssignedBooking { entry, grant, assignment };
    let has_same_grant =
        cluster.reservation(booked.name()).is_some_and(|old| old.reservation.grant.as_deref() == Some(grant));
    if has_same_grant
        && entry.assignment.as_ref().is_some_and(|previous| is_no_larger(cluster, booked, previous, now))
    {
        return Ok(Vec::new());
    }
    let others: Vec<_> = AssignedBooking::all(cluster)
        .filter(|other| other.name() != booked.name() && !other.assignment.is_over(now))
        .collect();
    allowances(cluster, &grant.namespace).next().ok_or("no GresPolicy has bookings for its namespace")?;
    for (policy, allowance) in allowances(cluster, &grant.namespace) {
        let in_policy = |other: &&AssignedBooking| {
            let labels = cluster.namespaces.get(&other.grant.namespace);
            policy
                .pods
                .as_ref()
                .zip(labels)
                .is_some_and(|(rules, labels)| rules.selects_namespace(&other.grant.namespace, labels))
        };
        let rivals: Vec<_> = others.iter().filter(in_policy).copied().collect();
        check_amounts(cluster, allowance, booked, &rivals, now)
            .map_err(|cause| format!("GresPolicy {} {cause}", policy.name))?;
    }
    let mut costs = Vec::new();
    for policy in grant.charged_to.iter().filter_map(|name| cluster.policy(name)) {
        let Some(limits) = policy.limits().filter(|limits| !limits.budgets.is_empty()) else { continue };
        let (name, pool) = (&policy.name, limits.per.pool(&booked.account()));
        let policy_usage = usage
            .by_policy
            .get(name)
            .ok_or("the operator's leader has not read the ledger yet; try again")?;
        if let Some(trouble) = policy_usage.trouble_in(&pool) {
            return Err(format!("the usage of GresPolicy {name} is not known: {trouble}"));
        }
        if !is_finite(&assignment.schedule, now) {
            return Err(format!(
                "GresPolicy {name} has a budget, so a booking needs an end, and a series a repeatUntil within {MAX_OCCURRENCES} occurrences"
            ));
        }
        let shares_pool = |other: &&AssignedBooking| {
            other.is_charged_to(name) && pool.has(&other.grant.namespace, &other.grant.user)
        };
        let funding = Funding {
            cluster,
            limits,
            usage: policy_usage,
            booked,
            others: others.iter().filter(shares_pool).copied().collect(),
            now,
        };
        for budget in &limits.budgets {
            costs.extend(funding.check(name, &pool, budget)?);
        }
    }
    Ok(costs)
}

/// Checks what needs no search, so that no start is offered for a booking that would then be refused. An edit that
/// holds no more time than before passes.
pub fn check_times(cluster: &Cluster, reservation: &Reservation, now: Time) -> Result<(), String> {
    let Some(grant) = &reservation.grant else { return Ok(()) };
    if takes_no_more_time(cluster, reservation, now) {
        return Ok(());
    }
    let (schedule, _) = schedule_of(cluster, reservation, now);
    allowances(cluster, &grant.namespace).try_for_each(|(policy, allowance)| {
        check_schedule(allowance, &schedule, now)
            .map_err(|cause| format!("GresPolicy {} {cause}", policy.name))
    })
}

fn check_schedule(allowance: &Allowance, schedule: &Schedule, now: Time) -> Result<(), String> {
    if schedule.length > allowance.max_duration {
        let (most, asked) = (duration::show(allowance.max_duration), duration::show(schedule.length));
        return Err(format!("allows bookings of {most} (maxDuration), and this one lasts {asked}"));
    }
    let latest = now.saturating_add(allowance.max_ahead);
    match (allowance.max_ahead != NEVER)
        .then(|| schedule.windows(latest).find(|window| window.start > latest))
        .flatten()
    {
        Some(window) => Err(format!(
            "allows bookings that start within {} (maxAhead), and this one has a start at {}",
            duration::show(allowance.max_ahead),
            time::show(window.start)
        )),
        None => Ok(()),
    }
}

fn check_amounts(
    cluster: &Cluster,
    allowance: &Allowance,
    booked: AssignedBooking,
    rivals: &[AssignedBooking],
    now: Time,
) -> Result<(), String> {
    for (per, limits, whom, field) in [
        (Per::Namespace, &allowance.per_namespace, "a namespace", "maxTres"),
        (Per::User, &allowance.per_user, "a user", "maxTresPerUser"),
    ] {
        let pool = per.pool(&booked.account());
        let in_pool = rivals
            .iter()
            .filter(|other| !limits.is_empty() && pool.has(&other.grant.namespace, &other.grant.user));
        let all: Vec<_> = [&booked].into_iter().chain(in_pool).collect();
        let moments =
            Calendar::new(now).moments(&Vec::from_iter(all.iter().map(|one| &one.assignment.schedule)));
        for (tres, most) in limits {
            let amounts = Vec::from_iter(all.iter().map(|one| one.amount_of(cluster, tres)));
            for moment in
                moments.list.iter().filter(|moment| moment.active.iter().any(|&(index, _)| index == 0))
            {
                let total: i128 = moment.active.iter().map(|&(index, _)| amounts[index]).sum();
                if amounts[0] > 0 && total > (*most).into() {
                    let (most, total, at) =
                        (amount(tres, (*most).into()), amount(tres, total), time::show(moment.at.max(now)));
                    return Err(format!(
                        "lets {whom} book {most} {tres} at once ({field}), and with this booking it would be {total} at {at}"
                    ));
                }
            }
        }
    }
    Ok(())
}

struct Funding<'a> {
    cluster: &'a Cluster,
    limits: &'a Limits,
    usage: &'a PolicyUsage,
    booked: AssignedBooking<'a>,
    /// The other bookings of its pool.
    others: Vec<AssignedBooking<'a>>,
    now: Time,
}

impl Funding<'_> {
    /// The TRES-seconds that a booking will take of each period, by the period's start.
    fn needs(&self, booked: AssignedBooking, tres: &Tres) -> impl Iterator<Item = (Time, i128)> + use<> {
        let each_second = count_in(self.cluster, &booked.full_rate(self.cluster, Some(self.limits)), tres);
        let ahead = booked.seconds_ahead(&self.limits.periods, self.now, NEVER);
        ahead.into_iter().map(move |(start, seconds)| (start, each_second * i128::from(seconds)))
    }

    /// Checks that each period funds its part of one budget, and says what that costs.
    fn check(&self, policy: &str, pool: &PoolId, entry: &(Tres, i128)) -> Result<Option<String>, String> {
        let tres = &entry.0;
        let mut budget =
            Budget::new(self.cluster, self.limits, self.usage, self.booked.account(), entry, self.now);
        // The usage knows only two periods of the bookings, and has this one as it was before the edit.
        if let Some(sums) = self.usage.by_pool.get(pool) {
            budget.take(self.now, -sums.booked.get(self.cluster, tres));
            budget.take(self.usage.horizon.reset, -sums.booked_next.get(self.cluster, tres));
        }
        for (start, amount) in self.others.iter().flat_map(|&other| self.needs(other, tres)) {
            budget.take(start, amount);
        }
        let own: ByPeriod = self.needs(self.booked, tres).collect();
        if let Some(short) = budget.shortfall(&own) {
            let period = if short.start > self.now {
                format!(" in the period from {}", time::show(short.start))
            } else {
                String::new()
            };
            let [size, needs, left] =
                [short.size, short.needs, short.left].map(|seconds| minutes(tres, seconds));
            return Err(format!(
                "GresPolicy {policy} has a budget of {size} {tres}-minutes (grpTresMins); the booking needs {needs}{period} and {left} is left"
            ));
        }
        let least_left = budget.balances(&own).iter().map(|balance| balance.left - balance.needs).min();
        Ok(least_left.map(|left| {
            format!(
                "{COSTS}{} {tres}-minutes of GresPolicy {policy}, which leaves {}",
                minutes(tres, own.values().sum()),
                minutes(tres, left)
            )
        }))
    }
}
