//! What admission is asked, and what it answers.

use super::fail_closed::FailClosed;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::marked::MarkedPods;
use crate::model::pod::submitter::Submitter;
use crate::parse::time::Time;
use crate::parse::{Invalid, Name};
use crate::quota::usage::Usage;
use crate::scheduling::queue::SchedulingQueue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    First,
    /// The API server is calling again for a pod that we have just edited, because another webhook has changed it.
    Second,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub user: &'a Submitter,
    pub pass: Pass,
    pub queue: &'a SchedulingQueue,
    pub usage: &'a Usage,
    pub fail_closed: &'a FailClosed,
    pub marked_pods: &'a MarkedPods,
    pub now: Time,
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate duty of the caller")]
pub struct Admitted {
    /// What was changed and by which rule.
    pub changes: Vec<String>,
    /// What else the user should know.
    pub warnings: Vec<String>,
    /// The pod must get the annotation `gres.dev/admission`: to find the capacity that is assumed for it, to
    /// keep it governed, or to pass the fail-closed policy.
    pub needs_stamp: bool,
    /// Its tier or its exclusive requests were chosen from the room that nodes have now, which must be assumed for
    /// it.
    pub needs_capacity: bool,
    /// It was put behind our gate.
    pub is_queued: bool,
    /// It skipped our gate because its pool has room, so it must count against that pool until the watch shows it.
    pub is_expected: bool,
}

/// How a pod is to get its node: the value of the label `admission.gres.dev/via`. The chart's webhooks select
/// by this label, which is cheaper than a match condition on the pod.
pub(super) enum Via {
    Scheduler,
    Node,
    /// It has no node yet, but a later webhook could name one, and a rule of ours might refuse that.
    Either,
}

impl Via {
    pub fn label(self, object: &mut PodObject) {
        let value = match self {
            Self::Scheduler => "scheduler",
            Self::Node => "node",
            Self::Either => "either",
        };
        object.metadata.labels.get_or_insert_default().insert(keys::VIA.into(), value.into());
    }
}

/// Something whose absence is why the pod was refused. It may exist already, or soon, without our having seen
/// it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    Namespace(Name),
    /// By the key that it would have as a GpuBooking.
    Reservation(Name),
    /// A policy, or a GRES that a policy or a TieredResource defines.
    Definition,
    /// An edit of such a definition. The version that we have seen refuses the pod.
    Edit,
    /// A ResourceClaim, its template or its DeviceClass.
    Claim,
    /// Requests that a LimitRange adds to a pod, and that a template does not have yet.
    DefaultRequests,
}

#[derive(Debug)]
pub struct Refused {
    pub invalid: Invalid,
    pub missing: Option<Missing>,
}

impl From<Invalid> for Refused {
    fn from(invalid: Invalid) -> Self {
        Self { invalid, missing: None }
    }
}

impl Missing {
    pub fn because(self, invalid: Invalid) -> Refused {
        Refused { invalid, missing: Some(self) }
    }
}
