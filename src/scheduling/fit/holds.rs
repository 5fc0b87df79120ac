//! Checks one pod against the holds and the headroom of one node, for as long as the pod may stay.

use super::headroom::leaves_headroom;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::{self, gpu_count};
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::Pod;
use crate::model::pod::tally::Tally;
use crate::model::reservation::calendar::Moment;
use crate::model::reservation::{Flag, Reservation};
use crate::model::resource_list::{PODS, ResourceList, Shortfall, is_extended};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::displaced::Owners;
use crate::scheduling::load::{ActiveHold, EVICTION_MARGIN, HEAD_START, active_holds, clamped, left, load};
use crate::scheduling::refusal::Refusal;

/// One check of a pod, `own`, against a node and the `others` on it.
pub struct Check<'a> {
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    own: TimedPod<'a>,
    others: Vec<TimedPod<'a>>,
    /// Whether the pod may take room that a later hold will need, where that hold lets it in.
    may_be_let_in: bool,
    now: Time,
}

impl<'a> Check<'a> {
    pub fn new(cluster: &'a Cluster, node_info: &'a NodeInfo, own: TimedPod<'a>, now: Time) -> Self {
        let others = cluster
            .timed_pods(node_info, now)
            .filter(|timed| !node_info.may_have(own.pod) || timed.pod.uid != own.pod.uid)
            .collect();
        let mut check = Self { cluster, node_info, own, others, may_be_let_in: true, now };
        // An owner that starts this close to its reservation's end could not be evicted early enough for the
        // next reservation. So count the owners as staying for their grace periods after the end.
        if own.due != NEVER && !check.can_leave_by(own.due) {
            for timed in check.others.iter_mut().chain([&mut check.own]) {
                *timed = cluster.with_grace(*timed, now);
            }
        }
        check
    }

    /// Whether a pod that has passed the check would be evicted for a later hold, or would keep it waiting.
    pub fn finds_it_in_the_way(mut self) -> bool {
        self.may_be_let_in = false;
        self.run(&self.own.pod.amounts).is_err()
    }

    /// Checks only the resources in `amounts`. For a resize, those are the ones that grow.
    pub fn run(&self, amounts: &ResourceList) -> Result<(), Refusal> {
        self.within_own_hold(amounts)?;
        if self.node_info.holds().is_empty() {
            return leaves_headroom(self.node_info, &self.own, amounts, self.others.iter(), &[]);
        }
        let moments = self.node_info.moments(self.now);
        if moments.list.first().is_none_or(|first| first.at > self.now) {
            leaves_headroom(self.node_info, &self.own, amounts, self.others.iter(), &[])?;
        }
        for moment in moments.list.iter().take_while(|moment| moment.at < self.own.until) {
            self.at_moment(moment, amounts)?;
        }
        Ok(())
    }

    /// Owners together may not use more GRES than their hold has, unless the reservation has `Flex`. The
    /// hold's CPU and memory are only a guarantee, and owners may use more, unless [`cap`] says otherwise.
    fn within_own_hold(&self, amounts: &ResourceList) -> Result<(), Refusal> {
        let own_hold = self.own.owner_of.and_then(|entry| self.node_info.hold(&entry.reservation.name));
        let Some(own_hold) = own_hold else { return Ok(()) };
        let Hold { reservation, amounts: held, .. } = own_hold;
        if reservation.has(Flag::Flex) {
            return Ok(());
        }
        for (resource, _) in amounts.iter() {
            if cap(reservation, held, resource).is_none() {
                continue;
            }
            let owners = self.others.iter().filter(|timed| timed.is_in(&reservation.name));
            let mut used = Tally::of(resource, owners.map(|timed| &**timed.pod));
            let left = left(held.get(resource), used.total);
            let needs = used.add(self.own.pod);
            if needs > left {
                let short = Shortfall { resource: resource.clone(), needs, left };
                return Err(Refusal::Full {
                    reservation: reservation.name.clone(),
                    held: held.get(resource),
                    short,
                });
            }
            self.within_total(own_hold, resource, needs)?;
        }
        Ok(())
    }

    /// Owners on all nodes together, displaced ones included, must stay within the assignment's total.
    fn within_total(&self, own: &Hold, resource: &Name, needs: i64) -> Result<(), Refusal> {
        let Some(owners) = Owners::of(self.cluster, own, self.now) else { return Ok(()) };
        let left = clamped(owners.left(resource, |timed| timed.pod.uid != self.own.pod.uid));
        if needs <= left {
            return Ok(());
        }
        Err(Refusal::Displaced {
            reservation: own.reservation.name.clone(),
            short: Shortfall { resource: resource.clone(), needs, left },
        })
    }

    /// Checks that the pod leaves other reservations their capacity, and GPU pods their headroom, at one
    /// moment.
    fn at_moment(&self, moment: &Moment, amounts: &ResourceList) -> Result<(), Refusal> {
        let at = moment.at.max(self.now);
        if self.may_be_let_in && self.own.as_of(at).is_borrower() && self.can_leave_by(at) {
            return Ok(());
        }
        let in_maintenance = self.own.owner_of.is_some_and(|entry| entry.reservation.has(Flag::Maint));
        let applies = |active: &ActiveHold| {
            self.is_own(active.hold) || (!in_maintenance && !self.is_let_in_before(active.hold, active.start))
        };
        let applying: Vec<_> = active_holds(self.node_info, moment).filter(applies).collect();
        let holds: Vec<_> = applying.iter().map(|active| active.hold).collect();
        // At a future moment borrowers do not count, since any that are in the way will have been evicted.
        let is_present =
            |timed: &&TimedPod| timed.until > at && !(at > self.now && timed.as_of(at).is_borrower());
        let present = self.others.iter().filter(is_present);
        // Extended resources go first, since a shortage of GPUs is what a user most wants to hear about.
        let ordinary = amounts.iter().filter(|(resource, _)| !is_extended(resource));
        for (resource, needs) in amounts.extended().chain(ordinary) {
            let Some(blamed) = self.hold_to_blame(&applying, resource) else { continue };
            let capacity = i128::from(self.node_info.node.allocatable.get(resource));
            let before = load(resource, present.clone(), &holds);
            let after = load(resource, present.clone().chain([&self.own]), &holds);
            let is_maintenance = blamed.hold.reservation.has(Flag::Maint);
            // A pod that fits within a hold, as its owner or its borrower, adds nothing to the load. It is
            // then refused only if maintenance overlaps that hold, or if earlier pods still occupy it.
            if after > capacity
                && (after > before || is_maintenance || self.intrudes(resource, present.clone(), &holds))
            {
                let short =
                    Shortfall { resource: resource.clone(), needs, left: left(needs, after - capacity) };
                return Err(self.reserved_by(blamed, short));
            }
        }
        leaves_headroom(self.node_info, &self.own, amounts, present, &holds)
    }

    /// Of the other reservations' holds that have this resource, the hold that a refusal names: maintenance if there is
    /// any, and otherwise the last to start.
    fn hold_to_blame<'h>(&self, applying: &[ActiveHold<'h>], resource: &str) -> Option<ActiveHold<'h>> {
        let holders =
            applying.iter().filter(|active| !self.is_own(active.hold) && active.hold.amounts.has(resource));
        holders.max_by_key(|active| (active.hold.reservation.has(Flag::Maint), active.start)).copied()
    }

    fn reserved_by(&self, ActiveHold { hold, start }: ActiveHold, short: Shortfall) -> Refusal {
        // Pod slots run short if the pod is exclusive or the whole node is held. A count of slots
        // would not explain that, so the refusal gives no amounts.
        let short =
            if short.resource == PODS { None } else { Some((hold.amounts.get(&short.resource), short)) };
        Refusal::Reserved {
            reservation: hold.reservation.name.clone(),
            maintenance: hold.reservation.has(Flag::Maint),
            from: (start > self.now).then_some(start),
            short,
        }
    }

    /// Whether the pod, although it counts within one hold, would in fact take capacity from another. That
    /// happens when pods that were there before still occupy part of the first hold.
    fn intrudes<'s>(
        &'s self,
        resource: &str,
        present: impl Iterator<Item = &'s TimedPod<'s>> + Clone,
        holds: &[&Hold],
    ) -> bool {
        let is_owed = |hold: &&Hold| match self.own.owner_of {
            Some(own) => own.reservation.may_start_occupied() && !hold.reservation.may_start_occupied(),
            None => hold.reservation.max_start_delay.is_none(),
        };
        let owed: Vec<_> = holds.iter().copied().filter(is_owed).collect();
        !owed.is_empty()
            && load(resource, present.chain([&self.own]), &owed)
                > self.node_info.node.allocatable.get(resource).into()
    }

    fn is_own(&self, hold: &Hold) -> bool {
        self.own.is_in(&hold.reservation.name)
    }

    /// Whether a hold that starts later lets the pod in although the pod will not be gone by then. It does if
    /// the pod has no end and the start is more than `holdBefore` away, or if the hold has `Preempt` and
    /// could evict the pod in time. Maintenance lets no such pod in, as it has `Preempt` only to clear the nodes.
    fn is_let_in_before(&self, hold: &Hold, start: Time) -> bool {
        if !self.may_be_let_in {
            return false;
        }
        let reservation = &hold.reservation;
        let early_enough =
            reservation.hold_before.is_some_and(|before| self.now.saturating_add(before) < start);
        let may_be_evicted =
            || self.can_leave_by(start) && self.cluster.may_be_victim(&self.own.as_of(start));
        if early_enough && self.own.until == NEVER {
            return !reservation.evicts_latecomers() || may_be_evicted();
        }
        reservation.has(Flag::Preempt) && !reservation.has(Flag::Maint) && may_be_evicted()
    }

    /// Whether the pod could still be evicted in time for `start`. The answer is also no once pods have been
    /// evicted from this node for that start, since a new pod would take the room that they left.
    fn can_leave_by(&self, start: Time) -> bool {
        let pod = self.own.pod;
        pod.evictable_from(self.now) + self.cluster.eviction_grace(pod) + EVICTION_MARGIN + HEAD_START < start
            && self.node_info.evicting_for < start
    }
}

/// A quick test: whether an outsider is sure to pass the [`Check`], as it is on most nodes.
pub fn cannot_matter(node_info: &NodeInfo, pod: &Pod) -> bool {
    !pod.traits.exclusive && !node_info.keeps_headroom_from(pod) && node_info.has_to_spare(&pod.amounts)
}

/// The most of a resource that owners may use on a node where their hold has the amounts `held`, or `None` if
/// there is no cap. A hold with GPUs caps every GPU resource, even one that it has none of. A GpuBooking also caps
/// whatever a budget counts, since its owners are not funded.
pub fn cap(reservation: &Reservation, held: &ResourceList, resource: &str) -> Option<i64> {
    let is_held =
        is_extended(resource) && (held.has(resource) || (gpu::is_gpu(resource) && gpu_count(held) > 0));
    let is_capped_by_grant = || reservation.grant.as_ref().is_some_and(|grant| grant.caps(resource));
    if is_held || is_capped_by_grant() { Some(held.get(resource)) } else { None }
}
