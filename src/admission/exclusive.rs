//! Gives an exclusive pod all of a node's GRES.
//!
//! Requests cannot change after creation, so if nodes differ, the kind of node must be chosen now. We take
//! the free node of the lowest weight and then the smallest size. If none is free, we take the kind with the
//! shortest queue. A template counts as one node that is not free. A gang's replacement gets the kind of the node
//! that is kept for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::draft::Draft;
use super::request::Refused;
use crate::api::keys;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::pairs::show_pairs;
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

pub fn take_a_node(draft: &mut Draft) -> Result<(), Refused> {
    if !draft.traits.exclusive {
        return Ok(());
    }
    let (cluster, pod) = (draft.cluster, draft.pod());
    draft.require_readable_claims(keys::EXCLUSIVE)?;
    if draft.awaits_unknown_node {
        draft.traits.is_unsized = true;
        draft.note(format!(
            "the pod will hold and pay for every GPU of its node, but gets only those that it asks for, as no \
             node or template shows how many there will be ({RULE})"
        ));
        return Ok(());
    }
    // If a tier was picked because one node had room for it, size the pod for that node.
    let assumed = draft.object.annotation(keys::PROMISED_NODE).and_then(|node| cluster.node_info(node));
    let (node_info, is_free) = assumed.map_or_else(|| choose(draft), |node_info| Ok((node_info, true)))?;
    for (resource, amount) in node_info.exclusive_requests(&cluster.catalog).iter() {
        if node_info.node.gpu(resource).is_none_or(|gpu| cluster.can_request_rest(&pod, gpu)) {
            draft.raise(resource, amount, RULE)?;
        } else if draft.amounts().get(resource) < amount && draft.open_ended_claims().is_none() {
            draft.note(format!(
                "the pod holds and pays for every {resource} of its node, but gets only those that it claims, \
                 as no DeviceClass maps that resource: claim with allocationMode All to get them all ({RULE})"
            ));
        }
    }
    if is_free {
        draft.object.annotate(keys::PROMISED_NODE, node_info.node.name.as_str());
    }
    draft.is_shaped = true;
    Ok(())
}

/// The node to size the pod for, and whether it is free now.
fn choose<'a>(draft: &Draft<'a>) -> Result<(&'a NodeInfo, bool), Invalid> {
    let (cluster, pod) = (draft.cluster, Arc::new(draft.pod()));
    let pre_filter = PreFilterState::with(cluster, &pod, draft.now, Pools::Ignored).ok();
    let policies: Vec<_> = cluster.policies_for(&pod).map(|(policy, _)| policy).collect();
    let variants = with_tiers(cluster, &pod).unwrap_or_default();
    let mut kinds = BTreeMap::<_, Kind>::new();
    for node_info in cluster
        .nodes_and_templates()
        .filter(|node_info| policies.iter().all(|policy| policy.has_node(&node_info.node)))
    {
        if variants.iter().any(|variant| could_ever_have(cluster, variant, node_info)) {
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
            let is_free = || {
                !node_info.is_template()
                    && node_info.node.allocatable.covers(&shape)
                    && node_info.has_unassumed_room(&pod)
                    && pre_filter.as_ref().is_some_and(|pre_filter| pre_filter.could_start_on(node_info))
            };
            kind.free = kind.free.or_else(|| is_free().then_some(node_info));
            kind.node_infos.push(node_info);
        }
    }
    let replaced = cluster.gangs.of(&pod).and_then(|gang| gang.vacancies().last()?.node.as_ref());
    let mut over_limit = None;
    let mut turns = |kind: &Kind| {
        let (mut raised, node) = (Pod::clone(&pod), &kind.node_infos[0].node);
        raised.amounts.raise_to(&kind.node_infos[0].exclusive_requests(&cluster.catalog));
        let within = QuotaCheck::new(cluster, &raised, &policies, Pools::Ignored, draft.now)
            .and_then(|quota_check| quota_check.check_on(&raised, node));
        within.map_err(|refusal| over_limit = Some(Refusal::Limit(refusal))).ok()?;
        let usable = |node_info: &&&NodeInfo| {
            pod.constraints().affinity.allows(&node_info.node)
                && (node_info.holds().is_empty() || pod.constraints().reservation.is_some())
        };
        let ahead = cluster.backlog.get(&backlog_key(&raised.amounts)).map_or(0.0, |&count| count as f64);
        let has_room_kept = kind.node_infos.iter().any(|node_info| Some(&node_info.node.name) == replaced);
        Some(if has_room_kept {
            f64::NEG_INFINITY
        } else if kind.free.is_some() {
            0.0
        } else {
            (ahead + 1.0) / kind.node_infos.iter().filter(usable).count() as f64
        })
    };
    let best =
        kinds.values().filter_map(|kind| Some((turns(kind)?, kind))).min_by(|(a, _), (b, _)| a.total_cmp(b));
    best.map(|(_, kind)| (kind.free.unwrap_or(kind.node_infos[0]), kind.free.is_some())).ok_or_else(|| {
        let cause = match (over_limit, &pod.constraints().reservation) {
            (Some(refusal), _) => format!("a whole node is more than the pod may have: {refusal}"),
            (None, Some(name)) => {
                format!("reservation {name} holds no node whole that has what the pod asks for")
            }
            (None, None) => "no node that the pod may use has what it asks for".into(),
        };
        Invalid::new(keys::EXCLUSIVE, cause)
    })
}

/// Whether the pod could have this node to itself once it is empty and up.
fn could_ever_have(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> bool {
    let (node, constraints) = (&node_info.node, pod.constraints());
    let entry = constraints
        .reservation
        .as_ref()
        .and_then(|name| cluster.reservation(name))
        .filter(|entry| !entry.reservation.has(Flag::Flex));
    let is_reserved_whole =
        entry.is_none_or(|entry| match (&entry.assignment, node_info.hold(&entry.reservation.name)) {
            (_, Some(hold)) => {
                node_info.exclusive_requests(&cluster.catalog).iter().all(|(resource, all)| {
                    cap(&hold.reservation, &hold.amounts, resource).is_none_or(|cap| cap >= all)
                })
            }
            (Some(_), None) => entry.reservation.releases_pods(),
            (None, None) => cluster.may_book(&entry.reservation.demand, node),
        });
    cluster.could_ever_take(pod, node) && constraints.affinity.selects(node) && is_reserved_whole
}
