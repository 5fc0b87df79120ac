//! Which gang a pod belongs to. A gang's pods start together or not at all.

use super::anti_affinity::labels_shared_with_its_like;
use super::index::Index;
use super::traits::Traits;
use super::user_keys::PodKeys;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::topology::locality::Locality;
use crate::parse::Name;

/// The labels by which other controllers group their pods. The first set whose first label a
/// pod has names the pod's gang.
const GROUPING_LABELS: [&[&str]; 6] = [
    &["kueue.x-k8s.io/pod-group-name"],
    &["scheduling.x-k8s.io/pod-group"],
    &["leaderworkerset.sigs.k8s.io/group-key"],
    &["jobset.sigs.k8s.io/jobset-uid", "jobset.sigs.k8s.io/restart-attempt"],
    &["training.kubeflow.org/job-name"],
    &["ray.io/cluster"],
];

#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// The gang's namespace and name, as `lab/train`.
    pub key: Name,
    pub size: usize,
    /// The UID of the pod's controller.
    pub controller: Option<Name>,
    /// Whether the pod has our [mark](super::mark).
    pub is_marked: bool,
    pub index: Option<Index>,
    pub locality: Option<Locality>,
    /// The node labels in which the pod's own affinity makes it agree with the pods like it.
    pub shared_labels: Box<[Name]>,
}

impl Membership {
    /// The pod as a member of the gang with this name in its namespace.
    pub fn new(object: &PodObject, name: &str, size: usize, locality: Option<Locality>) -> Self {
        let controller = object.controller().map(|owner| Name::from(&owner.uid));
        Self {
            key: key_of(object, name),
            size,
            controller,
            is_marked: object.annotation(keys::EVICTED_AT).is_some(),
            index: Index::of(object),
            locality,
            shared_labels: labels_shared_with_its_like(object),
        }
    }

    /// Reads the gang that admission recorded on the pod.
    pub(super) fn parse(object: &PodObject, user_keys: &PodKeys, traits: Traits) -> Option<Self> {
        let name = object.annotation(keys::IN_GANG)?;
        let mut membership = Self::new(object, name, user_keys.gang_size?, user_keys.locality.clone());
        if traits.joins_others {
            membership.shared_labels = Box::default();
        }
        Some(membership)
    }
}

/// The name that another controller's labels give to the pod's gang.
pub fn name_by_labels(object: &PodObject) -> Option<String> {
    let labels = object.metadata.labels.as_ref()?;
    let has_label = |key: &str| labels.get(key).is_some_and(|value| !value.is_empty());
    let grouping = GROUPING_LABELS.iter().find(|keys| has_label(keys[0]))?;
    let values: Vec<_> = grouping.iter().filter_map(|key| labels.get(*key).cloned()).collect();
    Some(values.join("."))
}

/// The [`Membership::key`] of the gang with this name in the pod's namespace.
pub fn key_of(object: &PodObject, name: &str) -> Name {
    format!("{}/{name}", object.metadata.namespace.as_deref().unwrap_or_default()).into()
}
