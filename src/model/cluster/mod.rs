//! Everything that the rules may look at.

pub mod selection;
pub mod timed_pod;
pub mod updates;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::catalog::Catalog;
use super::gpu::Gpu;
use super::labels::Labels;
use super::node::{Health, Node};
use super::node_info::{NodeInfo, PodState};
use super::pod::Pod;
use super::policy::Policy;
use super::reservation::booking::{Booking, ReservationInfo};
use super::resource_list::ResourceList;
use super::settings::Settings;
use super::tiered::Pick;
use crate::api::objects::PodObject;
use crate::parse::{Name, listed};

/// Up to so many exclusive pods are each set against a node. Beyond that, one is taken to want it.
const FEW_EXCLUSIVE: usize = 64;

/// A clone shares its nodes' records with the original. So it is a cheap snapshot for work that is too slow to do under the lock.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub settings: Settings,
    pub catalog: Catalog,
    /// The highest rank first.
    policies: Vec<Policy>,
    /// The Pod maximums of each LimitRange, by namespace and name.
    pub pod_ceilings: BTreeMap<(Name, Name), ResourceList>,
    /// Exclusive pods, waiting or running, by UID.
    pub exclusive_pods: HashMap<Name, Arc<Pod>>,
    pub namespaces: HashMap<Name, Labels>,
    /// The DRA driver of each ResourceSlice that serves GPUs.
    pub dra_gpus: BTreeMap<Name, Name>,
    /// What pods that found no tier with room are waiting for, by resource.
    pub backlog: HashMap<Name, i128>,
    /// Shared with snapshots, and copied only when they change.
    node_infos: HashMap<Name, Arc<NodeInfo>>,
    /// The names of `sites`, in order.
    names: BTreeSet<Name>,
    held: BTreeSet<Name>,
    /// Nodes whose loss of GPUs may yet pass.
    pub with_device_loss: BTreeSet<Name>,
    /// For each reservation, the nodes where its pods run although it no longer holds any of them.
    displaced: BTreeMap<Name, BTreeSet<Name>>,
    /// Nodes with a weight or headroom.
    steered: BTreeSet<Name>,
    /// How many nodes we advertise each resource on.
    advertised: BTreeMap<Name, usize>,
    reservations: BTreeMap<Name, ReservationInfo>,
    magnetic: BTreeSet<Name>,
    /// How many nodes have each kind of GPU, and each resource.
    gpus: BTreeMap<Gpu, usize>,
    resources: BTreeMap<Name, usize>,
    changes: u64,
    revision: u64,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn parse_pod(&self, object: &PodObject) -> Pod {
        // The node's own copy of its name is shared, so that a long name is not stored again for each pod.
        let node = object.node().map(|name| {
            self.node_info(name).map_or_else(|| name.into(), |node_info| node_info.node.name.clone())
        });
        Pod::parse(object, node, &self.settings, &self.catalog)
    }

    /// The pod as it stands before it is given a node, even if it names one.
    pub fn parse_unplaced_pod(&self, object: &PodObject) -> Pod {
        Pod::parse(object, None, &self.settings, &self.catalog)
    }

    /// Whether nothing has changed on this node since the snapshot was taken.
    pub fn is_unchanged_since(&self, snapshot: &Self, node: &str) -> bool {
        self.node_infos.get(node).map(Arc::as_ptr) == snapshot.node_infos.get(node).map(Arc::as_ptr)
    }

    pub fn node_info(&self, node: &str) -> Option<&NodeInfo> {
        self.node_infos.get(node).map(Arc::as_ref)
    }

    /// The nodes that are down or deleted.
    pub fn down_nodes(&self) -> impl Iterator<Item = &NodeInfo> {
        self.node_infos.values().map(Arc::as_ref).filter(|node_info| node_info.node.is_down())
    }

    /// Whether some node has lost more than we can tell. The plugin hears which nodes have a lapse, and no more.
    pub fn has_unknown_device_losses(&self) -> bool {
        self.with_device_loss
            .iter()
            .filter_map(|name| self.node_info(name))
            .any(|node_info| node_info.device_loss.is_none())
    }

    /// The nodes where a reservation's pods run although it no longer holds any of them.
    pub fn displaced_from(&self, reservation: &str) -> impl Iterator<Item = &NodeInfo> {
        self.displaced.get(reservation).into_iter().flatten().filter_map(|name| self.node_info(name))
    }

    /// The nodes that exist, by name.
    pub fn node_infos(&self) -> impl Iterator<Item = &NodeInfo> {
        self.names
            .iter()
            .filter_map(|name| self.node_info(name))
            .filter(|node_info| node_info.node.health != Health::Absent)
    }

    /// The nodes that a booking has a share of, now or later.
    pub fn held_nodes(&self) -> impl Iterator<Item = &NodeInfo> {
        self.held.iter().filter_map(|name| self.node_info(name))
    }

    /// The nodes that one booking has a share of.
    pub fn nodes_of<'a>(&'a self, booking: &'a Booking) -> impl Iterator<Item = &'a NodeInfo> {
        booking.allocations.iter().filter_map(|allocation| self.node_info(&allocation.node))
    }

    pub fn reservation(&self, name: &str) -> Option<&ReservationInfo> {
        self.reservations.get(name)
    }

    pub fn reservations(&self) -> impl Iterator<Item = &ReservationInfo> {
        self.reservations.values()
    }

    /// Each kind of GPU in the cluster, and how many nodes have it.
    pub fn gpus(&self) -> impl Iterator<Item = (&Gpu, usize)> {
        self.gpus.iter().map(|(gpu, nodes)| (gpu, *nodes))
    }

    /// The names that `gpu:TYPE` can match, for a message.
    pub fn gpu_types(&self) -> String {
        listed(self.gpus.keys().filter_map(|gpu| gpu.kind.as_ref()).collect::<BTreeSet<_>>())
    }

    /// A sentence for an object that lacks GPUs, if there are some that we cannot see.
    pub fn dra_note(&self) -> Option<String> {
        let drivers: BTreeSet<_> = self.dra_gpus.values().collect();
        (!drivers.is_empty())
            .then(|| format!("GPUs served through DRA ({}) are not counted", listed(drivers)))
    }

    /// A resource as nodes spell it, if any has it.
    pub fn resource_named(&self, name: &str) -> Option<&Name> {
        self.resources.keys().find(|resource| resource.eq_ignore_ascii_case(name))
    }

    /// Rises whenever room may have come free.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Rises whenever anything on a node changes.
    pub fn revision(&self) -> u64 {
        self.revision + self.changes
    }

    /// Whether a reservation may take pods that do not name it, depending on who submitted them.
    pub fn attracts_by_submitter(&self) -> bool {
        self.magnetic().any(|entry| entry.reservation.access.needs_submitter())
    }

    pub fn magnetic(&self) -> impl Iterator<Item = &ReservationInfo> {
        self.magnetic.iter().filter_map(|name| self.reservations.get(name))
    }

    pub fn steered_nodes(&self) -> impl Iterator<Item = &NodeInfo> {
        self.steered.iter().filter_map(|name| self.node_info(name))
    }

    /// Whether we advertise, or are to advertise, anything on any node.
    pub fn advertises(&self) -> bool {
        let mut definitions =
            self.policies.iter().flat_map(|policy| &policy.nodes).flat_map(|rules| &rules.gres);
        !self.advertised.is_empty() || definitions.any(|definition| definition.count.is_some())
    }

    /// Whether a node could take this pod if it were empty.
    pub fn could_ever_take(&self, pod: &Pod, node: &Node) -> bool {
        node.installed.covers(&pod.amounts)
            && pod.constraints().needs.iter().all(|need| self.catalog.supplies(need, &pod.amounts, node))
    }

    pub fn has_exclusive_pods(&self) -> bool {
        !self.exclusive_pods.is_empty()
    }

    /// Whether an exclusive pod that still waits may have been given this node by an earlier leader.
    pub fn may_be_given_whole(&self, node_info: &NodeInfo) -> bool {
        self.has_exclusive_pods()
            && !node_info
                .pods()
                .iter()
                .any(|pod_info| pod_info.pod.governed && pod_info.state == PodState::Bound)
            && (self.exclusive_pods.len() > FEW_EXCLUSIVE
                || self.exclusive_pods.values().any(|pod| {
                    pod.node.is_none()
                        && self.could_ever_take(pod, &node_info.node)
                        && pod.constraints().affinity.selects(&node_info.node)
                }))
    }

    /// Whether the scheduler's count of a resource may be short of ours, or its capacity above ours.
    pub fn is_counted_by_us(&self, resource: &str) -> bool {
        let mut late = self
            .catalog
            .tiered
            .values()
            .filter(|tiered| tiered.pick == Pick::AtPlacement && tiered.shared_resource().is_none());
        self.advertised.contains_key(resource)
            || late.any(|tiered| tiered.tiers.iter().any(|tier| tier.resource == resource))
    }

    /// The highest rank first.
    pub fn policies(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        self.policies.iter()
    }

    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.policies.iter().find(|policy| policy.name == name)
    }
}
