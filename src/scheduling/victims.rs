//! Which pods may be evicted for another, and which go first.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::parse::time::Time;

/// The pods whose eviction a PodDisruptionBudget has refused, by UID. Pods that are otherwise equal to them
/// are evicted first.
pub type PdbProtected = HashSet<Name>;

pub const CRITICAL_CLASSES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

/// The text that we sign to record that an administrator made this DaemonSet.
pub fn vouched_text(namespace: &str, name: &str) -> String {
    format!("DaemonSet {namespace}/{name}")
}

/// The order of eviction. The lowest is evicted first, and the fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the order")]
struct Class {
    /// False for a pod whose own reservation ends by the time that the room is needed.
    stays_anyway: bool,
    is_owner: bool,
    is_not_preemptible: bool,
    priority: i32,
    /// Its whole gang would go with it.
    is_in_gang: bool,
    has_disruption_budget: bool,
}

/// The fewest of `candidates` that are `enough`, or `None` if all of them together are not.
///
/// They are taken in order of `Class`. Within a class, the youngest pod whose eviction would be enough goes
/// first. If there is none, the pod that frees the most of what is `wanted` goes. At the end, any pod that
/// turns out not to be needed is spared.
pub fn choose<'a>(
    mut candidates: Vec<TimedPod<'a>>,
    at: Time,
    wanted: &ResourceList,
    pdb_protected: &PdbProtected,
    enough: impl Fn(&[TimedPod<'a>]) -> bool,
) -> Option<Vec<TimedPod<'a>>> {
    if !enough(&candidates) {
        return None;
    }
    let class = |timed: &TimedPod| Class {
        stays_anyway: timed.due > at,
        is_owner: timed.owner_of.is_some(),
        is_not_preemptible: !timed.pod.traits.preemptible,
        priority: timed.pod.priority,
        is_in_gang: timed.pod.gang.is_some(),
        has_disruption_budget: pdb_protected.contains(&timed.pod.uid),
    };
    candidates.sort_by_key(|timed| {
        (class(timed), Reverse((timed.pod.started, timed.pod.created, timed.pod.name.clone())))
    });
    let mut chosen = Vec::new();
    while !enough(&chosen) {
        let equals = candidates.iter().take_while(|timed| class(timed) == class(&candidates[0])).count();
        let finishes = |index: &usize| enough(&[&chosen[..], &[candidates[*index]]].concat());
        let next = (0..equals).find(finishes).or_else(|| {
            (0..equals).min_by_key(|&index| Reverse(share_freed(candidates[index].pod, wanted)))
        })?;
        chosen.push(candidates.remove(next));
    }
    for index in (0..chosen.len()).rev() {
        let spared = chosen.remove(index);
        if !enough(&chosen) {
            chosen.insert(index, spared);
        }
    }
    Some(chosen)
}

/// How much of what is `wanted` the pod's eviction would free, in thousandths of each resource, added up.
fn share_freed(pod: &Pod, wanted: &ResourceList) -> i128 {
    let share = |(resource, amount): (&Name, i64)| {
        i128::from(pod.amounts.get(resource).min(amount)) * 1000 / i128::from(amount)
    };
    wanted.iter().map(share).sum()
}

/// What it costs to evict a set of pods. Where several nodes would do, the node of least cost is cleared.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    owners: usize,
    with_disruption_budget: usize,
    highest_priority: Option<i32>,
    in_gangs: usize,
    pods: usize,
}

pub fn cost(victims: &[&Arc<Pod>], pdb_protected: &PdbProtected) -> Cost {
    Cost {
        owners: victims.iter().filter(|victim| victim.inside.is_some()).count(),
        with_disruption_budget: victims.iter().filter(|victim| pdb_protected.contains(&victim.uid)).count(),
        highest_priority: victims.iter().map(|victim| victim.priority).max(),
        in_gangs: victims.iter().filter(|victim| victim.gang.is_some()).count(),
        pods: victims.len(),
    }
}

/// Whether priority preemption may evict `victim` for this pod. An owner may be preempted only by another
/// owner of the same reservation.
pub fn may_preempt(preemptor: &Pod, victim: &TimedPod) -> bool {
    let named = preemptor.constraints().reservation.as_deref();
    victim.pod.priority < preemptor.priority
        && (victim.owner_of.is_none() || named.is_some_and(|name| victim.is_in(name)))
}

/// Whether the node has a pod that this one may preempt.
pub fn is_any_on(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo, now: Time) -> bool {
    node_info.pods().iter().any(|pod_info| pod_info.pod.priority < pod.priority)
        && cluster.timed_pods(node_info, now).any(|timed| may_preempt(pod, &timed))
}
