//! One pod against the holds and the headroom of one node, for as long as the pod may stay.

use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::{self, gpu_count};
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::Pod;
use crate::model::policy::combined::Headroom;
use crate::model::reservation::Flag;
use crate::model::reservation::calendar::Moment;
use crate::model::resource_list::{MEMORY, PODS, ResourceList, Shortfall, is_extended};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::displaced::Owners;
use crate::scheduling::load::{EVICTION_MARGIN, HEAD_START, clamped, left, load};
use crate::scheduling::refusal::Refusal;

pub struct Check<'a> {
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    own: TimedPod<'a>,
    others: Vec<TimedPod<'a>>,
    now: Time,
}

impl<'a> Check<'a> {
    pub fn new(cluster: &'a Cluster, node_info: &'a NodeInfo, own: TimedPod<'a>, now: Time) -> Self {
        let others = cluster
            .timed_pods(node_info, now)
            .filter(|timed| !node_info.may_have(own.pod) || timed.pod.uid != own.pod.uid)
            .collect();
        let mut check = Self { cluster, node_info, own, others, now };
        // Too close to its end, an owner could no longer be sent away early for the next booking.
        if own.due != NEVER && !check.can_leave_by(own.due) {
            for timed in check.others.iter_mut().chain([&mut check.own]) {
                *timed = cluster.with_grace(*timed, now);
            }
        }
        check
    }

    /// Only these of the pod's amounts are judged.
    pub fn run(&self, amounts: &ResourceList) -> Result<(), Refusal> {
        self.within_own_hold(amounts)?;
        if self.node_info.holds().is_empty() {
            return self.leaves_headroom(amounts, self.others.iter(), &[]);
        }
        let moments = self.node_info.moments(self.now);
        if moments.list.first().is_none_or(|first| first.at > self.now) {
            self.leaves_headroom(amounts, self.others.iter(), &[])?;
        }
        let mut ahead = moments.list.iter().take_while(|moment| moment.at < self.own.until);
        ahead.try_for_each(|moment| self.at_moment(moment, amounts))
    }

    /// A hold's GRES are a cap for its owners. Its CPU and memory are only a floor.
    fn within_own_hold(&self, amounts: &ResourceList) -> Result<(), Refusal> {
        let own = self.own.member_of.and_then(|entry| self.node_info.hold(&entry.reservation.name));
        let Some(own @ Hold { reservation, amounts: held, .. }) =
            own.filter(|hold| !hold.reservation.has(Flag::Flex))
        else {
            return Ok(());
        };
        for (resource, needs) in amounts.iter().filter(|(resource, _)| cap(held, resource).is_some()) {
            let members = self.others.iter().filter(|timed| timed.is_in(&reservation.name));
            let left = left(held.get(resource), load(resource, members, &[]));
            if needs > left {
                let short = Shortfall { resource: resource.clone(), needs, left };
                return Err(Refusal::Full {
                    reservation: reservation.name.clone(),
                    held: held.get(resource),
                    short,
                });
            }
            self.within_total(own, resource, needs)?;
        }
        Ok(())
    }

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

    fn at_moment(&self, moment: &Moment, amounts: &ResourceList) -> Result<(), Refusal> {
        let at = moment.at.max(self.now);
        if self.own.as_of(at).is_borrower() && self.can_leave_by(at) {
            return Ok(());
        }
        let in_maintenance = self.own.member_of.is_some_and(|entry| entry.reservation.has(Flag::Maint));
        let binding = moment.active.iter().map(|&(index, start)| (&self.node_info.holds()[index], start));
        let binding: Vec<_> = binding
            .filter(|&(hold, start)| self.is_own(hold) || !(in_maintenance || self.passes(hold, start)))
            .collect();
        let holds: Vec<_> = binding.iter().map(|&(hold, _)| hold).collect();
        // A borrower that is here now will have been evicted by a later start, if it is in the way.
        let present = self
            .others
            .iter()
            .filter(|timed| timed.until > at && !(at > self.now && timed.as_of(at).is_borrower()));
        // GPUs first: they are what a user wants to hear about.
        for (resource, needs) in
            amounts.extended().chain(amounts.iter().filter(|(resource, _)| !is_extended(resource)))
        {
            let holders = binding.iter().filter(|(hold, _)| !self.is_own(hold) && hold.amounts.has(resource));
            let Some(&(hold, start)) =
                holders.max_by_key(|(hold, start)| (hold.reservation.has(Flag::Maint), *start))
            else {
                continue;
            };
            let capacity = i128::from(self.node_info.node.allocatable.get(resource));
            let (before, after) = (
                load(resource, present.clone(), &holds),
                load(resource, present.clone().chain([&self.own]), &holds),
            );
            let (reservation, maintenance) =
                (hold.reservation.name.clone(), hold.reservation.has(Flag::Maint));
            // Within a hold, as its owner or its borrower, a pod adds nothing. Only maintenance on top
            // of it can stop it then, or earlier pods that still occupy it.
            if after > capacity
                && (after > before || maintenance || self.intrudes(resource, present.clone(), &holds))
            {
                let from = Some(start).filter(|&start| start > self.now);
                let short =
                    Shortfall { resource: resource.clone(), needs, left: left(needs, after - capacity) };
                // Slots are short for a pod that wants the whole node, or where all of it is held.
                let short = (resource != PODS).then(|| (hold.amounts.get(resource), short));
                return Err(Refusal::Reserved { reservation, maintenance, from, short });
            }
        }
        self.leaves_headroom(amounts, present, &holds)
    }

    /// Whether the pod would really take from another hold than the one that it counts within, as
    /// pods that were there before still have part of that.
    fn intrudes<'s>(
        &'s self,
        resource: &str,
        present: impl Iterator<Item = &'s TimedPod<'s>> + Clone,
        holds: &[&Hold],
    ) -> bool {
        let is_owed = |hold: &&Hold| match self.own.member_of {
            Some(own) => own.reservation.may_start_occupied() && !hold.reservation.may_start_occupied(),
            None => hold.reservation.max_start_delay.is_none(),
        };
        let owed: Vec<_> = holds.iter().copied().filter(is_owed).collect();
        !owed.is_empty()
            && load(resource, present.chain([&self.own]), &owed)
                > self.node_info.node.allocatable.get(resource).into()
    }

    /// Pods without a GPU, together, stay out of the headroom. A hold on some of the node's GPUs
    /// stands in for those GPUs' part of it.
    fn leaves_headroom<'s>(
        &'s self,
        amounts: &ResourceList,
        present: impl Iterator<Item = &'s TimedPod<'s>> + Clone,
        holds: &[&Hold],
    ) -> Result<(), Refusal> {
        if !self.node_info.keeps_headroom_from(self.own.pod) {
            return Ok(());
        }
        let node = &self.node_info.node;
        let without_gpus = present.filter(|timed| gpu_count(&timed.pod.amounts) == 0);
        for Headroom { resource, amount, policy } in &self.node_info.effective.headroom {
            if resource == MEMORY
                && !self.own.pod.amounts.has(MEMORY)
                && self.own.member_of.is_none()
                && self.own.pod.node.is_none()
            {
                return Err(Refusal::NoMemoryRequest { policy: policy.clone() });
            }
            let stands_in = |hold: &&Hold| {
                let part = i128::from(*amount) * i128::from(gpu_count(&hold.amounts))
                    / i128::from(gpu_count(&node.installed).max(1));
                part.min(hold.amounts.get(resource).into())
            };
            let kept = i128::from(*amount) - holds.iter().map(stands_in).sum::<i128>().min((*amount).into());
            let (before, after) = (
                load(resource, without_gpus.clone(), holds),
                load(resource, without_gpus.clone().chain([&self.own]), holds),
            );
            // What is lent is still the GPUs' headroom.
            let bare = load(
                resource,
                without_gpus.clone().chain([&self.own]).filter(|timed| timed.member_of.is_none()),
                &[],
            ) + i128::from(*amount);
            let over = (after + kept).max(bare) - i128::from(node.allocatable.get(resource));
            if amounts.has(resource) && over > 0 && (after > before || self.own.member_of.is_none()) {
                let needs = self.own.pod.amounts.get(resource);
                let short = Shortfall { resource: resource.clone(), needs, left: left(needs, over) };
                return Err(Refusal::Headroom { policy: policy.clone(), kept: *amount, short });
            }
        }
        Ok(())
    }

    fn is_own(&self, hold: &Hold) -> bool {
        self.own.is_in(&hold.reservation.name)
    }

    /// Whether a hold that starts later lets the pod in although it will not be gone in time.
    fn passes(&self, hold: &Hold, start: Time) -> bool {
        let reservation = &hold.reservation;
        let early_enough =
            reservation.hold_before.is_some_and(|before| self.now.saturating_add(before) < start);
        (early_enough && self.own.until == NEVER)
            || (reservation.has(Flag::Preempt)
                && self.can_leave_by(start)
                && self.cluster.may_be_victim(&self.own.as_of(start)))
    }

    /// Whether an eviction could still remove the pod in time, and would not undo an earlier one.
    fn can_leave_by(&self, start: Time) -> bool {
        self.now + self.cluster.eviction_grace(self.own.pod) + EVICTION_MARGIN + HEAD_START < start
            && self.node_info.evicting_for < start
    }
}

/// Whether an outsider surely passes the [`Check`], as it does on most nodes.
pub fn cannot_matter(node_info: &NodeInfo, pod: &Pod) -> bool {
    !pod.traits.exclusive && !node_info.keeps_headroom_from(pod) && node_info.has_to_spare(&pod.amounts)
}

/// The most that owners may take of a resource where their reservation holds these amounts.
pub fn cap(held: &ResourceList, resource: &str) -> Option<i64> {
    (is_extended(resource) && (held.has(resource) || gpu::is_gpu(resource) && gpu_count(held) > 0))
        .then(|| held.get(resource))
}
