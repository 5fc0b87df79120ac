//! The scheduler's own filters, with kube-scheduler's words for each obstacle.

use super::state::Host;
use crate::api::objects::PodObject;
use crate::model::gpu::NVIDIA;
use crate::model::node::Health;
use crate::model::pod::{Pod, requests};
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::simulation::devices::Devices;

/// What one pod asks of a node.
pub(super) struct Needs<'a> {
    pub pod: &'a Pod,
    pub requests: ResourceList,
    pub ports: Vec<i64>,
    /// Any anti-affinity is taken to keep the pod from all other pods that have one, and from no others.
    pub has_anti_affinity: bool,
    /// The nodes of the pod's local volumes.
    pub volume_nodes: Vec<Name>,
    /// The devices that the pod's claim asks for.
    pub claimed: i64,
    pub profile: Profile,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Profile {
    ChecksRoom,
    /// `NodePorts` and `NodeResourcesFit` are off, so the extender is also sent the nodes that are full.
    Listing,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    Cordoned,
    Selector,
    Taint,
    Ports,
    AntiAffinity,
    Volume,
    Devices,
    Room(Name),
}

impl Obstacle {
    pub fn message(&self) -> String {
        match self {
            Self::Cordoned => "node(s) were unschedulable".into(),
            Self::Selector => "node(s) didn't match Pod's node affinity/selector".into(),
            Self::Taint => "node(s) had untolerated taint(s)".into(),
            Self::Ports => "node(s) didn't have free ports for the requested pod ports".into(),
            Self::AntiAffinity => "node(s) didn't match pod anti-affinity rules".into(),
            Self::Volume => "node(s) had volume node affinity conflict".into(),
            Self::Devices => "cannot allocate all claims".into(),
            Self::Room(resource) if resource == "pods" => "Too many pods".into(),
            Self::Room(resource) => format!("Insufficient {resource}"),
        }
    }

    /// Whether the operator cannot see this obstacle, and so cannot wake the pod when it has gone.
    pub fn is_unknown_to_operator(&self) -> bool {
        matches!(self, Self::AntiAffinity | Self::Volume | Self::Devices)
    }
}

impl<'a> Needs<'a> {
    /// `pod` is the parsed form of `object`.
    pub fn new(pod: &'a Pod, object: &PodObject, volume_nodes: Vec<Name>, claimed: i64) -> Self {
        let is_listing = object.spec.scheduler_name.as_ref().is_some_and(|name| name.ends_with("-listing"));
        let mut requests = requests::of_pod(object);
        requests.set("pods", 1);
        Self {
            pod,
            requests,
            ports: object.spec.host_ports().map(|port| port.host_port).collect(),
            has_anti_affinity: object.spec.anti_affinity().next().is_some(),
            volume_nodes,
            claimed,
            profile: if is_listing { Profile::Listing } else { Profile::ChecksRoom },
        }
    }

    /// The GPUs that the pod requests, if DRA would serve them on this node.
    pub fn mapped_gpus(&self, host: &Host, devices: &Devices) -> i64 {
        let is_mapped = devices.maps_gpus_on(&host.node.name) && !host.allocatable.has(NVIDIA);
        if is_mapped { self.requests.get(NVIDIA) } else { 0 }
    }

    /// The first filter that the node fails. As in our scheduler's profile, room comes last.
    pub fn obstacle(&self, host: &Host, devices: &Devices) -> Option<Obstacle> {
        let affinity = &self.pod.constraints().affinity;
        if host.node.health == Health::Cordoned {
            return Some(Obstacle::Cordoned);
        }
        if !affinity.selects(&host.node) {
            return Some(Obstacle::Selector);
        }
        if !affinity.allows(&host.node) {
            return Some(Obstacle::Taint);
        }
        if self.volume_nodes.iter().any(|node| *node != host.node.name) {
            return Some(Obstacle::Volume);
        }
        if self.has_anti_affinity && host.has_pod_with_anti_affinity {
            return Some(Obstacle::AntiAffinity);
        }
        let has_free_ports = self.ports.iter().all(|port| !host.ports.contains(port));
        if self.profile == Profile::ChecksRoom && !has_free_ports {
            return Some(Obstacle::Ports);
        }
        let mapped = self.mapped_gpus(host, devices);
        if self.claimed + mapped > devices.free_on(&host.node.name) {
            return Some(Obstacle::Devices);
        }
        if self.profile == Profile::Listing {
            return None;
        }
        for (resource, asked) in self.requests.iter() {
            let is_served_by_dra = mapped != 0 && resource == NVIDIA;
            if !is_served_by_dra && host.used.get(resource) + asked > host.allocatable.get(resource) {
                return Some(Obstacle::Room(resource.clone()));
            }
        }
        None
    }
}
