//! Writes Kubernetes Events. An Event's name has a digest of its object, reason and message, so a new leader
//! cannot repeat what the last one said.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;
use kube::api::PostParams;
use tokio::sync::mpsc;

use super::writes::{PARALLEL, is_stale, succeeded};
use crate::model::pod::Pod;

/// The most Events that may wait to be written. Any more are dropped.
const MAX_WAITING: usize = 10_000;

/// Writes Events in the background, so that no eviction or reservation waits for one.
pub struct EventRecorder(mpsc::Sender<NewEvent>);

impl EventRecorder {
    pub fn start(client: kube::Client) -> Self {
        let (sender, mut receiver) = mpsc::channel::<NewEvent>(MAX_WAITING);
        let events = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        tokio::spawn(
            async move { events.for_each_concurrent(PARALLEL, |event| event.publish(&client)).await },
        );
        Self(sender)
    }

    pub fn post(&self, event: NewEvent) {
        if let Err(error) = self.0.try_send(event) {
            tracing::warn!(%error, "cannot write an Event");
        }
    }

    /// Waits until the queue of Events is empty, for at most `limit`.
    pub async fn drain(&self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.0.reserve_many(MAX_WAITING)).await;
    }
}

pub struct NewEvent {
    about: ObjectReference,
    is_warning: bool,
    reason: &'static str,
    message: String,
}

impl NewEvent {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { about: ObjectReference::default(), is_warning: false, reason, message }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    pub fn about(self, about: ObjectReference) -> Self {
        Self { about, ..self }
    }

    pub fn about_pod(self, pod: &Pod) -> Self {
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(pod.uid.to_string()),
            ..ObjectReference::default()
        };
        self.about(about)
    }

    /// Writes the Event, unless it has been written before.
    pub async fn publish(self, client: &kube::Client) {
        succeeded("write an Event", &self.create(client, self.digest()).await);
    }

    /// Writes the Event even if it has been written before, as it is true again and must be the newest.
    pub async fn publish_as_newest(self, client: &kube::Client) {
        let mut result = self.create(client, self.digest()).await;
        if is_stale(&result) {
            result = self.create(client, fastrand::u64(..)).await;
        }
        succeeded("write an Event", &result);
    }

    fn digest(&self) -> u64 {
        crate::parse::digest((&self.about.uid, self.reason, &self.message))
    }

    async fn create(&self, client: &kube::Client, suffix: u64) -> kube::Result<Event> {
        let name = self.about.name.as_deref().unwrap_or_default();
        let name = format!("{}.{:x}", name.get(..200).unwrap_or(name).trim_end_matches(['-', '.']), suffix);
        let events = Api::namespaced(client.clone(), self.about.namespace.as_deref().unwrap_or("default"));
        let now = Some(Time(jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: self.about.clone(),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.into()),
            message: Some(self.message.clone()),
            source: Some(EventSource { component: Some("gres-operator".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        events.create(&PostParams::default(), &event).await
    }
}
