//! What a scenario is made of. Pods and Jobs are known by their names, so no two namespaces may share a name.

use serde_json::Value;

use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds};

#[derive(Clone, Debug)]
pub enum Step {
    /// Creates or replaces a Node, Namespace, GresPolicy, GpuQuota, TieredResource, GpuReservation, GpuBooking, DeviceClass,
    /// ResourceSlice or ResourceClaimTemplate. A namespace that nobody applies is made when it is first used.
    Apply(Value),
    Submit(Work),
    SubmitJob(Job),
    DeletePod(Name),
    /// Deletes the pod only if it has not ended.
    DeleteUnfinished(Name),
    /// Deletes a Job with its pods.
    DeleteJob(Name),
    /// A GpuBooking is named as `namespace/name`.
    DeleteReservation(Name),
    DeletePolicy(Name),
    DeleteQuota(Name),
    /// The pod's container exits with an error, if it runs.
    FailPod(Name),
    AddVolume(Volume),
    /// The node stops answering. Its pods neither end nor go until it is mended.
    BreakNode(Name),
    MendNode(Name),
    /// The leader dies when it next moves reservations, before it has stored the last of them.
    CrashDuringNextMove,
    ChangeLeader(Handover),
}

impl Step {
    pub fn apply(object: impl Into<Value>) -> Self {
        Self::Apply(object.into())
    }
}

/// A PersistentVolumeClaim that is bound.
#[derive(Clone, Debug)]
pub struct Volume {
    pub namespace: Name,
    pub claim: Name,
    /// The only node that can reach it, if it is local.
    pub node: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handover {
    Clean,
    /// The Lease says that there may be assumed pods, so the new leader holds back for 35 s.
    Flagged,
}

/// A pod, with who submits it and how its program behaves.
#[derive(Clone, Debug)]
pub struct Work {
    pub pod: Value,
    pub user: Name,
    pub program: Program,
    /// If the pod has no node after so long, its user deletes it, or its Job.
    pub patience: Seconds,
}

#[derive(Clone, Copy, Debug)]
pub struct Program {
    pub runs_for: Seconds,
    /// How long it takes to exit once it is told to. Its grace period cuts that short.
    pub stops_in: Seconds,
}

impl Work {
    /// A pod of the user `alice`, which runs until it is stopped and then exits at once.
    pub fn new(pod: impl Into<Value>) -> Self {
        Self {
            pod: pod.into(),
            user: "alice".into(),
            program: Program { runs_for: NEVER, stops_in: 0 },
            patience: NEVER,
        }
    }

    pub fn by(mut self, user: &str) -> Self {
        self.user = user.into();
        self
    }

    pub fn runs_for(mut self, seconds: Seconds) -> Self {
        self.program.runs_for = seconds;
        self
    }

    pub fn stops_in(mut self, seconds: Seconds) -> Self {
        self.program.stops_in = seconds;
        self
    }

    pub fn gives_up_after(mut self, seconds: Seconds) -> Self {
        self.patience = seconds;
        self
    }

    pub fn name(&self) -> Name {
        self.pod["metadata"]["name"].as_str().unwrap_or_default().into()
    }

    /// A Job with this pod as its template and its name.
    pub fn times(self, parallelism: usize) -> Job {
        Job { template: self, parallelism, backoff_limit: 6, replaces: Replaces::Terminating, launcher: None }
    }
}

/// An indexed Job. The pods of `train` are `train-0`, `train-1` and so on, and `train-0` is replaced by `train-0-r1`.
#[derive(Clone, Debug)]
pub struct Job {
    pub template: Work,
    pub parallelism: usize,
    /// With more failures than this, the Job fails and deletes the pods that have not ended.
    pub backoff_limit: u32,
    pub replaces: Replaces,
    pub launcher: Option<Launcher>,
}

/// Which pods a Job makes a replacement for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replaces {
    /// Pods that have failed or are being deleted.
    Terminating,
    /// Only pods that have ended, as with a `podFailurePolicy`. A pod on a dead node never does.
    Failed,
}

/// One more pod of the Job, which is made once all the others have started.
#[derive(Clone, Debug)]
pub struct Launcher {
    pub work: Work,
    pub after: Seconds,
}

impl Job {
    pub fn backoff_limit(mut self, limit: u32) -> Self {
        self.backoff_limit = limit;
        self
    }

    pub fn replaces(mut self, replaces: Replaces) -> Self {
        self.replaces = replaces;
        self
    }

    pub fn launcher(mut self, work: Work, after: Seconds) -> Self {
        self.launcher = Some(Launcher { work, after });
        self
    }
}

impl From<Work> for Step {
    fn from(work: Work) -> Self {
        Self::Submit(work)
    }
}

impl From<Job> for Step {
    fn from(job: Job) -> Self {
        Self::SubmitJob(job)
    }
}
