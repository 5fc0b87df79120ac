//! The reservation and the policies that a pod comes under.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::draft::Draft;
use super::request::{Missing, Refused};
use crate::api::{booking, keys};
use crate::model::cluster::Cluster;
use crate::model::gpu;
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::model::pod::account::MAX_USER;
use crate::model::pod::submitter::Submitter;
use crate::model::pod::user_keys::PodKeys;
use crate::model::policy::Policy;
use crate::model::policy::pods::PodRules;
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::resource_list::ResourceList;
use crate::parse::time::Time;
use crate::parse::{Invalid, Name, listed, quoted, tres};
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::fit::holds::cap;
use crate::scheduling::fit::tiers::with_tiers;
use crate::scheduling::refusal::Refusal;

/// The policies that select a pod, the highest precedence first.
pub type Selected<'a> = [(&'a Policy, &'a PodRules)];

/// Records who submitted the pod, if a reservation could want to know, and whom it belongs to, if a policy counts it.
pub fn identify(draft: &mut Draft, user_keys: &PodKeys, creator: &Submitter) -> Result<(), Invalid> {
    let inherited = draft.earlier(keys::SUBMITTER).and_then(Submitter::from_annotation);
    let submitter = if creator.acts_for_others() { inherited.as_ref() } else { Some(creator) };
    let Some(submitter) = submitter else { return Ok(()) };
    if creator.acts_for_others() || user_keys.reservation.is_some() || draft.cluster.attracts_by_submitter() {
        draft.object.annotate(keys::SUBMITTER, submitter.to_annotation());
    }
    let namespace = draft.object.metadata.namespace.as_deref().unwrap_or_default();
    if !draft.cluster.policies_of_namespace(namespace).any(|policy| policy.limits().is_some()) {
        return Ok(());
    }
    let pod = draft.pod();
    let rules: Vec<_> = draft.cluster.policies_for(&pod).map(|(_, rules)| rules).collect();
    if rules.iter().all(|rules| rules.limits.is_none()) {
        return Ok(());
    }
    let hubs = rules
        .iter()
        .flat_map(|rules| &rules.user_from)
        .filter(|hub| hub.set_by.contains(&submitter.username));
    let named = hubs.clone().find_map(|hub| named_user(&draft.object.metadata, &hub.key));
    let own_name = submitter.person().or(hubs.clone().next().map(|_| &submitter.username));
    match named.or(own_name.map(Name::as_str)).map(String::from) {
        Some(user) if user.len() > MAX_USER => {
            return Err(Invalid::new(
                keys::USER,
                format!("the name of the pod's user has more than {MAX_USER} bytes"),
            ));
        }
        Some(user) => draft.object.annotate(keys::USER, user),
        None => {}
    }
    Ok(())
}

/// The user that a hub's annotation or label names.
pub fn named_user<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    let values = metadata.annotations.iter().chain(&metadata.labels).filter_map(|values| values.get(key));
    values.map(|user| user.trim()).find(|user| !user.is_empty())
}

/// Checks that the reservation that the pod names exists, admits the pod and has not ended. A GpuBooking of its
/// own namespace comes before a GpuReservation of that name.
pub fn reservation(draft: &mut Draft, name: Option<&Name>) -> Result<(), Refused> {
    let Some(name) = name else { return Ok(()) };
    let own = booking::key(draft.object.metadata.namespace.as_deref().unwrap_or_default(), name);
    // A name with a slash is no object's, and must not pass for another namespace's booking.
    let named = [&own, name]
        .into_iter()
        .filter(|_| !name.contains('/'))
        .find_map(|name| draft.cluster.reservation(name));
    draft.traits.names_booking = named.is_some_and(|entry| entry.reservation.grant.is_some());
    let (cluster, now, pod) = (draft.cluster, draft.now, draft.pod());
    let refuse = |cause: String| {
        let is_open = |entry: &&ReservationInfo| {
            entry.reservation.access.objection(&pod).is_none() && entry.next_window(now).is_some()
        };
        let open = listed(
            cluster.reservations().filter(is_open).map(|entry| booking::split(&entry.reservation.name).1),
        );
        Invalid::new(keys::RESERVATION, format!("{cause}; reservations open to this pod: {open}"))
    };
    let Some(entry) = named else {
        return Err(
            Missing::Reservation(own).because(refuse(format!("there is no reservation {}", quoted(name))))
        );
    };
    if let Some(objection) = entry.reservation.access.objection(&pod) {
        return Err(refuse(format!("access denied to reservation {name}: {objection}")).into());
    }
    draft.traits.no_hold = entry.reservation.releases_pods();
    if !draft.traits.no_hold && entry.next_window(now).is_none() {
        return Err(refuse(format!("reservation {name} has ended")).into());
    }
    Ok(())
}

/// Finds the policies that select the pod, and checks its partition and its QOS. It also makes the pod exclusive,
/// protected or preemptible, as those policies and the pod's own keys ask.
pub fn policies<'a>(
    draft: &mut Draft<'a>,
    user_keys: &PodKeys,
) -> Result<Vec<(&'a Policy, &'a PodRules)>, Refused> {
    let cluster = draft.cluster;
    draft.traits.exclusive = user_keys.exclusive;
    if cluster.policies().next().is_none() && user_keys.partition.is_none() && user_keys.qos.is_none() {
        return Ok(Vec::new());
    }
    let pod = draft.pod();
    let policies: Vec<_> = cluster.policies_for(&pod).collect();
    let is_for_pod = |name: &Name| policies.iter().any(|(policy, _)| policy.name == *name);
    let refuse = |key: &str, kind: &str, name: &Name, is_of_kind: fn(&Policy, &PodRules) -> bool| {
        let open = cluster.policies_open_to(&pod).filter(|(policy, rules)| is_of_kind(policy, rules));
        let (missing, cause) = match cluster.policy(name) {
            Some(_) if is_for_pod(name) => {
                (Missing::Edit, format!("{name} has nodes, so name it in {}", keys::PARTITION))
            }
            Some(_) => (Missing::Edit, format!("{kind} {name} is closed to this pod")),
            None => (Missing::Definition, format!("there is no {kind} {}", quoted(name))),
        };
        let plural = if kind == "QOS" { kind } else { "partitions" };
        let cause = format!("{cause}; {plural} open to it: {}", listed(open.map(|(policy, _)| &policy.name)));
        Err(missing.because(Invalid::new(key, cause)))
    };
    if let Some(name) = user_keys.partition.as_ref().filter(|name| !is_for_pod(name)) {
        return refuse(keys::PARTITION, "partition", name, |policy, rules| {
            rules.opt_in || policy.nodes.is_some()
        });
    }
    let has_nodes = |name: &Name| cluster.policy(name).is_some_and(|policy| policy.nodes.is_some());
    if let Some(name) = user_keys.qos.as_ref().filter(|name| !is_for_pod(name) || has_nodes(name)) {
        return refuse(keys::QOS, "QOS", name, |policy, rules| rules.opt_in && policy.nodes.is_none());
    }
    let by = |has: fn(&PodRules) -> bool| {
        policies.iter().find(|(_, rules)| has(rules)).map(|(policy, _)| &policy.name)
    };
    draft.traits.protected = by(|rules| rules.traits.protected).is_some();
    if !draft.traits.protected
        && !user_keys.preemptible
        && let Some(policy) = by(|rules| rules.traits.preemptible)
    {
        draft.traits.preemptible = true;
        draft.note(format!("made the pod preemptible (GresPolicy {policy})"));
    }
    if !user_keys.exclusive
        && let Some(policy) = by(|rules| rules.traits.exclusive)
    {
        draft.traits.exclusive = true;
        draft.note(format!("made the pod exclusive (GresPolicy {policy})"));
    }
    Ok(policies)
}

/// Refuses a pod that would wait for ever: one too large for its limits or for its reservation.
pub fn could_ever_fit(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> Result<(), Invalid> {
    let policies: Vec<_> = cluster.policies_for(pod).map(|(policy, _)| policy).collect();
    if policies.iter().any(|policy| policy.limits().is_some()) {
        let variants = with_tiers(cluster, pod).unwrap_or_default();
        let refusals: Option<Vec<_>> = variants
            .iter()
            .map(|variant| QuotaCheck::new(cluster, variant, &policies, Pools::Ignored, now).err())
            .collect();
        if let Some(refusal) = refusals.into_iter().flatten().next().map(Refusal::Limit) {
            return Err(Invalid::new("spec", format!("the pod could never start: {refusal}")));
        }
    }
    let entry = pod.constraints().reservation.as_ref().and_then(|name| cluster.reservation(name));
    let Some(ReservationInfo { reservation, assignment: Some(assignment) }) =
        entry.filter(|entry| !entry.reservation.releases_pods())
    else {
        return Ok(());
    };
    let requests = pod.requests();
    for (resource, needs) in pod.least_amounts().iter() {
        // The resource of a claim's GPUs is only a guess until the pod has a node, so any GPUs will do.
        let is_claimed = gpu::is_gpu(resource) && !requests.has(resource);
        let most_in = |held: &ResourceList| match cap(reservation, held, resource) {
            Some(_) if is_claimed => gpu_count(held),
            cap => cap.unwrap_or(i64::MAX),
        };
        let caps = assignment.allocations.iter().map(|allocation| most_in(&allocation.amounts));
        if let Some(most) = caps.max().filter(|&most| most < needs) {
            let (needs, most, name) =
                (tres::show(resource, needs), tres::show(resource, most), &reservation.name);
            return Err(Invalid::new(
                keys::RESERVATION,
                format!(
                    "the pod needs {needs} {resource}, and reservation {name} has at most {most} on a node"
                ),
            ));
        }
    }
    Ok(())
}
