//! The limits in one policy's `bookings`: how long, how far ahead, and how much at once.

use crate::model::cluster::Cluster;
use crate::model::policy::bookings::Allowance;
use crate::model::policy::pools::Per;
use crate::model::reservation::calendar::{Calendar, Moment};
use crate::model::reservation::schedule::Schedule;
use crate::model::tres_list::TresList;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::Tres;
use crate::quota::booked::AssignedBooking;
use crate::reservation::objection::Objection;
use crate::scheduling::load::clamped;

/// The index of the booking that is checked, among those of its pool.
const NEW: usize = 0;

/// Checks `maxDuration` and `maxAhead`.
pub(super) fn check_schedule(
    policy: &Name,
    allowance: &Allowance,
    schedule: &Schedule,
    now: Time,
) -> Result<(), Objection> {
    let policy = policy.clone();
    if schedule.length > allowance.max_duration {
        return Err(Objection::TooLong { policy, most: allowance.max_duration, asked: schedule.length });
    }
    if allowance.max_ahead == NEVER {
        return Ok(());
    }
    let latest = now.saturating_add(allowance.max_ahead);
    match schedule.windows(latest).find(|window| window.start > latest) {
        Some(window) => {
            Err(Objection::TooFarAhead { policy, most: allowance.max_ahead, start: window.start })
        }
        None => Ok(()),
    }
}

/// Checks `maxTres` and `maxTresPerUser`. `others` are the other bookings in the policy's namespaces.
pub(super) fn check_amounts(
    cluster: &Cluster,
    policy: &Name,
    allowance: &Allowance,
    booking: AssignedBooking,
    others: &[AssignedBooking],
    now: Time,
) -> Result<(), Objection> {
    for (per, limits) in [(Per::Namespace, &allowance.per_namespace), (Per::User, &allowance.per_user)] {
        if limits.is_empty() {
            continue;
        }
        let pool = per.pool(&booking.account());
        let in_pool = others.iter().filter(|other| pool.has(&other.grant.namespace, &other.grant.user));
        let mut bookings = vec![booking];
        bookings.extend(in_pool);
        if let Some(Excess { tres, most, total, at, frees_in }) =
            first_excess(cluster, limits, &bookings, now)
        {
            return Err(Objection::OverAllowance {
                policy: policy.clone(),
                per,
                tres,
                most,
                total,
                at,
                frees_in,
            });
        }
    }
    Ok(())
}

/// A time at which a pool's bookings together hold more of a TRES than its limit.
struct Excess {
    tres: Tres,
    most: i64,
    total: i64,
    at: Time,
    frees_in: Option<Seconds>,
}

/// The first excess that the new booking adds to.
fn first_excess(
    cluster: &Cluster,
    limits: &TresList,
    bookings: &[AssignedBooking],
    now: Time,
) -> Option<Excess> {
    let schedules: Vec<_> = bookings.iter().map(|booking| &booking.assignment.schedule).collect();
    let moments = Calendar::new(now).moments(&schedules);
    for (tres, limit) in limits {
        let amounts: Vec<_> = bookings.iter().map(|booking| booking.amount_of(cluster, tres)).collect();
        if amounts[NEW] <= 0 {
            continue;
        }
        for moment in &moments.list {
            if !moment.active.iter().any(|active| active.index == NEW) {
                continue;
            }
            let total: i128 = moment.active.iter().map(|active| amounts[active.index]).sum();
            if total > i128::from(*limit) {
                let fits_alone = amounts[NEW] <= i128::from(*limit);
                let frees_in = if fits_alone { until_another_ends(moment, bookings, now) } else { None };
                let at = moment.at.max(now);
                return Some(Excess {
                    tres: tres.clone(),
                    most: *limit,
                    total: clamped(total),
                    at,
                    frees_in,
                });
            }
        }
    }
    None
}

/// The time from the start of the new booking's occurrence until the first of the others that are active with it ends.
fn until_another_ends(moment: &Moment, bookings: &[AssignedBooking], now: Time) -> Option<Seconds> {
    let at = moment.at.max(now);
    let window_of = |index: usize| bookings[index].assignment.schedule.windows(at).next();
    let others = moment.active.iter().filter(|active| active.index != NEW);
    let first_end =
        others.filter_map(|active| window_of(active.index)).map(|window| window.released).min()?;
    if first_end == NEVER { None } else { Some(first_end - window_of(NEW)?.start.max(now)) }
}
