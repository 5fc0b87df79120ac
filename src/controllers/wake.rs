//! Wakes refused pods when there is room for them, and lifts our gate. Any change to a pod makes the
//! scheduler retry it.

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
use crate::grammar::time::{MINUTE, Seconds, Time};
use crate::operator::Operator;
use crate::rules::fit::Applicant;
use crate::rules::pod::Pod;
use crate::rules::site::{Site, Tenancy, Tenant};
use crate::rules::{Cluster, gate};
use crate::state::State;

/// The longest that one pass keeps the lock.
const BUDGET: Duration = Duration::from_millis(20);
/// The scheduler retries any pod so often, whatever has changed. We do the same for gated ones.
const REVIEW: Seconds = 5 * MINUTE;

#[derive(Default)]
pub struct Wake {
    was_settled: bool,
    next_review: Time,
    /// The UIDs that this round has yet to look at, last first. A round may take several passes, and
    /// is not begun again before its end, or the tail of a long queue would never be reached.
    rest: Vec<Name>,
}

impl Controller for Wake {
    const EAGER: bool = true;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let (pods, has_more) = {
            let mut state = operator.lock();
            if state.authority.is_settled() && !std::mem::replace(&mut self.was_settled, true) {
                state.cluster.relieve_all();
            }
            if state.now >= self.next_review {
                self.next_review = state.now + REVIEW;
                state.reconsider_queued();
            }
            state.reconsider_pools();
            let is_resumed = !self.rest.is_empty();
            if !is_resumed {
                self.rest = due(&state);
            }
            (choose(&mut state, &mut self.rest), is_resumed || !self.rest.is_empty())
        };
        if has_more {
            operator.changed.send_replace(());
        }
        each(pods, |pod| wake(operator, pod)).await;
    }
}

pub(super) async fn wake(operator: &Operator, pod: Arc<Pod>) {
    let annotations = json!({keys::WOKEN: jiff::Timestamp::now(), keys::QUEUED: null});
    let mut patch = json!({"metadata": {"uid": pod.uid, "annotations": annotations}});
    if pod.wishes().queued.is_some() {
        patch["spec"] = json!({"schedulingGates": [{"name": keys::QUEUED, "$patch": "delete"}]});
    }
    let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
    if !succeeded(
        "wake a pod",
        &api.patch(&pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await,
    ) {
        operator.lock().waiting.entry(pod.uid.clone()).and_modify(|waiting| waiting.refused = Some(0));
    }
}

/// The pods that have not been looked at since the last change, last first.
fn due(state: &State) -> Vec<Name> {
    let changes = state.cluster.changes();
    let due = state.waiting.values().filter(|waiting| waiting.refused.is_some_and(|at| at < changes));
    let mut pods: Vec<_> = due.map(|waiting| &waiting.pod).collect();
    pods.sort_by_cached_key(|pod| (pod.priority, Reverse(pod.created), pod.wishes().queued.is_none()));
    pods.into_iter().map(|pod| pod.uid.clone()).collect()
}

/// Wakes only as many as there is room for. The others keep their chance, in case those go elsewhere.
fn choose(state: &mut State, rest: &mut Vec<Name>) -> Vec<Arc<Pod>> {
    let (began, cluster, now) = (Instant::now(), &state.cluster, state.now);
    let (changes, is_settled) = (cluster.changes(), state.authority.is_settled());
    let refused = rest.iter().filter_map(|uid| state.waiting.get(uid)?.refused);
    let Some(oldest) = refused.min() else {
        rest.clear();
        return Vec::new();
    };
    let relieved: Vec<_> = cluster.sites().filter(|site| site.relieved > oldest).collect();
    let mut filling = HashMap::<&Name, Site>::new();
    let mut woken = Vec::new();
    while let Some(uid) = rest.pop() {
        let Some(waiting) = state.waiting.get_mut(&uid) else { continue };
        let Some(since) = waiting.refused else { continue };
        let pod = waiting.pod.clone();
        let applicant = Applicant::new(cluster, &pod, now);
        (waiting.refused, waiting.is_limited) = (Some(changes), Applicant::is_limited(&applicant));
        let is_woken = applicant.is_ok_and(|applicant| {
            let changed = relieved.iter().copied().filter(|site| site.relieved > since);
            let is_open = |site: &&Site| {
                applicant.could_start_on(site)
                    && (is_settled || applicant.fit(site).is_ok_and(|placement| !placement.is_contested))
            };
            let has_room = changed.clone().filter(is_open).any(|site| {
                waiting.refused = Some(since);
                let site = filling.entry(&site.node.name).or_insert_with(|| Site::clone(site));
                settle_in(cluster, &applicant, site, now)
            });
            if has_room || pod.wishes().queued.is_none() {
                return has_room;
            }
            let at_the_gate = gate::applicant(cluster, &pod, now);
            waiting.is_limited |= at_the_gate.is_err();
            at_the_gate.is_ok_and(|applicant| gate::needs_scheduler(cluster, &applicant, changed, now))
        });
        if is_woken {
            waiting.refused = None;
            woken.push(pod);
        }
        if began.elapsed() > BUDGET {
            break;
        }
    }
    woken
}

/// Puts the pod on our copy of a node, if it fits beside those that were woken before it.
fn settle_in(cluster: &Cluster, applicant: &Applicant, site: &mut Site, now: Time) -> bool {
    let Some(placement) = applicant.fit(site).ok().filter(|_| site.lacks(applicant.pod()).is_none()) else {
        return false;
    };
    let pod = Arc::new(placement.on(cluster, &site.node.name, now));
    site.set_tenant(&applicant.pod().uid, Some(Tenant { pod, tenancy: Tenancy::Claimed }));
    true
}
