//! Finds room for waiting pods where the scheduler cannot.
//!
//! It steers the pods of other schedulers away from holds, and recalls what borrowers have of an
//! owner's reservation. And it preempts by priority where only a hold is in the way, since there the
//! scheduler sees room and evicts nobody.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Controller, each, evict, succeeded};
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::operator::{Operator, now};
use crate::rules::cluster::Entry;
use crate::rules::evictions::{Cause, Eviction};
use crate::rules::fit::Applicant;
use crate::rules::load::Seat;
use crate::rules::pod::Pod;
use crate::rules::site::{Site, Tenant};
use crate::rules::{Cluster, victims};
use crate::state::State;
use crate::state::waiting::Waiting;

/// The scheduler's own preemption follows a refusal at once, and goes first.
const SCHEDULER_FIRST: Duration = Duration::from_millis(500);
/// How long after its victims' grace period room is kept for a pod.
const TIME_TO_BIND: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Room;

impl Controller for Room {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Operator) {
        let (mut evictions, mut hints) = (Vec::new(), Vec::new());
        let mut queue: Vec<_> = {
            let state = operator.lock();
            let needs_care = |waiting: &&Waiting| {
                waiting.contest.is_some()
                    || waiting.is_astray
                    || (waiting.is_overdue() && lender(&state.cluster, &waiting.pod).is_some())
            };
            state.waiting.values().filter(needs_care).map(|waiting| waiting.pod.clone()).collect()
        };
        queue.sort_unstable_by_key(|pod| (Reverse(pod.priority), pod.created));
        for pod in queue {
            let (now, mut state) = (now(), operator.lock());
            if !state.claims_of(&pod.uid).is_empty() {
                continue;
            }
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

/// The pod's reservation, if that lends its idle capacity.
fn lender<'a>(cluster: &'a Cluster, pod: &Pod) -> Option<&'a Entry> {
    let entry = cluster.reservation(pod.wishes().reservation.as_ref()?);
    entry.filter(|entry| entry.reservation.max_start_delay.is_some())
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
        let entry = lender(cluster, pod)?;
        let booking = entry.booking.as_ref().filter(|booking| booking.schedule.is_open(now))?;
        let could_go = |tenant: &Tenant| tenant.pod.traits.preemptible || tenant.pod.leaving_by.is_some();
        let sites = cluster.sites_of(booking).filter(|site| site.tenants().iter().any(could_go));
        let reservation = entry.reservation.name.clone();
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
