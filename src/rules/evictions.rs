//! Foresees who must leave a node, and when.
//!
//! The plan is worked out afresh from the present state, so an operator that was down simply
//! finds some of it overdue.

use std::fmt;
use std::sync::Arc;

use super::calendar::Moment;
use super::load::{EVICTION_MARGIN, HEAD_START, Seat, left, load};
use super::node::Health;
use super::pod::Pod;
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use super::victims::{self, Shielded};
use super::{Amounts, Cluster};
use crate::grammar::Name;
use crate::grammar::time::{self, NEVER, Time};
use crate::grammar::tres::Tres;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The pod's reservation ends.
    End { reservation: Name, at: Time },
    /// A reservation needs what the pod holds.
    Start { reservation: Name, at: Time },
    /// An owner wants back what the pod borrowed.
    Recall { reservation: Name },
    /// The pod has no time limit, and its budget runs out.
    Budget { policy: Name, tres: Tres },
    /// A pod of higher priority needs its place.
    Priority { priority: i32 },
}

impl Cause {
    pub fn name(&self) -> &'static str {
        match self {
            Self::End { .. } => "end",
            Self::Start { .. } => "start",
            Self::Recall { .. } => "recall",
            Self::Budget { .. } => "budget",
            Self::Priority { .. } => "priority",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End { reservation, at } => {
                write!(f, "its time in reservation {reservation} ends at {}", time::show(*at))
            }
            Self::Start { reservation, at } => {
                write!(f, "reservation {reservation} needs its resources from {}", time::show(*at))
            }
            Self::Recall { reservation } => {
                write!(f, "an owner of reservation {reservation} needs what it borrowed")
            }
            Self::Budget { policy, tres } => {
                write!(f, "it has no time limit, and the {tres} budget of GresPolicy {policy} runs out")
            }
            Self::Priority { priority } => write!(f, "a pod of priority {priority} needs its place"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    /// When to ask the Eviction API.
    pub at: Time,
    /// When a disruption budget stops mattering.
    pub deadline: Time,
}

pub fn foresee(cluster: &Cluster, site: &Site, now: Time, shielded: &Shielded) -> Vec<Eviction> {
    let is_crowded = !site.holds().is_empty() && !site.has_room_for_all();
    if !is_crowded && !site.has_members() {
        return Vec::new();
    }
    let stays = |seat: &Seat| seat.tenancy == Tenancy::Bound && seat.pod.leaving_by.is_none();
    let mut seats: Vec<_> =
        cluster.seats(site, now).filter(stays).map(|seat| cluster.with_grace(seat, now)).collect();
    let mut plan = Vec::new();
    if is_crowded && site.node.health != Health::NotReady {
        for moment in &site.moments(now).list {
            let (victims, cause) = clear(cluster, site, &seats, moment, now, shielded);
            seats.retain(|seat| !victims.iter().any(|victim| victim.pod.uid == seat.pod.uid));
            plan.extend(victims.iter().zip(std::iter::repeat(cause).flatten()).map(|(seat, cause)| {
                let deadline = (moment.at - cluster.eviction_grace(seat.pod) - EVICTION_MARGIN).min(seat.due);
                let at = if deadline == seat.due { deadline } else { deadline - HEAD_START };
                Eviction { pod: seat.pod.clone(), cause, at, deadline }
            }));
        }
    }
    for seat in seats {
        let outlives = seat.due != NEVER && (seat.due <= now || seat.pod.gone_by(now) > seat.due);
        if let Some(entry) = seat.member_of.filter(|_| outlives) {
            let cause = Cause::End { reservation: entry.reservation.name.clone(), at: seat.due };
            plan.push(Eviction { pod: seat.pod.clone(), cause, at: seat.due, deadline: seat.due });
        }
    }
    plan
}

/// The pods that stand in the way of the holds of one moment, and may be evicted for them.
fn clear<'a>(
    cluster: &Cluster,
    site: &Site,
    seats: &[Seat<'a>],
    moment: &Moment,
    now: Time,
    shielded: &Shielded,
) -> (Vec<Seat<'a>>, Option<Cause>) {
    let at = moment.at.max(now);
    let holds: Vec<_> = moment.active.iter().map(|&(index, _)| &site.holds()[index]).collect();
    let present: Vec<_> = seats.iter().filter(|seat| seat.until > at).map(|seat| seat.as_of(at)).collect();
    let excess_without = |gone: &[Seat], holds: &[&Hold]| {
        excess(
            site,
            present.iter().filter(|seat| !gone.iter().any(|gone| gone.pod.uid == seat.pod.uid)),
            holds,
        )
    };
    let wanted = excess_without(&[], &holds);
    if wanted.is_empty() {
        return (Vec::new(), None);
    }
    let (preempting, patient): (Vec<&Hold>, Vec<&Hold>) =
        holds.iter().partition(|hold| hold.reservation.has(Flag::Preempt));
    let yields = |seat: &Seat| seat.is_borrower() || seat.due <= at;
    let yielding: Vec<_> = present.iter().copied().filter(yields).collect();
    let candidates: Vec<_> = present
        .iter()
        .copied()
        .filter(|seat| yields(seat) || (!preempting.is_empty() && cluster.may_be_victim(seat)))
        .collect();
    // What cannot be cleared is borne, and so is what only a patient hold is short of.
    let mut borne = excess_without(&candidates, &holds);
    borne.raise_to(&excess_without(&yielding, &patient));
    let victims = victims::choose(candidates, at, &wanted, shielded, |gone| {
        borne.covers(&excess_without(gone, &holds))
    });
    let blamed = moment
        .active
        .iter()
        .max_by_key(|&&(index, start)| (site.holds()[index].reservation.has(Flag::Preempt), start));
    let cause = blamed
        .map(|&(index, at)| Cause::Start { reservation: site.holds()[index].reservation.name.clone(), at });
    (victims.unwrap_or_default(), cause)
}

/// How far these pods and holds are over the node's capacity, in what the holds have.
pub fn excess<'a>(
    site: &Site,
    seats: impl Iterator<Item = &'a Seat<'a>> + Clone,
    holds: &[&Hold],
) -> Amounts {
    let held: Amounts = holds.iter().map(|hold| &hold.amounts).sum();
    let over = |(resource, _): (&Name, i64)| {
        let capacity = site.node.allocatable.get(resource);
        // A restarting device plugin reports no devices for a while. That is no reason to evict.
        let over = left(0, i128::from(capacity) - load(resource, seats.clone(), holds));
        (capacity > 0).then(|| (resource.clone(), over))
    };
    held.iter().filter_map(over).collect()
}
