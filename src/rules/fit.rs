//! May this pod take this node now, and if not, why?
//!
//! The pod webhook, the extender and the binding guard all ask [`Applicant::fit`]. The answer
//! covers the pod's whole life: it is checked against every set of holds that will be active
//! together before it is gone.

use std::sync::Arc;

use super::amounts::is_extended;
use super::calendar::Moment;
use super::cluster::Entry;
use super::load::{EVICTION_MARGIN, Seat, left, load};
use super::node::gpu_count;
use super::pod::Pod;
use super::refusal::{Refusal, Shortfall};
use super::reservation::Flag;
use super::site::{Hold, Site, Tenancy};
use super::{Amounts, Cluster, gpu};
use crate::grammar::Name;
use crate::grammar::time::{NEVER, Time};

/// How a pod would run on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub inside: Option<Name>,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    /// It names no reservation, or one that has let it go. A magnetic one may still take it.
    Outsider,
    /// It runs only inside this reservation.
    Owner(&'a Entry),
    /// It runs inside this reservation or anywhere else.
    Flexible(&'a Entry),
}

/// A pod that has passed the checks that no node could change.
pub struct Applicant<'a> {
    cluster: &'a Cluster,
    pod: &'a Arc<Pod>,
    role: Role<'a>,
    now: Time,
}

impl<'a> Applicant<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Arc<Pod>, now: Time) -> Result<Self, Refusal> {
        // Admission adds the minimum. This catches a pod that got past it.
        for policy in cluster.policies_for(pod).filter(|policy| policy.created < pod.created) {
            for (tres, minimum) in &policy.minimum {
                let asked = cluster.catalog.count(&tres.name, &pod.amounts);
                if asked < *minimum {
                    let (policy, tres) = (policy.name.clone(), tres.clone());
                    return Err(Refusal::BelowMinimum { policy, tres, minimum: *minimum, asked });
                }
            }
        }
        Ok(Self { cluster, pod, role: role(cluster, pod, now)?, now })
    }

    pub fn pod(&self) -> &'a Arc<Pod> {
        self.pod
    }

    /// The only nodes that the pod could take, if its reservation limits it.
    pub fn confined_to(&self) -> Option<impl Iterator<Item = &'a Site> + use<'a>> {
        let Role::Owner(Entry { booking: Some(booking), .. }) = self.role else { return None };
        let cluster = self.cluster;
        Some(booking.shares.iter().filter_map(|share| cluster.site(&share.node)))
    }

    /// On a node with no hold, free room is the scheduler's business and is not checked.
    pub fn fit(&self, site: &Site) -> Result<Placement, Refusal> {
        if !self.pod.governed {
            return Ok(Placement::default());
        }
        let catalog = &self.cluster.catalog;
        if let Some(need) =
            self.pod.wishes().needs.iter().find(|need| !catalog.supplies(need, &self.pod.amounts, &site.node))
        {
            return Err(Refusal::Lacks(need.clone()));
        }
        match self.role {
            Role::Owner(entry) | Role::Flexible(entry) if site.hold(&entry.reservation.name).is_some() => {
                self.fit_as(site, Some(entry))
            }
            Role::Owner(entry) => Err(Refusal::Outside { reservation: entry.reservation.name.clone() }),
            _ if site.holds().is_empty() => Ok(Placement::default()),
            Role::Flexible(_) => self.fit_as(site, None),
            Role::Outsider => {
                let magnets = site.holds().iter().filter(|hold| self.is_attracted_by(hold));
                let mut entries = magnets.filter_map(|hold| self.cluster.reservation(&hold.reservation.name));
                entries
                    .find_map(|entry| self.fit_as(site, Some(entry)).ok())
                    .map_or_else(|| self.fit_as(site, None), Ok)
            }
        }
    }

    /// The same for a node that we may never have heard of.
    pub fn fit_named(&self, node: &str) -> Result<Placement, Refusal> {
        match self.cluster.site(node) {
            Some(site) => self.fit(site),
            None => self.fit(&Site::default()),
        }
    }

    /// Whether the scheduler could place the pod here now, as far as we can tell.
    pub fn could_start_on(&self, site: &Site) -> bool {
        site.lacks(self.pod).is_none()
            && self.pod.wishes().affinity.allows(&site.node)
            && self.fit(site).is_ok()
    }

    fn is_attracted_by(&self, hold: &Hold) -> bool {
        let reservation = &hold.reservation;
        let mut held = hold.amounts.extended().peekable();
        reservation.has(Flag::Magnetic)
            && (held.peek().is_none() || held.any(|(resource, _)| self.pod.amounts.has(resource)))
            && reservation.access.objection(self.pod).is_none()
            && hold.booking.schedule.current(self.now).is_some_and(|window| {
                window.is_open(self.now)
                    && (reservation.has(Flag::Flex) || self.pod.gone_by(self.now) <= window.released)
            })
    }

    fn fit_as(&self, site: &Site, member_of: Option<&'a Entry>) -> Result<Placement, Refusal> {
        let seat = Seat::new(self.pod, Tenancy::Claimed, member_of, self.now);
        Check::new(self.cluster, site, seat, self.now).holds(&self.pod.amounts)?;
        if let Some(resource) = site.lacks(self.pod) {
            let (needs, left) = (self.pod.amounts.get(resource), site.free_for(self.pod, resource));
            return Err(Refusal::NoRoom(Shortfall { resource: resource.clone(), needs, left }));
        }
        Ok(Placement { inside: member_of.map(|entry| entry.reservation.name.clone()) })
    }
}

/// Whether a pod that has a node may grow to these amounts.
pub fn resize(cluster: &Cluster, site: &Site, old: &Pod, new: &Arc<Pod>, now: Time) -> Result<(), Refusal> {
    let grown =
        new.amounts.iter().filter(|(resource, amount)| new.governed && *amount > old.amounts.get(resource));
    let grown = grown.map(|(resource, amount)| (resource.clone(), amount)).collect();
    Check::new(cluster, site, Seat::new(new, Tenancy::Claimed, cluster.membership(new), now), now)
        .holds(&grown)
}

fn role<'a>(cluster: &'a Cluster, pod: &Pod, now: Time) -> Result<Role<'a>, Refusal> {
    let Some(name) = pod.wishes().reservation.as_ref().filter(|_| pod.governed) else {
        return Ok(Role::Outsider);
    };
    let reservation = name.clone();
    let Some(entry) = cluster.reservation(name) else {
        return if pod.wishes().no_hold { Ok(Role::Outsider) } else { Err(Refusal::Deleted { reservation }) };
    };
    if let Some(objection) = entry.reservation.access.objection(pod) {
        return Err(Refusal::AccessDenied { reservation, objection });
    }
    match (entry.next_window(now), &entry.booking) {
        (None, _) if entry.reservation.lets_go() => Ok(Role::Outsider),
        (None, _) => Err(Refusal::Ended { reservation }),
        _ if entry.reservation.has(Flag::Flex) => Ok(Role::Flexible(entry)),
        (Some(_), None) => Err(Refusal::NotBooked { reservation }),
        (Some(window), Some(_)) if window.is_open(now) => Ok(Role::Owner(entry)),
        (Some(window), Some(_)) => Err(Refusal::NotStarted { reservation, start: window.start }),
    }
}

/// One pod against the holds of one node.
struct Check<'a> {
    cluster: &'a Cluster,
    site: &'a Site,
    own: Seat<'a>,
    others: Vec<Seat<'a>>,
    now: Time,
}

impl<'a> Check<'a> {
    fn new(cluster: &'a Cluster, site: &'a Site, own: Seat<'a>, now: Time) -> Self {
        let others = cluster.seats(site, now).filter(|seat| seat.pod.uid != own.pod.uid).collect();
        Self { cluster, site, own, others, now }
    }

    fn holds(&self, amounts: &Amounts) -> Result<(), Refusal> {
        self.within_own_hold(amounts)?;
        let moments = self.site.moments(self.now);
        let mut ahead = moments.list.iter().take_while(|moment| moment.at < self.own.until);
        ahead.try_for_each(|moment| self.at_moment(moment, amounts))
    }

    /// A hold's GRES are a cap for its owners. Its CPU and memory are only a floor.
    fn within_own_hold(&self, amounts: &Amounts) -> Result<(), Refusal> {
        let own = self.own.member_of.and_then(|entry| self.site.hold(&entry.reservation.name));
        let Some(Hold { reservation, amounts: held, .. }) =
            own.filter(|hold| !hold.reservation.has(Flag::Flex))
        else {
            return Ok(());
        };
        let is_capped = |resource: &str| {
            is_extended(resource) && (held.has(resource) || gpu::is_gpu(resource) && gpu_count(held) > 0)
        };
        for (resource, needs) in amounts.iter().filter(|(resource, _)| is_capped(resource)) {
            let members = self.others.iter().filter(|seat| seat.is_in(&reservation.name));
            let left = left(held.get(resource), load(resource, members, &[]));
            if needs > left {
                let short = Shortfall { resource: resource.clone(), needs, left };
                return Err(Refusal::Full {
                    reservation: reservation.name.clone(),
                    held: held.get(resource),
                    short,
                });
            }
        }
        Ok(())
    }

    fn at_moment(&self, moment: &Moment, amounts: &Amounts) -> Result<(), Refusal> {
        let at = moment.at.max(self.now);
        if self.own.is_borrower() && self.can_leave_by(at) {
            return Ok(());
        }
        let in_maintenance = self.own.member_of.is_some_and(|entry| entry.reservation.has(Flag::Maint));
        let binding = moment.active.iter().map(|&(index, start)| (&self.site.holds()[index], start));
        let binding: Vec<_> = binding
            .filter(|&(hold, start)| self.is_own(hold) || !(in_maintenance || self.passes(hold, start)))
            .collect();
        let holds: Vec<_> = binding.iter().map(|&(hold, _)| hold).collect();
        // A borrower that is here now will have been evicted by a later start, if it is in the way.
        let present =
            self.others.iter().filter(|seat| seat.until > at && !(at > self.now && seat.is_borrower()));
        // GPUs first: they are what a user wants to hear about.
        let resources =
            amounts.extended().chain(amounts.iter().filter(|(resource, _)| !is_extended(resource)));
        for (resource, needs) in resources {
            let holders = binding.iter().filter(|(hold, _)| !self.is_own(hold) && hold.amounts.has(resource));
            let Some(&(hold, start)) =
                holders.max_by_key(|(hold, start)| (hold.reservation.has(Flag::Maint), *start))
            else {
                continue;
            };
            let capacity = self.site.node.allocatable.get(resource);
            let (before, after) = (
                load(resource, present.clone(), &holds),
                load(resource, present.clone().chain([&self.own]), &holds),
            );
            let maintenance = hold.reservation.has(Flag::Maint);
            // An owner within its hold adds nothing, so only maintenance on top of it can stop it.
            if after > i128::from(capacity) && (after > before || maintenance) {
                let left = left(needs, after - i128::from(capacity));
                return Err(Refusal::Reserved {
                    reservation: hold.reservation.name.clone(),
                    maintenance,
                    from: Some(start).filter(|&start| start > self.now),
                    held: hold.amounts.get(resource),
                    short: Shortfall { resource: resource.clone(), needs, left },
                });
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
            || (reservation.has(Flag::Preempt) && self.own.is_ordinary() && self.can_leave_by(start))
    }

    /// Whether an eviction could still remove the pod in time, and would not undo an earlier one.
    fn can_leave_by(&self, start: Time) -> bool {
        self.now + self.cluster.eviction_grace(self.own.pod) + EVICTION_MARGIN < start
            && self.site.clearing_for < start
    }
}
