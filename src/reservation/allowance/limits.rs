//! The limits in one policy's `bookings`: how long, how far ahead, and how much at once.
//!
//! Each error is the end of a sentence that the caller begins with "GresPolicy NAME".

use crate::model::cluster::Cluster;
use crate::model::policy::bookings::Allowance;
use crate::model::policy::pools::Per;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::schedule::Schedule;
use crate::model::tres_list::TresList;
use crate::parse::duration;
use crate::parse::time::{self, NEVER, Time};
use crate::parse::tres::Tres;
use crate::quota::booked::AssignedBooking;
use crate::quota::exceeded::amount;

/// Checks `maxDuration` and `maxAhead`.
pub(super) fn check_schedule(allowance: &Allowance, schedule: &Schedule, now: Time) -> Result<(), String> {
    if schedule.length > allowance.max_duration {
        let most = duration::show(allowance.max_duration);
        let asked = duration::show(schedule.length);
        return Err(format!("allows bookings of {most} (maxDuration), and this one lasts {asked}"));
    }
    if allowance.max_ahead == NEVER {
        return Ok(());
    }
    let latest = now.saturating_add(allowance.max_ahead);
    match schedule.windows(latest).find(|window| window.start > latest) {
        Some(window) => Err(format!(
            "allows bookings that start within {} (maxAhead), and this one has a start at {}",
            duration::show(allowance.max_ahead),
            time::show(window.start)
        )),
        None => Ok(()),
    }
}

/// Checks `maxTres` and `maxTresPerUser`. `others` are the other bookings in the policy's namespaces.
pub(super) fn check_amounts(
    cluster: &Cluster,
    allowance: &Allowance,
    booking: AssignedBooking,
    others: &[AssignedBooking],
    now: Time,
) -> Result<(), String> {
    for (per, limits, whom, field) in [
        (Per::Namespace, &allowance.per_namespace, "a namespace", "maxTres"),
        (Per::User, &allowance.per_user, "a user", "maxTresPerUser"),
    ] {
        if limits.is_empty() {
            continue;
        }
        let pool = per.pool(&booking.account());
        let in_pool = others.iter().filter(|other| pool.has(&other.grant.namespace, &other.grant.user));
        let mut bookings = vec![booking];
        bookings.extend(in_pool);
        if let Some(Excess { tres, limit, total, at }) = first_excess(cluster, limits, &bookings, now) {
            let most = amount(tres, limit.into());
            let total = amount(tres, total);
            let at = time::show(at);
            return Err(format!(
                "lets {whom} book {most} {tres} at once ({field}), and with this booking it would be {total} at {at}"
            ));
        }
    }
    Ok(())
}

/// A time at which a pool's bookings together hold more of a TRES than its limit.
struct Excess<'a> {
    tres: &'a Tres,
    limit: i64,
    total: i128,
    at: Time,
}

/// The first excess that the new booking adds to. The new booking is the first of `bookings`.
fn first_excess<'a>(
    cluster: &Cluster,
    limits: &'a TresList,
    bookings: &[AssignedBooking],
    now: Time,
) -> Option<Excess<'a>> {
    const NEW: usize = 0;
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
                return Some(Excess { tres, limit: *limit, total, at: moment.at.max(now) });
            }
        }
    }
    None
}
