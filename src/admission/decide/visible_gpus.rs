//! Hides a node's GPUs from the containers that asked for none.
//!
//! CUDA images set `NVIDIA_VISIBLE_DEVICES=all`. Where NVIDIA's runtime is the default, such a container sees
//! every GPU, reserved or not, unless the pod's spec overrides that variable.

use super::policies::Selected;
use super::routing::Route;
use crate::admission::draft::Draft;
use crate::api::objects::{Container, EnvVar};
use crate::model::cluster::Cluster;
use crate::model::gpu::gpu_count;
use crate::model::pod::requests;

const VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";
const VOID: &str = "void";

/// The rule is for pods of our scheduler, and for pods under a policy that name their node instead.
fn applies(draft: &Draft, policies: &Selected, route: &Route) -> bool {
    let settings = &draft.cluster.settings;
    let could_be_adopted = settings.adopts(draft.object().spec.scheduler_name.as_deref());
    settings.hides_unrequested_gpus && (route.has_our_scheduler || (!policies.is_empty() && could_be_adopted))
}

/// Says whether any container has the variable from us.
pub fn hide_unrequested(draft: &mut Draft, policies: &Selected, route: &Route) -> bool {
    if !applies(draft, policies, route) {
        return false;
    }
    let cluster = draft.cluster;
    let was_admitted_before = draft.was_admitted_before();
    let mut has_hidden = false;
    let mut notes = Vec::new();
    draft.edit_spec(|spec| {
        for container in spec.all_containers_mut() {
            if !may_have_devices(cluster, container) {
                has_hidden = true;
                notes.extend(hide(container));
            } else if was_admitted_before && may_have_gpus(container) {
                notes.extend(unhide(container));
            }
        }
    });
    for note in notes {
        draft.note(format!("{note} (hideUnrequestedGpus)"));
    }
    has_hidden
}

fn void() -> EnvVar {
    EnvVar { name: VARIABLE.into(), value: Some(VOID.into()), value_from: None }
}

/// Returns a note if it overrides the container's own value.
fn hide(container: &mut Container) -> Option<String> {
    let void = void();
    let env = container.env.get_or_insert_default();
    let mut note = None;
    for own in env.iter_mut().filter(|entry| entry.name == VARIABLE && **entry != void) {
        own.clone_from(&void);
        note =
            Some(format!("set {VARIABLE} to {VOID} in container {}, which asks for no GPU", container.name));
    }
    if !env.contains(&void) {
        env.push(void);
    }
    note
}

/// A pod's own variable overrides the device plugin's. So one that we set before the container had a GPU, on an
/// earlier pass or in the pod that this is a copy of, would hide that GPU too. Returns a note if there was one.
fn unhide(container: &mut Container) -> Option<String> {
    let void = void();
    let env = container.env.as_mut().filter(|env| env.contains(&void))?;
    env.retain(|entry| *entry != void);
    Some(format!("took {VARIABLE}={VOID} out of container {}, which asks for GPUs", container.name))
}

fn may_have_gpus(container: &Container) -> bool {
    let resources = container.resources.as_ref();
    resources.is_some_and(|resources| !resources.claims.is_empty())
        || gpu_count(&requests::asked(resources)) > 0
}

/// Whether the container has a claim, or a resource that some device plugin may serve. Plugins that share GPUs
/// have resources of many names.
fn may_have_devices(cluster: &Cluster, container: &Container) -> bool {
    may_have_gpus(container)
        || requests::asked(container.resources.as_ref())
            .extended()
            .any(|(resource, _)| !cluster.is_counter(resource))
}
