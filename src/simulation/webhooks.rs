//! Takes a pod through the pod webhook when it is created, and through the binding webhook when it gets a node.

use serde::Deserialize;
use serde_json::json;

use super::api_server::{StoredPod, api_time};
use super::outcome::{Life, Place};
use super::script::Work;
use super::{Event, Simulation};
use crate::admission::pod::admit;
use crate::admission::request::Pass;
use crate::api::keys;
use crate::api::objects::{PodObject, StatusCondition};
use crate::cache::approval::Run;
use crate::cache::denial::Denial;
use crate::model::pod::submitter::Submitter;
use crate::parse::Name;
use crate::parse::time::NEVER;

impl Simulation {
    pub(super) fn submit(&mut self, work: &Work) {
        if let Some(object) = self.parse_pod(work) {
            self.create_pod(object, work);
        }
    }

    pub(super) fn parse_pod(&mut self, work: &Work) -> Option<PodObject> {
        match PodObject::deserialize(&work.pod) {
            Ok(object) => Some(object),
            Err(cause) => {
                self.outcome.refused.insert(work.name(), cause.to_string());
                None
            }
        }
    }

    /// Admits and stores a new pod. `work` gives the user and the program.
    pub(super) fn create_pod(&mut self, mut object: PodObject, work: &Work) {
        let name = Name::from(object.metadata.name.as_deref().unwrap_or_default());
        let warnings = match self.admit_pod(&name, &mut object, &work.user) {
            Ok(warnings) => warnings,
            Err(cause) => {
                self.outcome.refused.insert(name, cause);
                return;
            }
        };
        object.metadata.uid = Some(format!("{:09}", self.api.writes + 1));
        object.metadata.creation_timestamp = api_time(self.now);
        object.status.phase = "Pending".into();
        let reason = object.queued_for().map(String::from);
        self.make_claim(&name, &mut object);
        for warning in &warnings {
            self.history.changed(
                self.now,
                || json!({"kind": "Warned", "metadata": {"name": name}, "message": warning}),
            );
        }
        self.outcome.pods.insert(name.clone(), Life { created: self.second(), warnings, ..Life::default() });
        self.api.pods.insert(name.clone(), StoredPod { object, program: work.program });
        // The empty edit shows the new pod to the cache and the history.
        self.write_pod(&name, |_| {});
        if let Some(reason) = reason {
            self.note_reason_in_history(&name, &reason);
            self.note_reason_in_outcome(&name, reason);
        }
        self.scheduler.activate(&name);
        if work.patience != NEVER {
            self.schedule(self.now + work.patience, Event::Withdraw(name));
        }
    }

    /// Edits a new pod, and returns the warnings or the refusal.
    fn admit_pod(&mut self, name: &str, object: &mut PodObject, user: &Name) -> Result<Vec<String>, String> {
        if self.api.pods.contains_key(name) {
            return Err("a pod of that name exists".into());
        }
        if object.node().is_some() {
            return Err("a pod that names its node is not simulated".into());
        }
        let namespace = object.metadata.namespace.get_or_insert_with(|| "default".into()).clone();
        self.ensure_namespace(&namespace);
        object.spec.scheduler_name.get_or_insert_with(|| "default-scheduler".into());
        let user = Submitter { username: user.clone(), ..Submitter::default() };
        self.cache.order_queue();
        let request = self.cache.admission_request(&user, Pass::First);
        let admitted =
            admit(self.cache.cluster(), object, &request).map_err(|refusal| refusal.invalid.to_string())?;
        let nonce = format!("{}-{:x}", self.now, self.api.writes);
        if admitted.needs_stamp {
            object.annotate(keys::ADMISSION, format!("{nonce}.signature"));
        }
        if admitted.needs_capacity {
            let pod = self.cache.cluster().parse_pod(object);
            self.cache.assume_capacity(&pod);
        }
        if admitted.is_expected && admitted.needs_stamp {
            let pod = self.cache.cluster().parse_pod(object);
            self.cache.expect_pod(&nonce, pod);
        }
        Ok(admitted.warnings)
    }

    /// Asks the binding webhook, and writes the binding if it is approved.
    pub(super) fn bind(&mut self, name: &Name, node: &Name) -> Result<(), String> {
        let known = self.api.pods.get(name).and_then(|pod| self.cache.pod(&pod.uid()));
        let pod = known.cloned().ok_or("the pod is gone")?;
        let placement = self.cache.approve_binding(pod, node, Run::Real).map_err(|denial| match denial {
            Denial::Unfit(refusal) => refusal.to_string(),
            Denial::Invalid(invalid) => invalid.to_string(),
            Denial::Refused(text) | Denial::Unavailable(text) => text,
            Denial::NeedsLeader => "no replica leads".into(),
        })?;
        let annotations = placement.binding_annotations(self.cache.cluster(), node);
        let now = api_time(self.now);
        // The kubelet starts the pod in the same second, so one write stands for both.
        self.write_pod(name, |pod| {
            pod.object.metadata.annotations.get_or_insert_default().extend(annotations);
            pod.object.spec.node_name = Some(node.to_string());
            pod.object.status.phase = "Running".into();
            pod.object.status.nominated_node_name.clear();
            pod.object.status.start_time = now.clone();
            pod.set_condition(StatusCondition {
                type_: "PodScheduled".into(),
                status: "True".into(),
                last_transition_time: now,
                ..StatusCondition::default()
            });
        });
        let place = Place { at: self.second(), node: node.clone() };
        self.outcome.pods.entry(name.clone()).or_default().started = Some(place);
        self.run_pod(name);
        self.note_job_pod_started(name);
        Ok(())
    }
}
