//! Finds the pods that no node could ever take.

use std::cell::LazyCell;
use std::sync::Arc;

use super::fit::claims::uncountable;
use super::fit::exclusive::is_sized_for_smaller_node;
use super::fit::holds::cap;
use super::fit::tiers::with_tiers;
use super::places::places_for;
use super::refusal::Refusal;
use super::topology::chooser::{Site, most_places};
use super::topology::constraint::Tie;
use super::topology::shortage::DomainShortage;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::claims::PodClaims;
use crate::model::pod::gang::Membership;
use crate::model::policy::combined::Headroom;
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::ReservationInfo;

/// Only so many kinds of pod in one gang are checked against all nodes.
pub const MAX_SHAPES: usize = 16;

/// Why no node could take the pod even if it were empty and up, if that is so.
pub fn never_fits(cluster: &Cluster, pod: &Arc<Pod>) -> Option<Refusal> {
    if pod.claims.as_ref().is_some_and(|claims| claims.why_uncountable.is_some()) {
        return uncountable(cluster, pod);
    }
    let variants = with_tiers(cluster, pod).ok()?;
    // A cluster with no nodes is still being set up, and a node that has just lost its GPUs may get them
    // back.
    if cluster.nodes_and_templates().next().is_none() || cluster.has_unknown_device_losses() {
        return None;
    }
    let policies: Vec<_> = cluster.policies_for(pod).map(|(policy, _)| policy).collect();
    let mut partition = None;
    for node_info in cluster.nodes_and_templates() {
        let node = &node_info.node;
        let is_large_enough = variants.iter().any(|variant| cluster.could_ever_take(variant, node));
        if !is_large_enough
            || is_kept_out_by_headroom(node_info, pod)
            || !pod.constraints().affinity.selects(node)
        {
            continue;
        }
        match policies.iter().find(|policy| !policy.has_node(node)) {
            Some(policy) => partition = Some(policy.name.clone()),
            None => return None,
        }
    }
    let by_claims = if partition.is_none() { claim_obstacle(cluster, pod) } else { None };
    Some(by_claims.unwrap_or(Refusal::NoSuchNode { partition }))
}

/// Why the nodes could not take all these pods at once even if they were empty and up, if that is sure. Each of the
/// pods must fit some node by itself. Only the nodes that `suits` accepts count.
pub fn gang_never_fits(
    cluster: &Cluster,
    members: &[Arc<Pod>],
    suits: &dyn Fn(&Node) -> bool,
) -> Option<Refusal> {
    if let Some(refusal) = never_fits_domains(cluster, members, Tie::required, suits) {
        return Some(refusal);
    }
    let shapes = || members.chunk_by(|a, b| a.is_like(b));
    let may_grow = shapes().any(|alike| suitable_templates(cluster, &alike[0]).next().is_some());
    if may_grow || cluster.node_infos().next().is_none() || cluster.has_unknown_device_losses() {
        return None;
    }
    let mut checked: Vec<&Arc<Pod>> = Vec::new();
    let mut without_place = 0;
    for pod in shapes().map(|alike| &alike[0]) {
        if checked.len() >= MAX_SHAPES || checked.iter().any(|other| other.is_like(pod)) {
            continue;
        }
        checked.push(pod);
        let node_infos = cluster.node_infos().filter(|node_info| suits(&node_info.node));
        let places = node_infos.map(|node_info| places_when_empty(cluster, pod, node_info));
        let places = places.fold(0, usize::saturating_add);
        let alike = members.iter().filter(|other| other.is_like(pod)).count();
        without_place = without_place.max(alike - cluster.places_apart(pod, alike));
        let rivals = members.iter().filter(|other| takes_place_of(other, pod)).count();
        without_place = without_place.max(rivals.saturating_sub(places));
    }
    if without_place == 0 {
        return None;
    }
    Some(Refusal::GangTooLarge { pods: members.len(), places: members.len() - without_place })
}

/// Why no domains could keep these pods together even if they were empty and up, if that is sure. `tie_of` says what
/// keeps a pod to its fellows.
pub fn never_fits_domains(
    cluster: &Cluster,
    members: &[Arc<Pod>],
    tie_of: impl Fn(&Cluster, &Membership) -> Tie,
    suits: &dyn Fn(&Node) -> bool,
) -> Option<Refusal> {
    let tied = members.iter().filter(|pod| pod.is_tied());
    let largest = tied.clone().max_by_key(|pod| gpu_count(&pod.amounts))?;
    let tie = tie_of(cluster, largest.gang.as_ref()?);
    let may_grow = || suitable_templates(cluster, largest).any(|template| tie.area_of(template).is_some());
    if tie.is_none()
        || may_grow()
        || cluster.node_infos().next().is_none()
        || cluster.has_unknown_device_losses()
    {
        return None;
    }
    let site = |node_info| Site::new(node_info, &tie, places_when_empty(cluster, largest, node_info), ());
    let sites: Vec<_> =
        cluster.node_infos().filter(|node_info| suits(&node_info.node)).filter_map(site).collect();
    let places = most_places(&sites, tie.constraint);
    // Every pod of a segment counts as the largest, and only whole segments are placed.
    let pods = match tie.constraint.segment() {
        Some(size) => tied.count().next_multiple_of(size),
        None => tied.filter(|other| takes_place_of(other, largest)).count(),
    };
    let shortage = || DomainShortage::new(cluster, &tie, &sites, pods, places);
    (places < pods).then(|| Refusal::DomainsTooSmall(Box::new(shortage())))
}

/// Whether `other` is sure to take at least one of the places that `pod` could have. It does if it asks for at least as
/// much, of the same nodes.
fn takes_place_of(other: &Pod, pod: &Pod) -> bool {
    if other.is_like(pod) {
        return true;
    }
    if is_sized(pod) && !other.has_size_of(pod) {
        return false;
    }
    // A pod that allows only one of its like on a node may still share the node with another kind of pod.
    let cannot_share_place =
        !pod.may_exclude_its_like() || other.traits.exclusive || pod.singleton_shared_with(other).is_some();
    cannot_share_place
        && (other.traits.exclusive || !pod.traits.exclusive)
        && other.amounts.covers(&pod.amounts)
        && other.constraints().affinity == pod.constraints().affinity
        && other.constraints().needs == pod.constraints().needs
        && other.opt_ins == pod.opt_ins
}

/// Whether the pod is exclusive, and takes only nodes of one size. That of a pod with claims depends on its node.
fn is_sized(pod: &Pod) -> bool {
    pod.traits.exclusive && !pod.traits.is_unsized && pod.claims.is_none()
}

/// How many such pods the node could take if it were empty.
fn places_when_empty(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> usize {
    let node = &node_info.node;
    let is_usable = cluster.could_ever_take(pod, node)
        && pod.constraints().affinity.selects(node)
        && cluster.policies_for(pod).all(|(policy, _)| policy.has_node(node));
    if !is_usable || (is_sized(pod) && is_sized_for_smaller_node(cluster, pod, node_info)) {
        return 0;
    }
    let mut places = places_for(pod, node, |resource| node.installed.get(resource));
    let named = pod.constraints().reservation.as_ref().and_then(|name| cluster.reservation(name));
    let confines = |entry: &&ReservationInfo| {
        entry.assignment.is_some() && !entry.reservation.has(Flag::Flex) && !entry.reservation.releases_pods()
    };
    if let Some(ReservationInfo { reservation, .. }) = named.filter(confines) {
        let Some(hold) = node_info.hold(&reservation.name) else { return 0 };
        let in_hold = |resource: &str| cap(reservation, &hold.amounts, resource).unwrap_or(i64::MAX);
        places = places.min(places_for(pod, node, in_hold));
    }
    // A claim that is made from a template is the pod's own.
    let shares_none =
        |claims: &Arc<PodClaims>| claims.references.iter().all(|claim| claim.template.is_some());
    if let Ok(placed) = cluster.pod_on_empty(pod, node)
        && let Some(claims) = placed.claims.as_ref().filter(|claims| shares_none(claims))
    {
        for (resource, gpus) in claims.claimed.gpus.iter() {
            places = places.min((node.installed.get(resource) / gpus) as usize);
        }
    }
    places.max(1)
}

/// What keeps the pod's claims or requests from being served through DRA, if it is the same on every node
/// that has such GPUs.
fn claim_obstacle(cluster: &Cluster, pod: &Pod) -> Option<Refusal> {
    let with_dra = cluster.node_infos().filter(|node_info| node_info.node.has_dra());
    let mut obstacles = with_dra.map(|node_info| cluster.pod_on_empty(pod, &node_info.node).err());
    let first = obstacles.next()??;
    obstacles.all(|other| other.as_ref() == Some(&first)).then_some(Refusal::Claim(first))
}

/// Whether some node that is open to the pod would take the pod once it is empty, or a node made from a template
/// would.
pub fn has_suitable_node(cluster: &Cluster, pod: &Arc<Pod>) -> bool {
    suitable(cluster, pod, cluster.nodes_and_templates()).next().is_some()
}

pub fn suitable_templates<'a>(cluster: &'a Cluster, pod: &Arc<Pod>) -> impl Iterator<Item = &'a NodeInfo> {
    suitable(cluster, pod, cluster.templates())
}

/// Whether an autoscaler may add a node for the pod, going by the templates and by the nodes that exist.
pub fn may_get_new_node(cluster: &Cluster, pod: &Arc<Pod>) -> bool {
    (!cluster.knows_gpus() && gpu_count(&pod.amounts) > 0) || has_suitable_node(cluster, pod)
}

fn suitable<'a>(
    cluster: &'a Cluster,
    pod: &Arc<Pod>,
    node_infos: impl Iterator<Item = &'a NodeInfo>,
) -> impl Iterator<Item = &'a NodeInfo> {
    let variants = LazyCell::new(|| with_tiers(cluster, pod).unwrap_or_default());
    node_infos.filter(move |node_info| {
        variants.iter().any(|variant| cluster.could_ever_take(variant, &node_info.node))
            && cluster.is_open_to(pod, &node_info.node)
    })
}

fn is_kept_out_by_headroom(node_info: &NodeInfo, pod: &Pod) -> bool {
    let leaves = |kept: &Headroom| {
        pod.amounts.get(&kept.resource) <= (node_info.node.installed.get(&kept.resource) - kept.amount).max(0)
    };
    node_info.keeps_headroom_from(pod)
        && pod.constraints().reservation.is_none()
        && !node_info.effective.headroom.iter().all(leaves)
}
