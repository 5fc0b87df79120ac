//! Why a pod waits, and what would help.
//!
//! The leader works out one [`Reason`] and writes it on the pod as data. The Event, `kubectl gres queue`, `explain` and
//! the calendar all turn that into words.

mod advice;
pub mod remedies;
pub mod start_estimate;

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
    let is_usable =
        |node_info: &&NodeInfo| suits(&node_info.node) && pod.constraints().affinity.allows(&node_info.node);
    let usable: Vec<_> = cluster.node_infos().filter(is_usable).collect();
    let refusal =
        match (unschedulable::never_fits(cluster, pod), PreFilterState::with(cluster, pod, now, pools)) {
            (Some(never), _) => return Some(never.into()),
            (None, Err(refusal)) => refusal,
            (None, Ok(pre_filter)) => match lost_tier(cluster, pod) {
                Some(tier) => Refusal::TierGone(tier.clone()),
                None => on_nodes(cluster, &pre_filter, &usable)?,
            },
        };
    let remedies = remedies::of(cluster, pools, pod, &refusal, &usable, now);
    Some(Reason { refusal, remedies })
}

/// The most telling refusal on these nodes, or `None` if one would take the pod.
fn on_nodes(cluster: &Cluster, pre_filter: &PreFilterState, usable: &[&NodeInfo]) -> Option<Refusal> {
    let pod = pre_filter.pod();
    let reserved =
        pre_filter.confined_to().map(|nodes| HashSet::<_>::from_iter(nodes.map(|one| &one.node.name)));
    let mut refusals = Vec::new();
    let mut checked = 0;
    for node_info in
        usable.iter().filter(|one| reserved.as_ref().is_none_or(|nodes| nodes.contains(&one.node.name)))
    {
        let lacks = pre_filter.lacks(node_info);
        if lacks.is_none() || (reserved.is_some() && checked < MAX_NODES) {
            checked += 1;
            if checked <= MAX_NODES {
                refusals.push(pre_filter.fit(node_info).err().or(lacks)?);
            }
        } else if cluster.could_ever_take(pod, &node_info.node) && cluster.is_open_to(pod, &node_info.node) {
            refusals.extend(lacks);
        }
    }
    let telling = refusals.into_iter().min_by_key(|refusal| match refusal {
        Refusal::Planned { start } => (0, -start.unwrap_or(0)),
        Refusal::KeptForReplacement => (0, 0),
        Refusal::Limit(_) | Refusal::Handover => (1, 0),
        Refusal::NoRoom(short) => (3, -short.left),
        Refusal::Displaced { .. } | Refusal::Neighbours => (2, 0),
        refusal if refusal.is_about_room() => (2, 0),
        _ => (4, 0),
    });
    let is_ruled_out_by_scheduler = || {
        let mut nodes = cluster.node_infos().filter(|one| cluster.could_ever_take(pod, &one.node));
        nodes.any(|one| cluster.is_open_to(pod, &one.node))
            && reserved.as_ref().is_none_or(|nodes| !nodes.is_empty())
    };
    Some(telling.unwrap_or_else(|| {
        if pod.constraints().diagnosis.has_neighbours_in_way {
            Refusal::Neighbours
        } else if is_ruled_out_by_scheduler() {
            Refusal::Unschedulable { fellow: None }
        } else {
            Refusal::NoOpenNode
        }
    }))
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
    let by_fellow = || {
        let fellow = shapes().find(|member| unschedulable::never_fits(cluster, member).is_some())?;
        Some(Refusal::Unschedulable { fellow: Some(fellow.name.clone()) })
    };
    let never = unschedulable::never_fits(cluster, pod).or_else(by_fellow);
    let alone =
        || shapes().find_map(|member| PreFilterState::with(cluster, member, now, Pools::Ignored).err());
    never
        .or_else(|| unschedulable::gang_never_fits(cluster, &members, suits))
        .or_else(alone)
        .or_else(|| gate::for_gang(cluster, pools, pod, now))
}
