//! Says why a pod waits, where the scheduler does not: it skips the extender when no node has room,
//! and never sees a pod behind our gate.

use std::sync::Arc;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::events::Notice;
use super::{Controller, each, succeeded};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::operator::Operator;
use crate::rules::fit::{self, Applicant};
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::rules::{Cluster, gate};
use crate::state::State;
use crate::state::waiting::Waiting;

#[derive(Default)]
pub struct Explain;

impl Controller for Explain {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let pods: Vec<_> = {
            let state = operator.lock();
            let untold = state.waiting.values().filter(|waiting| may_be_untold(&state.cluster, waiting));
            untold.map(|waiting| waiting.pod.clone()).collect()
        };
        // Each is judged only when its turn to be told comes, so that none hears what is over.
        each(pods, |pod| async move {
            let refusal = news(&mut operator.lock(), &pod);
            if let Some(refusal) = refusal {
                tell(operator, &pod, &refusal).await;
            }
        })
        .await;
    }
}

fn may_be_untold(
    cluster: &Cluster,
    waiting @ Waiting { pod, is_limited, is_judged, told, .. }: &Waiting,
) -> bool {
    let has_limits = || cluster.policies_for(pod).any(|(_, rules)| rules.limits.is_some());
    waiting.is_overdue()
        && pod.governed
        && (pod.wishes().queued.is_some()
            || pod.wishes().reservation.is_some()
            || fit::lost_tier(cluster, pod).is_some()
            || (told.is_none() && (!is_judged || (!is_limited && has_limits()))))
}

/// How its reservation, its limits or a lost tier keep the pod waiting, if it has not been told.
fn news(state: &mut State, pod: &Arc<Pod>) -> Option<Refusal> {
    state.claims_of(&pod.uid).is_empty().then_some(())?;
    let (cluster, Waiting { told, is_judged, .. }) = (&state.cluster, state.waiting.get_mut(&pod.uid)?);
    if !std::mem::replace(is_judged, true)
        && let Some(never) = cluster.never_fits(pod)
    {
        return Some(told.insert(never).clone());
    }
    let applicant = match pod.wishes().queued {
        Some(_) => gate::applicant(cluster, pod, state.now),
        None => Applicant::new(cluster, pod, state.now),
    };
    let refusal = match (applicant, fit::lost_tier(cluster, pod)) {
        (Err(refusal), _) => refusal,
        (Ok(_), Some(tier)) => Refusal::TierGone(tier.clone()),
        // A long queue would otherwise cost a look at every booked node for every pod.
        (Ok(_), None) if told.as_ref().is_some_and(Refusal::is_about_room) => return None,
        (Ok(applicant), None) => applicant.refusal_at_home()?,
    };
    told.replace(refusal.clone()).is_none_or(|told| !told.is_like(&refusal)).then_some(refusal)
}

async fn tell(operator: &Operator, pod: &Pod, refusal: &Refusal) {
    let text = refusal.to_string();
    // An Event expires, so a pod behind our gate also carries its reason. The test fails once the gate is lifted.
    if let Some(old) = pod.wishes().queued.as_ref().filter(|old| **old != text) {
        let path = format!("/metadata/annotations/{}", keys::QUEUED.replace('/', "~1"));
        let steps = json!([{"op": "test", "path": path, "value": old}, {"op": "replace", "path": path, "value": text}]);
        let Ok(patch) = serde_json::from_value(steps) else { return };
        let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
        match api.patch(&pod.name, &PatchParams::default(), &Patch::Json::<()>(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 422 => {}
            result => _ = succeeded("say why a pod is queued", &result),
        }
    }
    Notice::to_pod(pod, false, refusal.reason(), text).publish(&operator.client).await;
}
