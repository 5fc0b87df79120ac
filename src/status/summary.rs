//! A summary of what runs on each node, without the pods' names. The leader publishes it in ConfigMaps, so
//! that the plugin can apply the rules for a user who may not list every pod.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::objects::Quantities;
use crate::model::cluster::Cluster;
use crate::model::cluster::position::Class;
use crate::model::node_info::{NodeInfo, PodInfo, PodState};
use crate::model::pod::Pod;
use crate::model::pod::singleton::Singleton;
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
    /// The reservation that the pod runs in.
    inside: Option<Name>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    singletons: Box<[Singleton]>,
}

impl Shape {
    /// A pod of this shape that has only just started, and has no node or time limit yet.
    fn to_pod(&self, now: Time) -> Pod {
        Pod {
            amounts: ResourceList::parse(&self.amounts),
            governed: self.governed,
            traits: Traits::from_annotation(&self.traits),
            grace: self.grace,
            inside: self.inside.clone(),
            singletons: self.singletons.clone(),
            bound: Some(now),
            started: Some(now + 1),
            ..Pod::default()
        }
    }
}

/// A [`Shape`] that borrows from its pod, so that finding the shape of each pod formats no text.
#[derive(PartialEq, Eq, Hash)]
struct ShapeKey<'a> {
    amounts: Cow<'a, ResourceList>,
    governed: bool,
    traits: Traits,
    grace: Seconds,
    inside: Option<&'a Name>,
    singletons: &'a [Singleton],
}

impl<'a> ShapeKey<'a> {
    fn of(cluster: &Cluster, pod: &'a Pod, amounts: Cow<'a, ResourceList>) -> Self {
        let is_in_reservation = cluster.reservation_of(pod).is_some();
        Self {
            amounts,
            governed: pod.governed,
            traits: Traits { protected: cluster.is_protected(pod), no_hold: false, ..pod.traits },
            grace: pod.grace,
            inside: if is_in_reservation { pod.inside.as_ref() } else { None },
            singletons: &pod.singletons,
        }
    }

    fn to_shape(&self) -> Shape {
        Shape {
            amounts: self.amounts.to_quantities(),
            governed: self.governed,
            traits: self.traits.to_annotation(),
            grace: self.grace,
            inside: self.inside.cloned(),
            singletons: self.singletons.into(),
        }
    }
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
    /// It will run in a reservation, and take no room beside that.
    #[serde(rename = "isOwner", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_owner: bool,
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
    /// The decayed usage of users who wait. So as not to name a user, each is listed under the [`key_of`] one of
    /// the user's waiting pods.
    #[serde(rename = "usageOfUsers", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage_of_users: BTreeMap<Name, u64>,
    /// The class of each line that a guarantee puts ahead, under the [`key_of`] its first pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub classes: BTreeMap<Name, Class>,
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
pub fn write(cluster: &Cluster, waiting: &[Arc<Pod>], now: Time) -> Vec<(String, String)> {
    let mut parts: Vec<_> =
        (0..PARTS).map(|_| Part { settings: cluster.settings.clone(), ..Part::default() }).collect();
    parts[0].device_loss_nodes.extend(cluster.device_loss_nodes.iter().cloned());
    add_standings(&mut parts, cluster, waiting);
    add_classes(&mut parts, cluster, waiting, now);
    add_plans(&mut parts, cluster);
    add_nodes(&mut parts, cluster);
    let texts = parts.iter().map(|part| serde_json::to_string(part).unwrap_or_default());
    texts.enumerate().map(|(index, text)| (name_of(index), text)).collect()
}

/// The index of the part that has a node, by its name, or a waiting pod, by its UID.
fn part_of(name: &str) -> usize {
    shard_of(name) % PARTS
}

fn add_standings(parts: &mut [Part], cluster: &Cluster, waiting: &[Arc<Pod>]) {
    for (namespace, standing) in cluster.standings.iter() {
        parts[0].usage_per_share.insert(namespace.clone(), standing.per_share);
    }
    for pod in waiting {
        let standing = cluster.standings.get(&pod.namespace);
        if let Some(&used) = standing.and_then(|standing| standing.users.get(&pod.user)) {
            parts[part_of(&pod.uid)].usage_of_users.insert(key_of(&pod.uid), used);
        }
    }
}

fn add_classes(parts: &mut [Part], cluster: &Cluster, waiting: &[Arc<Pod>], now: Time) {
    for pod in waiting {
        let class = cluster.position(pod, now).class;
        if matches!(class, Class::Reclaiming | Class::Guaranteed | Class::Shared) {
            parts[part_of(&pod.uid)].classes.insert(key_of(&pod.uid), class);
        }
    }
}

fn add_plans(parts: &mut [Part], cluster: &Cluster) {
    for (pod, start) in planned_pods(cluster) {
        let node = pod.node.clone().unwrap_or_default();
        let amounts = pod.amounts.to_quantities();
        let plans = &mut parts[part_of(&node)].plans;
        plans.push(PlannedStart {
            start,
            end: pod.gone_by(start),
            node,
            pod: key_of(&pod.uid),
            amounts,
            is_owner: pod.inside.is_some(),
        });
    }
    for part in parts {
        part.plans.sort_unstable();
    }
}

fn add_nodes(parts: &mut [Part], cluster: &Cluster) {
    // For each part, where each shape is in its `shapes`.
    let mut shape_indices: [HashMap<ShapeKey, usize>; PARTS] = Default::default();
    for node_info in cluster.node_infos().filter(|node_info| !node_info.pods().is_empty()) {
        let part_index = part_of(&node_info.node.name);
        let part = &mut parts[part_index];
        let mut pods = Vec::new();
        for (pod, amounts) in room_taken(node_info) {
            let shape_index = match shape_indices[part_index].entry(ShapeKey::of(cluster, pod, amounts)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    part.shapes.push(new.key().to_shape());
                    *new.insert(part.shapes.len() - 1)
                }
            };
            let end = pod.gone_by(0);
            pods.push((shape_index, if end == NEVER { None } else { Some(end) }));
        }
        pods.sort_unstable();
        part.nodes.insert(node_info.node.name.clone(), pods);
    }
}

/// The pods that are on a node, each with its amounts. A GPU that pods share is given only to the pod that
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
    /// Puts this part's pods on their nodes, as if each had only just started.
    pub fn load_into(&self, cluster: &mut Cluster, now: Time) {
        cluster.device_loss_nodes.extend(self.device_loss_nodes.iter().cloned());
        for (namespace, &per_share) in &self.usage_per_share {
            Arc::make_mut(&mut cluster.standings).entry(namespace.clone()).or_default().per_share = per_share;
        }
        let shapes: Vec<_> = self.shapes.iter().map(|shape| shape.to_pod(now)).collect();
        for (node, pods) in &self.nodes {
            let shapes_and_ends = pods.iter().filter_map(|(index, end)| Some((shapes.get(*index)?, end)));
            for (position, (shape, end)) in shapes_and_ends.enumerate() {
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
