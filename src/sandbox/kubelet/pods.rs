//! The life of a bound pod: admitted or rejected, held until its claims are ready, running, then finished or deleted.
//!
//! Nothing is written for a pod while its node is down. The kubelet catches up when the node is back.

use std::collections::{HashMap, HashSet};

use kube::{Client, ResourceExt};
use serde_json::Value;
use tokio::time::Instant;

use super::claims;
use super::nodes::Machine;
use super::run::{END, Run, asked_end};
use super::status::{self, End};
use super::writer::Writer;
use crate::api::objects::PodObject;
use crate::model::gpu;
use crate::model::pod::requests;
use crate::model::resource_list::ResourceList;

#[derive(Default)]
struct Kubelet {
    /// `None` if the node is unknown or deleted.
    machine: Option<Machine>,
    used: ResourceList,
    /// Each pod as last seen, by UID, until its kubelet has no more to do for it.
    pods: HashMap<String, PodObject>,
    runs: HashMap<String, Run>,
}

/// The pods of all kubelets.
pub struct Pods {
    /// By node.
    kubelets: HashMap<String, Kubelet>,
    writer: Writer,
}

impl Pods {
    pub fn new(client: Client) -> Self {
        Self { kubelets: HashMap::new(), writer: Writer::new(client) }
    }

    pub fn spawn(&mut self, write: impl Future<Output = ()> + Send + 'static) {
        self.writer.spawn_at(Instant::now(), write);
    }

    pub fn set_node(&mut self, name: String, machine: Option<Machine>) {
        let kubelet = self.kubelets.entry(name).or_default();
        let was_up = kubelet.is_up();
        let old = std::mem::replace(&mut kubelet.machine, machine);
        let has_rebooted = old.zip(kubelet.machine.as_ref()).is_some_and(|(old, new)| old.boot != new.boot);
        if has_rebooted {
            kubelet.reboot(&mut self.writer);
        }
        if !kubelet.is_up() {
            for run in kubelet.runs.values_mut() {
                run.cancel_end();
            }
        } else if !was_up {
            for uid in kubelet.pods.keys().cloned().collect::<Vec<_>>() {
                kubelet.sync(&uid, &mut self.writer);
            }
        }
    }

    /// Takes in a new list. As on a real node, pods that have ended give up their room before new
    /// ones ask for it.
    pub fn replace_all(&mut self, mut listed: Vec<PodObject>) {
        let uids: HashSet<_> = listed.iter().filter_map(ResourceExt::uid).collect();
        for kubelet in self.kubelets.values_mut() {
            let gone: Vec<_> = kubelet.pods.keys().filter(|uid| !uids.contains(*uid)).cloned().collect();
            for uid in gone {
                kubelet.forget(&uid);
            }
        }
        listed.sort_by_key(|pod| !pod.is_finished());
        for pod in listed {
            self.apply(pod);
        }
    }

    pub fn remove(&mut self, pod: &PodObject) {
        if let Some(kubelet) = self.kubelets.get_mut(pod.node().unwrap_or_default()) {
            kubelet.forget(&pod.uid().unwrap_or_default());
        }
    }

    pub fn apply(&mut self, pod: PodObject) {
        let uid = pod.uid().unwrap_or_default();
        let kubelet = self.kubelets.entry(pod.node().unwrap_or_default().into()).or_default();
        kubelet.pods.insert(uid.clone(), pod);
        if kubelet.is_up() {
            kubelet.sync(&uid, &mut self.writer);
        }
    }
}

impl Kubelet {
    fn is_up(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.is_up)
    }

    fn forget(&mut self, uid: &str) -> Option<PodObject> {
        if let Some(mut run) = self.runs.remove(uid) {
            self.used.subtract(&run.amounts);
            run.cancel_end();
            run.cancel_start();
        }
        self.pods.remove(uid)
    }

    /// Does whatever the pod, as last seen, needs next.
    fn sync(&mut self, uid: &str, writer: &mut Writer) {
        let Some(pod) = self.pods.get(uid) else { return };
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if let Err(cause) = asked_end(pod)
            && !is_deleted
            && !pod.is_finished()
        {
            let status = status::rejected(pod, "InvalidAnnotation", &format!("{END}: {cause}"));
            writer.set_status_now(pod, status);
            self.forget(uid);
            return;
        }
        if let Some(run) = self.runs.get_mut(uid) {
            if !pod.is_finished() {
                // The pod may have been resized.
                self.used.subtract(&run.amounts);
                run.amounts = requests::of_pod(pod);
                self.used.add(&run.amounts);
                run.plan_end(pod, writer);
                return;
            }
        } else if !is_deleted && pod.status.phase == "Pending" {
            // Only a Pending pod is admitted. A pod that shows as Running but has no `Run` here was ended by a
            // reboot, and the write that says so is on its way.
            self.admit(uid, writer);
            return;
        }
        let Some(pod) = self.forget(uid) else { return };
        if is_deleted {
            writer.remove(pod);
        }
    }

    fn admit(&mut self, uid: &str, writer: &mut Writer) {
        let Some(pod) = self.pods.get(uid) else { return };
        let Some(machine) = &self.machine else { return };
        let amounts = requests::of_pod(pod);
        if let Some(resource) = machine.short_of(&amounts, &self.used) {
            let status = if machine.has_no_healthy(resource) {
                without_devices(pod, resource)
            } else {
                out_of_resource(pod, resource)
            };
            writer.set_status_now(pod, status);
            return;
        }
        self.used.add(&amounts);
        writer.pods_started += 1;
        if claims::has_claims(pod) {
            let starter = writer.start_when_ready(pod);
            self.runs.insert(uid.into(), Run::new(amounts, Some(starter)));
        } else {
            self.runs.insert(uid.into(), Run::new(amounts, None));
            writer.set_status_now(pod, status::running(pod, writer.pods_started));
        }
    }

    /// Simulates a reboot. The kubelet is back before the device plugin, so it rejects the pods that had
    /// its GPUs. Other pods start again if their restart policy allows.
    fn reboot(&mut self, writer: &mut Writer) {
        for uid in self.runs.keys().cloned().collect::<Vec<_>>() {
            let pod = &self.pods[&uid];
            let is_advertised =
                |resource: &str| self.machine.as_ref().is_some_and(|machine| machine.lists(resource));
            let amounts = &self.runs[&uid].amounts;
            let gpus = amounts.iter().find(|(resource, _)| gpu::is_gpu(resource) && is_advertised(resource));
            let status = if let Some((resource, _)) = gpus {
                without_devices(pod, resource)
            } else if pod.spec.restart_policy.as_deref() == Some("Never") {
                status::ended(pod, End::Lost)
            } else {
                continue;
            };
            writer.set_status_now(pod, status);
            self.forget(&uid);
        }
    }
}

fn out_of_resource(pod: &PodObject, resource: &str) -> Value {
    let cause = format!("Node didn't have enough resource: {resource}");
    status::rejected(pod, &format!("OutOf{resource}"), &cause)
}

fn without_devices(pod: &PodObject, resource: &str) -> Value {
    let cause = format!(
        "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices {resource}, which is unexpected"
    );
    status::rejected(pod, "UnexpectedAdmissionError", &cause)
}
