//! Refuses a pod whose `gres.dev/topology` or `gres.dev/segment` could never be honoured, and keeps it from tiers and
//! sizes with which they could not be.

use std::sync::Arc;

use super::gangs;
use crate::admission::draft::Draft;
use crate::api::keys;
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::model::pod::gang::{Membership, name_by_labels};
use crate::model::topology::locality::Locality;
use crate::parse::{At, Invalid, Parsed};
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::places::free_places;
use crate::scheduling::topology::chooser::{Site, most_places};
use crate::scheduling::topology::constraint::Tie;
use crate::scheduling::unschedulable::{never_fits, never_fits_domains};

pub fn check(draft: &Draft) -> Result<(), Invalid> {
    check_fellows(draft)?;
    let Some(locality) = &draft.user_keys.locality else { return Ok(()) };
    let key = key_of(locality);
    let Some(size) = draft.user_keys.gang_size else {
        return Err(Invalid::new(
            keys::GANG_SIZE,
            format!("is needed with {key}, to say which pods stay together"),
        ));
    };
    // A gang that runs must get its replacements, whatever has become of the nodes since.
    if draft.cluster.gangs.of(&draft.pod).is_some_and(|gang| gang.is_at_work()) {
        return Ok(());
    }
    check_segment(draft, locality, size).at(keys::SEGMENT)?;
    draft.cluster.level_of(locality).at(key)?;
    // Its own affinity may be met by pods outside the gang, so that earns only a warning.
    let by_keys = |cluster: &Cluster, membership: &Membership| Tie {
        shared_labels: Box::default(),
        ..Tie::required(cluster, membership)
    };
    match never_fits_domains(draft.cluster, &likely_members(draft, size), by_keys, &|_| true) {
        // A pod that no node suits gets a warning that says so.
        Some(refusal) if never_fits(draft.cluster, &draft.pod).is_none() => {
            let key = if locality.segment.is_some() { keys::SEGMENT } else { keys::TOPOLOGY };
            Err(Invalid::new(key, format!("the gang could never start: {refusal}")))
        }
        _ => Ok(()),
    }
}

/// A launcher without the keys is in no segment. A controller that makes pods of several roles may make it last.
fn check_segment(draft: &Draft, locality: &Locality, size: usize) -> Parsed<()> {
    let Some(segment) = locality.segment else { return Ok(()) };
    let members = gangs::members(draft);
    let launchers = members.iter().filter(|member| member.locality().is_none()).count();
    let may_lack_launcher =
        launchers == 0 && members.len() < size && name_by_labels(draft.object()).is_some();
    if may_lack_launcher && (size - 1).is_multiple_of(segment) {
        return Ok(());
    }
    let what = if launchers == 0 { "the gang's size" } else { "the number of its workers" };
    locality.check_segment(size - launchers, what)
}

fn key_of(locality: &Locality) -> &'static str {
    if locality.within.is_some() { keys::TOPOLOGY } else { keys::SEGMENT }
}

/// Refuses a pod whose keys differ from those of its fellows. A pod without GPUs, such as a launcher, may have none.
fn check_fellows(draft: &Draft) -> Result<(), Invalid> {
    let is_free = |pod: &Pod| pod.locality().is_none() && gpu_count(&pod.amounts) == 0;
    let pod = &draft.pod;
    let differs =
        |fellow: &&Arc<Pod>| fellow.locality() != pod.locality() && !is_free(fellow) && !is_free(pod);
    let Some(fellow) = gangs::fellows(draft).find(differs) else { return Ok(()) };
    let within = |pod: &Pod| pod.locality().and_then(|locality| locality.within.clone());
    let key = if within(pod) == within(fellow) { keys::SEGMENT } else { keys::TOPOLOGY };
    let cause = format!(
        "differs from pod {} of the same gang; only a pod without GPUs may leave it out",
        fellow.name
    );
    Err(Invalid::new(key, cause))
}

/// The gang's pods as far as they are known. If a user makes them one by one, those to come are taken to be like this
/// one. Otherwise the first pods of a gang that is too large would be accepted, and wait for ever.
fn likely_members(draft: &Draft, size: usize) -> Vec<Arc<Pod>> {
    let object = draft.object();
    let mut members = gangs::members(draft);
    if object.controller().is_none() && name_by_labels(object).is_none() && gpu_count(&draft.pod.amounts) > 0
    {
        members.resize(size, draft.pod.clone());
    }
    members.retain(|member| member.node.is_none());
    members
}

/// Narrows down the choices of tier, or of an exclusive pod's size, for a pod whose gang must stay together. It keeps the
/// choice that a fellow `has_made`, or else the first with which the gang has room in a domain now, or else the first
/// with which it ever could. Keeping only one makes pods agree that are admitted before the watch shows their fellows.
pub fn keep_choices_that_suit_domain<C>(
    draft: &Draft,
    choices: &mut Vec<C>,
    pod_of: impl Fn(&C) -> &Arc<Pod>,
    has_made: impl Fn(&Pod, &Pod) -> bool,
) {
    let cluster = draft.cluster;
    let Some(membership) = &draft.pod.gang else { return };
    if !draft.pod.is_tied() || choices.len() < 2 {
        return;
    }
    let tie = Tie::wanted(cluster, membership);
    let launchers = gangs::fellows(draft).filter(|fellow| !fellow.is_tied()).count();
    let workers = membership.size.saturating_sub(launchers);
    let could_fit = |pod: &Arc<Pod>| {
        never_fits_domains(cluster, &vec![pod.clone(); workers], Tie::wanted, &|_| true).is_none()
    };
    let is_sibling = |fellow: &&Arc<Pod>| {
        fellow.is_tied() && fellow.gang.as_ref().is_some_and(|own| own.controller == membership.controller)
    };
    let sibling = gangs::fellows(draft).find(is_sibling);
    let follows_fellow =
        |pod: &Arc<Pod>| sibling.is_some_and(|fellow| has_made(fellow, pod)) && could_fit(pod);
    let fits_now = |pod: &Arc<Pod>| {
        let Ok(pre_filter) = PreFilterState::new(cluster, draft.request.usage, pod, draft.request.now) else {
            return false;
        };
        let open = cluster.node_infos().filter(|node_info| pre_filter.could_start_on(node_info));
        let sites = open.filter_map(|node_info| Site::new(node_info, &tie, free_places(pod, node_info), ()));
        most_places(&Vec::from_iter(sites), tie.constraint) >= workers
    };
    let first_that =
        |suits: &dyn Fn(&Arc<Pod>) -> bool| choices.iter().position(|choice| suits(pod_of(choice)));
    let kept =
        first_that(&follows_fellow).or_else(|| first_that(&fits_now)).or_else(|| first_that(&could_fit));
    if kept.is_none() && Tie::required(cluster, membership).is_none() {
        return;
    }
    // If none suits a required domain, the best stays, and the gang is refused for that.
    choices.swap(0, kept.unwrap_or(0));
    choices.truncate(1);
}
