//! Makes the writes that the leader's controllers would: wakes pods, tells them why they wait, evicts them, and
//! publishes the plans.

use serde_json::{Value, json};

use super::Simulation;
use super::outcome::{Message, Place, PlanChange};
use crate::api::keys;
use crate::api::objects::{NodeTerms, PodObject, StatusCondition};
use crate::cache::marks::NewMark;
use crate::cache::tick::Nomination;
use crate::model::pod::affinity::RequiredAffinity;
use crate::model::pod::{Pod, mark};
use crate::parse::Name;
use crate::scheduling::evictions::Eviction;
use crate::scheduling::queue::reasons::Notice;

impl Simulation {
    pub(super) fn wake_pods(&mut self) {
        loop {
            for pod in self.cache.pods_to_wake() {
                self.wake(&pod);
            }
            if !self.cache.queue().is_unfinished() {
                return;
            }
        }
    }

    fn wake(&mut self, pod: &Pod) {
        let stamp = self.api.writes.to_string();
        if pod.constraints().is_queued {
            self.write_pod(&pod.name, |stored| {
                stored.object.annotate(keys::WOKEN, stamp);
                lift_gate(&mut stored.object);
            });
        } else {
            self.write_pod_without_history(&pod.name, |stored| stored.object.annotate(keys::WOKEN, stamp));
        }
        self.scheduler.activate(&pod.name);
    }

    pub(super) fn run_controllers(&mut self) {
        let tick = self.cache.tick();
        let notices = if self.explains_waits { self.cache.notices() } else { Vec::new() };
        self.next_eviction = tick.next_eviction;
        for pod in tick.pods_to_unmark {
            self.write_pod_without_history(&pod.name, |stored| mark::unmark(&mut stored.object));
        }
        for eviction in tick.evictions {
            self.evict(&eviction);
        }
        // No rule reads a reason back from its pod, so it is only recorded.
        for Notice { pod, reason, message } in notices {
            self.note_reason_in_history(&pod.name, &reason.refusal.to_string());
            self.note_reason_in_outcome(&pod.name, message);
        }
        for Nomination { pod, node } in tick.nominations {
            self.write_pod_without_history(&pod.name, |stored| {
                stored.object.status.nominated_node_name = node.to_string()
            });
            self.scheduler.activate(&pod.name);
        }
        for pod in tick.volumes_to_read {
            if let Some(affinities) = self.volume_affinities(&pod.name) {
                self.cache.note_volumes(&pod.uid, affinities);
            }
        }
    }

    /// `None` if one of the pod's PersistentVolumeClaims is missing.
    fn volume_affinities(&self, pod: &str) -> Option<Vec<RequiredAffinity>> {
        let nodes = self.scheduler.volume_nodes(&self.api.pods.get(pod)?.object).ok()?;
        nodes.iter().map(affinity_to_node).collect()
    }

    fn evict(&mut self, eviction: &Eviction) {
        let pod = &eviction.pod;
        if self.cache.staying_pod(&pod.uid).is_none() || !self.cache.begin_eviction(eviction) {
            return;
        }
        for NewMark { pod, at } in self.cache.marks_for([pod]) {
            self.write_pod_without_history(&pod.name, |stored| {
                mark::mark(&mut stored.object, pod.on_eviction, at)
            });
        }
        let grace = eviction.grace_at(self.cache.cluster(), self.now);
        let text = eviction.cause.to_string();
        // The answer to the eviction comes before the watch shows it.
        self.cache.note_evicted(&pod.uid, grace);
        self.cache.end_eviction(&pod.uid);
        if let Some(stored) = self.api.pods.get_mut(&pod.name) {
            stored.set_condition(StatusCondition {
                type_: "DisruptionTarget".into(),
                status: "True".into(),
                reason: "EvictionByEvictionAPI".into(),
                ..StatusCondition::default()
            });
        }
        self.delete_pod(&pod.name, grace);
        self.history.changed(self.now, || {
            let metadata = json!({"name": format!("{}.evicted", pod.name)});
            json!({"kind": "Event", "metadata": metadata, "involvedObject": {"name": pod.name}, "message": text})
        });
        let message = Message { at: self.second(), text };
        self.outcome.pods.entry(pod.name.clone()).or_default().evicted = Some(message);
    }

    pub(super) fn publish_plans(&mut self) {
        let plans = self.cache.planned_starts();
        if plans == self.plans {
            return;
        }
        for old in std::mem::take(&mut self.plans) {
            let is_dropped = plans.binary_search_by(|plan| plan.pod.cmp(&old.pod)).is_err();
            if is_dropped {
                self.note_plan(&old.pod, None);
            }
        }
        for plan in &plans {
            self.note_plan(&plan.pod, Some(Place { at: plan.start - self.start, node: plan.node.clone() }));
        }
        self.history.changed(self.now, || {
            let rows =
                plans.iter().map(|plan| json!({"pod": plan.pod, "node": plan.node, "start": plan.start}));
            json!({"kind": "Plans", "metadata": {"name": "plans"}, "plans": Value::from_iter(rows)})
        });
        self.plans = plans;
    }

    fn note_plan(&mut self, pod: &str, plan: Option<Place>) {
        let at = self.second();
        if let Some(life) = self.outcome.pods.get_mut(pod)
            && life.started.is_none()
            && life.plans.last().is_none_or(|last| last.plan != plan)
        {
            life.plans.push(PlanChange { at, plan });
        }
    }
}

/// Removes our scheduling gate, and the annotation that says why the pod is behind it.
fn lift_gate(pod: &mut PodObject) {
    pod.metadata.annotations.get_or_insert_default().remove(keys::QUEUED);
    let mut gates = pod.spec.scheduling_gates.take().unwrap_or_default();
    gates.retain(|gate| gate.name != keys::QUEUED);
    if !gates.is_empty() {
        pod.spec.scheduling_gates = Some(gates);
    }
}

/// The node affinity of a local volume.
fn affinity_to_node(node: &Name) -> Option<RequiredAffinity> {
    let requirement = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]});
    let terms: NodeTerms = serde_json::from_value(terms).ok()?;
    Some(RequiredAffinity::parse(&terms))
}
