//! The Job controller: it keeps one pod for each index, and replaces a lost pod after a back-off. A pod
//! without its finalizer is not counted, however it ends, and is replaced at once.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::Simulation;
use super::kubelet::Exit;
use super::script::{Job, Replaces, Work};
use crate::api::keys;
use crate::model::pod::index::JOB_INDEX;
use crate::model::pod::mark::{JOB_TRACKING, is_tracked};
use crate::model::pod::submitter::Submitter;
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds};

/// The wait after the first failure. It doubles with each further one.
const BACKOFF: Seconds = 10;
const MAX_BACKOFF: Seconds = 10 * MINUTE;

pub(super) struct RunningJob {
    spec: Job,
    uid: String,
    /// The index of each pod that has neither ended nor been given up.
    active: BTreeMap<Name, usize>,
    /// The names of all the Job's pods.
    made: Vec<Name>,
    /// How many pods each index has had.
    tries: Vec<u32>,
    /// The indexes that have had a pod on a node.
    started: BTreeSet<usize>,
    failures: u32,
}

pub(super) enum Event {
    Replace { job: Name, index: usize },
    Launch { job: Name },
}

impl Simulation {
    pub(super) fn start_job(&mut self, spec: Job) {
        let name = spec.template.name();
        let parallelism = spec.parallelism;
        self.api.writes += 1;
        let job = RunningJob {
            spec,
            uid: format!("job-{name}-{}", self.api.writes),
            active: BTreeMap::new(),
            made: Vec::new(),
            tries: vec![0; parallelism],
            started: BTreeSet::new(),
            failures: 0,
        };
        self.jobs.insert(name.clone(), job);
        for index in 0..parallelism {
            self.create_indexed_pod(&name, index);
        }
    }

    pub(super) fn play_job(&mut self, event: Event) {
        match event {
            Event::Replace { job, index } => self.create_indexed_pod(&job, index),
            Event::Launch { job } => self.create_launcher(&job),
        }
    }

    fn create_launcher(&mut self, name: &Name) {
        let Some(job) = self.jobs.get(name).filter(|job| !job.active.is_empty()) else { return };
        let Some(launcher) = job.spec.launcher.clone() else { return };
        self.create_job_pod(name, &launcher.work.name(), &launcher.work);
    }

    fn create_indexed_pod(&mut self, name: &Name, index: usize) {
        let Some(job) = self.jobs.get_mut(name).filter(|job| job.failures <= job.spec.backoff_limit) else {
            return;
        };
        let pod = Name::from(match job.tries[index] {
            0 => format!("{name}-{index}"),
            tries => format!("{name}-{index}-r{tries}"),
        });
        job.tries[index] += 1;
        job.active.insert(pod.clone(), index);
        let mut template = job.spec.template.clone();
        template.pod["metadata"]["annotations"][JOB_INDEX] = index.to_string().into();
        self.create_job_pod(name, &pod, &template);
    }

    fn create_job_pod(&mut self, name: &Name, pod: &Name, work: &Work) {
        let Some(mut object) = self.parse_pod(work) else { return };
        let Some(job) = self.jobs.get_mut(name) else { return };
        job.made.push(pod.clone());
        object.metadata.name = Some(pod.to_string());
        object.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "batch/v1".into(),
            kind: "Job".into(),
            name: name.to_string(),
            uid: job.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }]);
        object.metadata.finalizers = Some(vec![JOB_TRACKING.into()]);
        // The workload webhook has named the Job's user in its template.
        let submitter = Submitter { username: work.user.clone(), ..Submitter::default() };
        object.annotate(keys::SUBMITTER, submitter.to_annotation());
        object.spec.restart_policy = Some("Never".into());
        self.api.job_of.insert(pod.clone(), name.clone());
        self.create_pod(object, &work.clone().by("system:kube-controller-manager"));
    }

    pub(super) fn delete_job(&mut self, name: &Name) {
        let Some(job) = self.jobs.remove(name) else { return };
        for pod in job.made {
            self.delete_pod(&pod, NEVER);
        }
    }

    /// Deletes a pod that still has no node, or its whole Job if it has a Job.
    pub(super) fn withdraw(&mut self, pod: &Name) {
        if self.api.pods.get(pod).is_none_or(|stored| stored.object.node().is_some()) {
            return;
        }
        match self.api.job_of.get(pod).cloned() {
            Some(job) => self.delete_job(&job),
            None => self.delete_pod(pod, NEVER),
        }
    }

    fn job_of(&mut self, pod: &str) -> Option<&mut RunningJob> {
        self.jobs.get_mut(self.api.job_of.get(pod)?)
    }

    pub(super) fn note_job_pod_started(&mut self, pod: &str) {
        let Some(job) = self.job_of(pod) else { return };
        let Some(&index) = job.active.get(pod) else { return };
        let is_first_start = job.started.insert(index);
        if is_first_start
            && job.started.len() == job.spec.parallelism
            && let Some(launcher) = &job.spec.launcher
        {
            let after = launcher.after;
            let event = Event::Launch { job: job.spec.template.name() };
            self.schedule(self.now + after, super::Event::Job(event));
        }
    }

    pub(super) fn note_job_pod_terminating(&mut self, pod: &str) {
        if self.job_of(pod).is_some_and(|job| job.spec.replaces == Replaces::Terminating) {
            self.note_job_pod_ended(pod, Exit::Error);
        }
    }

    pub(super) fn note_job_pod_ended(&mut self, pod: &str, exit: Exit) {
        let is_counted = self.api.pods.get(pod).is_none_or(|stored| is_tracked(&stored.object));
        let Some(job) = self.job_of(pod) else { return };
        let Some(index) = job.active.remove(pod) else { return };
        let replace = super::Event::Job(Event::Replace { job: job.spec.template.name(), index });
        if !is_counted {
            return self.schedule(self.now, replace);
        }
        if exit == Exit::Done {
            return;
        }
        job.failures += 1;
        if job.failures > job.spec.backoff_limit {
            job.active.clear();
            for sibling in job.made.clone() {
                self.delete_unfinished(&sibling);
            }
            return;
        }
        let backoff = (BACKOFF << (job.failures - 1).min(6)).min(MAX_BACKOFF);
        self.schedule(self.now + backoff, replace);
    }
}
