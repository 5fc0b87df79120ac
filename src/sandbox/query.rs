//! Creates objects in bulk, and reads back what the cluster did with them.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams, TypeMeta};
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::Sandbox;
use crate::api::reservation::ReservationStatus;
use crate::api::{GpuReservation, keys};

const CLIENTS: usize = 16;

impl Sandbox {
    /// Creates the object, and returns it as it was stored.
    pub async fn create(&self, object: impl Into<Value>) -> anyhow::Result<Value> {
        let object: DynamicObject = serde_json::from_value(object.into())?;
        let types: &TypeMeta = object.types.as_ref().context("an object needs a kind")?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
        let api = match object.namespace() {
            Some(namespace) => {
                Api::<DynamicObject>::namespaced_with(self.client.clone(), &namespace, &resource)
            }
            None => Api::all_with(self.client.clone(), &resource),
        };
        Ok(serde_json::to_value(api.create(&PostParams::default(), &object).await?)?)
    }

    /// Creates the objects concurrently, 16 at a time.
    pub async fn create_all(
        &self,
        objects: impl IntoIterator<Item = impl Into<Value>>,
    ) -> anyhow::Result<()> {
        let creates = futures::stream::iter(objects).map(Ok);
        creates.try_for_each_concurrent(CLIENTS, async |object| self.create(object).await.map(drop)).await
    }

    pub async fn pods(&self, namespace: &str) -> anyhow::Result<Vec<Pod>> {
        Ok(Api::<Pod>::namespaced(self.client.clone(), namespace).list(&ListParams::default()).await?.items)
    }

    /// The pods of a namespace, once each either runs or has been found unschedulable, and no
    /// more have started for a moment.
    pub async fn settled_pods(&self, namespace: &str) -> anyhow::Result<Vec<Pod>> {
        let mut last_running = None;
        let mut quiet_since = Instant::now();
        eventually(&format!("the pods in {namespace} settle"), Duration::from_secs(120), async || {
            let pods = self.pods(namespace).await?;
            let running = pods.iter().filter(|pod| is_running(pod)).count();
            let has_untried = pods.iter().any(|pod| phase(pod) == "Pending" && why_waiting(pod).is_none());
            if last_running != Some(running) || has_untried {
                last_running = Some(running);
                quiet_since = Instant::now();
            }
            let is_settled = running == pods.len() || quiet_since.elapsed() > Duration::from_secs(1);
            Ok(is_settled.then_some(pods))
        })
        .await
    }

    /// A reservation's status, once the operator has considered its present spec.
    pub async fn reservation(&self, name: &str) -> anyhow::Result<ReservationStatus> {
        eventually(&format!("reservation {name} has a status"), Duration::from_secs(60), async || {
            let object = Api::<GpuReservation>::all(self.client.clone()).get(name).await?;
            let is_current = |status: &ReservationStatus| {
                status
                    .conditions
                    .first()
                    .is_some_and(|booked| booked.observed_generation == object.metadata.generation)
            };
            Ok(object.status.filter(is_current))
        })
        .await
    }
}

/// Calls `ask` until it returns `Some`, and fails after `limit`. `what` names the wait in that error.
pub async fn eventually<T>(
    what: &str,
    limit: Duration,
    mut ask: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        anyhow::ensure!(began.elapsed() < limit, "gave up after {limit:?} of waiting until {what}");
        // The pause grows with the time that `ask` took, so a costly question, such as a run of kubectl, is
        // asked less often.
        let pause = (asked.elapsed() * 3).clamp(Duration::from_millis(100), Duration::from_millis(700));
        tokio::time::sleep(pause).await;
    }
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

pub fn is_running(pod: &Pod) -> bool {
    phase(pod) == "Running" && pod.metadata.deletion_timestamp.is_none()
}

pub fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

pub fn annotation<'a>(pod: &'a Pod, key: &str) -> &'a str {
    pod.annotations().get(key).map_or("", String::as_str)
}

/// Our reason if the pod is behind our gate, or the scheduler's message if it found no node.
pub fn why_waiting(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let unschedulable = conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable"));
    pod.annotations().get(keys::QUEUED).or_else(|| unschedulable?.message.as_ref()).map(String::as_str)
}
