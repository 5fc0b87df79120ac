//! The life of a bound pod: admitted or failed, running, then finished or deleted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::persist;
use crate::api::objects::PodObject;
use crate::grammar::{duration, time};
use crate::operator::now;
use crate::rules::{Amounts, requests};

const RUN_FOR: &str = "sandbox.gres.dev/run-for";
const STOP_AFTER: &str = "sandbox.gres.dev/stop-after";
const WRITES_IN_FLIGHT: usize = 32;
/// A timer beyond this would never fire in a sandbox.
const LONGEST: i64 = 365 * time::DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Deleted,
    DeadlineExceeded,
    Completed,
}

struct Run {
    node: String,
    amounts: Amounts,
    started: Instant,
    told_to_stop: Option<Instant>,
    end: Option<((Instant, End), AbortHandle)>,
}

pub struct Pods {
    client: Client,
    /// What each node that is up has.
    nodes: HashMap<String, Amounts>,
    used: HashMap<String, Amounts>,
    /// By UID.
    runs: HashMap<String, Run>,
    /// Pods whose node is down or unknown.
    parked: HashMap<String, PodObject>,
    unseen: HashSet<String>,
    tasks: JoinSet<()>,
    writes: Arc<Semaphore>,
}

impl Pods {
    pub fn new(client: Client) -> Self {
        let (tasks, writes) = (JoinSet::new(), Arc::new(Semaphore::new(WRITES_IN_FLIGHT)));
        Self {
            client,
            nodes: HashMap::new(),
            used: HashMap::new(),
            runs: HashMap::new(),
            parked: HashMap::new(),
            unseen: HashSet::new(),
            tasks,
            writes,
        }
    }

    pub fn spawn(&mut self, write: impl Future<Output = ()> + Send + 'static) {
        self.spawn_at(Instant::now(), write);
    }

    fn spawn_at(&mut self, at: Instant, write: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let writes = self.writes.clone();
        self.tasks.spawn(async move {
            tokio::time::sleep_until(at).await;
            let _permit = writes.acquire().await;
            write.await;
        })
    }

    pub fn set_node(&mut self, name: String, room: Option<Amounts>) {
        let Some(room) = room else { return drop(self.nodes.remove(&name)) };
        let arrived: Vec<_> =
            self.parked.extract_if(|_, pod| pod.node() == Some(&name)).map(|(_, pod)| pod).collect();
        self.nodes.insert(name, room);
        arrived.into_iter().for_each(|pod| self.apply(pod));
    }

    pub fn begin_list(&mut self) {
        self.unseen = self.runs.keys().chain(self.parked.keys()).cloned().collect();
    }

    pub fn end_list(&mut self) {
        std::mem::take(&mut self.unseen).iter().for_each(|uid| self.forget(uid));
    }

    pub fn forget(&mut self, uid: &str) {
        self.parked.remove(uid);
        if let Some(run) = self.runs.remove(uid) {
            self.used.entry(run.node).or_default().subtract(&run.amounts);
            run.end.inspect(|(_, timer)| timer.abort());
        }
    }

    pub fn apply(&mut self, pod: PodObject) {
        let uid = pod.uid().unwrap_or_default();
        self.unseen.remove(&uid);
        let is_terminating = pod.metadata.deletion_timestamp.is_some();
        if pod.is_finished() || (is_terminating && !self.runs.contains_key(&uid)) {
            self.forget(&uid);
            if is_terminating {
                self.spawn(finish(self.api(&pod), pod, End::Deleted));
            }
        } else if self.runs.contains_key(&uid) {
            self.update(&uid, pod);
        } else {
            self.admit(uid, pod);
        }
    }

    fn api(&self, pod: &PodObject) -> Api<PodObject> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }

    fn admit(&mut self, uid: String, pod: PodObject) {
        let node = pod.node().unwrap_or_default().to_owned();
        let Some(room) = self.nodes.get(&node) else { return drop(self.parked.insert(uid, pod)) };
        let (amounts, used) = (requests::of_pod(&pod), self.used.entry(node.clone()).or_default());
        let short =
            amounts.iter().find(|(resource, amount)| *amount > room.get(resource) - used.get(resource));
        let status = match short.map(|(resource, _)| resource.clone()) {
            Some(resource) => json!({
                "phase": "Failed",
                "reason": format!("OutOf{resource}"),
                "message": format!("Pod was rejected: Node didn't have enough resource: {resource}"),
            }),
            None => {
                used.add(&amounts);
                self.runs.insert(
                    uid,
                    Run { node, amounts, started: Instant::now(), told_to_stop: None, end: None },
                );
                running(&pod)
            }
        };
        self.spawn(set_status(self.api(&pod), pod, status));
    }

    /// Follows a resize, and sets the timer for the pod's end.
    fn update(&mut self, uid: &str, pod: PodObject) {
        let Some(run) = self.runs.get_mut(uid) else { return };
        let used = self.used.entry(run.node.clone()).or_default();
        used.subtract(&std::mem::replace(&mut run.amounts, requests::of_pod(&pod)));
        used.add(&run.amounts);

        let seconds = |key| pod.annotation(key).and_then(|text| duration::parse(text).ok());
        let after =
            |from: Instant, seconds: i64| from + Duration::from_secs(seconds.clamp(0, LONGEST) as u64);
        let grace = pod
            .metadata
            .deletion_grace_period_seconds
            .or(pod.spec.termination_grace_period_seconds)
            .unwrap_or(0);
        let stop_after = seconds(STOP_AFTER).unwrap_or(0).min(grace);
        let told_to_stop = pod
            .metadata
            .deletion_timestamp
            .is_some()
            .then(|| *run.told_to_stop.get_or_insert_with(Instant::now));
        let while_running = [
            pod.spec
                .active_deadline_seconds
                .map(|limit| (after(run.started, limit.saturating_add(stop_after)), End::DeadlineExceeded)),
            seconds(RUN_FOR).map(|length| (after(run.started, length), End::Completed)),
        ];
        // Until the pod is seen to run, an end could be written before its start.
        let while_running = while_running.into_iter().flatten().filter(|_| pod.status.phase == "Running");
        let end = told_to_stop
            .map(|told| (after(told, stop_after), End::Deleted))
            .into_iter()
            .chain(while_running)
            .min();
        if end == run.end.as_ref().map(|(end, _)| *end) {
            return;
        }
        run.end.take().inspect(|(_, timer)| timer.abort());
        let timer = end.map(|(at, how)| ((at, how), self.spawn_at(at, finish(self.api(&pod), pod, how))));
        self.runs.entry(uid.into()).and_modify(|run| run.end = timer);
    }
}

fn conditions(is_ready: bool) -> Value {
    let at = time::show(now());
    let condition = |type_: &str, holds: bool| json!({"type": type_, "status": if holds { "True" } else { "False" }, "lastTransitionTime": at});
    json!([
        condition("Initialized", true),
        condition("ContainersReady", is_ready),
        condition("Ready", is_ready)
    ])
}

fn containers(pod: &PodObject, state: &Value) -> Value {
    let status = |name: &str| json!({"name": name, "image": "simulated", "imageID": "", "restartCount": 0, "ready": state["running"].is_object(), "state": state});
    pod.spec.containers.iter().map(|container| status(&container.name)).collect()
}

fn running(pod: &PodObject) -> Value {
    let at = time::show(now());
    let mut statuses = containers(pod, &json!({"running": {"startedAt": at}}));
    // The API server takes a resize only from a node that reports resources.
    statuses.as_array_mut().into_iter().flatten().for_each(|status| status["resources"] = json!({}));
    json!({"phase": "Running", "startTime": at, "conditions": conditions(true), "containerStatuses": statuses})
}

async fn set_status(api: Api<PodObject>, pod: PodObject, status: Value) {
    let (name, params) = (pod.name_any(), PatchParams::default());
    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
    persist(|| api.patch_status(&name, &params, &patch)).await;
}

async fn finish(api: Api<PodObject>, pod: PodObject, end: End) {
    if end == End::Deleted {
        let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
        let (name, params) =
            (pod.name_any(), DeleteParams::default().grace_period(0).preconditions(preconditions));
        return persist(|| api.delete(&name, &params)).await;
    }
    let (code, reason) = if end == End::Completed { (0, "Completed") } else { (137, "Error") };
    let state = json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": pod.status.start_time, "finishedAt": time::show(now())}});
    let mut status = json!({"phase": "Succeeded", "conditions": conditions(false), "containerStatuses": containers(&pod, &state)});
    if end == End::DeadlineExceeded {
        let message = "Pod was active on the node longer than the specified deadline";
        json_patch::merge(
            &mut status,
            &json!({"phase": "Failed", "reason": "DeadlineExceeded", "message": message}),
        );
    }
    set_status(api, pod, status).await;
}
