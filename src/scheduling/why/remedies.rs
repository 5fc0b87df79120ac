//! The changes to a pod with which it would start at once. Each is tried against the rules before it is advised.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{DAY, MINUTE, Seconds, Time};
use crate::quota::check::Pools;
use crate::quota::exceeded::{Exceeded, Kind};
use crate::scheduling::fit::placement::Placement;
use crate::scheduling::fit::{self, PreFilterState};
use crate::scheduling::refusal::Refusal;

/// A remedy is tried on so many of the nodes that have room.
const MAX_NODES: usize = 16;
/// No longer time limit than this is advised.
const LONGEST: Seconds = 366 * DAY;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Remedy {
    /// A time limit with which the pod is gone by `end`. It would then run `inside` this magnetic reservation, if
    /// any.
    GoneBy { end: Time, inside: Option<Name> },
    /// A time limit that its budget can fund.
    FundedFor(Seconds),
    /// To be preemptible, and if that is not enough, to have no longer a grace period than this.
    Borrow { grace: Option<Seconds> },
    /// To name this reservation.
    Join(Name),
}

/// The remedies for a refusal, each of which has been tried on some of the `usable` nodes.
pub fn of(
    cluster: &Cluster,
    pools: Pools,
    pod: &Arc<Pod>,
    refusal: &Refusal,
    usable: &[&NodeInfo],
    now: Time,
) -> Vec<Remedy> {
    let is_about_time =
        matches!(refusal, Refusal::Reserved { .. } | Refusal::Planned { .. } | Refusal::Limit(_));
    if !is_about_time || pod.gang.is_some() {
        return Vec::new();
    }
    let has_room = |node_info: &&&NodeInfo| fit::lacks(cluster, pod, node_info).is_none();
    let nodes: Vec<_> = usable.iter().filter(has_room).take(MAX_NODES).collect();
    let try_as = |change: &dyn Fn(&mut Pod)| -> Option<Placement> {
        let mut changed = Pod::clone(pod);
        change(&mut changed);
        let changed = Arc::new(changed);
        let pre_filter = PreFilterState::with(cluster, &changed, now, pools).ok()?;
        nodes.iter().find_map(|node_info| pre_filter.fit(node_info).ok())
    };
    let mut remedies = Vec::new();
    if let Some((limit, placement)) =
        longest_limit(pod.limit.min(LONGEST), |limit| try_as(&|pod| pod.limit = limit))
    {
        remedies.push(match refusal {
            Refusal::Limit(exceeded) if matches!(**exceeded, Exceeded::Amount { kind: Kind::Budget, .. }) => {
                Remedy::FundedFor(limit / MINUTE * MINUTE)
            }
            _ => Remedy::GoneBy { end: now + limit + pod.grace, inside: placement.inside },
        });
    }
    let Refusal::Reserved { reservation, .. } = refusal else { return remedies };
    let as_borrower = |grace: Seconds| {
        try_as(&|pod| {
            pod.traits.preemptible = true;
            pod.grace = grace;
        })
    };
    let delay = cluster.reservation(reservation).and_then(|entry| entry.reservation.max_start_delay);
    if as_borrower(pod.grace).is_some() {
        remedies.push(Remedy::Borrow { grace: None });
    } else if delay.is_some_and(|delay| as_borrower(delay).is_some()) {
        remedies.push(Remedy::Borrow { grace: delay });
    }
    if try_as(&|pod| pod.constraints_mut().reservation = Some(reservation.clone())).is_some() {
        remedies.push(Remedy::Join(reservation.clone()));
    }
    remedies
}

/// The longest time limit, from a minute up to just below `refused`, with which the pod starts.
fn longest_limit(
    mut refused: Seconds,
    starts: impl Fn(Seconds) -> Option<Placement>,
) -> Option<(Seconds, Placement)> {
    if refused <= MINUTE {
        return None;
    }
    let mut limit = MINUTE;
    let mut placement = starts(MINUTE)?;
    while limit + 1 < refused {
        let middle = limit + (refused - limit) / 2;
        match starts(middle) {
            Some(found) => {
                limit = middle;
                placement = found;
            }
            None => refused = middle,
        }
    }
    Some((limit, placement))
}
