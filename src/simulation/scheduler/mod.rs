//! kube-scheduler, with our extender and without preemption.
//!
//! It tries a pod when the pod is new or woken, and when an obstacle that the operator cannot see may have gone.
//! The real scheduler also tries a pod that lacks room whenever any pod ends. That is left out for our own pods, so a
//! pod that the queue fails to wake stays waiting, and an event costs the same however many pods wait.

mod filters;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use self::filters::{Needs, Obstacle, Profile};
pub(super) use self::state::Scheduler;
use self::state::{HeldBinding, Placed};
use super::script::Volume;
use super::{Event, Simulation};
use crate::api::objects::StatusCondition;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Seconds;

/// How long the binding of a gang's pod waits for the bindings of the other members.
const BARRIER: Seconds = 7;
/// The wait after a binding is refused, and after a pod has been tried too often in one second.
const BACKOFF: Seconds = 1;
const TRIES_IN_A_SECOND: u8 = 3;

/// Why no node took a pod.
#[derive(Default)]
struct Failure {
    /// How many nodes failed each of the scheduler's filters.
    obstacles: BTreeMap<Obstacle, usize>,
    /// How many nodes the extender refused with each text.
    refusals: BTreeMap<String, usize>,
    missing_claim: Option<String>,
}

impl Failure {
    fn message(&self, nodes: usize) -> String {
        let mut causes = Vec::new();
        for (obstacle, count) in &self.obstacles {
            causes.push(format!("{count} {}", obstacle.message()));
        }
        for (text, count) in &self.refusals {
            causes.push(format!("{count} {text}"));
        }
        if let Some(claim) = &self.missing_claim {
            causes.push(format!("persistentvolumeclaim \"{claim}\" not found"));
        }
        format!("0/{nodes} nodes are available: {}.", causes.join(", "))
    }
}

impl Simulation {
    pub(super) fn add_volume(&mut self, volume: Volume) {
        self.history.changed(self.now, || {
            let metadata = json!({"namespace": volume.namespace, "name": volume.claim});
            json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "node": volume.node})
        });
        self.scheduler.set_volume(volume);
        self.scheduler.activate_all();
    }

    /// The bindings that the old leader held fail, and every waiting pod is tried again.
    pub(super) fn restart_scheduler(&mut self) {
        for pod in std::mem::take(&mut self.scheduler.held).into_keys() {
            self.fail_binding(&pod, "the webhook did not answer");
        }
        self.scheduler.activate_all();
    }

    /// Tries the active pods and the bindings that are held, and says whether there was anything to do.
    pub(super) fn run_scheduler(&mut self) -> bool {
        if self.scheduler.tried_at != self.now {
            self.scheduler.tried_at = self.now;
            self.scheduler.tries.clear();
        }
        let mut has_worked = false;
        while let Some(pod) = self.scheduler.next_active() {
            has_worked = true;
            self.try_pod(&pod);
        }
        for (pod, held) in self.scheduler.held.clone() {
            has_worked |= self.try_binding(&pod, &held);
        }
        has_worked
    }

    fn try_pod(&mut self, name: &Name) {
        let Some(object) = self.api.pods.get(name).map(|stored| &stored.object) else { return };
        let is_gated = object.spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty());
        if object.node().is_some() || is_gated || self.scheduler.held.contains_key(name) {
            return;
        }
        let tries = self.scheduler.tries.entry(name.clone()).or_default();
        if *tries == TRIES_IN_A_SECOND {
            return self.schedule(self.now + BACKOFF, Event::Retry(name.clone()));
        }
        *tries += 1;
        let pod = Arc::new(self.cache.cluster().parse_unplaced_pod(object));
        let volume_nodes = match self.scheduler.volume_nodes(object) {
            Ok(nodes) => nodes,
            Err(claim) => {
                return self.park(&pod, &Failure { missing_claim: Some(claim), ..Failure::default() });
            }
        };
        let needs = Needs::new(&pod, object, volume_nodes, self.devices.claimed_by(name));
        match self.choose_node(&pod, &needs) {
            Ok(node) => self.begin_binding(name, node, needs),
            Err(failure) => self.park(&pod, &failure),
        }
    }

    fn choose_node(&mut self, pod: &Arc<Pod>, needs: &Needs) -> Result<Name, Failure> {
        let mut failure = Failure::default();
        let mut passed = Vec::new();
        for (name, host) in &self.scheduler.nodes {
            match needs.obstacle(host, &self.devices) {
                Some(obstacle) => *failure.obstacles.entry(obstacle).or_default() += 1,
                None => passed.push(name.as_str()),
            }
        }
        let Some(&first) = passed.first() else { return Err(failure) };
        if !pod.constraints().ours && needs.profile != Profile::Listing {
            let nominated = pod.constraints().nominated.as_deref().filter(|node| passed.contains(node));
            return Ok(nominated.unwrap_or(first).into());
        }
        let filtered = self.cache.filter(pod, passed.iter().copied());
        if let Some(feasible) = filtered.best.first() {
            return Ok(feasible.node.into());
        }
        for (refusal, nodes) in &filtered.refused {
            *failure.refusals.entry(refusal.to_string()).or_default() += nodes.len();
        }
        Err(failure)
    }

    /// Sets aside a pod that found no node, until it is activated again.
    fn park(&mut self, pod: &Pod, failure: &Failure) {
        self.scheduler.parked.insert(pod.name.clone());
        if !pod.constraints().ours || failure.obstacles.keys().any(Obstacle::is_unknown_to_operator) {
            self.scheduler.awaiting_room.insert(pod.name.clone());
        }
        let message = failure.message(self.scheduler.nodes.len());
        let is_new = self.mark_unscheduled(&pod.name, "Unschedulable", message);
        if is_new {
            for text in failure.refusals.keys() {
                self.note_reason_in_history(&pod.name, text);
            }
        }
    }

    /// Writes the pod's condition, and says whether it has changed.
    fn mark_unscheduled(&mut self, name: &str, reason: &str, message: String) -> bool {
        let old = self.api.pods.get(name).and_then(|stored| stored.object.condition("PodScheduled"));
        if old.is_some_and(|old| old.message == message) {
            return false;
        }
        self.note_reason_in_outcome(name, message.clone());
        let condition = StatusCondition {
            type_: "PodScheduled".into(),
            status: "False".into(),
            reason: reason.into(),
            message,
            last_transition_time: None,
        };
        self.write_pod_without_history(name, |stored| stored.set_condition(condition));
        true
    }

    fn begin_binding(&mut self, name: &Name, node: Name, needs: Needs) {
        let mapped = self.scheduler.nodes.get(&node).map_or(0, |host| needs.mapped_gpus(host, &self.devices));
        if mapped > 0 {
            self.make_extended_claim(name, mapped);
        }
        self.allocate(name, &node);
        let Needs { requests, ports, has_anti_affinity, .. } = needs;
        self.scheduler.place(name, Placed { node: node.clone(), requests, ports, has_anti_affinity });
        let held = HeldBinding { node, until: self.now + BARRIER };
        if !self.try_binding(name, &held) {
            self.schedule(held.until, Event::Alarm);
            self.scheduler.held.insert(name.clone(), held);
        }
    }

    /// Sends the binding to the webhook, unless it must wait at its gang's barrier. Says whether it was sent.
    fn try_binding(&mut self, name: &Name, held: &HeldBinding) -> bool {
        let pod = self.api.pods.get(name).and_then(|stored| self.cache.pod(&stored.uid())).cloned();
        if let Some(pod) = pod
            && pod.gang.is_some()
            && !self.cache.reach_barrier(&pod, &held.node)
        {
            if self.now < held.until {
                return false;
            }
            self.cache.give_up_on_gang(&pod.uid);
        }
        self.scheduler.held.remove(name);
        if let Err(cause) = self.bind(name, &held.node) {
            self.fail_binding(name, &cause);
        }
        true
    }

    fn fail_binding(&mut self, name: &Name, cause: &str) {
        self.scheduler.forget(name);
        self.deallocate(name);
        self.mark_unscheduled(
            name,
            "SchedulerError",
            format!("running Bind plugin \"DefaultBinder\": {cause}"),
        );
        self.schedule(self.now + BACKOFF, Event::Retry(name.clone()));
    }
}
