//! The *mark* that we put on a pod of a Job or a gang just before we evict it.
//!
//! The Job controller counts a pod's end, and backs off for it, only if the pod has its finalizer. So marking
//! takes that finalizer away, and the Job replaces the pod as if it had never been there.

use kube::ResourceExt;

use super::user_keys::PodKeys;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::parse::time::{self, Time};

pub const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

/// What is to become of a pod's work if we evict the pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnEviction {
    /// The pod is in no Job and no gang, or has `gres.dev/requeue: "false"`. Its controller decides alone.
    #[default]
    Nothing,
    /// Its Job does not count the eviction, and its replacement gets its age.
    Requeue,
}

impl OnEviction {
    pub(super) fn of(object: &PodObject, user_keys: &PodKeys) -> Self {
        let is_job_or_gang = object.controller_kind() == Some("Job") || user_keys.gang_size.is_some();
        if is_job_or_gang && user_keys.requeue != Some(false) { Self::Requeue } else { Self::Nothing }
    }
}

/// The age that admission gave to the replacement of an evicted pod.
pub(super) fn inherited_age(object: &PodObject) -> Option<Time> {
    time::parse(object.annotation(keys::QUEUED_SINCE)?, None).ok()
}

/// The time in the pod's mark, if it has one.
pub fn marked_at(object: &PodObject) -> Option<Time> {
    time::parse(object.annotation(keys::EVICTED_AT)?, None).ok()
}

/// Marks the pod, unless it has ended or is terminating. Such an end is not of our making.
pub fn mark(object: &mut PodObject, on_eviction: OnEviction, at: Time) {
    if is_over(object) {
        return;
    }
    object.annotate(keys::EVICTED_AT, time::show(at));
    if on_eviction == OnEviction::Requeue && is_tracked(object) {
        object.finalizers_mut().retain(|finalizer| finalizer != JOB_TRACKING);
        object.annotate(keys::REMOVED_FINALIZER, JOB_TRACKING);
    }
}

/// Undoes [`mark`], unless the pod has ended or is terminating.
pub fn unmark(object: &mut PodObject) {
    if is_over(object) || object.annotations_mut().remove(keys::EVICTED_AT).is_none() {
        return;
    }
    let was_tracked = object.annotations_mut().remove(keys::REMOVED_FINALIZER).is_some();
    if was_tracked && !is_tracked(object) {
        object.finalizers_mut().push(JOB_TRACKING.into());
    }
}

/// Whether the Job controller will count the pod's end.
pub fn is_tracked(object: &PodObject) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == JOB_TRACKING)
}

fn is_over(object: &PodObject) -> bool {
    object.is_finished() || object.metadata.deletion_timestamp.is_some()
}
