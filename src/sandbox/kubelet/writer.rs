//! The kubelets' writes to the API server. Each runs as a task of its own, and only so many at once.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::{claims, status};
use crate::api::objects::PodObject;

/// How often the claims of a held pod are read again.
const RETRY_CLAIMS: Duration = Duration::from_millis(500);
const WRITES_IN_FLIGHT: usize = 32;

pub(super) struct Writer {
    client: Client,
    tasks: JoinSet<()>,
    permits: Arc<Semaphore>,
    pub pods_started: u32,
}

impl Writer {
    pub fn new(client: Client) -> Self {
        let permits = Arc::new(Semaphore::new(WRITES_IN_FLIGHT));
        Self { client, tasks: JoinSet::new(), permits, pods_started: 0 }
    }

    pub fn spawn_at(&mut self, at: Instant, write: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        // Clear away the tasks that have finished.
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

    pub fn set_status_now(&mut self, pod: &PodObject, status: Value) {
        self.set_status_at(Instant::now(), pod, move |_| status);
    }

    pub fn set_status_at(
        &mut self,
        at: Instant,
        pod: &PodObject,
        status: impl FnOnce(&PodObject) -> Value + Send + 'static,
    ) -> AbortHandle {
        let api = self.api(pod);
        let pod = pod.clone();
        self.spawn_at(at, async move { set_status(&api, &pod, status(&pod)).await })
    }

    /// Starts a pod that has claims, or holds it for as long as one of them is not ready.
    pub fn start_when_ready(&mut self, pod: &PodObject) -> AbortHandle {
        let api = self.api(pod);
        let client = self.client.clone();
        let permits = self.permits.clone();
        let mut pod = pod.clone();
        let serial = self.pods_started;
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
    pub fn remove(&mut self, pod: PodObject) {
        let api = self.api(&pod);
        self.spawn_at(Instant::now(), async move {
            let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
            let name = pod.name_any();
            let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
            persist(|| api.delete(&name, &params)).await;
        });
    }
}

async fn set_status(api: &Api<PodObject>, pod: &PodObject, status: Value) {
    let name = pod.name_any();
    let params = PatchParams::default();
    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
    persist(|| api.patch_status(&name, &params, &patch)).await;
}

/// Retries a write for about a minute, until it succeeds or its object is gone or replaced.
pub(super) async fn persist<T, F: Future<Output = kube::Result<T>>>(write: impl Fn() -> F) {
    for _ in 0..120 {
        match write().await.map(drop) {
            Ok(()) => return,
            Err(kube::Error::Api(status)) if [404, 409, 422].contains(&status.code) => return,
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}
