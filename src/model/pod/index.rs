//! A pod's place in the order of its gang, as its controller numbers it.

use crate::api::objects::PodObject;
use crate::parse::Name;

pub const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// The labels and annotations that number the pods of one role.
const NUMBER_KEYS: [&str; 4] = [
    JOB_INDEX,
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "apps.kubernetes.io/pod-index",
];
/// The labels that name a role, such as `master` or `worker`. Each role counts from 0.
const ROLE_KEYS: [&str; 2] = ["training.kubeflow.org/replica-type", "jobset.sigs.k8s.io/replicatedjob-name"];
/// Each Job of a JobSet counts from 0 too.
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-index";

/// The fields are compared in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Index {
    role: Name,
    job: usize,
    pub number: usize,
    /// Whether the number is from the pod's name, and so may not count from 0.
    is_from_name: bool,
}

impl Index {
    /// A pod that has no controller is numbered by the digits at the end of its name, as in `worker-3`.
    pub fn of(object: &PodObject) -> Option<Self> {
        let value_of = |key: &str| {
            let label = object.metadata.labels.as_ref().and_then(|labels| labels.get(key));
            label.map(String::as_str).or_else(|| object.annotation(key))
        };
        if let Some(number) = NUMBER_KEYS.into_iter().find_map(|key| value_of(key)?.parse().ok()) {
            let controller = object.controller().map(|owner| owner.name.as_str());
            let role = ROLE_KEYS.into_iter().find_map(value_of).or(controller).unwrap_or_default();
            let job = value_of(JOB_KEY).and_then(|job| job.parse().ok()).unwrap_or(0);
            return Some(Self { role: role.into(), job, number, is_from_name: false });
        }
        // The end of a generated name is random.
        if object.controller().is_some() || object.metadata.generate_name.is_some() {
            return None;
        }
        let name = object.metadata.name.as_deref()?;
        let role = name.trim_end_matches(|c: char| c.is_ascii_digit());
        Some(Self { role: role.into(), job: 0, number: name[role.len()..].parse().ok()?, is_from_name: true })
    }

    /// Whether one controller has numbered both pods, from 0.
    pub fn is_counted_with(&self, other: &Self) -> bool {
        self.role == other.role && self.job == other.job && !self.is_from_name
    }
}
