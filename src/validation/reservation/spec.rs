//! Refuses a spec that is wrong whatever the cluster has free.

use crate::model::cluster::Cluster;
use crate::model::reservation::Reservation;
use crate::parse::time::{self, Time};
use crate::parse::{At, Invalid, listed, quoted};

/// Refuses a reservation that names a TRES, a level or a partition which does not exist.
pub fn check_reservation_names(cluster: &Cluster, reservation: &Reservation) -> Result<(), Invalid> {
    let demand = &reservation.demand;
    for (tres, _) in demand.tres() {
        cluster.catalog.check_consumable(tres).at(demand.field())?;
    }
    // A reservation keeps its assignment after the policy that has its level or is its partition is deleted, and must
    // stay editable. So what is unchanged is not checked.
    let old = cluster.reservation(&reservation.name).map(|old| &old.reservation.demand);
    if let Some(locality) = &demand.locality
        && old.is_none_or(|old| old.locality != demand.locality)
    {
        cluster.level_of(locality).at(if locality.within.is_some() {
            "spec.topology"
        } else {
            "spec.segment"
        })?;
    }
    let is_unchanged = old.is_some_and(|old| old.partition == demand.partition);
    if let Some(name) = &demand.partition
        && !is_unchanged
        && cluster.policy(name).is_none()
    {
        let known = listed(cluster.policies().map(|policy| &policy.name));
        let cause = format!("there is no GresPolicy {}; there are: {known}", quoted(name));
        return Err(Invalid::new("spec.partition", cause));
    }
    Ok(())
}

/// Refuses an edit that moves the `start` of an active reservation, or that puts its end at or before that start.
pub(super) fn check_edit_while_active(reservation: &Reservation, start: Time) -> Result<(), Invalid> {
    if reservation.timing.start.is_some_and(|new| new != start) {
        let cause = format!("cannot change while the reservation is active; it is {}", time::show(start));
        return Err(Invalid::new("spec.startTime", cause));
    }
    if reservation.timing.schedule(start).length == 0 {
        return Err(Invalid::new("spec.endTime", format!("is not after the start, {}", time::show(start))));
    }
    Ok(())
}
