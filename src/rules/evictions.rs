//! Foresees who must leave a node, and when.
//!
//! The plan is worked out afresh from the present state, so an operator that was down simply
//! finds some of it overdue.

use std::fmt;
use std::sync::Arc;

use super::budget::spending;
use super::calendar::Moment;
use super::demand::Amount;
use super::displaced::Owners;
use super::load::{EVICTION_MARGIN, HEAD_START, Seat, clamped, load};
use super::node::Health;
use super::pod::Pod;
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use super::victims::{self, Shielded};
use super::{Amounts, Cluster};
use crate::grammar::Name;
use crate::grammar::time::{self, NEVER, Seconds, Time};
use crate::grammar::tres::Tres;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The pod's reservation ends.
    End { reservation: Name, at: Time },
    /// A reservation needs what the pod holds.
    Start { reservation: Name, at: Time },
    /// An owner wants back what the pod borrowed.
    Recall { reservation: Name },
    /// A node that was down is back, with the owners whose place the pod took.
    Surplus { reservation: Name },
    /// The pod has no time limit, and its budget runs out.
    Budget { policy: Name, tres: Tres },
    /// A pod of higher priority needs its place.
    Priority { priority: i32 },
    /// The same for a pod that no rule binds, whose own scheduler may not preempt an owner.
    System { priority: i32 },
}

impl Cause {
    /// Every word that [`Self::name`] gives.
    pub const NAMES: [&str; 6] = ["end", "start", "recall", "surplus", "budget", "priority"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::End { .. } => "end",
            Self::Start { .. } => "start",
            Self::Recall { .. } => "recall",
            Self::Surplus { .. } => "surplus",
            Self::Budget { .. } => "budget",
            Self::Priority { .. } | Self::System { .. } => "priority",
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
            Self::Surplus { reservation } => {
                write!(f, "a failed node is back with the pods of reservation {reservation} that it replaced")
            }
            Self::Budget { policy, tres } => {
                write!(f, "it has no time limit, and the {tres} budget of GresPolicy {policy} runs out")
            }
            Self::Priority { priority } | Self::System { priority } => {
                write!(f, "a pod of priority {priority} needs its place")
            }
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
    pub grace: Seconds,
}

impl Eviction {
    /// A kubelet stops a pod at its time limit with all of its own grace period, and then ignores a shorter one.
    /// So a pod that would overstay in that way is evicted just before its limit, and keeps the time between.
    pub fn new(cluster: &Cluster, pod: &Arc<Pod>, cause: Cause, at: Time, deadline: Time) -> Self {
        let grace = cluster.eviction_grace(pod);
        let before_limit = pod.started.unwrap_or(at).saturating_add(pod.limit).saturating_sub(HEAD_START);
        let early = if pod.grace > grace { at.saturating_sub(before_limit).max(0) } else { 0 };
        let deadline = if early > 0 { before_limit } else { deadline };
        Self { pod: pod.clone(), cause, at: at - early, deadline, grace: grace + early }
    }

    /// The grace period to give if it is carried out now. A late eviction loses what it was to be early by.
    pub fn grace_at(&self, cluster: &Cluster, now: Time) -> Seconds {
        (self.grace - (now - self.at).max(0)).clamp(cluster.eviction_grace(&self.pod), self.pod.grace)
    }
}

/// The grace period for a pod that someone is deleting with `asked`, if that would keep it past its place. It is
/// never less than an eviction could give.
pub fn shorter_grace(cluster: &Cluster, pod: &Pod, asked: Seconds, now: Time) -> Option<Seconds> {
    let site = cluster.site(pod.node.as_ref()?)?;
    let plan = foresee(cluster, site, now, &Shielded::new()).into_iter().chain(spending::foresee(cluster));
    // Nobody else should be evicted for a booking while this pod, which could have been, takes its time.
    let seat = cluster.seats(site, now).find(|seat| seat.pod.uid == pod.uid)?;
    let could_go_instead = |other: &Eviction| {
        matches!(other.cause, Cause::Start { .. })
            && other.pod.inside.is_none()
            && (seat.is_borrower() || (!other.pod.traits.preemptible && cluster.may_be_victim(&seat)))
    };
    let mut ends: Vec<_> = plan
        .filter(|eviction| eviction.pod.uid == pod.uid || could_go_instead(eviction))
        .map(|eviction| eviction.at.saturating_add(eviction.grace))
        .collect();
    if !site.holds().is_empty() {
        // Its place was given for no longer than its time limit and its own grace period.
        ends.push(pod.gone_by(now));
    }
    if pod.traits.preemptible && pod.inside.is_none() {
        // An owner may want back at any time what is lent.
        let lenders = site.holds().iter().filter(|hold| hold.reservation.max_start_delay.is_some());
        let opens =
            lenders.filter_map(|hold| hold.booking.schedule.current(now)).map(|window| window.start.max(now));
        ends.extend(opens.map(|start| start.saturating_add(pod.grace)));
    }
    let grace = (ends.into_iter().min()? - now).max(cluster.settings.max_grace);
    (grace < asked).then_some(grace)
}

pub fn foresee(cluster: &Cluster, site: &Site, now: Time, shielded: &Shielded) -> Vec<Eviction> {
    let is_crowded = !site.holds().is_empty() && !site.has_room_for_all();
    if !is_crowded && !site.has_members() {
        return Vec::new();
    }
    let stays = |seat: &Seat| {
        seat.tenancy == Tenancy::Bound && (seat.pod.leaving_by.is_none() || cluster.lingers(seat.pod, now))
    };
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
                Eviction::new(cluster, seat.pod, cause, at, deadline)
            }));
        }
    }
    for seat in seats.into_iter().filter(|seat| seat.pod.leaving_by.is_none()) {
        let outlives = seat.due != NEVER && (seat.due <= now || seat.pod.gone_by(now) > seat.due);
        if let Some(entry) = seat.member_of.filter(|_| outlives) {
            let cause = Cause::End { reservation: entry.reservation.name.clone(), at: seat.due };
            plan.push(Eviction::new(cluster, seat.pod, cause, seat.due, seat.due));
        }
    }
    for hold in site.holds() {
        let surplus =
            Owners::of(cluster, hold, now).map(|owners| owners.surplus(shielded)).unwrap_or_default();
        for Seat { pod, .. } in
            surplus.into_iter().filter(|seat| seat.pod.node.as_ref() == Some(&site.node.name))
        {
            let cause = Cause::Surplus { reservation: hold.reservation.name.clone() };
            plan.push(Eviction::new(cluster, pod, cause, now, now));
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
    let mut active: Vec<_> =
        moment.active.iter().map(|&(index, start)| (&site.holds()[index], start)).collect();
    // No owner of another reservation can start on a node that is wholly under maintenance.
    let is_maint = |hold: &Hold| hold.reservation.has(Flag::Maint);
    if active.iter().any(|(hold, _)| is_maint(hold) && hold.booking.demand.amount == Amount::WholeNodes) {
        active.retain(|(hold, _)| is_maint(hold));
    }
    // Nobody leaves for what no owner could use, as displaced ones still have it elsewhere.
    let usable = |hold: &Hold| match Owners::of(cluster, hold, now) {
        Some(owners) => Hold { amounts: owners.usable(site, at), ..hold.clone() },
        None => hold.clone(),
    };
    let holds: Vec<_> = active.iter().map(|(hold, _)| usable(hold)).collect();
    let holds = Vec::from_iter(&holds);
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
    let yields = |seat: &Seat| seat.pod.leaving_by.is_none() && (seat.is_borrower() || seat.due <= at);
    let yielding: Vec<_> = present.iter().copied().filter(yields).collect();
    let candidates: Vec<_> = present
        .iter()
        .copied()
        .filter(|seat| {
            yields(seat)
                || (!preempting.is_empty() && seat.pod.leaving_by.is_none() && cluster.may_be_victim(seat))
        })
        .collect();
    // What cannot be cleared is borne, and so is what only a patient hold is short of.
    let mut borne = excess_without(&candidates, &holds);
    borne.raise_to(&excess_without(&yielding, &patient));
    let victims = victims::choose(candidates, at, &wanted, shielded, |gone| {
        borne.covers(&excess_without(gone, &holds))
    });
    let victims = victims.unwrap_or_default();
    // The hold that starts last brings the need about, but only one with `Preempt` can put out an ordinary pod.
    let is_preemption = !victims.iter().all(yields);
    let blamed = active
        .iter()
        .max_by_key(|(hold, start)| (is_preemption && hold.reservation.has(Flag::Preempt), *start));
    let last_start = active.iter().map(|&(_, start)| start).max();
    let cause = blamed
        .zip(last_start)
        .map(|((hold, _), at)| Cause::Start { reservation: hold.reservation.name.clone(), at });
    (victims, cause)
}

/// How far these pods and holds are over the node's capacity, in what the holds have.
pub fn excess<'a>(
    site: &Site,
    seats: impl Iterator<Item = &'a Seat<'a>> + Clone,
    holds: &[&Hold],
) -> Amounts {
    let held: Amounts = holds.iter().map(|hold| &hold.amounts).sum();
    let over = |(resource, _): (&Name, i64)| {
        let capacity = site.lasting(resource);
        // Where a node has none of a device left, no eviction would give an owner one.
        let over = clamped(load(resource, seats.clone(), holds) - i128::from(capacity));
        (capacity > 0).then(|| (resource.clone(), over))
    };
    held.iter().filter_map(over).collect()
}
