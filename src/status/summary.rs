//! A summary of what runs on each node, without the pods' names. The leader publishes it in ConfigMaps, so
//! that the plugin can apply the rules for a user who may not list every pod.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::objects::Quantities;
use crate::model::cluster::Cluster;
use crate::model::node_info::{NodeInfo, PodInfo, PodState};
use crate::model::pod::Pod;
use crate::model::pod::host_port::HostPort;
use crate::model::pod::tally::Tally;
use crate::model::pod::traits::Traits;
use crate::model::resource_list::ResourceList;
use crate::model::settings::Settings;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::{Name, digest};
use crate::quota::ledger::{key_of, shard_of};

pub const KEY: &str = "summary.json";
/// How many ConfigMaps the summary is split into. The chart's view role lists them by name, so it must agree
/// with this number.
pub const PARTS: usize = 8;

pub fn name_of(part: usize) -> String {
    format!("gres-summary-{part}")
}

/// What the rules need to know about a pod, apart from its node and its end. Pods that are alike share one
/// shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Shape {
    amounts: Quantities,
    governed: bool,
    traits: String,
    grace: Seconds,
    inside: Option<Name>,
    #[serde(rename = "hostPorts", default, skip_serializing_if = "<[_]>::is_empty")]
    host_ports: Box<[HostPort]>,
}

/// The room that the queue keeps for one pod from a later time on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlannedStart {
    pub start: Time,
    pub end: Time,
    pub node: Name,
    /// The pod's [`key_of`], by which whoever can read the pod finds its plan.
    pub pod: Name,
    pub amounts: Quantities,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub settings: Settings,
    /// Nodes that have lost GPUs or their type, which may yet come back.
    #[serde(rename = "lapsed", default, skip_serializing_if = "Vec::is_empty")]
    device_loss_nodes: Vec<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plans: Vec<PlannedStart>,
    #[serde(rename = "usagePerShare", default, skip_serializing_if = "BTreeMap::is_empty")]
    usage_per_share: BTreeMap<Name, u64>,
    /// The decayed usage of users who wait. Each stands under the [`key_of`] one of those pods, and not by name.
    #[serde(rename = "usageOfUsers", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage_of_users: BTreeMap<Name, u64>,
    shapes: Vec<Shape>,
    /// The pods on each node. Each is an index into `shapes`, and the time by which the pod is gone.
    nodes: BTreeMap<Name, Vec<(usize, Option<Time>)>>,
}

/// Each pod that has a planned start, as it will be on its node.
pub fn planned_pods(cluster: &Cluster) -> impl Iterator<Item = (&Arc<Pod>, Time)> {
    cluster.plans.for_later().flat_map(|plan| plan.pods().filter_map(|pod| Some((pod, plan.later()?))))
}

/// A number that changes whenever the summary's pods or plans do.
pub fn revision(cluster: &Cluster) -> u64 {
    let plans = planned_pods(cluster).map(|(pod, start)| digest((&pod.uid, &pod.node, start)));
    plans.fold(cluster.revision(), u64::wrapping_add)
}

/// The name and the text of each of the summary's ConfigMaps. `waiting` has the first pod of each line.
pub fn write(cluster: &Cluster, waiting: &[Arc<Pod>]) -> Vec<(String, String)> {
    let mut parts: Vec<_> = (0..PARTS)
        .map(|_| (Part { settings: cluster.settings.clone(), ..Part::default() }, HashMap::new()))
        .collect();
    parts[0].0.device_loss_nodes.extend(cluster.device_loss_nodes.iter().cloned());
    let per_share =
        cluster.standings.iter().map(|(namespace, standing)| (namespace.clone(), standing.per_share));
    parts[0].0.usage_per_share.extend(per_share);
    for pod in waiting {
        let used = cluster.standings.get(&pod.namespace).and_then(|standing| standing.users.get(&pod.user));
        parts[shard_of(&pod.uid) % PARTS].0.usage_of_users.extend(used.map(|&used| (key_of(&pod.uid), used)));
    }
    for (pod, start) in planned_pods(cluster) {
        let (node, amounts) = (pod.node.clone().unwrap_or_default(), pod.amounts.to_quantities());
        let plans = &mut parts[shard_of(&node) % PARTS].0.plans;
        plans.push(PlannedStart { start, end: pod.gone_by(start), node, pod: key_of(&pod.uid), amounts });
    }
    for (part, _) in &mut parts {
        part.plans.sort_unstable();
    }
    for node_info in cluster.node_infos().filter(|node_info| !node_info.pods().is_empty()) {
        let (part, known) = &mut parts[shard_of(&node_info.node.name) % PARTS];
        let mut pods = Vec::new();
        for (pod, amounts) in room_taken(node_info) {
            let (traits, inside) = (
                Traits { protected: cluster.is_protected(pod), no_hold: false, ..pod.traits },
                cluster.reservation_of(pod).and(pod.inside.as_ref()),
            );
            let index = *known
                .entry((amounts, pod.governed, traits, pod.grace, inside, &pod.host_ports))
                .or_insert_with_key(|key| {
                    part.shapes.push(Shape {
                        amounts: key.0.to_quantities(),
                        governed: pod.governed,
                        traits: traits.to_annotation(),
                        grace: pod.grace,
                        inside: inside.cloned(),
                        host_ports: pod.host_ports.clone(),
                    });
                    part.shapes.len() - 1
                });
            pods.push((index, Some(pod.gone_by(0)).filter(|&end| end != NEVER)));
        }
        pods.sort_unstable();
        part.nodes.insert(node_info.node.name.clone(), pods);
    }
    parts
        .iter()
        .enumerate()
        .map(|(index, (part, _))| (name_of(index), serde_json::to_string(part).unwrap_or_default()))
        .collect()
}

/// The pods that are on a node, each with its amounts. A GPU that pods share is given only to the one that
/// keeps it longest, since the summary does not say which GPUs a pod has.
fn room_taken(node_info: &NodeInfo) -> Vec<(&Pod, Cow<'_, ResourceList>)> {
    let present = node_info.pods().iter().filter(|pod_info| pod_info.state != PodState::Nominated);
    let mut pods: Vec<_> = present.map(|PodInfo { pod, .. }| (&**pod, Cow::Borrowed(&pod.amounts))).collect();
    pods.sort_by_key(|(pod, _)| Reverse(pod.gone_by(0)));
    for gpu in &node_info.node.gpus {
        let mut tally = Tally::new(&gpu.resource);
        for (pod, amounts) in pods.iter_mut().filter(|(pod, _)| pod.claims.is_some()) {
            amounts.to_mut().set(&gpu.resource, tally.add(pod));
        }
    }
    pods
}

impl Part {
    /// Puts its pods on their nodes, as if each had only just started.
    pub fn load_into(&self, cluster: &mut Cluster, now: Time) {
        cluster.device_loss_nodes.extend(self.device_loss_nodes.iter().cloned());
        for (namespace, &per_share) in &self.usage_per_share {
            Arc::make_mut(&mut cluster.standings).entry(namespace.clone()).or_default().per_share = per_share;
        }
        let pod = |shape: &Shape| Pod {
            amounts: ResourceList::parse(&shape.amounts),
            governed: shape.governed,
            traits: Traits::from_annotation(&shape.traits),
            grace: shape.grace,
            inside: shape.inside.clone(),
            host_ports: shape.host_ports.clone(),
            bound: Some(now),
            started: Some(now + 1),
            ..Pod::default()
        };
        let shapes: Vec<_> = self.shapes.iter().map(pod).collect();
        for (node, pods) in &self.nodes {
            for (position, (shape, end)) in
                pods.iter().filter_map(|(index, end)| Some((shapes.get(*index)?, end))).enumerate()
            {
                let limit = end.map_or(NEVER, |end| end.saturating_sub(now + 1).saturating_sub(shape.grace));
                let pod = Arc::new(Pod {
                    uid: format!("{node}/{position}").into(),
                    node: Some(node.clone()),
                    limit,
                    ..shape.clone()
                });
                if pod.traits.exclusive {
                    cluster.exclusive_pods.insert(pod.uid.clone(), pod.clone());
                }
                cluster.set_pod(node, &pod.uid, Some(PodInfo::bound(&pod)));
            }
        }
    }
}
