//! Foresees which GPUs a scheduler would allocate to a waiting pod on one node.

use std::borrow::Cow;
use std::fmt;

use super::Cluster;
use crate::model::dra::claim::Count;
use crate::model::gpu::{self, Gpu, Source, gpu_count};
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::claims::{AllocatedClaim, Allocation, Ask, Basis, Claimed, PodClaims, Reference};
use crate::parse::Name;

/// Why a pod's GPUs cannot be counted on a node, or cannot be had there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum ClaimObstacle {
    /// The GPUs cannot be counted, for this reason.
    #[serde(rename = "Doubt")]
    Uncountable(Name),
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
            Self::Uncountable(cause) => write!(f, "the pod's GPUs cannot be counted: {cause}"),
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
        let no_claims = PodClaims::default();
        let claims = pod.claims.as_deref().unwrap_or(&no_claims);
        if let Some(cause) = &claims.why_uncountable {
            return Err(ClaimObstacle::Uncountable(cause.clone()));
        }
        let (mut claimed, basis) = if claims.basis == Basis::Allocation {
            (claims.claimed.clone(), Basis::Allocation)
        } else if let Some(refused) = self.refused_allocation_on(pod, node) {
            if let Some(cause) = &refused.why_uncountable {
                return Err(ClaimObstacle::Uncountable(cause.clone()));
            }
            // A scheduler would most likely allocate the same again.
            (refused.claimed.clone(), Basis::Allocation)
        } else {
            let forecast = Forecast { pod, node, node_info, claimed: Claimed::default() };
            (forecast.run(self, claims)?, Basis::Node)
        };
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

    /// What the pod was allocated on this node when we lately refused its binding there.
    fn refused_allocation_on(&self, pod: &Pod, node: &Node) -> Option<&Allocation> {
        let refused = self.refused_allocations.get(&pod.uid)?;
        refused.iter().find(|allocation| allocation.node.as_ref() == Some(&node.name))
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
    pub fn can_request_remaining(&self, pod: &Pod, gpu: &Gpu) -> bool {
        let asks_for_all = pod.claims.as_ref().is_some_and(|claims| claims.estimate.asks_for_all());
        !(asks_for_all && gpu.source.has_dra()) && self.name_to_request(gpu).is_some()
    }

    /// The extended resource that a pod can request to get such a GPU, if there is one.
    pub fn name_to_request<'a>(&'a self, gpu: &'a Gpu) -> Option<&'a Name> {
        if gpu.source == Source::Dra { self.dra.mapping_for(gpu) } else { Some(&gpu.resource) }
    }

    /// Adds the node's GPUs that an exclusive pod holds although it cannot request them.
    fn add_rest_of_node(&self, pod: &Pod, node: &Node, node_info: Option<&NodeInfo>, claimed: &mut Claimed) {
        let whole =
            node_info.map_or_else(|| node.installed.clone(), |info| info.exclusive_requests(&self.catalog));
        let requests = pod.requests();
        for gpu in node.gpus.iter().filter(|gpu| !self.can_request_remaining(pod, gpu)) {
            let resource = &gpu.resource;
            let already_has =
                requests.get(resource) - claimed.replaces.get(resource) + claimed.gpus.get(resource);
            claimed.gpus.add_one(resource, (whole.get(resource) - already_has).max(0));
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
            if self.node.has_only_by_dra(resource) {
                return Err(ClaimObstacle::Unmapped(resource.clone()));
            }
            return Ok(());
        };
        let Some(chosen) = self.choose(&[ask]) else { return Ok(()) };
        // The class may select devices that count under another name, such as partitions for `amd.com/gpu`.
        let is_as_requested = chosen.devices.is_empty() && chosen.gpus.get(resource) == count;
        if !chosen.gpus.is_empty() && !is_as_requested {
            self.claimed.add(&chosen);
            self.claimed.replaces.set(resource, count);
        }
        Ok(())
    }

    /// The first alternative that the node has free GPUs for, as a scheduler would choose. If it has free
    /// GPUs for none, this is the smallest alternative, which then shows as a lack of room.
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
                if smallest.as_ref().is_none_or(|smallest| gpu_count(&given.gpus) < gpu_count(&smallest.gpus))
                {
                    smallest = Some(given);
                }
            }
        }
        smallest
    }

    fn could_give(&self, ask: &Ask, gpu: &Gpu) -> bool {
        ask.selection.admits(gpu)
            || (self.cuts_for(ask) && !gpu.is_slice && ask.selection.is_of_its_driver(gpu))
    }

    /// Whether the node would cut a slice from a whole card for this alternative.
    fn cuts_for(&self, ask: &Ask) -> bool {
        self.node.dra_cards.are_cut_on_demand && ask.selection.is_slice == Some(true)
    }

    fn free(&self, resource: &str) -> i64 {
        let free = self
            .node_info
            .map_or(self.node.installed.get(resource), |info| info.free_for(self.pod, resource));
        free - self.claimed.gpus.get(resource)
    }

    /// What the pod would get for this alternative from GPUs of this kind.
    fn give(&self, ask: &Ask, gpu: &Gpu) -> Claimed {
        let resource = &gpu.resource;
        let count = match ask.count {
            Count::All => self.node.allocatable.get(resource).max(1),
            Count::Exactly(_) if self.cuts_for(ask) => 1,
            Count::Exactly(count) => count,
        };
        // A scheduler may put the pod on a card that is in use already. We cannot tell whether that card has
        // room, so we assume that it has, and leave the check to the binding webhook.
        let may_share = count == 1
            && !self.pod.constraints().needs_unused_card
            && (self.cuts_for(ask) || self.node.dra_cards.are_shareable);
        let mut given = Claimed::default();
        if may_share && let Some(id) = self.card_in_use(resource) {
            given.add_device(resource, id);
        } else {
            given.gpus.set(resource, count);
        }
        given
    }

    /// A card that another pod uses in the reservation that this pod names. If this pod names none, it is a card
    /// that a pod uses outside any reservation.
    fn card_in_use(&self, resource: &str) -> Option<&Name> {
        let reservation = &self.pod.constraints().reservation;
        let pods = self.node_info?.pods().iter().map(|pod_info| &pod_info.pod);
        let mut others = pods.filter(|other| other.uid != self.pod.uid && other.inside == *reservation);
        others.find_map(|other| other.devices(resource).first())
    }
}
