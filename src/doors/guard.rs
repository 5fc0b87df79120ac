//! The binding guard: the last word on every way in which a pod comes to hold part of a node.
//!
//! It judges the pod that the API server has stored, whichever scheduler asks, and it checks and
//! claims under one lock.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Binding;
use kube::Api;
use kube::api::ObjectMeta;
use serde_json::json;

use super::review::{Approval, Decision, Denial, Request};
use super::{Mode, WATCH_LEAD};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::{Invalid, Name, is_object_name, quoted};
use crate::operator::Operator;
use crate::rules::admit;
use crate::rules::fit::{self, Applicant, Placement};
use crate::rules::node::Health;
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::state::State;

pub async fn review(operator: &Operator, request: &Request<'_>, mode: Mode) -> Decision {
    if mode == Mode::WithLeader {
        if !operator.leads().await {
            return Err(Denial::NeedsLeader);
        }
        if !request.dry_run {
            operator.open_claims().await;
        }
    }
    match (request.kind.kind.as_str(), request.sub_resource.as_str()) {
        ("Binding", _) => bind(operator, request).await,
        ("Pod", "resize") => resize(operator, request),
        ("Pod", "") => create(operator, request),
        _ => Err(request.wrong_kind()),
    }
}

async fn bind(operator: &Operator, request: &Request<'_>) -> Decision {
    let original: Binding = request.object()?;
    let meta = &original.metadata;
    check_copied_keys(meta)?;
    let node =
        Name::from(original.target.name.as_deref().ok_or_else(|| Invalid::new("target.name", "is missing"))?);
    let name = meta.name.as_deref().unwrap_or_default();
    let cached = meta
        .uid
        .as_ref()
        .and_then(|uid| operator.lock().pod(uid).cloned())
        .filter(|pod| pod.namespace == request.namespace && pod.name == name);
    let pod = match cached {
        Some(pod) => pod,
        None => read_pod(operator, &request.namespace, name).await?,
    };
    if pod.node.is_some() {
        return Err(Denial::Refused("the pod already has a node".into()));
    }
    // The scheduler's watches may be ahead of ours: it has seen a new node, or a pod's end.
    let has_room = |state: &State| {
        state
            .cluster
            .site(&node)
            .is_some_and(|site| site.node.health != Health::Absent && site.would_reject(&pod).is_none())
    };
    operator.wait_until(WATCH_LEAD, has_room).await;
    let mut state = operator.lock();
    // The watch may have brought a newer record while we read.
    let pod = state.pod(&pod.uid).filter(|newer| newer.node.is_none()).cloned().unwrap_or(pod);
    let pod = state.with_expected_growth(pod);
    let placement = judge(&mut state, &pod, &node, request.dry_run)?;
    grant(&mut state, &placement, &node, request.dry_run)?;
    let mut binding = original.clone();
    // Without a UID, the approval could be spent on another pod of the same name.
    binding.metadata.uid.get_or_insert_with(|| pod.uid.to_string());
    let lists = binding.metadata.annotations.iter_mut().chain(&mut binding.metadata.labels);
    lists.for_each(|list| list.retain(|key, _| !keys::is_ours(key)));
    let annotations = placement.annotations(&state.cluster, &node);
    // Of a pod that no rule bears on, we would only say what it holds.
    if pod.governed
        && (annotations.len() > 1
            || placement.is_contested
            || pod.wishes().ours
            || state.cluster.asks_for_gres(&pod.amounts))
    {
        binding.metadata.annotations.get_or_insert_default().extend(annotations);
    }
    drop(state);
    placement
        .pod
        .wishes()
        .tiers
        .iter()
        .filter(|_| !request.dry_run)
        .for_each(|tier| operator.metrics.picked(tier));
    Ok(Approval::changing(&json!(original), &json!(binding)))
}

/// The API server copies a binding's annotations and labels to the pod. Those that we write are
/// worked out afresh.
fn check_copied_keys(meta: &ObjectMeta) -> Result<(), Invalid> {
    let mut copied = meta.annotations.iter().chain(&meta.labels).flatten().map(|(key, _)| key.as_str());
    match copied.find(|key| keys::is_ours(key) && !keys::is_set_at_binding(key)) {
        Some(key) => Err(Invalid::new("metadata", format!("a binding cannot set {}", quoted(key)))),
        None => Ok(()),
    }
}

/// Our watch may be behind the scheduler's.
async fn read_pod(operator: &Operator, namespace: &str, name: &str) -> Result<Arc<Pod>, Denial> {
    let pods = Api::<PodObject>::namespaced(operator.client.clone(), namespace);
    let found =
        if is_object_name(namespace) && is_object_name(name) { pods.get_opt(name).await? } else { None };
    let object =
        found.ok_or_else(|| Invalid::new("metadata.name", format!("there is no pod {}", quoted(name))))?;
    Ok(Arc::new(Pod::parse(&object, &operator.lock().cluster)))
}

fn create(operator: &Operator, request: &Request) -> Decision {
    let object: PodObject = request.object()?;
    let mut state = operator.lock();
    if admit::is_let_alone(&state.cluster, &object, &request.user_info) {
        return Ok(Approval::default());
    }
    if admit::was_missed(&state.cluster, &object) {
        return Err(Denial::Unavailable(
            "gres-operator's pod webhook did not answer in time; try again".into(),
        ));
    }
    let Some(node) = object.node().map(Name::from) else { return Ok(Approval::default()) };
    if object.metadata.uid.is_none() {
        return Err(Invalid::new("request.object.metadata.uid", "is missing").into());
    }
    let pod = Arc::new(Pod::unplaced(&object, &state.cluster));
    // A claim must never stand in for a pod that the API server has shown.
    if state.pod(&pod.uid).is_some() {
        return Err(Invalid::new("request.object.metadata.uid", "is not new").into());
    }
    let placement = judge(&mut state, &pod, &node, true)?;
    // This webhook cannot edit, so the pod must already say how it runs.
    let annotations = placement.annotations(&state.cluster, &node);
    let expected =
        |key: &str| annotations.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str());
    if [keys::IN_RESERVATION, keys::HOLDS].iter().any(|key| object.annotation(key) != expected(key)) {
        return Err(Denial::Unavailable(
            "the node's room changed while the pod was being admitted; try again".into(),
        ));
    }
    grant(&mut state, &placement, &node, request.dry_run).map(|()| Approval::default())
}

/// `is_final` if no scheduler will try the pod again.
fn judge(state: &mut State, pod: &Arc<Pod>, node: &Name, is_final: bool) -> Result<Placement, Denial> {
    let outcome = Applicant::new(&state.cluster, pod, state.now).map(|applicant| applicant.fit_named(node));
    if matches!(outcome, Ok(Err(_))) && !is_final && !pod.wishes().ours {
        state.waiting_entry(pod).is_astray = true;
    }
    let placement = outcome??;
    // Another node may have the faster tier that this one has just lost.
    if state
        .waiting
        .get(&pod.uid)
        .and_then(|waiting| waiting.advised_tiers)
        .is_some_and(|advised| advised < placement.tier_rank)
    {
        return Err(Denial::Unavailable(
            "the tier that the node was chosen for has just been taken; try again".into(),
        ));
    }
    Ok(placement)
}

fn resize(operator: &Operator, request: &Request) -> Decision {
    let object: PodObject = request.object()?;
    let old: PodObject =
        request.old_object()?.ok_or_else(|| Invalid::new("request.oldObject", "is missing"))?;
    let mut state = operator.lock();
    let (old, mut new) = (Pod::parse(&old, &state.cluster), Pod::parse(&object, &state.cluster));
    if old.amounts.covers(&new.amounts) {
        return Ok(Approval::default());
    }
    // The request says only how large the pod becomes. Until that lands, it may hold either size.
    let mut amounts = new.amounts.clone();
    let known = state
        .claims_of(&new.uid)
        .iter()
        .map(|claim| &claim.pod)
        .chain(state.pod(&new.uid))
        .filter(|known| known.namespace == request.namespace);
    for known in known.clone() {
        amounts.raise_to(&known.amounts);
    }
    match known.into_iter().find(|known| known.node == new.node) {
        Some(known) => new = Pod { amounts, ..Pod::clone(known) },
        None => {
            return Err(Denial::Unavailable(
                "gres-operator has not seen the pod as it is yet; try again".into(),
            ));
        }
    }
    let Some(node) = new.node.clone() else {
        if state.has_claim(&new.uid) || !state.authority.leads() {
            return Err(Denial::Unavailable("the pod is being given a node; try again".into()));
        }
        if !request.dry_run {
            state.expect_growth(&new);
        }
        return Ok(Approval::default());
    };
    let mut is_contested = new.charge.is_some();
    if let Some(site) = state.cluster.site(&node) {
        fit::resize(&state.cluster, site, &old, &Arc::new(new.clone()), state.now)?;
        is_contested |= new.governed && site.is_contested_for(&new);
    }
    claim(&mut state, new, is_contested, true, request.dry_run).map(|()| Approval::default())
}

fn grant(state: &mut State, placement: &Placement, node: &Name, dry_run: bool) -> Result<(), Denial> {
    let pod = placement.on(&state.cluster, node, state.now);
    claim(state, pod, placement.is_contested, false, dry_run)
}

/// Without the leader's authority, lets through only what no rule contests. That is counted too, against the
/// next binding that this replica is asked about.
fn claim(
    state: &mut State,
    pod: Pod,
    is_contested: bool,
    is_resize: bool,
    dry_run: bool,
) -> Result<(), Denial> {
    let may_claim = if dry_run { state.authority.leads() } else { state.authority.may_claim() };
    if !may_claim && (is_contested || state.cluster.asks_for_gres(&pod.amounts)) {
        return Err(Denial::no_leader());
    }
    if is_contested && !state.authority.is_settled() {
        return Err(Denial::Unavailable(Refusal::Handover.to_string()));
    }
    if !dry_run {
        if !state.has_room_for_claim(&pod.uid) {
            return Err(Denial::busy());
        }
        state.claim(pod, is_resize);
    }
    Ok(())
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self::Unfit(refusal)
    }
}
