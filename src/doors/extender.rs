//! The scheduler extender. It only advises: the guard decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use serde_json::value::to_raw_value;

use super::{Answer, Mode, Unanswered, WATCH_LEAD, parse};
use crate::api::objects::PodObject;
use crate::grammar::time::Time;
use crate::grammar::{Invalid, Name};
use crate::operator::{Operator, now};
use crate::rules::choice::{Choice, Refused, choose};
use crate::rules::fit::{Applicant, Placement};
use crate::rules::pod::Pod;
use crate::rules::victims;
use crate::state::State;

/// How long room is kept for a pod while its volumes are provisioned.
const VOLUME_WAIT: Duration = Duration::from_secs(120);
/// How many nodes are remembered as places where a refused pod might preempt.
const MAX_CONTESTED: usize = 64;

/// The scheduler's question: which of these nodes may the pod take?
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Filter<'a> {
    pod: PodObject,
    #[serde(borrow)]
    node_names: Vec<&'a str>,
}

/// Refused nodes are all "unresolvable", since the scheduler cannot preempt for a hold.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterResult<'a> {
    node_names: Vec<&'a str>,
    #[serde(serialize_with = "by_node")]
    failed_and_unresolvable_nodes: Refused<'a>,
}

/// Thousands of nodes may share a text, so each text is written out and escaped once.
fn by_node<S: Serializer>(refused: &Refused, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    for (refusal, nodes) in refused {
        let text = to_raw_value(&refusal.to_string()).map_err(S::Error::custom)?;
        nodes.iter().try_for_each(|node| map.serialize_entry(node, &text))?;
    }
    map.end()
}

async fn require_leader(operator: &Operator, mode: Mode) -> Result<(), Unanswered> {
    if mode == Mode::Alone || operator.leads().await { Ok(()) } else { Err(Unanswered::NeedsLeader) }
}

pub(super) async fn filter(operator: &Operator, body: &[u8], mode: Mode) -> Answer {
    let filter = Filter::parse(body).map_err(Unanswered::Malformed)?;
    require_leader(operator, mode).await?;
    // If we have not seen its victims go yet, a refusal would make the scheduler preempt others.
    if let Some(node) = filter.node_names.iter().find(|node| **node == filter.pod.status.nominated_node_name)
    {
        let pod = Pod::unplaced(&filter.pod, &operator.lock().cluster);
        let has_room =
            |state: &State| state.cluster.site(node).is_none_or(|site| site.would_reject(&pod).is_none());
        operator.wait_until(WATCH_LEAD, has_room).await;
    }
    let (answer, reason) = filter.answer(&mut operator.lock());
    reason.inspect(|reason| operator.metrics.refused(reason));
    Ok(answer)
}

impl<'a> Filter<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Invalid> {
        parse(body, "ExtenderArgs")
    }

    /// In JSON, with a reason if no node is left.
    pub fn answer(&self, state: &mut State) -> (Vec<u8>, Option<&'static str>) {
        let (pod, now) = (Arc::new(Pod::unplaced(&self.pod, &state.cluster)), state.now);
        // Every node gets its turn among the first.
        let (head, tail) = self.node_names.split_at(fastrand::usize(..=self.node_names.len()));
        let nodes = tail.iter().chain(head).copied();
        let Choice { best, refused, is_limited } =
            choose(&state.cluster, &pod, nodes, state.authority.is_settled(), now);
        let reason = refused.iter().max_by_key(|(_, nodes)| nodes.len()).map(|(refusal, _)| refusal.reason());
        let mut result = FilterResult::default();
        if best.is_empty() {
            // A pod that the scheduler has nominated is already having room made for it.
            let may_contest = pod.wishes().may_preempt && self.pod.status.nominated_node_name.is_empty();
            let about_room = refused.iter().filter(|(refusal, _)| may_contest && refusal.is_about_room());
            let contested = contested(state, &pod, about_room.flat_map(|(_, nodes)| nodes).copied(), now);
            state.refuse(&pod, contested);
            state.waiting_entry(&pod).is_limited = is_limited;
            result.failed_and_unresolvable_nodes = refused;
        } else {
            result.node_names = offer(state, &pod, best);
        }
        (serde_json::to_vec(&result).unwrap_or_default(), reason)
    }
}

/// Notes that the pod is in the scheduler's hands again. `best` is not empty.
fn offer<'a>(state: &mut State, pod: &Arc<Pod>, mut best: Vec<(&'a str, Placement)>) -> Vec<&'a str> {
    // Volumes are bound before the guard speaks, so a pod that has some must not be refused later.
    if pod.wishes().has_volumes
        && state
            .cluster
            .site(best[0].0)
            .is_some_and(|site| site.is_contested_for(pod) || pod.traits.exclusive)
    {
        best.truncate(1);
        let placed = best[0].1.on(&state.cluster, &best[0].0.into(), state.now);
        state.nominate(placed, VOLUME_WAIT);
    }
    if state.waiting.contains_key(&pod.uid) || !pod.wishes().wants.is_empty() {
        let waiting = state.waiting_entry(pod);
        (waiting.refused, waiting.contest, waiting.advised_tiers) = (None, None, Some(best[0].1.tier_rank));
    }
    best.into_iter().map(|(node, _)| node).collect()
}

/// Those of these nodes that have a pod which this one could preempt.
fn contested<'a>(state: &State, pod: &Pod, nodes: impl Iterator<Item = &'a str>, now: Time) -> Vec<Name> {
    let has_victim = |site| victims::is_any_on(&state.cluster, pod, site, now);
    nodes
        .filter(|node| state.cluster.site(node).is_some_and(has_victim))
        .take(MAX_CONTESTED)
        .map(Name::from)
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
pub(super) async fn preempt(operator: &Operator, body: &[u8], mode: Mode) -> Answer {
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
        let contested = contested(&state, &pod, vetoed.iter().map(|(node, _)| node.as_str()), now);
        let is_limited = Applicant::is_limited(&applicant);
        state.refuse(&pod, contested);
        state.waiting_entry(&pod).is_limited |= is_limited;
    } else if let Some(waiting) = state.waiting.get_mut(&pod.uid) {
        waiting.contest = None;
    }
    Ok(json!({"NodeNameToMetaVictims": approved.into_iter().collect::<BTreeMap<_, _>>()}).to_string().into())
}
