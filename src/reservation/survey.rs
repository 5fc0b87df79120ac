//! What each eligible node has free throughout a schedule.

use std::collections::BTreeSet;

use super::search::Search;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::{Gpu, gpu_count};
use crate::model::node::Health;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::reservation::calendar::Calendar;
use crate::model::reservation::demand::{Amount, Hosts};
use crate::model::reservation::schedule::Window;
use crate::model::reservation::{Flag, Reservation};
use crate::model::resource_list::ResourceList;
use crate::parse::time::Time;
use crate::parse::tres::Tres;
use crate::scheduling::load::{left, load};

/// How many of the lowest priorities are tried one by one, before all pods are. Each try is a whole search.
const PRIORITY_LEVELS: usize = 8;

/// Which running pods a search may ignore when it counts free capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionLevel {
    None,
    /// Preemptible pods, which are evicted.
    Borrowers,
    /// Pods up to this priority that `Preempt` may evict.
    Victims(i32),
    /// Pods outside any reservation, which run on under `IgnoreJobs`.
    Ordinary,
    /// All governed pods and all holds. This is for maintenance, and for asking whether the nodes would be
    /// enough if they were empty.
    Everything,
}

impl PreemptionLevel {
    /// The most that a reservation's flags allow.
    pub fn most(reservation: &Reservation) -> Self {
        let by_flag = [
            (Flag::Maint, Self::Everything),
            (Flag::IgnoreJobs, Self::Ordinary),
            (Flag::Preempt, Self::Victims(i32::MAX)),
        ];
        by_flag
            .into_iter()
            .find(|(flag, _)| reservation.has(*flag))
            .map_or(Self::Borrowers, |(_, level)| level)
    }

    /// The levels to try, from the gentlest to [`Self::most`]. Pods of low priority are ignored before those
    /// of high priority.
    pub fn levels(search: &Search) -> Vec<Self> {
        let most = Self::most(search.reservation);
        let mut levels = vec![Self::None, Self::Borrowers];
        if matches!(most, Self::Victims(_)) {
            let pods = suitable(search)
                .into_iter()
                .flat_map(NodeInfo::pods)
                .filter(|pod_info| pod_info.pod.governed);
            let priorities: BTreeSet<_> = pods.map(|pod_info| pod_info.pod.priority).collect();
            levels.extend(
                priorities
                    .iter()
                    .take(priorities.len().saturating_sub(1).min(PRIORITY_LEVELS))
                    .map(|&priority| Self::Victims(priority)),
            );
        }
        levels.push(most);
        levels.dedup();
        levels
    }

    pub fn overlooks(self, cluster: &Cluster, timed: &TimedPod, now: Time) -> bool {
        match self {
            Self::None => false,
            Self::Borrowers | Self::Victims(_) if cluster.lingers(timed.pod, now) => false,
            Self::Borrowers => timed.is_borrower(),
            Self::Victims(most) => {
                timed.is_borrower() || (timed.pod.priority <= most && cluster.may_be_victim(timed))
            }
            Self::Ordinary => timed.is_ordinary(),
            Self::Everything => timed.pod.governed,
        }
    }
}

/// A node that a search may choose, and what it has to offer.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub node_info: &'a NodeInfo,
    /// What ungoverned pods leave of the node.
    pub usable: ResourceList,
    /// What is free throughout the schedule, ignoring the pods that the preemption level allows.
    pub free: ResourceList,
    /// What is free without disturbing any pod. Under `Preempt`, what preemptible pods use counts as idle
    /// too.
    pub idle: ResourceList,
    pub preferred: Option<&'a NodeAllocation>,
    /// How many GPUs the reservation's owners use here. An owner without a GPU counts as one.
    pub own_use: i64,
}

/// The nodes that the search may choose from.
fn eligible<'a>(search: &Search<'a>) -> Vec<&'a NodeInfo> {
    let is_eligible = |node_info: &&NodeInfo| {
        let node = &node_info.node;
        let is_kept = search.preferred_are_ours && allocation_on(search.preferred, node_info).is_some();
        let is_healthy = node.health == Health::Up || search.reservation.has(Flag::Maint) || is_kept;
        is_healthy
            && node.health != Health::Absent
            && search.cluster.may_book(search.demand, node)
            && (search.allows)(node)
    };
    match &search.demand.hosts {
        Hosts::Named(names) => {
            names.iter().filter_map(|name| search.cluster.node_info(name)).filter(is_eligible).collect()
        }
        Hosts::Any | Hosts::All => search.cluster.node_infos().filter(is_eligible).collect(),
    }
}

/// The eligible nodes that have the kind of thing that is wanted.
pub fn suitable<'a>(search: &Search<'a>) -> Vec<&'a NodeInfo> {
    let (catalog, wanted) = (&search.cluster.catalog, search.demand.tres());
    let (gpus, others) = wanted.split_at(wanted.partition_point(|(tres, _)| tres.is_gpu()));
    let mut node_infos = eligible(search);
    node_infos.retain(|node_info| {
        let is_there =
            |resource: &str| node_info.lasting(resource) > 0 || search.reservation.has(Flag::Maint);
        let has = |(tres, _): &(Tres, i64)| {
            catalog.offers(tres, &node_info.node).iter().any(|offer| is_there(&offer.resource))
        };
        // Where we choose whole nodes, one whose GPUs are all broken is no choice.
        let is_broken = wanted.is_empty()
            && !search.demand.takes_every_node()
            && !node_info.node.gpus.is_empty()
            && !node_info.node.gpus.iter().any(|gpu| is_there(&gpu.resource));
        others.iter().all(has) && (gpus.is_empty() || gpus.iter().any(has)) && !is_broken
    });
    node_infos
}

pub fn candidates<'a>(
    search: &Search<'a>,
    level: PreemptionLevel,
    calendar: &mut Calendar,
) -> Vec<Candidate<'a>> {
    suitable(search).into_iter().map(|node_info| survey(search, node_info, level, calendar)).collect()
}

fn allocation_on<'a>(allocations: &'a [NodeAllocation], node_info: &NodeInfo) -> Option<&'a NodeAllocation> {
    allocations
        .binary_search_by(|allocation| allocation.node.cmp(&node_info.node.name))
        .ok()
        .map(|at| &allocations[at])
}

/// Adds to `amounts` the GPUs that the node has only just lost and may get back. They count only on a node
/// that the booking already has.
fn bookable(search: &Search, node_info: &NodeInfo, mut amounts: ResourceList) -> ResourceList {
    if allocation_on(search.preferred, node_info).is_some() {
        for gpu in &node_info.node.gpus {
            let away = node_info.lasting(&gpu.resource) - node_info.node.allocatable.get(&gpu.resource);
            amounts.add_one(&gpu.resource, away);
        }
    }
    amounts
}

/// Works out what one node has free throughout the search's schedule, at one preemption level.
pub fn survey<'a>(
    search: &Search<'a>,
    node_info: &'a NodeInfo,
    level: PreemptionLevel,
    calendar: &mut Calendar,
) -> Candidate<'a> {
    let name = &search.reservation.name;
    let (own, timed_pods): (Vec<_>, Vec<_>) =
        search.cluster.timed_pods(node_info, search.now).partition(|timed| timed.is_in(name));
    let start = search.schedule.start.max(search.now);
    let timed_pods: Vec<_> = timed_pods.into_iter().map(|timed| timed.as_of(start)).collect();
    let holds: Vec<_> = node_info.holds().iter().filter(|hold| hold.reservation.name != *name).collect();
    let mut free_with = |level: PreemptionLevel| {
        let timed_pods: Vec<_> = timed_pods
            .iter()
            .filter(|timed| !level.overlooks(search.cluster, timed, search.now))
            .copied()
            .collect();
        let holds = if level == PreemptionLevel::Everything { &[] } else { &holds[..] };
        let mut free = free_throughout(search, node_info, &timed_pods, holds, calendar);
        free.subtract(
            &allocation_on(search.fixed, node_info)
                .map(|allocation| allocation.amounts.clone())
                .unwrap_or_default(),
        );
        free
    };
    let mut idle = free_with(if matches!(level, PreemptionLevel::Victims(_)) {
        PreemptionLevel::Borrowers
    } else {
        PreemptionLevel::None
    });
    let overlooks_any = level == PreemptionLevel::Everything
        || timed_pods.iter().any(|timed| level.overlooks(search.cluster, timed, search.now));
    let mut free = if overlooks_any { free_with(level) } else { idle.clone() };
    // Do not book a whole node while its GPUs are briefly missing, since the allocation would leave them out.
    let is_away =
        |gpu: &Gpu| !node_info.node.allocatable.has(&gpu.resource) && node_info.lasting(&gpu.resource) > 0;
    if search.demand.amount == Amount::WholeNodes
        && !search.reservation.has(Flag::Maint)
        && allocation_on(search.preferred, node_info).is_none()
        && node_info.node.gpus.iter().any(is_away)
    {
        (free, idle) = Default::default();
    }
    let preferred = allocation_on(search.preferred, node_info);
    if search.preferred_are_ours
        && let Some(allocation) = preferred
    {
        let there = allocation
            .amounts
            .iter()
            .map(|(resource, amount)| (resource.clone(), amount.min(node_info.lasting(resource))));
        let there = there.collect();
        free.raise_to(&there);
        idle.raise_to(&there);
    }
    let own_use =
        own.iter().fold(0i64, |sum, timed| sum.saturating_add(gpu_count(&timed.pod.amounts).max(1)));
    Candidate {
        node_info,
        usable: bookable(search, node_info, node_info.usable()),
        free,
        idle,
        preferred,
        own_use,
    }
}

/// The least that these pods and holds leave of the node at any instant of the search's schedule.
fn free_throughout(
    search: &Search,
    node_info: &NodeInfo,
    timed_pods: &[TimedPod],
    holds: &[&Hold],
    calendar: &mut Calendar,
) -> ResourceList {
    let whole = bookable(search, node_info, node_info.node.allocatable.clone());
    let mut free = whole.clone();
    let mut take = |at: Time, active: &[&Hold]| {
        let present = timed_pods.iter().filter(|timed| timed.until > at);
        if !active.is_empty() || present.clone().next().is_some() {
            for (resource, capacity) in whole.iter() {
                free.set(
                    resource,
                    free.get(resource).min(left(capacity, load(resource, present.clone(), active))),
                );
            }
        }
    };
    let mut holds = holds.to_vec();
    if !search.avoids_maintenance && holds.iter().any(|hold| hold.reservation.has(Flag::Maint)) {
        if let Some(first) = search.schedule.current(search.now) {
            let start = first.start.max(search.now);
            take(start, &holds.iter().copied().filter(|hold| hold.is_open(start)).collect::<Vec<_>>());
        }
        holds.retain(|hold| !hold.reservation.has(Flag::Maint));
    }
    let schedules = holds.iter().map(|hold| &hold.assignment.schedule);
    if search.schedule.repeats() {
        for moment in &calendar.moments(&schedules.chain([&search.schedule]).collect::<Vec<_>>()).list {
            if let Some((_, others)) =
                moment.active.split_last().filter(|((index, _), _)| *index == holds.len())
            {
                take(moment.at, &others.iter().map(|&(index, _)| holds[index]).collect::<Vec<_>>());
            }
        }
    } else if let Some(window) = search.schedule.windows(search.now).next() {
        take(window.start.max(search.now), &[]);
        for moment in calendar.during(&schedules.collect::<Vec<_>>(), window).list {
            take(moment.at, &moment.active.iter().map(|&(index, _)| holds[index]).collect::<Vec<_>>());
        }
    }
    free
}

/// Whether the search's preferred allocations fit beside the bookings that their nodes have now.
pub fn no_other_booking_has(search: &Search) -> bool {
    let mut calendar = Calendar::new(search.now);
    let is_left = |allocation: &NodeAllocation| {
        let Some(node_info) = search.cluster.node_info(&allocation.node) else { return true };
        let holds: Vec<_> =
            node_info.holds().iter().filter(|hold| !hold.reservation.has(Flag::Maint)).collect();
        let free = free_throughout(search, node_info, &[], &holds, &mut calendar);
        // Capacity that the node itself has lost is ignored here, since `repair` deals with it.
        let mut wanted = allocation.amounts.iter();
        wanted.all(|(resource, amount)| amount.min(node_info.lasting(resource)) <= free.get(resource))
    };
    search.reservation.has(Flag::Maint) || search.preferred.iter().all(is_left)
}

/// A quick test of whether enough GPUs are free at the very start. If it says no, a full search would fail
/// too.
pub fn may_suffice(search: &Search, node_infos: &[&NodeInfo], level: PreemptionLevel) -> bool {
    let Some(Window { start, .. }) = search.schedule.current(search.now) else { return false };
    let asked = search
        .demand
        .tres()
        .iter()
        .filter(|(tres, _)| tres.is_gpu())
        .fold(0i64, |sum, (_, count)| sum.saturating_add(*count));
    let nodes = if matches!(search.demand.amount, Amount::PerNode(_)) {
        search.demand.node_count.unwrap_or(1)
    } else {
        1
    };
    let free = |node_info: &&NodeInfo| {
        let holds: Vec<_> = node_info
            .holds()
            .iter()
            .filter(|hold| {
                level != PreemptionLevel::Everything
                    && hold.reservation.name != search.reservation.name
                    && hold.is_open(start)
            })
            .collect();
        let timed_pods = search.cluster.timed_pods(node_info, search.now);
        let timed_pods: Vec<_> = timed_pods
            .filter(|timed| {
                timed.until > start
                    && !level.overlooks(search.cluster, &timed.as_of(start), search.now)
                    && !timed.is_in(&search.reservation.name)
            })
            .collect();
        let free = |gpu: &Gpu| {
            left(node_info.lasting(&gpu.resource), load(&gpu.resource, timed_pods.iter(), &holds))
        };
        node_info.node.gpus.iter().map(|gpu| i128::from(free(gpu))).sum::<i128>()
    };
    node_infos.iter().map(free).sum::<i128>() >= i128::from(asked) * nodes as i128
}

/// A node where the reservation's running pods would be in another booking's way, if they ran on
/// through the search's schedule.
pub fn owners_in_the_way<'a>(search: &Search<'a>) -> Option<&'a NodeInfo> {
    let (name, mut calendar) = (&search.reservation.name, Calendar::new(search.now));
    let is_blocked = |node_info: &&NodeInfo| {
        let (own, timed_pods): (Vec<_>, Vec<_>) =
            search.cluster.timed_pods(node_info, search.now).partition(|timed| timed.is_in(name));
        let stays_longer =
            |timed: &&TimedPod| timed.pod.gone_by(search.now) > timed.due && timed.due > search.now;
        let staying: ResourceList = own.iter().filter(stays_longer).map(|timed| &timed.pod.amounts).sum();
        let timed_pods: Vec<_> =
            timed_pods.into_iter().filter(|timed| timed.owner_of.is_some() || !timed.pod.governed).collect();
        let is_other = |hold: &&Hold| hold.reservation.name != *name && !hold.reservation.has(Flag::Maint);
        let holds: Vec<_> = node_info.holds().iter().filter(is_other).collect();
        !staying.is_empty()
            && !holds.is_empty()
            && !free_throughout(search, node_info, &timed_pods, &holds, &mut calendar).covers(&staying)
    };
    search.cluster.held_nodes().find(is_blocked)
}
