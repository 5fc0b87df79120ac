//! Foresees which GPUs a scheduler would allocate to a waiting pod on one node.

use std::borrow::Cow;
use std::fmt;

use super::Cluster;
use crate::model::dra::claim::Count;
use crate::model::gpu::{self, Gpu, Source};
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::claims::{AllocatedClaim, Ask, Basis, Claimed, PodClaims, Reference};
use crate::parse::Name;

/// Why a pod's GPUs cannot be counted on a node, or cannot be had there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum ClaimObstacle {
    Doubt(Name),
    NoSuchDevices,
    /// The node has this resource only through DRA, and no DeviceClass maps it.
    Unmapped(Name),
    /// The pod names its node, and needs devices that are not allocated yet.
    NeedsScheduler,
    InUseElsewhere,
}

impl fmt::Display for ClaimObstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Doubt(doubt) => write!(f, "the pod's GPUs cannot be counted: {doubt}"),
            Self::NoSuchDevices => {
                f.write_str("the node's ResourceSlices list no GPU of a kind that we know and the pod claims")
            }
            Self::Unmapped(resource) => {
                write!(
                    f,
                    "the node serves {resource} only through a ResourceClaim, as no DeviceClass maps it"
                )
            }
            Self::NeedsScheduler => f.write_str(
                "only a scheduler can allocate DRA devices to the pod; select the node with nodeSelector instead",
            ),
            Self::InUseElsewhere => {
                f.write_str("the pod shares a ResourceClaim that is in use on another node")
            }
        }
    }
}

/// One pod's claims against one node.
struct Forecast<'a> {
    pod: &'a Pod,
    node: &'a Node,
    /// `None` to take the node as empty.
    node_info: Option<&'a NodeInfo>,
    claimed: Claimed,
}

impl Cluster {
    /// The pod with the GPUs that it would get on this node now.
    pub fn pod_on<'p>(&self, pod: &'p Pod, node_info: &NodeInfo) -> Result<Cow<'p, Pod>, ClaimObstacle> {
        self.forecast(pod, &node_info.node, Some(node_info))
    }

    /// The pod with the GPUs that it would get on this node if that were empty.
    pub fn pod_on_empty<'p>(&self, pod: &'p Pod, node: &Node) -> Result<Cow<'p, Pod>, ClaimObstacle> {
        self.forecast(pod, node, None)
    }

    fn forecast<'p>(
        &self,
        pod: &'p Pod,
        node: &Node,
        node_info: Option<&NodeInfo>,
    ) -> Result<Cow<'p, Pod>, ClaimObstacle> {
        if !self.dra.is_served {
            return Ok(Cow::Borrowed(pod));
        }
        // This holds also on a node whose slices are away, where a kubelet would run the pod without its devices.
        if pod.constraints().affinity.names_node() && self.needs_scheduler(pod, node) {
            return Err(ClaimObstacle::NeedsScheduler);
        }
        if pod.claims.is_none() && !node.has_dra() {
            return Ok(Cow::Borrowed(pod));
        }
        let none = PodClaims::default();
        let claims = pod.claims.as_deref().unwrap_or(&none);
        let mut refused = self.refused_allocations.get(&pod.uid).into_iter().flatten();
        let (mut claimed, basis, doubt) = if claims.basis == Basis::Allocation || claims.doubt.is_some() {
            (claims.claimed.clone(), claims.basis, &claims.doubt)
        } else if let Some(refused) = refused.find(|refused| refused.node.as_ref() == Some(&node.name)) {
            // A scheduler would most likely allocate the same again.
            (refused.claimed.clone(), Basis::Allocation, &refused.doubt)
        } else {
            let forecast = Forecast { pod, node, node_info, claimed: Claimed::default() };
            (forecast.run(self, claims)?, Basis::Node, &None)
        };
        if let Some(doubt) = doubt {
            return Err(ClaimObstacle::Doubt(doubt.clone()));
        }
        if pod.traits.exclusive {
            self.add_rest_of_node(pod, node, node_info, &mut claimed);
        }
        // Most pods get on every node just what they ask for. They need no copy, and nothing recorded on them
        // until their claims are allocated.
        if claimed == claims.claimed && (basis == Basis::Node || basis == claims.basis) {
            return Ok(Cow::Borrowed(pod));
        }
        let mut placed = pod.clone();
        placed.set_claims(PodClaims { claimed, basis, ..claims.clone() });
        Ok(Cow::Owned(placed))
    }

    /// Whether the pod needs devices that are not allocated yet, of whichever driver. If it were let onto its
    /// node, it could be given them later through another pod that shares its claim, and never be judged.
    fn needs_scheduler(&self, pod: &Pod, node: &Node) -> bool {
        let is_allocated = |reference: &Reference| {
            let claim = reference.claim.as_ref().and_then(|key| self.dra.claims.get(key));
            claim.is_some_and(|claim| claim.gpus.is_some() && !claim.is_being_freed)
        };
        !pod.claims.iter().flat_map(|claims| &claims.references).all(is_allocated)
            || !self.requests_for_dra(pod, node).is_empty()
    }

    /// Whether admission can give an exclusive pod the rest of these GPUs by raising its requests. If not,
    /// the pod holds and pays for them all the same, as no other pod may join it on its node.
    pub fn can_request_rest(&self, pod: &Pod, gpu: &Gpu) -> bool {
        let asks_for_all = pod.claims.as_ref().is_some_and(|claims| claims.estimate.asks_for_all());
        !(asks_for_all && gpu.source.has_dra()) && self.name_to_request(gpu).is_some()
    }

    /// The extended resource that a pod can request to get such a GPU, if there is one.
    pub fn name_to_request<'a>(&'a self, gpu: &'a Gpu) -> Option<&'a Name> {
        if gpu.source == Source::Dra { self.dra.mapping_for(gpu) } else { Some(&gpu.resource) }
    }

    fn add_rest_of_node(&self, pod: &Pod, node: &Node, node_info: Option<&NodeInfo>, claimed: &mut Claimed) {
        let whole =
            node_info.map_or_else(|| node.installed.clone(), |info| info.exclusive_requests(&self.catalog));
        let requests = pod.requests();
        for gpu in node.gpus.iter().filter(|gpu| !self.can_request_rest(pod, gpu)) {
            let resource = &gpu.resource;
            let has = requests.get(resource) - claimed.replaces.get(resource) + claimed.gpus.get(resource);
            claimed.gpus.add_one(resource, (whole.get(resource) - has).max(0));
        }
    }

    /// Whether the pod's selectors are sure to accept the GPUs of this node. Pods are evicted for it only
    /// where that is so. A selector that we cannot follow is trusted if all such GPUs are of one type.
    pub fn surely_selects(&self, pod: &Pod, node: &Node) -> bool {
        let is_sure = |Ask { selection, .. }: &Ask| {
            let has_one_type =
                |gpu: &Gpu| self.gpus().all(|(other, _)| !selection.admits(other) || other.kind == gpu.kind);
            let suits =
                |gpu: &Gpu| selection.has_product(gpu) && (!selection.is_narrowed || has_one_type(gpu));
            let mut gpus = node.gpus.iter().filter(|gpu| selection.is_of_its_driver(gpu));
            selection.drivers.is_empty() || gpus.any(suits)
        };
        let estimated = pod.claims.iter().flat_map(|claims| &claims.estimate.claims);
        estimated.flat_map(|claim| &claim.requests).all(|alternatives| alternatives.iter().any(is_sure))
    }
}

impl Forecast<'_> {
    fn run(mut self, cluster: &Cluster, claims: &PodClaims) -> Result<Claimed, ClaimObstacle> {
        for claim in &claims.estimate.claims {
            match &claim.allocated {
                Some(AllocatedClaim { node, claimed, .. }) if *node == self.node.name => {
                    self.claimed.add(claimed)
                }
                Some(AllocatedClaim { is_in_use: true, .. }) => return Err(ClaimObstacle::InUseElsewhere),
                _ => {
                    for alternatives in &claim.requests {
                        let chosen = self.choose(alternatives).ok_or(ClaimObstacle::NoSuchDevices)?;
                        self.claimed.add(&chosen);
                    }
                }
            }
        }
        if claims.estimate.asks().all(|ask| ask.selection.drivers.is_empty()) {
            // This is empty unless a refused allocation has shown that the pod does get GPUs.
            self.claimed.gpus.raise_to(&claims.claimed.gpus);
        }
        for (resource, count) in self.pod.requests().extended() {
            if cluster.is_alias(resource) {
                self.claimed.replaces.set(resource, count);
            } else if gpu::is_gpu(resource) && !self.node.without_dra().allocatable.has(resource) {
                self.serve_request(cluster, resource, count)?;
            }
        }
        Ok(self.claimed)
    }

    /// Follows a request for a GPU resource that no device plugin serves on this node.
    fn serve_request(&mut self, cluster: &Cluster, resource: &Name, count: i64) -> Result<(), ClaimObstacle> {
        let Some(ask) = cluster.ask_for(resource, count) else {
            let is_only_by_dra = self.node.has_only_by_dra(resource);
            return if is_only_by_dra { Err(ClaimObstacle::Unmapped(resource.clone())) } else { Ok(()) };
        };
        // The class may select devices that count under another name, such as partitions for `amd.com/gpu`.
        let is_as_requested =
            |chosen: &Claimed| chosen.devices.is_empty() && chosen.gpus.get(resource) == count;
        if let Some(chosen) =
            self.choose(&[ask]).filter(|chosen| !chosen.gpus.is_empty() && !is_as_requested(chosen))
        {
            self.claimed.add(&chosen);
            self.claimed.replaces.set(resource, count);
        }
        Ok(())
    }

    /// The first alternative that the node has free GPUs for, as a scheduler would choose. If it has them for
    /// none, this is the smallest, which then shows as a lack of room.
    fn choose(&self, alternatives: &[Ask]) -> Option<Claimed> {
        let mut smallest: Option<Claimed> = None;
        for ask in alternatives {
            if ask.selection.drivers.is_empty() {
                return Some(Claimed::default());
            }
            let mut gpus: Vec<_> = self.node.gpus.iter().filter(|gpu| self.could_give(ask, gpu)).collect();
            gpus.sort_by_key(|gpu| gpu.is_slice);
            for gpu in gpus {
                let given = self.give(ask, gpu);
                let is_free =
                    !given.devices.is_empty() || given.gpus.get(&gpu.resource) <= self.free(&gpu.resource);
                if is_free && ask.selection.has_product(gpu) {
                    return Some(given);
                }
                smallest =
                    smallest.into_iter().chain([given]).min_by_key(|given| gpu::gpu_count(&given.gpus));
            }
        }
        smallest
    }

    fn could_give(&self, ask: &Ask, gpu: &Gpu) -> bool {
        ask.selection.admits(gpu)
            || (self.cuts_for(ask) && !gpu.is_slice && ask.selection.is_of_its_driver(gpu))
    }

    fn cuts_for(&self, ask: &Ask) -> bool {
        self.node.dra_cards.are_cut_on_demand && ask.selection.is_slice == Some(true)
    }

    fn free(&self, resource: &str) -> i64 {
        let free = self
            .node_info
            .map_or(self.node.installed.get(resource), |info| info.free_for(self.pod, resource));
        free - self.claimed.gpus.get(resource)
    }

    fn give(&self, ask: &Ask, gpu: &Gpu) -> Claimed {
        let (resource, mut given) = (&gpu.resource, Claimed::default());
        let count = match ask.count {
            Count::All => self.node.allocatable.get(resource).max(1),
            Count::Exactly(_) if self.cuts_for(ask) => 1,
            Count::Exactly(count) => count,
        };
        // A scheduler may put the pod on a card that is in use already. We cannot tell whether that card has
        // room, so we hope so and leave it to the binding webhook.
        let may_share = count == 1
            && !self.pod.constraints().needs_unused_card
            && (self.cuts_for(ask) || self.node.dra_cards.are_shareable);
        match self.node_info.filter(|_| may_share).and_then(|node_info| self.card_in_use(node_info, resource))
        {
            Some(id) => given.add_device(resource, id),
            None => given.gpus.set(resource, count),
        }
        given
    }

    /// A card that is used by a pod of the same reservation as this one, or like it of none.
    fn card_in_use<'n>(&self, node_info: &'n NodeInfo, resource: &str) -> Option<&'n Name> {
        let pods = node_info.pods().iter().map(|pod_info| &pod_info.pod);
        let mut alike = pods
            .filter(|other| other.uid != self.pod.uid && other.inside == self.pod.constraints().reservation);
        alike.find_map(|other| other.devices(resource).first())
    }
}
