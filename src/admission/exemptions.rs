//! The pods that no rule of admission applies to.

use kube::ResourceExt;

use super::claims;
use super::draft::Draft;
use super::request::Via;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::pod::MIRROR;
use crate::model::pod::submitter::Submitter;
use crate::model::pod::traits::UNGOVERNED;
use crate::model::pod::user_keys::PodKeys;

/// Whether admission skips the pod: it is in an exempt namespace, or is the mirror of a static pod.
pub fn is_let_alone(cluster: &Cluster, object: &PodObject, user: &Submitter) -> bool {
    // A kubelet runs its static pods whatever becomes of their mirrors.
    let is_mirror = object.annotation(MIRROR).is_some() && user.username.starts_with("system:node:");
    is_mirror || cluster.settings.exempts(object.metadata.namespace.as_deref().unwrap_or_default())
}

/// Whether the DaemonSet controller made the pod, and it has none of our keys and asks for no GRES.
pub(super) fn is_plain_daemon(draft: &Draft) -> bool {
    draft.object().controller_kind() == Some("DaemonSet")
        && draft.request.user.is_controller(&["daemon-set"])
        && *draft.user_keys == PodKeys::default()
        && !draft.cluster.catalog.asks_for_gres(&draft.pod.amounts)
}

/// Whether the pod is what `kubectl debug node` or a tool like it makes: a shell on a named node, with no
/// GRES.
pub fn is_node_shell(cluster: &Cluster, object: &PodObject) -> bool {
    object.node().is_some()
        && (object.spec.host_pid || object.name_any().starts_with("node-debugger-"))
        && object.controller().is_none()
        && PodKeys::parse(&object.metadata).is_ok_and(|user_keys| user_keys == PodKeys::default())
        && !claims::asks_for_gres(cluster, object)
}

/// Exempts an administrator's node shell from every rule, since a shell is needed most on a node that is
/// under maintenance.
pub fn exempt(object: &mut PodObject) {
    object.annotations_mut().retain(|key, _| !keys::is_ours(key));
    object.annotate(keys::TRAITS, UNGOVERNED);
    Via::Node.label(object);
}
