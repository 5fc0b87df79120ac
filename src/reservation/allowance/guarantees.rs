//! Whether a GpuBooking fits in its team's guarantee, and in what nobody is guaranteed.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::teams::stake::Stake;
use crate::parse::time::Time;
use crate::quota::booked::AssignedBooking;
use crate::quota::guarantee::forecast::{Forecast, OCCURRENCES};
use crate::reservation::objection::Objection;
use crate::scheduling::evictions::{self, Cause};
use crate::scheduling::victims::PdbProtected;

pub(super) fn check(cluster: &Cluster, booking: AssignedBooking, now: Time) -> Result<(), Objection> {
    let verdict = check_without(cluster, booking, &[], now);
    if verdict.is_ok() || !booking.entry.reservation.has(Flag::Preempt) {
        return verdict;
    }
    check_without(cluster, booking, &firm_victims(cluster, booking, now), now)
}

/// Checks each occurrence, as if the `victims` had gone.
fn check_without(
    cluster: &Cluster,
    booking: AssignedBooking,
    victims: &[Arc<Pod>],
    now: Time,
) -> Result<(), Objection> {
    for stake in cluster.stakes_of_booking(&booking.grant.namespace, booking.assignment) {
        for window in booking.assignment.schedule.windows(now).take(OCCURRENCES) {
            let start = window.start.max(now);
            // Another booking may begin in the second in which this one is released.
            let stay = window.released - start - 1;
            let left_at = |horizon| {
                let forecast = Forecast::new(cluster, &stake, horizon, now).for_booking(booking.name());
                forecast.without(victims).least(start, stay)
            };
            if let Some(left) = (0..stake.horizons).map(left_at).min()
                && left < stake.amount
            {
                return Err(refusal(cluster, &stake, start, left));
            }
        }
    }
    Ok(())
}

/// The pods that are not preemptible, and that the booking would evict.
fn firm_victims(cluster: &Cluster, booking: AssignedBooking, now: Time) -> Vec<Arc<Pod>> {
    let mut trial = cluster.clone();
    let assignment = Some(Arc::new(booking.assignment.clone()));
    trial.set_reservation(booking.name(), Some(ReservationInfo { assignment, ..booking.entry.clone() }), now);
    let mut victims = Vec::new();
    for node_info in trial.nodes_of(booking.assignment) {
        for eviction in evictions::foresee(&trial, node_info, now, &PdbProtected::new()) {
            if matches!(&eviction.cause, Cause::Start { reservation, .. } if reservation == booking.name())
                && !eviction.pod.traits.preemptible
            {
                victims.push(eviction.pod);
            }
        }
    }
    victims
}

fn refusal(cluster: &Cluster, stake: &Stake, at: Time, left: i64) -> Objection {
    Objection::Borrows {
        quota: cluster.teams.tree.teams[stake.team()].name().cloned(),
        tres: cluster.teams.name_for(stake.team(), stake.stock).clone(),
        needs: stake.amount,
        left: left.max(0),
        at,
    }
}
