//! Edits a new pod: turns its keys into real requests, adds what policies demand, picks its
//! tiers and sends it to our scheduler.
//!
//! Every step raises the pod to a target rather than adding to it, and what we wrote before is
//! discarded first. So a second pass, or a copy of an admitted pod, gains nothing twice.

use std::sync::Arc;

use kube::ResourceExt;

use super::draft::Draft;
use super::request::{Admitted, Missing, Refused, Request};
use super::{arrays, claims, defaults, exclusive, gangs, gres, joining, steering, tiers, visible_gpus};
use crate::api::keys;
use crate::api::objects::{Gate, PodObject};
use crate::model::cluster::Cluster;
use crate::model::pod::submitter::Submitter;
use crate::model::pod::traits::UNGOVERNED;
use crate::model::pod::user_keys::PodKeys;
use crate::model::pod::{MIRROR, Pod, is_per_node};
use crate::model::policy::limits::Limits;
use crate::parse::time::{Seconds, Time};
use crate::parse::{Invalid, Name, quoted};
use crate::quota::check::Pools;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::queue::SchedulingQueue;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::why::Reason;
use crate::scheduling::{gate, profile, unschedulable};

/// For this long after it is created, a reservation with no booking is expected to get one soon, on any node.
const FRESH: Seconds = 60;

/// How a pod is to get its node: the value of the label `admission.gres.dev/via`. The chart's webhooks select
/// by this label, which is cheaper than a match condition on the pod.
enum Via {
    Scheduler,
    Node,
    /// It has no node yet, but a later webhook could name one, and a rule of ours might refuse that.
    Either,
}

impl Via {
    fn label(self, object: &mut PodObject) {
        let value = match self {
            Self::Scheduler => "scheduler",
            Self::Node => "node",
            Self::Either => "either",
        };
        object.labels_mut().insert(keys::VIA.into(), value.into());
    }
}

/// Whether admission skips the pod: it is in an exempt namespace, or is the mirror of a static pod.
pub fn is_let_alone(cluster: &Cluster, object: &PodObject, user: &Submitter) -> bool {
    // A kubelet runs its static pods whatever becomes of their mirrors.
    let is_mirror = object.annotation(MIRROR).is_some() && user.username.starts_with("system:node:");
    is_mirror || cluster.settings.exempts(object.metadata.namespace.as_deref().unwrap_or_default())
}

/// Whether the pod is what `kubectl debug node` or a tool like it makes: a shell on a named node, with no
/// GRES.
pub fn is_node_shell(cluster: &Cluster, object: &PodObject) -> bool {
    object.node().is_some()
        && (object.spec.host_pid || object.name_any().starts_with("node-debugger-"))
        && object.controller().is_none()
        && PodKeys::parse(&object.metadata).is_ok_and(|user_keys| user_keys == PodKeys::default())
        && !claims::asks_for_gres(cluster, object)
}

/// Exempts an administrator's node shell from every rule, since a shell is needed most on a node that is
/// under maintenance.
pub fn exempt(object: &mut PodObject) {
    object.annotations_mut().retain(|key, _| !keys::is_ours(key));
    object.annotate(keys::TRAITS, UNGOVERNED);
    Via::Node.label(object);
}

fn has_our_keys(object: &PodObject) -> bool {
    object
        .metadata
        .annotations
        .iter()
        .chain(&object.metadata.labels)
        .flatten()
        .any(|(key, _)| keys::is_ours(key))
}

/// Whether a pod that needs the pod webhook has missed it, because the API server gave up on the call.
pub fn was_missed(cluster: &Cluster, object: &PodObject) -> bool {
    !object.labels().contains_key(keys::VIA)
        && (has_our_keys(object) || claims::asks_for_gres(cluster, object))
}

/// Runs every step of admission on a new pod, and edits it in place.
pub fn admit(cluster: &Cluster, object: &mut PodObject, request: &Request) -> Result<Admitted, Refused> {
    let namespace = Name::from(object.metadata.namespace.as_deref().unwrap_or_default());
    if is_let_alone(cluster, object, request.user) {
        return Ok(Admitted::default());
    }
    let user_keys = PodKeys::parse(&object.metadata)?;
    let mut draft = Draft::new(cluster, object, &user_keys, request)?;
    tiers::take_back(&mut draft);
    let is_daemon =
        draft.object.controller_kind() == Some("DaemonSet") && request.user.is_controller(&["daemon-set"]);
    if is_daemon && user_keys == PodKeys::default() && !cluster.catalog.asks_for_gres(&draft.pod().amounts) {
        return Ok(Admitted::default());
    }
    if cluster.policies().next().is_some() && !cluster.namespaces.contains_key(&namespace) {
        let invalid =
            Invalid::new("metadata.namespace", format!("there is no namespace {}", quoted(&namespace)));
        return Err(Missing::Namespace(namespace).because(invalid));
    }
    joining::identify(&mut draft, &user_keys, request.user)?;
    gangs::identify(&mut draft, &user_keys)?;
    arrays::name_task(&mut draft, user_keys.array.as_ref())?;
    joining::reservation(&mut draft, user_keys.reservation.as_ref())?;
    let policies = joining::policies(&mut draft, &user_keys)?;
    draft.awaits_unknown_node =
        !cluster.knows_gpus() && gres::is_for_gpus(&draft, &user_keys.gres, &policies);
    defaults::time(&mut draft, user_keys.time, &policies);
    gres::spare_unconsumed(&mut draft);
    gres::add_listed(&mut draft, &user_keys.gres)?;
    gres::add_minimums(&mut draft, &user_keys, &policies)?;
    // An exclusive pod that was admitted before has its node's GPUs by now, and those bring no defaults.
    if !draft.traits.exclusive || draft.earlier(keys::ADMISSION).is_none() {
        defaults::per_gpu(&mut draft, &policies);
    }
    let picked_tier = tiers::pick(&mut draft)?;
    exclusive::take_a_node(&mut draft)?;

    let pod = Arc::new(draft.pod());
    joining::could_ever_fit(cluster, &pod, request.now)?;
    gangs::check(&draft, &user_keys, &pod)?;
    let asks_for_gres = cluster.catalog.asks_for_gres(&pod.amounts) || pod.may_claim_gpus();
    let concerns_us = !policies.is_empty()
        || user_keys != PodKeys::default()
        || asks_for_gres
        || !draft.wants.is_empty()
        || !draft.needs.is_empty();
    if let Some(node) = draft.object.node().map(Name::from) {
        // A pod that names its node meets no scheduler, so it cannot wait. Its pools' limits are checked
        // later, by `Cache::approve_creation`.
        let refuse = |refusal: Refusal| {
            Invalid::new("spec.nodeName", format!("the pod may not run on {node}: {refusal}"))
        };
        let pre_filter = PreFilterState::with(cluster, &pod, request.now, Pools::Ignored).map_err(refuse)?;
        let placement = pre_filter.fit_named(&node).map_err(refuse)?;
        if concerns_us || placement.is_contested {
            for (key, value) in placement.annotations(cluster, &node) {
                draft.object.annotate(key, value);
            }
        }
    } else if concerns_us || could_meet_a_rule(cluster, &pod, request.now) {
        adopt(&mut draft, &pod);
    }
    steering::add_affinity(&mut draft, &pod);
    let scheduler = draft.object.spec.scheduler_name.as_deref();
    let is_ours = cluster.settings.is_ours(scheduler);
    let has_hidden_gpus = cluster.settings.hides_unrequested_gpus
        && (is_ours || (!policies.is_empty() && cluster.settings.adopts(scheduler)))
        && visible_gpus::hide_unrequested(&mut draft);
    let warnings = Vec::from_iter(if concerns_us { long_wait(&draft, &user_keys, &pod) } else { None });
    let is_queued = queue(&mut draft, &pod, request.queue);
    let is_expected = !is_queued
        && is_ours
        && draft.object.node().is_none()
        && !pod.constraints().gated
        && policies.iter().any(|(policy, _)| policy.limits().is_some_and(Limits::is_pooled));
    let (needs_capacity, changes) = (picked_tier || pod.traits.exclusive, draft.finish());
    let needs_stamp = needs_capacity
        || is_expected
        || has_hidden_gpus
        || !changes.is_empty()
        || request.fail_closed.covers(cluster, &pod, request.now)
        || is_per_node(object);
    if needs_stamp || asks_for_gres || claims::has_any(object) || has_our_keys(object) {
        let via = match object.node() {
            Some(_) => Via::Node,
            None if needs_capacity || could_gain_by_a_node_name(cluster, &pod, request.now) => Via::Either,
            None => Via::Scheduler,
        };
        via.label(object);
    }
    Ok(Admitted { changes, warnings, needs_stamp, needs_capacity, is_queued, is_expected })
}

/// A warning if no node that we know of could take the pod.
fn long_wait(draft: &Draft, user_keys: &PodKeys, pod: &Arc<Pod>) -> Option<String> {
    let cause = if draft.awaits_unknown_node {
        "no node has a GPU yet, so we cannot check what the pod asks for, and take a GPU to be nvidia.com/gpu unless \
         the pod requests another. If an autoscaler can add GPU nodes, list them in a GresPolicy's nodes.templates"
            .into()
    } else {
        let never = unschedulable::never_fits(draft.cluster, pod);
        never.or_else(|| gangs::never_fits(draft, user_keys, pod))?.to_string()
    };
    Some(format!("the pod will wait until a node suits it: {cause}"))
}

/// Whether some rule would go unchecked if a later webhook set `nodeName`, and our second call failed.
fn could_gain_by_a_node_name(cluster: &Cluster, pod: &Pod, now: Time) -> bool {
    pod.constraints().reservation.is_some()
        || pod.constraints().needs.iter().any(|(need, _)| need.kind.is_some() || !need.is_gpu())
        || could_meet_a_rule(cluster, pod, now)
        || pod
            .amounts
            .extended()
            .any(|(resource, _)| keys::is_ours(resource) || cluster.is_counted_by_us(resource))
        || cluster.policies_for(pod).any(|(policy, _)| policy.limits().is_some() || policy.nodes.is_some())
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

/// Sends the pod to our scheduler, unless it names a scheduler that we do not replace.
fn adopt(draft: &mut Draft, pod: &Pod) {
    let settings = &draft.cluster.settings;
    let scheduler = &mut draft.object.spec.scheduler_name;
    if settings.adopts(scheduler.as_deref()) || settings.is_ours(scheduler.as_deref()) {
        *scheduler = Some(format!("{}{}", settings.scheduler, profile::of(draft.cluster, pod).suffix()));
    }
}

/// Puts the pod behind our scheduling gate if it should wait there, and says whether it did. Kubernetes lets
/// a gate be added only at creation.
fn queue(draft: &mut Draft, pod: &Arc<Pod>, queue: &SchedulingQueue) -> bool {
    let (cluster, spec) = (draft.cluster, &mut draft.object.spec);
    if let Some(gates) = &mut spec.scheduling_gates {
        gates.retain(|gate| gate.name != keys::QUEUED);
    }
    let is_ours = cluster.settings.is_ours(spec.scheduler_name.as_deref());
    let may_queue = is_ours && draft.object.node().is_none();
    let is_far_back = || !pod.constraints().gated && queue.shows_enough_like(cluster, || draft.pod());
    let reason = || {
        let by_rule = gate::for_gang(cluster, Pools::Counted(draft.usage), pod, draft.now)
            .or_else(|| gate::for_pod(cluster, queue.at_gate(draft.usage), pod, draft.now));
        by_rule.or_else(|| is_far_back().then_some(Refusal::Queued))
    };
    let reason = if may_queue { reason() } else { None };
    let Some(reason) = reason else { return false };
    draft.object.spec.scheduling_gates.get_or_insert_default().push(Gate { name: keys::QUEUED.into() });
    draft.object.annotate(keys::QUEUED, reason.to_string());
    draft.object.annotate(keys::REASON, Reason::from(reason).to_annotation());
    true
}
