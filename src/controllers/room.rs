//! Finds room for waiting pods where the scheduler cannot.
//!
//! It steers the pods of other schedulers away from holds, and recalls what borrowers have of an
//! owner's reservation. It preempts by priority where only a hold is in the way, since there the
//! scheduler sees room and evicts nobody. And it preempts for system pods on nodes that have owners, whom
//! their own scheduler may not touch.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::wake::wake;
use super::{Controller, PARALLEL, each, evict, succeeded};
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::operator::Operator;
use crate::rules::affinity::Required;
use crate::rules::clearing::{self, Clearing};
use crate::rules::evictions::Eviction;
use crate::rules::fit::Applicant;
use crate::rules::pod::Pod;
use crate::rules::victims;
use crate::state::State;
use crate::state::waiting::Waiting;

/// The scheduler's own preemption follows a refusal at once, and goes first.
const SCHEDULER_FIRST: Duration = Duration::from_millis(500);
/// How long after its victims' grace period room is kept for a pod.
const TIME_TO_BIND: Duration = Duration::from_secs(20);
/// How often the scheduler is asked again about an owner that it has not found short of room.
const ASK_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Room;

impl Controller for Room {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let (mut hints, mut to_ask) = (Vec::new(), Vec::new());
        let mut queue: Vec<_> = {
            let state = operator.lock();
            let needs_care = |waiting: &&Waiting| {
                waiting.contest.is_some()
                    || waiting.is_astray
                    || (waiting.is_overdue()
                        && (!waiting.pod.governed
                            || clearing::lender(&state.cluster, &waiting.pod).is_some()))
            };
            state.waiting.values().filter(needs_care).map(|waiting| waiting.pod.clone()).collect()
        };
        queue.sort_unstable_by_key(|pod| (Reverse(pod.priority), pod.created));
        for pod in queue {
            tokio::task::coop::consume_budget().await;
            let mut state = operator.lock();
            let now = state.now;
            if !state.claims_of(&pod.uid).is_empty() {
                continue;
            }
            hints.extend(better_node(&mut state, &pod, now).map(|node| (pod.clone(), node)));
            if !state.authority.is_settled() || pod.wishes().gated {
                continue;
            }
            let Some(clearing) = plan(operator, &mut state, &pod) else { continue };
            let waiting = state.waiting_entry(&pod);
            if clearing.is_unconfirmed {
                if to_ask.len() < PARALLEL && waiting.asked_at.is_none_or(|at| at.elapsed() > ASK_EVERY) {
                    waiting.asked_at = Some(Instant::now());
                    to_ask.push(pod);
                }
                continue;
            }
            if !clearing.victims.is_empty() {
                waiting.cleared.retain(|(node, _)| *node != clearing.node);
                waiting.cleared.push((clearing.node.clone(), pod.wishes().diagnosis.unseen));
            }
            if !pod.governed {
                hints.push((pod, clearing.node.clone()));
            }
            state.nominate(clearing.placed, Duration::from_secs(clearing.takes as u64) + TIME_TO_BIND);
            for victim in &clearing.victims {
                let eviction = Eviction::new(&state.cluster, victim, clearing.cause.clone(), now, now);
                evict::announce(operator, &eviction);
                evict::begin(operator, &mut state, eviction);
            }
        }
        each(to_ask, |pod| ask(operator, pod)).await;
        each(hints, |(pod, node)| async move {
            let patch =
                Patch::Merge(json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}));
            let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
            succeeded("nominate a node", &api.patch_status(&pod.name, &PatchParams::default(), &patch).await);
        })
        .await;
    }
}

/// Finds out what else may keep an owner off the node that would be cleared for it.
async fn ask(operator: &Operator, pod: Arc<Pod>) {
    let volumes = volume_affinities(operator, &pod).await;
    succeeded("read a pod's volumes", &volumes);
    if let Some(waiting) = operator.lock().waiting.get_mut(&pod.uid) {
        waiting.volumes = volumes.ok().map(|volumes| (volumes, pod.wishes().diagnosis.unseen));
    }
    wake(operator, pod).await;
}

async fn volume_affinities(operator: &Operator, pod: &Pod) -> kube::Result<Vec<Required>> {
    let client = || operator.client.clone();
    let object = Api::<PodObject>::namespaced(client(), &pod.namespace).get(&pod.name).await?;
    let mut affinities = Vec::new();
    for volume in object.spec.volumes.unwrap_or_default() {
        let claim = match volume.persistent_volume_claim {
            Some(source) => source.claim_name,
            None if volume.ephemeral.is_some() => format!("{}-{}", pod.name, volume.name),
            None => continue,
        };
        let claim = Api::<PersistentVolumeClaim>::namespaced(client(), &pod.namespace).get(&claim).await?;
        let Some(name) = claim.spec.and_then(|spec| spec.volume_name) else { continue };
        let volume = Api::<PersistentVolume>::all(client()).get(&name).await?;
        if let Some(required) = volume.spec.and_then(|spec| spec.node_affinity?.required) {
            let terms = serde_json::from_value(json!(required)).map_err(kube::Error::SerdeError)?;
            affinities.push(Required::parse(&terms));
        }
    }
    Ok(affinities)
}

/// A scheduler that cannot see holds would choose the same held node again and again. Any
/// kube-scheduler tries a pod's nominated node first.
fn better_node(state: &mut State, pod: &Arc<Pod>, now: Time) -> Option<Name> {
    std::mem::take(&mut state.waiting.get_mut(&pod.uid)?.is_astray).then_some(())?;
    let applicant = Applicant::new(&state.cluster, pod, now).ok()?;
    let open = state.cluster.sites().filter(|site| applicant.could_start_on(site));
    open.min_by_key(|site| (site.terms.weight, fastrand::u32(..))).map(|site| site.node.name.clone())
}

fn plan(operator: &Operator, state: &mut State, pod: &Arc<Pod>) -> Option<Clearing> {
    let waiting = state.waiting.get_mut(&pod.uid)?;
    // A claim may have been bound, or made again, since it was looked up.
    let is_old = waiting.asked_at.is_none_or(|at| at.elapsed() > ASK_EVERY);
    if waiting.volumes.take_if(|(_, unseen)| is_old || *unseen != pod.wishes().diagnosis.unseen).is_some() {
        waiting.asked_at = None;
    }
    let contest = waiting.contest.take_if(|(_, since)| since.elapsed() > SCHEDULER_FIRST);
    let is_vouched_for = pod.wishes().vouched.as_deref().is_some_and(|(name, signature)| {
        operator.peers.verify(&victims::vouched_text(&pod.namespace, name), signature.as_bytes())
    });
    let contested = contest.map(|(nodes, _)| nodes).unwrap_or_default();
    let request = clearing::Request {
        pod,
        contested: &contested,
        cleared: &waiting.cleared,
        volumes: waiting.volumes.as_ref().map(|(volumes, _)| &volumes[..]),
        is_vouched_for,
        shielded: &state.shielded,
    };
    clearing::plan(&state.cluster, &request, state.now)
}
