//! A node together with what is on it: pods, and the holds of reservations.
//!
//! This file keeps the record and its sums up to date. `free.rs` tells from them what is free for a pod.

pub(super) mod device_loss;
mod free;
mod gpu_outlook;
mod hold;
mod pod_info;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use self::device_loss::DeviceLoss;
use self::gpu_outlook::GpuOutlook;
pub use self::hold::{Hold, capped_pro_rata, pro_rata};
pub use self::pod_info::{PodInfo, PodState};
use super::catalog::Catalog;
use super::gpu::{self, gpu_count};
use super::node::{Health, Node};
use super::pod::Pod;
use super::pod::tally::Tally;
use super::policy::combined::EffectivePolicy;
use super::reservation::calendar::{Calendar, Moments};
use super::resource_list::{ALL_SLOTS, PODS, ResourceList};
use super::topology::fill::Fill;
use super::topology::location::Location;
use crate::parse::Name;
use crate::parse::time::Time;

#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    pub effective: EffectivePolicy,
    pub location: Location,
    pub(super) device_loss: Option<Arc<DeviceLoss>>,
    /// The last period in which we saw the node down. Its end is `NEVER` while the node is still down.
    pub outage: Option<Range<Time>>,
    pods: Vec<PodInfo>,
    used: ResourceList,
    gpu_outlook: GpuOutlook,
    /// The sum of all pods' requests and all holds. The node's load is never higher than this at any one
    /// time.
    owed_at_most: ResourceList,
    /// Whether any pod here is assumed or nominated. This flag and the next save most checks from looking at
    /// each pod.
    has_unbound: bool,
    has_owners: bool,
    holds: Vec<Hold>,
    moments: Option<Arc<Moments>>,
    /// The capacity that is assumed here for pods that have no node yet, because their tier or their
    /// exclusive requests were chosen for it. Each entry has the pod's admission nonce.
    pub assumed_capacity: Vec<(Name, ResourceList)>,
    /// The latest start of an occurrence for which pods here have been evicted. No capacity is lent to
    /// borrowers until then.
    pub evicting_for: Time,
}

impl NodeInfo {
    pub fn pods(&self) -> &[PodInfo] {
        &self.pods
    }

    /// Whether this stands for a node that an autoscaler can add.
    pub fn is_template(&self) -> bool {
        self.node.name.is_empty()
    }

    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }

    pub fn hold(&self, reservation: &str) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.reservation.name == reservation)
    }

    /// The node as the API server shows it, without the lost devices that we still remember.
    pub fn reported(&self) -> &Node {
        self.device_loss.as_ref().map_or(&self.node, |device_loss| &device_loss.reported)
    }

    /// How much of a resource is allocatable, or was until a recent device loss. Decisions that outlast a
    /// restart of a device plugin use this.
    pub fn lasting(&self, resource: &str) -> i64 {
        device_loss::lasting(&self.node, self.device_loss.as_deref(), resource)
    }

    /// Whether holds or headroom decide if this pod fits.
    pub fn is_contested_for(&self, pod: &Pod) -> bool {
        !self.holds.is_empty() || self.keeps_headroom_from(pod)
    }

    pub fn keeps_headroom_from(&self, pod: &Pod) -> bool {
        !self.effective.headroom.is_empty() && gpu_count(&pod.amounts) == 0
    }

    /// How much of a resource the node has. For a resource that we advertise, this is the count in its policy. The
    /// node may show another amount: none while its kubelet restarts, or more while pods still use more.
    pub fn capacity(&self, resource: &str) -> i64 {
        if self.node.advertised.iter().any(|ours| ours == resource) {
            self.effective.counts.get(resource)
        } else {
            self.node.allocatable.get(resource)
        }
    }

    /// What we should advertise on the node, or `None` if it has that already. It is never less than pods are
    /// using.
    pub fn advertisement_to_write(&self) -> Option<ResourceList> {
        let node = &self.node;
        let mut wanted = self.effective.counts.clone();
        for resource in &node.advertised {
            wanted.set(resource, wanted.get(resource).max(self.used.get(resource)));
        }
        let has_same_resources = wanted.iter().map(|(resource, _)| resource).eq(&node.advertised);
        let is_current = has_same_resources
            && wanted.iter().all(|(resource, count)| node.allocatable.get(resource) == count);
        if is_current { None } else { Some(wanted) }
    }

    pub fn used(&self) -> &ResourceList {
        &self.used
    }

    pub fn gpu_outlook(&self) -> &GpuOutlook {
        &self.gpu_outlook
    }

    /// What an exclusive pod requests on this node: all of its GRES, except for `Explicit` ones, `NoConsume`
    /// ones and tiers. Devices that have been unhealthy for longer than `repairDelay` are left out, unless
    /// all of their kind are unhealthy.
    pub fn exclusive_requests(&self, catalog: &Catalog) -> ResourceList {
        let mut requests = ResourceList::default();
        for (resource, installed) in self.node.installed.extended() {
            if is_given_to_exclusive_pods(resource, catalog) {
                let healthy = self.lasting(resource);
                requests.set(resource, if healthy == 0 { installed } else { healthy });
            }
        }
        requests
    }

    /// What the node adds to the fill of its domains.
    pub fn fill(&self) -> Fill {
        let node = &self.node;
        if self.location.is_unknown() || node.gpus.is_empty() {
            return Fill { nodes: 1, ..Fill::default() };
        }
        let is_occupied = self.present_pods().any(|pod| pod.governed);
        let is_whole = node.health == Health::Up && gpu_count(&self.used) == 0;
        Fill { nodes: 1, occupied: is_occupied.into(), whole: is_whole.into() }
    }

    /// Whether a pod here was placed in a reservation.
    pub fn has_owners(&self) -> bool {
        self.has_owners
    }

    pub fn set_node(&mut self, node: Node) {
        self.node = Arc::new(node);
        self.recount();
    }

    /// Stores a pod here in place of any earlier record of it. `None` removes the pod.
    pub fn set_pod(&mut self, uid: &str, pod_info: Option<PodInfo>) {
        self.pods.retain(|pod_info| pod_info.pod.uid != uid);
        self.pods.extend(pod_info);
        self.recount();
    }

    /// This node as it would be without some of its pods.
    pub fn without(&self, leaves: impl Fn(&Pod) -> bool) -> Self {
        let mut node_info = self.clone();
        node_info.pods.retain(|pod_info| !leaves(&pod_info.pod));
        node_info.recount();
        node_info
    }

    /// This node as it would be without some of its holds.
    pub fn without_holds(&self, leaves: impl Fn(&Hold) -> bool, calendar: &mut Calendar) -> Self {
        let mut node_info = self.clone();
        node_info.holds.retain(|hold| !leaves(hold));
        node_info.recount();
        node_info.refresh_moments(calendar);
        node_info
    }

    pub fn has_vacated_hold(&self) -> bool {
        self.holds.iter().any(|hold| hold.is_vacated)
    }

    /// This node as it will be once its nominated pods have arrived.
    pub fn with_nominees_present(mut self) -> Self {
        for pod_info in self.pods.iter_mut().filter(|pod_info| pod_info.state == PodState::Nominated) {
            pod_info.state = PodState::Assumed;
        }
        self.recount();
        self
    }

    /// Stores a reservation's hold in place of any earlier one. `None` removes the hold.
    pub fn set_hold(&mut self, reservation: &str, hold: Option<Hold>, calendar: &mut Calendar) {
        self.holds.retain(|hold| hold.reservation.name != reservation);
        self.holds.extend(hold);
        self.recount();
        self.refresh_moments(calendar);
    }

    pub fn refresh_moments(&mut self, calendar: &mut Calendar) {
        self.moments = if self.holds.is_empty() { None } else { Some(self.work_out_moments(calendar)) };
    }

    pub fn has_stale_moments(&self, now: Time) -> bool {
        self.moments.as_ref().is_some_and(|moments| now >= moments.valid_until)
    }

    /// The instants at which this node must be checked. If the stored ones are out of date, they are computed
    /// afresh, so the answer does not depend on a timer having fired.
    pub fn moments(&self, now: Time) -> Cow<'_, Arc<Moments>> {
        match &self.moments {
            Some(moments) if now < moments.valid_until => Cow::Borrowed(moments),
            _ => Cow::Owned(self.work_out_moments(&mut Calendar::new(now))),
        }
    }

    fn work_out_moments(&self, calendar: &mut Calendar) -> Arc<Moments> {
        let schedules: Vec<_> = self.holds.iter().map(|hold| &hold.assignment.schedule).collect();
        calendar.moments(&schedules)
    }

    /// The pods whose requests count as used.
    pub fn present_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod_info| pod_info.takes_room()).map(|pod_info| &*pod_info.pod)
    }

    /// Works out again all that is derived from the node, its pods and its holds.
    fn recount(&mut self) {
        let requested: ResourceList = self.present_pods().map(|pod| &pod.amounts).sum();
        self.used = self.with_shared_gpus_counted_once(&requested);
        self.gpu_outlook = GpuOutlook::new(&self.node, &self.used, self.present_pods());
        self.has_unbound = self.pods.iter().any(|pod_info| pod_info.state != PodState::Bound);
        self.has_owners = self.pods.iter().any(|pod_info| pod_info.pod.inside.is_some());
        if !self.holds.is_empty() {
            let usable = self.usable();
            for hold in &mut self.holds {
                hold.resize(&self.node, &usable);
            }
        }
        self.owed_at_most = self.with_holds_and_nominees(&requested);
    }

    /// `requested` is the plain sum of the present pods' amounts. It is too high if pods share a GPU through DRA.
    fn with_shared_gpus_counted_once(&self, requested: &ResourceList) -> ResourceList {
        let mut used = requested.clone();
        if self.present_pods().any(|pod| pod.claims.is_some()) {
            for (resource, _) in requested.extended() {
                used.set(resource, Tally::of(resource, self.present_pods()).saturated_total());
            }
        }
        used
    }

    /// Adds all the holds and the nominated pods to what the present pods have `requested`.
    fn with_holds_and_nominees(&self, requested: &ResourceList) -> ResourceList {
        let held = self.holds.iter().map(|hold| &hold.amounts);
        let nominees = self.pods.iter().filter(|pod_info| !pod_info.takes_room());
        let nominated = nominees.map(|pod_info| &pod_info.pod.amounts);
        let mut total: ResourceList = held.chain(nominated).chain([requested]).sum();
        if self.pods.iter().any(|pod_info| pod_info.pod.traits.exclusive) {
            total.set(PODS, ALL_SLOTS);
        }
        total
    }

    /// What is allocatable on the node, less the requests of its ungoverned pods.
    pub fn usable(&self) -> ResourceList {
        let mut usable = self.node.allocatable.clone();
        for pod_info in self.pods.iter().filter(|pod_info| !pod_info.pod.governed) {
            usable.subtract(&pod_info.pod.amounts);
        }
        usable
    }

    /// The reservations that have pods here but no hold. That happens when a reservation moves to another node.
    pub(super) fn displaced(&self) -> BTreeSet<Name> {
        if !self.has_owners {
            return BTreeSet::new();
        }
        let inside = self.pods.iter().filter_map(|pod_info| pod_info.pod.inside.as_ref());
        inside.filter(|name| self.hold(name).is_none()).cloned().collect()
    }
}

fn is_given_to_exclusive_pods(resource: &str, catalog: &Catalog) -> bool {
    match catalog.gres_of(resource) {
        Some((_, gres)) if gres.explicit || gres.no_consume => false,
        Some(_) => gpu::is_gpu(resource) || !catalog.is_tier(resource),
        None => gpu::is_gpu(resource),
    }
}
