//! The cluster at one point of its history.

use std::collections::{BTreeMap, BTreeSet};

use super::Tolerances;
use super::history::{Booking, Node, Plan, Pod};
use super::policies::Policy;
use super::teams::Quota;

pub struct View<'a> {
    pub tolerances: Tolerances,
    pub at: f64,
    /// Those that are not finished.
    pub pods: BTreeMap<&'a str, &'a Pod>,
    /// The pods that have had a node, and have finished or are gone.
    pub ended: Vec<Ended<'a>>,
    /// Ordinary pods that were bound while a replica may not have answered.
    pub slipped_in: BTreeSet<&'a str>,
    pub nodes: BTreeMap<&'a str, &'a Node>,
    pub down_until: BTreeMap<&'a str, f64>,
    /// With the times from and until which each was as it is.
    pub bookings: BTreeMap<&'a str, (&'a Booking, f64, f64)>,
    /// The namespaces that have ever made a GpuBooking.
    pub bookers: BTreeSet<&'a str>,
    pub policies: BTreeMap<&'a str, &'a Policy>,
    pub quotas: BTreeMap<&'a str, &'a Quota>,
    /// The PersistentVolumeClaims by name, each with its node if it is local.
    pub volumes: BTreeMap<&'a str, Option<&'a str>>,
    pub plans: &'a [Plan],
}

pub struct Ended<'a> {
    pub pod: &'a Pod,
    pub at: f64,
}

impl<'a> View<'a> {
    pub fn new(tolerances: Tolerances) -> Self {
        Self {
            tolerances,
            at: 0.0,
            pods: BTreeMap::new(),
            ended: Vec::new(),
            slipped_in: BTreeSet::new(),
            nodes: BTreeMap::new(),
            down_until: BTreeMap::new(),
            bookings: BTreeMap::new(),
            bookers: BTreeSet::new(),
            policies: BTreeMap::new(),
            quotas: BTreeMap::new(),
            volumes: BTreeMap::new(),
            plans: &[],
        }
    }

    pub fn on(&self, node: &str) -> impl Iterator<Item = &'a Pod> + Clone {
        self.pods.values().copied().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    pub fn policies_of(&self, pod: &Pod) -> impl Iterator<Item = &'a Policy> {
        self.policies.values().copied().filter(|policy| policy.selects(&pod.namespace))
    }

    /// Whether its time is up on a node that is down, or was until a moment ago.
    pub fn may_be_written_off(&self, pod: &Pod) -> bool {
        let last_down = pod.node.as_deref().and_then(|node| self.down_until.get(node));
        pod.due() <= self.at && last_down.is_some_and(|&until| self.at - self.tolerances.lag < until)
    }

    /// The bookings that surely hold part of a node.
    pub fn sure_of(&self, node: &str) -> Vec<(&'a str, &'a Booking)> {
        let mut bookings = self.sure_bookings();
        bookings.retain(|(_, booking)| booking.shares.contains_key(node));
        bookings
    }

    /// The bookings that surely are as their status says.
    pub fn sure_bookings(&self) -> Vec<(&'a str, &'a Booking)> {
        let lag = self.tolerances.lag;
        let sure = self.bookings.iter().filter(|(_, (booking, from, until))| {
            booking.is_settled && (from + lag..until - lag).contains(&self.at)
        });
        sure.map(|(name, (booking, ..))| (*name, *booking)).collect()
    }
}
