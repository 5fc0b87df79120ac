//! The kubelets, and the controller that deletes the pods of a node that has stopped answering.

use serde_json::json;

use super::Simulation;
use super::api_server::{Key, StoredPod, api_time};
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds};

const DEFAULT_GRACE: Seconds = 30;
/// How long a pod tolerates a node that does not answer.
const TOLERATION: Seconds = 5 * MINUTE;

pub(super) enum Event {
    /// The pod's program exits, unless the pod has ended already.
    Exit { pod: Name, uid: Name, exit: Exit },
    /// The node's pods are deleted if it is still down.
    GiveUp { node: Name },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Done,
    OutOfTime,
    /// It crashed, or was told to stop.
    Error,
}

fn grace_of(pod: &StoredPod) -> Seconds {
    pod.object.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE)
}

impl Simulation {
    pub(super) fn run_pod(&mut self, name: &Name) {
        let Some(pod) = self.api.pods.get(name) else { return };
        let limit = pod.object.spec.active_deadline_seconds.unwrap_or(NEVER);
        if pod.program.runs_for <= limit {
            self.exit_in(name, pod.program.runs_for, Exit::Done);
        } else {
            self.exit_in(name, limit + pod.program.stops_in.min(grace_of(pod)), Exit::OutOfTime);
        }
    }

    fn exit_in(&mut self, name: &Name, seconds: Seconds, exit: Exit) {
        if let Some(pod) = self.api.pods.get(name)
            && seconds != NEVER
        {
            let event = Event::Exit { pod: name.clone(), uid: pod.uid(), exit };
            self.schedule(self.now + seconds, super::Event::Kubelet(event));
        }
    }

    pub(super) fn fail_pod(&mut self, name: &Name) {
        if let Some(pod) = self.api.pods.get(name) {
            self.play_kubelet(Event::Exit { pod: name.clone(), uid: pod.uid(), exit: Exit::Error });
        }
    }

    pub(super) fn play_kubelet(&mut self, event: Event) {
        match event {
            Event::Exit { pod, uid, exit } => {
                if self.is_running_on_ready_node(&pod, &uid) {
                    self.end_pod(&pod, exit);
                }
            }
            Event::GiveUp { node } => {
                if !self.scheduler.is_ready(&node) {
                    for pod in self.scheduler.pods_on(&node) {
                        self.delete_pod(&pod, NEVER);
                    }
                }
            }
        }
    }

    fn is_running_on_ready_node(&self, name: &Name, uid: &Name) -> bool {
        let Some(pod) = self.api.pods.get(name) else { return false };
        let is_node_ready = pod.object.node().is_some_and(|node| self.scheduler.is_ready(node));
        pod.uid() == *uid && !pod.object.is_finished() && is_node_ready
    }

    fn end_pod(&mut self, name: &Name, exit: Exit) {
        self.write_pod(name, |pod| {
            let status = &mut pod.object.status;
            status.phase = if exit == Exit::Done { "Succeeded" } else { "Failed" }.into();
            if exit == Exit::OutOfTime {
                status.reason = "DeadlineExceeded".into();
            }
        });
        self.note_end(name, exit);
        if self.api.pods.get(name).is_some_and(|pod| pod.object.metadata.deletion_timestamp.is_some()) {
            self.remove_pod(name);
        }
    }

    fn note_end(&mut self, name: &Name, exit: Exit) {
        self.scheduler.forget(name);
        self.delete_claim(name);
        self.outcome.pods.entry(name.clone()).or_default().ended = Some(self.now - self.start);
        self.note_job_pod_ended(name, exit);
    }

    pub(super) fn delete_unfinished(&mut self, name: &Name) {
        if self.api.pods.get(name).is_some_and(|pod| !pod.object.is_finished()) {
            self.delete_pod(name, NEVER);
        }
    }

    /// Deletes a pod with its own grace period, or with `most_grace` if that is shorter.
    pub(super) fn delete_pod(&mut self, name: &Name, most_grace: Seconds) {
        let Some(pod) = self.api.pods.get(name) else { return };
        if pod.object.is_finished() {
            return self.remove_pod(name);
        }
        if pod.object.node().is_none() {
            self.remove_pod(name);
            return self.note_end(name, Exit::Error);
        }
        if pod.object.metadata.deletion_timestamp.is_some() {
            return;
        }
        let grace = grace_of(pod).min(most_grace);
        let gone_by = api_time(self.now + grace);
        self.exit_in(name, pod.program.stops_in.min(grace), Exit::Error);
        self.write_pod(name, |pod| {
            pod.object.metadata.deletion_timestamp = gone_by;
            pod.object.metadata.deletion_grace_period_seconds = Some(grace);
        });
        self.note_job_pod_terminating(name);
    }

    pub(super) fn break_node(&mut self, name: &Name) {
        let Some(mut node) = self.api.objects.get(&Key::global("Node", name)).cloned() else { return };
        node["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]);
        node["spec"]["taints"] = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
        self.apply(node);
        self.schedule(self.now + TOLERATION, super::Event::Kubelet(Event::GiveUp { node: name.clone() }));
    }

    /// The node has restarted, so none of its pods runs any more.
    pub(super) fn mend_node(&mut self, name: &Name) {
        let Some(mut node) = self.api.objects.get(&Key::global("Node", name)).cloned() else { return };
        if self.scheduler.is_ready(name) {
            return;
        }
        node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        if let Some(spec) = node["spec"].as_object_mut() {
            spec.remove("taints");
        }
        for pod in self.scheduler.pods_on(name) {
            self.end_pod(&pod, Exit::Error);
        }
        self.apply(node);
    }
}
