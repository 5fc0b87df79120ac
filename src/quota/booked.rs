//! What a GpuBooking costs. It is charged as one pod would be that ran through each occurrence, and its owners are
//! not charged at all.

use std::collections::BTreeMap;

use super::rate::{self, Rate};
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::periods::Periods;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::model::reservation::grant::Grant;
use crate::model::reservation::schedule::{Schedule, Window};
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::Tres;

/// The most occurrences that a budget funds of one series.
pub const MAX_OCCURRENCES: usize = 1000;

/// A GpuBooking that has been given its nodes.
#[derive(Clone, Copy)]
pub struct AssignedBooking<'a> {
    pub entry: &'a ReservationInfo,
    pub grant: &'a Grant,
    pub assignment: &'a Assignment,
}

impl<'a> AssignedBooking<'a> {
    pub fn of(entry: &'a ReservationInfo) -> Option<Self> {
        Some(Self {
            entry,
            grant: entry.reservation.grant.as_deref()?,
            assignment: entry.assignment.as_deref()?,
        })
    }

    pub fn all(cluster: &'a Cluster) -> impl Iterator<Item = Self> {
        cluster.reservations().filter_map(Self::of)
    }

    pub fn name(self) -> &'a Name {
        &self.entry.reservation.name
    }

    pub fn account(self) -> Account {
        Account::new(&self.grant.namespace, &self.grant.user)
    }

    pub fn is_charged_to(self, policy: &str) -> bool {
        self.grant.charged_to.iter().any(|name| name == policy)
    }

    /// The rate of all that the booking holds.
    pub fn full_rate(self, cluster: &Cluster, limits: Option<&Limits>) -> Rate {
        self.rate(cluster, limits, |_, held| held.clone())
    }

    /// How many GPUs it counts for, beside those that it holds.
    pub fn stranded_gpus(self, cluster: &Cluster) -> i64 {
        let on_node = |allocation: &NodeAllocation| {
            cluster
                .node_info(&allocation.node)
                .map_or(0, |node_info| allocation.stranded_gpus(&node_info.node))
        };
        self.assignment.allocations.iter().map(on_node).sum()
    }

    /// How much of a TRES the booking holds, as a limit would count that.
    pub fn amount_of(self, cluster: &Cluster, tres: &Tres) -> i128 {
        let on_node = |allocation: &NodeAllocation| {
            let node_info = cluster.node_info(&allocation.node);
            let node = node_info.map(|node_info| node_info.node.clone()).unwrap_or_default();
            i128::from(cluster.catalog.count_on(tres, &allocation.counted_on(&node), &node))
        };
        self.assignment.allocations.iter().map(on_node).sum()
    }

    /// The booking's rate now. What is lent out or lost costs nothing, and what its owners use beyond it is added.
    pub fn present_rate(self, cluster: &Cluster, limits: &Limits, now: Time) -> Rate {
        self.rate(cluster, Some(limits), |node_info, held| {
            match node_info.filter(|node_info| !node_info.node.is_down()) {
                Some(node_info) => self.charged_on(cluster, node_info, held, now),
                None => ResourceList::default(),
            }
        })
    }

    /// What the booking is charged for on one node: what its owners use, and the part of its hold that is still free
    /// for them.
    fn charged_on(
        self,
        cluster: &Cluster,
        node_info: &NodeInfo,
        held: &ResourceList,
        now: Time,
    ) -> ResourceList {
        let unused = |held: &ResourceList, reservation: &Name| {
            let mut unused = held.clone();
            unused.subtract(&used_by_owners(cluster, node_info, reservation, now));
            unused
        };
        // What the node lacks is taken from one hold after another. So this booking loses only what would still be
        // lacking if the holds before it had given up all that they do not use.
        let own_order = LossOrder::of(&self.entry.reservation);
        let mut lacking = node_info.used().clone();
        for hold in node_info.holds() {
            if hold.is_open(now) && LossOrder::of(&hold.reservation) >= own_order {
                lacking.add(&unused(&hold.amounts, &hold.reservation.name));
            }
        }
        lacking.subtract(&node_info.node.allocatable);
        let mut charged = unused(held, self.name());
        charged.subtract(&lacking);
        charged.add(&used_by_owners(cluster, node_info, self.name(), now));
        charged
    }

    /// The sum of the rates on the booking's nodes. `amounts_on` says what is charged for, given a node and what the
    /// booking holds there.
    fn rate(
        self,
        cluster: &Cluster,
        limits: Option<&Limits>,
        amounts_on: impl Fn(Option<&NodeInfo>, &ResourceList) -> ResourceList,
    ) -> Rate {
        let mut sum = Rate::new();
        for allocation in &self.assignment.allocations {
            let node_info = cluster.node_info(&allocation.node);
            let node = node_info.map(|node_info| node_info.node.clone()).unwrap_or_default();
            let pod = Pod { amounts: amounts_on(node_info, &allocation.counted_on(&node)), ..Pod::default() };
            for (tres, amount) in rate::of(cluster, &pod, &node, limits) {
                if tres.is_pods() {
                    continue;
                }
                let sum = sum.entry(tres).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
        sum
    }

    /// Up to [`MAX_OCCURRENCES`] occurrences that end after `from`, each without the time before it was booked.
    pub fn windows(self, from: Time) -> impl Iterator<Item = Window> {
        let booked_at = self.assignment.booked_at;
        let windows = self.assignment.schedule.windows(from).take(MAX_OCCURRENCES);
        windows
            .map(move |window| Window { start: window.start.max(booked_at), ..window })
            .filter(|window| window.start < window.end)
    }

    /// The time that the booking has still to run in each period, by the period's start, up to `until`.
    pub fn time_ahead(self, periods: &Periods, now: Time, until: Time) -> BTreeMap<Time, TimeAhead> {
        let mut by_period = BTreeMap::<Time, TimeAhead>::new();
        let mut period = periods.around(now);
        let windows = self.windows(now).take_while(|window| window.start < until);
        for window in windows.filter(|window| window.end != NEVER) {
            let mut at = window.start.max(now);
            while at < window.end.min(until) {
                if period.end <= at {
                    period = periods.around(at);
                }
                let ahead = by_period.entry(period.start).or_default();
                ahead.end = window.end.min(period.end);
                ahead.seconds += ahead.end - at;
                at = period.end;
            }
        }
        by_period
    }
}

/// A booking's time in one period.
#[derive(Clone, Copy, Default)]
pub struct TimeAhead {
    pub seconds: Seconds,
    /// When the last of it is over.
    pub end: Time,
}

/// The order in which holds lose capacity that their node lacks: first the holds that lend, and then by name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LossOrder<'a> {
    never_lends: bool,
    name: &'a Name,
}

impl<'a> LossOrder<'a> {
    fn of(reservation: &'a Reservation) -> Self {
        Self { never_lends: reservation.max_start_delay.is_none(), name: &reservation.name }
    }
}

fn used_by_owners(cluster: &Cluster, node_info: &NodeInfo, reservation: &str, now: Time) -> ResourceList {
    let mut used = ResourceList::default();
    for timed in cluster.timed_pods(node_info, now).filter(|timed| timed.is_in(reservation)) {
        used.add(&timed.pod.amounts);
    }
    used
}

/// Whether a schedule ends, and after few enough occurrences to fund.
pub fn is_finite(schedule: &Schedule, now: Time) -> bool {
    schedule.length != NEVER && schedule.windows(now).nth(MAX_OCCURRENCES).is_none()
}

/// Whether a GpuBooking pays this policy for the pod. A pod that has a node must run in a booking that is open now. A
/// waiting pod must name a booking that has an occurrence left.
pub fn pays_for(cluster: &Cluster, pod: &Pod, policy: &str, now: Time) -> bool {
    let entry = match &pod.node {
        Some(_) => cluster.reservation_of(pod),
        None => pod.constraints().reservation.as_ref().and_then(|name| cluster.reservation(name)),
    };
    let Some(entry) = entry else { return false };
    let Some(grant) = &entry.reservation.grant else { return false };
    grant.charged_to.iter().any(|name| name == policy)
        && entry.next_window(now).is_some_and(|window| pod.node.is_none() || window.is_open(now))
}
