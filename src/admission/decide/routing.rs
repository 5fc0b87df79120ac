//! How a pod gets its node: by naming it, from our scheduler, or from the scheduler that it came with.

use super::policies::Selected;
use crate::admission::draft::Draft;
use crate::api::keys;
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::affinity::Affinity;
use crate::model::pod::user_keys::PodKeys;
use crate::parse::time::{Seconds, Time};
use crate::parse::{Invalid, Name};
use crate::quota::check::Pools;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::{gate, profile};

/// For this long after it is created, a reservation with no assignment is expected to get one soon, on any node.
const FRESH: Seconds = 60;

pub struct Route {
    /// The pod comes under a policy, or asks for something that we provide.
    pub concerns_us: bool,
    /// A new value for `schedulerName`: one of our scheduler's profiles.
    pub scheduler: Option<String>,
    /// The pod has our scheduler, from us or from its user.
    pub has_our_scheduler: bool,
    /// It also names no node, and so will wait in our queue.
    pub waits_in_our_queue: bool,
    /// Why it must wait behind our scheduling gate.
    pub gate: Option<Refusal>,
}

impl Route {
    /// Sends the pod to our scheduler if a rule bears on it, unless it names its node or a scheduler that we do
    /// not replace.
    pub fn of(draft: &Draft, policies: &Selected) -> Self {
        let cluster = draft.cluster;
        let named = draft.object().spec.scheduler_name.as_deref();
        let names_ours = cluster.settings.is_ours(named);
        let needs_scheduler = draft.object().node().is_none();
        let concerns_us = concerns_us(draft, policies);
        let is_adopted = needs_scheduler
            && (names_ours || cluster.settings.adopts(named))
            && (concerns_us
                || could_meet_a_rule(cluster, &draft.pod, draft.request.now)
                || could_break_a_domain(cluster, &draft.pod));
        let profile_name =
            || format!("{}{}", cluster.settings.scheduler, profile::of(cluster, &draft.pod).suffix());
        let has_our_scheduler = is_adopted || names_ours;
        Self {
            concerns_us,
            scheduler: is_adopted.then(profile_name),
            has_our_scheduler,
            waits_in_our_queue: has_our_scheduler && needs_scheduler,
            gate: None,
        }
    }
}

fn concerns_us(draft: &Draft, policies: &Selected) -> bool {
    let constraints = draft.pod.constraints();
    !policies.is_empty()
        || *draft.user_keys != PodKeys::default()
        || draft.cluster.asks_for_gres(&draft.pod)
        || !constraints.wants.is_empty()
        || !constraints.needs.is_empty()
}

/// A pod that names its node meets no scheduler, so it cannot wait, and is refused unless it may run there now.
/// Its pools' limits are checked later, by `Cache::approve_creation`.
pub fn place_on_named_node(draft: &mut Draft, route: &Route) -> Result<(), Invalid> {
    let Some(node) = draft.object().node().map(Name::from) else { return Ok(()) };
    let cluster = draft.cluster;
    let pod = draft.pod.clone();
    let refuse =
        |refusal: Refusal| Invalid::new("spec.nodeName", format!("the pod may not run on {node}: {refusal}"));
    let pre_filter =
        PreFilterState::with(cluster, &pod, draft.request.now, Pools::Ignored).map_err(refuse)?;
    let placement = pre_filter.fit_named(&node).map_err(refuse)?;
    if route.concerns_us || placement.is_contested {
        for (key, value) in placement.annotations(cluster, &node) {
            draft.annotate(key, value);
        }
    }
    Ok(())
}

/// Why the pod should wait behind our scheduling gate, if it should. Kubernetes lets a gate be added only at
/// creation.
pub fn gate(draft: &Draft, route: &Route) -> Option<Refusal> {
    if !route.waits_in_our_queue {
        return None;
    }
    let Draft { cluster, request, pod, .. } = draft;
    let by_rule = gate::for_gang(cluster, Pools::Counted(request.usage), pod, request.now)
        .or_else(|| gate::for_pod(cluster, request.queue.at_gate(request.usage), pod, request.now));
    if by_rule.is_some() {
        return by_rule;
    }
    let is_far_back =
        !pod.constraints().gated && request.queue.has_enough_visible_pods_like(cluster, || as_routed(draft));
    is_far_back.then_some(Refusal::Queued)
}

/// The pod as the queue will see it: with our scheduler, and with the affinity that steers autoscalers.
fn as_routed(draft: &Draft) -> Pod {
    let mut pod = Pod::clone(&draft.pod);
    let constraints = pod.constraints_mut();
    constraints.ours = true;
    constraints.affinity = Affinity::parse(&draft.object().spec);
    pod
}

/// Whether some rule would go unchecked if a later webhook set `nodeName`, and our second call failed.
pub fn could_gain_by_a_node_name(cluster: &Cluster, pod: &Pod, now: Time) -> bool {
    let constraints = pod.constraints();
    let mut extended = pod.amounts.extended().map(|(resource, _)| resource);
    constraints.reservation.is_some()
        || constraints.needs.iter().any(|(need, _)| need.kind.is_some() || !need.is_gpu())
        || could_meet_a_rule(cluster, pod, now)
        || extended.any(|resource| keys::is_ours(resource) || cluster.is_counted_by_us(resource))
        || cluster.policies_for(pod).any(|(policy, _)| policy.limits().is_some() || policy.nodes.is_some())
}

/// Whether the pod could land on a GPU node of a rack or the like, which a gang may want whole.
fn could_break_a_domain(cluster: &Cluster, pod: &Pod) -> bool {
    let is_in_domain =
        |node_info: &&NodeInfo| !node_info.node.gpus.is_empty() && node_info.location.packs_lone_pods();
    cluster.fills().has_nodes_to_pack()
        && cluster
            .node_infos()
            .filter(is_in_domain)
            .any(|node_info| pod.constraints().affinity.allows(&node_info.node))
}

/// Whether the pod could land on a node that a hold, headroom, a weight or an exclusive pod affects.
fn could_meet_a_rule(cluster: &Cluster, pod: &Pod, now: Time) -> bool {
    cluster.has_exclusive_pods()
        || cluster.policies().any(|policy| policy.pods.as_ref().is_some_and(|rules| rules.traits.exclusive))
        || cluster
            .held_nodes()
            .chain(cluster.nodes_with_weight_or_headroom())
            .any(|node_info| pod.constraints().affinity.selects(&node_info.node))
        || cluster
            .reservations()
            .any(|entry| entry.assignment.is_none() && now < entry.reservation.created + FRESH)
}
