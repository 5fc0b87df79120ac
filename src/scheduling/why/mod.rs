//! Why a pod waits, and what would help.
//!
//! The leader works out one [`Reason`] and writes it on the pod as data. The Event, `kubectl gres queue`, `explain` and
//! the calendar all turn that into words.

mod advice;
mod remedies;
pub(crate) mod start_estimate;

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::remedies::Remedy;
use super::fit::PreFilterState;
use super::fit::tiers::lost_tier;
use super::refusal::Refusal;
use super::{gate, unschedulable};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::time::{self, Time};
use crate::quota::check::Pools;

/// Our rules are checked on at most so many of the nodes that have room.
const MAX_NODES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reason {
    pub refusal: Refusal,
    /// The changes to the pod with which it would start at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
}

impl From<Refusal> for Reason {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, remedies: Vec::new() }
    }
}

impl Reason {
    /// The reason that is written on a pod.
    pub fn on(object: &PodObject) -> Option<Self> {
        serde_json::from_str(object.annotation(keys::REASON)?).ok()
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// What would let the pod start, in words.
    pub fn advice(&self, cluster: &Cluster, pod: &Pod, now: Time) -> Vec<String> {
        let tried = self.remedies.iter().filter_map(|remedy| advice::for_remedy(pod, remedy, now));
        tried.chain(advice::for_refusal(cluster, pod, &self.refusal, now)).collect()
    }

    /// The text of the pod's Event.
    pub fn message(&self, cluster: &Cluster, pod: &Pod, start: Option<Time>, now: Time) -> String {
        let mut message = self.refusal.to_string();
        if let Some(start) = start {
            message += &format!(". Planned start: {}", time::show(start));
        }
        let advice = self.advice(cluster, pod, now);
        if !advice.is_empty() {
            message += &format!(". What would help: {}", advice.join("; or "));
        }
        message
    }
}

/// Why a pod that starts by itself waits, or `None` if nothing that we can see is in its way. `suits` says which
/// nodes the scheduler has not ruled out.
pub fn of_pod(
    cluster: &Cluster,
    pools: Pools,
    pod: &Arc<Pod>,
    suits: &dyn Fn(&Node) -> bool,
    now: Time,
) -> Option<Reason> {
    if let Some(never) = unschedulable::never_fits(cluster, pod) {
        return Some(never.into());
    }
    let is_usable =
        |node_info: &&NodeInfo| suits(&node_info.node) && pod.constraints().affinity.allows(&node_info.node);
    let usable: Vec<_> = cluster.node_infos().filter(is_usable).collect();
    let refusal = match PreFilterState::with(cluster, pod, now, pools) {
        Err(refusal) => refusal,
        Ok(pre_filter) => match lost_tier(cluster, pod) {
            Some(tier) => Refusal::TierGone(tier.clone()),
            None => on_nodes(cluster, &pre_filter, &usable)?,
        },
    };
    let remedies = remedies::of(cluster, pools, pod, &refusal, &usable, now);
    Some(Reason { refusal, remedies })
}

/// The most telling refusal on these nodes, or `None` if one of them would take the pod.
fn on_nodes(cluster: &Cluster, pre_filter: &PreFilterState, usable: &[&NodeInfo]) -> Option<Refusal> {
    let pod = pre_filter.pod();
    let reserved: Option<HashSet<_>> =
        pre_filter.confined_to().map(|node_infos| node_infos.map(|node_info| &node_info.node.name).collect());
    let could_take_pod = |node: &Node| cluster.could_ever_take(pod, node) && cluster.is_open_to(pod, node);
    let mut refusals = Vec::new();
    let mut checked = 0;
    for node_info in usable {
        if reserved.as_ref().is_some_and(|nodes| !nodes.contains(&node_info.node.name)) {
            continue;
        }
        let lacks = pre_filter.lacks(node_info);
        // An owner hears of its reservation's rules even on a node that is full.
        let is_worth_checking = lacks.is_none() || reserved.is_some();
        if is_worth_checking && checked < MAX_NODES {
            checked += 1;
            let refusal = pre_filter.fit(node_info).err().or(lacks)?;
            refusals.push(refusal);
        } else if let Some(lacks) = lacks
            && could_take_pod(&node_info.node)
        {
            refusals.push(lacks);
        }
    }
    if let Some(refusal) = refusals.into_iter().min_by_key(telling_order) {
        return Some(refusal);
    }
    if pod.constraints().diagnosis.has_neighbours_in_way {
        return Some(Refusal::Neighbours);
    }
    let is_ruled_out_by_scheduler = cluster.node_infos().any(|node_info| could_take_pod(&node_info.node))
        && reserved.as_ref().is_none_or(|nodes| !nodes.is_empty());
    Some(if is_ruled_out_by_scheduler {
        Refusal::Unschedulable { fellow: None }
    } else {
        Refusal::NoOpenNode
    })
}

/// A sort key for refusals. The lowest comes from the node that is nearest to taking the pod, and so tells a user the
/// most. The second number
/// breaks ties: the latest planned start goes first, and so does the node with the most left.
fn telling_order(refusal: &Refusal) -> (u8, i64) {
    match refusal {
        Refusal::Planned { start } => (0, -start.unwrap_or(0)),
        Refusal::KeptForReplacement => (0, 0),
        Refusal::Limit(_) | Refusal::Guarantee(_) | Refusal::Handover => (1, 0),
        Refusal::OutsideDomain { .. } => (2, 1),
        Refusal::NoRoom(short) => (3, -short.left),
        Refusal::Displaced { .. } | Refusal::Neighbours => (2, 0),
        refusal if refusal.is_about_room() => (2, 0),
        _ => (4, 0),
    }
}

/// Why a gang that starts whole waits, or `None` if this pod starts by itself. `suits` must accept each node
/// that any of its pods can use.
pub fn of_gang(
    cluster: &Cluster,
    pools: Pools,
    pod: &Arc<Pod>,
    suits: &dyn Fn(&Node) -> bool,
    now: Time,
) -> Option<Refusal> {
    let members = match gate::members(cluster, pod)? {
        Ok(members) => members,
        Err(incomplete) => return Some(incomplete),
    };
    let shapes =
        || members.chunk_by(|a, b| a.is_like(b)).map(|alike| &alike[0]).take(unschedulable::MAX_SHAPES);
    if let Some(refusal) = unschedulable::never_fits(cluster, pod) {
        return Some(refusal);
    }
    if let Some(member) = shapes().find(|member| unschedulable::never_fits(cluster, member).is_some()) {
        return Some(Refusal::Unschedulable { fellow: Some(member.name.clone()) });
    }
    if let Some(refusal) = unschedulable::gang_never_fits(cluster, &members, suits) {
        return Some(refusal);
    }
    for member in shapes() {
        if let Err(refusal) = PreFilterState::with(cluster, member, now, Pools::Ignored) {
            return Some(refusal);
        }
    }
    gate::for_gang(cluster, pools, pod, now)
}
