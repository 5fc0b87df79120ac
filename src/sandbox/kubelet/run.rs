//! A pod that a kubelet has admitted, and the timer that ends it.

use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::status::{self, End};
use super::writer::Writer;
use crate::api::objects::PodObject;
use crate::model::resource_list::ResourceList;
use crate::parse::time::{DAY, Seconds};
use crate::parse::{Parsed, duration, keyword};

const RUN_FOR: &str = "sandbox.gres.dev/run-for";
const STOP_AFTER: &str = "sandbox.gres.dev/stop-after";
pub(super) const END: &str = "sandbox.gres.dev/end";
/// Timers are capped at this many seconds. A longer timer would never fire in a sandbox anyway.
const LONGEST: Seconds = 365 * DAY;

pub(super) struct Run {
    pub amounts: ResourceList,
    started: Instant,
    /// The task that starts the pod once its claims are ready.
    starter: Option<AbortHandle>,
    /// When the pod's containers stop, once it has been deleted.
    stops: Option<Instant>,
    timer: Option<Timer>,
}

/// When and how a pod ends. Ends are ordered by their time first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PlannedEnd {
    at: Instant,
    how: End,
}

/// The task that will write a pod's end.
struct Timer {
    end: PlannedEnd,
    task: AbortHandle,
}

impl Run {
    pub fn new(amounts: ResourceList, starter: Option<AbortHandle>) -> Self {
        Self { amounts, started: Instant::now(), starter, stops: None, timer: None }
    }

    pub fn cancel_start(&self) {
        if let Some(starter) = &self.starter {
            starter.abort();
        }
    }

    pub fn cancel_end(&mut self) {
        if let Some(timer) = self.timer.take() {
            timer.task.abort();
        }
    }

    /// Sets a timer for the pod's earliest end: by deletion, by its deadline, or as its annotations ask.
    pub fn plan_end(&mut self, pod: &PodObject, writer: &mut Writer) {
        // Wait until the watch shows the pod as accepted. Otherwise its end could be written before its start.
        if !is_running(pod) && pod.status.start_time.is_none() {
            return;
        }
        let ends = [self.end_by_deletion(pod), self.end_by_deadline(pod), self.end_by_annotations(pod)];
        let earliest = ends.into_iter().flatten().min();
        if earliest == self.timer.as_ref().map(|timer| timer.end) {
            return;
        }
        self.cancel_end();
        if let Some(end) = earliest {
            let task = writer.set_status_at(end.at, pod, move |pod| status::ended(pod, end.how));
            self.timer = Some(Timer { end, task });
        }
    }

    /// The time is fixed when the deletion is first seen.
    fn end_by_deletion(&mut self, pod: &PodObject) -> Option<PlannedEnd> {
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if !is_deleted {
            return None;
        }
        let stops = after(Instant::now(), time_to_stop(pod, pod.metadata.deletion_grace_period_seconds));
        Some(PlannedEnd { at: *self.stops.get_or_insert(stops), how: End::Deleted })
    }

    fn end_by_deadline(&self, pod: &PodObject) -> Option<PlannedEnd> {
        let limit = pod.spec.active_deadline_seconds?;
        let stopping = time_to_stop(pod, pod.spec.termination_grace_period_seconds);
        Some(PlannedEnd {
            at: after(self.started, limit.saturating_add(stopping)),
            how: End::DeadlineExceeded,
        })
    }

    /// A pod with [`END`] but no [`RUN_FOR`] ends at once.
    fn end_by_annotations(&self, pod: &PodObject) -> Option<PlannedEnd> {
        let runs_for = annotated_seconds(pod, RUN_FOR);
        let how = asked_end(pod).unwrap_or_default();
        if !is_running(pod) || (runs_for.is_none() && how.is_none()) {
            return None;
        }
        Some(PlannedEnd {
            at: after(self.started, runs_for.unwrap_or(0)),
            how: how.unwrap_or(End::Completed),
        })
    }
}

/// How the pod's annotation asks it to fail, if it has one.
pub(super) fn asked_end(pod: &PodObject) -> Parsed<Option<End>> {
    let ends = [("Error", End::Error), ("Evicted", End::Evicted), ("Lost", End::Lost)];
    pod.annotation(END).map(|text| keyword(text, &ends)).transpose()
}

fn is_running(pod: &PodObject) -> bool {
    pod.status.phase == "Running"
}

/// How long the pod's containers take to stop: as [`STOP_AFTER`] says, but no longer than the grace period.
fn time_to_stop(pod: &PodObject, grace: Option<Seconds>) -> Seconds {
    annotated_seconds(pod, STOP_AFTER).unwrap_or(0).min(grace.unwrap_or(0))
}

fn annotated_seconds(pod: &PodObject, key: &str) -> Option<Seconds> {
    duration::parse(pod.annotation(key)?).ok()
}

fn after(from: Instant, seconds: Seconds) -> Instant {
    from + Duration::from_secs(seconds.clamp(0, LONGEST) as u64)
}
