//! The life of a bound pod: admitted or rejected, held until its claims are ready, running, then finished or deleted.
//!
//! Nothing is written for a pod while its node is down. The kubelet catches up when the node is back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::nodes::Machine;
use super::status::{self, End};
use super::{claims, persist};
use crate::api::objects::PodObject;
use crate::model::gpu;
use crate::model::pod::requests;
use crate::model::resource_list::ResourceList;
use crate::parse::{Parsed, duration, keyword, time};

const RUN_FOR: &str = "sandbox.gres.dev/run-for";
const STOP_AFTER: &str = "sandbox.gres.dev/stop-after";
const END: &str = "sandbox.gres.dev/end";
/// How often the claims of a held pod are read again.
const RETRY_CLAIMS: Duration = Duration::from_millis(500);
const WRITES_IN_FLIGHT: usize = 32;
/// Timers are capped at this many seconds. A longer one would never fire in a sandbox anyway.
const LONGEST: i64 = 365 * time::DAY;

struct Run {
    amounts: ResourceList,
    started: Instant,
    /// The task that starts it once its claims are ready.
    starter: Option<AbortHandle>,
    /// When its containers stop, once it has been deleted.
    stops: Option<Instant>,
    end: Option<((Instant, End), AbortHandle)>,
}

#[derive(Default)]
struct Kubelet {
    /// `None` if the node is unknown or deleted.
    machine: Option<Machine>,
    used: ResourceList,
    /// Each pod as last seen, by UID, until its kubelet has no more to do for it.
    pods: HashMap<String, PodObject>,
    runs: HashMap<String, Run>,
}

pub struct Pods {
    /// By node.
    kubelets: HashMap<String, Kubelet>,
    writer: Writer,
}

struct Writer {
    client: Client,
    tasks: JoinSet<()>,
    permits: Arc<Semaphore>,
    pods_started: u32,
}

impl Pods {
    pub fn new(client: Client) -> Self {
        let permits = Arc::new(Semaphore::new(WRITES_IN_FLIGHT));
        let writer = Writer { client, tasks: JoinSet::new(), permits, pods_started: 0 };
        Self { kubelets: HashMap::new(), writer }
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
            kubelet.runs.values_mut().for_each(Run::cancel_end);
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
            for uid in kubelet.pods.keys().filter(|uid| !uids.contains(*uid)).cloned().collect::<Vec<_>>() {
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
            run.starter.inspect(|starter| starter.abort());
        }
        self.pods.remove(uid)
    }

    fn sync(&mut self, uid: &str, writer: &mut Writer) {
        let Some(pod) = self.pods.get(uid) else { return };
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if let Err(cause) = asked_end(pod)
            && !is_deleted
            && !pod.is_finished()
        {
            let status = status::rejected(pod, "InvalidAnnotation", &format!("{END}: {cause}"));
            writer.set_status_at(Instant::now(), pod, move |_| status);
            self.forget(uid);
            return;
        }
        match self.runs.get_mut(uid) {
            Some(run) if !pod.is_finished() => {
                self.used.subtract(&std::mem::replace(&mut run.amounts, requests::of_pod(pod)));
                self.used.add(&run.amounts);
                run.plan_end(pod, writer);
            }
            // Only a Pending pod is admitted. One that shows as Running but has no `Run` here was ended by a
            // reboot, and the write that says so is on its way.
            None if !is_deleted && pod.status.phase == "Pending" => self.admit(uid, writer),
            _ => {
                if let Some(pod) = self.forget(uid)
                    && is_deleted
                {
                    writer.remove(pod);
                }
            }
        }
    }

    fn admit(&mut self, uid: &str, writer: &mut Writer) {
        let (Some(pod), Some(machine)) = (self.pods.get(uid), &self.machine) else { return };
        let amounts = requests::of_pod(pod);
        let status = match machine.short_of(&amounts, &self.used) {
            Some(resource) if machine.has_no_healthy(resource) => without_devices(pod, resource),
            Some(resource) => {
                let cause = format!("Node didn't have enough resource: {resource}");
                status::rejected(pod, &format!("OutOf{resource}"), &cause)
            }
            None => {
                self.used.add(&amounts);
                writer.pods_started += 1;
                let starter = claims::has_claims(pod).then(|| writer.start_when_ready(pod));
                let is_started_later = starter.is_some();
                self.runs.insert(
                    uid.into(),
                    Run { amounts, started: Instant::now(), starter, stops: None, end: None },
                );
                if is_started_later {
                    return;
                }
                status::running(pod, writer.pods_started)
            }
        };
        writer.set_status_at(Instant::now(), pod, move |_| status);
    }

    /// Simulates a reboot. The kubelet is back before the device plugin, so it rejects the pods that had
    /// its GPUs. Other pods start again if their restart policy allows.
    fn reboot(&mut self, writer: &mut Writer) {
        for uid in self.runs.keys().cloned().collect::<Vec<_>>() {
            let (pod, amounts) = (&self.pods[&uid], &self.runs[&uid].amounts);
            let is_advertised =
                |resource: &str| self.machine.as_ref().is_some_and(|machine| machine.lists(resource));
            let status = match amounts
                .iter()
                .find(|(resource, _)| gpu::is_gpu(resource) && is_advertised(resource))
            {
                Some((resource, _)) => without_devices(pod, resource),
                None if pod.spec.restart_policy.as_deref() == Some("Never") => status::ended(pod, End::Lost),
                None => continue,
            };
            writer.set_status_at(Instant::now(), pod, move |_| status);
            self.forget(&uid);
        }
    }
}

/// How the pod's annotation asks it to fail, if it has one.
fn asked_end(pod: &PodObject) -> Parsed<Option<End>> {
    let ends = [("Error", End::Error), ("Evicted", End::Evicted), ("Lost", End::Lost)];
    pod.annotation(END).map(|text| keyword(text, &ends)).transpose()
}

fn without_devices(pod: &PodObject, resource: &str) -> Value {
    let cause = format!(
        "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices {resource}, which is unexpected"
    );
    status::rejected(pod, "UnexpectedAdmissionError", &cause)
}

impl Run {
    fn cancel_end(&mut self) {
        if let Some((_, timer)) = self.end.take() {
            timer.abort();
        }
    }

    /// Sets a timer for the pod's earliest end: by deletion, by its deadline, or as its annotations ask.
    fn plan_end(&mut self, pod: &PodObject, writer: &mut Writer) {
        // Wait until the watch shows the pod as accepted. Otherwise its end could be written before its start.
        let is_running = pod.status.phase == "Running";
        if !is_running && pod.status.start_time.is_none() {
            return;
        }
        let seconds = |key| pod.annotation(key).and_then(|text| duration::parse(text).ok());
        let after =
            |from: Instant, seconds: i64| from + Duration::from_secs(seconds.clamp(0, LONGEST) as u64);
        let stop_within = |grace: Option<i64>| seconds(STOP_AFTER).unwrap_or(0).min(grace.unwrap_or(0));
        let deleted = pod.metadata.deletion_timestamp.is_some().then(|| {
            let stops = after(Instant::now(), stop_within(pod.metadata.deletion_grace_period_seconds));
            (*self.stops.get_or_insert(stops), End::Deleted)
        });
        let out_of_time = pod.spec.active_deadline_seconds.map(|limit| {
            let grace = stop_within(pod.spec.termination_grace_period_seconds);
            (after(self.started, limit.saturating_add(grace)), End::DeadlineExceeded)
        });
        let fate = asked_end(pod).unwrap_or_default();
        let runs_for = if is_running { seconds(RUN_FOR).or(fate.map(|_| 0)) } else { None };
        let by_itself = runs_for.map(|length| (after(self.started, length), fate.unwrap_or(End::Completed)));
        let end = [deleted, out_of_time, by_itself].into_iter().flatten().min();
        if end != self.end.as_ref().map(|(end, _)| *end) {
            self.cancel_end();
            self.end = end.map(|(at, how)| {
                ((at, how), writer.set_status_at(at, pod, move |pod| status::ended(pod, how)))
            });
        }
    }
}

impl Writer {
    fn spawn_at(&mut self, at: Instant, write: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let permits = self.permits.clone();
        self.tasks.spawn(async move {
            tokio::time::sleep_until(at).await;
            let _permit = permits.acquire().await;
            write.await;
        })
    }

    fn api(&self, pod: &PodObject) -> Api<PodObject> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }

    fn set_status_at(
        &mut self,
        at: Instant,
        pod: &PodObject,
        status: impl FnOnce(&PodObject) -> Value + Send + 'static,
    ) -> AbortHandle {
        let (api, pod) = (self.api(pod), pod.clone());
        self.spawn_at(at, async move { set_status(&api, &pod, status(&pod)).await })
    }

    /// Starts a pod that has claims, or holds it for as long as one of them is not ready.
    fn start_when_ready(&mut self, pod: &PodObject) -> AbortHandle {
        let (api, client, permits) = (self.api(pod), self.client.clone(), self.permits.clone());
        let (mut pod, serial) = (pod.clone(), self.pods_started);
        self.tasks.spawn(async move {
            loop {
                let permit = permits.acquire().await;
                if claims::are_ready(&client, &pod).await {
                    return set_status(&api, &pod, status::running(&pod, serial)).await;
                }
                if pod.status.start_time.is_none() {
                    set_status(&api, &pod, status::held(&pod)).await;
                }
                drop(permit);
                tokio::time::sleep(RETRY_CLAIMS).await;
                pod = api.get(&pod.name_any()).await.unwrap_or(pod);
            }
        })
    }

    /// The last step of a deletion, once no container runs.
    fn remove(&mut self, pod: PodObject) {
        let api = self.api(&pod);
        self.spawn_at(Instant::now(), async move {
            let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
            let (name, params) =
                (pod.name_any(), DeleteParams::default().grace_period(0).preconditions(preconditions));
            persist(|| api.delete(&name, &params)).await;
        });
    }
}

async fn set_status(api: &Api<PodObject>, pod: &PodObject, status: Value) {
    let (name, params) = (pod.name_any(), PatchParams::default());
    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
    persist(|| api.patch_status(&name, &params, &patch)).await;
}
