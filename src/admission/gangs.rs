//! Records which gang a pod belongs to, and refuses one whose gang could never start.

use std::sync::Arc;

use super::draft::Draft;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::model::pod::gang::name_by_labels;
use crate::model::pod::user_keys::PodKeys;
use crate::parse::Invalid;
use crate::parse::tres::Tres;
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::fit::minimums;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::unschedulable;

/// These controllers make all their pods from one template.
const OF_LIKE_PODS: [&str; 4] = ["Job", "ReplicaSet", "StatefulSet", "ReplicationController"];

/// Names the pod's gang in an annotation, since the labels that the name comes from can change.
pub fn identify(draft: &mut Draft, user_keys: &PodKeys) -> Result<(), Invalid> {
    let refuse = |cause: &str| Err(Invalid::new(keys::GANG_SIZE, cause));
    let (object, settings) = (&*draft.object, &draft.cluster.settings);
    let scheduler = object.spec.scheduler_name.as_deref();
    match (user_keys.gang_size, &user_keys.gang) {
        (None, None) => return Ok(()),
        (None, Some(_)) => {
            return refuse("is needed with gres.dev/gang, to say how many pods start together");
        }
        _ if object.node().is_some() => return refuse("a pod with nodeName cannot wait for its gang"),
        _ if !settings.adopts(scheduler) && !settings.is_ours(scheduler) => {
            return refuse("only our scheduler starts gangs; leave schedulerName out");
        }
        _ => {}
    }
    let by_controller = || object.controller().map(|owner| owner.uid.clone());
    let name = user_keys
        .gang
        .as_ref()
        .map(|name| name.to_string())
        .or_else(|| name_by_labels(object))
        .or_else(by_controller);
    let Some(name) = name else {
        return refuse("a pod with no controller needs gres.dev/gang too, to name its gang");
    };
    draft.object.annotate(keys::IN_GANG, name);
    Ok(())
}

/// Refuses a pod that disagrees with its fellows, or with which they could never be within their limits.
pub fn check(draft: &Draft, user_keys: &PodKeys, pod: &Arc<Pod>) -> Result<(), Invalid> {
    let (cluster, Some(own)) = (draft.cluster, &pod.gang) else { return Ok(()) };
    let fellows = || cluster.gangs.of(pod).into_iter().flat_map(|gang| gang.live());
    if let Some(other) =
        fellows().find(|fellow| fellow.gang.as_ref().is_some_and(|other| other.size != own.size))
    {
        let size = other.gang.as_ref().map_or(0, |other| other.size);
        return Err(Invalid::new(
            keys::GANG_SIZE,
            format!("is {}, but pod {} of the same gang has {size}", own.size, other.name),
        ));
    }
    let members = members(draft, user_keys, pod);
    QuotaCheck::together(cluster, &members, Pools::Ignored, draft.now).map_err(|exceeded| {
        Invalid::new(keys::GANG_SIZE, format!("the gang could never start: {}", Refusal::Limit(exceeded)))
    })
}

/// Whether one template makes all the pods of the gang.
fn are_alike(draft: &Draft, user_keys: &PodKeys) -> bool {
    user_keys.gang.is_none()
        && name_by_labels(draft.object).is_none()
        && draft.object.controller_kind().is_some_and(|kind| OF_LIKE_PODS.contains(&kind))
}

/// The pods of the gang as far as they are known, this one first.
fn members(draft: &Draft, user_keys: &PodKeys, pod: &Arc<Pod>) -> Vec<Arc<Pod>> {
    let size = pod.gang.as_ref().map_or(1, |gang| gang.size);
    if are_alike(draft, user_keys) {
        return vec![pod.clone(); size];
    }
    let fellows = draft.cluster.gangs.of(pod).into_iter().flat_map(|gang| gang.live());
    [pod].into_iter().chain(fellows).take(size).cloned().collect()
}

/// Why the nodes could never take the pod's gang, if that shows already.
pub fn never_fits(draft: &Draft, user_keys: &PodKeys, pod: &Arc<Pod>) -> Option<Refusal> {
    pod.gang.as_ref()?;
    let mut members = members(draft, user_keys, pod);
    // A member that runs has found its place, and its devices would tie all those like it to that node.
    members.retain(|member| member.node.is_none());
    unschedulable::gang_never_fits(draft.cluster, &members, &|_| true)
}

/// How much of a TRES this pod must ask for, so that its gang's total is the `minimum` times its pods.
///
/// A launcher may be made before its workers, so it may fall short until the last pod has come. That makes up for
/// whatever the gang then lacks. Any other pod is spared only what its fellows already have to spare.
pub fn share_of_minimum(draft: &Draft, user_keys: &PodKeys, tres: &Tres, minimum: i64) -> i64 {
    let Some(size) = user_keys.gang_size else { return minimum };
    if are_alike(draft, user_keys) {
        return minimum;
    }
    let pod = draft.pod();
    let fellows = draft.cluster.gangs.of(&pod).into_iter().flat_map(|gang| gang.live());
    let asked: Vec<_> = fellows.map(|fellow| minimums::asked(draft.cluster, fellow, tres)).collect();
    let lacking = asked.iter().fold(minimum, |lacking, asked| lacking.saturating_add(minimum - asked)).max(0);
    if asked.len() + 1 >= size {
        lacking
    } else if is_launcher(draft.object) && asked.iter().all(|&asked| asked >= minimum) {
        0
    } else {
        lacking.min(minimum)
    }
}

/// The operators of MPI and Ray end such a pod's name with its role. Only indexes may follow it in `generateName`.
fn is_launcher(object: &PodObject) -> bool {
    let name = object.metadata.generate_name.as_ref().or(object.metadata.name.as_ref());
    let is_word = |part: &&str| !part.bytes().all(|byte| byte.is_ascii_digit());
    matches!(name.and_then(|name| name.rsplit('-').find(is_word)), Some("launcher" | "head"))
}
