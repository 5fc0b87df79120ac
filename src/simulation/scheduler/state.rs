//! What the scheduler knows: the nodes with the pods that it has put there, the volumes, and its own queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::api::objects::{NodeObject, PodObject};
use crate::model::node::{Health, Node};
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::simulation::script::Volume;

#[derive(Default)]
pub struct Scheduler {
    pub(super) nodes: BTreeMap<Name, Host>,
    /// By namespace and name, as `lab/data`.
    volumes: BTreeMap<String, Volume>,
    /// The pods that are bound, or whose binding has been asked for.
    placed: BTreeMap<Name, Placed>,
    /// The pods to try, in order, and the same as a set.
    active: VecDeque<Name>,
    is_active: BTreeSet<Name>,
    /// The pods that found no node.
    pub(super) parked: BTreeSet<Name>,
    /// The parked pods to try again when a pod leaves a node. The other parked pods wait for the queue to wake them.
    pub(super) awaiting_room: BTreeSet<Name>,
    /// The bindings that wait at their gang's barrier.
    pub(super) held: BTreeMap<Name, HeldBinding>,
    /// How often each pod has been tried in the second `tried_at`.
    pub(super) tries: BTreeMap<Name, u8>,
    pub(super) tried_at: Time,
}

#[derive(Default)]
pub(super) struct Host {
    pub node: Node,
    pub allocatable: ResourceList,
    pub used: ResourceList,
    pub ports: BTreeSet<i64>,
    pub has_pod_with_anti_affinity: bool,
    pods: BTreeSet<Name>,
}

/// What a pod takes of a node.
pub(super) struct Placed {
    pub node: Name,
    pub requests: ResourceList,
    pub ports: Vec<i64>,
    pub has_anti_affinity: bool,
}

#[derive(Clone)]
pub(super) struct HeldBinding {
    pub node: Name,
    pub until: Time,
}

impl Scheduler {
    pub fn set_node(&mut self, object: &NodeObject) {
        let node = Node::parse(object);
        let host = self.nodes.entry(node.name.clone()).or_default();
        host.allocatable = ResourceList::parse(&object.status.allocatable);
        host.node = node;
    }

    pub(super) fn set_volume(&mut self, volume: Volume) {
        self.volumes.insert(format!("{}/{}", volume.namespace, volume.claim), volume);
    }

    pub fn is_ready(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|host| host.node.health != Health::NotReady)
    }

    /// The pods that are bound to the node and have not ended.
    pub fn pods_on(&self, node: &str) -> Vec<Name> {
        let pods = self.nodes.get(node).into_iter().flat_map(|host| &host.pods);
        pods.filter(|pod| !self.held.contains_key(*pod)).cloned().collect()
    }

    /// The nodes of the pod's local volumes, or the name of a claim that is missing.
    pub fn volume_nodes(&self, pod: &PodObject) -> Result<Vec<Name>, String> {
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let mut nodes = Vec::new();
        for volume in pod.spec.volumes.iter().flatten() {
            let Some(source) = &volume.persistent_volume_claim else { continue };
            let Some(bound) = self.volumes.get(&format!("{namespace}/{}", source.claim_name)) else {
                return Err(source.claim_name.clone());
            };
            if let Some(node) = &bound.node {
                nodes.push(node.clone());
            }
        }
        Ok(nodes)
    }

    pub fn activate(&mut self, pod: &Name) {
        self.parked.remove(pod);
        self.awaiting_room.remove(pod);
        if self.is_active.insert(pod.clone()) {
            self.active.push_back(pod.clone());
        }
    }

    pub fn activate_all(&mut self) {
        for pod in std::mem::take(&mut self.parked) {
            self.activate(&pod);
        }
    }

    pub(super) fn next_active(&mut self) -> Option<Name> {
        let pod = self.active.pop_front()?;
        self.is_active.remove(&pod);
        Some(pod)
    }

    pub(super) fn place(&mut self, pod: &Name, placed: Placed) {
        let host = self.nodes.entry(placed.node.clone()).or_default();
        host.used.add(&placed.requests);
        host.ports.extend(&placed.ports);
        host.has_pod_with_anti_affinity |= placed.has_anti_affinity;
        host.pods.insert(pod.clone());
        self.placed.insert(pod.clone(), placed);
    }

    /// Forgets a pod that has ended or is gone, or whose binding has failed.
    pub fn forget(&mut self, pod: &str) {
        self.parked.remove(pod);
        self.awaiting_room.remove(pod);
        self.held.remove(pod);
        let Some(placed) = self.placed.remove(pod) else { return };
        let host = self.nodes.entry(placed.node).or_default();
        host.used.subtract(&placed.requests);
        host.ports.retain(|port| !placed.ports.contains(port));
        if placed.has_anti_affinity {
            host.has_pod_with_anti_affinity = false;
        }
        host.pods.remove(pod);
        for waiting in std::mem::take(&mut self.awaiting_room) {
            self.activate(&waiting);
        }
    }
}
