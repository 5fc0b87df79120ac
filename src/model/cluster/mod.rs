//! Everything that the rules may look at.

pub(crate) mod changed;
pub(crate) mod claims;
pub(crate) mod claims_on_node;
mod domains;
pub(crate) mod entitlement;
mod gpu_kinds;
mod moves;
mod neighbours;
mod observed_nodes;
pub(crate) mod order;
pub(crate) mod plans;
mod policies;
pub(crate) mod position;
pub(crate) mod room;
mod selection;
pub(crate) mod stakes;
pub(crate) mod standings;
pub(crate) mod timed_pod;
mod updates;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;

use self::changed::Changed;
use self::plans::Plans;
use self::policies::Policies;
use super::catalog::Catalog;
use super::dra::Dra;
use super::gangs::Gangs;
use super::gpu::Gpu;
use super::labels::Labels;
use super::node::{GpuLabel, Health, Node};
use super::node_info::{NodeInfo, PodState};
use super::pod::Pod;
use super::pod::claims::Allocation;
use super::policy::Policy;
use super::reservation::assignment::{Assignment, ReservationInfo};
use super::reservation::moves::Unstored;
use super::reservation::waiting_owners::WaitingOwners;
use super::resource_list::ResourceList;
use super::settings::Settings;
use super::teams::Teams;
use super::tiered::{Pick, Tiered};
use super::topology::fill::Fills;
use super::topology::levels::Levels;
use crate::api::objects::PodObject;
use crate::parse::Name;

/// Up to this many exclusive pods are checked one by one against a node. If there are more, we assume without
/// checking that one of them wants the node.
const FEW_EXCLUSIVE: usize = 64;

/// The nodes, pods, policies and reservations, with indexes over them.
///
/// A clone shares its nodes' records with the original. So it is a cheap snapshot for work that is too slow
/// to do under the cache's lock.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub settings: Settings,
    pub catalog: Catalog,
    /// Shared with snapshots, and copied only when they change.
    policies: Arc<Policies>,
    /// The Pod maximums of each LimitRange, by namespace and name.
    pub pod_ceilings: BTreeMap<(Name, Name), ResourceList>,
    /// Exclusive pods, waiting or running, by UID.
    pub exclusive_pods: HashMap<Name, Arc<Pod>>,
    /// Change it only through [`Self::set_namespace`], which keeps the index of policies up to date.
    pub namespaces: HashMap<Name, Labels>,
    pub waiting_owners: WaitingOwners,
    pub dra: Dra,
    pub gangs: Gangs,
    pub plans: Plans,
    pub teams: Teams,
    pub changed: Changed,
    /// The usage by which fair share orders the queue. It is empty without fair share.
    pub standings: Arc<standings::Standings>,
    /// What waiting pods were allocated when we lately refused their bindings, by UID.
    pub refused_allocations: HashMap<Name, Vec<Allocation>>,
    /// By resource, the total requests of the waiting pods for which no node had room at admission. It helps
    /// to estimate the wait for a tier, or for a kind of node that an exclusive pod could take.
    pub backlog: HashMap<Name, i128>,
    /// In order of name. They are shared with snapshots, and copied only when they change.
    node_infos: IndexMap<Name, Arc<NodeInfo>, foldhash::fast::RandomState>,
    levels: Levels,
    fills: Fills,
    /// The nodes that have a hold.
    held: BTreeSet<Name>,
    /// The nodes that have lost GPUs or their type so recently that these may yet come back.
    pub device_loss_nodes: BTreeSet<Name>,
    /// For each reservation, the nodes where its pods still run although it has no hold there any more.
    displaced: BTreeMap<Name, BTreeSet<Name>>,
    /// The nodes to which a policy gives headroom, or a weight other than the default.
    with_weight_or_headroom: BTreeSet<Name>,
    /// For each resource that we advertise, the number of nodes that we advertise it on.
    advertised: BTreeMap<Name, usize>,
    reservations: BTreeMap<Name, ReservationInfo>,
    unstored: Unstored,
    /// The reservations with the flag `Magnetic`.
    magnetic: BTreeSet<Name>,
    /// The nodes that an autoscaler can add.
    templates: Vec<NodeInfo>,
    /// How many nodes have each kind of GPU, each label for one, and each resource.
    gpus: BTreeMap<Gpu, usize>,
    gpu_labels: BTreeMap<GpuLabel, usize>,
    resources: BTreeMap<Name, usize>,
    changes: u64,
    revision: u64,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn parse_pod(&self, object: &PodObject) -> Pod {
        // Share the node's own copy of its name, so that a long name is not stored again for each pod.
        let node = object.node().map(|name| {
            self.node_info(name).map_or_else(|| name.into(), |node_info| node_info.node.name.clone())
        });
        self.count_claims(Pod::parse(object, node, &self.settings, &self.catalog))
    }

    /// Parses a pod as if it had no node yet, even if it names one.
    pub fn parse_unplaced_pod(&self, object: &PodObject) -> Pod {
        self.count_claims(Pod::parse(object, None, &self.settings, &self.catalog))
    }

    /// Parses a pod that is being admitted.
    pub fn parse_new_pod(&self, object: &PodObject) -> Pod {
        self.count_claims(Pod::parse_new(object, &self.settings))
    }

    /// Whether the pod requests a GRES, or has claims that may be for GPUs.
    pub fn asks_for_gres(&self, pod: &Pod) -> bool {
        self.catalog.asks_for_gres(&pod.amounts) || pod.may_claim_gpus()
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

    /// Whether some node has a device loss whose details we do not know. This happens in the plugin, which is
    /// told only the names of such nodes.
    pub fn has_unknown_device_losses(&self) -> bool {
        self.device_loss_nodes
            .iter()
            .filter_map(|name| self.node_info(name))
            .any(|node_info| node_info.device_loss.is_none())
    }

    /// The nodes where a reservation's pods run although it no longer holds any of them.
    pub fn displaced_from(&self, reservation: &str) -> impl Iterator<Item = &NodeInfo> {
        self.displaced.get(reservation).into_iter().flatten().filter_map(|name| self.node_info(name))
    }

    /// The pods that run in a reservation, on its nodes or on those that it has left.
    pub fn owners_of<'a>(&'a self, reservation: &'a str) -> impl Iterator<Item = &'a Pod> {
        let assignment = self.reservation(reservation).and_then(|entry| entry.assignment.as_deref());
        let held = assignment.into_iter().flat_map(|assignment| self.nodes_of(assignment));
        let pods = held.chain(self.displaced_from(reservation)).flat_map(NodeInfo::present_pods);
        pods.filter(move |pod| pod.inside.as_deref() == Some(reservation))
    }

    /// The nodes that exist, in order of name.
    pub fn node_infos(&self) -> impl Iterator<Item = &NodeInfo> + Clone {
        self.node_infos.values().map(Arc::as_ref).filter(|node_info| node_info.node.health != Health::Absent)
    }

    /// The nodes on which some assignment has an allocation, for now or for later.
    pub fn held_nodes(&self) -> impl Iterator<Item = &NodeInfo> {
        self.held.iter().filter_map(|name| self.node_info(name))
    }

    /// The nodes on which this assignment has an allocation.
    pub fn nodes_of<'a>(&'a self, assignment: &'a Assignment) -> impl Iterator<Item = &'a NodeInfo> {
        assignment.node_names().filter_map(|name| self.node_info(name))
    }

    pub fn reservation(&self, name: &str) -> Option<&ReservationInfo> {
        self.reservations.get(name)
    }

    pub fn reservations(&self) -> impl Iterator<Item = &ReservationInfo> {
        self.reservations.values()
    }

    /// A counter that rises whenever room may have become free.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// A counter that rises whenever anything on a node changes.
    pub fn revision(&self) -> u64 {
        self.revision + self.changes
    }

    /// Whether some `Magnetic` reservation admits pods by user or group. If so, a pod's submitter matters
    /// even when the pod names no reservation.
    pub fn attracts_by_submitter(&self) -> bool {
        self.magnetic().any(|entry| entry.reservation.access.needs_submitter())
    }

    pub fn magnetic(&self) -> impl Iterator<Item = &ReservationInfo> {
        self.magnetic.iter().filter_map(|name| self.reservations.get(name))
    }

    pub fn nodes_with_weight_or_headroom(&self) -> impl Iterator<Item = &NodeInfo> {
        self.with_weight_or_headroom.iter().filter_map(|name| self.node_info(name))
    }

    /// Whether some policy spreads GPU pods over its nodes.
    pub fn spreads_anywhere(&self) -> bool {
        self.node_policies().flat_map(|policy| &policy.nodes).any(|rules| rules.spread == Some(true))
    }

    /// Whether we advertise a resource on any node, or a policy's `count` asks us to.
    pub fn advertises(&self) -> bool {
        !self.advertised.is_empty() || self.counted_gres().next().is_some()
    }

    /// Whether we advertise this resource, so that no device comes with it.
    pub fn is_counter(&self, resource: &str) -> bool {
        self.advertised.contains_key(resource) || self.counted_gres().any(|counted| counted == resource)
    }

    fn counted_gres(&self) -> impl Iterator<Item = &Name> {
        let definitions =
            self.policies.with_node_rules().flat_map(|policy| &policy.nodes).flat_map(|rules| &rules.gres);
        definitions
            .filter(|definition| definition.count.is_some())
            .map(|definition| &definition.gres.resource)
    }

    /// Whether a node could take this pod if it were empty.
    pub fn could_ever_take(&self, pod: &Pod, node: &Node) -> bool {
        self.pod_on_empty(pod, node).is_ok_and(|pod| {
            node.installed.covers(&pod.amounts)
                && pod.constraints().needs.iter().all(|need| self.catalog.supplies(need, &pod.amounts, node))
        })
    }

    pub fn has_exclusive_pods(&self) -> bool {
        !self.exclusive_pods.is_empty()
    }

    /// Whether an exclusive pod that still waits may have been approved for this node by an earlier leader.
    /// The binding of such a pod may not have been written yet.
    pub fn may_be_approved_for_exclusive_pod(&self, node_info: &NodeInfo) -> bool {
        if !self.has_exclusive_pods() {
            return false;
        }
        let mut pods = node_info.pods().iter();
        if pods.any(|pod_info| pod_info.pod.governed && pod_info.state == PodState::Bound) {
            return false;
        }
        if self.exclusive_pods.len() > FEW_EXCLUSIVE {
            return true;
        }
        let node = &node_info.node;
        let mut waiting = self.exclusive_pods.values().filter(|pod| pod.node.is_none());
        waiting.any(|pod| self.could_ever_take(pod, node) && pod.constraints().affinity.selects(node))
    }

    /// Whether kube-scheduler may see more of this resource free than we do. That is so for a resource that
    /// we advertise, whose advertised capacity may be above its policy's count. It is also so for a tier that
    /// is picked at placement, whose use does not show in pods' requests.
    pub fn is_counted_by_us(&self, resource: &str) -> bool {
        let is_picked_late =
            |tiered: &&Tiered| tiered.pick == Pick::AtPlacement && tiered.shared_resource().is_none();
        let mut picked_late = self.catalog.tiered.values().filter(is_picked_late);
        self.advertised.contains_key(resource) || picked_late.any(|tiered| tiered.has_resource(resource))
    }

    /// The highest rank first.
    pub fn policies(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        self.policies.iter()
    }

    /// The policies that have rules about nodes.
    pub fn node_policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.with_node_rules()
    }

    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.policies.get(name)
    }
}
