//! Which running pods a new reservation, or an edit, would have evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::judgement::Victim;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::evictions;
use crate::scheduling::victims::{PdbProtected, with_its_gang};

/// The pods that must leave `after` the reservation is stored, and would `before` have stayed longer. The first to leave
/// come first.
pub(super) fn of(before: &Cluster, after: &Cluster, reservation: &str, now: Time) -> Vec<Victim> {
    let assignment = after.reservation(reservation).and_then(|entry| entry.assignment.as_deref());
    let held = assignment.into_iter().flat_map(|assignment| after.nodes_of(assignment));
    let nodes = held.chain(after.displaced_from(reservation)).map(|node_info| &node_info.node.name).collect();
    let foreseen = evictions_on(before, &nodes, now);
    let mut evicted = evictions_on(after, &nodes, now);
    // Owners that run on elsewhere only put off the evictions on its new nodes, until they end.
    if after.displaced_from(reservation).next().is_some() {
        evicted.extend(evictions_on(&without_displaced_owners(after, reservation), &nodes, now));
    }
    let mut victims = Vec::new();
    for (uid, (at, pod)) in evicted {
        if foreseen.get(&uid).is_none_or(|(earlier, _)| at < *earlier) {
            victims.push(Victim { at, namespace: Some(pod.namespace.clone()), name: Some(pod.name.clone()) });
        }
    }
    victims.sort();
    victims
}

fn without_displaced_owners(cluster: &Cluster, reservation: &str) -> Cluster {
    let mut without = cluster.clone();
    for node_info in cluster.displaced_from(reservation) {
        for pod in node_info.present_pods().filter(|pod| pod.inside.as_deref() == Some(reservation)) {
            without.set_pod(&node_info.node.name, &pod.uid, None);
        }
    }
    without
}

/// When each pod is evicted, by its UID. A gang leaves as a whole.
fn evictions_on(cluster: &Cluster, nodes: &BTreeSet<&Name>, now: Time) -> BTreeMap<Name, (Time, Arc<Pod>)> {
    let node_infos = nodes.iter().filter_map(|node| cluster.node_info(node));
    let mut plan: Vec<_> = node_infos
        .flat_map(|node_info| evictions::foresee(cluster, node_info, now, &PdbProtected::new()))
        .collect();
    plan.sort_by_key(|eviction| eviction.at);
    let mut by_uid = BTreeMap::new();
    for eviction in &plan {
        if by_uid.contains_key(&eviction.pod.uid) {
            continue;
        }
        for pod in with_its_gang(cluster, &eviction.pod) {
            by_uid.insert(pod.uid.clone(), (eviction.at.max(now), pod.clone()));
        }
    }
    by_uid
}
