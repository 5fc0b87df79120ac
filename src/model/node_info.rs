//! A node together with what is on it: pods, and the holds of reservations.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::catalog::Catalog;
use super::cluster::gpu_outlook::GpuOutlook;
use super::device_loss::{self, DeviceLoss};
use super::gpu::{self, gpu_count};
use super::node::Node;
use super::pod::Pod;
use super::pod::tally::Tally;
use super::policy::combined::EffectivePolicy;
use super::reservation::Reservation;
use super::reservation::assignment::Assignment;
use super::reservation::calendar::{Calendar, Moments};
use super::reservation::demand::Amount;
use super::resource_list::{ALL_SLOTS, CPU, MEMORY, PODS, ResourceList, Shortfall};
use crate::api::keys;
use crate::parse::Name;
use crate::parse::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    /// The API server shows the pod here.
    Bound,
    /// We approved the pod here, and the API server does not show that yet.
    Assumed,
    /// Other pods are being evicted to make room for it. It keeps outsiders off the node, but does not count
    /// as using resources yet.
    Nominated,
}

#[derive(Clone, Debug)]
pub struct PodInfo {
    pub pod: Arc<Pod>,
    pub state: PodState,
}

impl PodInfo {
    /// Whether the pod's requests count as used. A nominated pod's do not, unless it is ungoverned. No rule
    /// protects the room that is made for an ungoverned pod, so only its requests keep other pods out of it.
    pub fn takes_room(&self) -> bool {
        self.state != PodState::Nominated || !self.pod.governed
    }

    pub fn bound(pod: &Arc<Pod>) -> Self {
        Self { pod: pod.clone(), state: PodState::Bound }
    }
}

/// One booking's allocation on this node.
#[derive(Clone, Debug)]
pub struct Hold {
    pub reservation: Arc<Reservation>,
    pub assignment: Arc<Assignment>,
    /// The allocation, less what ungoverned pods have taken from it since it was booked.
    pub amounts: ResourceList,
}

impl Hold {
    pub fn is_open(&self, now: Time) -> bool {
        self.assignment.schedule.is_open(now)
    }

    /// Whether this hold takes in the pod without being named, as its reservation is `Magnetic`. If the hold
    /// includes any GRES, the pod must request one of them.
    pub fn draws(&self, pod: &Pod) -> bool {
        let mut held = self.amounts.extended().peekable();
        self.reservation.draws(pod)
            && (held.peek().is_none() || held.any(|(resource, _)| pod.amounts.has(resource)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    pub effective: EffectivePolicy,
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

    /// The number of a host port that this pod needs, and that another pod here has.
    pub fn taken_port(&self, pod: &Pod) -> Option<i64> {
        if pod.host_ports.is_empty() {
            return None;
        }
        let mut present = self.pods.iter().filter(|pod_info| pod_info.takes_room());
        present.find_map(|pod_info| pod.port_shared_with(&pod_info.pod))
    }

    /// Whether holds or headroom decide if this pod fits.
    pub fn is_contested_for(&self, pod: &Pod) -> bool {
        !self.holds.is_empty() || self.keeps_headroom_from(pod)
    }

    pub fn keeps_headroom_from(&self, pod: &Pod) -> bool {
        !self.effective.headroom.is_empty() && gpu_count(&pod.amounts) == 0
    }

    /// How much of a resource the node has. For one that we advertise, this is the count in its policy. The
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
        let (node, mut wanted) = (&self.node, self.effective.counts.clone());
        for resource in &node.advertised {
            wanted.set(resource, wanted.get(resource).max(self.used.get(resource)));
        }
        let is_current = wanted.iter().map(|(resource, _)| resource).eq(&node.advertised)
            && wanted.iter().all(|(resource, count)| node.allocatable.get(resource) == count);
        (!is_current).then_some(wanted)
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
        let is_given = |resource: &str| match catalog.gres_of(resource) {
            Some((_, gres)) if gres.explicit || gres.no_consume => false,
            defined => gpu::is_gpu(resource) || (defined.is_some() && !catalog.is_tier(resource)),
        };
        let amount = |(resource, installed): (&Name, i64)| match self.lasting(resource) {
            0 => (resource.clone(), installed),
            lasting => (resource.clone(), lasting),
        };
        self.node.installed.extended().filter(|(resource, _)| is_given(resource)).map(amount).collect()
    }

    /// Whether a pod here was placed in a reservation.
    pub fn has_owners(&self) -> bool {
        self.has_owners
    }

    /// Whether the node could give these amounts on top of all its pods and all its holds at once.
    pub fn has_to_spare(&self, amounts: &ResourceList) -> bool {
        amounts.iter().all(|(resource, amount)| {
            self.owed_at_most.get(resource) <= self.node.allocatable.get(resource) - amount
        })
    }

    /// Whether the node has room for all its pods and all its holds at once, so that they can never conflict.
    pub fn has_room_for_all(&self) -> bool {
        self.node.allocatable.covers(&self.owed_at_most)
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

    /// This node as it will be once its nominated pods have arrived.
    pub fn with_nominees_present(mut self) -> Self {
        for pod_info in self.pods.iter_mut().filter(|pod_info| pod_info.state == PodState::Nominated) {
            pod_info.state = PodState::Assumed;
        }
        self.recount();
        self
    }

    pub fn set_hold(
        &mut self,
        name: &str,
        hold: Option<(&Arc<Reservation>, &Arc<Assignment>)>,
        calendar: &mut Calendar,
    ) {
        self.holds.retain(|hold| hold.reservation.name != name);
        if let Some((reservation, assignment)) = hold {
            let amounts = ResourceList::default();
            self.holds.push(Hold {
                reservation: reservation.clone(),
                assignment: assignment.clone(),
                amounts,
            });
        }
        self.recount();
        self.refresh_moments(calendar);
    }

    pub fn refresh_moments(&mut self, calendar: &mut Calendar) {
        self.moments = (!self.holds.is_empty()).then(|| self.work_out_moments(calendar));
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
        calendar.moments(&self.holds.iter().map(|hold| &hold.assignment.schedule).collect::<Vec<_>>())
    }

    fn recount(&mut self) {
        let present = self.pods.iter().filter(|pod_info| pod_info.takes_room());
        let present = present.map(|pod_info| &*pod_info.pod);
        let each_alone: ResourceList = present.clone().map(|pod| &pod.amounts).sum();
        self.used = each_alone.clone();
        if present.clone().any(|pod| pod.claims.is_some()) {
            for (resource, _) in each_alone.extended() {
                self.used
                    .set(resource, Tally::of(resource, present.clone()).total.min(i64::MAX.into()) as i64);
            }
        }
        self.gpu_outlook = GpuOutlook::new(&self.node, &self.used, present);
        self.has_unbound = self.pods.iter().any(|pod_info| pod_info.state != PodState::Bound);
        self.has_owners = self.pods.iter().any(|pod_info| pod_info.pod.inside.is_some());
        if !self.holds.is_empty() {
            self.size_holds();
        }
        let nominees =
            self.pods.iter().filter(|pod_info| !pod_info.takes_room()).map(|pod_info| &pod_info.pod.amounts);
        self.owed_at_most =
            self.holds.iter().map(|hold| &hold.amounts).chain(nominees).chain([&each_alone]).sum();
        if self.pods.iter().any(|pod_info| pod_info.pod.traits.exclusive) {
            self.owed_at_most.set(PODS, ALL_SLOTS);
        }
    }

    fn size_holds(&mut self) {
        let usable = self.usable();
        for hold in &mut self.holds {
            let demand = &hold.assignment.demand;
            hold.amounts = hold
                .assignment
                .allocation_on(&self.node.name)
                .map(|allocation| allocation.amounts.clone())
                .unwrap_or_default();
            if demand.amount == Amount::WholeNodes && !usable.is_empty() {
                hold.amounts = usable.clone();
            }
            for (resource, amount) in hold.amounts.clone().iter() {
                if demand.amount != Amount::WholeNodes && !demand.gives(resource) {
                    hold.amounts.set(
                        resource,
                        capped_pro_rata(&self.node, &usable, gpu_count(&hold.amounts), resource, amount),
                    );
                }
            }
        }
    }

    /// What is allocatable on the node, less the requests of its ungoverned pods.
    pub fn usable(&self) -> ResourceList {
        let mut usable = self.node.allocatable.clone();
        for pod_info in self.pods.iter().filter(|pod_info| !pod_info.pod.governed) {
            usable.subtract(&pod_info.pod.amounts);
        }
        usable
    }

    /// A quick check of whether this pod could be among the node's pods. A pod that has no node can be here
    /// only if it is assumed or nominated.
    pub fn may_have(&self, pod: &Pod) -> bool {
        self.has_unbound || pod.node.is_some()
    }

    /// How much of a resource is free for this pod, ignoring holds and headroom. If the pod is already
    /// counted here, its own request counts as free. So does a GPU that it shares with a pod that is here.
    pub fn free_for(&self, pod: &Pod, resource: &str) -> i64 {
        let capacity = self.capacity(resource).min(self.node.allocatable.get(resource));
        let shares = !pod.devices(resource).is_empty();
        let is_own = |pod_info: &PodInfo| pod_info.pod.uid == pod.uid;
        let is_here = self.may_have(pod) && self.pods.iter().any(is_own);
        if !shares && !is_here {
            return capacity - self.used.get(resource);
        }
        let others = self.pods.iter().filter(|pod_info| pod_info.takes_room() && !is_own(pod_info));
        let mut tally = Tally::of(resource, others.map(|pod_info| &*pod_info.pod));
        let by_others = tally.total.min(i64::MAX.into()) as i64;
        let shared = pod.amounts.get(resource) - tally.add(pod);
        capacity - by_others + shared
    }

    /// The first resource of which too little is free for this pod, ignoring holds and headroom.
    pub fn lacks(&self, pod: &Pod) -> Option<Shortfall> {
        self.shortfalls(pod).next()
    }

    /// Whether the pod lacks a resource or a host port here.
    pub fn is_full_for(&self, pod: &Pod) -> bool {
        self.lacks(pod).is_some() || self.taken_port(pod).is_some()
    }

    /// Like [`Self::lacks`], but it skips the resources that the node does not list. A kubelet ignores those,
    /// and another scheduler may have an extender that gives them out. Our scheduler has no extender but us,
    /// so for its pods only our own `gres.dev/` resources are skipped. GPUs that only DRA serves are skipped
    /// for every pod, since a scheduler that has allocated them knows better than our count.
    pub fn would_reject(&self, pod: &Pod) -> Option<Shortfall> {
        let is_needed = |resource: &str| pod.constraints().ours && !keys::is_ours(resource);
        let is_listed = |resource: &str| self.node.installed.has(resource) || is_needed(resource);
        self.shortfalls(pod)
            .find(|short| is_listed(&short.resource) && !self.node.has_only_by_dra(&short.resource))
    }

    /// The first GPU resource that the pod would take from a nominated pod of its own priority or higher.
    /// kube-scheduler keeps room for the pods that it nominates, but keeps no DRA devices for them.
    pub fn owes_to_nominees(&self, pod: &Pod) -> Option<Shortfall> {
        let is_ahead = |pod_info: &PodInfo| {
            !pod_info.takes_room() && pod_info.pod.uid != pod.uid && pod_info.pod.priority >= pod.priority
        };
        if !self.has_unbound || !self.node.has_dra() || !self.pods.iter().any(is_ahead) {
            return None;
        }
        let mut later = self.clone();
        later.pods.retain(|pod_info| pod_info.takes_room() || is_ahead(pod_info));
        later.with_nominees_present().shortfalls(pod).find(|short| gpu::is_gpu(&short.resource))
    }

    fn shortfalls(&self, pod: &Pod) -> impl Iterator<Item = Shortfall> {
        pod.amounts.iter().filter_map(move |(resource, needs)| {
            let left = self.free_for(pod, resource);
            (left < needs).then(|| Shortfall { resource: resource.clone(), needs, left })
        })
    }

    /// The reservations that have pods here but no hold. That happens when a booking moves to another node.
    pub(super) fn displaced(&self) -> BTreeSet<Name> {
        if !self.has_owners {
            return BTreeSet::new();
        }
        let inside = self.pods.iter().filter_map(|pod_info| pod_info.pod.inside.as_ref());
        inside.filter(|name| self.hold(name).is_none()).cloned().collect()
    }

    /// Whether the pod has room without using the capacity that is assumed for other pods.
    pub fn has_unassumed_room(&self, pod: &Pod) -> bool {
        let own = pod.constraints().assumption.as_ref().map(|assumption| &assumption.nonce);
        if pod.traits.exclusive && self.assumed_capacity.iter().any(|(nonce, _)| Some(nonce) != own) {
            return false;
        }
        pod.amounts.iter().all(|(resource, amount)| {
            let others = self.assumed_capacity.iter().filter(|(nonce, _)| Some(nonce) != own);
            others.fold(amount, |sum, (_, amounts)| sum.saturating_add(amounts.get(resource)))
                <= self.free_for(pod, resource)
        })
    }
}

/// The part of the `usable` CPU and memory that is in proportion to this many of the node's GPUs. It is
/// rounded down to whole millicores and MiB.
pub fn pro_rata(node: &Node, usable: &ResourceList, gpus: i64) -> ResourceList {
    let all = gpu_count(&node.installed).max(gpus).max(1);
    let part =
        |resource: &str| (i128::from(usable.get(resource)) * i128::from(gpus) / i128::from(all)) as i64;
    [(CPU.into(), part(CPU)), (MEMORY.into(), part(MEMORY) >> 20 << 20)].into_iter().collect()
}

/// Shrinks a booking's CPU or memory, so that a DaemonSet never blocks the booking.
///
/// If `amount` is within the [`pro_rata`] part of the empty node, it is capped at the same part of what
/// ungoverned pods leave. A larger amount is returned unchanged.
pub fn capped_pro_rata(node: &Node, usable: &ResourceList, gpus: i64, resource: &str, amount: i64) -> i64 {
    let part = |of: &ResourceList| pro_rata(node, of, gpus).get(resource);
    if amount <= part(&node.allocatable) { amount.min(part(usable)) } else { amount }
}
