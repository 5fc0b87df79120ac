//! The scheduler extender. It only advises: the guard decides.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, Mode, Unanswered, parse};
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::operator::{Operator, now};
use crate::rules::fit::{Applicant, Placement};
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::rules::site::Site;
use crate::rules::victims;
use crate::state::State;

/// How long room is kept for a pod while its volumes are provisioned.
const VOLUME_WAIT: Duration = Duration::from_secs(120);
/// How many nodes are remembered as places where a refused pod might preempt.
const MAX_CONTESTED: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FilterArgs {
    pod: PodObject,
    node_names: Vec<Name>,
}

/// Refused nodes are all "unresolvable", since the scheduler cannot preempt for a hold.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterResult<'a> {
    node_names: Vec<&'a Name>,
    failed_and_unresolvable_nodes: BTreeMap<&'a Name, &'a str>,
}

async fn require_leader(operator: &Operator, mode: Mode) -> Result<(), Unanswered> {
    if mode == Mode::Alone || operator.leads().await { Ok(()) } else { Err(Unanswered::NeedsLeader) }
}

pub async fn filter(operator: &Operator, body: &[u8], mode: Mode) -> Answer {
    let args: FilterArgs = parse(body, "ExtenderArgs").map_err(Unanswered::Malformed)?;
    require_leader(operator, mode).await?;
    let (now, mut state) = (now(), operator.lock());
    let pod = Arc::new(Pod::unplaced(&args.pod, &state.cluster));
    let Sorted { mut best, refused, is_limited } = sort_nodes(&state, &pod, &args.node_names, now);
    let mut result = FilterResult::default();
    let mut texts = HashMap::new();
    if best.is_empty() {
        // A pod that the scheduler has nominated is already having room made for it.
        let may_contest = pod.wishes().may_preempt && args.pod.status.nominated_node_name.is_empty();
        let about_room = refused.iter().filter(|(_, refusal)| may_contest && refusal.is_about_room());
        let contested = contested(&state, &pod, about_room.map(|(node, _)| *node), now);
        state.refuse(&pod, contested);
        state.waiting_entry(&pod).is_limited = is_limited;
        refused.first().iter().for_each(|(_, refusal)| operator.metrics.refused(refusal.reason()));
        drop(state);
        refused
            .iter()
            .for_each(|(_, refusal)| _ = texts.entry(refusal).or_insert_with(|| refusal.to_string()));
        result.failed_and_unresolvable_nodes =
            refused.iter().map(|(node, refusal)| (*node, texts[refusal].as_str())).collect();
    } else {
        // Volumes are bound before the guard speaks, so a pod that has some must not be refused later.
        if pod.wishes().has_volumes
            && state
                .cluster
                .site(best[0].0)
                .is_some_and(|site| site.is_contested_for(&pod) || pod.traits.exclusive)
        {
            let (node, placement) = best.swap_remove(fastrand::usize(..best.len()));
            let placed = placement.on(&state.cluster, node, now);
            state.nominate(placed, VOLUME_WAIT);
            best = vec![(node, placement)];
        }
        if state.waiting.contains_key(&pod.uid) || !pod.wishes().wants.is_empty() {
            let waiting = state.waiting_entry(&pod);
            (waiting.refused, waiting.contest, waiting.advised_tiers) =
                (None, None, Some(best[0].1.tier_rank));
        }
        drop(state);
        result.node_names = best.into_iter().map(|(node, _)| node).collect();
    }
    Ok(serde_json::to_vec(&result).unwrap_or_default())
}

struct Sorted<'a> {
    /// The nodes that the pod may take and that we like equally well.
    best: Vec<(&'a Name, Placement)>,
    refused: Vec<(&'a Name, Refusal)>,
    /// A limit is, or may be, why some are refused.
    is_limited: bool,
}

fn sort_nodes<'a>(state: &State, pod: &Arc<Pod>, nodes: &'a [Name], now: Time) -> Sorted<'a> {
    let applicant = Applicant::new(&state.cluster, pod, now);
    let (is_settled, unknown) = (state.authority.is_settled(), Site::default());
    let is_limited = Applicant::is_limited(&applicant);
    let mut sorted = Sorted { best: Vec::new(), refused: Vec::new(), is_limited };
    let mut best_rank = None;
    for node in nodes {
        let site = state.cluster.site(node).unwrap_or(&unknown);
        match applicant.as_ref().map_err(Refusal::clone).and_then(|applicant| applicant.fit(site)) {
            Ok(placement) if placement.is_contested && !is_settled => {
                sorted.refused.push((node, Refusal::Handover))
            }
            Ok(placement) => {
                let breaks_promise = !site.promised.is_empty() && !site.has_unpromised_room(&placement.pod);
                let risks_volumes = pod.wishes().has_volumes && site.is_contested_for(pod);
                let rank = Some((
                    placement.tier_rank,
                    placement.inside.is_none(),
                    breaks_promise,
                    site.terms.weight,
                    risks_volumes,
                ));
                if best_rank.is_none() || rank < best_rank {
                    best_rank = rank;
                    sorted.best.clear();
                }
                if rank == best_rank {
                    sorted.best.push((node, placement));
                }
            }
            Err(refusal) => sorted.refused.push((node, refusal)),
        }
    }
    sorted
}

/// Those of these nodes that have a pod which this one could preempt.
fn contested<'a>(state: &State, pod: &Pod, nodes: impl Iterator<Item = &'a Name>, now: Time) -> Vec<Name> {
    let has_victim = |site: &Site| {
        site.tenants().iter().any(|tenant| tenant.pod.priority < pod.priority)
            && state.cluster.seats(site, now).any(|seat| victims::may_preempt(pod, &seat))
    };
    nodes
        .filter(|node| state.cluster.site(node).is_some_and(has_victim))
        .take(MAX_CONTESTED)
        .cloned()
        .collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PreemptArgs {
    pod: PodObject,
    node_name_to_meta_victims: BTreeMap<Name, Victims>,
}

#[derive(Deserialize, Serialize)]
struct Victims {
    #[serde(rename = "Pods")]
    pods: Vec<Victim>,
    #[serde(rename = "NumPDBViolations", default)]
    violations: i64,
}

#[derive(Deserialize, Serialize)]
struct Victim {
    #[serde(rename = "UID")]
    uid: Name,
}

/// Vetoes evictions that would not let the pod in, or that take an owner's place for an outsider.
pub async fn preempt(operator: &Operator, body: &[u8], mode: Mode) -> Answer {
    let args: PreemptArgs = parse(body, "ExtenderPreemptionArgs").map_err(Unanswered::Malformed)?;
    require_leader(operator, mode).await?;
    let (now, mut state) = (now(), operator.lock());
    let pod = Arc::new(Pod::unplaced(&args.pod, &state.cluster));
    let applicant = Applicant::new(&state.cluster, &pod, now);
    let helps = |(node, victims): &(Name, Victims)| {
        let (Ok(applicant), Some(site)) = (&applicant, state.cluster.site(node)) else { return false };
        let is_victim = |other: &Pod| victims.pods.iter().any(|victim| victim.uid == other.uid);
        let spares_owners = (state.cluster.seats(site, now)).all(|seat| {
            !is_victim(seat.pod) || seat.member_of.is_none() || victims::may_preempt(&pod, &seat)
        });
        spares_owners
            && applicant
                .fit(&site.without(is_victim))
                .is_ok_and(|placement| !placement.is_contested || state.authority.is_settled())
    };
    let (approved, vetoed): (Vec<_>, Vec<_>) = args.node_name_to_meta_victims.into_iter().partition(helps);
    if approved.is_empty() {
        // Other victims than the scheduler's choice may still do.
        let contested = contested(&state, &pod, vetoed.iter().map(|(node, _)| node), now);
        let is_limited = Applicant::is_limited(&applicant);
        state.refuse(&pod, contested);
        state.waiting_entry(&pod).is_limited |= is_limited;
    } else if let Some(waiting) = state.waiting.get_mut(&pod.uid) {
        waiting.contest = None;
    }
    Ok(json!({"NodeNameToMetaVictims": approved.into_iter().collect::<BTreeMap<_, _>>()}).to_string().into())
}
