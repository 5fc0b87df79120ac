//! Records which gang a pod belongs to, and refuses one whose gang could never start.

use std::sync::Arc;

use crate::admission::draft::Draft;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::model::pod::anti_affinity::is_met_in_several_domains;
use crate::model::pod::gang::{Membership, name_by_labels};
use crate::parse::Invalid;
use crate::parse::tres::Tres;
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::fit::minimums;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::unschedulable;

/// These controllers make all their pods from one template.
const OF_LIKE_PODS: [&str; 4] = ["Job", "ReplicaSet", "StatefulSet", "ReplicationController"];

/// Names the pod's gang in an annotation, since the labels that the name comes from can change.
pub fn identify(draft: &mut Draft) -> Result<(), Invalid> {
    let refuse = |cause: &str| Err(Invalid::new(keys::GANG_SIZE, cause));
    let Some(size) = draft.user_keys.gang_size else {
        if draft.user_keys.gang.is_some() {
            return refuse("is needed with gres.dev/gang, to say how many pods start together");
        }
        return Ok(());
    };
    let object = draft.object();
    if object.node().is_some() {
        return refuse("a pod with nodeName cannot wait for its gang");
    }
    let scheduler = object.spec.scheduler_name.as_deref();
    if !draft.cluster.settings.adopts(scheduler) && !draft.cluster.settings.is_ours(scheduler) {
        return refuse("only our scheduler starts gangs; leave schedulerName out");
    }
    let by_key = draft.user_keys.gang.as_deref().map(String::from);
    let by_controller = || object.controller().map(|owner| owner.uid.clone());
    let Some(name) = by_key.or_else(|| name_by_labels(object)).or_else(by_controller) else {
        return refuse("a pod with no controller needs gres.dev/gang too, to name its gang");
    };
    let mut membership = Membership::new(object, &name, size, draft.user_keys.locality.clone());
    if joins_others(draft, &membership) {
        membership.shared_labels = Box::default();
        draft.pod_mut().traits.joins_others = true;
    }
    draft.pod_mut().gang = Some(Arc::new(membership));
    draft.annotate(keys::IN_GANG, name);
    Ok(())
}

/// Whether running pods outside the gang meet the pod's affinity to its like in several domains. This takes a look at
/// every pod, so the gang's first such pod decides for the rest.
fn joins_others(draft: &Draft, membership: &Membership) -> bool {
    if membership.shared_labels.is_empty() {
        return false;
    }
    let cluster = draft.cluster;
    for fellow in cluster.gangs.get(&membership.key).into_iter().flat_map(|gang| gang.live()) {
        let is_tied_alike =
            fellow.gang.as_ref().is_some_and(|own| own.shared_labels == membership.shared_labels);
        if fellow.traits.joins_others || is_tied_alike {
            return fellow.traits.joins_others;
        }
    }
    let mut running = Vec::new();
    for node_info in cluster.node_infos() {
        let staying = node_info.present_pods().filter(|pod| pod.deletion_timestamp.is_none());
        running.extend(staying.map(|pod| (cluster.as_neighbour(pod), &*node_info.node)));
    }
    is_met_in_several_domains(draft.object(), running.iter().copied())
}

/// The other pods of its gang that have not ended.
pub(super) fn fellows<'a>(draft: &'a Draft) -> impl Iterator<Item = &'a Arc<Pod>> {
    draft.cluster.gangs.of(&draft.pod).into_iter().flat_map(|gang| gang.live())
}

/// Refuses a pod that disagrees with its fellows, or with which they could never be within their limits.
pub fn check(draft: &Draft) -> Result<(), Invalid> {
    let Some(own) = &draft.pod.gang else { return Ok(()) };
    for fellow in fellows(draft) {
        if let Some(theirs) = &fellow.gang
            && theirs.size != own.size
        {
            let cause =
                format!("is {}, but pod {} of the same gang has {}", own.size, fellow.name, theirs.size);
            return Err(Invalid::new(keys::GANG_SIZE, cause));
        }
        let have_gpus = gpu_count(&draft.pod.amounts) > 0 && gpu_count(&fellow.amounts) > 0;
        if have_gpus
            && fellow.traits.preemptible != draft.pod.traits.preemptible
            && !draft.cluster.teams.is_empty()
        {
            let cause = format!(
                "differs from pod {} of the same gang; a gang borrows or is guaranteed its GPUs as a whole",
                fellow.name
            );
            return Err(Invalid::new(keys::PREEMPTIBLE, cause));
        }
    }
    QuotaCheck::together(draft.cluster, &members(draft), Pools::Ignored, draft.request.now).map_err(
        |exceeded| {
            Invalid::new(keys::GANG_SIZE, format!("the gang could never start: {}", Refusal::Limit(exceeded)))
        },
    )
}

/// Whether one template makes all the pods of the gang.
fn are_alike(draft: &Draft) -> bool {
    draft.user_keys.gang.is_none()
        && name_by_labels(draft.object()).is_none()
        && draft.object().controller_kind().is_some_and(|kind| OF_LIKE_PODS.contains(&kind))
}

/// The pods of the gang as far as they are known, this one first.
pub(super) fn members(draft: &Draft) -> Vec<Arc<Pod>> {
    let size = draft.pod.gang.as_ref().map_or(1, |gang| gang.size);
    if are_alike(draft) {
        return vec![draft.pod.clone(); size];
    }
    [&draft.pod].into_iter().chain(fellows(draft)).take(size).cloned().collect()
}

/// Why the nodes could never take the pod's gang, if that shows already.
pub fn never_fits(draft: &Draft) -> Option<Refusal> {
    draft.pod.gang.as_ref()?;
    let mut members = members(draft);
    // A member that runs has found its place, and its devices would tie all those like it to that node.
    members.retain(|member| member.node.is_none());
    unschedulable::gang_never_fits(draft.cluster, &members, &|_| true)
}

/// How much of a TRES this pod must ask for, so that its gang's total is the `minimum` times its pods.
///
/// A launcher may be made before its workers, so it may fall short. The gang's last pod must then make up for
/// whatever the gang lacks. Any other pod may fall short only by what its fellows have above the minimum.
pub fn share_of_minimum(draft: &Draft, tres: &Tres, minimum: i64) -> i64 {
    let Some(size) = draft.user_keys.gang_size else { return minimum };
    if are_alike(draft) {
        return minimum;
    }
    let asked: Vec<_> = fellows(draft).map(|fellow| minimums::asked(draft.cluster, fellow, tres)).collect();
    let lacking = asked.iter().fold(minimum, |lacking, asked| lacking.saturating_add(minimum - asked)).max(0);
    if asked.len() + 1 >= size {
        lacking
    } else if is_launcher(draft.object()) && asked.iter().all(|&asked| asked >= minimum) {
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
