//! Wakes refused pods when there is room for them. Any change to a pod makes the scheduler retry it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Controller, each, succeeded};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::operator::{Operator, now};
use crate::rules::fit::Applicant;
use crate::rules::pod::Pod;
use crate::rules::site::{Site, Tenancy, Tenant};
use crate::state::State;

/// The longest that one pass keeps the lock.
const BUDGET: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Wake {
    was_settled: bool,
}

impl Controller for Wake {
    const EAGER: bool = true;

    async fn pass(&mut self, operator: &Operator) {
        let (pods, is_unfinished) = {
            let mut state = operator.lock();
            let is_settled = state.authority.is_settled();
            if is_settled && !std::mem::replace(&mut self.was_settled, true) {
                state.cluster.relieve_all();
            }
            state.reconsider_pools();
            choose(&mut state, is_settled, now())
        };
        if is_unfinished {
            operator.changed.send_replace(());
        }
        each(pods, |pod| async move {
            let patch =
                json!({"metadata": {"uid": pod.uid, "annotations": {keys::WOKEN: jiff::Timestamp::now()}}});
            let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
            if !succeeded(
                "wake a pod",
                &api.patch(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await,
            ) {
                operator
                    .lock()
                    .waiting
                    .entry(pod.uid.clone())
                    .and_modify(|waiting| waiting.refused = Some(0));
            }
        })
        .await;
    }
}

/// Wakes only as many as there is room for. The others keep their chance, in case those go elsewhere.
fn choose(state: &mut State, is_settled: bool, now: Time) -> (Vec<Arc<Pod>>, bool) {
    let (began, cluster) = (Instant::now(), &state.cluster);
    let changes = cluster.changes();
    let mut queue: Vec<_> =
        state.waiting.values_mut().filter(|waiting| waiting.refused.is_some_and(|at| at < changes)).collect();
    let Some(oldest) = queue.iter().filter_map(|waiting| waiting.refused).min() else {
        return (Vec::new(), false);
    };
    queue.sort_unstable_by_key(|waiting| (Reverse(waiting.pod.priority), waiting.pod.created));
    let relieved: Vec<_> = cluster.sites().filter(|site| site.relieved > oldest).collect();
    let mut filling = HashMap::<&Name, Site>::new();
    let mut woken = Vec::new();
    for waiting in queue {
        if began.elapsed() > BUDGET {
            return (woken, true);
        }
        let pod = waiting.pod.clone();
        let since = waiting.refused.replace(changes).unwrap_or(0);
        let applicant = Applicant::new(cluster, &pod, now);
        waiting.is_limited = Applicant::is_limited(&applicant);
        let Ok(applicant) = applicant else { continue };
        let is_open = |site: &Site| {
            applicant.could_start_on(site)
                && (is_settled || applicant.fit(site).is_ok_and(|placement| !placement.is_contested))
        };
        for site in relieved.iter().filter(|site| site.relieved > since && is_open(site)) {
            waiting.refused = Some(since);
            let site = filling.entry(&site.node.name).or_insert_with(|| Site::clone(site));
            if let Some(placement) = applicant.fit(site).ok().filter(|_| site.lacks(&pod).is_none()) {
                let placed = Arc::new(placement.on(cluster, &site.node.name, now));
                site.set_tenant(&pod.uid, Some(Tenant { pod: placed, tenancy: Tenancy::Claimed }));
                waiting.refused = None;
                woken.push(pod.clone());
                break;
            }
        }
    }
    (woken, false)
}
