//! Looks after waiting pods where the scheduler cannot.
//!
//! It says why they wait, since the scheduler skips the extender when no node has room. It steers
//! the pods of other schedulers away from holds.
//! It recalls what borrowers have of an owner's reservation. And it preempts by priority where
//! only a hold is in the way, since there the scheduler sees room and evicts nobody.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::events::Notice;
use super::{Controller, each, evict, succeeded};
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::operator::{Operator, now};
use crate::rules::evictions::{Cause, Eviction};
use crate::rules::fit::{self, Applicant};
use crate::rules::load::Seat;
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::rules::site::Site;
use crate::rules::victims;
use crate::state::State;
use crate::state::waiting::Waiting;

/// The scheduler's own preemption follows a refusal at once, and goes first.
const SCHEDULER_FIRST: Duration = Duration::from_millis(500);
/// A pod that was made a moment ago is probably being placed.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long after its victims' grace period room is kept for a pod.
const TIME_TO_BIND: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Room;

impl Controller for Room {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Operator) {
        let (mut notices, mut evictions, mut hints) = (Vec::new(), Vec::new(), Vec::new());
        let mut queue: Vec<_> = {
            let state = operator.lock();
            let may_be_untold = |Waiting { pod, is_limited, told, .. }: &Waiting| {
                let has_limits = || state.cluster.policies_for(pod).any(|(_, rules)| rules.limits.is_some());
                pod.wishes().reservation.is_some()
                    || fit::lost_tier(&state.cluster, pod).is_some()
                    || (!is_limited && told.is_none() && has_limits())
            };
            let needs_care = |waiting: &&Waiting| {
                waiting.contest.is_some()
                    || waiting.is_astray
                    || (waiting.since.elapsed() > PATIENCE && may_be_untold(waiting))
            };
            state.waiting.values().filter(needs_care).map(|waiting| waiting.pod.clone()).collect()
        };
        queue.sort_unstable_by_key(|pod| (Reverse(pod.priority), pod.created));
        for pod in queue {
            let (now, mut state) = (now(), operator.lock());
            if !state.claims_of(&pod.uid).is_empty() {
                continue;
            }
            notices.extend(explain(&mut state, &pod, now));
            hints.extend(better_node(&mut state, &pod, now).map(|node| (pod.clone(), node)));
            if state.authority.is_settled() && !pod.wishes().gated {
                evictions.extend(make_room(&mut state, &pod, now).into_iter().flatten());
            }
        }
        each(evictions, |eviction| async move {
            evict::announce(operator, &eviction).await;
            evict::carry_out(operator, &eviction).await;
        })
        .await;
        each(hints, |(pod, node)| async move {
            let patch =
                Patch::Merge(json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}));
            let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
            succeeded("nominate a node", &api.patch_status(&pod.name, &PatchParams::default(), &patch).await);
        })
        .await;
        each(notices, |notice| notice.publish(operator)).await;
    }
}

/// A scheduler that cannot see holds would choose the same held node again and again. Any
/// kube-scheduler tries a pod's nominated node first.
fn better_node(state: &mut State, pod: &Arc<Pod>, now: Time) -> Option<Name> {
    std::mem::take(&mut state.waiting.get_mut(&pod.uid)?.is_astray).then_some(())?;
    let applicant = Applicant::new(&state.cluster, pod, now).ok()?;
    let open = state.cluster.sites().filter(|site| applicant.could_start_on(site));
    open.min_by_key(|site| (site.terms.weight, fastrand::u32(..))).map(|site| site.node.name.clone())
}

/// An Event for a pod that its reservation, its limits or a lost tier keep waiting, when the reason is new.
fn explain(state: &mut State, pod: &Arc<Pod>, now: Time) -> Option<Notice> {
    let refusal = match (Applicant::new(&state.cluster, pod, now), fit::lost_tier(&state.cluster, pod)) {
        (Err(refusal), _) => refusal,
        (Ok(_), Some(tier)) => Refusal::TierGone(tier.clone()),
        (Ok(applicant), None) => {
            let refusals: Option<Vec<_>> =
                applicant.confined_to()?.map(|site| applicant.fit(site).err()).collect();
            refusals?.into_iter().next()?
        }
    };
    let told = state.waiting.get_mut(&pod.uid)?.told.replace(refusal.clone());
    // The numbers change as others come and go, and that is no news.
    let is_same = |told: &Refusal| match told {
        Refusal::Limit(_) => told.reason() == refusal.reason(),
        _ => *told == refusal || (told.is_about_room() && refusal.is_about_room()),
    };
    (!told.as_ref().is_some_and(is_same))
        .then(|| Notice::to_pod(pod, false, refusal.reason(), refusal.to_string()))
}

fn make_room(state: &mut State, pod: &Arc<Pod>, now: Time) -> Option<Vec<Eviction>> {
    let contest =
        state.waiting.get_mut(&pod.uid)?.contest.take_if(|(_, since)| since.elapsed() > SCHEDULER_FIRST);
    let cluster = &state.cluster;
    let applicant = Applicant::new(cluster, pod, now).ok()?;
    let cheapest = |sites: Vec<&Site>, eligible: &dyn Fn(&Seat) -> bool| -> Option<(Name, Vec<Arc<Pod>>)> {
        let plan = |site: &Site| {
            Some((
                site.node.name.clone(),
                victims::make_room(cluster, &applicant, site, now, &state.shielded, eligible)?,
            ))
        };
        sites
            .into_iter()
            .filter_map(plan)
            .min_by_key(|(_, victims)| (victims.iter().map(|victim| victim.priority).max(), victims.len()))
    };
    let recall = || {
        let reservation = pod.wishes().reservation.clone()?;
        cluster.reservation(&reservation)?.reservation.max_start_delay?;
        let sites =
            cluster.held_sites().filter(|site| site.hold(&reservation).is_some_and(|hold| hold.is_open(now)));
        Some((cheapest(sites.collect(), &|seat| seat.is_borrower())?, Cause::Recall { reservation }))
    };
    let preempt = || {
        let sites = contest?.0.iter().filter_map(|node| cluster.site(node)).collect();
        Some((
            cheapest(sites, &|seat| victims::may_preempt(pod, seat))?,
            Cause::Priority { priority: pod.priority },
        ))
    };
    let ((node, victims), cause) = recall().or_else(preempt)?;
    let site = cluster.site(&node)?;
    let is_leaving =
        |other: &Pod| other.leaving_by.is_some() || victims.iter().any(|victim| victim.uid == other.uid);
    let leaving = site.tenants().iter().filter(|tenant| is_leaving(&tenant.pod));
    // With nobody to wait for, the pod fits already and the scheduler will see to it.
    let grace = leaving.map(|tenant| cluster.eviction_grace(&tenant.pod)).max()?;
    let placement = applicant.fit(&site.without(is_leaving)).ok()?;
    let placed = placement.on(cluster, &node, now);
    state.nominate(placed, Duration::from_secs(grace as u64) + TIME_TO_BIND);
    Some(
        victims
            .into_iter()
            .map(|pod| Eviction { pod, cause: cause.clone(), at: now, deadline: now })
            .collect(),
    )
}
