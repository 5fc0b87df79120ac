//! Gives an exclusive pod all of a node's GRES.
//!
//! Requests cannot change after creation, so if nodes differ, the kind of node must be chosen now. We take
//! the free node of the lowest weight and then the smallest size. If none is free, we take the kind with the
//! shortest queue. A template counts as one node that is not free. A gang's replacement gets the kind of the node
//! that is kept for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::topology;
use crate::admission::draft::Draft;
use crate::admission::request::Refused;
use crate::api::keys;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::pairs::show_pairs;
use crate::model::policy::Policy;
use crate::model::reservation::Flag;
use crate::model::resource_list::{CPU, ResourceList};
use crate::parse::{Invalid, Name};
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::fit::holds::cap;
use crate::scheduling::fit::tiers::with_tiers;
use crate::scheduling::refusal::Refusal;

const RULE: &str = "an exclusive pod has the whole node";

/// The name under which exclusive pods of these amounts are counted in the backlog.
pub fn backlog_key(amounts: &ResourceList) -> Name {
    format!("exclusive/{}", show_pairs(amounts.extended())).into()
}

/// A group of nodes that would give the pod the same requests, at the same cost.
#[derive(Default)]
struct Kind<'a> {
    node_infos: Vec<&'a NodeInfo>,
    free: Option<&'a NodeInfo>,
}

/// Identifies a [`Kind`]. The lowest weight sorts first, and then the smallest node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KindKey {
    weight: i64,
    gpus: i64,
    all_gres: i64,
    cpu: i64,
    requests: String,
    gpu_type: Option<Name>,
}

/// The node that the pod is sized for.
struct Choice<'a> {
    node_info: &'a NodeInfo,
    is_free: bool,
}

pub fn take_a_node(draft: &mut Draft) -> Result<(), Refused> {
    if !draft.pod.traits.exclusive {
        return Ok(());
    }
    let cluster = draft.cluster;
    let before_raising = draft.pod.clone();
    draft.require_readable_claims(keys::EXCLUSIVE)?;
    if draft.awaits_unknown_node {
        draft.pod_mut().traits.is_unsized = true;
        draft.note(format!(
            "the pod will hold and pay for every GPU of its node, but gets only those that it asks for, as no \
             node or template shows how many there will be ({RULE})"
        ));
        return Ok(());
    }
    // If a tier was picked because one node had room for it, size the pod for that node.
    let Choice { node_info, is_free } =
        match draft.promised_node.as_ref().and_then(|node| cluster.node_info(node)) {
            Some(node_info) => Choice { node_info, is_free: true },
            None => choose(draft)?,
        };
    for (resource, amount) in node_info.exclusive_requests(&cluster.catalog).iter() {
        if node_info.node.gpu(resource).is_none_or(|gpu| cluster.can_request_remaining(&before_raising, gpu))
        {
            draft.raise(resource, amount, RULE)?;
        } else if draft.amounts().get(resource) < amount && draft.open_ended_claims().is_none() {
            draft.note(format!(
                "the pod holds and pays for every {resource} of its node, but gets only those that it claims, \
                 as no DeviceClass maps that resource: claim with allocationMode All to get them all ({RULE})"
            ));
        }
    }
    if is_free {
        draft.promised_node = Some(node_info.node.name.clone());
    }
    draft.pod_mut().constraints_mut().unshaped = false;
    Ok(())
}

/// Chooses the kind of node for which the pod would wait least, among those that are within its limits.
fn choose<'a>(draft: &Draft<'a>) -> Result<Choice<'a>, Invalid> {
    let cluster = draft.cluster;
    let policies: Vec<_> = cluster.policies_for(&draft.pod).map(|(policy, _)| policy).collect();
    let mut over_limit = None;
    let mut waits = Vec::new();
    for kind in kinds(draft, &policies).into_values() {
        let sample = kind.node_infos[0];
        let mut raised = Pod::clone(&draft.pod);
        raised.amounts.raise_to(&sample.exclusive_requests(&cluster.catalog));
        raised.constraints_mut().unshaped = false;
        let within_limits = QuotaCheck::new(cluster, &raised, &policies, Pools::Ignored, draft.request.now)
            .and_then(|quota_check| quota_check.check_on(&raised, &sample.node));
        match within_limits {
            Ok(_) => waits.push((turns_to_wait(cluster, &raised, &kind), kind, Arc::new(raised))),
            Err(exceeded) => over_limit = Some(Refusal::Limit(exceeded)),
        }
    }
    topology::keep_choices_that_suit_domain(draft, &mut waits, |(_, _, raised)| raised, Pod::has_size_of);
    if let Some((_, kind, _)) = waits.iter().min_by(|(a, ..), (b, ..)| a.total_cmp(b)) {
        return Ok(Choice {
            node_info: kind.free.unwrap_or(kind.node_infos[0]),
            is_free: kind.free.is_some(),
        });
    }
    let cause = if let Some(refusal) = over_limit {
        format!("a whole node is more than the pod may have: {refusal}")
    } else if let Some(name) = &draft.pod.constraints().reservation {
        format!("reservation {name} holds no node whole that has what the pod asks for")
    } else {
        "no node that the pod may use has what it asks for".into()
    };
    Err(Invalid::new(keys::EXCLUSIVE, cause))
}

/// The nodes and templates that the pod could ever have to itself, by kind.
fn kinds<'a>(draft: &Draft<'a>, policies: &[&Policy]) -> BTreeMap<KindKey, Kind<'a>> {
    let cluster = draft.cluster;
    let pod = &draft.pod;
    let pre_filter = PreFilterState::with(cluster, pod, draft.request.now, Pools::Ignored).ok();
    let variants = with_tiers(cluster, pod).unwrap_or_default();
    let mut kinds = BTreeMap::<_, Kind>::new();
    for node_info in cluster.nodes_and_templates() {
        let is_possible = policies.iter().all(|policy| policy.has_node(&node_info.node))
            && variants.iter().any(|variant| could_ever_have(cluster, variant, node_info));
        if !is_possible {
            continue;
        }
        let shape = node_info.exclusive_requests(&cluster.catalog);
        let key = KindKey {
            weight: node_info.effective.weight,
            gpus: gpu_count(&shape),
            all_gres: shape.iter().map(|(_, amount)| amount).fold(0, i64::saturating_add),
            cpu: node_info.node.allocatable.get(CPU),
            requests: show_pairs(shape.iter()),
            gpu_type: node_info.node.gpu_type(&shape),
        };
        let kind = kinds.entry(key).or_default();
        kind.node_infos.push(node_info);
        if kind.free.is_none()
            && !node_info.is_template()
            && node_info.node.allocatable.covers(&shape)
            && node_info.has_unassumed_room(pod)
            && pre_filter.as_ref().is_some_and(|pre_filter| pre_filter.could_start_on(node_info))
        {
            kind.free = Some(node_info);
        }
    }
    kinds
}

/// How many exclusive pods each node of this kind must run before it is done with this one, whose requests have
/// been raised for that kind. It is 0 if a node is free, and less if one is kept for the pod's gang.
fn turns_to_wait(cluster: &Cluster, pod: &Pod, kind: &Kind) -> f64 {
    let kept_node = cluster.gangs.of(pod).and_then(|gang| gang.vacancies().last()?.node.as_ref());
    if kind.node_infos.iter().any(|node_info| Some(&node_info.node.name) == kept_node) {
        return f64::NEG_INFINITY;
    }
    if kind.free.is_some() {
        return 0.0;
    }
    let constraints = pod.constraints();
    let is_usable = |node_info: &NodeInfo| {
        constraints.affinity.allows(&node_info.node)
            && (node_info.holds().is_empty() || constraints.reservation.is_some())
    };
    let ahead = cluster.backlog.get(&backlog_key(&pod.amounts)).map_or(0.0, |&count| count as f64);
    (ahead + 1.0) / kind.node_infos.iter().filter(|node_info| is_usable(node_info)).count() as f64
}

/// Whether the pod could have this node to itself once it is empty and up.
fn could_ever_have(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    cluster.could_ever_take(pod, &node_info.node)
        && pod.constraints().affinity.selects(&node_info.node)
        && suits_its_reservation(cluster, pod, node_info)
}

/// A pod that must stay within its reservation needs a node that the reservation holds whole, or may yet get.
fn suits_its_reservation(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    let Some(entry) = pod.constraints().reservation.as_ref().and_then(|name| cluster.reservation(name))
    else {
        return true;
    };
    if entry.reservation.has(Flag::Flex) {
        true
    } else if let Some(hold) = node_info.hold(&entry.reservation.name) {
        let whole = node_info.exclusive_requests(&cluster.catalog);
        whole.iter().all(|(resource, all)| {
            cap(&hold.reservation, &hold.amounts, resource).is_none_or(|cap| cap >= all)
        })
    } else if entry.assignment.is_some() {
        entry.reservation.releases_pods()
    } else {
        cluster.may_book(&entry.reservation.demand, &node_info.node)
    }
}
