//! Fills in what a pod left out.

use super::policies::Selected;
use crate::admission::claims;
use crate::admission::containers::set_amount;
use crate::admission::draft::Draft;
use crate::api::keys;
use crate::api::objects::Resources;
use crate::model::pod::{DEFAULT_GRACE, requests};
use crate::model::resource_list::{CPU, MEMORY};
use crate::parse::time::{NEVER, Seconds};
use crate::parse::{Name, duration, quantity, tres};

/// Pods of these controllers get no default time limit, since the controller would only replace a pod that
/// timed out.
const SERVICES: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];

/// A time limit, and the rule that it comes from.
struct TimeLimit {
    seconds: Seconds,
    rule: String,
}

/// Gives the pod a time limit, and returns it: the one in `gres.dev/time`, or else the policies'.
pub fn set_time_limit(draft: &mut Draft, policies: &Selected) -> Option<Seconds> {
    take_back_time_limit(draft);
    let limit = match (draft.user_keys.time, draft.object().spec.active_deadline_seconds) {
        // If it also has an `activeDeadlineSeconds`, the shorter wins.
        (Some(seconds), own) if seconds < own.unwrap_or(NEVER) => {
            TimeLimit { seconds, rule: keys::TIME.into() }
        }
        (None, None) => time_by_policy(draft, policies)?,
        _ => return None,
    };
    draft.note(format!("set the time limit to {} ({})", duration::show(limit.seconds), limit.rule));
    let seconds = limit.seconds.min(i32::MAX.into());
    draft.pod_mut().limit = seconds;
    Some(seconds)
}

/// A copy of an admitted pod has the `activeDeadlineSeconds` that we gave the original. That must not cut short a
/// longer time that the copy asks for in `gres.dev/time`.
fn take_back_time_limit(draft: &mut Draft) {
    let Some(asked) = draft.user_keys.time else { return };
    let Some(present) = draft.object().spec.active_deadline_seconds else { return };
    let is_the_change =
        |note: &str| note.starts_with(&format!("set the time limit to {} (", duration::show(present)));
    if (1..asked).contains(&present) && draft.is_copy_with_note(is_the_change) {
        draft.edit_spec(|spec| spec.active_deadline_seconds = None);
        draft.pod_mut().limit = NEVER;
    }
}

/// The default time of the policy of highest precedence that has one, capped by every policy's `maxWall`.
fn time_by_policy(draft: &Draft, policies: &Selected) -> Option<TimeLimit> {
    let limit =
        |seconds, policy: &Name, field| TimeLimit { seconds, rule: format!("GresPolicy {policy}: {field}") };
    let is_service = draft.object().controller_kind().is_some_and(|kind| SERVICES.contains(&kind));
    let mut defaults = policies
        .iter()
        .filter_map(|(policy, rules)| Some(limit(rules.default_time?, &policy.name, "default time")));
    let default = if is_service { None } else { defaults.next() };
    let walls = policies
        .iter()
        .filter_map(|(policy, rules)| Some(limit(rules.limits.as_ref()?.max_wall, &policy.name, "maxWall")));
    default.into_iter().chain(walls).filter(|limit| limit.seconds != NEVER).min_by_key(|limit| limit.seconds)
}

/// Gives the pod the grace period of the policy of highest precedence that has one. The API server has filled in its own
/// default by now, so a pod that asks for just that cannot be told from one that asks for nothing.
pub fn set_grace_period(draft: &mut Draft, policies: &Selected) {
    let default = policies.iter().find_map(|(policy, rules)| Some((&policy.name, rules.default_grace?)));
    let Some((policy, seconds)) = default else { return };
    if draft.pod.grace != DEFAULT_GRACE || seconds == DEFAULT_GRACE {
        return;
    }
    draft.edit_spec(|spec| spec.termination_grace_period_seconds = Some(seconds));
    draft.pod_mut().grace = seconds;
    let shown = duration::show(seconds);
    draft.note(format!("set the grace period to {shown} (GresPolicy {policy}: gracePeriod)"));
}

/// Adds the default CPU and memory per GPU to each container that has GPUs and does not set them. A
/// LimitRange's defaults for containers have been applied by now, and its maximum for pods caps what is
/// added.
pub fn per_gpu(draft: &mut Draft, policies: &Selected) {
    for (resource, field) in [(CPU, "cpuPerGpu"), (MEMORY, "memoryPerGpu")] {
        if let Some((policy, rules)) = policies.iter().find(|(_, rules)| rules.per_gpu.has(resource))
            && !mentions(draft.object().spec.resources.as_ref(), resource)
        {
            let rule = format!("GresPolicy {}: {field}", policy.name);
            add_per_gpu(draft, resource, rules.per_gpu.get(resource), &rule);
        }
    }
}

fn add_per_gpu(draft: &mut Draft, resource: &str, per_gpu: i64, rule: &str) {
    let cluster = draft.cluster;
    let mut room =
        pod_maximum(draft, resource) - requests::of_containers(draft.object()).running.get(resource);
    let claimed = claims::gpus_by_container(cluster, draft.object(), &draft.pod);
    let mut notes = Vec::new();
    draft.edit_spec(|spec| {
        for (index, container) in spec.all_containers_mut().enumerate() {
            if mentions(container.resources.as_ref(), resource) {
                continue;
            }
            let requested = cluster.catalog.count("gpu", &requests::asked(container.resources.as_ref()));
            let gpus = requested.saturating_add(claimed.get(index).copied().unwrap_or(0));
            let amount = per_gpu.saturating_mul(gpus).min(room).min(quantity::MAX);
            if amount > 0 {
                set_amount(container, resource, amount);
                room -= amount;
                let shown = tres::show(resource, amount);
                notes.push(format!("added {shown} {resource} to container {} ({rule})", container.name));
            }
        }
    });
    for note in notes {
        draft.note(note);
    }
}

fn mentions(resources: Option<&Resources>, resource: &str) -> bool {
    let Some(resources) = resources else { return false };
    resources.requests.iter().chain(&resources.limits).any(|amounts| amounts.contains_key(resource))
}

/// The most of a resource that the namespace's LimitRanges allow one pod.
fn pod_maximum(draft: &Draft, resource: &str) -> i64 {
    let namespace = &draft.pod.namespace;
    let from_namespace = draft.cluster.pod_ceilings.range((namespace.clone(), Name::default())..);
    let in_namespace = from_namespace.take_while(|((other, _), _)| other == namespace);
    in_namespace.map(|(_, most)| most.get(resource)).filter(|&most| most > 0).min().unwrap_or(i64::MAX)
}
